"""Bad arguments and bad rows: the messages, and the ways of carrying on."""

import math

import inputs
import pytest
import torch
from expecttest import assert_expected_inline
from targets import DTYPES, assert_same, error_of

import torch_multinomial as tm

MODES = [(1, False), (1, True), (2, False), (2, True)]


def raised(weights, count, replacement=False, **options):
    return error_of(tm.multinomial, weights, count, replacement, on_invalid="raise", **options)


def test_bad_arguments(target):
    weights = target.tensor([[1, 2, 3], [4, 5, 6]])
    seeds = target.tensor([1, 2], torch.int64)
    messages = [
        raised(weights[0, 0], 1),
        raised(weights[None], 1),
        raised(seeds, 1),
        raised(weights.to(torch.float8_e5m2), 1),
        raised(weights, 0),
        raised(weights, -3, True),
        raised(weights, 4),
        raised(weights, 1.5),
        raised(weights, 2**64, True),
        raised(weights[:, :0], 1, True),
        raised(weights[0, :1].expand(2**40 + 1), 1),
        raised(weights, 1, dim=2),
        raised(weights, 1, out=seeds.int()),
        raised(weights, 2, out=seeds.expand(2, 2)),
        raised(weights, 2, out=seeds.repeat(2).as_strided((2, 2), (1, 1))),
        raised(weights, 1, on_shortfall="skip"),
        error_of(tm.multinomial, weights, 1, on_invalid="ignore"),
        raised(weights, 1, seed=1, generator=torch.Generator(target.device)),
        raised(weights, 1, offset=2),
        raised(weights, 1, offset=seeds),
        raised(weights, 1, seed=0.5),
        raised(weights, 1, seed=seeds.float()),
        raised(weights, 1, seed=seeds[:1]),
        raised(weights, 1, seed=1, offset=seeds[:, None]),
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: prob_dist must be 1 or 2 dim, but got shape []; for any other rank, pass dim= to name the axis to sample from
RuntimeError: prob_dist must be 1 or 2 dim, but got shape [1, 2, 3]; for any other rank, pass dim= to name the axis to sample from
RuntimeError: multinomial only supports floating-point dtypes for input (float16, bfloat16, float32 and float64), but got Long; convert it with .float() or .double()
RuntimeError: multinomial only supports floating-point dtypes for input (float16, bfloat16, float32 and float64), but got Float8_e5m2; convert it with .float() or .double()
RuntimeError: cannot sample n_sample <= 0 samples: num_samples must be at least 1, but is 0
RuntimeError: cannot sample n_sample <= 0 samples: num_samples must be at least 1, but is -3
RuntimeError: cannot sample n_sample > prob_dist.size(-1) samples without replacement, but got num_samples=4 for 3 categories; draw fewer, or pass replacement=True or on_shortfall="pad"
TypeError: num_samples must be an integer, but got 1.5
RuntimeError: num_samples must fit in 64 bits, but got 18446744073709551616
RuntimeError: a row needs at least one category, but the axis to sample from has size 0
RuntimeError: a row may have at most 1099511627776 categories, but got 1099511627777
IndexError: Dimension out of range (expected to be in range of [-2, 1], but got 2)
RuntimeError: multinomial expects Long tensor out, but got Int
RuntimeError: the elements of out must not overlap or interleave, but it has shape [2, 2] and strides [0, 1]; pass a contiguous tensor
RuntimeError: the elements of out must not overlap or interleave, but it has shape [2, 2] and strides [1, 1]; pass a contiguous tensor
RuntimeError: on_shortfall must be "error", "pad" or "fill", but got "skip"
RuntimeError: on_invalid must be "assert", "raise" or "mask", but got "ignore"
RuntimeError: pass seed or generator, not both
RuntimeError: offset=2 was given without a seed; pass seed= too, or leave offset out
RuntimeError: offset was given without a seed; pass seed= too, or leave offset out
TypeError: seed must be an integer, but got 0.5
RuntimeError: a tensor seed must hold integers, but got Float; convert it with .long()
RuntimeError: seed must be a scalar, or have one entry per row (shape [2]), but has shape [1]
RuntimeError: offset must be a scalar, or have one entry per row (shape [2]), but has shape [2, 1]""",
    )


def test_arguments_on_another_device(target):
    weights = target.tensor([[1, 2, 3]])
    elsewhere = torch.zeros(1, dtype=torch.int64, device="cpu" if target.name == "cuda" else "meta")
    assert "multinomial arguments must have the same device" in raised(weights, 1, out=elsewhere)
    assert "seed must be on the input's device" in raised(weights, 1, seed=elsewhere)


def test_size_that_cannot_be_allocated(device):
    weights = torch.ones(3, device=device)
    assert "allocate" in raised(weights, 2**45, True)
    assert "overflow" in raised(weights, 2**62, True)
    assert "allocate" in raised(weights[:1].expand(2**40), 2**28)


def test_messages_for_bad_weights(target):
    rows = [[1, -0.1, 1], [1, math.inf, 1], [1, -math.inf, 1], [1, 1, math.nan], [0, -0.0, 0]]
    messages = []
    for row in rows:
        found = {raised(target.tensor(row), *mode) for mode in MODES}
        assert len(found) == 1
        messages += found
    messages.append(raised(target.tensor([0, 1, 0, 0]), 3))
    messages.append(raised(target.tensor([1.7e308, -5e-324], torch.float64), 1))
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: invalid multinomial distribution (encountering probability entry < 0): row 0, index 1 holds -0.1; probability tensor contains either `inf`, `nan` or element < 0. Clamp the weights at 0, or if they are logits, use sample_logits
RuntimeError: invalid multinomial distribution (encountering probability entry = infinity or NaN): row 0, index 1 holds inf; probability tensor contains either `inf`, `nan` or element < 0. Look for an overflow or a division by 0 where the weights are made
RuntimeError: invalid multinomial distribution (encountering probability entry = infinity or NaN): row 0, index 1 holds -inf; probability tensor contains either `inf`, `nan` or element < 0. Look for an overflow or a division by 0 where the weights are made
RuntimeError: invalid multinomial distribution (encountering probability entry = infinity or NaN): row 0, index 2 holds nan; probability tensor contains either `inf`, `nan` or element < 0. Look for an overflow or a division by 0 where the weights are made
RuntimeError: invalid multinomial distribution (sum of probabilities <= 0): every weight in row 0 is 0. Give each row a positive weight
RuntimeError: invalid multinomial distribution (with replacement=False, not enough non-negative category to sample): row 0 has 1 positive weight(s) for 3 samples; on_shortfall="pad" or "fill" accepts such rows
RuntimeError: invalid multinomial distribution (encountering probability entry < 0): row 0, index 1 holds -5e-324; probability tensor contains either `inf`, `nan` or element < 0. Clamp the weights at 0, or if they are logits, use sample_logits""",
    )


@pytest.mark.parametrize("bad", [-1, -(2**-24), math.inf, -math.inf, math.nan])
@pytest.mark.parametrize(
    ("length", "dtype"),
    list(zip([20, 2056, 1024, 70, 4500], [*DTYPES[:3], *DTYPES[2:]], strict=True)),
)
@pytest.mark.parametrize(("count", "replacement"), [(1, False), (19, True), (5, False)])
def test_bad_weight_in_every_shape(target, bad, length, dtype, count, replacement):
    weights = inputs.weights("zipf", 5, length, dtype).to(target.device)
    expected = tm.multinomial(weights, count, replacement, seed=0)
    weights[1, length - 1] = bad
    weights[3, [0, length // 2]] = bad
    weights[4] = 0
    expected[[1, 3, 4]] = -1
    for route in target.routes():
        masked = tm.multinomial(weights, count, replacement, seed=0, on_invalid="mask")
        assert_same(masked, expected, route)
        assert f"row 1, index {length - 1} holds" in raised(weights, count, replacement)
        assert "row 1, index 0 holds" in raised(weights[2:], count, replacement)


def test_first_bad_row_at_any_thread_count(threads):
    weights = torch.ones(64, 20_000)
    weights[30:, 5] = torch.nan
    weights[29] = 0
    for count in (1, 4):
        threads(count)
        assert "every weight in row 29 is 0" in raised(weights, 1)


@pytest.mark.parametrize(
    ("length", "count"), [(9, 4), (1500, 700), (5000, 40), (5000, 5000), (100_000, 3)]
)
def test_shortfall(target, length, count):
    weights = torch.zeros(3, length, device=target.device)
    weights[0] = 1
    weights[1, [1, length - 2]] = 1
    zeros = [index for index in range(length) if index not in (1, length - 2)]

    def sample(**options):
        return tm.multinomial(weights, count, seed=0, on_invalid="mask", **options).tolist()

    for route in target.routes():
        full, short, empty = sample(on_shortfall="pad")
        assert len(set(full)) == count, route
        assert (sorted(short[:2]), short[2:]) == ([1, length - 2], [-1] * (count - 2)), route
        assert empty == [-1] * count
        assert sample() == [full, empty, empty]
        assert sample(on_shortfall="fill") == [full, short[:2] + zeros[: count - 2], empty]
        assert f"row 1 has 2 positive weight(s) for {count} samples" in raised(weights, count)
        assert "every weight in row 2 is 0" in raised(weights, count, on_shortfall="fill")


@pytest.mark.parametrize("length", [3, 100, 3000])
def test_only_padding_accepts_an_all_zero_row(target, length):
    weights = torch.zeros(length, device=target.device)
    for count in (1, 2):
        padded = tm.multinomial(weights, count, on_shortfall="pad", on_invalid="raise")
        assert padded.tolist() == [-1] * count
        assert "sum of probabilities <= 0" in raised(weights, count, True, on_shortfall="pad")


@pytest.mark.parametrize("length", [1, 3, 3000])
def test_padding_goes_past_the_rows_end(target, length):
    weights = (torch.arange(2 * length).view(2, length) % 3).float().to(target.device)
    whole = tm.multinomial(weights, length, seed=0, on_shortfall="pad")
    padded = torch.nn.functional.pad(whole, (0, 2), value=-1)
    assert_same(tm.multinomial(weights, length + 2, seed=0, on_shortfall="pad"), padded)
    assert_same(
        tm.multinomial(weights.t(), length + 2, dim=0, seed=0, on_shortfall="pad"), padded.t()
    )
    assert "cannot sample n_sample >" in raised(weights, length + 2, on_shortfall="fill")


def test_what_is_no_tensor_is_named():
    array = torch.ones(3).numpy()
    for message in (
        error_of(tm.multinomial, array, 1),
        error_of(tm.multinomial, array, 1, seed=1),
        error_of(tm.sample_logits, array),
        error_of(tm.alias_draw, array, array, 1),
    ):
        assert message.startswith("TypeError")
        assert "must be a torch.Tensor, but got numpy.ndarray" in message
    assert "input must be a torch.Tensor, but got list" in error_of(tm.multinomial, [1.0], 1)


def test_failed_call_leaves_out_as_it_was(target):
    out = target.tensor([7, 8, 9], torch.int64)
    raised(target.tensor([1, -1]), 1, out=out)
    assert out.tolist() == [7, 8, 9]
