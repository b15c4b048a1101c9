"""The build's guards, and the programs that come with the library."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from targets import ROOT, error_of, output_of, run_python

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


def test_language_model_example(language_model):
    output = output_of(ROOT / "examples/generate_text.py", "--tokens", 6)
    assert re.search(r"^The secret of a good sampler is \S", output, re.MULTILINE)
    assert len(re.findall(r"multinomial +[\d.]+ ms", output)) == 2
    assert len(re.findall(r"[\d.]+ tokens/s", output)) == 2


def test_language_model_example_says_when_it_cannot_download(tmp_path):
    result = run_python(
        ROOT / "examples/generate_text.py", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path)
    )
    assert result.returncode == 1
    assert "Could not download or open the model 'distilbert/distilgpt2'" in result.stderr
    assert "Traceback" not in result.stderr


def test_policy_example_learns():
    rewards = re.findall(r"mean reward ([\d.]+)", output_of(ROOT / "examples/bandit_policy.py"))
    assert float(rewards[0]) < 0.1
    assert float(rewards[-1]) > 0.95


def test_negative_sampling_example_learns():
    output = output_of(ROOT / "examples/negative_sampling.py", "--steps", 100)
    first, last = map(float, re.findall(r"loss ([\d.]+)", output))
    assert last < 0.7 * first


def test_benchmark_writes_its_three_files(tmp_path):
    options = ["--suites", "growth", "--match", "k=100 without", "--output", tmp_path]
    output_of("-m", "tools.benchmark", *options, cwd=ROOT)
    report = json.loads((tmp_path / "cpu.json").read_text())
    assert report["machine"]["torch"] == torch.__version__
    assert report["suites"]["growth"][0]["microseconds"]["eager"].keys() == {"ours", "torch"}
    assert "| 1 x 1,000,000, k=100 without |" in (tmp_path / "cpu.md").read_text()
    assert (tmp_path / "cpu.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md")))]
)
def test_code_in_the_docs_runs_and_links_resolve(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (ROOT / page).parent.joinpath(link).exists(), link
