"""Hypothesis strategies for rows that lie at the edges, and the settings of every property test."""

import os

import numpy as np
import oracle
import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from targets import DTYPES

# The lengths at which some kernel changes its way: a strand, a vector of 64, a thread's row with
# and without filters, a tile, a list of the whole row, and one block's first pass.
SWITCHES = [1, 32, 64, 128, 256, 1024, 2048, 4096]
INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def seeded(examples, **options):
    """The same examples in every run. TORCH_MULTINOMIAL_EXAMPLES multiplies their number."""
    return settings(
        max_examples=examples * int(os.environ.get("TORCH_MULTINOMIAL_EXAMPLES", 1)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        **options,
    )


def lengths(*long_ones):
    beside = [switch + step for switch in SWITCHES for step in (-1, 0, 1) if switch + step > 0]
    # Past a list of the whole row, the searches have the most ways to go.
    return st.sampled_from(beside) | st.sampled_from([2049, 3000, 4097, *long_ones])


def special_values(dtype):
    info = torch.finfo(dtype)
    subnormal = info.tiny * info.eps
    positive = [1.0, 0.0, info.max, subnormal, info.tiny, 3 * subnormal, 0.5, 7.0, info.max / 2]
    return st.sampled_from([sign * value for value in positive for sign in (1, -1)])


def moved_by_ulps(values, steps):
    """Away from 0, and no further than the largest finite value."""
    integers = INTEGERS[values.itemsize]
    largest = torch.tensor(torch.finfo(values.dtype).max, dtype=values.dtype).view(integers)
    magnitudes = (values.abs().view(integers) + steps.to(integers)).clamp(0, largest)
    return magnitudes.view(values.dtype).copysign(values)


@st.composite
def rows(draw, length):
    """Finite values: a background, and a few runs of ties and near ties on it."""
    dtype = draw(st.sampled_from(DTYPES))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    level = draw(special_values(dtype))
    row = torch.full((length,), level, dtype=dtype)
    if spread := draw(st.sampled_from([0, 0, 0.01, 3, 30])):
        row = torch.from_numpy(spread * rng.standard_normal(length)).to(dtype)
    for _ in range(draw(st.integers(0, 3))):
        count = min(length, draw(st.sampled_from([1, 2, 40, 300, length // 2 + 1])))
        first = draw(st.sampled_from([0, length - count, None]))
        places = rng.permutation(length)[:count] if first is None else first + np.arange(count)
        centre = draw(st.just(level) | special_values(dtype))
        ulps = draw(st.sampled_from([(1, 1), (0, 0), (-1, -1), (0, 1), (-3, 3), (0, 100)]))
        steps = torch.from_numpy(rng.integers(*ulps, count, endpoint=True))
        row[places] = moved_by_ulps(torch.full((count,), centre, dtype=dtype), steps)
    if draw(st.sampled_from([False, False, False, True])):
        # As nan_to_num leaves an infinity.
        row[rng.integers(length)] = torch.finfo(dtype).max
    return row


@st.composite
def near_ties(draw, length):
    """A row of a few neighbouring values, with filters that all cut among them."""
    dtype = draw(st.sampled_from(DTYPES))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    steps = np.zeros(length, np.int64)
    for step in draw(st.lists(st.sampled_from([1, -1, 2]), min_size=1, max_size=2)):
        steps[rng.integers(length, size=draw(st.sampled_from([40, 3, 400])))] = step
    level = torch.full((length,), draw(special_values(dtype)), dtype=dtype)
    row = moved_by_ulps(level, torch.from_numpy(steps))
    cutting = {
        "temperature": 1.0,
        "top_k": int(rng.integers(length // 2 + 1)),
        "top_p": rng.random(),
    }
    return row, draw(filters(row)) | cutting


@st.composite
def masks(draw, length):
    """Which tokens are allowed, of which there is one at least. It may end before the row."""
    width = max(1, length - draw(st.sampled_from([0, 0, 1, 40])))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    allowed = torch.from_numpy(rng.random(width) < draw(st.sampled_from([0.9, 0.5, 0.01])))
    allowed[rng.integers(width)] = True
    return allowed


@st.composite
def filters(draw, row):
    """Some temperatures are about as large as the gap between the row's two best values."""
    values = row.double().unique().tolist()
    gap = min(values[-1] - values[-2], 1e308) if len(values) > 1 else 1.0
    temperatures = [1.0, 0.7, 0.0, gap, gap / 3, min(gap * 2.5, 1e308), 5e-324, 1e-30, 1e30, 1e308]
    return {
        "temperature": draw(st.just(1.0) | st.sampled_from(temperatures)),
        "top_k": draw(st.sampled_from([0, 100, 1, 3, 30, 600, len(row) // 2, len(row) - 1])),
        "top_p": draw(st.sampled_from([1.0, 0.505, 0.9, 0.7123, 0.0, 0.0312, 0.9991])),
        "min_p": draw(st.sampled_from([0.0, 0.0, 0.05, 0.2, 0.6, 1.0, 1e-30])),
        "order": tuple(draw(st.permutations(oracle.ORDER))),
        "ties": draw(st.sampled_from(["first", "keep"])),
    }
