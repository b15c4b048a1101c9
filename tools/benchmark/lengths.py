"""The functions on logits at every length of row, from a policy's actions to a vocabulary."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch

import torch_multinomial as tm

from . import data
from .case import FLOOR, OURS, VOCABULARY, Case, Contender, Setup, dtype_suffix

DTYPES = (torch.float32, torch.bfloat16)
# Powers of two, lengths between them, and both sides of each switch between paths.
LENGTHS = sorted({*(2**power for power in range(1, 18)), 3, 7, 18, 33, 100, 129, 300, 641, 1025})
LONGEST_POLICY = 512
MULTINOMIAL, PLAIN, FLOAT32 = "our multinomial", "plain sampling", "float32"


def _score_in_torch(tokens: torch.Tensor, logits: torch.Tensor) -> Any:
    logprobs = logits.log_softmax(-1)
    return logprobs.gather(1, tokens[:, None]), -(logprobs.exp() * logprobs).sum(1)


def _at_length(setup: Setup, length: int, dtype: torch.dtype) -> Iterator[Case]:
    rows = min(4096, 2**22 // length)
    shape = setup.size(rows), setup.size(length)
    make = functools.partial(data.logits, setup, "peaked", rows, length, dtype)
    weights = functools.partial(data.weights, setup, "softmax", rows, length, dtype)
    tokens = torch.randint(shape[1], shape[:1], device=setup.device)
    has_targets = length <= LONGEST_POLICY and not setup.is_cuda

    @functools.cache
    def mask() -> torch.Tensor:
        allowed = torch.rand(shape, device=setup.device) < 0.7
        return allowed.scatter_(1, tokens[:, None], True)

    def case(name: str, ours: Contender, peer: str, theirs: Contender, limit: float) -> Case:
        return Case(
            f"{name}, {rows:,} x {length:,}{dtype_suffix(dtype)}",
            make,
            {OURS: ours, peer: theirs},
            limits={peer: limit} if has_targets else {},
            other_inputs={MULTINOMIAL: weights},
            rotates=False,
        )

    draws: list[tuple[str, Contender, float]] = [
        ("sample_logits", tm.sample_logits, 2.5),
        ("mask and logprobs", lambda x: tm.sample_logits(x, mask=mask(), return_logprobs=True), 4),
        ("top_p", lambda x: tm.sample_logits(x, top_p=0.9), 10),
    ]
    for name, ours, limit in draws:
        yield case(name, ours, MULTINOMIAL, lambda w: tm.multinomial(w, 1), limit)
    greedy = functools.partial(tm.sample_logits, temperature=0.0)
    yield case("temperature=0", greedy, "torch", lambda x: x.argmax(-1), 1)
    score = functools.partial(_score_in_torch, tokens)
    yield case("token_logprobs", lambda x: tm.token_logprobs(x, tokens), "torch", score, 1 / 1.5)
    log_softmax = functools.partial(torch.log_softmax, dim=-1)
    yield case("filtered_log_softmax", tm.filtered_log_softmax, "torch", log_softmax, 1)


def lengths(setup: Setup) -> Iterator[Case]:
    """Each input is used again and again, as a policy's fresh logits would lie in the cache."""
    chosen = LENGTHS[:2] if setup.is_rehearsal else LENGTHS
    cases = itertools.product(DTYPES, chosen)
    # Function by function, so that a cliff between two lengths shows in neighbouring lines.
    for series in zip(*(_at_length(setup, length, dtype) for dtype, length in cases), strict=True):
        yield from series


def arithmetic(setup: Setup) -> Iterator[Case]:
    """Inputs that stay in the cache, so that the time is that of the arithmetic."""

    def logits(kind: str = "peaked", dtype: torch.dtype = torch.float32) -> Any:
        return functools.partial(data.logits, setup, kind, 32, VOCABULARY, dtype)

    def case(label: str, make: Any, ours: Contender, peer: str, limit: float) -> Case:
        peers: dict[str, Contender] = {FLOOR: torch.sum, PLAIN: tm.sample_logits, FLOAT32: ours}
        return Case(
            label,
            make,
            {OURS: ours, peer: peers[peer]},
            limits={} if setup.is_cuda else {peer: limit},
            other_inputs={FLOAT32: logits()},
            rotates=False,
        )

    tokens = torch.randint(setup.size(VOCABULARY), (32,), device=setup.device)
    calls: list[tuple[str, Contender, str, float]] = [
        ("sample_logits", tm.sample_logits, FLOOR, 3),
        ("top_k=50", lambda x: tm.sample_logits(x, top_k=50), FLOOR, 2),
        ("token_logprobs", lambda x: tm.token_logprobs(x, tokens), PLAIN, 1.6),
    ]
    for name, ours, peer, limit in calls:
        yield case(name, logits(), ours, peer, limit)
        yield case(f"{name}, bfloat16", logits(dtype=torch.bfloat16), ours, FLOAT32, 1.05)
    with_logprobs = functools.partial(tm.sample_logits, return_logprobs=True)
    yield Case(
        "return_logprobs", logits(), {OURS: with_logprobs, PLAIN: tm.sample_logits}, rotates=False
    )
    top_p = functools.partial(tm.sample_logits, top_p=0.9)
    yield case("top_p=0.9, flat", logits("flat"), top_p, PLAIN, 3)
    mask = torch.arange(32, device=setup.device).view(8, 4) % 3 > 0
    yield case(
        "8 x 4, mask and logprobs",
        functools.partial(data.logits, setup, "peaked", 8, 4, torch.float32),
        lambda x: tm.sample_logits(x, mask=mask, return_logprobs=True),
        PLAIN,
        2,
    )
