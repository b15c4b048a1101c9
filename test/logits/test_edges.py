"""Logits at the ends of their range, padded vocabularies, and logits that require grad."""

import inputs
import numpy as np
import oracle
import pytest
import torch
from targets import DTYPES, assert_same, error_of

import torch_multinomial as tm

VLLM = ("temperature", "min_p", "top_k", "top_p")


def kept(logits, **options):
    nothing = torch.zeros(0, dtype=torch.int64, device=logits.device)
    tokens = tm.token_logprobs(logits, nothing, top_n=len(logits), **options).top_tokens
    return sorted(tokens[tokens >= 0].tolist())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [3, 300, 5000])
@pytest.mark.parametrize("ties", ["keep", "first"])
def test_a_threshold_at_the_largest_value(target, dtype, length, ties):
    logits = target.tensor([0, torch.inf] + [1] * (length - 2), dtype).nan_to_num()
    for options in ({"min_p": 0.05, "order": VLLM}, {"top_k": 1}):
        assert kept(logits, top_p=0.9, ties=ties, **options) == [1]
        assert tm.sample_logits(logits, top_p=0.9, ties=ties, **options).item() == 1


@pytest.mark.parametrize("length", [128, 2048, 2049, 9000])
def test_top_p_among_the_ties_that_top_k_cut(target, length):
    logits = torch.ones(length, device=target.device)
    logits[:40] = 1 + 2**-23
    assert kept(logits, top_k=100, top_p=0.505, ties="first") == list(range(51))


@pytest.mark.parametrize(
    ("top", "unit"), [(1.0, 2.0**-53), (-3.0, 2.0**-51), (0.0, 5e-324), (1.7e308, 4e307)]
)
@pytest.mark.parametrize("min_p", [0.2, 0.3, 0.05, 1e-3])
def test_min_p_among_gaps_as_small_or_as_large_as_the_temperature(target, top, unit, min_p):
    logits = target.tensor(
        [2 * (top / 2 - step * (unit / 2)) if unit > 1 else top - step * unit for step in range(9)],
        torch.float64,
    )
    count = int(-np.log(min_p)) + 1
    assert kept(logits, temperature=unit, min_p=min_p) == list(range(count))
    assert oracle.kept_tokens(logits.cpu().numpy(), unit, min_p=min_p).sum() == count


@pytest.mark.parametrize("length", [2, 70, 3000])
@pytest.mark.parametrize("first", [0.0, -0.0])
def test_the_only_tokens_log_probability_is_plus_zero(target, length, first):
    logits = target.tensor([first] + [-first] * (length - 1))
    scores = tm.token_logprobs(logits, logits[0].long(), top_n=1, temperature=0)
    for zero in (
        tm.sample_logits(logits, temperature=0, return_logprobs=True)[1],
        tm.filtered_log_softmax(logits, temperature=0)[0],
        scores.logprobs,
        scores.top_logprobs,
        scores.entropy,
    ):
        assert str(zero.item()) == "0.0"


@pytest.mark.parametrize(("length", "width"), [(160, 128), (40, 2), (3000, 1024), (6000, 2016)])
def test_a_mask_may_be_narrower_than_the_logits(target, length, width):
    logits = inputs.logits("peaked", 3, length).to(target.device)
    allowed = (torch.rand(3, width) < 0.7).index_fill(1, torch.tensor(0), True).to(target.device)
    whole = torch.nn.functional.pad(allowed, (0, length - width))
    logits[:, -1] = torch.nan

    def results(mask):
        options = {"mask": mask, "top_p": 0.9, "on_invalid": "raise"}
        return (
            tm.sample_logits(logits, seed=1, **options),
            tm.sample_logits(logits, seed=1, method="race", **options),
            tm.filtered_log_softmax(logits, **options),
            *tm.token_logprobs(logits, logits.argmax(1) * 0, top_n=2, **options),
            *tm.verify_draft(logits[None], logits[None, 1:, 0].long() * 0, seed=1, **options),
        )

    expected = results(whole)
    assert_same(results(allowed), expected)
    assert_same(results(inputs.packed(whole)[:, : -(-width // 32)]), expected)


@pytest.mark.parametrize(("length", "width"), [(160, 128), (3000, 1000), (3000, 1500)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_draft_probs_may_be_narrower_than_the_logits(target, length, width, dtype):
    logits = inputs.logits("flat", 24, length).view(8, 3, -1).to(target.device)
    probs = inputs.weights("zipf", 16, width, dtype).view(8, 2, -1).to(target.device)
    drafts = probs.argmax(-1)
    whole = torch.nn.functional.pad(probs, (0, length - width))
    tokens, _ = expected = tm.verify_draft(logits, drafts, whole, seed=1)
    assert tokens.max() >= width
    assert_same(tm.verify_draft(logits, drafts, probs, seed=1), expected)
    drafts[1, 0] = width
    message = error_of(tm.verify_draft, logits, drafts, probs, on_invalid="raise")
    assert f"probability 0 in draft_probs): row 1, index 0 holds {width}" in message
