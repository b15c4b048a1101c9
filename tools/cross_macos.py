"""Compiles and links the kernels and the binding for Apple silicon. It runs none of them.

The compiler is Zig's Clang, and the headers and libraries come from torch's wheel for macOS.
"""

import concurrent.futures
import runpy
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "build/macos"
# The oldest that torch's wheels serve.
MACOS = 14


def run(*command: str | Path) -> str:
    return subprocess.run(command, cwd=FOLDER, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_compiler() -> Path:
    compiler = FOLDER / "c++"
    zig = f"{sys.executable} -m ziglang c++ -target aarch64-macos.{MACOS}.0"
    compiler.write_text(f'#!/bin/sh\nexec {zig} "$@"\n')
    compiler.chmod(0o755)
    return compiler


def fetch_torch() -> Path:
    version = torch.__version__.partition("+")[0]
    options = ["--quiet", "--no-deps", f"--platform=macosx_{MACOS}_0_arm64"]
    run(sys.executable, "-m", "pip", "download", *options, f"torch=={version}")
    with zipfile.ZipFile(next(FOLDER.glob(f"torch-{version}-*.whl"))) as wheel:
        folders = "torch/include/", "torch/lib/"
        wheel.extractall(FOLDER, [name for name in wheel.namelist() if name.startswith(folders)])
    return FOLDER / "torch"


def build_kernels(compiler: Path) -> Path:
    settings = {
        "CMAKE_SYSTEM_NAME": "Darwin",
        "CMAKE_SYSTEM_PROCESSOR": "arm64",
        "CMAKE_CXX_COMPILER": compiler,
        # CMake insists on one, and has no use for it here.
        "CMAKE_INSTALL_NAME_TOOL": "false",
        "TORCH_MULTINOMIAL_CUDA": 0,
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", ROOT, "-B", "kernels", "-GNinja", *definitions)
    subprocess.run(["cmake", "--build", FOLDER / "kernels"], check=True)
    run("cmake", "--install", "kernels", "--prefix", FOLDER)
    return FOLDER / "_native"


def unbound_symbols(library: Path) -> list[str]:
    """Those that the linker found in no library, and left for the loader to look up."""
    lines = run("llvm-nm", "-m", "--undefined-only", library).splitlines()
    return [line.split("external ")[1].split()[0] for line in lines if "(from " not in line]


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    compiler = write_compiler()
    native = build_kernels(compiler)
    binding = runpy.run_path(str(ROOT / "torch_multinomial/_loading/binding.py"))
    platform, headers = binding["PLATFORMS"]["darwin"], sysconfig.get_path("include")
    parts = binding["write_sources"](native, fetch_torch(), headers, platform, False, FOLDER)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: run(compiler, *parts[name], "-o", name), parts))
    for library in [*native.glob("*.dylib"), *(FOLDER / name for name in parts)]:
        of_python = ("_Py", "__Py") if library.name == binding["MODULE"] else ()
        symbols = unbound_symbols(library)
        if unbound := [name for name in symbols if not name.startswith(of_python)]:
            sys.exit(f"{library.name} has undefined symbols: {', '.join(unbound)}")
        print(f"{library.name} links for macOS, and asks for {len(symbols)} of Python's symbols")


if __name__ == "__main__":
    main()
