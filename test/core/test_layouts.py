"""Any rank, strides, alignment and dtype give what a clean copy does. CI also runs it sanitized."""

import random

import pytest
import torch
from targets import DTYPES, assert_same

import torch_multinomial as tm


def scrambled(tensor, rng):
    """The same values in a buffer of their own, at random strides and alignment."""
    order = rng.sample(range(tensor.ndim), tensor.ndim)
    steps = [rng.choice([1, 1, 1, 2]) if tensor.ndim < 5 else 1 for _ in order]
    shape = [tensor.size(axis) * step for axis, step in zip(order, steps, strict=True)]
    offset = rng.choice([0, 0, 1, tensor.itemsize, 3 * tensor.itemsize])
    memory = bytearray(offset + torch.Size(shape).numel() * tensor.itemsize)
    view = torch.frombuffer(memory, dtype=tensor.dtype, offset=offset).view(shape)
    view = view[tuple(slice(None, None, step) for step in steps)]
    view = view.permute([order.index(axis) for axis in range(tensor.ndim)])
    # Through NumPy, whose copies take any alignment.
    as_integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.itemsize]
    view.view(as_integers).numpy()[...] = tensor.view(as_integers).numpy()
    return view


@pytest.mark.parametrize("case", range(150))
def test_random_layout_and_settings(case):
    rng = random.Random(case)
    torch.manual_seed(case)
    rank = rng.choice([0, 1, 1, 1, 2, 3, 8])
    batch = [rng.choice([1, 2, 3, 5, 19, 70][: 12 // (rank + 1) + 1]) for _ in range(rank)]
    length = rng.choice([1, 7, 24, 33, 129, 1000, 1025, 5000, 70_000])
    length = max(1, min(length, 400_000 // torch.Size(batch).numel()))
    values = (torch.randn(*batch, length) * rng.choice([0.01, 1, 3])).to(rng.choice(DTYPES))
    weights = values.abs() + (torch.arange(length) == 0)
    count = rng.choice([1, 2, 9, 300])
    tensors = {
        "seed": torch.randint(99, batch, dtype=rng.choice([torch.int32, torch.int64])),
        "temperature": torch.rand(batch, dtype=rng.choice(DTYPES)).mul(3).round(),
        "top_k": torch.randint(-1, rng.choice([2, 50, length + 1]), batch),
        "top_p": torch.rand(batch).mul(2).clamp(max=1),
        "min_p": torch.rand(batch).sub(0.8).relu(),
    }

    mask = (torch.rand(values.shape) < 0.8) | (torch.arange(length) == 0)
    tokens = torch.randint(length, (*batch, 2), dtype=rng.choice([torch.int32, torch.int64]))
    ptr = torch.randint(weights.numel() + 1, (9,)).sort().values
    picked = torch.randint(8, (5,), dtype=torch.int32)

    def decoded(lay_out, seed, **filters):
        logits, filters["mask"] = lay_out(values), lay_out(mask)
        twice = lay_out(values.reshape(-1, 1, length).repeat(1, 2, 1))
        drafts = lay_out(tokens.reshape(-1, 2)[:, :1]), lay_out(twice[:, 1:].abs() + 1)
        *scores, summary = torch.ops.mylib.log_prob_and_entropy(
            logits, lay_out(tokens), mask=filters["mask"], top_p_tensor=filters["top_p"]
        )
        saved = (lay_out(one) for one in (tokens, summary, scores[0].exp(), scores[1]))
        return (
            *scores,
            torch.ops.mylib.log_prob_and_entropy_backward(logits, *saved, mask=filters["mask"]),
            tm.sample_logits(logits, method="race", seed=seed, ties="first", **filters),
            tm.filtered_log_softmax(logits, **filters),
            tm.kept_tokens(logits, 60, **filters | {"on_invalid": "mask"}),
            torch.ops.mylib.kept_mask(logits, lay_out(tokens), on_invalid="mask"),
            *tm.token_logprobs(logits, lay_out(tokens), top_n=3, **filters),
            *torch.ops.mylib.penalties(logits, lay_out(tokens), frequency_tensor=filters["top_p"]),
            *tm.verify_draft(twice, *drafts, top_p=0.9, seed=seed.flatten()),
        )

    def from_one_row(lay_out):
        row = lay_out(weights.flatten())
        tree = tm.SumTree(row)
        tree.update(lay_out(tokens.flatten()), lay_out(tokens.flatten().to(row.dtype).clamp(1, 9)))
        return (
            tm.segment_multinomial(row, lay_out(ptr), count, segments=lay_out(picked), seed=1),
            tree[lay_out(tokens)],
            tree.sample(count, seed=1),
        )

    def results(lay_out):
        own = {name: lay_out(tensor) for name, tensor in tensors.items()}
        seed = own["seed"]
        J, q = tm.alias_setup(lay_out(weights.reshape(-1, length)))
        return (
            tm.multinomial(lay_out(weights), count, True, dim=-1, seed=seed),
            tm.multinomial(
                lay_out(weights.movedim(-1, 0)), count, dim=0, seed=1, on_shortfall="pad"
            ),
            tm.alias_draw(lay_out(q), lay_out(J), count, seed=seed.flatten()),
            *tm.sample_logits(lay_out(values), num_samples=count, return_logprobs=True, **own),
            tm.multinomial_counts(lay_out(weights), lay_out(tensors["top_k"] + 1), seed=seed),
            tm.resample(lay_out(weights), count, seed=seed),
            tm.resample(lay_out(values), count, method="stratified", log_weights=True, seed=seed),
            *decoded(lay_out, **own),
            *from_one_row(lay_out),
        )

    assert_same(results(lambda tensor: scrambled(tensor, rng)), results(torch.Tensor.contiguous))


def test_misaligned_input_with_more_axes_than_the_kernels_take():
    memory = bytearray(b"\0" + torch.rand(256 * 4000).numpy().tobytes())
    weights = torch.frombuffer(memory, dtype=torch.float32, offset=1).view((2,) * 8 + (4000,))
    weights = weights.permute(*range(7, -1, -1), 8)
    expected = tm.multinomial(weights.contiguous(), 3, dim=-1, seed=0)
    assert_same(tm.multinomial(weights, 3, dim=-1, seed=0), expected)
