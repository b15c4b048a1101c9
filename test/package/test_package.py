"""The build's guards."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from targets import error_of, output_of, run_python

import torch_multinomial as tm


def test_command_prints_the_configuration():
    output = output_of("-m", "torch_multinomial")
    assert f"torch: {torch.__version__}\n" in output
    assert re.search(r"^cpu kernels: (portable|avx2|avx512)$", output, re.MULTILINE)


def test_build_for_another_torch_is_refused_before_it_loads(tmp_path):
    package = tmp_path / "torch_multinomial"
    shutil.copytree(Path(tm.__file__).parent, package, ignore=shutil.ignore_patterns("*.so"))
    unbuilt = run_python("-c", "import torch_multinomial", cwd=tmp_path).stderr
    assert "has not been built" in unbuilt

    (package / "libtorch_multinomial.so").write_text("not a library")
    (package / "build.json").write_text(json.dumps({"torch": "2.10.0"}))
    error = run_python("-c", "import torch_multinomial", cwd=tmp_path).stderr
    assert f"built against torch 2.10.0, but torch {torch.__version__} is running" in error
    assert "pip install --no-build-isolation" in error


def test_build_without_cuda_names_the_remedy():
    if not tm.build_config()["cuda"].startswith("not built"):
        pytest.skip("this build has the CUDA kernels")
    as_if_cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    message = error_of(torch.ops.mylib.multinomial.default.redispatch, as_if_cuda, torch.ones(3), 1)
    assert "built without CUDA" in message
    assert "TORCH_MULTINOMIAL_CUDA=1 pip install" in message


def test_namespace_is_shared_with_other_extensions():
    script = """
import torch
other = torch.library.Library("mylib", "DEF")
import torch_multinomial
print(torch.ops.mylib.multinomial(torch.tensor([0.0, 1.0]), 1).item())
"""
    assert output_of("-c", script) == "1\n"
