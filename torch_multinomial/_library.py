"""Loads the native library, once it is known to match the running torch."""

import importlib
import json
from pathlib import Path

import torch

NATIVE = Path(__file__).parent
LIBRARY = NATIVE / "libtorch_multinomial.so"
_REMEDY = (
    "Build it from its source against this torch: "
    "pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps ."
)

if not LIBRARY.exists():
    raise ImportError(f"torch_multinomial in {NATIVE} has not been built. {_REMEDY}")

_BUILD: dict[str, str] = json.loads((NATIVE / "build.json").read_text())
# Under another torch the library may load and then abort, so this comes first.
if _BUILD["torch"] != str(torch.__version__):
    raise ImportError(
        f"torch_multinomial was built against torch {_BUILD['torch']}, "
        f"but torch {torch.__version__} is running. {_REMEDY}"
    )

torch.ops.load_library(str(LIBRARY))
ops = torch.ops.mylib
plain_multinomial = importlib.import_module("._plain_call", __package__).multinomial


def build_config() -> dict[str, str]:
    """What the library was built with, and the CPU kernels that it chose on this machine."""
    return {**_BUILD, "cpu kernels": ops._instruction_set(), "library": str(LIBRARY)}
