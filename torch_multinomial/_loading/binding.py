"""Compiles csrc/ops, which ties the kernels to one torch and one Python.

Torch's C++ ABI changes with each release, and under another torch a binding may load and then
abort. So a binding's folder is named for all that it depends on, and only ever appears whole.

setup.py runs this file by itself, so it imports nothing from the package.
"""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch


class Platform(NamedTuple):
    """What differs between the systems' linkers."""

    suffix: str
    # For both parts of the binding, and then for each.
    flags: list[str]
    library_flags: list[str]
    module_flags: list[str]

    def library(self, name: str = "torch_multinomial") -> str:
        return f"lib{name}{self.suffix}"


PLATFORMS = {
    "linux": Platform(
        ".so",
        [
            *("-shared", "-s", "-Wl,--as-needed"),
            f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        ],
        # With the old tag, a C++ program's own search path also finds torch's libraries.
        [
            "-Wl,--no-undefined,-soname,libtorch_multinomial.so",
            "-Wl,--disable-new-dtags,-rpath,$ORIGIN/..",
        ],
        [],
    ),
    "darwin": Platform(
        ".dylib",
        ["-dynamiclib", "-Wl,-x,-dead_strip_dylibs"],
        ["-Wl,-install_name,@rpath/libtorch_multinomial.dylib", "-Wl,-rpath,@loader_path/.."],
        # Python's own symbols come from the process.
        ["-Wl,-undefined,dynamic_lookup"],
    ),
}
PLATFORM = PLATFORMS.get(sys.platform, PLATFORMS["linux"])
# The operators, which a C++ program can load too, and the direct entry from Python.
LIBRARY = PLATFORM.library()
MODULE = "_direct_entry.so"
# Their sizes as they were built. Loading one that a copy cut short would crash.
SIZES = "sizes.txt"
FLAGS = [
    *("-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-pipe", "-ffp-contract=off"),
    *("-fvisibility=hidden", "-fvisibility-inlines-hidden", "-Werror=switch"),
]
_OTHER_MACHINE = (
    "Or run `python -m torch_multinomial build` where it can be compiled, with the same torch "
    "and Python, and point TORCH_EXTENSIONS_DIR at a copy of that cache."
)


def cache_folder() -> Path:
    """Where torch.utils.cpp_extension builds. Importing that would cost more than all the rest."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("TORCH_EXTENSIONS_DIR") or Path(user_cache, "torch_extensions")
    return Path(root, "torch_multinomial").absolute()


def _digest(csrc: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted([*csrc.rglob("*.h"), *csrc.rglob("*.cpp")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _sizes(folder: Path) -> str:
    return str([(folder / name).stat().st_size for name in (LIBRARY, MODULE)])


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / SIZES).read_text(errors="replace") == _sizes(folder)
    except OSError:
        return False


def write_sources(
    native: Path,
    torch_folder: Path,
    python_headers: str,
    platform: Platform,
    has_cuda: bool,
    to: Path,
) -> dict[str, list[str]]:
    """Returns the compiler's arguments for each part of the binding, to be run in `to`."""
    csrc = native / "csrc"
    direct = csrc / "ops/direct_entry.cpp"
    # One translation unit, since nearly all the time goes to torch's headers.
    sources = sorted(path for path in csrc.glob("ops/**/*.cpp") if path != direct)
    (to / "operators.cpp").write_text(
        "".join(f'#include "{path.relative_to(csrc)}"\n' for path in sources)
    )
    common = [*FLAGS, *platform.flags, f"-I{csrc}", f"-isystem{torch_folder}/include"]
    libraries = [f"-L{torch_folder}/lib", "-lc10", "-ltorch_cpu"]
    for_cuda = ["-DMYLIB_TORCH_HAS_CUDA", "-lc10_cuda", "-ltorch_cuda"] if has_cuda else []
    return {
        platform.library(): [
            *(*common, "operators.cpp", *libraries, *for_cuda),
            *(f"-L{native}", "-lmylib_cpu", "-lmylib_cuda", *platform.library_flags),
        ],
        MODULE: [
            *(*common, f"-isystem{python_headers}", str(direct), *libraries),
            *("-ltorch_python", *platform.module_flags),
        ],
    }


class Binding:
    """The binding of the kernels in `native` to the running torch."""

    def __init__(self, native: Path) -> None:
        oldest = json.loads((native / "build.json").read_bytes())["oldest torch"]
        running = [int(part) for part in torch.__version__.split(".")[:2]]
        if running < [int(part) for part in oldest.split(".")]:
            raise ImportError(
                f"torch_multinomial needs torch {oldest} or later, but found {torch.__version__}."
            )
        self._native = native
        self._prefix = f"binding-{_digest(native / 'csrc')}"
        soabi = sysconfig.get_config_var("SOABI")
        build = repr([torch.version.git_version, torch.version.cuda, soabi, FLAGS, PLATFORM])
        self._name = (
            f"{self._prefix}-torch{torch.__version__}-"
            f"{hashlib.sha256(build.encode()).hexdigest()[:8]}"
        )

    def folder(self) -> Path:
        """The installed one, or the cached one, which is compiled if need be."""
        for parent in (self._native, cache_folder()):
            if _is_whole(parent / self._name):
                return parent / self._name
        try:
            return self._publish(cache_folder())
        except OSError as error:
            raise ImportError(
                f"torch_multinomial must compile its binding for torch {torch.__version__}, but "
                f"cannot write to {cache_folder()}: {error}. Set TORCH_EXTENSIONS_DIR to a folder "
                "that can be written and has room."
            ) from error

    def build_in_package(self) -> None:
        for old in self._native.glob("binding-*"):
            if not old.name.startswith(self._prefix):
                # A build that failed leaves its lock file.
                shutil.rmtree(old) if old.is_dir() else old.unlink()
        self._publish(self._native)
        (self._native / f"{self._name}.lock").unlink(missing_ok=True)

    def _publish(self, parent: Path) -> Path:
        import filelock

        folder = parent / self._name
        parent.mkdir(parents=True, exist_ok=True)
        # The system releases this lock when its holder dies.
        with filelock.FileLock(f"{folder}.lock"):
            if _is_whole(folder):
                return folder
            for remains in [folder, *parent.glob(f"{self._name}.staging-*")]:
                shutil.rmtree(remains, ignore_errors=True)
            # A name of its own, since the compilers of a killed build may still be writing.
            with tempfile.TemporaryDirectory(prefix=f"{folder}.staging-") as staging:
                finished = self._compile(Path(staging), parent)
                (finished / SIZES).write_text(_sizes(finished))
                for path in finished.iterdir():
                    with open(path, "rb") as file:
                        os.fsync(file.fileno())
                finished.rename(folder)
        return folder

    def _compile(self, staging: Path, parent: Path) -> Path:
        import ninja

        compiler = _compiler()
        headers = _python_headers()
        print(
            f"torch_multinomial: compiling its binding for torch {torch.__version__} into "
            f"{parent}, once; this takes about half a minute.",
            file=sys.stderr,
            flush=True,
        )
        installed, has_cuda = Path(torch.__file__).parent, bool(torch.version.cuda)
        commands = write_sources(self._native, installed, headers, PLATFORM, has_cuda, staging)
        with open(staging / "build.ninja", "w", encoding="utf-8") as file:
            writer = ninja.Writer(file)  # type: ignore[arg-type]
            writer.rule("compile", "$line -o $out", description="$out")
            for name, command in commands.items():
                line = ninja.escape(shlex.join([*compiler, *command]))
                writer.build([f"finished/{name}"], "compile", variables={"line": line})
        result = subprocess.run(
            [_found(os.path.join(ninja.BIN_DIR, "ninja"), "ninja", "Run `pip install ninja`.")],
            cwd=staging,
            env=os.environ | {"TMPDIR": str(staging)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if result.returncode != 0:
            raise ImportError(
                f"torch_multinomial could not compile its binding for torch {torch.__version__}. "
                "It needs GCC 12 or Clang 14 or later, which CXX can name, and room in "
                f"{parent}, which TORCH_EXTENSIONS_DIR can move. The build said:\n"
                f"{result.stdout[-4000:]}"
            )
        return staging / "finished"


def _found(program: str, what: str, remedy: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise ImportError(
            f"torch_multinomial must compile its binding for torch {torch.__version__}, but "
            f"{what} ({program}) was not found. {remedy} {_OTHER_MACHINE}"
        )
    return os.path.abspath(path)


def _compiler() -> list[str]:
    program, *arguments = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    return [
        _found(program, "a C++ compiler", "Install g++ or Clang, or name one in CXX."),
        *arguments,
    ]


def _python_headers() -> str:
    headers = sysconfig.get_path("include")
    if not os.path.isfile(f"{headers}/Python.h"):
        raise ImportError(
            f"torch_multinomial must compile its binding for torch {torch.__version__}, but "
            f"Python's headers are not in {headers}. Install them: the package is often called "
            f"python3-dev. {_OTHER_MACHINE}"
        )
    return headers
