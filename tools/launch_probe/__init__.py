"""Runs the CUDA kernels by a chosen launch plan, on a GPU or under the emulator."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from pathlib import Path

import torch_multinomial as tm
from torch_multinomial._loading.library import NATIVE

# In the order of `Operation` in csrc/cuda/launch_policy.h.
OPERATIONS = [
    "draw",
    "race",
    "logits",
    "filtered logits",
    "roots",
    "filtered roots",
    "other",
    "gradient",
]


class Probe:
    """While it is serving, CUDA tensors go through it. The emulated one takes CPU tensors."""

    def __init__(self, is_emulated: bool) -> None:
        path = Path(NATIVE, "libemulator.so" if is_emulated else "liblaunch_probe.so")
        if not path.exists():
            raise RuntimeError(f"there is no {path}: build with TORCH_MULTINOMIAL_EMULATOR=1")
        self.library = ctypes.CDLL(str(path))
        binding = ctypes.CDLL(tm.build_config()["library"])
        binding.mylib_kernels_slot.restype = ctypes.POINTER(ctypes.c_void_p)
        self.library.probe_kernels.restype = ctypes.c_void_p
        self.library.probe_routes.restype = self.library.probe_choice.restype = ctypes.c_char_p
        self._slot = binding.mylib_kernels_slot(ctypes.c_bool(not is_emulated))
        self._shipped = self._slot[0]
        self._own = self.library.probe_kernels(
            self.library.emulator_context if is_emulated else binding.mylib_cuda_context
        )

    @contextlib.contextmanager
    def serving(self, is_serving: bool = True) -> Iterator[None]:
        before = self._slot[0]
        self._slot[0] = self._own if is_serving else self._shipped
        try:
            yield
        finally:
            self._slot[0] = before

    @contextlib.contextmanager
    def forcing(self, route: str = "", max_blocks: int = 0) -> Iterator[None]:
        """Serves, and takes `route` for each call that it can serve."""
        self.library.probe_force(route.encode(), ctypes.c_int64(max_blocks))
        try:
            with self.serving():
                yield
        finally:
            self.library.probe_force(b"", ctypes.c_int64(0))

    def taken(self) -> list[str]:
        """The routes of the calls so far, inside `forcing`."""
        return self.library.probe_routes(ctypes.c_bool(True)).decode().split()

    def offered(self) -> list[str]:
        """The routes that could have served one of those calls."""
        return self.library.probe_routes(ctypes.c_bool(False)).decode().split()

    def choice(
        self,
        operation: str,
        rows: int,
        length: int,
        draws: int,
        element_bytes: int = 4,
        multiprocessors: int = 132,
    ) -> str:
        """The policy's route, with no data and no card."""
        sizes = map(ctypes.c_int64, (rows, length, draws))
        return self.library.probe_choice(
            OPERATIONS.index(operation), *sizes, element_bytes, multiprocessors
        ).decode()


probe = functools.cache(Probe)
