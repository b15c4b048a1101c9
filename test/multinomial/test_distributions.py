"""The distribution itself, on the inputs that other samplers get wrong. goodness_of_fit.py has the method."""

import itertools

import inputs
import numpy as np
import oracle
import pytest
import torch
from goodness_of_fit import assert_follows
from targets import DTYPES

import torch_multinomial as tm

DRAWS = 2_000_000


def one_draw_a_row(weights, rows=DRAWS, **options):
    return tm.multinomial(weights.expand(rows, -1), 1, **({"seed": 0} | options))


def test_the_statistical_test_rejects_a_biased_sampler():
    distribution = torch.tensor([0.1, 0.2, 0.3, 0.4])
    samples = tm.multinomial(distribution * torch.tensor([1, 1, 1.02, 1]), DRAWS, True, seed=0)
    with pytest.raises(AssertionError):
        assert_follows(samples, distribution)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [5, 700, 3000])
def test_with_replacement(device, dtype, length):
    weights = inputs.weights("zipf", 1, length, dtype)[0]
    weights[1] = 0
    assert_follows(tm.multinomial(weights.to(device), 4 * DRAWS, True), weights.double())


@pytest.mark.parametrize("length", [18, 1100])
def test_one_draw(device, length):
    weights = inputs.weights("zipf", 1, length)
    assert_follows(one_draw_a_row(weights.to(device)), weights[0], bias=0.05)


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("spacing", [1, 40])
def test_ordered_distribution_without_replacement(device, count, spacing):
    values = [1, 5, 0, 2.5, 0.25]
    weights = torch.zeros(5 * spacing, device=device)
    weights[::spacing] = torch.tensor(values)
    samples = tm.multinomial(weights.expand(DRAWS, -1), count, seed=count)
    assert not (samples % spacing).any()
    codes = (samples // spacing * 5 ** torch.arange(count, device=device)).sum(1)
    distribution = np.zeros(5**count)
    for sequence, probability in oracle.ordered_distribution(values, count).items():
        distribution[sum(index * 5**place for place, index in enumerate(sequence))] = probability
    assert_follows(codes, distribution)


def test_second_draw_after_a_weight_that_dwarfs_the_rest(device):
    weights = torch.tensor([1e-300, 1e300, 3e-300], dtype=torch.float64, device=device)
    samples = tm.multinomial(weights.expand(DRAWS, -1), 2, seed=0)
    assert (samples[:, 0] == 1).all()
    assert_follows(samples[:, 1], [1, 0, 3])


def test_float16_one_hot_of_a_vocabulary(device):
    weights = torch.zeros(150_000, dtype=torch.float16, device=device)
    weights[98_765] = 1
    assert (one_draw_a_row(weights, 3000) == 98_765).all()


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0, 6e-8, 1.2e-7], torch.float16),
        ([6e4, 6e4], torch.float16),
        ([3e38, 3e38], torch.float32),
        ([3e38, 1e38], torch.bfloat16),
        ([1.4e-45, -0.0, 4.2e-45], torch.float32),
        ([1.7e308, 1.7e308, 0.85e308], torch.float64),
        ([5e-324, 0, 1e-323], torch.float64),
    ],
)
def test_ends_of_each_dtype(device, values, dtype):
    weights = torch.tensor(values, dtype=dtype, device=device)
    distribution = weights.double().cpu()
    assert_follows(one_draw_a_row(weights), distribution)
    assert_follows(tm.multinomial(weights, DRAWS, True, seed=0), distribution)
    assert_follows(tm.multinomial(weights.expand(DRAWS, -1), 2, seed=0)[:, 0], distribution)


def test_float16_subnormal_beside_zero(target):
    assert (one_draw_a_row(target.tensor([0, 6e-8], torch.float16), 5000) == 1).all()


def test_tail_of_tiny_weights(device):
    weights = torch.tensor([1] + [2e-8] * 150_000, device=device)
    in_tail = tm.multinomial(weights, 20_000_000, True, seed=0) > 0
    assert_follows(in_tail.long(), [1, 150_000 * weights[1].item()], bias=0.05)


def test_twos_then_ones(device):
    weights = torch.tensor([2.0, 1.0], device=device).repeat_interleave(2**23)
    assert_follows(tm.multinomial(weights, DRAWS, True, seed=0) // 2**23, [2, 1])


def test_ten_million_equal_weights(device):
    weights = torch.full((10**7,), 0.1, device=device)
    assert_follows(tm.multinomial(weights, DRAWS, True, seed=0) // 10**6, [1] * 10)


def test_more_than_2_to_the_24_categories(device):
    weights = torch.zeros(2**24 + 1, device=device)
    weights[-2:] = torch.tensor([1.0, 3.0])
    assert_follows(tm.multinomial(weights, DRAWS, True, seed=0) - (2**24 - 1), [1, 3])
    assert sorted(tm.multinomial(weights, 2).tolist()) == [2**24 - 1, 2**24]


@pytest.mark.huge
def test_more_than_2_to_the_31_categories(device):
    weights = torch.zeros(2**31 + 5, dtype=torch.bfloat16, device=device)
    positive = [7, 2**31 - 1, 2**31 + 4]
    weights[positive] = 1
    assert sorted(set(tm.multinomial(weights, 200, True, seed=0).tolist())) == positive
    assert sorted(tm.multinomial(weights, 3, seed=0).tolist()) == positive
    assert tm.sample_logits(weights, temperature=0).item() == 7
    weights[2**31 + 2] = -1
    with pytest.raises(RuntimeError, match=f"index {2**31 + 2} holds -1"):
        tm.multinomial(weights, 1, on_invalid="raise")


@pytest.mark.parametrize("neighbour", ["seed", "offset", "row", "column", "call"])
def test_neighbouring_streams_are_independent(device, neighbour):
    weights = torch.ones(DRAWS, 4, device=device)
    steps = torch.arange(DRAWS, device=device)
    first, second = {
        "seed": lambda: [tm.multinomial(weights, 1, seed=2 * steps + one) for one in (0, 1)],
        "offset": lambda: [tm.multinomial(weights, 1, seed=steps, offset=one) for one in (0, 1)],
        "row": lambda: one_draw_a_row(weights[0], 2 * DRAWS).view(-1, 2).unbind(1),
        "column": lambda: tm.multinomial(weights, 2, True, seed=0).unbind(1),
        "call": lambda: [tm.multinomial(weights, 1) for _ in range(2)],
    }[neighbour]()
    assert_follows(4 * first + second, [1] * 16)


def draw_with_uniforms(weights, bits):
    """One draw by the real kernels, at the place in a stream where both uniforms are `bits`."""
    for seed in itertools.count():
        key, row_word = oracle.stream(seed, 0, 0)
        position, wanted_word = oracle.counter_that_gives(key, bits, bits)
        if position >> 61 == oracle.LOW_LEVELS:
            row = (wanted_word - row_word + 2**63) % 2**64 - 2**63
            # With 500 draws the buckets are stored; with one they are not.
            draws = [
                torch.ops.mylib._draw_slice(weights, k, position, 1, seed, 0, row) for k in (1, 500)
            ]
            assert draws[0][0] == draws[1][0]
            return draws[0].item()


@pytest.mark.parametrize(
    ("values", "dtype", "first", "last"),
    [
        ([0, 1, 0], torch.float32, 1, 1),
        # These sum to 50,777,218, which float32 rounds down.
        ([0, 16_777_216, 16_777_216, 16_777_216, 445_569, 1, 0], torch.float32, 1, 5),
        ([0.1] * 31 + [0], torch.float64, 0, 30),
        ([0, 5e-324, 5e-324, 0], torch.float64, 1, 2),
        ([0, 1.7e308, 1.7e308, 0], torch.float64, 1, 2),
        ([0] * 64 + [0.1] * 64 + [0] * 64, torch.float32, 64, 127),
        ([0] * 2048 + [0.1] * 2048 + [0] * 1500, torch.float16, 2048, 4095),
    ],
    ids=lambda value: str(value)[:30],
)
def test_last_bucket_is_set_to_1(target, values, dtype, first, last):
    """The smallest and largest uniforms draw the first and last categories of positive weight."""
    weights = target.tensor(values, dtype)
    for route in target.routes():
        assert draw_with_uniforms(weights, 0) == first, route
        assert draw_with_uniforms(weights, 2**64 - 1) == last, route


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_draws_that_sums_in_float_cannot_decide(gpu, dtype):
    """In float, a strand's small weights vanish behind its first ones."""
    weights = torch.full((1024,), 2.0**-24, dtype=dtype)
    weights[:32] = weights[-32:] = 1
    many = gpu.on_cpu(torch.ops.mylib._draw_slice, weights, 8_000_000, 0, 1, 0, 0)
    numbers = (weights[many] < 1).nonzero()[:, 0].tolist()
    assert len(numbers) >= 3
    for number in numbers:
        assert (
            torch.ops.mylib._draw_slice(weights.to(gpu.device), 1, number, 1, 0, 0).item()
            == many[number]
        )
