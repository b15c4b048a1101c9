"""Compares seeded samples with an exact distribution.

Each comparison is a chi-square test with a false-alarm rate of 1e-6, so the suite's few hundred
together stay under 1e-3. Seeds are fixed, so that is the chance for a new stream, and not a run.
Each also shows its own power: a slightly biased sampler, given as many draws, must fail it.
"""

import numpy as np
from scipy import stats

FALSE_ALARM_RATE = 1e-6
SMALLEST_EXPECTED_COUNT = 20


def p_value(counts, distribution):
    expected = distribution * counts.sum()
    is_rare = expected < SMALLEST_EXPECTED_COUNT
    if expected[is_rare].sum() < SMALLEST_EXPECTED_COUNT:
        is_rare[np.where(is_rare, np.inf, expected).argmin()] = True
    counts = np.append(counts[~is_rare], counts[is_rare].sum())
    expected = np.append(expected[~is_rare], expected[is_rare].sum())
    return stats.chisquare(counts, expected).pvalue


def assert_follows(samples, distribution, bias=0.03):
    """The biased sampler favours every other outcome, by falling probability, by 1 + `bias`."""
    distribution = np.asarray(distribution, dtype=np.float64)
    distribution = distribution / distribution.max()
    distribution /= distribution.sum()
    counts = np.bincount(samples.flatten().cpu().numpy(), minlength=len(distribution))
    assert len(counts) == len(distribution), "an index is out of range"
    assert not counts[distribution == 0].any(), "an outcome of probability 0 was drawn"
    assert p_value(counts, distribution) > FALSE_ALARM_RATE

    biased = distribution.copy()
    biased[np.argsort(-distribution, kind="stable")[1::2]] *= 1 + bias
    biased_counts = np.random.default_rng(0).multinomial(counts.sum(), biased / biased.sum())
    assert p_value(biased_counts, distribution) < FALSE_ALARM_RATE, (
        "too few draws to see a small bias"
    )
