"""A step of prioritised replay: a batch of draws, and as many updates."""

import functools
import importlib.util
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import torch_multinomial as tm

from .case import OURS, Case, Contender, Setup

BATCH = 256
ONE_CALL = "one multinomial"


def _torchrl_tree(weights: torch.Tensor) -> Any:
    from torchrl._torchrl import SumSegmentTreeFp32

    tree = SumSegmentTreeFp32(len(weights))
    tree.update(torch.arange(len(weights)), weights)
    return tree


def _cpprb_buffer(weights: torch.Tensor) -> Any:
    """It has no bare tree, so this one stores a byte a slot."""
    from cpprb import PrioritizedReplayBuffer

    buffer = PrioritizedReplayBuffer(len(weights), {"unused": {"dtype": np.uint8}}, alpha=1)
    buffer.add(unused=np.zeros(len(weights), np.uint8), priorities=weights.numpy())
    return buffer


def _case(setup: Setup, length: int) -> Case:
    size = setup.size(length)
    fresh = torch.rand(BATCH, device=setup.device)
    # Other slots each time, and not those just drawn, so that they are not in cache.
    slots = itertools.cycle(torch.randint(size, (setup.size(4096), BATCH), device=setup.device))

    def weights() -> torch.Tensor:
        return torch.rand(size, device=setup.device)

    def ours(tree: tm.SumTree) -> Any:
        tree.update(next(slots), fresh)
        return tree.sample(BATCH)

    def torchrl(tree: Any) -> Any:
        tree.update(next(slots), fresh)
        return tree.scan_lower_bound(torch.rand(BATCH).mul_(tree.query(0, size)))

    def cpprb(buffer: Any) -> Any:
        buffer.update_priorities(next(slots).numpy(), fresh.numpy())
        return buffer.sample(BATCH)

    contenders: dict[str, Contender] = {
        OURS: ours,
        ONE_CALL: lambda held: tm.multinomial(held[0], BATCH, True),
    }
    inputs: dict[str, Any] = {ONE_CALL: lambda: [weights()]}
    for step, build in ((torchrl, _torchrl_tree), (cpprb, _cpprb_buffer)):
        if not setup.is_cuda and importlib.util.find_spec(step.__name__):
            contenders[step.__name__] = step
            inputs[step.__name__] = functools.partial(lambda own: own(weights()), build)
    return Case(
        f"{BATCH} updates and {BATCH} draws among {length:,}",
        lambda: tm.SumTree(weights()),
        contenders,
        {"torchrl": 1, "cpprb": 1} | ({ONE_CALL: 12} if length == 10**7 else {}),
        other_inputs=inputs,
    )


def replay(setup: Setup) -> Iterator[Case]:
    for length in (10**5, 10**6, 10**7):
        yield _case(setup, length)
