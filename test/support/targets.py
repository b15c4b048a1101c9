"""The three sets of kernels that tests run on, and the processes that some tests need."""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import torch

import torch_multinomial as tm
from tools.launch_probe import probe

SUPPORT_DIR = Path(__file__).parent
TEST_DIR = SUPPORT_DIR.parent
ROOT = TEST_DIR.parent
PACKAGE_PARENT = str(Path(tm.__file__).parent.parent)
TARGETS = ["cpu", "emulated", "cuda"]
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


class Target:
    """While it is entered, tensors on `device` are served by its kernels."""

    def __init__(self, name):
        self.name = name
        self.device = torch.device("cuda" if name == "cuda" else "cpu")
        self._stack = contextlib.ExitStack()

    @property
    def probe(self):
        return probe(self.name == "emulated")

    def __enter__(self):
        # A GPU's calls take the shipped way, but for those with a forced route.
        if self.name == "emulated":
            self._stack.enter_context(self.probe.serving())
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def tensor(self, values, dtype=torch.float32):
        return torch.tensor(values, dtype=dtype, device=self.device)

    def on_cpu(self, function, *arguments, **options):
        """What the CPU's own kernels give for the same call."""

        def moved(value):
            return value.cpu() if isinstance(value, torch.Tensor) else value

        with self.probe.serving(False) if self.name == "emulated" else contextlib.nullcontext():
            return function(*map(moved, arguments), **{k: moved(v) for k, v in options.items()})

    def routes(self, max_blocks=0):
        """Runs a loop's body by the policy's routes, and then by each other one that can serve it."""
        if self.name == "cpu":
            yield "cpu"
            return
        with self.probe.forcing(max_blocks=max_blocks):
            yield "the policy's"
            taken, offered = self.probe.taken(), self.probe.offered()
        assert taken, "the body launched nothing"
        for route in offered:
            if [route] != taken:
                with self.probe.forcing(route, max_blocks):
                    yield route
                    assert route in self.probe.taken()


def run_python(*arguments, timeout=300, cwd=None, **environment):
    """Runs a fresh Python that can import the tests' helpers."""
    path = os.pathsep.join(
        filter(None, [str(SUPPORT_DIR), PACKAGE_PARENT, str(ROOT), os.environ.get("PYTHONPATH")])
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


def torchrun(ranks, *arguments):
    options = [f"--nproc-per-node={ranks}", "--standalone", "--local-addr=127.0.0.1"]
    return output_of("-m", "torch.distributed.run", *options, *arguments)


def finish_rank():
    """Ends a rank of `torchrun` whose checks have all passed."""
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    print("all checks passed", flush=True)
    # DTensor keeps gloo's threads alive, and one that frees a tensor while Python shuts down aborts.
    os._exit(0)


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


def peak_bytes(work):
    """What `work` adds to the process's resident memory at its peak. Tensors count too."""

    def peak():
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    libc, disable_huge_pages = ctypes.CDLL(None), 41
    libc.malloc_trim(0)
    # Where an earlier call asked for huge pages, one byte of the heap would count as 2 MB.
    libc.prctl(disable_huge_pages, 1, 0, 0, 0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
        before = peak()
        work()
        return peak() - before
    finally:
        libc.prctl(disable_huge_pages, 0, 0, 0, 0)


def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError("no error was raised")
