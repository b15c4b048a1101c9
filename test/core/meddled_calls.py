"""Calls whose input changes between its reads. test_writers.py runs each in a process of its own."""

import ctypes
import itertools
import mmap
import sys

import torch
from targets import Target

import torch_multinomial as tm

OPTIONS = {"seed": 1, "on_invalid": "raise"}
# Each gives indices into its input, or -1 where it may pad.
CALLS = {
    "one": lambda row: tm.multinomial(row, 1, **OPTIONS),
    "few with": lambda row: tm.multinomial(row, 14, True, **OPTIONS),
    "many with": lambda row: tm.multinomial(row, len(row) // 2, True, **OPTIONS),
    "few without": lambda row: tm.multinomial(row, 2, **OPTIONS),
    "many without": lambda row: tm.multinomial(row, 300, **OPTIONS),
    "fill": lambda row: tm.multinomial(row, 40, on_shortfall="fill", **OPTIONS),
    "alias": lambda row: tm.alias_setup(row, on_invalid="raise")[0],
    "logits": lambda row: tm.sample_logits(row, num_samples=3, return_logprobs=True, **OPTIONS)[0],
    "greedy": lambda row: tm.sample_logits(row, temperature=0, **OPTIONS),
    "top_k": lambda row: tm.sample_logits(row, top_k=20, top_p=0.9, **OPTIONS),
    "large top_k": lambda row: tm.sample_logits(row, top_k=len(row) // 2, top_p=0.9, **OPTIONS),
    "top_p": lambda row: tm.sample_logits(row, top_p=0.9, return_logprobs=True, **OPTIONS)[0],
    "first ties": lambda row: tm.sample_logits(row, top_k=20, top_p=0.9, ties="first", **OPTIONS),
    "race": lambda row: tm.sample_logits(
        row, num_samples=9, replacement=False, top_p=0.9, on_shortfall="fill", **OPTIONS
    ),
    "log_softmax": lambda row: tm.filtered_log_softmax(row, top_p=0.9, on_invalid="raise").argmax(),
    "padded scores": lambda row: (
        tm.token_logprobs(row, torch.tensor(3), top_n=9, top_p=0.9, on_invalid="raise").top_tokens
    ),
    "gradient": lambda row: gradient_of(row.detach().requires_grad_()).argmax(),
    "padded draft": lambda row: tm.verify_draft(
        row.expand(1, 2, -1), torch.tensor([[3]]), row[None, None], top_p=0.9, **OPTIONS
    )[0],
    "padded kept": lambda row: tm.kept_tokens(row, 40, top_k=20, ties="first", on_invalid="raise"),
    "padded segments": lambda row: tm.segment_multinomial(row, segments_of(row), 9, **OPTIONS),
    "padded segments with": lambda row: tm.segment_multinomial(
        row, segments_of(row), 9, True, **OPTIONS
    ),
    "counts": lambda row: tm.multinomial_counts(row, len(row) - 1, **OPTIONS),
    "resample": lambda row: tm.resample(row, 9000, **OPTIONS),
    "resample logarithms": lambda row: tm.resample(row, 300, log_weights=True, **OPTIONS),
    "tree": lambda row: tm.SumTree(row, on_invalid="raise").sample(50, **OPTIONS),
}


def gradient_of(leaf):
    scores = tm.log_prob_and_entropy(leaf, torch.tensor(3), top_p=0.9, on_invalid="raise")
    return torch.autograd.grad(sum(scores), leaf)[0]


def segments_of(row):
    return torch.tensor([0, 9, 700, len(row)])


def changes(length, dtype):
    """Pairs of what a row holds, and what a writer makes of it."""
    usual = torch.rand(length, dtype=dtype)
    sparse = torch.zeros_like(usual)
    sparse[[3, length // 2, -2]] = 1
    for other in (usual * 1000, usual * 1e30, sparse, usual * 0, usual - 0.5, usual * torch.nan):
        yield usual, other
    yield sparse, usual
    yield usual * 1000, usual


def main(library, target, length, *names):
    meddler = ctypes.CDLL(library)
    meddler.start_meddling.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_long] * 2
    torch.set_num_threads(1)
    torch.manual_seed(0)
    is_emulated = target == "emulated"
    dtypes = [torch.float32] if is_emulated else [torch.float32, torch.float64]
    points = [2, 3, -2] if is_emulated else [*range(2, 10), -1, -2, -3]
    served = 0
    for name, dtype, when in itertools.product(names, dtypes, points):
        pages = mmap.mmap(-1, int(length) * dtype.itemsize)
        row = torch.frombuffer(pages, dtype=dtype)
        for before, after in changes(len(row), dtype):
            row.copy_(before)
            other = after.clone()
            with Target(target):
                meddler.start_meddling(row.data_ptr(), other.data_ptr(), row.nbytes, when)
                try:
                    indices = CALLS[name](row)
                except RuntimeError as error:
                    assert str(error).startswith("invalid"), error
                    continue
                finally:
                    has_struck = meddler.stop_meddling() >= abs(when)
            least = -1 if "pad" in name else 0
            assert least <= indices.min() and indices.max() < len(row), (name, dtype, when)
            served += has_struck
    print(served)


if __name__ == "__main__":
    main(*sys.argv[1:])
