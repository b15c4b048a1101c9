"""What a policy's training step does with its logits."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

import torch_multinomial as tm

from . import data
from .case import OURS, Case, Contender, Setup

# rows, n, and the targets on one CPU thread: to act, and to learn.
SHAPES = [(8, 4, 3, 1.5), (4096, 18, 5, 3), (256, 50_257, 10, 6)]
KINDS = {OURS: tm.Categorical, "torch": torch.distributions.Categorical}


def _act(kind: Any, logits: torch.Tensor) -> Any:
    policy = kind(logits=logits)
    return policy.log_prob(policy.sample()), policy.entropy()


def _score(kind: Any, actions: torch.Tensor, logits: torch.Tensor) -> Any:
    policy = kind(logits=logits)
    return policy.log_prob(actions), policy.entropy()


def _learn(kind: Any, actions: torch.Tensor, logits: torch.Tensor) -> Any:
    leaf = logits.detach().requires_grad_()
    policy = kind(logits=leaf)
    return torch.autograd.grad((policy.log_prob(actions) + policy.entropy()).sum(), leaf)


def training(setup: Setup) -> Iterator[Case]:
    for rows, length, to_act, to_learn in SHAPES:
        make = functools.partial(data.logits, setup, "peaked", rows, length, torch.float32)
        actions = torch.randint(setup.size(length), (setup.size(rows),), device=setup.device)
        acting: dict[str, Contender] = {
            name: functools.partial(_act, kind) for name, kind in KINDS.items()
        }
        learning: dict[str, Contender] = {
            name: functools.partial(_learn, kind, actions) for name, kind in KINDS.items()
        }
        for label, contenders, target in (
            ("sample, log_prob and entropy", acting, to_act),
            ("log_prob and entropy, forward and backward", learning, to_learn),
        ):
            yield Case(
                f"{rows:,} x {length:,}, {label}",
                make,
                contenders,
                {} if setup.is_cuda else {"torch": target},
                # torch's checks wait for the device.
                replays=False,
                measures_memory=length > 1000,
            )
    yield from _many_values(setup)


def _many_values(setup: Setup) -> Iterator[Case]:
    make = functools.partial(data.logits, setup, "peaked", 1000, 10, torch.float32)
    values = torch.randint(setup.size(10), (100, setup.size(1000)), device=setup.device)
    for label, step in (
        ("log_prob of 100 values a row, and entropy", _score),
        ("the same, forward and backward", _learn),
    ):
        yield Case(
            f"1,000 x 10, {label}",
            make,
            {name: functools.partial(step, kind, values) for name, kind in KINDS.items()},
            {} if setup.is_cuda else {"torch": 1},
            replays=False,
        )
