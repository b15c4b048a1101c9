"""Devices that have no kernels of ours."""

from pathlib import Path

import pytest
import torch
from targets import ROOT, output_of


@pytest.mark.parametrize("has_float64", ["0", "1"])
def test_on_a_small_device(has_float64):
    """In a process of its own, since torch cannot forget a device."""
    checks = Path(__file__).with_name("small_device_checks.py")
    output = output_of("-m", "pytest", "-q", checks, cwd=ROOT, SMALL_HAS_FLOAT64=has_float64)
    assert " passed" in output


AS_UNDER_ROCM = """
import torch
torch.version.cuda = None
import torch_multinomial as tm
from targets import error_of

def as_if_cuda(operator, *arguments, **options):
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    return operator.default.redispatch(keys, *arguments, **options)

weights = torch.rand(3, 50)
drawn = as_if_cuda(torch.ops.mylib.multinomial, weights, 5, seed=1)
assert torch.equal(drawn, tm.multinomial(weights, 5, seed=1))
tree = tm.SumTree(torch.zeros(5))
as_if_cuda(torch.ops.mylib.sum_tree_update, tree.cells, 5, torch.tensor([3]), torch.tensor([2.0]))
weights.untyped_storage().resize_(0)
assert "It was freed" in error_of(as_if_cuda, torch.ops.mylib.multinomial, weights, 1)
with tm.override():
    kernels = torch._C._dispatch_dump("aten::multinomial").splitlines()
print(tree.total.item(), [line.split(":")[0] for line in kernels if "override.cpp" in line])
"""


@pytest.mark.slow
def test_cudas_key_is_served_through_the_cpu_under_a_torch_without_cuda(tmp_path):
    """ROCm's tensors have that key. CPU tensors stand in for them."""
    if torch.cuda.is_available():
        pytest.skip("this would hide a real card from torch")
    assert output_of("-c", AS_UNDER_ROCM, TORCH_EXTENSIONS_DIR=str(tmp_path)) == "2.0 ['CPU']\n"
