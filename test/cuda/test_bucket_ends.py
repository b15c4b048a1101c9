"""Points right at the end of a bucket, which only the sums in their fixed order can decide."""

import math

import oracle
import pytest
import torch
from targets import assert_same

import torch_multinomial as tm

LENGTH, BITS = 6000, 53
# At this temperature, a logit is the exponent of its weight.
BASE_TWO = math.log2(math.e)
CALLS = {
    "weights": lambda logits, seed: tm.multinomial(logits.exp2(), 1, seed=seed),
    "logits": lambda logits, seed: tm.sample_logits(logits, temperature=BASE_TWO, seed=seed),
    "top_k": lambda logits, seed: tm.sample_logits(
        logits, temperature=BASE_TWO, top_k=90, seed=seed
    ),
}
# The tokens on each side of the end: in two tiles, or in two pairs of one tile's strands.
PLACES = {
    0: [[1024 + strand + bit % 2 + bit // 2 * 32 for bit in range(BITS)] for strand in (0, 2)],
    1: [list(range(start, start + BITS)) for start in (0, 2048)],
}


def logits_that_split_at(end, places):
    """The weights before the end add up to `end` / 2^53, and all of them to 1."""
    logits = torch.full((LENGTH,), -math.inf)
    for share, tokens in zip((end, 2**BITS - end), places, strict=True):
        for bit, token in enumerate(tokens):
            logits[token] = bit - BITS if share >> bit & 1 else -math.inf
    return logits


@pytest.mark.parametrize("level", PLACES)
@pytest.mark.parametrize("name", CALLS)
def test_a_point_at_the_end_of_a_bucket(gpu, name, level):
    for seed in range(4):
        bits = oracle.blocks(oracle.stream(seed, 0, 0), oracle.LOW_LEVELS, [0])[level]
        point = int(bits[0]) >> 11
        for end in (point - 1, point, point + 1, point + 2):
            logits = logits_that_split_at(end, PLACES[level])
            expected = gpu.on_cpu(CALLS[name], logits, seed)
            assert expected.item() in PLACES[level][end <= point]
            for route in gpu.routes():
                assert_same(CALLS[name](logits.to(gpu.device), seed), expected, route)
