"""multinomial beside torch's over a grid of row lengths and draws, shown as a heat map."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import torch_multinomial as tm

from . import data
from .case import OURS, Case, Setup

LENGTHS = [2, 5, 10, 24, 33, 64, 100, 300, 1000, 1025, 5000, 50_257, 2**20]
COUNTS = [1, 2, 8, 32, 128, 1000, 30_000, 10**6]
MODES = {True: "with", False: "without"}
# The rows of a case have about so many weights and draws together.
ELEMENTS = 2**18
TARGET = 6
# Rows, length, draws and replacement of a simulation, a mixture and a graph, with their targets.
SHORT_ROWS = {
    (1, 10, 10**6, True): 6,
    (65_536, 4, 16, True): 8,
    (4096, 64, 128, True): 8,
    (65_536, 64, 8, False): 8,
    (4096, 128, 128, False): 8,
}


def _label(length: int, count: int, replacement: bool) -> str:
    return f"n={length:,}, k={count:,} {MODES[replacement]}"


def _case(setup: Setup, label: str, shape: tuple[int, int, int, bool], target: float) -> Case:
    rows, length, count, replacement = shape
    options: dict[str, Any] = {"num_samples": setup.size(count), "replacement": replacement}
    return Case(
        label,
        functools.partial(data.weights, setup, "softmax", rows, length, torch.float32),
        {
            OURS: functools.partial(tm.multinomial, **options),
            "torch": functools.partial(torch.multinomial, **options),
        },
        {"torch": target},
        rotates=False,
    )


def grid(setup: Setup) -> Iterator[Case]:
    for replacement, length, count in itertools.product(MODES, LENGTHS, COUNTS):
        if replacement or 1 < count <= length:
            shape = max(1, ELEMENTS // (length + count)), length, count, replacement
            yield _case(setup, _label(length, count, replacement), shape, TARGET)
    for shape, target in SHORT_ROWS.items():
        yield _case(setup, f"rows={shape[0]:,}, {_label(*shape[1:])}", shape, target)


def heat_map(title: str, results: list[dict[str, Any]], path: Path) -> None:
    times = {result["label"]: result["microseconds"]["eager"] for result in results}
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    for axes, (replacement, mode) in zip(figure.subplots(1, 2), MODES.items(), strict=True):
        ratios = torch.full((len(LENGTHS), len(COUNTS)), torch.nan)
        for (row, length), (column, count) in itertools.product(*map(enumerate, (LENGTHS, COUNTS))):
            if own := times.get(_label(length, count, replacement)):
                ratios[row, column] = ratio = own["torch"] / own[OURS]
                text = f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.1f}"
                colour = "white" if ratio > 30 else "black"
                axes.text(column, row, text, ha="center", va="center", fontsize=8, color=colour)
        axes.imshow(ratios, cmap="YlGn", norm=LogNorm(2, 100), aspect="auto")
        axes.set_xticks(range(len(COUNTS)), [f"{count:,}" for count in COUNTS], fontsize=8)
        axes.set_yticks(range(len(LENGTHS)), [f"{length:,}" for length in LENGTHS], fontsize=8)
        axes.set(title=f"{mode} replacement", xlabel="draws a row", ylabel="categories")
    figure.suptitle(f"Times faster than torch.multinomial. {title}", fontsize=10)
    figure.savefig(path, dpi=100)
