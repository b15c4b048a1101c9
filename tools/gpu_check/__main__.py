"""Builds, checks and times the CUDA kernels on this machine's GPU, and writes one report.

It uses the torch that is installed and no network. A stage that fails, or runs out of time, keeps
what it printed, and the next one runs.
"""

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TextIO

from .stages import Stage, stages


def run_stage(stage: Stage, report: TextIO) -> str:
    """The command writes straight into the report, so nothing is lost if this process is killed."""
    try:
        process = subprocess.Popen(
            stage.command,
            env=os.environ | {"HF_HUB_OFFLINE": "1"} | stage.environment,
            stdin=subprocess.DEVNULL,
            stdout=report,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        return f"could not start: {error}"
    try:
        status = process.wait(stage.seconds)
        return "passed" if status == 0 else f"failed with status {status}"
    except subprocess.TimeoutExpired:
        return "cut short"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        if stage.findings and stage.findings.exists() and process.returncode != 0:
            report.write(stage.findings.read_text(encoding="utf-8"))


def run_all(chosen: dict[str, Stage], path: Path) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("")
    outcomes = []
    with path.open("a", buffering=1, encoding="utf-8") as report:
        for name, stage in chosen.items():
            report.write(f"\n===== {name}: {shlex.join(stage.command)}\n")
            start = time.monotonic()
            outcome = run_stage(stage, report)
            outcomes.append((outcome, f"{name}: {outcome} ({time.monotonic() - start:.0f} s)"))
            report.write(f"\n{outcomes[-1][1]}\n")
            print(outcomes[-1][1], flush=True)
        report.write("\n===== summary\n" + "".join(f"{line}\n" for _, line in outcomes))
    print(f"The report is {path}")
    return all(outcome == "passed" for outcome, _ in outcomes)


def main() -> None:
    names = list(stages(False, Path()))
    parser = argparse.ArgumentParser(prog="tools/check_gpu", description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--limit",
        nargs=2,
        action="append",
        default=[],
        metavar=("STAGE", "SECONDS"),
        help="replaces a stage's time limit",
    )
    parser.add_argument("--report", type=Path, default=Path("benchmark-results/check_gpu.txt"))
    parser.add_argument(
        "--rehearse", action="store_true", help="use the CPU and the emulator, and measure nothing"
    )
    arguments = parser.parse_args()
    # So that a running stage is ended too, and its findings kept.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("ended by SIGTERM"))
    with tempfile.TemporaryDirectory() as scratch:
        known = stages(arguments.rehearse, Path(scratch))
        for name, seconds in arguments.limit:
            if name not in known or not seconds.isdecimal():
                parser.error(
                    f"--limit takes one of {names} and whole seconds, but got {name} {seconds}"
                )
            known[name].seconds = int(seconds)
        chosen = {name: stage for name, stage in known.items() if name in arguments.stages}
        sys.exit(0 if run_all(chosen, arguments.report) else 1)


if __name__ == "__main__":
    main()
