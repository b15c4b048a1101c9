"""Drives CMakeLists.txt. docs/development.md lists the environment variables."""

import hashlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
OPTIONS = {"CUDA": "auto", "ARCHITECTURES": "", "EMULATOR": "0"}


class BuildWithCMake(build_ext):
    def run(self) -> None:
        if importlib.util.find_spec("torch") is None:
            sys.exit(
                "torch_multinomial must be compiled against the torch that you will use, and this "
                "build cannot see one. Install torch, setuptools, cmake and ninja, then run:\n"
                "    pip install --no-build-isolation ."
            )
        in_place = self.inplace or self.editable_mode
        package = (ROOT if in_place else Path(self.build_lib).resolve()) / "torch_multinomial"
        # One folder an environment, so that builds against different torches stay incremental.
        folder = ROOT / "build" / f"cmake-{hashlib.sha256(sys.prefix.encode()).hexdigest()[:8]}"
        options = [
            f"-DTORCH_MULTINOMIAL_{name}={os.environ.get(f'TORCH_MULTINOMIAL_{name}') or default}"
            for name, default in OPTIONS.items()
        ]
        # An environment that is not activated still has its cmake and ninja beside its Python.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        for arguments in (
            [
                "-S",
                ROOT,
                "-B",
                folder,
                "-GNinja",
                f"-DPython_EXECUTABLE={sys.executable}",
                *options,
            ],
            ["--build", folder],
            ["--install", folder, "--prefix", package, "--strip"],
        ):
            subprocess.run(
                ["cmake", *map(str, arguments)], env=os.environ | {"PATH": path}, check=True
            )

    def get_outputs(self) -> list[str]:
        return []

    def get_output_mapping(self) -> dict[str, str]:
        return {}


setup(
    # No sources: it only marks the wheel as native and makes build_ext run.
    ext_modules=[Extension("torch_multinomial.libtorch_multinomial", sources=[])],
    cmdclass={"build_ext": BuildWithCMake},
)
