import random

import inputs
import numpy as np
import oracle
import pytest
import torch
from expecttest import assert_expected_inline
from goodness_of_fit import assert_follows
from targets import DTYPES, assert_same, error_of

import torch_multinomial as tm

# The documented distance from the top-p boundary within which a token may fall on either side.
TOP_P_TOLERANCE = 1e-5
SETTINGS = [
    {},
    {"temperature": 0.6},
    {"top_k": 7},
    {"top_p": 0.8},
    {"min_p": 0.11},
    {"temperature": 1.7, "top_k": 40, "top_p": 0.9, "min_p": 0.05},
]


def sample(logits, **options):
    return tm.sample_logits(logits, **({"seed": 0, "return_logprobs": True} | options))


def assert_drawn_from_oracle_distribution(row, tokens, logprobs, **settings):
    """A log-probability shows the kept mass, so this also tests which tokens were kept."""
    top_p = settings.pop("top_p", 1.0)
    nearby = [top_p] if top_p == 1 else top_p + TOP_P_TOLERANCE * np.linspace(-1, 1, 9)
    for boundary in sorted(nearby, key=lambda boundary: abs(boundary - top_p)):
        distribution = oracle.logit_distribution(row, top_p=min(boundary, 1), **settings)[
            tokens.cpu().numpy()
        ]
        if distribution.all() and np.allclose(
            np.log(distribution), logprobs.cpu(), rtol=3e-7, atol=2e-6
        ):
            return
    raise AssertionError(f"{tokens} with {logprobs}, where the oracle has {distribution}")


@pytest.mark.parametrize("case", range(120))
def test_random_call_against_oracle_and_cpu(target, case):
    choose = random.Random(case).choice
    length = choose([1, 5, 33, 700, 1024, 1500, 4097, 9000, 40_000])
    kind = inputs.LOGIT_KINDS[case % len(inputs.LOGIT_KINDS)]
    logits = inputs.logits(kind, 2, length, choose(DTYPES), case).to(target.device)
    settings = {
        "temperature": choose([1.0, 1.0, 0.3, 2.5, 0.0]),
        "top_k": choose([0, 0, 0, -1, 1, 50, 600, 5000, 2**40]),
        "top_p": choose([1.0, 0.9, 0.9, 0.3, 0.0, 0.999]),
        "min_p": choose([0.0, 0.0, 0.03, 1.0]),
    }
    count = choose([1, 3, 40])
    expected = target.on_cpu(sample, logits, num_samples=count, **settings)
    for row in range(2):
        assert_drawn_from_oracle_distribution(
            logits[row], expected[0][row], expected[1][row], **settings
        )
    for route in target.routes(max_blocks=choose([3, 0])):
        assert_same(sample(logits, num_samples=count, **settings), expected, route)


@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 0}, {"top_k": 9}, {"top_p": 0.5}], ids=str
)
def test_three_levels(target, settings):
    logits = inputs.logits("peaked", 1, 2**20 + 77).to(target.device)
    tokens, logprobs = sample(logits, num_samples=4, **settings)
    assert_drawn_from_oracle_distribution(logits[0], tokens[0], logprobs[0], **settings)
    assert_same((tokens, logprobs), target.on_cpu(sample, logits, num_samples=4, **settings))


@pytest.mark.parametrize("settings", [*SETTINGS, {"top_p": 1 - 1e-12}, {"top_k": 9000}], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_full_size_cuda_equals_cpu(cuda, settings, dtype):
    logits = torch.cat([inputs.logits(kind, 5, 128_256, dtype) for kind in inputs.LOGIT_KINDS])
    assert_same(sample(logits.to(cuda), **settings), sample(logits, **settings))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("length", [60, 3000])
def test_distribution(device, settings, length):
    logits = inputs.logits("peaked", 1, length)[0] / 2
    tokens = tm.sample_logits(logits.to(device), num_samples=3_000_000, seed=1, **settings)
    assert_follows(tokens, oracle.logit_distribution(logits, **settings))


@pytest.mark.parametrize("settings", SETTINGS[2:], ids=str)
@pytest.mark.parametrize("kind", ["flat", "equal", "ties", "masked"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_exact_set_of_kept_tokens(device, settings, kind, dtype):
    logits = inputs.logits(kind, 1, 6000, dtype)[0]
    distribution = oracle.logit_distribution(logits, **settings)
    # So many draws miss some kept token with a probability under 6000 * exp(-30).
    count = int(30 / distribution[distribution > 0].min())
    tokens = tm.sample_logits(logits.to(device), num_samples=count, seed=2, **settings)
    assert tokens.unique().tolist() == distribution.nonzero()[0].tolist()


@pytest.mark.parametrize("settings", SETTINGS[1:], ids=str)
def test_against_the_processors_of_transformers(device, language_model, settings):
    import transformers

    model, tokenizer = language_model
    with torch.no_grad():
        text = tokenizer("The capital of France is a city that, in 1900,", return_tensors="pt")
        logits = model(**text).logits[0]
    processors = {
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }
    scores = logits.double()
    for name, value in settings.items():
        scores = processors[name](value)(None, scores)
    # It splits a tie at the top-p boundary, which we keep whole.
    least_kept = logits.masked_fill(scores.isinf(), torch.inf).amin(-1, keepdim=True)
    tempered = logits.double() / settings.get("temperature", 1)
    distribution = tempered.masked_fill(logits < least_kept, -torch.inf).softmax(-1)
    tokens, logprobs = sample(logits.to(device), num_samples=2_000_000, **settings)
    expected = distribution.gather(1, tokens.cpu()).log().float()
    torch.testing.assert_close(logprobs.cpu(), expected, rtol=0, atol=2 * TOP_P_TOLERANCE)
    assert_follows(tokens[0], distribution[0], bias=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"top_k": 50},
        {"top_k": 50, "top_p": 0.9},
        {"top_k": 3000, "top_p": 0.5},
        {"top_k": 30_000, "top_p": 0.9},
        {"top_p": 0.9},
        {"top_p": 1 - 1e-12},
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_more_candidates_than_a_list_holds(gpu, settings, dtype):
    """The rows of one batch need different numbers of rounds."""
    kinds = ["narrow", "equal", "peaked", "flat", "lowest"]
    logits = torch.cat([inputs.logits(kind, 1, 40_000, dtype) for kind in kinds])
    logits[4, 20:] = -1e9
    logits[3, ::2] *= 0
    expected = gpu.on_cpu(sample, logits, **settings)
    assert_same(sample(logits.to(gpu.device), **settings), expected)


@pytest.mark.parametrize("tiles", [1, 7, 45])
def test_tiles_whose_kept_weights_do_not_add_exactly(gpu, tiles):
    """Each is summed again by a warp, or if they are many, the whole row is."""
    logits = torch.full((6, 50 * 1024), -99.0)
    for tile in range(tiles):
        logits[:, tile * 1024] = 0
        logits[:, tile * 1024 + 32 : tile * 1024 + 96 : 32] = -20 - 3 * torch.rand(6, 2)
    for call in (sample, tm.filtered_log_softmax):
        expected = gpu.on_cpu(call, logits, top_k=3 * tiles)
        assert_same(call(logits.to(gpu.device), top_k=3 * tiles), expected)


@pytest.mark.parametrize("length", [1, 4, 18, 33, 64, 128])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_many_short_rows_that_differ(gpu, length, dtype):
    """Neighbouring threads then serve them, beside bad rows and past the batch's end."""
    logits = inputs.logits("ties", 70, 2 * length, dtype)[:, ::2]
    logits[3, 0], logits[33], logits[69, -1] = torch.nan, -torch.inf, torch.inf
    options = {
        "temperature": torch.tensor([1, 0, 0.3, 1e-30, 2, -1, 1]).repeat(10),
        "top_k": torch.tensor([0, 3, 40, 0, 1]).repeat(14),
        "top_p": torch.tensor([1, 0.6]).repeat(35),
        "mask": inputs.packed(torch.rand(70, length) < 0.9),
    }
    calls = [
        sample,
        tm.filtered_log_softmax,
        lambda rows, **own: sample(rows, method="race", **own),
        lambda rows, **own: tm.token_logprobs(rows, rows.new_zeros(70).long(), top_n=3, **own),
    ]
    on_gpu = {name: values.to(gpu.device) for name, values in options.items()}
    for call in calls:
        expected = gpu.on_cpu(call, logits, ties="first", on_invalid="mask", **options)
        with gpu.probe.forcing("thread_per_row"):
            result = call(logits.to(gpu.device), ties="first", on_invalid="mask", **on_gpu)
        assert_same(result, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_filtered", [False, True])
def test_long_rows_that_differ(gpu, dtype, is_filtered):
    """A block's tiles come from several rows."""
    logits = inputs.logits("masked", 7, 1028, dtype)
    logits[1, 1027], logits[2, 5], logits[3] = torch.nan, torch.inf, -torch.inf
    temperatures = [torch.tensor([1, 1, 1, 1, 1e-30, 0, -1])] if is_filtered else [0.7, 1e30]
    for temperature in temperatures:
        options = {"temperature": temperature, "on_invalid": "mask"}
        expected = gpu.on_cpu(sample, logits, **options)
        if is_filtered:
            options["temperature"] = temperature.to(gpu.device)
        for route in gpu.routes():
            assert_same(sample(logits.to(gpu.device), **options), expected, route)


def test_top_p_keeps_a_token_whose_mass_above_is_strictly_less(target):
    # At this temperature the weights are exactly 1, 1/2, 1/4 and 1/4.
    logits = target.tensor([0, -1, -2, -2])
    for top_p, kept in [(0, 1), (0.5, 1), (0.501, 2), (0.75, 2), (0.751, 4)]:
        tokens, _ = sample(logits, temperature=1 / np.log(2), top_p=top_p, num_samples=200)
        assert tokens.unique().tolist() == list(range(kept)), top_p


def test_temperature_zero_takes_the_first_best(target):
    logits = inputs.logits("ties", 3, 5000).clamp(max=3).to(target.device)
    logits[1, :2100] = -0.0
    logits[2] = logits[2].clamp(max=0)
    for route in target.routes():
        tokens, logprobs = sample(logits, temperature=0, top_p=0.5)
        assert_same((tokens, logprobs), (logits.argmax(-1), torch.zeros(3)), route)


@pytest.mark.parametrize(
    ("values", "temperature", "dtype"),
    [
        ([3e38, -3e38, 3e38, 0], 1.0, torch.float32),
        ([3e38, -3e38, 1e38, 0], 3e38, torch.float32),
        ([1.7e308, -1.7e308, 1e308, 0], 1e308, torch.float64),
        ([1e300, 1e300, -1e300, 9e299], 1.0, torch.float64),
        ([1, 1, 0.99999994, -np.inf], 5e-324, torch.float32),
        ([0, -1e-40, -3e-40, -1], 1e-40, torch.float32),
        ([-65504, -65504, -np.inf, -65472], 20.0, torch.float16),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"top_p": 0.7}, {"min_p": 0.3}], ids=str)
@pytest.mark.parametrize("padding", [0, 5000])
def test_extreme_logits_and_temperatures(target, values, temperature, dtype, settings, padding):
    logits = target.tensor(values[:2] + [-np.inf] * padding + values[2:], dtype)
    options = settings | {"temperature": temperature}
    tokens, logprobs = sample(logits, num_samples=300, **options)
    assert_drawn_from_oracle_distribution(logits, tokens, logprobs, **options)
    assert (
        tokens.unique().tolist()
        == oracle.logit_distribution(logits, **options).nonzero()[0].tolist()
    )


def test_weight_error_is_within_the_documented_bound():
    gaps = torch.linspace(-12, 0, 200_001)
    pairs = torch.stack([torch.zeros_like(gaps), gaps], 1)
    tokens, logprobs = sample(pairs, temperature=0.7)
    exact = (pairs.double() / 0.7).log_softmax(-1).gather(1, tokens[:, None])[:, 0]
    assert ((logprobs - exact).abs() <= 3e-7 + 2e-7 * exact.abs()).all()


@pytest.mark.parametrize("length", [50, 9000])
def test_each_row_gets_what_it_would_alone(target, length):
    logits = inputs.logits("peaked", 6, length).to(target.device)
    settings = {
        "temperature": target.tensor([1, 0, 0.5, 2, 1, 1], torch.bfloat16),
        "top_k": target.tensor([0, 5, 20, -1, 0, 3], torch.int32),
        "top_p": target.tensor([1, 0.5, 0.9, 0.7, 0.2, 1], torch.float64),
        "min_p": target.tensor([0, 0, 0, 0.1, 0, 0.2]),
        "seed": target.tensor([5, 6, 7, 8, 9, -1], torch.int64),
        "offset": target.tensor([0, 1, 2, 3, 4, 5], torch.int64),
    }
    tokens, logprobs = sample(logits, num_samples=4, **settings)
    for row in range(6):
        own = {name: values[row].item() for name, values in settings.items()}
        assert_same((tokens[row], logprobs[row]), sample(logits[row], num_samples=4, **own))


def test_none_turns_a_setting_off():
    logits = inputs.logits("peaked", 3, 50)
    assert_same(
        sample(logits, temperature=None, top_k=None, top_p=None, min_p=None), sample(logits)
    )


def test_settings_broadcast_and_seeds_do_not(target):
    logits = inputs.logits("peaked", 6, 50).view(2, 3, 50).to(target.device)
    own = target.tensor([0.3, 2])
    expected = sample(logits, temperature=own.repeat_interleave(3))
    for form in (own[:, None], own[:, None, None], own[:, None].expand(2, 3)[..., None]):
        assert_same(sample(logits, temperature=form), expected)
    assert_same(
        sample(logits[:, 0], top_k=own[:, None].int()), sample(logits[:, 0], top_k=own.int())
    )
    assert_same(sample(logits[:, 0], top_p=own[:1]), sample(logits[:, 0], top_p=own[0]))
    assert_same(
        sample(logits[:, :1], temperature=own), sample(logits[:, :1], temperature=own[:, None])
    )
    assert error_of(sample, logits, temperature=own).endswith(
        "temperature[:, None] would broadcast"
    )
    assert "seed must be a scalar" in error_of(sample, logits, seed=own.long()[:, None])
    mapped = torch.vmap(lambda rows: sample(rows, temperature=own[:, None]))(logits[None])
    assert_same(mapped[0][0], expected[0])


def test_shapes_dtypes_and_layouts(target):
    logits = inputs.logits("ties", 6, 1500).to(target.device)
    tokens, logprobs = expected = sample(logits, top_p=0.9)
    assert (tokens.dtype, logprobs.dtype) == (torch.int64, torch.float32)
    assert_same(tm.sample_logits(logits, top_p=np.float64(0.9), top_k=np.int32(0), seed=0), tokens)
    for dtype in DTYPES:
        assert_same(sample(logits.to(dtype), top_p=0.9), expected, dtype)
    for name, layout in inputs.layouts(logits):
        assert_same(sample(layout, top_p=0.9), expected, name)
    per_row = torch.full((2, 3), 0.9, dtype=torch.float64, device=target.device)
    assert_same(sample(logits.view(2, 3, -1), top_p=per_row)[0], tokens.view(2, 3))
    assert sample(logits[0])[0].shape == ()
    assert sample(logits[:0], num_samples=3)[1].shape == (0, 3)
    assert [one.requires_grad for one in sample(logits.requires_grad_())] == [False, True]


@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 0}, {"top_k": 2}, {"top_p": 0.5}], ids=str
)
@pytest.mark.parametrize("length", [4, 9000])
@pytest.mark.parametrize("count", [1, 40])
def test_bad_rows(target, settings, length, count):
    logits = inputs.logits("peaked", 5, length).to(target.device)
    options = settings | {"num_samples": count}
    tokens, logprobs = sample(logits, **options)
    logits[1, -1] = torch.nan
    logits[2, 2] = torch.inf
    logits[3] = -torch.inf
    tokens[1:4] = -1
    logprobs[1:4] = torch.nan
    assert_same(sample(logits, on_invalid="mask", **options), (tokens, logprobs))
    messages = [error_of(sample, logits[row:], on_invalid="raise", **options) for row in (0, 2, 3)]
    remedy = "Only -inf removes a token, so look for an overflow where the logits are made"
    assert messages == [
        f"RuntimeError: invalid logits (a logit is NaN or +inf): row 1, index {length - 1} holds nan. {remedy}",
        f"RuntimeError: invalid logits (a logit is NaN or +inf): row 0, index 2 holds inf. {remedy}",
        "RuntimeError: invalid logits (every logit is -inf): row 0 has no token to draw. "
        "Leave each row a finite logit that its mask allows",
    ]


def test_bad_settings(target):
    logits = inputs.logits("peaked", 3, 5000).to(target.device)
    messages = []
    for name, good, bad in [
        ("temperature", 1.0, -0.1),
        ("temperature", 1.0, np.inf),
        ("top_k", 3, -2),
        ("top_p", 0.5, 1.5),
        ("top_p", 0.5, np.nan),
        ("min_p", 0.5, -0.5),
    ]:
        values = torch.tensor([good, bad, good], device=target.device)
        messages.append(error_of(sample, logits, on_invalid="mask", **{name: bad}))
        messages.append(error_of(sample, logits, on_invalid="raise", **{name: values}))
        expected = sample(logits, **{name: good})[0]
        expected[1] = -1
        assert_same(sample(logits, on_invalid="mask", **{name: values})[0], expected)
    messages += [
        error_of(sample, logits, top_k=target.tensor([1, 2, 3])),
        error_of(sample, logits, top_k=1.5),
        error_of(sample, logits, top_p="0.5"),
        error_of(sample, logits, top_p=target.tensor([0.5, 0.5])),
        error_of(sample, logits, num_samples=0),
        error_of(sample, logits.long()),
        error_of(sample, logits[0, 0]),
        error_of(sample, logits[:, :0]),
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: temperature must be finite and at least 0, but got -0.1
RuntimeError: temperature must be finite and at least 0: row 1 has -0.1
RuntimeError: temperature must be finite and at least 0, but got inf
RuntimeError: temperature must be finite and at least 0: row 1 has inf
RuntimeError: top_k must be at least -1, but got -2
RuntimeError: top_k must be at least -1: row 1 has -2
RuntimeError: top_p must lie in [0, 1], but got 1.5
RuntimeError: top_p must lie in [0, 1]: row 1 has 1.5
RuntimeError: top_p must lie in [0, 1], but got nan
RuntimeError: top_p must lie in [0, 1]: row 1 has nan
RuntimeError: min_p must lie in [0, 1], but got -0.5
RuntimeError: min_p must lie in [0, 1]: row 1 has -0.5
RuntimeError: a tensor top_k must hold integers, but got Float; convert it with .long()
TypeError: top_k must be an integer, but got 1.5
TypeError: top_p must be a number, a tensor or None, but got '0.5'
RuntimeError: top_p must be a scalar, or have one entry per row (shape [3]), but has shape [2]
RuntimeError: cannot sample n_sample <= 0 samples: num_samples must be at least 1, but is 0
RuntimeError: logits must be float16, bfloat16, float32 or float64, but got Long; convert them with .float()
RuntimeError: logits must have a last axis for the vocabulary, but are a scalar
RuntimeError: a row needs at least one category, but the axis to sample from has size 0""",
    )
