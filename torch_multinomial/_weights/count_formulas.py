"""The multinomial distribution's log-probability and entropy, in float64 and for any total.

Independent Poisson counts, given their sum, are multinomial, whatever the rate of that sum. So both
are sums of Poisson log-probabilities. Those stay small where the usual log-factorials reach 10**13
and cancel.
"""

import math

import torch

# Up to this total, the log-factorials cancel to within 1e-10, and need no series.
_LARGEST_DIRECT = 2**14
# From here on, three terms of Stirling's series are within 2e-14.
_STIRLING_FROM = 32
# A count's expectations take at most this many points, which span at least 21 deviations.
_MOST_POINTS = 96
_POINTS_PER_DEVIATION = 4.5
# The logarithm of a probability that adds nothing, and keeps every product finite.
_NEGLIGIBLE = -700.0


def _log_poisson(counts: torch.Tensor, log_means: torch.Tensor, largest_total: int) -> torch.Tensor:
    """For finite `log_means`."""
    direct = counts * log_means - log_means.exp() - (counts + 1).lgamma()
    if largest_total <= _LARGEST_DIRECT:
        return direct
    # The saddle-point form, whose terms are all small near the mean.
    large = counts.clamp(min=_STIRLING_FROM)
    log_counts, inverse_square = large.log(), large**-2
    gaps = log_means - log_counts
    series = (1 / 12 - (1 / 360 - inverse_square / 1260) * inverse_square) / large
    saddle = large * (gaps - gaps.expm1()) - (log_counts + math.log(2 * math.pi)) / 2 - series
    return direct.where(counts < _STIRLING_FROM, saddle)


def rate_for(totals: torch.Tensor) -> torch.Tensor:
    return totals.detach().clamp(min=1)


def log_probability(
    counts: torch.Tensor, logprobs: torch.Tensor, largest_total: int
) -> torch.Tensor:
    """Of each row of counts, among those with the same sum."""
    totals = counts.sum(-1, True)
    log_rate = rate_for(totals).log()
    is_possible = logprobs > -math.inf
    of_each = _log_poisson(
        counts, log_rate + logprobs.where(is_possible, _NEGLIGIBLE), largest_total
    )
    result = of_each.sum(-1) - _log_poisson(totals, log_rate, largest_total).squeeze(-1)
    return result.where((is_possible | (counts == 0)).all(-1), -math.inf)


def _points(
    totals: torch.Tensor, probs: torch.Tensor, largest_total: int
) -> tuple[torch.Tensor, torch.Tensor | int]:
    """The counts at which to take a binomial's expectation, along a first axis, and their spacing.

    Its probabilities form a smooth bell. So every h-th of them, taken h times, gives an expectation
    whose error falls exponentially with (deviation / h)**2.
    """
    steps = torch.arange(min(_MOST_POINTS, largest_total + 1), device=probs.device)
    steps = steps.view(-1, *[1] * probs.ndim).double()
    if largest_total < _MOST_POINTS:
        return steps, 1
    means = totals * probs
    spacing = ((means * (1 - probs)).sqrt() / _POINTS_PER_DEVIATION).ceil().clamp(min=1)
    first = (means.round() - _MOST_POINTS // 2 * spacing).clamp(min=0)
    return first + steps * spacing, spacing


def entropy(totals: torch.Tensor, logprobs: torch.Tensor, largest_total: int) -> torch.Tensor:
    """`totals` has a last axis of size 1. Past a small one, time and memory grow no further."""
    logprobs = logprobs.clamp(min=_NEGLIGIBLE)
    of_others = (-logprobs.expm1()).clamp(min=math.exp(_NEGLIGIBLE)).log()
    counts, spacing = _points(totals, logprobs.detach().exp(), largest_total)
    widths, counts = spacing * (counts <= totals), counts.minimum(totals)
    log_rate = rate_for(totals).log()
    of_total = _log_poisson(totals, log_rate, largest_total)
    of_each = _log_poisson(counts, log_rate + logprobs, largest_total)
    of_rest = _log_poisson(totals - counts, log_rate + of_others, largest_total)
    # Each category's count is binomial.
    chances = (of_each + of_rest - of_total).exp()
    expected = (widths * chances * of_each).sum(0).sum(-1, True)
    return (of_total - expected).where(totals > 0, 0).squeeze(-1)
