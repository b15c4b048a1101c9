"""The two patches of torch's compiler."""

import pytest
from targets import output_of, run_python


def test_nothing_of_ours_stays_in_the_import_system():
    script = """
import importlib.util, inspect, sys, torch, torch_multinomial
importlib.util.find_spec("torch._functorch.partitioners")
from torch._functorch import compile_utils, partitioners

def is_ours(value):
    return type(value).__module__.startswith("torch_multinomial")

assert not any(map(is_ours, sys.meta_path))
for module in (compile_utils, partitioners):
    assert module.__loader__ is module.__spec__.loader and not is_ours(module.__loader__)
    assert "exec_module" not in vars(module.__loader__)
assert torch.ops.mylib.multinomial in compile_utils.rand_ops

patched = partitioners.choose_saved_values_set
names = list(inspect.signature(patched.__wrapped__).parameters)
partitioners.choose_saved_values_set = lambda *given, **more: patched(**dict(zip(names, given)), **more)
weights = torch.ones(3, requires_grad=True)
step = lambda weights: weights[torch_multinomial.multinomial(weights, 1)].sin().sum()
torch.compile(step, backend="aot_eager", fullgraph=True)(weights).backward()
print(names[0], weights.grad.count_nonzero().item())
"""
    assert output_of("-c", script) == "joint_graph 1\n"


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("del compile_utils.rand_ops", "torch._functorch.compile_utils.rand_ops"),
        ("del partitioners.choose_saved_values_set", "partitioners.choose_saved_values_set"),
        ("del partitioners.must_recompute", "partitioners.must_recompute"),
        (
            "del sys.modules[partitioners.__name__]; torch._functorch.__path__ = []",
            "no torch._functorch.partitioners,",
        ),
    ],
)
def test_a_renamed_name_gets_a_warning(change, name):
    script = f"""
import sys, torch
from torch._functorch import compile_utils, partitioners
{change}
import torch_multinomial
"""
    result = run_python("-c", script)
    assert result.returncode == 0, result.stderr
    assert name in result.stderr and "gradients could be wrong" in result.stderr
