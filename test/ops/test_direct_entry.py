"""The direct entry gives what torch.ops gives, and takes every kind of argument."""

import pytest
import torch
from targets import assert_same
from torch.overrides import BaseTorchFunctionMode

import torch_multinomial as tm
from torch_multinomial._calls import operators as _operators

ROWS = torch.arange(24.0).view(3, 8).sin() + 1
EACH = torch.tensor([2, 1, 3])
SEEDS = {"seed": EACH, "offset": 5, "on_invalid": "mask"}
FILTERS = {
    "temperature": 2,
    "top_k": EACH + 3,
    "top_p": 0.8,
    "min_p": None,
    "mask": ROWS > 0.2,
    "order": ("top_p", "min_p", "temperature", "top_k"),
    "ties": "first",
}
CALLS = {
    "multinomial": lambda: tm.multinomial(ROWS.T, 9, dim=0, on_shortfall="pad", **SEEDS),
    "a generator": lambda: tm.multinomial(
        ROWS, 9, True, generator=torch.Generator().manual_seed(1)
    ),
    "sample_logits": lambda: tm.sample_logits(
        ROWS,
        replacement=False,
        on_shortfall="fill",
        num_samples=7,
        return_logprobs=True,
        **FILTERS,
        **SEEDS,
    ),
    "filtered_log_softmax": lambda: tm.filtered_log_softmax(ROWS, **FILTERS),
    "kept_tokens": lambda: tm.kept_tokens(ROWS, ROWS.size(1), **FILTERS),
    "kept": lambda: tm.log_prob_and_entropy(ROWS, EACH, kept=EACH[:, None]),
    "token_logprobs": lambda: tm.token_logprobs(ROWS, EACH, top_n=2, **FILTERS),
    "log_prob_and_entropy": lambda: tm.log_prob_and_entropy(ROWS, EACH, ignore_index=1, **FILTERS),
    "verify_draft": lambda: tm.verify_draft(
        ROWS.expand(3, 3, 8), EACH.expand(3, 3)[:, 1:], **SEEDS
    ),
    "apply_penalties_": lambda: tm.apply_penalties_(ROWS.clone(), EACH[:, None], presence=EACH),
    "multinomial_counts": lambda: tm.multinomial_counts(ROWS, EACH, **SEEDS),
    "resample": lambda: tm.resample(ROWS, 9, method="stratified", log_weights=True, **SEEDS),
    "segment_multinomial": lambda: tm.segment_multinomial(ROWS[0], EACH.cumsum(0), 2, seed=1),
    "AliasTable": lambda: tm.AliasTable(ROWS).sample(9, seed=EACH),
    "SumTree": lambda: tm.SumTree(ROWS[0]).sample(9, method="stratified", seed=1),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_equals_the_operator_and_converts_nothing_in_python(name, monkeypatch):
    # Under a mode, each call goes to torch.ops.
    with BaseTorchFunctionMode():
        expected = CALLS[name]()
    monkeypatch.delattr(_operators, "_converted")
    assert_same(CALLS[name](), expected)
