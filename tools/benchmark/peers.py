"""The other ways to draw the same samples."""

import functools
import importlib.util
import itertools
from typing import Any

import numpy as np
import torch

from .case import WAY, Contender, Setup


def cumsum_search(weights: torch.Tensor, count: int) -> torch.Tensor:
    ends = weights.cumsum(-1, dtype=torch.float32)
    points = torch.rand(len(weights), count, device=weights.device).mul_(ends[:, -1:])
    return torch.searchsorted(ends, points)


def numpy_choice(count: int, replacement: bool) -> Contender:
    """It takes one row at a time, and normalised."""
    generator = np.random.default_rng(0)
    return lambda weights: [
        generator.choice(len(row), count, replacement, row / row.sum()) for row in weights.numpy()
    ]


def compiled_multinomial(count: int, replacement: bool) -> Contender:
    @functools.cache
    def compiled() -> Contender:
        torch.compiler.reset()
        return torch.compile(lambda weights: torch.multinomial(weights, count, replacement))

    return lambda weights: compiled()(weights)


def keep_top_k(logits: torch.Tensor, top_k: int) -> torch.Tensor:
    if not top_k:
        return logits
    return logits.masked_fill(
        logits < logits.topk(min(top_k, logits.size(-1))).values[..., -1:], -torch.inf
    )


def torch_recipe(logits: torch.Tensor, top_k: int = 0, top_p: float = 1.0) -> torch.Tensor:
    """The usual last step of a language model, in the order of transformers' processors."""
    logits = keep_top_k(logits, top_k)
    if top_p == 1:
        return torch.multinomial(logits.softmax(-1, dtype=torch.float32), 1)
    ordered, order = logits.sort(descending=True)
    probabilities = ordered.softmax(-1, dtype=torch.float32)
    probabilities.masked_fill_(probabilities.cumsum(-1) - probabilities >= top_p, 0)
    return order.gather(-1, torch.multinomial(probabilities, 1))


def _flashinfer(setup: Setup) -> tuple[Any, dict[str, torch.Tensor]]:
    """Its module, if it is installed, and a seed and offset that a graph can capture."""
    if not setup.is_cuda or importlib.util.find_spec("flashinfer") is None:
        return None, {}
    one = torch.ones(1, dtype=torch.int64, device=setup.device)
    return importlib.import_module("flashinfer.sampling"), {"seed": one, "offset": one}


def flashinfer(
    setup: Setup, from_logits: bool, top_k: int = 0, top_p: float = 1.0
) -> dict[str, Contender]:
    """Each of its ways to make this draw. The report counts the fastest."""
    sampling, state = _flashinfer(setup)
    if not sampling:
        return {}
    if not from_logits:
        return {"flashinfer": functools.partial(sampling.sampling_from_probs, **state)}
    from_probs: dict[str, Contender] = {}
    ways: dict[str, Contender] = {}
    if top_k:
        cake = importlib.import_module("flashinfer.cake_sampling")
        from_probs["cake"] = lambda probs: cake.top_k_top_p_sampling_from_probs(
            probs, top_k, top_p, philox_seed=1, philox_offset=0
        )
        ways["top-k first"] = lambda logits: sampling.top_k_top_p_sampling_from_logits(
            logits, top_k, top_p, **state
        )
    if top_k and top_p == 1:
        from_probs["top-k"] = lambda p: sampling.top_k_sampling_from_probs(p, top_k, **state)
    elif top_p < 1 and not top_k:
        from_probs["top-p"] = lambda p: sampling.top_p_sampling_from_probs(p, top_p, **state)
    elif not top_k:
        from_probs["plain"] = functools.partial(sampling.sampling_from_probs, **state)
        ways["from logits"] = functools.partial(sampling.sampling_from_logits, **state)
    softmaxes = {
        "its": sampling.softmax,
        "torch's": functools.partial(torch.softmax, dim=-1, dtype=torch.float32),
    }
    for (name, draw), (whose, softmax) in itertools.product(from_probs.items(), softmaxes.items()):
        ways[f"{name} after {whose} softmax"] = functools.partial(_chained, softmax, draw)
    return {f"flashinfer{WAY}{name}": way for name, way in ways.items()}


def _chained(first: Contender, second: Contender, input: Any) -> object:
    return second(first(input))


def flashinfer_filtering(setup: Setup, top_k: int = 0, top_p: float = 1.0) -> dict[str, Contender]:
    """It gives probabilities, and not their logarithms."""
    sampling, _ = _flashinfer(setup)

    def call(logits: torch.Tensor) -> Any:
        probs = sampling.softmax(sampling.top_k_mask_logits(logits, top_k) if top_k else logits)
        return sampling.top_p_renorm_probs(probs, top_p) if top_p < 1 else probs

    return {"flashinfer": call} if sampling else {}


def flashinfer_verifying(setup: Setup, **settings: Any) -> dict[str, Contender]:
    sampling, state = _flashinfer(setup)
    filtering = flashinfer_filtering(setup, **settings)

    def call(given: Any) -> Any:
        logits, drafts, draft_probs = given
        probs: Any = filtering["flashinfer"](logits.flatten(0, 1))
        return sampling.chain_speculative_sampling(
            draft_probs, drafts.int(), probs.view_as(logits), **state
        )

    return {"flashinfer": call} if sampling else {}
