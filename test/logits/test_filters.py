"""The mask, the order and the ties, as filtered_log_softmax shows them."""

import itertools

import inputs
import numpy as np
import oracle
import pytest
import torch
from expecttest import assert_expected_inline
from targets import assert_same, error_of

import torch_multinomial as tm

# The documented distance from the top-p boundary within which a token may fall on either side.
TOP_P_TOLERANCE = 1e-5


def assert_is_oracles(row, logprobs, **settings):
    logits = row.cpu().double().numpy()
    top_p = settings.get("top_p", 1)
    margin = TOP_P_TOLERANCE * (top_p < 1)
    least, most = (
        oracle.kept_tokens(logits, **settings | {"top_p": top_p + side})
        for side in (-margin, margin)
    )
    exact = (row.cpu().double() - logits.max()) / (settings.get("temperature") or 1)
    kept = logprobs.cpu() > -torch.inf
    # A log-probability below float32's range cannot show that its token was kept.
    assert (kept.numpy() >= least & (exact > -3e38).numpy()).all()
    assert (kept.numpy() <= most).all()
    expected = exact.masked_fill(~kept, -torch.inf).log_softmax(0).float()
    torch.testing.assert_close(logprobs.cpu(), expected, rtol=3e-7, atol=2e-6)


@pytest.mark.parametrize("case", range(250))
def test_random_filters_against_oracle_and_cpu(target, case):
    logits, settings = inputs.filtered_logits(case)
    logits = logits.to(target.device)
    expected = target.on_cpu(tm.filtered_log_softmax, logits, **settings)
    for row in range(2):
        assert_is_oracles(logits[row], expected[row], **settings)
    for route in target.routes(max_blocks=case % 2 * 3):
        assert_same(tm.filtered_log_softmax(logits, **settings), expected, route)
    tokens, logprobs = tm.sample_logits(logits, num_samples=3, return_logprobs=True, **settings)
    assert_same(logprobs, expected.gather(1, tokens.cpu()))


@pytest.mark.parametrize("ties", ["keep", "first"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_order_on_real_logits(device, real_logits, ties, dtype):
    logits = (real_logits - real_logits.mean(-1, True)).to(device, dtype)
    outcomes = set()
    for order in itertools.permutations(oracle.ORDER):
        settings = {
            "temperature": 1.6,
            "top_k": 50,
            "top_p": 0.8,
            "min_p": 0.05,
            "order": order,
            "ties": ties,
        }
        logprobs = tm.filtered_log_softmax(logits, **settings)
        outcomes.add(str(logprobs.isfinite().sum(-1).tolist()))
        for row in (3, 7):
            assert_is_oracles(logits[row], logprobs[row], **settings)
    assert len(outcomes) > 5


def test_a_pattern_that_misleads_the_cpus_sample():
    """Whatever a sample of the row misses, the search must still end at the same threshold."""
    for seed, heavy in itertools.product(range(5), (30, 300, 3000)):
        logits = inputs.logits("flat", 1, 70_000, seed=seed)[0]
        logits[torch.randperm(70_000)[:heavy]] += 6
        for settings in ({"top_p": 0.03}, {"top_p": 0.3}, {"top_p": 0.6, "top_k": 60_000}):
            assert_is_oracles(logits, tm.filtered_log_softmax(logits, **settings), **settings)


def test_first_of_equal_logits_counts_as_larger(target):
    logits = target.tensor([3, 9.5, 9.5, 1], torch.bfloat16)
    assert tm.sample_logits(logits, top_k=1, ties="first", num_samples=50).unique().tolist() == [1]
    assert tm.sample_logits(logits, top_k=1, num_samples=50).unique().tolist() == [1, 2]
    assert tm.filtered_log_softmax(logits, min_p=1, ties="first").isfinite().sum() == 2
    equal = torch.zeros(9000, device=target.device)
    kept = tm.filtered_log_softmax(equal, top_k=5000, top_p=0.5, ties="first").isfinite()
    assert kept.nonzero()[:, 0].tolist() == list(range(2500))


def all_results(logits, **filters):
    tokens = torch.zeros(logits.shape[:-1], dtype=torch.int64, device=logits.device)
    return (
        *tm.sample_logits(logits, return_logprobs=True, seed=1, **filters),
        tm.sample_logits(
            logits, replacement=False, num_samples=3, on_shortfall="pad", seed=1, **filters
        ),
        tm.filtered_log_softmax(logits, **filters),
        *tm.token_logprobs(logits, tokens, top_n=3, **filters),
        *tm.verify_draft(logits, tokens[:, 1:], seed=1, **filters),
    )


@pytest.mark.parametrize("case", range(24))
def test_a_mask_equals_filling_whatever_lies_under_it(target, case):
    logits, settings = inputs.filtered_logits(case, 4, lengths=(5, 100, 1030, 5000))
    logits = logits.view(2, 2, -1).to(target.device)
    allowed = torch.rand(logits.shape[case % 3 :]).to(target.device) < [0.01, 0.5][case % 2]
    allowed[..., 1] = True
    logits[..., 1] = 0
    expected = all_results(logits.masked_fill(~allowed, -torch.inf), **settings)
    junk = logits.masked_fill(~allowed, [torch.nan, torch.inf, 99][case % 3])
    strided = torch.stack([allowed, ~allowed], -1)[..., 0]
    for mask in (allowed, inputs.packed(allowed), strided):
        assert_same(all_results(junk, mask=mask, **settings), expected)


def test_a_real_grammars_mask(target, language_model, real_logits):
    import xgrammar

    information = xgrammar.TokenizerInfo.from_huggingface(language_model[1])
    matcher = xgrammar.GrammarMatcher(
        xgrammar.GrammarCompiler(information).compile_regex("[0-9]{1,4}")
    )
    words = xgrammar.allocate_token_bitmask(1, information.vocab_size)
    matcher.fill_next_token_bitmask(words)
    filled = real_logits[-1:].clone()
    xgrammar.apply_token_bitmask_inplace(filled, words)
    logits, mask = real_logits[-1:].to(target.device), words.to(target.device)
    logprobs = tm.filtered_log_softmax(logits, mask=mask, top_p=0.9)
    assert_is_oracles(filled[0], logprobs[0], top_p=0.9)
    assert language_model[1].decode(tm.sample_logits(logits, mask=mask)).isdecimal()


def test_bad_rows(target):
    logits = inputs.logits("peaked", 4, 3000).to(target.device)
    expected = tm.filtered_log_softmax(logits)
    logits[1, 7] = torch.nan
    mask = target.tensor([[1], [1], [0], [1]], torch.bool)
    expected[1:3] = np.nan
    assert_same(tm.filtered_log_softmax(logits, mask=mask, on_invalid="mask"), expected)
    assert "row 1, index 7 holds nan" in error_of(
        tm.filtered_log_softmax, logits, on_invalid="raise"
    )
    message = error_of(tm.filtered_log_softmax, logits[2:], mask=mask[2:], on_invalid="raise")
    assert "row 0 has no token to draw" in message


def test_bad_filters():
    messages = [
        error_of(tm.filtered_log_softmax, torch.zeros(2, 70), **options)
        for options in (
            {"mask": torch.ones(2, 4, dtype=torch.int32)},
            {"mask": torch.ones(3, 3, dtype=torch.int32)},
            {"mask": torch.ones(71, dtype=torch.bool)},
            {"mask": torch.ones(0, dtype=torch.bool)},
            {"mask": torch.ones(70)},
            {"order": ("top_k", "top_p")},
            {"order": ("temperature", "top_k", "top_k", "min_p")},
            {"order": "top_k"},
            {"ties": "last"},
        )
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: a mask for 70 tokens needs 1 to 3 int32 words per row, but has shape [2, 4]; for a mask with 1 for each allowed token, pass mask.bool()
RuntimeError: mask must broadcast to shape [2, 3], but has shape [3, 3]
RuntimeError: a mask for 70 tokens needs 1 to 70 bools per row, but has shape [71]
RuntimeError: a mask for 70 tokens needs 1 to 70 bools per row, but has shape [0]
RuntimeError: mask must be bool, or int32 with one bit per token, but got Float; for a mask with 1 for each allowed token, pass mask.bool(), and for one of 0 and -inf, mask == 0
RuntimeError: order must be a permutation of temperature,top_k,top_p,min_p, but got top_k,top_p
RuntimeError: order must be a permutation of temperature,top_k,top_p,min_p, but got temperature,top_k,top_k,min_p
TypeError: order must be a tuple or list of names, but got 'top_k'
RuntimeError: ties must be "keep" or "first", but got "last\"""",
    )


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_a_mask_of_ones_is_told_to_become_bool(dtype):
    message = error_of(tm.sample_logits, torch.zeros(3), mask=torch.tensor([1, 0, 1], dtype=dtype))
    assert message.endswith("pass mask.bool()") and "== 0" not in message
