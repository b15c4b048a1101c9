"""Short rows of floats, which the CPU serves from rough sums and rough times.

The same values as float64 take the exact way. There are enough draws for many to be in doubt.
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


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [2, 8, 9, 16, 17, 33, 100, 128, 1000, 1024, 1025, 9000, 65_536])
def test_draws_from_rough_sums_are_exact(kind, length):
    for rows, count in [(1, 500_001), (40, 601), (300, 61), (1000, 7)]:
        weights = weights_of(kind, min(rows, 2**21 // length), length)
        expected = tm.multinomial(weights.double(), count, True, seed=length)
        assert_same(tm.multinomial(weights, count, True, seed=length), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [25, 32, 49, 64, 100, 128, 200, 512])
def test_races_by_rough_times_are_exact(kind, length):
    weights = weights_of(kind, 200_000 // length, length)
    for count in (3, length):
        options = {"seed": length, "on_shortfall": "fill"}
        expected = tm.multinomial(weights.double(), count, **options)
        assert_same(tm.multinomial(weights, count, **options), expected)


@pytest.mark.parametrize("scale", [2.0**-140, 2.0**-101, 2.0**-99, 2.0**59, 2.0**99, 2.0**126])
@pytest.mark.parametrize("replacement", [True, False])
@pytest.mark.parametrize("length", [100, 1025])
def test_at_the_ends_of_the_range_that_floats_serve(scale, replacement, length):
    weights = (1 + torch.rand(200, length)) * scale
    expected = tm.multinomial(weights.double(), 100, replacement, seed=0)
    assert_same(tm.multinomial(weights, 100, replacement, seed=0), expected)


@pytest.mark.slow
@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_on_a_lower_instruction_set(capability):
    options = ["-m", "pytest", "-q", __file__, "-k", "not lower_instruction_set"]
    assert " passed" in output_of(*options, cwd=ROOT, ATEN_CPU_CAPABILITY=capability)
