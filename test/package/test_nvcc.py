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


def knowing(architectures, version="13.2.86"):
    return f"echo 'release, V{version}'; printf 'sm_%s\\n' {architectures}"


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
    from_pypi = program("site/nvidia/cu13/bin/nvcc", knowing(CUDA_13))
    assert nvcc.find_nvcc() == from_pypi
    local = program("cuda/bin/nvcc", knowing(CUDA_13))
    assert nvcc.find_nvcc() == local
    assert nvcc.build_requirements() == []


@pytest.mark.parametrize(
    ("known", "version", "gpus", "expected"),
    [
        (CUDA_13, "13.2.86", "", "75-real;80-real;86-real;90-real;100-real;110-real;120"),
        (CUDA_13, "13.2.78", "", "75-real;80-real;86-real;90-real"),
        ("50 70 75 80 86 89 90", "12.4.131", "", "75-real;80-real;86-real;90-real"),
        (CUDA_13, "13.10.5", "9.0 8.6 9.0", "86-real;90"),
        (CUDA_13, "13.0.88", "9.0 8.6 9.0", "86-real;90-real"),
        (CUDA_13, "13.2.86", "14.0", "121"),
    ],
)
def test_default_architectures(program, known, version, gpus, expected):
    if gpus:
        program("nvidia-smi", f"printf '%s\\n' {gpus}")
    assert nvcc.architectures(program("nvcc", knowing(known, version))) == expected


@pytest.mark.parametrize("version", ["12.4.131", "12.8.93", "13.0.88", "13.2.78"])
@pytest.mark.parametrize(
    "asking",
    [None, ("TORCH_CUDA_ARCH_LIST", "9.0;12.0"), ("TORCH_MULTINOMIAL_ARCHITECTURES", "120a")],
)
def test_blackwell_gets_no_code_from_an_nvcc_that_may_get_it_wrong(
    program, monkeypatch, version, asking
):
    program("nvcc", knowing(CUDA_13, version))
    monkeypatch.setenv(*asking) if asking else program("nvidia-smi", "echo 12.0")
    with pytest.raises(nvcc.NoCuda, match=f"sm_120 needs .* 13.2.2 or later.* is {version}"):
        nvcc.find_nvcc()
    assert nvcc.build_requirements() == [nvcc.PYPI_TOOLKIT]
    from_pypi = program("site/nvidia/cu13/bin/nvcc", knowing(CUDA_13))
    assert nvcc.find_nvcc() == from_pypi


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
