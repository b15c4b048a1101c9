"""The operators outside eager Python, as docs/deploying.md describes it."""

import re
import subprocess

import inputs
import pytest
import torch
from targets import ROOT, assert_same, output_of

import torch_multinomial as tm


class Policy(torch.nn.Module):
    def forward(self, logits, seeds):
        return tm.sample_logits(logits, top_p=0.9, seed=seeds)


@pytest.mark.slow
def test_aot_inductor_package_runs_in_python_and_in_the_documented_cpp_program(tmp_path):
    arguments = torch.arange(200.0).view(2, 100).sin(), torch.arange(2)
    expected = Policy()(*arguments)
    program = torch.export.export(Policy(), arguments)
    path = torch._inductor.aoti_compile_and_package(
        program, package_path=str(tmp_path / "policy.pt2")
    )
    assert_same(torch._inductor.aoti_load_package(path)(*arguments), expected)

    page = (ROOT / "docs/deploying.md").read_text(encoding="utf-8")
    (tmp_path / "main.cpp").write_text(re.search(r"```cpp\n(.*?)```", page, re.DOTALL)[1])
    build = re.search(r"```sh\n(c\+\+ .*?)```", page, re.DOTALL)[1]
    folders = {
        "TORCH": torch.__path__[0],
        "LIBRARY": tm.build_config()["library"],
        "KERNELS": tm.build_config()["kernels"],
    }
    assignments = "".join(f"{name}='{value}'\n" for name, value in folders.items())
    subprocess.run(["bash", "-ec", assignments + build], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./main"], cwd=tmp_path, text=True)
    direct = tm.multinomial(torch.arange(1.0, 101), 1, seed=7)
    assert list(map(int, printed.split())) == [direct.item(), *expected.tolist()]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_takes_the_operators_and_not_the_functions():
    def with_operator(weights: torch.Tensor) -> torch.Tensor:
        return torch.ops.mylib.multinomial(weights, 2, seed=7)

    def with_function(weights: torch.Tensor) -> torch.Tensor:
        return tm.multinomial(weights, 2, seed=7)

    weights = inputs.weights("softmax", 3, 50)
    assert_same(torch.jit.script(with_operator)(weights), with_function(weights))
    assert_same(torch.jit.trace(with_function, weights.flip(1))(weights), with_function(weights))
    with pytest.raises(torch.jit.frontend.NotSupportedError):
        torch.jit.script(with_function)


def test_override_does_not_reach_a_spawned_worker(tmp_path):
    (tmp_path / "script.py").write_text("""
import multiprocessing, torch, torch_multinomial as tm
def draw():
    torch.manual_seed(0)
    return torch.multinomial(torch.ones(1000), 5).tolist()
if __name__ == "__main__":
    theirs = draw()
    with tm.override(), multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(draw) == theirs != draw())
""")
    assert output_of(tmp_path / "script.py") == "True\n"
