"""What callers of torch.multinomial rely on, and dim=."""

import inputs
import numpy as np
import pytest
import torch
from targets import assert_same

import torch_multinomial as tm


@pytest.mark.parametrize("function", [tm.multinomial, torch.ops.mylib.multinomial])
@pytest.mark.parametrize("shape", [(5,), (3, 5), (0, 5)])
@pytest.mark.parametrize("replacement", [False, True])
def test_result_is_like_torchs(target, function, shape, replacement):
    weights = torch.ones(shape, device=target.device, requires_grad=True)
    samples = function(weights, 2, replacement)
    expected = torch.multinomial(weights, 2, replacement)
    for attribute in ("shape", "dtype", "device", "requires_grad"):
        assert getattr(samples, attribute) == getattr(expected, attribute)
    assert samples.is_contiguous()


@pytest.mark.parametrize("count", [np.int64(2), np.uint8(2), torch.tensor(2), torch.tensor([2])])
def test_forms_of_num_samples(count):
    weights = torch.rand(5)
    assert_same(tm.multinomial(weights, count, seed=0), tm.multinomial(weights, 2, seed=0))


def test_out(target):
    weights = inputs.weights("softmax", 3, 40).to(target.device)
    expected = tm.multinomial(weights, 4, seed=0)
    empty = target.tensor([], torch.int64)
    assert tm.multinomial(weights, 4, seed=0, out=empty) is empty
    assert_same(empty, expected)
    whole = torch.full((8, 3), -7, device=target.device)
    strided = whole[::2].t()
    torch.ops.mylib.multinomial(weights, 4, seed=0, out=strided)
    assert strided.stride() == (1, 6)
    assert_same(strided, expected)
    assert (whole[1::2] == -7).all()


@pytest.mark.parametrize("dim", [0, 1, 2, 3, -1, -3])
@pytest.mark.parametrize(("count", "replacement"), [(1, False), (3, False), (9, True)])
def test_dim(target, dim, count, replacement):
    weights = torch.rand(4, 10, 3, 45).to(target.device)[:, ::2, :, 5:].permute(2, 0, 3, 1)
    rows = weights.movedim(dim, -1)
    seeds = torch.randint(100, rows.shape[:-1]).to(target.device)
    for seed, flat_seed in ((5, 5), (seeds, seeds.flatten())):
        flat = tm.multinomial(rows.flatten(0, -2), count, replacement, seed=flat_seed)
        samples = tm.multinomial(weights, count, replacement, dim=dim, seed=seed)
        assert_same(samples, flat.view(*rows.shape[:-1], count).movedim(-1, dim))
        assert samples.is_contiguous()


def test_more_scattered_axes_than_the_kernels_take(target):
    weights = torch.rand([2] * 9).to(target.device).permute(*range(8, -1, -1))
    expected = tm.multinomial(weights.contiguous(), 2, dim=-1, seed=0)
    assert_same(tm.multinomial(weights, 2, dim=-1, seed=0), expected)


def test_subclasses_and_torch_function():
    seen = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            seen.append(function)
            return super().__torch_function__(function, types, arguments, options)

    weights = torch.rand(2, 6)
    samples = tm.multinomial(weights.as_subclass(Logged), 2, seed=0)
    assert torch.ops.mylib.multinomial.default in seen
    assert type(samples) is Logged
    assert samples.tolist() == tm.multinomial(torch.nn.Parameter(weights), 2, seed=0).tolist()


def test_modes_change_nothing(device):
    weights = inputs.weights("softmax", 4, 3000).to(device)

    def samples():
        return (
            tm.multinomial(weights, 30, seed=0),
            tm.multinomial(weights, 30, True, seed=0),
            tm.AliasTable(weights).sample(30, seed=0),
            *tm.sample_logits(weights.log(), top_p=0.9, return_logprobs=True, seed=0),
        )

    expected = samples()
    for mode in (torch.inference_mode(), torch.autocast(device.type), torch.device("meta")):
        with mode:
            assert_same(samples(), expected, mode)
    torch.use_deterministic_algorithms(True)
    try:
        assert_same(samples(), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def test_no_hidden_copy_or_chain_of_operators():
    logits = torch.randn(4, 7, 3000, dtype=torch.bfloat16).abs()
    last, scattered = logits[:, -1], logits[:, :5]
    with torch.profiler.profile(acc_events=True) as profile:
        tm.multinomial(last, 3)
        tm.multinomial(scattered, 3, True, dim=-1)
        tm.sample_logits(last, top_p=0.9)
    names = {event.name for event in profile.events() if "::" in event.name}
    assert names == {"mylib::multinomial", "mylib::sample_logits"}
