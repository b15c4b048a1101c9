"""The two patches of torch's compiler."""

import pytest
from targets import output_of, run_python


def test_the_first_trace_of_a_draw_applies_them():
    script = """
import inspect, sys, torch
finders = list(sys.meta_path)
import torch_multinomial
assert sys.meta_path == finders
weights = torch.ones(3, requires_grad=True)
step = lambda weights: weights[torch.ops.mylib.multinomial(weights, 1)].sin().sum()
torch.compile(step, backend="aot_eager", fullgraph=True)(weights)

from torch._functorch import compile_utils, partitioners
for schema in torch._C._jit_get_all_schemas():
    if schema.name.startswith("mylib::"):
        packet = getattr(torch.ops.mylib, schema.name.removeprefix("mylib::"))
        is_random = torch.Tag.nondeterministic_seeded in packet.default.tags
        assert (packet in compile_utils.rand_ops) == is_random, schema

patched = partitioners.choose_saved_values_set
names = list(inspect.signature(patched.__wrapped__).parameters)
partitioners.choose_saved_values_set = lambda *given, **more: patched(**dict(zip(names, given)), **more)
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
            "import torch._dynamo; sys.modules[partitioners.__name__] = None",
            "no torch._functorch.partitioners,",
        ),
    ],
)
@pytest.mark.slow
def test_a_renamed_name_gets_a_warning(change, name):
    script = f"""
import sys, torch
from torch._functorch import compile_utils, partitioners
{change}
import torch_multinomial
with torch._subclasses.FakeTensorMode():
    torch_multinomial.multinomial(torch.ones(3), 1)
"""
    result = run_python("-c", script)
    assert result.returncode == 0, result.stderr
    assert name in result.stderr and "gradients could be wrong" in result.stderr
