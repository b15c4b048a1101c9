"""multinomial against the oracle, index for index, on every target and in every launch shape."""

import random

import inputs
import oracle
import pytest
import torch
from targets import DTYPES, assert_same

import torch_multinomial as tm

LENGTHS = [
    1,
    2,
    7,
    24,
    31,
    32,
    33,
    64,
    128,
    129,
    511,
    1000,
    1024,
    1025,
    2048,
    2049,
    5000,
    9224,
    33_000,
]


@pytest.mark.parametrize("case", range(152))
@pytest.mark.parametrize("replacement", [True, False])
def test_random_call_equals_oracle(target, replacement, case):
    choose = random.Random(case).choice
    length = LENGTHS[case % len(LENGTHS)]
    count = choose([1, 2, 3, 8, 17, 70, 256, 300, min(length, 5000)])
    count = min(count, 300) if replacement else min(count, length)
    weights = inputs.weights(
        choose(inputs.KINDS),
        choose([1, 2, 5, 53] if length < 130 else [1, 2, 5]),
        length,
        choose(DTYPES),
        case,
    )
    seed, offset = choose([0, 1, -1, 2**63, 2**70 + 5]), choose([0, 3, -7])
    expected = oracle.multinomial(weights, count, replacement, seed, offset)
    weights = weights.to(target.device)
    for route in target.routes():
        samples = tm.multinomial(
            weights, count, replacement, seed=seed, offset=offset, on_shortfall="fill"
        )
        assert samples.tolist() == expected, route


@pytest.mark.parametrize(("count", "replacement"), [(1, True), (5, True), (3000, True), (9, False)])
def test_three_levels(target, count, replacement):
    weights = inputs.weights("softmax", 2, 2**20 + 1025)
    samples = tm.multinomial(weights.to(target.device), count, replacement, seed=5)
    assert samples.tolist() == oracle.multinomial(weights, count, replacement, 5)


def test_four_levels(device):
    # Expanded, the row takes no memory. Equal weights make each level's pick easy to state.
    weights = torch.ones(1, device=device).expand(2**31)
    stream = oracle.stream(3, 0, 0)
    bits = [*oracle.blocks(stream, 0, range(5)), *oracle.blocks(stream, 1, range(5))]
    expected = (oracle.unit(bits[3]) * 2).astype(int)
    for level in (2, 1, 0):
        bucket = (oracle.unit(bits[level]) * 1024).astype(int)
        expected = expected * 1024 + bucket % 32 * 32 + bucket // 32
    assert tm.multinomial(weights, 5, True, seed=3).tolist() == expected.tolist()


@pytest.mark.parametrize("kind", ["flat", "softmax", "ascending"])
@pytest.mark.parametrize("count", [3, 30, 200, 10_000, 2**20])
def test_long_race(device, kind, count):
    """Long enough that some keys agree in the leading bits that the CPU sorts by."""
    weights = inputs.weights(kind, 1, 2**20)
    samples = tm.multinomial(weights.to(device), count, seed=1)
    assert samples.tolist() == oracle.multinomial(weights, count, False, 1)


@pytest.mark.parametrize("scale", [2.0**-1070, 2.0**-500, 2.0**-140, 2.0**120, 2.0**1020])
@pytest.mark.parametrize("count", [5, 200])
def test_race_beyond_the_range_of_its_screen(target, scale, count):
    weights = inputs.weights("ties", 2, 9000, torch.float64) * scale
    expected = oracle.multinomial(weights, count, False, 2)
    for route in target.routes():
        assert tm.multinomial(weights.to(target.device), count, seed=2).tolist() == expected, route


@pytest.mark.parametrize("scale", [2.0**-1074, 2.0**-1000, 2.0**1022])
@pytest.mark.parametrize("length", [5, 700, 5000])
def test_power_of_two_scale_changes_no_draw(target, scale, length):
    """Sums that are subnormal or overflow give the samples of the same weights in mid-range."""
    weights = inputs.weights("ties", 2, length, torch.float64)
    expected = oracle.multinomial(weights, 40, True, 4)
    for route in target.routes():
        samples = tm.multinomial((weights * scale).to(target.device), 40, True, seed=4)
        assert samples.tolist() == expected, route


def test_huge_and_ordinary_tiles_in_one_row(target):
    weights = torch.full((1, 4096), 0.75, dtype=torch.float64)
    weights[0, 1500] = 64
    expected = oracle.multinomial(weights, 200, True, 4)
    for route in target.routes():
        samples = tm.multinomial((weights * 2.0**895).to(target.device), 200, True, seed=4)
        assert samples.tolist() == expected, route


@pytest.mark.parametrize("length", [18, 300, 3000])
@pytest.mark.parametrize(("count", "replacement"), [(1, True), (9, True), (9, False)])
def test_grid_smaller_than_the_work(gpu, length, count, replacement):
    weights = inputs.weights("softmax", 70 if length < 1000 else 9, length).to(gpu.device)
    expected = gpu.on_cpu(tm.multinomial, weights, count, replacement, seed=6)
    for route in gpu.routes(max_blocks=2):
        assert_same(tm.multinomial(weights, count, replacement, seed=6), expected, route)


@pytest.mark.parametrize(
    ("rows", "length", "count", "replacement"),
    [
        (65_536, 18, 1, True),
        (4096, 1000, 1, True),
        (300, 50_257, 1, True),
        (1, 100_000, 3_000_000, True),
        (4096, 1024, 128, True),
        (64, 128_256, 8, False),
        (40, 128_256, 256, False),
        (70, 128_256, 1000, False),
        (65_536, 64, 8, False),
        (4096, 1024, 128, False),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_full_size_cuda_equals_cpu(cuda, rows, length, count, replacement, dtype):
    weights = inputs.weights("softmax", rows, length, dtype)
    expected = tm.multinomial(weights, count, replacement, seed=7)
    assert_same(tm.multinomial(weights.to(cuda), count, replacement, seed=7), expected)


def test_few_draws_from_a_long_row_with_many_weights_too_large_to_screen(device):
    weights = torch.ones(1, 100_000)
    weights[:, ::3] = 2.0**120
    samples = tm.multinomial(weights.to(device), 2, seed=1)
    assert samples.tolist() == oracle.multinomial(weights, 2, False, 1)


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1e34, torch.float32), (1e-42, torch.float32)]
    + [(scale, torch.float64) for scale in (1e-60, 1e-280, 1e-320, 1e305)],
)
def test_race_at_any_scale(target, scale, dtype):
    weights = (inputs.weights("zipf", 1, 9000, torch.float64) * scale / 10).to(dtype)
    for count in (8, 200):
        samples = tm.multinomial(weights.to(target.device), count, seed=3)
        assert samples.tolist() == oracle.multinomial(weights, count, False, 3)


def test_race_whose_keys_are_stretched_beside_long_indices():
    weights = inputs.weights("softmax", 1, 4_300_000)
    samples = tm.multinomial(weights, weights.size(1), seed=3)
    assert samples.tolist() == oracle.multinomial(weights, weights.size(1), False, 3)
