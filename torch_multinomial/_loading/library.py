"""Loads the kernels, and their binding to the running torch."""

import ctypes
import filecmp
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

import torch

from .binding import LIBRARY, MODULE, PLATFORM, Binding


def _is_built_from(native: Path, clone: Path) -> bool:
    names = [str(path.relative_to(native)) for path in native.glob("csrc/**/*.*")]
    same, _, _ = filecmp.cmpfiles(native, clone, names, shallow=False)
    return len(same) == len(names)


def _find_kernels() -> Path:
    package = Path(__file__).parent.parent
    if (package / "_native/build.json").exists():
        return package / "_native"
    # Run from a clone, Python finds the source folder ahead of the installed package.
    for entry in sys.path:
        native = Path(entry, package.name, "_native").absolute()
        if not (native / "build.json").exists():
            continue
        if _is_built_from(native, package.parent):
            return native
        raise ImportError(
            f"torch_multinomial was imported from {package}, whose source differs from the build "
            f"in {native}. Run `pip install {package.parent}`, or leave that folder."
        )
    raise ImportError(
        f"torch_multinomial in {package} has not been built. Run `pip install {package.parent}`."
    )


def _load(binding: Path) -> Any:
    # The binding asks for these by name, so a cached one serves wherever the package lies.
    for kernels in ("mylib_cpu", "mylib_cuda"):
        ctypes.CDLL(str(NATIVE / PLATFORM.library(kernels)))
    torch.ops.load_library(str(binding / LIBRARY))
    spec: Any = importlib.util.spec_from_file_location("_direct_entry", binding / MODULE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.entry_to


NATIVE = _find_kernels()
_BINDING = Binding(NATIVE).folder()
entry_to = _load(_BINDING)
ops = torch.ops.mylib


def build_config() -> dict[str, str]:
    """Says how the library was built, for a bug report or for linking from C++.

    Returns:
        A dict of text: the versions of torch and the compilers, the CPU kernels that this machine
        uses, and the paths of the shared libraries. `python -m torch_multinomial` prints it.

    Example:
        >>> build_config()["torch"] == torch.__version__
        True
    """
    return {
        "torch": str(torch.__version__),
        **json.loads((NATIVE / "build.json").read_text(encoding="utf-8")),
        "cpu kernels": ops._instruction_set(),
        "library": str(_BINDING / LIBRARY),
        "kernels": str(NATIVE),
    }
