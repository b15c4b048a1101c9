"""Condenses the stages' findings to what fits a screen."""

import collections
import json
import re
from pathlib import Path

MOST_LINES = 99
MOST_FAILURES = 6
MOST_SLOWER_ROUTES = 5
WIDTH = 200


def read_outcomes(path: Path) -> dict[str, tuple[str, str]]:
    """Each recorded test's outcome, and the first line of its error."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {test: (outcome, error) for test, outcome, error in map(json.loads, lines)}


def compiler_lines(log: str) -> list[str]:
    """The first errors, which Python's traceback would push out of sight, and the last lines."""
    lines = log.split("Traceback (most recent call last)")[0].splitlines() or log.splitlines()
    errors = [line for line in lines[:-30] if re.search(r"\b(error|fatal)\b", line)]
    return errors[:10] + lines[-30:]


def _first(lines: list[str], most: int) -> list[str]:
    if len(lines) <= most:
        return lines
    return [*lines[: most - 1], f"... and {len(lines) - most + 1} more in the report"]


def _sweep_lines(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8").splitlines()
    slower = [line.split(";")[0] for line in lines if "SLOWER" in line]
    heading = f"The policy chose a slower route for {len(slower)} of {len(lines)} shapes."
    return ["", heading, *_first(slower, MOST_SLOWER_ROUTES)]


def summarise(opening: list[str], findings: dict[str, Path], closing: list[str]) -> str:
    """`findings` has each stage's file. The benchmark's table gets the room that the rest leave."""
    counts, failures, sweep, table = [], [], [], []
    for name, path in findings.items():
        if path.suffix == ".jsonl":
            outcomes = read_outcomes(path)
            counted = collections.Counter(outcome for outcome, _ in outcomes.values())
            counts.append(f"{name}: " + ", ".join(f"{n} {word}" for word, n in counted.items()))
            failures += [
                f"FAILED {test}: {error}"
                for test, (outcome, error) in outcomes.items()
                if outcome == "failed"
            ]
        elif path.suffix == ".json":
            text = path.with_suffix(".md").read_text(encoding="utf-8")
            table = ["", *filter(None, text.splitlines()[1:])]
        else:
            sweep = _sweep_lines(path)
    lines = [*opening, *[""] * bool(counts), *counts, *_first(failures, MOST_FAILURES), *sweep]
    lines = [line[:WIDTH] for line in lines]
    lines += _first(table, MOST_LINES - len(lines) - len(closing) - 1)
    return "\n".join([*lines, "", *closing])
