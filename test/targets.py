"""The three sets of kernels that tests run on, and the processes that some tests need."""

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

import torch

import torch_multinomial as tm

TEST_DIR = Path(__file__).parent
ROOT = TEST_DIR.parent
PACKAGE_PARENT = str(Path(tm.__file__).parent.parent)
TARGETS = ["cpu", "emulated", "cuda"]
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
# In the order of `Shape` in csrc/cuda/tuning.h.
SHAPES = [
    "automatic",
    "thread",
    "warp",
    "block",
    "buckets",
    "wide",
    "in_block",
    "screened",
    "binned",
]
DRAW_SHAPES = SHAPES[:6]
RACE_SHAPES = [SHAPES[0], *SHAPES[6:]]
MAX_BLOCKS = 1 << 20


@functools.cache
def emulator():
    path = Path(tm.__file__).with_name("libemulator.so")
    assert path.exists(), "build with TORCH_MULTINOMIAL_EMULATOR=1, as tools/test does"
    return ctypes.CDLL(str(path))


class Target:
    """While it is entered, tensors on `device` are served by its kernels."""

    def __init__(self, name):
        self.name = name
        self.device = torch.device("cuda" if name == "cuda" else "cpu")

    def __enter__(self):
        self._emulate(True)
        return self

    def __exit__(self, *exception):
        self._emulate(False)

    def _emulate(self, is_enabled):
        if self.name == "emulated":
            emulator().emulator_enable(is_enabled)

    def tensor(self, values, dtype=torch.float32):
        return torch.tensor(values, dtype=dtype, device=self.device)

    def on_cpu(self, function, *arguments, **options):
        """What the CPU's own kernels give for the same call."""

        def moved(value):
            return value.cpu() if isinstance(value, torch.Tensor) else value

        self._emulate(False)
        try:
            return function(*map(moved, arguments), **{k: moved(v) for k, v in options.items()})
        finally:
            self._emulate(True)

    @contextlib.contextmanager
    def forced(self, shape, max_blocks=MAX_BLOCKS):
        """Forces a CUDA launch shape wherever it can serve."""
        if self.name == "cpu":
            yield
            return
        library = (
            emulator() if self.name == "emulated" else ctypes.CDLL(tm.build_config()["library"])
        )
        library.mylib_force_launch(SHAPES.index(shape), max_blocks)
        try:
            yield
        finally:
            library.mylib_force_launch(0, MAX_BLOCKS)

    def shapes(self, is_race=False):
        """Enters each launch shape in turn."""
        names = RACE_SHAPES if is_race else DRAW_SHAPES
        for shape in names[:1] if self.name == "cpu" else names:
            with self.forced(shape):
                yield shape


def run_python(*arguments, timeout=300, cwd=None, **environment):
    """Runs a fresh Python that can import the tests' helpers."""
    path = os.pathsep.join(
        filter(None, [str(TEST_DIR), PACKAGE_PARENT, os.environ.get("PYTHONPATH")])
    )
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def output_of(*arguments, **options):
    result = run_python(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_same(actual, expected, context=None):
    """Equal in every element, for a tensor or a tuple of them."""
    torch.testing.assert_close(
        actual,
        expected,
        rtol=0,
        atol=0,
        equal_nan=True,
        check_device=False,
        msg=lambda message: f"{context}: {message}",
    )


def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError("no error was raised")
