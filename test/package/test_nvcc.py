"""The choice of nvcc and of GPU architectures, with stand-ins for NVIDIA's programs."""

import sys

import pytest

from tools import nvcc

CUDA_13 = "75 80 86 87 88 89 90 100 110 103 120 121"
VARIABLES = ["CUDACXX", "CUDA_HOME", "CUDA_PATH", "TORCH_CUDA_ARCH_LIST"]


@pytest.fixture
def program(tmp_path, monkeypatch):
    for name in [*VARIABLES, "TORCH_MULTINOMIAL_CUDA", "TORCH_MULTINOMIAL_ARCHITECTURES"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    monkeypatch.setattr(nvcc, "USUAL_TOOLKIT", str(tmp_path / "cuda"))

    def make(name, script):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return str(path)

    return make


def knowing(architectures):
    return f"printf 'sm_%s\\n' {architectures}"


def test_pypi_supplies_nvcc_only_where_it_is_wanted_and_missing(program, monkeypatch):
    assert nvcc.build_requirements() == []
    monkeypatch.setenv("TORCH_MULTINOMIAL_CUDA", "1")
    assert nvcc.build_requirements() == [nvcc.PYPI_TOOLKIT]
    monkeypatch.delenv("TORCH_MULTINOMIAL_CUDA")
    program("nvidia-smi", "echo 8.6")
    assert nvcc.build_requirements() == [nvcc.PYPI_TOOLKIT]
    program("nvcc", "echo 'nvcc fatal: unknown c++20'; exit 1")
    assert nvcc.build_requirements() == [nvcc.PYPI_TOOLKIT]
    with pytest.raises(nvcc.NoCuda, match="20 here: nvcc fatal: unknown"):
        nvcc.find_nvcc()
    monkeypatch.setenv("TORCH_MULTINOMIAL_CUDA", "0")
    assert nvcc.build_requirements() == []


def test_a_working_toolkit_comes_before_pypis(program):
    program("nvidia-smi", "echo 8.6")
    program("nvcc", "exit 1")
    from_pypi = program("site/nvidia/cu13/bin/nvcc", "")
    assert nvcc.find_nvcc() == from_pypi
    local = program("cuda/bin/nvcc", "")
    assert nvcc.find_nvcc() == local
    assert nvcc.build_requirements() == []


@pytest.mark.parametrize(
    ("known", "gpus", "expected"),
    [
        (CUDA_13, "", "75-real;80-real;90-real;100-real;110-real;120"),
        ("50 70 75 80 86 89 90", "", "75-real;80-real;90"),
        (CUDA_13, "9.0 8.6 9.0", "86;90"),
        ("70 75 80 90", "12.0", "90"),
    ],
)
def test_default_architectures(program, known, gpus, expected):
    if gpus:
        program("nvidia-smi", f"printf '%s\\n' {gpus}")
    assert nvcc.architectures(program("nvcc", knowing(known))) == expected


def test_chosen_architectures(program, monkeypatch):
    compiler = program("nvcc", knowing(CUDA_13))
    program("nvidia-smi", "echo 7.0")
    with pytest.raises(nvcc.NoCuda, match="too new for this GPU, which is sm_70"):
        nvcc.architectures(compiler)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.5 Ampere;9.0a;12.0+PTX")
    assert nvcc.architectures(compiler) == "75-real;80-real;86;90a-real;120"
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "sm_80")
    with pytest.raises(SystemExit, match="but has 'sm_80'"):
        nvcc.architectures(compiler)
    monkeypatch.setenv("TORCH_MULTINOMIAL_ARCHITECTURES", "80;90")
    assert nvcc.architectures(compiler) == "80;90"
