"""What each stage of tools/check_gpu runs, and what it needs."""

import dataclasses
import sys
from pathlib import Path


@dataclasses.dataclass
class Stage:
    command: list[str]
    # Its part of the time that is left, beside the later stages' parts. The others cannot do
    # without a stage that has none, so it may take all the time, and its failure ends the run.
    share: float | None
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    # Names from needs.py.
    needs: tuple[str, ...] = ()
    # The file in which the command records its findings. Run again, it goes on from there.
    findings: Path | None = None
    # A limit in place of the share.
    seconds: float | None = None
    # A pattern for lines that mean failure, also if the stage is cut short before it can say so.
    alarm: str | None = None


# The pinned digests, and every operator against the CPU at full size.
DIGESTS = "pinned or full_size or same_at_any_thread_count"
# Small inputs that reach every route. No test here asserts on the device or uses the profiler.
SANITIZED = (
    "pinned or grid_smaller or more_candidates or wide_loads or bad_rows or shortfall "
    "or every_shape or hubs or ties_padding"
)
# A rehearsal only shows that a selection finds tests and runs them.
REHEARSED = "pinned or lets_valid_input"

BUILD_NEEDS = ("torch", "setuptools", "filelock", "cmake", "ninja", "c++")
BENCHMARK_NEEDS = ("matplotlib", "numpy", "scipy", "tqdm")
# pytest imports every test file, whichever tests it then selects.
TEST_NEEDS = ("pytest", "xdist", "expecttest", "hypothesis", *BENCHMARK_NEEDS)


def stages(is_rehearsal: bool, folder: Path) -> dict[str, Stage]:
    """In the order in which they run, which puts the most valuable results first."""
    python = [sys.executable, "-u", "-m"]
    device = "rehearsal" if is_rehearsal else "cuda"

    def pytest(name: str, share: float, selection: str, *options: str) -> Stage:
        where = ["-m", "emulated"] if is_rehearsal else ["-m", "cuda", "--require-cuda"]
        if is_rehearsal:
            selection = f"({selection or REHEARSED}) and ({REHEARSED})"
        outcomes = folder / f"{name}.jsonl"
        recording = ["-p", "tools.gpu_check.outcomes", f"--outcomes={outcomes}"]
        return Stage(
            [*python, "pytest", "-v", "--tb=short", *recording, *where, "-k", selection, *options],
            share,
            {"OMP_NUM_THREADS": "2"},
            TEST_NEEDS,
            outcomes,
        )

    def sanitizer(tool: str, share: float) -> Stage:
        stage = pytest(tool, share, SANITIZED)
        stage.environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        stage.alarm = r"^=+ (Invalid |Error: |Warning: Race).*"
        if not is_rehearsal:
            stage.command[:0] = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
            stage.needs += ("compute-sanitizer",)
        return stage

    workers = ["-n", "2" if is_rehearsal else "8"]
    benchmark = ["--device", device, "--suites", "headline", "--output", str(folder), "--resume"]
    benchmark += ["--seconds", "0.0001" if is_rehearsal else "0.01"]
    sweep = folder / "sweep.txt"
    return {
        "build": Stage(
            [sys.executable, "-u", "setup.py", "build_ext", "--inplace"],
            None,
            {"TORCH_MULTINOMIAL_EMULATOR": "1"}
            | ({} if is_rehearsal else {"TORCH_MULTINOMIAL_CUDA": "1"}),
            BUILD_NEEDS if is_rehearsal else (*BUILD_NEEDS, "nvcc", "a GPU"),
        ),
        "digests": pytest("digests", 2, DIGESTS, *workers),
        "benchmark": Stage(
            [*python, "tools.benchmark", *benchmark],
            4,
            needs=BENCHMARK_NEEDS,
            findings=folder / f"{device}.json",
        ),
        "tests": pytest("tests", 4, "", *workers),
        "sweep": Stage(
            [*python, "tools.gpu_check.sweep", f"--output={sweep}", *["--rehearse"] * is_rehearsal],
            2,
            needs=BENCHMARK_NEEDS,
            findings=sweep,
        ),
        "memcheck": sanitizer("memcheck", 2),
        "racecheck": sanitizer("racecheck", 1),
    }
