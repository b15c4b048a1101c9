"""Counts the instructions that the CPU kernels execute, with NEON and with AVX2, under qemu-user.

It runs on x86-64. The cases are the README's, with fewer rows or draws.
"""

import argparse
import collections
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parent.parent
EMULATORS = {
    "avx2": ["qemu-x86_64", "-cpu", "max"],
    "neon": ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"],
}
CROSS = [
    "-DCMAKE_SYSTEM_NAME=Linux",
    "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
    "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
]
FLOAT32, VOCABULARY = 2, 128_256
# The job of test/builds/kernel_runner.cpp, its rows, their length, the draws, and any filters.
CASES: dict[str, tuple[Any, ...]] = {
    "One draw from 128,256": ("with", 4, VOCABULARY, 1),
    "8 draws without replacement": ("without", 2, VOCABULARY, 8),
    "As many draws with replacement as weights": ("with", 1, 100_000, 100_000),
    "One token from 128,256 logits": ("tokens", 4, VOCABULARY, 1, 1, 0, 1, 0),
    "Top-p 0.9 from the same": ("tokens", 2, VOCABULARY, 1, 1, 0, 0.9, 0),
    "A training step on 50,257 logits": ("train", 4, 50_257, 1, 1, 0, 1, 0),
    "10 neighbours, of about 51": ("segments without", 2048, 101, 10),
}


def build_runner(instruction_set: str) -> Path:
    folder = ROOT / "build" / ("aarch64" if instruction_set == "neon" else "x86_64")
    options = ["-GNinja", "-DTORCH_MULTINOMIAL_CUDA=0", *CROSS * (instruction_set == "neon")]
    for arguments in (
        ["-S", ROOT, "-B", folder, *options],
        ["--build", folder, "--target=kernel_runner"],
    ):
        subprocess.run(["cmake", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return folder / "kernel_runner"


def instructions(
    instruction_set: str, runner: Path, case: tuple[Any, ...]
) -> collections.Counter[str]:
    """By function. qemu logs each with its function's name, but for those of the C library."""
    job, rows, length, count, *filters = case
    logits = 3 * torch.randn(rows, length, generator=torch.Generator().manual_seed(0))
    arguments = [job, instruction_set, FLOAT32, rows, length, count, 1, 0, *filters]
    # The option has had two names.
    stepping = {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1", "QEMU_LOG": "exec,nochain"}
    with tempfile.TemporaryFile() as values:
        values.write((logits if filters else logits.softmax(-1)).numpy().tobytes())
        values.seek(0)
        with subprocess.Popen(
            [*EMULATORS[instruction_set], runner, *map(str, arguments)],
            stdin=values,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | stepping,
            text=True,
        ) as emulator:
            counts = collections.Counter(
                line.partition("] ")[2].strip() for line in emulator.stderr or ()
            )
    if emulator.returncode != 0:
        raise subprocess.CalledProcessError(emulator.returncode, emulator.args)
    del counts[""]
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.count_instructions", description=__doc__)
    parser.add_argument("--match", default="", help="run only the cases with this in their label")
    parser.add_argument("--functions", type=int, default=0, help="also list so many that do most")
    arguments = parser.parse_args()
    runners = {name: build_runner(name) for name in EMULATORS}
    print("| Instructions for each weight or logit | AVX2 | NEON | NEON over AVX2 |")
    print("| --- | --- | --- | --- |")
    for label, case in CASES.items():
        if arguments.match not in label:
            continue
        job, rows, length, *_ = case
        values = rows * ((length + 1) / 2 if job.startswith("segments") else length)
        counts = [instructions(name, runner, case) for name, runner in runners.items()]
        avx2, neon = (own.total() / values for own in counts)
        print(f"| {label} | {avx2:.2f} | {neon:.2f} | {neon / avx2:.2f} |", flush=True)
        for own in counts:
            for function, count in own.most_common(arguments.functions):
                print(f"{count / values:8.2f} {function}")


if __name__ == "__main__":
    main()
