import inputs
import pytest
import torch
from expecttest import assert_expected_inline
from targets import assert_same, error_of

import torch_multinomial as tm


def assert_agrees_with_the_whole_distribution(logits, tokens, scores, **settings):
    """test_filters.py ties that distribution to the oracle."""
    whole = tm.filtered_log_softmax(logits, **settings)
    # The lowest logit may be kept, though its log-probability overflows.
    kept = logits.double().masked_fill(
        whole.isinf() & (logits > torch.finfo(logits.dtype).min), -torch.inf
    )
    assert_same(scores.logprobs, whole.gather(1, tokens))
    own = logits.double().gather(1, tokens)
    is_sure = whole.gather(1, tokens).isfinite() | (own > torch.finfo(logits.dtype).min)
    ranks = 1 + (kept[:, None] > own[..., None]).sum(-1)
    assert_same(scores.ranks[is_sure], ranks[is_sure])
    entropy = torch.special.entr(whole.double().log_softmax(-1).exp()).sum(-1)
    torch.testing.assert_close(scores.entropy, entropy.float(), rtol=1e-6, atol=2e-6)
    best = kept.sort(stable=True, descending=True).indices[:, : scores.top_tokens.size(1)]
    shown = whole.gather(1, best)
    width = best.size(1)
    assert_same(scores.top_logprobs[:, :width], shown)
    assert_same(scores.top_tokens[:, :width][shown.isfinite()], best[shown.isfinite()])
    assert (scores.top_tokens[:, width:] == -1).all() and scores.top_logprobs[
        :, width:
    ].isinf().all()


@pytest.mark.parametrize("case", range(70))
def test_random_call_against_the_distribution_and_cpu(target, case):
    logits, settings = inputs.filtered_logits(case, lengths=(1, 5, 700, 2500, 9000, 20_000))
    tokens = torch.cat([torch.randint(logits.size(1), (2, 2)), logits.argmax(1, True)], 1)
    options = settings | {"top_n": [0, 1, 5, 500][case % 4]}
    expected = target.on_cpu(tm.token_logprobs, logits, tokens, **options)
    if target.name == "cpu":
        assert_agrees_with_the_whole_distribution(logits, tokens, expected, **settings)
    logits, tokens = logits.to(target.device), tokens.to(target.device)
    for route in target.routes():
        assert_same(tm.token_logprobs(logits, tokens, **options), expected, route)


@pytest.mark.parametrize("top_n", [1, 5, 20, 21])
@pytest.mark.parametrize("settings", [{}, {"top_k": 7, "ties": "first"}], ids=str)
def test_best_tokens_of_rows_with_many_tiles(gpu, top_n, settings):
    logits = torch.cat([inputs.logits(kind, 1, 40_001) for kind in inputs.LOGIT_KINDS])
    logits[0, :-3], logits[1, 39_000] = -torch.inf, torch.nan
    tokens = torch.full((len(logits),), 40_000)
    settings = settings | {"top_n": top_n, "on_invalid": "mask"}
    assert_same(
        tm.token_logprobs(logits.to(gpu.device), tokens.to(gpu.device), **settings),
        gpu.on_cpu(tm.token_logprobs, logits, tokens, **settings),
    )


@pytest.mark.parametrize("count", [0, 8, 9, 40, 600])
def test_many_tokens_in_rows_of_which_only_some_are_filtered(gpu, count):
    logits = inputs.logits("peaked", 4, 6000)
    tokens = torch.randint(-1, 6000, (4, count))
    settings = {"temperature": torch.tensor([1, 0, 2, 0.5]), "top_k": torch.tensor([0, 0, 70, 0])}
    expected = gpu.on_cpu(tm.token_logprobs, logits, tokens, top_n=2, **settings)
    logits, tokens = logits.to(gpu.device), tokens.to(gpu.device)
    settings = {name: values.to(gpu.device) for name, values in settings.items()}
    for route in gpu.routes():
        assert_same(tm.token_logprobs(logits, tokens, top_n=2, **settings), expected, route)


def test_raw_values_of_real_logits(device, real_logits):
    tokens = real_logits.topk(30).indices[:, -1]
    scores = tm.token_logprobs(real_logits.to(device), tokens.to(device).int(), top_n=5)
    exact = real_logits.double().log_softmax(-1)
    expected = (
        exact.gather(1, tokens[:, None])[:, 0].float(),
        1 + (real_logits > real_logits.gather(1, tokens[:, None])).sum(-1),
        torch.special.entr(exact.exp()).sum(-1).float(),
        *exact.float().topk(5)[::-1],
    )
    torch.testing.assert_close(tuple(scores), expected, rtol=1e-6, atol=1e-6, check_device=False)


def test_ties_padding_and_removed_tokens(target):
    logits = target.tensor([1, 7, 7, -torch.inf, 3, 7])
    tokens = target.tensor([5, 4, 0, 3, -1], torch.int64)
    scores = tm.token_logprobs(logits, tokens, top_n=7, top_k=4)
    assert scores.ranks.tolist() == [1, 4, 5, 5, -1]
    assert str(scores.logprobs[2:].tolist()) == "[-inf, -inf, nan]"
    assert scores.top_tokens.tolist() == [1, 2, 5, 4, -1, -1, -1]
    assert scores.top_logprobs[4:].tolist() == [-torch.inf] * 3
    assert tm.token_logprobs(logits, tokens[0], top_k=2, ties="first").ranks.item() == 1


def test_bad_rows_and_arguments(target):
    logits = inputs.logits("peaked", 4, 3000).to(target.device)
    tokens = target.tensor([5, 5, 5, 5], torch.int64)
    expected = tm.token_logprobs(logits, tokens, top_n=2)
    tokens[1], tokens[2], logits[3, 0] = 3000, -2, torch.inf
    for part in expected:
        part[1:] = torch.nan if part.is_floating_point() else -1
    assert_same(tm.token_logprobs(logits, tokens, top_n=2, on_invalid="mask"), expected)
    messages = [
        error_of(tm.token_logprobs, logits[row:], tokens[row:], on_invalid="raise")
        for row in (0, 2, 3)
    ]
    messages += [
        error_of(tm.token_logprobs, logits, tokens[:3]),
        error_of(tm.token_logprobs, logits, tokens.float()),
        error_of(tm.token_logprobs, logits, tokens, top_n=-1),
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: invalid token (it is neither -1 nor in the vocabulary): row 1, index 0 holds 3000, in a vocabulary of 3000. Pad with -1
RuntimeError: invalid token (it is neither -1 nor in the vocabulary): row 0, index 0 holds -2, in a vocabulary of 3000. Pad with -1
RuntimeError: invalid logits (a logit is NaN or +inf): row 0, index 0 holds inf. Only -inf removes a token, so look for an overflow where the logits are made
RuntimeError: tokens must have one entry per row (shape [4]), or one more axis for several tokens per row, but has shape [3]
RuntimeError: tokens must hold integers, but got Float; convert it with .long()
RuntimeError: top_n must be at least 0, but got -1""",
    )
