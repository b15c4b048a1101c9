"""What decides the samples, and what must not."""

import concurrent.futures

import inputs
import numpy as np
import oracle
import pytest
import torch
from digests import (
    assert_other_operators_pinned,
    assert_pinned,
    digests,
    digests_of_other_operators,
)
from targets import DTYPES, assert_same, error_of, output_of

import torch_multinomial as tm

MODES = [(1, False), (40, True), (7, False)]


def test_philox_known_answers():
    """From Random123. test_oracle.py ties the kernels to this implementation."""
    assert oracle.philox(0, 0, 0) == (0xE169C58D_6627E8D5, 0x9B00DBD8_BC57AC4C)
    ones = 2**64 - 1
    assert oracle.philox(ones, ones, ones) == (0x41C83B0E_408F276D, 0x6D5451FD_A20BC7C6)


def test_stream_is_pinned(target):
    assert_pinned(digests(target.device))
    assert_other_operators_pinned(digests_of_other_operators(target.device))


@pytest.mark.parametrize(("capability", "name"), [("default", "portable"), ("avx2", "avx2")])
def test_lower_instruction_sets(capability, name):
    if capability == "avx2" and tm.build_config()["cpu kernels"] != "avx512":
        pytest.skip("AVX2 is not below this processor's own instruction set")
    parts = (
        "t.tm.build_config()['cpu kernels'], t.digests('cpu'), t.digests_of_other_operators('cpu')"
    )
    script = f"import digests as t; print({parts}, sep=';', end='')"
    chosen, basic, others = output_of("-c", script, ATEN_CPU_CAPABILITY=capability).split(";")
    assert chosen == name
    assert_pinned(basic)
    assert_other_operators_pinned(others)


@pytest.mark.parametrize(("count", "replacement"), MODES)
@pytest.mark.parametrize("length", [18, 2100])
def test_dtype_and_layout_change_nothing(target, count, replacement, length):
    weights = (inputs.weights("ties", 3, length) + 0.5).to(target.device)
    expected = tm.multinomial(weights, count, replacement, seed=1)
    for dtype in DTYPES:
        for name, layout in inputs.layouts(weights.to(dtype)):
            assert_same(tm.multinomial(layout, count, replacement, seed=1), expected, (dtype, name))
    for expanded in (weights[:1].expand(3, -1), weights[:, :1].expand(-1, length)):
        assert_same(
            tm.multinomial(expanded, count, replacement, seed=1),
            tm.multinomial(expanded.contiguous(), count, replacement, seed=1),
        )


@pytest.mark.parametrize("scale", [2.0**-950, 2.0**-1060])
def test_stored_buckets_of_tiny_weights_give_the_same_draws(target, scale):
    weights = (inputs.weights("ties", 1, 3000, torch.float64) * scale).to(target.device)
    many = tm.multinomial(weights, 3000, True, seed=1)
    assert_same(many[:, :6], tm.multinomial(weights, 6, True, seed=1))
    assert (weights.gather(1, many) > 0).all()


def test_misaligned_and_negated_views():
    weights = inputs.weights("zipf", 1, 3000)[0]
    expected = tm.multinomial(weights, 50, seed=1)
    memory = bytearray(b"\0" + weights.numpy().tobytes())
    misaligned = torch.frombuffer(memory, dtype=torch.float32, offset=1)
    lazily_negated = torch.complex(weights, -weights).conj().imag
    assert_same(tm.multinomial(misaligned, 50, seed=1), expected)
    assert_same(tm.multinomial(lazily_negated, 50, seed=1), expected)


@pytest.mark.parametrize(
    ("rows", "length"), [(1, 1_200_000), (3, 400_000), (20_000, 18), (500, 999)]
)
def test_thread_count_changes_nothing(threads, rows, length):
    weights = inputs.weights("softmax", rows, length)

    def samples():
        return (
            tm.multinomial(weights, 1, seed=1),
            tm.multinomial(weights, length // 4, True, seed=1),
            tm.multinomial(weights, 5, seed=1),
            tm.multinomial(weights, length // 4, seed=1),
            *tm.sample_logits(weights.log(), top_p=0.9, return_logprobs=True, seed=1),
            tm.sample_logits(weights, top_k=length // 2, top_p=0.9, ties="first", seed=1),
            tm.sample_logits(weights.log(), num_samples=9, replacement=False, seed=1),
            *tm.token_logprobs(weights.log(), weights.median(1).indices),
        )

    threads(1)
    expected = samples()
    for count in (2, 5):
        threads(count)
        assert_same(samples(), expected, count)


@pytest.mark.parametrize(("scale", "dtype"), [(2**-149, torch.float32), (2**-1074, torch.float64)])
def test_flushing_denormals_changes_nothing(scale, dtype):
    weights = (inputs.weights("ties", 4, 200_000, torch.float64) * scale).to(dtype)

    def samples():
        drawn = [tm.multinomial(weights, *mode, seed=1) for mode in MODES]
        return *drawn, *tm.alias_setup(weights), tm.multinomial(weights[:, :30], 1, seed=1)

    expected = samples()
    assert torch.set_flush_denormal(True)
    try:
        flushed = samples()
        assert (weights[0, :8] * 1).sum() == 0, "the caller's mode must be restored"
    finally:
        torch.set_flush_denormal(False)
    assert_same(flushed, expected)


def test_flushing_denormals_changes_no_setting():
    logits = torch.tensor([0, -1e-40, -3e-40, -1])
    tiny, negative = torch.tensor(1e-40), torch.tensor([-1e-40])
    refused = [{"temperature": -1e-310}, {"top_p": -1e-310}, {"min_p": -1e-310}]
    refused += [{"temperature": negative}, {"temperature": negative[0]}]

    def outcomes():
        drawn = [
            tm.sample_logits(logits, temperature=one, num_samples=500, seed=0).tolist()
            for one in (tiny, tiny[None], 1e-40, 1e-310)
        ]
        return drawn, [error_of(tm.sample_logits, logits, **options) for options in refused]

    expected = outcomes()
    assert len(set(expected[0][0])) == 3
    assert torch.set_flush_denormal(True)
    try:
        flushed = outcomes()
    finally:
        torch.set_flush_denormal(False)
    assert flushed == expected


@pytest.mark.parametrize("length", [18, 700, 5000])
def test_a_draw_does_not_depend_on_how_many_follow(target, length):
    weights = inputs.weights("softmax", 2, length).to(target.device)
    many = tm.multinomial(weights, 1500, True, seed=1)
    for count in (1, 2, 12, 40):
        assert_same(tm.multinomial(weights, count, True, seed=1), many[:, :count], count)


@pytest.mark.parametrize(("count", "replacement"), MODES)
@pytest.mark.parametrize("length", [18, 2100])
def test_a_row_with_its_own_seed_ignores_its_batch(target, count, replacement, length):
    weights = inputs.weights("softmax", 4, length).to(target.device)
    seeds = target.tensor([7, 0, -1, 0, 2**62, 0, 7, 0], torch.int64)[::2]
    offsets = target.tensor([0, 5, 5, 1], torch.int64)

    def sample(weights, **options):
        return tm.multinomial(weights, count, replacement, **options)

    for offset in (offsets, 9):
        batch = sample(weights, seed=seeds, offset=offset)
        for row in range(4):
            own = offsets[row].item() if offset is offsets else offset
            assert_same(batch[row], sample(weights[row], seed=seeds[row].item(), offset=own))
    # With one seed for the call, a row keeps its number.
    batch = sample(weights, seed=3, offset=offsets)
    assert_same(batch[2], sample(weights, seed=3, offset=5)[2])


def test_forms_of_one_seed(target):
    weights = inputs.weights("softmax", 3, 50).to(target.device)
    expected = tm.multinomial(weights, 9, seed=-2, offset=4)
    state = torch.get_rng_state()
    for seed in (2**64 - 2, 2**80 - 2, np.uint64(2**64 - 2), np.int8(-2), torch.tensor(-2)):
        assert_same(tm.multinomial(weights, 9, seed=seed, offset=np.int64(4)), expected)
    on_device = {"seed": target.tensor(-2, torch.int64), "offset": target.tensor(4, torch.int64)}
    assert_same(tm.multinomial(weights, 9, **on_device), expected)
    narrow = {name: value.int() for name, value in on_device.items()}
    assert_same(tm.multinomial(weights, 9, **narrow), expected)
    assert_same(torch.get_rng_state(), state)


@pytest.fixture(params=["multinomial", "race", "alias", "logits"])
def draw(request, device):
    weights = inputs.weights("flat", 2, 500).to(device)
    table = tm.AliasTable(weights)
    return {
        "multinomial": lambda **options: tm.multinomial(weights, 20, True, **options),
        "race": lambda **options: tm.multinomial(weights, 20, **options),
        "alias": lambda **options: table.sample(20, **options),
        "logits": lambda **options: tm.sample_logits(weights, num_samples=20, **options),
    }[request.param]


def test_generators_reproduce_and_advance(device, draw):
    torch.manual_seed(5)
    first, second = draw(), draw()
    assert not torch.equal(first, second)
    generator = torch.Generator(device).manual_seed(5)
    assert_same(draw(generator=generator), first)
    state = generator.get_state()
    assert_same(draw(generator=generator), second)
    after = generator.get_state()
    generator.set_state(state)
    assert_same(draw(generator=generator), second)
    assert not torch.equal(draw(seed=5), first)

    generator.set_state(state)
    tm.multinomial(torch.ones(9, 9000, device=device), 700, generator=generator)
    assert_same(generator.get_state(), after, "every call advances by the same amount")


def test_threads_share_a_generator(device, draw):
    generator = torch.Generator(device).manual_seed(1)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        shared = list(pool.map(lambda _: draw(generator=generator).tolist(), range(400)))
    generator.manual_seed(1)
    assert sorted(shared) == sorted(draw(generator=generator).tolist() for _ in range(400))
