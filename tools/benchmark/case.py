"""What one line of the benchmark is."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

Contender = Callable[[Any], object]

OURS = "ours"
# Reads the input once. It is no peer, since it samples nothing.
FLOOR = "floor"
# Joins a peer's name to one of its several ways to do the job.
WAY = ": "
VOCABULARY = 128_256
# The usual settings of a language model.
FILTERS: list[dict[str, Any]] = [{}, {"top_p": 0.9}, {"top_k": 50}, {"top_k": 50, "top_p": 0.9}]


def named(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items()) or "plain"


def dtype_suffix(dtype: torch.dtype) -> str:
    return "" if dtype == torch.float32 else f", {str(dtype).removeprefix('torch.')}"


@dataclasses.dataclass(frozen=True)
class Setup:
    device: torch.device
    model: str
    folder: Path
    # CUDA's cases and code on tiny CPU tensors, to find mistakes where there is no GPU.
    is_rehearsal: bool = False

    @property
    def is_cuda(self) -> bool:
        return self.is_rehearsal or self.device.type == "cuda"

    def size(self, wanted: int) -> int:
        return min(wanted, 60) if self.is_rehearsal else wanted


@dataclasses.dataclass
class Case:
    label: str
    make_input: Callable[[], Any]
    contenders: dict[str, Contender]
    # How many times faster than a peer ours should be.
    targets: Mapping[str, float] = dataclasses.field(default_factory=dict)
    # How many times a yardstick's time ours may take.
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    # For the contenders that take another input than ours.
    other_inputs: Mapping[str, Callable[[], Any]] = dataclasses.field(default_factory=dict)
    threads: int = 1
    # False where a call waits for the device, which a CUDA graph cannot capture.
    replays: bool = True
    # False to use one input again and again, so that it may stay in the cache.
    rotates: bool = True
    measures_memory: bool = False


class Unavailable(Exception):
    """A case cannot run here. The report says why."""
