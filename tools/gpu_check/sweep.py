"""Times every launch route that can serve each of many shapes, beside the policy's choice."""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import torch_multinomial as tm
from tools.benchmark import data
from tools.benchmark.case import OURS, Case, Setup
from tools.benchmark.measure import measure
from tools.benchmark.rehearsal import stand_in_for_cuda
from tools.launch_probe import Probe, probe

# A route must win by this factor to count, since timings wander.
MARGIN = 1.05
MOST_ELEMENTS = 2**27
CALLS: dict[str, Callable[..., torch.Tensor]] = {
    "with": lambda values, count: tm.multinomial(values, count, True, seed=0),
    "without": lambda values, count: tm.multinomial(values, count, seed=0),
    "logits": lambda values, count: tm.sample_logits(values, num_samples=count, seed=0),
    "top_k": lambda values, count: tm.sample_logits(values, top_k=50, num_samples=count, seed=0),
    "top_p": lambda values, count: tm.sample_logits(values, top_p=0.9, num_samples=count, seed=0),
}


@dataclasses.dataclass
class Shape:
    call: str
    rows: int
    length: int
    count: int
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.call}, {self.rows} x {self.length}, k={self.count}, {self.dtype}"


def shapes() -> Iterator[Shape]:
    """Both sides of each threshold in launch_policy.h, with a language model's shapes first."""
    lengths = (128_256, 32_768, 8192, 4096, 2048, 1024, 32, 2**20)
    few = [(call, 8 if call == "without" else 1) for call in CALLS]
    many = [("with", 32), ("with", 256), ("with", 4096), ("without", 256), ("top_p", 256)]
    for calls, dtypes in ((few, (torch.float32, torch.bfloat16)), (many, (torch.float32,))):
        grid = itertools.product(lengths, (1, 16, 64, 256, 4096), calls, dtypes)
        for length, rows, (call, count), dtype in grid:
            fits = rows * max(length, 16 * count) <= MOST_ELEMENTS
            if fits and (call != "without" or count <= length):
                yield Shape(call, rows, length, count, dtype)


def time_routes(setup: Setup, launches: Probe, shape: Shape) -> tuple[str, dict[str, float]]:
    """The policy's route, and each route's microseconds from a graph."""
    from_weights = shape.call in ("with", "without")
    make = data.weights if from_weights else data.logits
    values = make(
        setup, "softmax" if from_weights else "peaked", shape.rows, shape.length, shape.dtype
    )
    call = functools.partial(CALLS[shape.call], count=setup.size(shape.count))
    with launches.forcing():
        expected = call(values)
        (chosen,), routes = launches.taken(), launches.offered()
    times = {}
    for route in routes:
        with launches.forcing(route):
            if not torch.equal(call(values), expected):
                raise RuntimeError(f"{route} and {chosen} give different samples for {shape}")
            launches.freeze()
            result = measure(setup, Case(route, lambda: values, {OURS: call}), 0.001)
        times[route] = result["microseconds"]["graph"][OURS]
    return chosen, times


def line_for(shape: Shape, chosen: str, times: dict[str, float]) -> str:
    best = min(times, key=times.__getitem__)
    loss = times[chosen] / times[best]
    verdict = f"SLOWER by {loss:.2f} than {best}" if loss > MARGIN else "best"
    figures = ", ".join(f"{route} {time:.1f}" for route, time in times.items())
    return f"{shape}: chose {chosen}, {verdict}; microseconds: {figures}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="emulate a few tiny shapes")
    is_rehearsal = parser.parse_args().rehearse
    if not is_rehearsal and not torch.cuda.is_available():
        sys.exit("The sweep needs a GPU, and torch sees none.")
    setup = Setup(torch.device("cpu" if is_rehearsal else "cuda"), "", Path(), is_rehearsal)
    chosen = list(shapes())
    if is_rehearsal:
        chosen = list(
            {shape.call: shape for shape in chosen if shape.rows == 1 and shape.count <= 8}.values()
        )
    with stand_in_for_cuda() if is_rehearsal else contextlib.nullcontext():
        for shape in chosen:
            print(line_for(shape, *time_routes(setup, probe(is_rehearsal), shape)), flush=True)


if __name__ == "__main__":
    main()
