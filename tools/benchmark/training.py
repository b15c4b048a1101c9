"""What a policy's training step does with its logits."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

import torch_multinomial as tm

from . import data
from .case import OURS, Case, Setup

# rows, n, and the targets on one CPU thread: to act, and to learn.
SHAPES = [((8, 4), 3, 1.5), ((4096, 18), 5, 3), ((256, 50_257), 10, 6)]
KINDS = {OURS: tm.Categorical, "torch": torch.distributions.Categorical}


def _act(kind: Any, _: torch.Tensor, logits: torch.Tensor) -> Any:
    policy = kind(logits=logits)
    return policy.log_prob(policy.sample()), policy.entropy()


def _score(kind: Any, actions: torch.Tensor, logits: torch.Tensor) -> Any:
    policy = kind(logits=logits)
    return policy.log_prob(actions), policy.entropy()


def _learn(kind: Any, actions: torch.Tensor, logits: torch.Tensor) -> Any:
    leaf = logits.detach().requires_grad_()
    return torch.autograd.grad(torch.add(*_score(kind, actions, leaf)).sum(), leaf)


def _case(setup: Setup, label: str, step: Any, target: float, *shape: int) -> Case:
    """`shape` is that of the actions, and then the number of categories."""
    *batch, length = shape
    actions = torch.randint(setup.size(length), [*map(setup.size, batch)], device=setup.device)
    return Case(
        f"{batch[-1]:,} x {length:,}, {label}",
        functools.partial(data.logits, setup, "peaked", batch[-1], length, torch.float32),
        {name: functools.partial(step, kind, actions) for name, kind in KINDS.items()},
        {} if setup.is_cuda else {"torch": target},
        # torch's checks wait for the device.
        replays=False,
        measures_memory=length > 1000,
    )


def training(setup: Setup) -> Iterator[Case]:
    for shape, to_act, to_learn in SHAPES:
        yield _case(setup, "sample, log_prob and entropy", _act, to_act, *shape)
        yield _case(setup, "log_prob and entropy, forward and backward", _learn, to_learn, *shape)
    yield _case(setup, "log_prob of 100 values a row, and entropy", _score, 1, 100, 1000, 10)
    yield _case(setup, "the same, forward and backward", _learn, 1, 100, 1000, 10)
