"""Finds out what the stages need and this machine lacks, before any of them takes time."""

import importlib.util
import os
import shlex
import shutil
import sys
from pathlib import Path

from tools import nvcc

PROGRAMS = ("cmake", "ninja", "c++", "compute-sanitizer")
PIP_NAMES = {"xdist": "pytest-xdist"}
# Only a few tests or one peer use each of these, so a stage runs without them.
EXTRAS = {
    "transformers": "the tests with a language model will fail",
    "xgrammar": "the test with a grammar will fail, if it has its model",
    "flashinfer": "the benchmark will leave out FlashInfer",
}


def card() -> str | None:
    """The GPU's name and torch's version, if torch is there and sees a GPU."""
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"


def lack_of(need: str) -> str | None:
    """What is missing, in words, or None if `need` is met."""
    if need == "a GPU":
        return None if card() else "a GPU that torch can use"
    if need == "nvcc":
        try:
            nvcc.find_nvcc()
        except nvcc.NoCuda as error:
            return f"the program nvcc ({error})"
        return None
    if need in PROGRAMS:
        program = shlex.split(os.environ.get("CXX") or need)[0] if need == "c++" else need
        return None if shutil.which(program, path=search_path()) else f"the program {program}"
    return None if importlib.util.find_spec(need) else f"the package {PIP_NAMES.get(need, need)}"


def search_path() -> str:
    """The stages' PATH. An environment that is not activated has its programs beside its Python."""
    folders = [str(Path(sys.executable).parent), *os.get_exec_path(), f"{nvcc.USUAL_TOOLKIT}/bin"]
    return os.pathsep.join(folders)
