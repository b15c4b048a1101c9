"""Rows that the CPU serves from rough sums and rough times.

There are enough draws for many to be in doubt.
"""

import inputs
import pytest
import torch
from targets import ROOT, assert_same, output_of

import torch_multinomial as tm


def weights_of(kind, rows, length):
    if kind == "lopsided":
        # In float, a strand's small weights vanish behind its first ones.
        return torch.where(torch.arange(length) % 480 < 3, 1, 2.0**-24).expand(rows, -1)
    return inputs.weights(kind, rows, length)


KINDS = [*inputs.KINDS, "lopsided"]


def assert_exact(weights, count, replacement, **options):
    """Zeros change no sample, and a float64 row that is too long for lanes has no rough way."""
    padded = torch.nn.functional.pad(weights.double(), (0, max(0, 257 - weights.shape[-1])))
    expected = tm.multinomial(padded, count, replacement, **options)
    assert_same(tm.multinomial(weights, count, replacement, **options), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "length", [2, 3, 8, 9, 16, 17, 33, 100, 192, 193, 1000, 1024, 1025, 9000, 65_536, 70_000]
)
def test_draws_from_rough_sums_are_exact(kind, length):
    for rows, count in [(1, 500_001), (40, 601), (300, 61), (20_000, 7), (20_000, 1)]:
        weights = weights_of(kind, min(rows, 2**21 // length), length)
        assert_exact(weights, count, True, seed=length)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [3, 9, 25, 32, 49, 64, 100, 128, 192, 200, 512, 777, 1024])
def test_races_by_rough_times_are_exact(kind, length):
    weights = weights_of(kind, 200_000 // max(length, 25), length)
    for count in (3, length):
        assert_exact(weights, count, False, seed=length, on_shortfall="fill")
        assert_exact(weights[:3], count, False, seed=length, on_shortfall="pad")


@pytest.mark.parametrize("octave", [-146, -140, -121, -119, -101, -99, 59, 99, 119, 126])
@pytest.mark.parametrize("replacement", [True, False])
@pytest.mark.parametrize("length", [100, 1025])
def test_at_the_ends_of_the_range_that_floats_serve(octave, replacement, length):
    weights = (1 + torch.rand(200, length)) * 2.0**octave
    for count in (8, 100):
        assert_exact(weights, count, replacement, seed=0)


@pytest.mark.parametrize("replacement", [True, False])
@pytest.mark.parametrize(
    ("dtype", "lightest", "heaviest"),
    [
        (torch.float32, -149, 127),
        (torch.float32, -110, 0),
        (torch.float64, -1074, 1023),
        (torch.float64, -1074, -1060),
        (torch.float64, 1010, 1023),
        (torch.float64, -130, 0),
    ],
)
def test_rows_in_lanes_of_any_spread(dtype, lightest, heaviest, replacement):
    octaves = torch.empty(5000, 6, dtype=torch.float64).uniform_(lightest, heaviest)
    assert_exact(octaves.exp2().to(dtype), 6, replacement, seed=0)


@pytest.mark.parametrize("replacement", [True, False])
def test_a_negative_weight_too_small_for_a_float_is_found_in_lanes(replacement):
    weights = torch.ones(100, 6, dtype=torch.float64)
    weights[70, 2] = -1e-300
    with pytest.raises(RuntimeError, match="-1e-300"):
        tm.multinomial(weights, 3, replacement)


@pytest.mark.slow
@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_on_a_lower_instruction_set(capability):
    options = ["-m", "pytest", "-q", __file__, "-k", "not lower_instruction_set"]
    assert " passed" in output_of(*options, cwd=ROOT, ATEN_CPU_CAPABILITY=capability)
