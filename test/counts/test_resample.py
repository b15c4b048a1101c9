"""Systematic and stratified resampling."""

import math

import inputs
import numpy as np
import pytest
import torch
from goodness_of_fit import assert_follows
from targets import DTYPES, assert_same, error_of

import torch_multinomial as tm

SLACK = {"systematic": 1, "stratified": 2}


def counts_of(indices, length):
    zeros = torch.zeros(*indices.shape[:-1], length, dtype=torch.int64)
    return zeros.scatter_add_(-1, indices.cpu(), torch.ones(indices.shape, dtype=torch.int64))


@pytest.mark.parametrize("log_weights", [False, True])
@pytest.mark.parametrize("method", SLACK)
@pytest.mark.parametrize("case", range(16))
def test_counts_stay_near_their_expectation_and_equal_the_cpu(target, case, method, log_weights):
    length = [1, 2, 33, 1024, 1025, 3000, 700][case % 7]
    count = [1, 7, 1000, 4097, 30_000][case % 5]
    weights = inputs.weights(inputs.KINDS[case % 8], 2, length, DTYPES[case // 4])
    # Zeros at both ends, and a whole tile of them.
    weights = torch.nn.functional.pad(weights, (case % 3, [0, 1, 1100][case // 3 % 3]))
    given = weights.log() if log_weights else weights
    exact = given.double().softmax(1) if log_weights else weights.double()
    options = {"method": method, "log_weights": log_weights, "seed": case}
    indices = tm.resample(given.to(target.device), count, **options)
    assert_same(indices, target.on_cpu(tm.resample, given.double(), count, **options))
    assert (indices.diff() >= 0).all()
    counts = counts_of(indices, weights.size(1))
    assert (counts[weights == 0] == 0).all()
    assert (counts - count * exact / exact.sum(1, True)).abs().max() < SLACK[method]


@pytest.mark.parametrize("method", SLACK)
def test_three_levels_and_one_particle_with_most_of_the_weight(target, method):
    weights = inputs.weights("softmax", 1, 2**20 + 2000)[0] * (
        torch.arange(2**20 + 2000) % 9000 < 50
    )
    weights[-1500] = 1
    indices = tm.resample(weights.to(target.device), 20_000, method=method, seed=1)
    assert_same(indices, target.on_cpu(tm.resample, weights, 20_000, method=method, seed=1))
    errors = counts_of(indices, len(weights)) - 20_000 * weights.double() / weights.double().sum()
    assert errors.abs().max() < SLACK[method]


@pytest.mark.parametrize("method", SLACK)
@pytest.mark.parametrize("length", [1000, 4096, 10**6])
def test_equal_weights_are_each_drawn_once(device, length, method):
    indices = tm.resample(torch.full((length,), 0.1, device=device), length, method=method, seed=1)
    assert_same(indices, torch.arange(length))


@pytest.mark.parametrize("log_weights", [False, True])
@pytest.mark.parametrize("method", SLACK)
@pytest.mark.parametrize(("length", "rows", "bias"), [(12, 600_000, 0.03), (1100, 40_000, 0.12)])
def test_distribution_of_a_draw_from_a_random_stratum(
    device, length, rows, bias, method, log_weights
):
    """That it is the weights' own says that every count is unbiased."""
    weights = torch.zeros(length, dtype=torch.float64)
    weights[torch.linspace(0, length - 1, 12).long()] = inputs.weights("zipf", 1, 12, torch.float64)
    given = (weights.log() if log_weights else weights).to(device).expand(rows, -1)
    indices = tm.resample(given, 5, method=method, log_weights=log_weights, seed=1).cpu()
    assert_follows(indices.gather(1, torch.randint(5, (rows, 1))), weights, bias)


def test_distribution_of_two_strata_together(device):
    weights = torch.tensor([1.0, 2.0, 2.0, 1.0], device=device).expand(600_000, -1)
    for method, chances in (("systematic", [1, 0, 1, 1]), ("stratified", [2, 1, 4, 2])):
        first, second = tm.resample(weights, 2, method=method, seed=1).T
        assert_follows(2 * first + second - 2, chances)


@pytest.mark.parametrize("scale", [2.0**-1074, 2.0**1020])
def test_the_scale_and_the_threads_change_nothing(target, threads, scale):
    length = 100_000 if target.name == "cpu" else 2100
    weights = inputs.weights("ties", 1, length, torch.float64).to(target.device)
    threads(1)
    expected = tm.resample(weights, length, seed=1)
    threads(3)
    assert_same(tm.resample(weights * scale, np.int32(length), seed=1), expected)
    far = tm.resample(weights.log() - 5000, length, log_weights=True, seed=1)
    assert (counts_of(far, length) - counts_of(expected, length)).abs().max() <= 1


@pytest.mark.parametrize("length", [5, 2100])
def test_invalid_rows(target, length):
    for log_weights, value, part in [
        (False, -1, "row 1, index 3 holds -1"),
        (False, math.inf, "row 1, index 3 holds inf"),
        (False, 0, "every weight in row 1 is 0"),
        (True, math.nan, "row 1, index 3 holds nan"),
        (True, -math.inf, "every logit is -inf"),
    ]:
        weights = torch.ones(3, length, device=target.device)
        weights[1, 3 if "holds" in part else ...] = value
        options = {"log_weights": log_weights, "num_samples": 5000}
        indices = tm.resample(weights, on_invalid="mask", **options)
        assert (indices[1] == -1).all() and (indices[::2] >= 0).all()
        assert part in error_of(tm.resample, weights, on_invalid="raise", **options)


def test_bad_arguments():
    weights = torch.ones(2, 3)
    assert "at most 2**31, but is 2147483649" in error_of(tm.resample, weights, 2**31 + 1)
    assert "at least 1, but is 0" in error_of(tm.resample, weights, 0)
    assert 'but got "residual"' in error_of(tm.resample, weights, 1, method="residual")
    assert "weights must have a last axis" in error_of(tm.resample, weights[0, 0], 1)
    assert tm.resample(weights[:0], 5).shape == (0, 5)
