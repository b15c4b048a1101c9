"""Builds the kernels with CMakeLists.txt, and the binding too if torch can be seen.

docs/install.md lists the environment variables.
"""

import contextlib
import hashlib
import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent

if sys.platform == "win32":
    sys.exit("torch_multinomial does not run on Windows itself; install it inside WSL.")


def load(path: str) -> SimpleNamespace:
    """A file's names, without importing the package around it."""
    return SimpleNamespace(**runpy.run_path(str(ROOT / path)))


def run_cmake(package: Path, is_incremental: bool, options: dict[str, str]) -> None:
    options = options | {
        "TORCH_MULTINOMIAL_EMULATOR": os.environ.get("TORCH_MULTINOMIAL_EMULATOR") or "0"
    }
    # An environment that is not activated still has its cmake and ninja beside its Python.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    options["CMAKE_MAKE_PROGRAM"] = shutil.which("ninja", path=path) or "ninja"
    environment = os.environ | {"PATH": path}
    if nvcc := options.get("CMAKE_CUDA_COMPILER"):
        # PyPI's nvcc looks for the runtime in lib64, and has it in lib.
        folders = [os.environ.get("LIBRARY_PATH"), str(Path(nvcc).parent.parent / "lib")]
        environment["LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    builds = ROOT / "build"
    builds.mkdir(exist_ok=True)
    # CMake cannot change a folder's compilers.
    compilers = repr([os.environ.get("CXX"), options.get("CMAKE_CUDA_COMPILER")])
    lasting = builds / f"kernels-{hashlib.sha256(compilers.encode()).hexdigest()[:8]}"
    with (
        contextlib.nullcontext(str(lasting))
        if is_incremental
        else tempfile.TemporaryDirectory(dir=builds)
    ) as folder:
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        for arguments in (
            ["-S", str(ROOT), "-B", folder, "-GNinja", *definitions],
            ["--build", folder],
            ["--install", folder, "--prefix", str(package), "--strip"],
        ):
            subprocess.run(["cmake", *arguments], env=environment, check=True)


def build_kernels(package: Path, is_incremental: bool) -> None:
    cuda = load("tools/nvcc.py")
    mode = cuda.cuda_mode()
    reason = "TORCH_MULTINOMIAL_CUDA=0"
    if mode != "0":
        try:
            nvcc = cuda.find_nvcc()
            options = {
                "TORCH_MULTINOMIAL_CUDA": "1",
                "TORCH_MULTINOMIAL_ARCHITECTURES": cuda.architectures(nvcc),
                "CMAKE_CUDA_COMPILER": nvcc,
            }
            return run_cmake(package, is_incremental, options)
        except cuda.NoCuda as error:
            reason = str(error)
        except subprocess.CalledProcessError:
            sys.exit(
                f"torch_multinomial: the build with {nvcc} failed, and the compiler's message is "
                "above. To install without the CUDA kernels, set TORCH_MULTINOMIAL_CUDA=0."
            )
        if mode == "1":
            sys.exit(f"TORCH_MULTINOMIAL_CUDA=1, but {reason}.")
        print(f"torch_multinomial: leaving out the CUDA kernels, since {reason}", file=sys.stderr)
    run_cmake(package, is_incremental, {"TORCH_MULTINOMIAL_CUDA": "0", "WHY_NO_CUDA": reason})


class BuildNative(build_ext):
    def run(self) -> None:
        in_place = self.inplace or self.editable_mode
        package = (ROOT if in_place else Path(self.build_lib).resolve()) / "torch_multinomial"
        if not in_place:
            shutil.rmtree(package / "_native", ignore_errors=True)
        build_kernels(package, in_place)
        if importlib.util.find_spec("torch"):
            load("torch_multinomial/_loading/binding.py").Binding(
                package / "_native"
            ).build_in_package()

    def get_outputs(self) -> list[str]:
        return []

    def get_output_mapping(self) -> dict[str, str]:
        return {}


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    # No sources: it only marks the wheel as native and makes build_ext run.
    ext_modules=[Extension("torch_multinomial._native", sources=[])],
    cmdclass={"build_ext": BuildNative, "bdist_wheel": WheelForAnyPython},
)
