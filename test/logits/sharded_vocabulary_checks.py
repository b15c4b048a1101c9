"""Runs on each rank under torchrun. test_vocabulary_shards.py starts it."""

import inputs
import torch
import torch.distributed as dist
from targets import assert_same, error_of, finish_rank
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

import torch_multinomial as tm
from torch_multinomial._calls.operators import FILTERS


def assert_as_in_one_process(sharded, logits, **options):
    options |= {"return_logprobs": True, "on_invalid": "mask"}
    tokens, logprobs = (part.full_tensor() for part in tm.sample_logits(sharded, **options))
    expected = tm.sample_logits(logits, **options)
    assert_same(tokens, expected[0], options)
    torch.testing.assert_close(logprobs, expected[1], rtol=1e-6, atol=2e-6, equal_nan=True)


def check_random_calls(mesh):
    for case in range(120):
        logits, settings = inputs.filtered_logits(case, 3, lengths=(1, 5, 701, 2501, 9001))
        order = settings["order"]
        if order.index("top_p") < order.index("top_k") or not 0 < settings["top_k"] < logits.size(
            1
        ):
            settings["top_p"] = 1.0
            settings["top_k"] = torch.tensor([settings["top_k"], 0, 2])
        elif case % 2:
            settings["top_p"] = torch.tensor([settings["top_p"], 0.5, 2])
        torch.manual_seed(case)
        allowed = torch.rand(logits.shape) < 0.6
        settings["mask"] = [None, allowed, inputs.packed(allowed), None][case % 4]
        if case % 5 == 0 and settings["mask"] is not None:
            settings["mask"] = settings["mask"][:, : 1 + settings["mask"].size(1) * 2 // 3]
        if case % 7 == 0:
            logits[1, -1] = torch.nan
        sharded = distribute_tensor(logits, mesh, [Shard(1)])
        assert_as_in_one_process(sharded, logits, method="race", seed=case, **settings)
        draws = {
            "num_samples": min(4, logits.size(1)),
            "on_shortfall": ["pad", "fill", "error"][case % 3],
        }
        assert_as_in_one_process(
            sharded, logits, replacement=False, seed=torch.arange(3), **draws, **settings
        )


def check_every_filter(mesh):
    logits = inputs.logits("peaked", 16, 200) / 3
    for name in FILTERS:
        options = {"top_k": 150, name: inputs.STRONG_FILTERS[name], "method": "race", "seed": 1}
        for axis in (0, 1):
            assert_as_in_one_process(
                distribute_tensor(logits, mesh, [Shard(axis)]), logits, **options
            )


def first_and_second_derivatives(logits, **options):
    def whole(tensor):
        return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor

    logits = logits.detach().requires_grad_()
    logprobs = whole(tm.sample_logits(logits, return_logprobs=True, **options)[1])
    loss = logprobs.where(logprobs.isfinite(), 0).sin().sum()
    (first,) = torch.autograd.grad(loss, logits, create_graph=True)
    # In older releases, DTensor's own backward pass cannot be differentiated.
    if torch.__version__ < "2.16":
        return (whole(first),)
    (second,) = torch.autograd.grad(whole(first).square().sum(), logits)
    return whole(first), whole(second)


def check_gradients(mesh):
    filters = {"temperature": torch.tensor([0.7, 0, 2, 1]), "top_k": 5, "top_p": 0.9}
    distinct = {"replacement": False, "num_samples": 7, "on_shortfall": "fill", **filters}
    for options in ({"method": "race"}, {"method": "race", **filters}, distinct):
        logits = inputs.logits("flat", 4, 21)
        logits[3, 0] = torch.nan
        options |= {"seed": 1, "on_invalid": "mask"}
        expected = first_and_second_derivatives(logits, **options)
        assert all(part.abs().max() > 0.01 for part in expected)
        for axis in (0, 1):
            sharded = distribute_tensor(logits, mesh, [Shard(axis)])
            torch.testing.assert_close(first_and_second_derivatives(sharded, **options), expected)
    learnt = {"temperature": torch.ones((), requires_grad=True), "return_logprobs": True}
    assert "temperature requires grad" in error_of(tm.sample_logits, sharded, **options | learnt)


def check_errors_and_traffic(mesh):
    logits = inputs.logits("peaked", 4, 50_001)
    sharded = distribute_tensor(logits, mesh, [Shard(1)])
    sizes, all_gather = [], dist.all_gather
    dist.all_gather = lambda everyone, own, group: (
        sizes.append(own.numel()),
        all_gather(everyone, own, group),
    )
    tm.sample_logits(sharded, method="race", top_k=50, top_p=0.9, seed=1)
    dist.all_gather = all_gather
    assert len(sizes) == 2 and max(sizes) < 4 * 120

    assert "needs seed=" in error_of(tm.sample_logits, sharded, method="race")
    assert 'method="race"' in error_of(tm.sample_logits, sharded, seed=1)
    assert "needs a number top_k" in error_of(
        tm.sample_logits, sharded, method="race", top_p=0.5, seed=1
    )
    short = {"replacement": False, "num_samples": 3, "top_k": 2, "seed": 1}
    assert error_of(tm.sample_logits, sharded, **short) == error_of(
        tm.sample_logits, logits, **short
    )
    logits[2, 40_000] = torch.inf
    sharded = distribute_tensor(logits, mesh, [Shard(1)])
    assert "row 2, index 40000 holds inf" in error_of(
        tm.sample_logits, sharded, method="race", seed=1
    )


if __name__ == "__main__":
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2,))
    check_random_calls(mesh)
    check_every_filter(mesh)
    check_gradients(mesh)
    check_errors_and_traffic(mesh)
    finish_rank()
