"""Ragged rows, against multinomial on each."""

import random

import inputs
import pytest
import torch
from expecttest import assert_expected_inline
from goodness_of_fit import assert_follows
from targets import DTYPES, assert_same, error_of

import torch_multinomial as tm


def ptr_of(lengths, dtype=torch.int64):
    return torch.tensor([0, *lengths]).cumsum(0).to(dtype)


def one_by_one(weights, ptr, count, replacement, *, segments, on_shortfall="pad", **options):
    """Bad rows are masked."""
    result = torch.full((len(segments), count), -1)
    for row, segment in enumerate(segments.tolist()):
        start, end = ptr[segment : segment + 2].tolist()
        if end - start >= (1 if replacement or on_shortfall == "pad" else count):
            drawn = torch.ops.mylib.multinomial(
                weights[start:end],
                count,
                replacement,
                on_invalid="mask",
                on_shortfall=on_shortfall,
                row_ids=torch.tensor(row),
                **options,
            )
            result[row] = drawn.where(drawn < 0, drawn + start)
    return result


@pytest.mark.parametrize("case", range(60))
def test_random_call_equals_multinomial_on_each_segment(target, threads, case):
    rng = random.Random(case)
    threads(1 + case % 2)
    scale = 12 if target.name == "emulated" else 400
    lengths = [min(int(rng.paretovariate(0.6)) - 1, 300) for _ in range(rng.randint(1, scale))]
    lengths += rng.sample([0, 1, 8, 9, 24, 25, 33, 128, 129, 512, 513, 1024, 1025, 5000], 4)
    dtype = rng.choice(DTYPES)
    weights = inputs.weights(rng.choice(inputs.KINDS), 1, sum(lengths), dtype, case)[0]
    if case % 5 == 0:
        weights[rng.sample(range(len(weights)), 2)] = torch.tensor([-1, torch.nan], dtype=dtype)
    if case % 7 == 0 and dtype == torch.float64:
        weights[::11] = 1e305
    ptr = ptr_of(lengths, rng.choice([torch.int32, torch.int64]))
    picks = [*rng.choices(range(len(lengths)), k=len(lengths)), *range(len(lengths))[-4:]]
    segments = torch.tensor(picks, dtype=rng.choice([torch.int32, torch.int64]))
    draws = rng.choice([1, 2, 10, 10, 40, 100]), rng.random() < 0.4
    options = {
        "seed": case,
        "offset": 2,
        "on_shortfall": rng.choice(["pad", "pad", "fill", "error"]),
    }
    expected = target.on_cpu(one_by_one, weights, ptr, *draws, segments=segments, **options)
    weights, ptr, segments = (
        torch.stack([one, one], 1).to(target.device)[:, 0]
        if case % 3 == 0
        else one.to(target.device)
        for one in (weights, ptr, segments)
    )
    for route in target.routes(max_blocks=case % 2 * 3):
        samples = tm.segment_multinomial(
            weights, ptr, *draws, segments=segments, on_invalid="mask", **options
        )
        assert_same(samples, expected, route)


@pytest.mark.parametrize(("count", "replacement"), [(3, True), (3, False), (1100, False)])
def test_hubs(target, threads, count, replacement):
    threads(2)
    lengths = [3, 2**20 + 5, 0, 3000, 7]
    if target.name == "emulated":
        lengths[1] = lengths[1] if replacement else 9000
    else:
        lengths += [300_000] * 5
    weights, ptr = torch.rand(sum(lengths)), ptr_of(lengths)
    segments = torch.arange(len(lengths))
    expected = target.on_cpu(
        one_by_one, weights, ptr, count, replacement, segments=segments, seed=1
    )
    weights, ptr = weights.to(target.device), ptr.to(target.device)
    for _ in target.routes(max_blocks=3):
        assert_same(tm.segment_multinomial(weights, ptr, count, replacement, seed=1), expected)


@pytest.mark.parametrize("count", [2, 300])
@pytest.mark.parametrize("on_shortfall", ["pad", "fill", "error"])
def test_hubs_that_are_cut_into_parts(gpu, count, on_shortfall):
    """One is picked twice, one has a bad weight in a late part, and one has too few positive ones."""
    lengths = [30_000, 600, 20_000, 17_000]
    weights, ptr = torch.rand(sum(lengths)), ptr_of(lengths)
    weights[50_000], weights[50_600:-9] = -1, 0
    options = {"seed": 1, "on_shortfall": on_shortfall, "on_invalid": "mask"}
    arguments = weights, ptr, torch.tensor([0, 1, 2, 0, 3])

    def call(weights, ptr, segments):
        return tm.segment_multinomial(weights, ptr, count, segments=segments, **options)

    expected = gpu.on_cpu(call, *arguments)
    assert (expected[2] == -1).all() and (expected[[0, 1, 3]] >= 0).all()
    for _ in gpu.routes(max_blocks=3 * (count == 2)):
        assert_same(call(*(one.to(gpu.device) for one in arguments)), expected)


@pytest.mark.parametrize("length", [5, 200])
@pytest.mark.parametrize("replacement", [False, True])
def test_equal_segments_are_a_batch_by_any_seeding(target, length, replacement):
    weights = torch.rand(9, length).to(target.device)
    ptr = ptr_of([length] * 9).to(target.device)
    seeds = torch.arange(9).to(target.device)
    for options in ({}, {"seed": seeds}, {"seed": 4, "offset": seeds}):
        torch.manual_seed(1)
        expected = tm.multinomial(weights, 3, replacement, **options) + ptr[:-1, None]
        torch.manual_seed(1)
        samples = tm.segment_multinomial(weights.flatten(), ptr, 3, replacement, **options)
        assert_same(samples, expected)


@pytest.mark.parametrize("replacement", [False, True])
def test_distribution_of_repeats_of_one_segment(device, replacement):
    weights = torch.tensor([9.0, 1, 0, 2, 3, 4, 9], device=device)
    segments = torch.ones(300_000, dtype=torch.int32, device=device)
    ptr = torch.tensor([0, 1, 6, 7], device=device)
    first, second = (
        tm.segment_multinomial(weights, ptr, 2, replacement, segments=segments, seed=0) - 1
    ).T
    shares = weights[1:6].double().cpu() / 10
    distribution = shares[:, None] * shares
    if not replacement:
        distribution = (distribution / (1 - shares[:, None])).fill_diagonal_(0)
    assert_follows(first * 5 + second, distribution.flatten())


@pytest.mark.parametrize("replacement", [False, True])
def test_empty_zero_and_unpicked_segments(target, replacement):
    weights = target.tensor([0, 0, torch.nan, 0, 5])
    ptr = target.tensor([0, 0, 2, 3, 5, 99], torch.int64)
    segments = target.tensor([3, 0, 1], torch.int64)
    samples = tm.segment_multinomial(weights, ptr, 2, replacement, segments=segments)
    assert samples.tolist() == [[4, 4 if replacement else -1], [-1, -1], [-1, -1]]
    assert tm.segment_multinomial(weights[:0], ptr[:2], 2, replacement).tolist() == [[-1, -1]]
    assert tm.segment_multinomial(weights, ptr[:1], 2, replacement).shape == (0, 2)
    assert tm.segment_multinomial(weights, ptr, 2, replacement, segments=segments[:0]).shape == (
        0,
        2,
    )


def test_bad_rows(target):
    def error(weights, ptr, *draws, segments=None, **options):
        picks = None if segments is None else target.tensor(segments, torch.int64)
        arguments = target.tensor(weights), target.tensor(ptr, torch.int64), *draws
        masked = tm.segment_multinomial(*arguments, segments=picks, on_invalid="mask", **options)
        assert masked[0].min() >= 0 and (masked[1] == -1).all()
        return error_of(
            tm.segment_multinomial, *arguments, segments=picks, on_invalid="raise", **options
        )

    ones = [1] * 6
    messages = [
        error(ones, [0, 4, 2, 6], 2),
        error(ones, [0, 4, 7], 2, True),
        error(ones, [0, 4, 2**63 - 1], 2),
        error(ones, [-(2**63), 2, 6], 2, segments=[1, 0]),
        error(ones, [0, 4, 6], 2, segments=[0, 2]),
        error(ones, [0, 4, 6], 1, segments=[0, -1]),
        error([1, 1, 1, -2], [0, 2, 4], 2),
        error([1] * 3000 + [torch.inf], [0, 2, 3001], 2),
        error([1] * 3000 + [torch.nan], [0, 2, 3001], 2, True),
        error([1, 1, 1, 0], [0, 2, 4], 2, on_shortfall="error"),
        error([1, 1, 0, 0], [0, 2, 4], 2, True, on_shortfall="error"),
        error([1, 1, 1], [0, 2, 3], 2, on_shortfall="fill"),
        error([1, 1], [0, 2, 2], 2, True, on_shortfall="error"),
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: invalid ptr (it decreases): row 1 reads ptr[2], which is 2, after 4. Pass the running sum of the segments' lengths, starting with 0
RuntimeError: invalid ptr (an entry lies outside the weights): row 1 reads ptr[2], which is 7, and the weights end at 6. Pass the running sum of the segments' lengths, starting with 0
RuntimeError: invalid ptr (an entry lies outside the weights): row 1 reads ptr[2], which is 9223372036854775807, and the weights end at 6. Pass the running sum of the segments' lengths, starting with 0
RuntimeError: invalid ptr (an entry lies outside the weights): row 1 reads ptr[0], which is -9223372036854775808, and the weights end at 6. Pass the running sum of the segments' lengths, starting with 0
RuntimeError: invalid segments (an entry is out of range): segments[1] is 2, and ptr has 2 segment(s). Count from 0, and never from the end
RuntimeError: invalid segments (an entry is out of range): segments[1] is -1, and ptr has 2 segment(s). Count from 0, and never from the end
RuntimeError: invalid multinomial distribution (encountering probability entry < 0): row 1, index 3 holds -2; probability tensor contains either `inf`, `nan` or element < 0. Clamp the weights at 0, or if they are logits, use sample_logits
RuntimeError: invalid multinomial distribution (encountering probability entry = infinity or NaN): row 1, index 3000 holds inf; probability tensor contains either `inf`, `nan` or element < 0. Look for an overflow or a division by 0 where the weights are made
RuntimeError: invalid multinomial distribution (encountering probability entry = infinity or NaN): row 1, index 3000 holds nan; probability tensor contains either `inf`, `nan` or element < 0. Look for an overflow or a division by 0 where the weights are made
RuntimeError: invalid multinomial distribution (with replacement=False, not enough non-negative category to sample): row 1 has 1 positive weight(s) for 2 samples; on_shortfall="pad" or "fill" accepts such rows
RuntimeError: invalid multinomial distribution (sum of probabilities <= 0): every weight in row 1 is 0. Give each row a positive weight
RuntimeError: invalid segment (it has too few weights): row 1 has 1 weight(s) for 2 sample(s); on_shortfall="pad" accepts such rows
RuntimeError: invalid segment (it has too few weights): row 1 has 0 weight(s) for 2 sample(s); on_shortfall="pad" accepts such rows""",
    )


def test_bad_arguments():
    weights, ptr = torch.ones(4), torch.tensor([0, 4])
    messages = [
        error_of(tm.segment_multinomial, weights[None], ptr, 1),
        error_of(tm.segment_multinomial, weights.long(), ptr, 1),
        error_of(tm.segment_multinomial, weights, [0, 4], 1),
        error_of(tm.segment_multinomial, weights, ptr.float(), 1),
        error_of(tm.segment_multinomial, weights, ptr[:0], 1),
        error_of(tm.segment_multinomial, weights, ptr, 0),
        error_of(tm.segment_multinomial, weights, ptr, 1, segments=ptr[None]),
        error_of(tm.segment_multinomial, weights, ptr, 1, segments=ptr > 0),
        error_of(tm.segment_multinomial, weights, ptr, 1, seed=ptr),
        error_of(tm.segment_multinomial, weights[:1].expand(2**41), ptr, 1),
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: weights must be one-dimensional, but has shape [1, 4]
RuntimeError: multinomial only supports floating-point dtypes for input (float16, bfloat16, float32 and float64), but got Long; convert it with .float() or .double()
TypeError: ptr must be a torch.Tensor, but got list; torch.as_tensor converts arrays and lists
RuntimeError: ptr must hold integers, but got Float; convert it with .long()
RuntimeError: ptr must have one entry more than there are segments, but is empty; for no segments, pass [0]
RuntimeError: cannot sample n_sample <= 0 samples: num_samples must be at least 1, but is 0
RuntimeError: segments must be one-dimensional, but has shape [1, 2]
RuntimeError: segments must hold integers, but got Bool; convert it with .long()
RuntimeError: seed must be a scalar, or have one entry per row (shape [1]), but has shape [2]
RuntimeError: a row may have at most 1099511627776 categories, but got 2199023255552""",
    )
