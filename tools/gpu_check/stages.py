"""What each stage of tools/check_gpu runs."""

import dataclasses
import sys
from pathlib import Path


@dataclasses.dataclass
class Stage:
    seconds: float
    command: list[str]
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    # A file that the command keeps up to date. The report takes it in if the stage fails.
    findings: Path | None = None


# The pinned digests, and every operator against the CPU at full size.
DIGESTS = "pinned or full_size or same_at_any_thread_count"
# Small inputs that reach every route. No test here asserts on the device or uses the profiler.
SANITIZED = (
    "pinned or grid_smaller or more_candidates or wide_loads or bad_rows or shortfall "
    "or every_shape or hubs or ties_padding"
)
# A rehearsal only shows that a selection finds tests and runs them.
REHEARSED = "pinned or lets_valid_input"


def stages(is_rehearsal: bool, scratch: Path) -> dict[str, Stage]:
    """In the order in which they run. The first four take at most eight minutes."""
    python = [sys.executable, "-u", "-m"]
    device = "rehearsal" if is_rehearsal else "cuda"

    def pytest(selection: str, *options: str) -> list[str]:
        where = ["-m", "emulated"] if is_rehearsal else ["-m", "cuda", "--require-cuda"]
        if is_rehearsal:
            selection = f"({selection or REHEARSED}) and ({REHEARSED})"
        # With -v, a run that is cut short still names its failures.
        return [*python, "pytest", "-v", "--tb=short", "-rfE", *where, "-k", selection, *options]

    def sanitizer(tool: str) -> Stage:
        wrapper = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        command = pytest(SANITIZED)
        return Stage(
            240,
            command if is_rehearsal else wrapper + command,
            {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        )

    workers = ["-n", "2" if is_rehearsal else "8"]
    benchmark = ["--device", device, "--suites", "headline", "--output", str(scratch)]
    return {
        "build": Stage(
            140,
            [sys.executable, "-u", "setup.py", "build_ext", "--inplace"],
            {"TORCH_MULTINOMIAL_EMULATOR": "1"}
            | ({} if is_rehearsal else {"TORCH_MULTINOMIAL_CUDA": "1"}),
        ),
        "digests": Stage(60, pytest(DIGESTS, *workers), {"OMP_NUM_THREADS": "2"}),
        "benchmark": Stage(
            100,
            [
                *python,
                "tools.benchmark",
                *benchmark,
                "--seconds",
                "0.0001" if is_rehearsal else "0.01",
            ],
            findings=scratch / f"{device}.md",
        ),
        "tests": Stage(180, pytest("", *workers), {"OMP_NUM_THREADS": "2"}),
        "sweep": Stage(240, [*python, "tools.gpu_check.sweep", *["--rehearse"] * is_rehearsal]),
        "memcheck": sanitizer("memcheck"),
        "racecheck": sanitizer("racecheck"),
    }
