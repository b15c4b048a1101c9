"""Times every launch route that can serve each of many shapes, beside the policy's choice."""

import argparse
import bisect
import contextlib
import dataclasses
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import torch_multinomial as tm
from tools.benchmark import data
from tools.benchmark.case import Setup
from tools.benchmark.measure import ROTATED_BYTES, replayed_seconds
from tools.benchmark.rehearsal import stand_in_for_cuda
from tools.launch_probe import Probe, probe

# A route must win by this factor to count, since timings wander.
MARGIN = 1.05
MOST_ELEMENTS = 2**27
PAIRS_PER_THRESHOLD = 3
CALLS_PER_GRAPH = 32
# Each call's operation, as tools/launch_probe names it, and its keywords.
CALLS: dict[str, tuple[str, dict[str, Any]]] = {
    "with": ("draw", {"replacement": True}),
    "without": ("race", {}),
    "logits": ("logits", {}),
    "top_k": ("filtered logits", {"top_k": 50}),
    "top_p": ("filtered logits", {"top_p": 0.9}),
}


@dataclasses.dataclass(frozen=True)
class Shape:
    call: str
    rows: int
    length: int
    count: int
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.call}, {self.rows} x {self.length}, k={self.count}, {self.dtype}"

    def is_possible(self) -> bool:
        fits = self.rows * max(self.length, 16 * self.count) <= MOST_ELEMENTS
        return fits and (self.call != "without" or 1 < self.count <= self.length)

    def route(self, launches: Probe, multiprocessors: int) -> str:
        sizes = self.rows, self.length, self.count, self.dtype.itemsize
        return launches.choice(CALLS[self.call][0], *sizes, multiprocessors)


def grid() -> Iterator[Shape]:
    """Shapes of every kind, with a language model's first."""
    lengths = (128_256, 8, 32, 128, 1024, 2048, 8192, 32_768, 2**20)
    few = [(call, 8 if call == "without" else 1) for call in CALLS]
    many = [("with", count) for count in (8, 32, 256, 4096)]
    many += [("without", 64), ("without", 256), ("top_p", 256)]
    for calls, dtypes in ((few, (torch.float32, torch.bfloat16)), (many, (torch.float32,))):
        sizes = itertools.product(lengths, (64, 1, 1024, 65_536), calls, dtypes)
        shapes = (Shape(call, rows, length, k, dtype) for length, rows, (call, k), dtype in sizes)
        yield from filter(Shape.is_possible, shapes)


def switches(shape: Shape, axis: str, route: Callable[[Shape], str]) -> Iterator[list[Shape]]:
    """The neighbours between which the route changes, as one of a shape's sizes grows."""

    def at(size: int) -> Shape:
        sizes: dict[str, Any] = {axis: size}
        return dataclasses.replace(shape, **sizes)

    possible = [2**power for power in range(25) if at(2**power).is_possible()]
    for low, high in itertools.pairwise(possible):
        while (before := route(at(low))) != route(at(high)):
            low = bisect.bisect(range(high), False, low, key=lambda n: route(at(n)) != before)
            yield [at(low - 1), at(low)]


def shapes(route: Callable[[Shape], str]) -> list[Shape]:
    """Both sides of each threshold in turn, a few times over. Then the rest of the grid."""
    by_threshold: dict[tuple[str, ...], dict[tuple[Shape, ...], None]] = {}
    for axis, shape in itertools.product(("count", "length", "rows"), grid()):
        for pair in switches(shape, axis, route):
            threshold = (axis, CALLS[shape.call][0], *map(route, pair))
            by_threshold.setdefault(threshold, {})[tuple(pair)] = None
    turns = itertools.islice(itertools.zip_longest(*by_threshold.values()), PAIRS_PER_THRESHOLD)
    nearest = [shape for turn in turns for pair in turn for shape in pair or ()]
    return list(dict.fromkeys([*nearest, *grid()]))


def time_routes(setup: Setup, launches: Probe, shape: Shape) -> tuple[str, dict[str, float]]:
    """The policy's route, and each route's microseconds from a graph."""
    operation, keywords = CALLS[shape.call]
    draw: Any = tm.sample_logits if "logits" in operation else tm.multinomial
    make, kind = (data.logits, "peaked") if "logits" in operation else (data.weights, "softmax")
    values = make(setup, kind, shape.rows, shape.length, shape.dtype)
    call = functools.partial(draw, num_samples=setup.size(shape.count), seed=0, **keywords)
    with launches.forcing():
        expected = call(values)
        (chosen,), routes = launches.taken(), launches.offered()
    copies = min(CALLS_PER_GRAPH, -(-ROTATED_BYTES // values.nbytes))
    inputs = values.expand(copies, -1, -1).contiguous().unbind()
    if values.nbytes + 64 * expected.nbytes < ROTATED_BYTES:
        inputs *= CALLS_PER_GRAPH // copies
    times = {}
    for route in routes:
        with launches.forcing(route):
            if not torch.equal(call(values), expected):
                raise RuntimeError(f"{route} and {chosen} give different samples for {shape}")
            seconds = replayed_seconds(setup, lambda: [call(input) for input in inputs])
        times[route] = seconds / len(inputs) * 1e6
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
    parser.add_argument("--output", type=Path, help="adds to this file the shapes that it lacks")
    arguments = parser.parse_args()
    is_rehearsal, output = arguments.rehearse, arguments.output
    if not is_rehearsal and not torch.cuda.is_available():
        sys.exit("The sweep needs a GPU, and torch sees none.")
    setup = Setup(torch.device("cpu" if is_rehearsal else "cuda"), "", Path(), is_rehearsal)
    launches = probe(is_rehearsal)
    card = 132 if is_rehearsal else torch.cuda.get_device_properties().multi_processor_count
    chosen = shapes(lambda shape: shape.route(launches, card))
    if is_rehearsal:
        tiny = {shape.call: shape for shape in chosen if shape.rows == 1 and shape.count <= 8}
        chosen = list(tiny.values())
    earlier = output.read_text().splitlines() if output and output.exists() else []
    done = {line.split(":")[0] for line in earlier}
    with (
        stand_in_for_cuda() if is_rehearsal else contextlib.nullcontext(),
        open(output or os.devnull, "a", buffering=1) as file,
    ):
        for shape in chosen:
            if str(shape) not in done:
                line = line_for(shape, *time_routes(setup, launches, shape))
                print(line, flush=True)
                print(line, file=file)


if __name__ == "__main__":
    main()
