"""Chooses the nvcc and the GPU architectures for a build. It runs where torch cannot be seen."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# PyPI has an nvcc for CUDA 13 only. It needs driver 580 or later, so a local toolkit comes first.
PYPI_TOOLKIT = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]>=13.2.2,<13.3"
USUAL_TOOLKIT = "/usr/local/cuda"
TURING, FIRST_BLACKWELL, LAST_BLACKWELL = 75, 100, 120
# It has twice sm_80's float32 lanes, which NVIDIA says only code of its own makes use of.
CONSUMER_AMPERE = 86
# CUDA 13.2.2's. Earlier ones can leave Blackwell's registers wrong after nested divergence.
FIRST_NVCC_FOR_BLACKWELL = (13, 2, 86)
# What torch.utils.cpp_extension makes of these names.
NAMED_ARCHITECTURES = {
    "Turing": "7.5+PTX",
    "Ampere+Tegra": "8.7",
    "Ampere": "8.0;8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell+Tegra": "11.0",
    "Blackwell": "10.0;10.3;12.0;12.1+PTX",
    "Rubin": "10.7+PTX",
}


class NoCuda(Exception):
    """Why the CUDA kernels cannot be built."""


def cuda_mode() -> str:
    """One of "auto", "1" and "0". CMake's other spellings of true and false count too."""
    given = os.environ.get("TORCH_MULTINOMIAL_CUDA") or "auto"
    if given.lower() == "auto":
        return "auto"
    return "0" if given.lower() in ("0", "off", "no", "n", "false") else "1"


def _run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
    except OSError as error:
        return subprocess.CompletedProcess(command, 1, str(error))


def visible_gpus() -> list[int]:
    """Their architectures, such as 86."""
    listing = _run("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").stdout
    return sorted({int(a + b) for a, b in re.findall(r"^(\d+)\.(\d)$", listing, re.MULTILINE)})


def _candidates() -> list[str]:
    if chosen := os.environ.get("CUDACXX"):
        return [chosen]
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    folders = [
        *(f"{home}/bin" for home in homes if home),
        *os.get_exec_path(),
        f"{USUAL_TOOLKIT}/bin",
        *(f"{entry}/nvidia/cu13/bin" for entry in sys.path),
    ]
    found = (shutil.which("nvcc", path=folder) for folder in folders if folder)
    return list(dict.fromkeys(filter(None, found)))


def _try_to_compile(nvcc: str) -> None:
    """An nvcc may be too old, lack its headers, or refuse the host's compiler."""
    host = ["-ccbin", os.environ["CUDAHOSTCXX"]] if os.environ.get("CUDAHOSTCXX") else []
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "probe.cu")
        source.write_text("#include <cmath>\n#include <concepts>\n__global__ void probe() {}\n")
        result = _run(nvcc, *host, "-std=c++20", "-c", source, "-o", source.with_suffix(".o"))
    if result.returncode != 0:
        lines = result.stdout.splitlines() or ["it printed nothing"]
        cause = next((line for line in lines if re.search("error|fatal", line)), lines[0])
        raise NoCuda(f"{nvcc} cannot compile C++20 here: {' '.join(cause.split())}")


def find_nvcc() -> str:
    """The first that can compile for the wanted architectures."""
    objections = []
    for nvcc in _candidates():
        try:
            _try_to_compile(nvcc)
            architectures(nvcc)
            return nvcc
        except NoCuda as objection:
            objections.append(objection)
    raise objections[0] if objections else NoCuda("nvcc was not found")


def build_requirements() -> list[str]:
    """PyPI's nvcc, if the kernels are wanted and this machine has none that will do."""
    mode = cuda_mode()
    is_wanted = mode == "1" or (mode == "auto" and (shutil.which("nvidia-smi") or _candidates()))
    if not is_wanted or os.environ.get("CUDACXX") or sys.platform != "linux":
        return []
    try:
        find_nvcc()
    except NoCuda:
        return [PYPI_TOOLKIT]
    return []


def _from_torch_list(given: str) -> list[str]:
    for name, numbers in NAMED_ARCHITECTURES.items():
        given = given.replace(name, numbers)
    chosen = []
    for entry in re.findall(r"[^;,\s]+", given):
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if not match:
            sys.exit(f"TORCH_CUDA_ARCH_LIST takes entries such as 8.6+PTX, but has {entry!r}")
        chosen.append(match[1] + match[2] + ("" if match[3] else "-real"))
    return list(dict.fromkeys(chosen))


def _named_architectures() -> str:
    given = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace("native", "")
    return os.environ.get("TORCH_MULTINOMIAL_ARCHITECTURES") or ";".join(_from_torch_list(given))


def _serving(gpus: list[int], nvcc: str) -> list[int]:
    """The architectures to build for these GPUs, or for all if there are none."""
    listing = _run(nvcc, "--list-gpu-code").stdout
    known = sorted(map(int, re.findall(r"^sm_(\d+)$", listing, re.MULTILINE)))
    if not gpus:
        # Code for one architecture also runs on the later ones of its major version.
        usual = [one for one in known if TURING <= one <= LAST_BLACKWELL]
        return [one for one in usual if one % 10 == 0 or one in (TURING, CONSUMER_AMPERE)]
    # A GPU that is newer than nvcc compiles the nearest PTX when it first loads it.
    nearest = {max((one for one in known if one <= gpu), default=0) for gpu in gpus} - {0}
    if not nearest:
        raise NoCuda(f"{nvcc} is too new for this GPU, which is sm_{gpus[-1]}")
    return sorted(nearest)


def architectures(nvcc: str) -> str:
    """As CMake lists them, where a bare number is real code and PTX."""
    named = _named_architectures()
    wanted = [int(one) for one in re.findall(r"\d+", named)] if named else visible_gpus()
    version = re.findall(r"V(\d+\.\d+\.\d+)", _run(nvcc, "--version").stdout) or ["0"]
    serves_blackwell = tuple(map(int, version[0].split("."))) >= FIRST_NVCC_FOR_BLACKWELL
    if not serves_blackwell and max(wanted, default=0) >= FIRST_BLACKWELL:
        raise NoCuda(
            f"sm_{max(wanted)} needs the nvcc of CUDA 13.2.2 or later, as earlier ones can make "
            f"wrong code for it, but {nvcc} is {version[0]}"
        )
    if named:
        return named
    chosen = _serving(wanted, nvcc)
    if not serves_blackwell:
        # No PTX either, which a driver of the same age would compile for Blackwell.
        return ";".join(f"{one}-real" for one in chosen if one < FIRST_BLACKWELL)
    return ";".join(f"{one}-real" for one in chosen).removesuffix("-real")
