"""Counts beside NumPy's, and systematic resampling beside the recipe in torch."""

import functools
from collections.abc import Iterator

import numpy as np
import torch

import torch_multinomial as tm

from . import data
from .case import OURS, Case, Contender, Setup

# rows, n, the total of each row, and the target on one CPU thread.
SHAPES = [
    (1, 100, 10**7, 1),
    (1000, 20, 10**4, 2),
    (1000, 50, 200, 2),
    (1, 10**6, 10**9, 2),
    (1, 10**6, 100, 10),
]
PARTICLES = 10**6


def _counting(setup: Setup, rows: int, length: int, total: int, target: float) -> Case:
    def make() -> torch.Tensor:
        shape = setup.size(rows), setup.size(length)
        weights = torch.rand(shape, dtype=torch.float64, device=setup.device)
        return (weights / weights.sum(1, keepdim=True)).squeeze(0)

    contenders: dict[str, Contender] = {OURS: lambda w: tm.multinomial_counts(w, total)}
    if not setup.is_cuda:
        generator = np.random.default_rng(0)
        contenders["numpy"] = lambda w: generator.multinomial(total, w.numpy())
    return Case(
        f"counts, {rows:,} x {length:,}, total {total:,}", make, contenders, {"numpy": target}
    )


def _systematic_in_torch(weights: torch.Tensor) -> torch.Tensor:
    ends, count = weights[0].cumsum(0), weights.size(1)
    points = torch.arange(count, device=ends.device) + torch.rand((), device=ends.device)
    return torch.searchsorted(ends, points.mul_(ends[-1] / count))


def counts(setup: Setup) -> Iterator[Case]:
    for shape in SHAPES:
        yield _counting(setup, *shape)
    for kind in ("softmax", "zipf"):
        yield Case(
            f"systematic resampling of {PARTICLES:,}, {kind}",
            functools.partial(data.weights, setup, kind, 1, PARTICLES, torch.float32),
            {OURS: lambda w: tm.resample(w, w.size(1)), "torch": _systematic_in_torch},
            {} if setup.is_cuda else {"torch": 8},
        )
