"""The benchmark's machine description, table and plot."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

import torch_multinomial as tm

from .case import FLOOR, OURS, Setup

Result = dict[str, Any]


def describe_machine(setup: Setup) -> dict[str, Any]:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    build = tm.build_config()
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    peers = ("numpy", "scipy", "transformers", "flashinfer-python", "dgl", "torchrl", "cpprb")
    return {
        "device": torch.cuda.get_device_name(setup.device) if setup.is_cuda else "cpu",
        "processor": f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
        **{name: value for name, value in build.items() if name not in ("library", "kernels")},
        **{name: installed[name] for name in peers if name in installed},
    }


def _ratios(result: Result, peer: str) -> list[float]:
    return [times[peer] / times[OURS] for times in result["microseconds"].values() if peer in times]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def _cell(result: Result, peer: str) -> str:
    ratios = _ratios(result, peer)
    text = " / ".join(map(_figure, ratios))
    limit = result["limits"].get(peer)
    target = result["targets"].get(peer) if limit is None else 1 / limit
    if ratios and target is not None:
        text += f" (**missed** {target:.2g})" if min(ratios) < target else f" ({target:.2g})"
    return text


def table(results: list[Result]) -> str:
    measured = [result for result in results if "microseconds" in result]
    names = dict.fromkeys(name for result in measured for name in result["microseconds"]["eager"])
    peers = sorted((name for name in names if name != OURS), key=lambda name: name == FLOOR)
    has_memory = any("peak_bytes" in result for result in measured)
    heading = ["case", "ours, µs", *(f"times faster than {peer}" for peer in peers)]
    heading += ["peak MB"] * has_memory
    lines = [heading, ["---"] * len(heading)]
    for result in measured:
        label = result["label"] + ("" if result["outgrows_cache"] else " †")
        ours = " / ".join(_figure(times[OURS]) for times in result["microseconds"].values())
        peaks = result.get("peak_bytes", {})
        memory = ", ".join(f"{name} {_figure(size / 1e6)}" for name, size in peaks.items())
        lines.append(
            [label, ours, *(_cell(result, peer) for peer in peers), *[memory] * has_memory]
        )
    skipped = [f"\nSkipped {one['label']}: {one['skipped']}" for one in results if "skipped" in one]
    failed = [
        f"\n{name} failed on {one['label']}: {error}"
        for one in measured
        for name, error in one["failures"].items()
    ]
    return "\n".join([f"| {' | '.join(line)} |" for line in lines] + skipped + failed)


def document(machine: dict[str, Any], suites: dict[str, list[Result]]) -> str:
    parts = [
        "; ".join(f"{name}: {value}" for name, value in machine.items()),
        "Each ratio is the peer's time over ours, with any target in brackets. Two figures are "
        "eager / replayed from a CUDA graph. † marks one input used again and again, so it may "
        "stay in cache.",
    ]
    parts += [f"## {name}\n\n{table(results)}" for name, results in suites.items() if results]
    return "\n\n".join(parts) + "\n"


def caption(machine: dict[str, Any]) -> str:
    is_cpu = machine["device"] == "cpu"
    hardware = f"One thread of {machine['processor']}" if is_cpu else machine["device"]
    return f"{hardware}; torch {machine['torch']}"


def plot(machine: dict[str, Any], results: list[Result], path: Path) -> None:
    shown = [result for result in results if "microseconds" in result and _ratios(result, "torch")]
    figure = Figure(figsize=(8, 1.3 + 0.36 * len(shown)), layout="constrained")
    axes = figure.subplots()
    modes = list(shown[0]["microseconds"]) if shown else []
    for number, mode in enumerate(modes):
        height = 0.8 / len(modes)
        places = [row - 0.4 + height * (number + 0.5) for row in range(len(shown))]
        all_times = [result["microseconds"].get(mode, {}) for result in shown]
        ratios = [times.get("torch", 0) / times.get(OURS, 1) for times in all_times]
        bars = axes.barh(places, ratios, height, label=mode)
        axes.bar_label(bars, [f"{_figure(ratio)}x" for ratio in ratios], padding=3, fontsize=8)
    axes.set_yticks(range(len(shown)), [result["label"] for result in shown], fontsize=9)
    axes.invert_yaxis()
    axes.set_xscale("log")
    axes.set_xlim(1, axes.get_xlim()[1] * 1.3)
    axes.set_xlabel("times faster than torch")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(caption(machine), fontsize=10)
    if len(modes) > 1:
        axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
