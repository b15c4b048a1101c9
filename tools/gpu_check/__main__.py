"""Builds, checks and times the CUDA kernels on this machine's GPU, and prints a summary.

It uses the torch that is installed and no network. A stage that fails or runs out of time keeps
its output, and the next one runs. Only a failed build ends the run.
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

from tools.nvcc import USUAL_TOOLKIT

# The pinned digests, and every operator against the CPU at full size.
DIGESTS = "pinned or full_size or same_at_any_thread_count"
# Small inputs that reach every route. No test here asserts on the device or uses the profiler.
SANITIZED = (
    "pinned or grid_smaller or more_candidates or rows_that_differ or bad_rows or shortfall "
    "or every_shape or hubs or ties_padding or odd_length or end_of_a_bucket"
)
# A rehearsal only shows that a selection finds tests and runs them.
REHEARSED = "pinned or lets_valid_input"
# A sanitizer's finding is a failure, also if its stage is cut short before it can say so.
ALARM = r"^=+ (Invalid |Error: |Warning: Race).*"
# What the summary repeats of a stage's output, and at most how many lines.
NOTABLE, MOST_NOTABLE = r"^(FAILED|ERROR) |\berror\b|Error\b|SLOWER|\d+ (passed|failed)", 6
PASSED, CUT_SHORT, NOT_RUN = "passed", "cut short", "not run"

# Each stage's limit in seconds, and its command.
Stages = dict[str, tuple[float, list[str]]]


def stages(is_rehearsal: bool, folder: Path) -> Stages:
    """In the order in which they run, which puts the most valuable results first."""
    python, on_gpu = [sys.executable, "-u"], not is_rehearsal

    def pytest(selection: str, workers: int) -> list[str]:
        where = ["-m", "emulated"] if is_rehearsal else ["-m", "cuda", "--require-cuda"]
        if is_rehearsal:
            selection, workers = f"({selection or REHEARSED}) and ({REHEARSED})", min(workers, 2)
        options = ["-v", "--tb=short", "--slow", *where, "-k", selection, f"-n{workers}"]
        return ["env", "OMP_NUM_THREADS=2", *python, "-m", "pytest", *options]

    def sanitized(tool: str) -> list[str]:
        sanitizer = f"compute-sanitizer --tool {tool} --error-exitcode 1".split() * on_gpu
        return ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", *sanitizer, *pytest(SANITIZED, 0)[2:]]

    build = ["env", "TORCH_MULTINOMIAL_EMULATOR=1", *["TORCH_MULTINOMIAL_CUDA=1"] * on_gpu]
    timing = "--device=cuda --seconds=0.003" if on_gpu else "--device=rehearsal --seconds=1e-4"
    # These two go on from what their files hold.
    benchmark = [*python, "-m", "tools.benchmark", "--suites=headline", f"--output={folder}"]
    sweep = [*python, "-m", "tools.gpu_check.sweep", f"--output={folder / 'sweep.txt'}"]
    return {
        "build": (480, [*build, *python, "setup.py", "build_ext", "--inplace"]),
        "digests": (120, pytest(DIGESTS, 8)),
        "benchmark": (180, [*benchmark, "--resume", *timing.split()]),
        "tests": (360, pytest("", 8)),
        "sweep": (120, [*sweep, *["--rehearse"] * is_rehearsal]),
        "memcheck": (240, sanitized("memcheck")),
        "racecheck": (240, sanitized("racecheck")),
    }


def run_stage(command: list[str], seconds: float, report: TextIO) -> str:
    """The command writes straight into the report, so nothing is lost if this process is killed."""
    # An environment that is not activated has its programs beside its Python.
    folders = [str(Path(sys.executable).parent), *os.get_exec_path(), f"{USUAL_TOOLKIT}/bin"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PATH": os.pathsep.join(folders)}
    streams = {"stdin": subprocess.DEVNULL, "stdout": report.fileno(), "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, start_new_session=True, **streams) as process:  # type: ignore[call-overload]
        try:
            status = process.wait(seconds)
            return PASSED if status == 0 else f"failed with status {status}"
        except subprocess.TimeoutExpired:
            return CUT_SHORT
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run(chosen: Stages, folder: Path, seconds: float, resumes: bool) -> bool:
    """Returns whether every stage has passed, in this call or one that it goes on from."""
    deadline = time.monotonic() + seconds
    state, path = folder / "check_gpu.json", folder / "check_gpu.txt"
    folder.mkdir(parents=True, exist_ok=True)
    results = state.name, path.name, "sweep.txt", "cuda.json", "rehearsal.json"
    for name in () if resumes else results:
        (folder / name).unlink(missing_ok=True)
    # The build is always due, since a later call may be on a fresh machine.
    earlier = json.loads(state.read_text()) | {"build": NOT_RUN} if state.exists() else {}
    outcomes = dict.fromkeys(chosen, NOT_RUN) | earlier
    due = [name for wanted in (NOT_RUN, CUT_SHORT) for name in chosen if outcomes[name] == wanted]
    with path.open("a", buffering=1, encoding="utf-8") as report:
        for name in due:
            limit, command = chosen[name]
            if (left := deadline - time.monotonic()) < 1:
                break
            report.write(f"\n===== {name}: {shlex.join(command)}\n")
            start = path.stat().st_size
            outcomes[name] = run_stage(command, min(limit, left), report)
            log = path.read_bytes()[start:].decode(errors="replace")
            if alarm := re.search(ALARM, log, re.MULTILINE):
                outcomes[name] = f"failed: {alarm[0]}"
            state.write_text(json.dumps(outcomes, indent=1))
            lines = [line for line in log.splitlines() if "PASSED" not in line]
            notable = [line[:200] for line in lines if re.search(NOTABLE, line)]
            print(f"{name}: {outcomes[name]}", *notable[:MOST_NOTABLE], sep="\n  ", flush=True)
            if name == "build" and outcomes[name] != PASSED:
                break
    print(f"The report is {path}, beside the benchmark's table.")
    if unfinished := [name for name in chosen if outcomes[name] in (NOT_RUN, CUT_SHORT)]:
        print(f"A call with --resume goes on with: {', '.join(unfinished)}.")
    return all(outcomes[name] == PASSED for name in chosen)


def main() -> None:
    names = list(stages(False, Path()))
    parser = argparse.ArgumentParser(prog="tools/check_gpu", description=__doc__)
    parser.add_argument(
        "--output", type=Path, default="benchmark-results", help="the folder for the report"
    )
    parser.add_argument("--seconds", type=float, default=535, help="the limit for the whole call")
    parser.add_argument("--resume", action="store_true", help="go on from that folder's last call")
    parser.add_argument("--stages", nargs="+", choices=names, default=names)
    parser.add_argument("--rehearse", action="store_true", help="emulate, and measure nothing")
    arguments = parser.parse_args()
    folder = arguments.output.resolve()
    known = stages(arguments.rehearse, folder)
    chosen = {name: stage for name, stage in known.items() if name in arguments.stages}
    # So that a running stage is ended too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("ended by SIGTERM"))
    sys.exit(0 if run(chosen, folder, arguments.seconds, arguments.resume) else 1)


if __name__ == "__main__":
    main()
