"""Builds, checks and times the CUDA kernels on this machine's GPU, and prints a summary.

It uses the torch that is installed and no network. A stage that fails or runs out of time keeps
what it found, and the next one runs. Only a failed build ends the run.
"""

import argparse
import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import TextIO

from . import needs
from .stages import Stage, stages
from .summary import compiler_lines, summarise

SECONDS = 540
# For ending the last stage, and for the summary.
SPARE_SECONDS = 5
PASSED, CUT_SHORT, NOT_RUN = "passed", "cut short", "not run"


def run_stage(stage: Stage, seconds: float, report: TextIO) -> str:
    """The command writes straight into the report, so nothing is lost if this process is killed."""
    environment = {"HF_HUB_OFFLINE": "1", "PATH": needs.search_path()}
    try:
        process = subprocess.Popen(
            stage.command,
            env=os.environ | environment | stage.environment,
            stdin=subprocess.DEVNULL,
            stdout=report,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        return f"{NOT_RUN}: {error}"
    try:
        status = process.wait(seconds)
        return PASSED if status == 0 else f"failed with status {status}"
    except subprocess.TimeoutExpired:
        return CUT_SHORT
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Run:
    """One call of the tool. The folder keeps what a later call needs to go on from it."""

    def __init__(self, chosen: dict[str, Stage], folder: Path, report: Path, resumes: bool) -> None:
        self._stages = chosen
        self._folder = folder
        self._report = report
        self._state = folder / "check_gpu.json"
        self._notes: list[str] = []
        for parent in (folder, report.parent):
            parent.mkdir(parents=True, exist_ok=True)
        if not resumes:
            findings = [stage.findings for stage in chosen.values() if stage.findings]
            for path in (self._state, report, *findings):
                path.unlink(missing_ok=True)
        self._outcomes: dict[str, str] = dict.fromkeys(chosen, NOT_RUN)
        if self._state.exists():
            self._outcomes |= json.loads(self._state.read_text())

    def _unfinished(self) -> list[str]:
        return [
            name for name in self._stages if self._outcomes[name].startswith((CUT_SHORT, NOT_RUN))
        ]

    def _runnable(self) -> dict[str, Stage]:
        """The stages that are due and have all they need. The others' outcomes name the lack."""
        # The build is always due, since a later call may be on a fresh machine.
        due = {
            name: stage
            for name, stage in self._stages.items()
            if stage.share is None or name in self._unfinished()
        }
        lacks = {need: needs.lack_of(need) for need in {n for s in due.values() for n in s.needs}}
        runnable = {}
        for name, stage in due.items():
            if missing := [lack for need in stage.needs if (lack := lacks[need])]:
                self._outcomes[name] = f"{NOT_RUN}: it needs {', '.join(missing)}"
            else:
                runnable[name] = stage
        self._notes += [
            f"The package {name} is missing, so {effect}."
            for name, effect in needs.EXTRAS.items()
            if needs.lack_of(name)
        ]
        can_build = all(name in runnable for name, stage in due.items() if stage.share is None)
        return runnable if can_build else {}

    def run(self, deadline: float) -> None:
        waiting = self._runnable()
        with self._report.open("a", buffering=1, encoding="utf-8") as report:
            for name, stage in list(waiting.items()):
                start = time.monotonic()
                shares = sum(other.share or 0 for other in waiting.values())
                own = (deadline - start) * (stage.share / shares if stage.share else 1)
                del waiting[name]
                report.write(f"\n===== {name}: {shlex.join(stage.command)}\n")
                log_start = self._report.stat().st_size
                outcome = run_stage(stage, min(stage.seconds or own, deadline - start), report)
                log = self._report.read_bytes()[log_start:].decode(errors="replace")
                if stage.alarm and (alarm := re.search(stage.alarm, log, re.MULTILINE)):
                    outcome = f"failed: {alarm[0]}"
                self._outcomes[name] = f"{outcome} ({time.monotonic() - start:.0f} s)"
                self._state.write_text(json.dumps(self._outcomes, indent=1))
                if stage.share is None and outcome != PASSED:
                    self._notes += ["", *compiler_lines(log)]
                    return

    def summary(self) -> str:
        """Also ends the report with it."""
        outcomes = [f"{name}: {self._outcomes[name]}" for name in self._stages]
        findings = {
            name: stage.findings
            for name, stage in self._stages.items()
            if stage.findings and stage.findings.exists()
        }
        closing = [f"The report is {self._report}, and the stages' files are in {self._folder}."]
        if unfinished := self._unfinished():
            closing.append(f"A call with --resume goes on with: {', '.join(unfinished)}.")
        text = summarise([needs.card() or "No GPU", *outcomes, *self._notes], findings, closing)
        with self._report.open("a", encoding="utf-8") as report:
            report.write(f"\n===== summary\n{text}\n")
        return text

    def has_passed(self) -> bool:
        return all(self._outcomes[name].startswith(PASSED) for name in self._stages)


def parser_for(names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tools/check_gpu", description=__doc__)
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("benchmark-results"),
        help="the folder for the report, the benchmark's JSON and the other findings",
    )
    parser.add_argument(
        "--seconds", type=float, default=SECONDS, help="the limit for the whole call (%(default)s)"
    )
    parser.add_argument(
        "--resume", action="store_true", help="go on from the call that wrote to the same folder"
    )
    parser.add_argument("--stages", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--limit",
        nargs=2,
        action="append",
        default=[],
        metavar=("STAGE", "SECONDS"),
        help="gives a stage this limit, in place of its share of the time",
    )
    parser.add_argument("--report", type=Path, help="in place of check_gpu.txt in the folder")
    parser.add_argument(
        "--rehearse", action="store_true", help="use the CPU and the emulator, and measure nothing"
    )
    return parser


def main() -> None:
    start = time.monotonic()
    names = list(stages(False, Path()))
    parser = parser_for(names)
    arguments = parser.parse_args()
    folder = arguments.output.resolve()
    known = stages(arguments.rehearse, folder)
    for name, seconds in arguments.limit:
        if name not in known or not seconds.isdecimal():
            parser.error(
                f"--limit takes one of {names} and whole seconds, but got {name} {seconds}"
            )
        known[name].seconds = int(seconds)
    chosen = {name: stage for name, stage in known.items() if name in arguments.stages}
    run = Run(chosen, folder, arguments.report or folder / "check_gpu.txt", arguments.resume)
    # So that a running stage is ended too, and the summary printed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("ended by SIGTERM"))
    try:
        run.run(start + arguments.seconds - SPARE_SECONDS)
    finally:
        print(run.summary())
    sys.exit(0 if run.has_passed() else 1)


if __name__ == "__main__":
    main()
