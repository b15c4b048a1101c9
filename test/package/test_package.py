"""The build's guards."""

import importlib.metadata
import os
import re
import shutil
import subprocess

import pytest
import torch
from targets import ROOT, error_of, output_of, run_python

import torch_multinomial as tm


def test_command_prints_the_configuration():
    output = output_of("-m", "torch_multinomial")
    assert f"torch: {torch.__version__}\n" in output
    assert re.search(r"^cpu kernels: (portable|avx2|avx512|neon)$", output, re.MULTILINE)


def test_build_without_cuda_names_the_remedy():
    if not torch.version.cuda or not tm.build_config()["cuda"].startswith("not built"):
        pytest.skip("this build has the CUDA kernels, or this torch knows no NVIDIA card")
    as_if_cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    message = error_of(torch.ops.mylib.multinomial.default.redispatch, as_if_cuda, torch.ones(3), 1)
    assert "built without CUDA" in message
    assert "TORCH_MULTINOMIAL_CUDA=1 pip install" in message


def test_an_install_on_windows_stops_at_once_and_names_wsl():
    script = """
import runpy, sys
from setuptools.command import bdist_wheel, build_ext
sys.platform = "win32"
runpy.run_path("setup.py")
"""
    result = run_python("-c", script, cwd=ROOT)
    assert result.returncode == 1
    assert result.stderr.endswith("does not run on Windows itself; install it inside WSL.\n")


def test_namespace_is_shared_with_other_extensions():
    script = """
import torch
other = torch.library.Library("mylib", "DEF")
import torch_multinomial
print(torch.ops.mylib.multinomial(torch.tensor([0.0, 1.0]), 1).item())
"""
    assert output_of("-c", script) == "1\n"


ASK_FOR_OBSTACLE = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
library.mylib_cuda_obstacle.restype = ctypes.c_char_p
print(library.mylib_cuda_obstacle(0).decode())
"""


def test_old_driver_gets_the_reason_and_the_remedy(tmp_path):
    if tm.build_config()["cuda"].startswith("not built"):
        pytest.skip("this build has no CUDA kernels")
    (tmp_path / "driver.c").write_text("int cuDriverGetVersion(int* v) { *v = 11040; return 0; }")
    subprocess.run(["cc", "-shared", "driver.c", "-o", "libcuda.so.1"], cwd=tmp_path, check=True)
    kernels = tm.build_config()["kernels"] + "/libmylib_cuda.so"
    message = output_of("-c", ASK_FOR_OBSTACLE, kernels, LD_LIBRARY_PATH=str(tmp_path))
    assert "the NVIDIA driver supports only CUDA 11.4. Update the driver" in message
    assert "TORCH_MULTINOMIAL_CUDA=1 pip install" in message


def test_override_leaves_torchs_kernel_where_ours_cannot_run():
    if torch.cuda.is_available():
        pytest.skip("ours can run here")
    has_kernels = torch.version.cuda and not tm.build_config()["cuda"].startswith("not built")
    as_if_cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    weights = torch.ones(1000)
    expected = torch.multinomial(weights, 9)
    torch.manual_seed(0)
    with tm.override():
        kernels = torch._C._dispatch_dump("aten::multinomial").splitlines()
        ours = [line.split(":")[0] for line in kernels if "override.cpp" in line]
        assert ours == (["CPU", "CUDA"] if has_kernels else ["CPU"])
        if has_kernels:
            samples = torch.ops.aten.multinomial.default.redispatch(as_if_cuda, weights, 9)
            assert torch.equal(samples, expected)


def test_import_leaves_torchs_slow_modules_alone_and_survives_a_missing_name():
    script = """
import sys, torch
before = set(sys.modules)
import torch_multinomial
print([name for name in set(sys.modules) - before if name.startswith(("torch.", "sympy"))])
"""
    assert output_of("-c", script) == "[]\n"
    script = """
from torch._functorch import compile_utils
del compile_utils.rand_ops
import torch_multinomial
print("imported")
"""
    assert output_of("-c", script) == "imported\n"


def test_the_systems_cmake_compiles_cuda_as_cpp20(tmp_path):
    """Debian 12 has 3.25.1, which knows no flag for it."""
    cmake = shutil.which("cmake", path=os.defpath)
    if not cmake or not shutil.which("nvcc"):
        pytest.skip("needs the system's cmake, and nvcc")
    options = ["-DTORCH_MULTINOMIAL_CUDA=1", "-DTORCH_MULTINOMIAL_ARCHITECTURES=80"]
    options.append("-DCMAKE_EXPORT_COMPILE_COMMANDS=1")
    subprocess.run([cmake, "-S", ROOT, "-B", tmp_path, *options], check=True, capture_output=True)
    commands = (tmp_path / "compile_commands.json").read_text()
    assert set(re.findall(r"-std=\w+\+\+(\d+)", commands)) == {"20"}
    assert all("-std=" in line for line in commands.splitlines() if '"command"' in line)


def test_a_cuda_file_that_does_not_compile_fails_the_install(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    for name in ("setup.py", "tools/nvcc.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "broken.cu").write_text("int value = no_such_name;")
    # The real project would compile for minutes first.
    (tmp_path / "CMakeLists.txt").write_text("""
cmake_minimum_required(VERSION 3.25)
project(broken NONE)
if(TORCH_MULTINOMIAL_CUDA)
  add_custom_target(kernels ALL ${CMAKE_CUDA_COMPILER} -c ${PROJECT_SOURCE_DIR}/broken.cu)
endif()
""")
    result = run_python("setup.py", "build_ext", cwd=tmp_path, TORCH_MULTINOMIAL_CUDA="auto")
    assert result.returncode != 0 and "no_such_name" in result.stdout
    assert "To install without the CUDA kernels" in result.stderr.splitlines()[-1]


def test_version_is_the_packages():
    try:
        assert tm.__version__ == importlib.metadata.version("torch_multinomial")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("built in place, without being installed")
