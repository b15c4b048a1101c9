"""Scores from hidden states, forward and backward, beside torch's whole logits and TRL's chunks."""

import functools
import importlib.util
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

import torch_multinomial as tm

from .case import OURS, Case, Contender, Setup

VOCABULARY, ROOM = 50_257, 512


class Batch(NamedTuple):
    hidden: torch.Tensor
    weight: torch.Tensor
    tokens: torch.Tensor
    kept: torch.Tensor


def _batch(setup: Setup, rows: int, width: int) -> Batch:
    """The sets' sizes are log-normal, with a median of 3 and a mean near 10."""
    rows, width, vocabulary, room = map(setup.size, (rows, width, VOCABULARY, ROOM))
    tokens, sizes = torch.randint(vocabulary, (rows,)), (1.6 * torch.randn(rows, 1) + 1).exp()
    places = torch.arange(room)
    kept = ((tokens[:, None] + 97 * places) % vocabulary).where(places < sizes, -1)
    parts = torch.randn(rows, width), torch.randn(vocabulary, width) / width**0.5, tokens, kept
    return Batch(*(one.to(setup.device) for one in parts))


def _ours(batch: Batch, uses_sets: bool) -> Any:
    kept = batch.kept if uses_sets else None
    return tm.linear_log_prob_and_entropy(batch.hidden, batch.weight, batch.tokens, kept=kept)


def _torch(batch: Batch, _: bool) -> Any:
    logprobs = torch.nn.functional.linear(batch.hidden, batch.weight).log_softmax(-1)
    return logprobs.gather(1, batch.tokens[:, None]), -(logprobs.exp() * logprobs).sum(1)


def _trl(batch: Batch, uses_sets: bool) -> Any:
    """With the arguments that GRPOTrainer passes."""
    from trl.trainer import utils

    head = batch.hidden, batch.weight, None, batch.tokens
    settings = 1.0, utils._CHUNKED_LOGPROB_CHUNK_SIZE, None, 1.0, ("log_probs", "entropy")
    sets = batch.kept if uses_sets else None
    return utils._ChunkedLogProbFunction.apply(*head, *settings, sets, None, None)[:2]


def _step(score: Any, uses_sets: bool, batch: Batch) -> Any:
    leaves = [one.detach().requires_grad_() for one in batch[:2]]
    logprobs, entropy = score(Batch(leaves[0], leaves[1], batch.tokens, batch.kept), uses_sets)
    return torch.autograd.grad(logprobs.sum() + entropy.sum(), leaves)


def hidden_states(setup: Setup) -> Iterator[Case]:
    def case(rows: int, width: int, uses_sets: bool, peers: list[str], **targets: float) -> Case:
        scores = {OURS: _ours, "torch": _torch, "TRL": _trl}
        contenders: dict[str, Contender] = {
            name: functools.partial(_step, score, uses_sets)
            for name, score in scores.items()
            if name == OURS
            or (name in peers and (name != "TRL" or importlib.util.find_spec("trl")))
        }
        if uses_sets:
            contenders["dense"] = functools.partial(_step, _ours, False)
        return Case(
            f"{rows:,} tokens of width {width}" + ", with kept sets" * uses_sets,
            functools.partial(_batch, setup, rows, width),
            contenders,
            {} if setup.is_cuda else targets,
            # The sets make a call wait for the device.
            replays=False,
            measures_memory=True,
        )

    yield case(1024, 512, False, ["torch", "TRL"], torch=1.2)
    yield case(1024, 512, True, ["TRL"], dense=20)
    # Narrow, so that the gradients are a small part of the peak.
    yield case(4096, 16, False, ["torch", "TRL"])
    yield case(40_960, 16, False, [])
