"""Times one case's contenders in turn, on inputs that rotate through more memory than any cache."""

import copy
import ctypes
import itertools
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from .case import OURS, WAY, Case, Contender, Setup

ROTATED_BYTES = 256 << 20
MAX_COPIES = 1024
ROUNDS = 5
# A contender that has used this much time gets no more rounds.
ENOUGH_SECONDS = 2.0


def _rotation(case: Case, input: Any) -> tuple[list[Any], bool]:
    """Copies of the input, and whether they outgrow the cache."""
    if not case.rotates or not isinstance(input, torch.Tensor):
        return [input], False
    copies = -(-ROTATED_BYTES // input.untyped_storage().nbytes())
    if copies > MAX_COPIES:
        return [input], False
    return [input, *(copy.deepcopy(input) for _ in range(copies - 1))], True


def _seconds(setup: Setup, work: Callable[[], object]) -> float:
    device = torch.get_device_module(setup.device)
    device.synchronize()
    start = time.perf_counter()
    work()
    device.synchronize()
    return time.perf_counter() - start


def replayed_seconds(setup: Setup, work: Callable[[], object]) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return statistics.median(_seconds(setup, graph.replay) for _ in range(ROUNDS))


class _Timer:
    def __init__(self, setup: Setup, call: Contender, inputs: list[Any], seconds: float) -> None:
        self._setup = setup
        self._call = call
        self._copies = len(inputs)
        self._inputs = itertools.cycle(inputs)
        self._calls = 1
        once = _seconds(setup, self._batch)
        if once < ENOUGH_SECONDS / 10 or setup.is_cuda:
            once = _seconds(setup, self._batch)
        self._calls = max(1, min(2000, int(seconds / once)))
        self._rounds: list[float] = []

    def _batch(self) -> None:
        for input in itertools.islice(self._inputs, self._calls):
            self._call(input)

    def run_round(self) -> None:
        if sum(self._rounds) < ENOUGH_SECONDS:
            self._rounds.append(_seconds(self._setup, self._batch))

    def eager_microseconds(self) -> float:
        return statistics.median(self._rounds) / self._calls * 1e6

    def replayed_microseconds(self) -> float:
        # One graph must go through the whole rotation, or its replays would hit the cache.
        self._calls = max(self._copies, min(self._calls, 100))
        return replayed_seconds(self._setup, self._batch) / self._calls * 1e6


def _peak_resident_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _peak_bytes(setup: Setup, work: Callable[[], object]) -> int:
    """What a call adds at its peak, its result included."""
    if setup.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    # Resident memory, since torch's topk and SciPy allocate behind torch's back.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _peak_resident_bytes()
    work()
    return max(0, _peak_resident_bytes() - before)


def _fastest_ways(times: Mapping[str, float]) -> dict[str, float]:
    fastest: dict[str, float] = {}
    for name, microseconds in times.items():
        peer = name.partition(WAY)[0]
        fastest[peer] = min(microseconds, fastest.get(peer, microseconds))
    return fastest


def measure(setup: Setup, case: Case, seconds: float) -> dict[str, Any]:
    """`seconds` is the length of one round of one contender."""
    torch.manual_seed(0)
    torch.set_num_threads(case.threads)
    inputs, outgrows_cache = _rotation(case, case.make_input())
    failures: dict[str, str] = {}

    def for_each(contenders: Mapping[str, Any], work: Callable[[Any], Any]) -> dict[str, Any]:
        """A peer that fails is reported, and does not cost the others their figures."""
        results = {}
        for name, contender in contenders.items():
            try:
                results[name] = work(contender)
            except Exception as error:
                if name == OURS:
                    raise
                failures[name] = f"{type(error).__name__}: {error}".splitlines()[0]
        return results

    def timer_of(name: str) -> _Timer:
        own = _rotation(case, case.other_inputs[name]())[0] if name in case.other_inputs else inputs
        return _Timer(setup, case.contenders[name], own, seconds)

    timers = for_each({name: name for name in case.contenders}, timer_of)
    for _ in range(ROUNDS):
        for timer in timers.values():
            timer.run_round()
    times = {"eager": {name: timer.eager_microseconds() for name, timer in timers.items()}}
    if setup.is_cuda and case.replays:
        times["graph"] = for_each(timers, _Timer.replayed_microseconds)
        torch.cuda.empty_cache()
    result = {
        "label": case.label,
        "input_bytes": getattr(inputs[0], "nbytes", None),
        "outgrows_cache": outgrows_cache,
        "microseconds": {mode: _fastest_ways(own) for mode, own in times.items()},
        "ways": {mode: {n: t for n, t in own.items() if WAY in n} for mode, own in times.items()},
        "targets": case.targets,
        "limits": case.limits,
        "failures": failures,
    }
    if case.measures_memory:
        result["peak_bytes"] = for_each(
            case.contenders, lambda call: _peak_bytes(setup, lambda: call(inputs[0]))
        )
    return result
