import inputs
import numpy as np
import oracle
import pytest
import torch
from expecttest import assert_expected_inline
from goodness_of_fit import assert_follows
from targets import DTYPES, assert_same, error_of

import torch_multinomial as tm

VERIFY = 5


def by_oracle(logits, drafts, probs, stream, **settings):
    """One sequence, in float64. Its tokens differ from ours about once in a million draws."""
    low, high = oracle.blocks(stream, VERIFY, np.arange(len(logits) + 1))
    for position, token in enumerate([*drafts, -1]):
        target = oracle.logit_distribution(logits[position], **settings)
        draft = np.zeros_like(target)
        if token >= 0 and probs is None:
            draft[token] = 1
        elif token >= 0:
            draft = probs[position].double().numpy() / probs[position].double().sum().item()
        if token < 0 or oracle.unit(low[1 + position]) * draft[token] >= target[token]:
            residual = np.maximum(target - draft, 0)
            last = oracle.with_replacement(residual, 1, (int(low[0]), int(high[0])))
            return [*drafts[:position], *last] + [-1] * (len(drafts) - position)


@pytest.mark.parametrize("case", range(50))
def test_random_call_against_oracle_and_cpu(target, case):
    steps = [0, 1, 3, 3][case % 4]
    logits, settings = inputs.filtered_logits(
        case, 3 * (steps + 1), lengths=(1, 5, 700, 2500, 5000)
    )
    logits = logits.view(3, steps + 1, -1)
    nearby = (
        tm.filtered_log_softmax(logits[:, :-1], **settings)
        + torch.randn(3, steps, logits.size(2)) / 2
    )
    probs = (nearby.softmax(-1) * 1000).to(DTYPES[case % 4])
    drafts = tm.multinomial(probs, 1, dim=-1)[..., 0]
    drafts[2, 1:] = -1
    probs = None if case % 3 == 0 else probs
    arguments = [
        part if part is None else part.to(target.device) for part in (logits, drafts, probs)
    ]
    tokens, accepted = tm.verify_draft(*arguments, seed=2, **settings)
    assert_same((tokens, accepted), target.on_cpu(tm.verify_draft, *arguments, seed=2, **settings))
    assert_same(accepted, (tokens >= 0).sum(1) - 1)
    for row in range(3):
        own = logits[row], drafts[row].tolist(), None if probs is None else probs[row]
        assert tokens[row].tolist() == by_oracle(*own, oracle.stream(2, 0, row), **settings)


@pytest.mark.parametrize("method", ["cdf", "race", "deterministic"])
def test_each_token_follows_the_target_when_the_draft_shares_the_seed(device, method):
    sequences = 700_000
    logits = torch.tensor(
        [[0, 1, -1, 0.5, -9], [1, 0, 0, -1, 0.2], [0, 0, 1, -9, 0.5]], device=device
    )
    guesses = (logits[:2] + torch.tensor([0.7, -0.4, 0.9, 0, 7], device=device)).expand(
        sequences, -1, -1
    )
    if method != "deterministic":
        # The first position has the verifier's own seed, offset and row.
        drafted = [
            tm.sample_logits(guesses[:, step], method=method, seed=4, offset=step)
            for step in (0, 1)
        ]
        drafts, probs = torch.stack(drafted, 1), guesses[:1].softmax(-1).expand_as(guesses)
    else:
        drafts, probs = torch.tensor([1, 0], device=device).expand(sequences, -1), None
    tokens, _ = tm.verify_draft(logits.expand(sequences, -1, -1), drafts, probs, top_k=4, seed=4)
    for position in range(3):
        reached = tokens[:, position][tokens[:, position] >= 0]
        assert_follows(reached, oracle.logit_distribution(logits[position], top_k=4), bias=0.05)


def test_greedy_on_real_logits_and_settings_of_both_shapes(target, real_logits):
    logits = real_logits[:8].view(2, 4, -1).to(target.device)
    best = logits.argmax(-1)
    drafts = best[:, :3].clone()
    drafts[1, 1] += 1
    expected = best.clone()
    expected[1, 2:] = -1
    for temperature in (0, target.tensor([0, 0]), target.tensor([[0] * 4] * 2)):
        tokens, accepted = tm.verify_draft(logits, drafts, temperature=temperature)
        assert_same((tokens, accepted), (expected, torch.tensor([3, 1])))


@pytest.mark.parametrize("scale", [1, 1e305, 2.0**-1070])
def test_a_draft_equal_to_the_target_is_accepted_at_any_scale(target, scale):
    probs = target.tensor([1, 2, 1, 4], torch.float64).expand(20, 40, -1)
    logits = probs[:, :1].log().expand(20, 41, -1)
    drafts = torch.randint(4, (20, 40)).to(target.device)
    assert tm.verify_draft(logits, drafts, probs * scale, seed=0)[1].tolist() == [40] * 20


def test_a_sequence_with_its_own_seed_ignores_its_batch(target):
    logits = inputs.logits("flat", 9, 50).view(3, 3, 50).to(target.device)
    drafts = target.tensor([[1, 2]] * 3, torch.int32)
    seeds = target.tensor([5, 6, 7], torch.int64)
    batch = tm.verify_draft(logits, drafts, seed=seeds, offset=seeds + 1)[0]
    assert_same(batch[2:], tm.verify_draft(logits[2:], drafts[2:], seed=7, offset=8)[0])


def test_bad_rows_and_arguments(target):
    logits = torch.zeros(6, 3, 4, device=target.device)
    probs = torch.ones(6, 2, 4, device=target.device)
    drafts = target.tensor([[0, 1]] * 6, torch.int64)
    # Row 0 is bad only past its draft's end. The others are bad after a sure rejection.
    drafts[0] = target.tensor([-1, 99])
    logits[0, 1:], probs[0] = torch.nan, -1
    logits[1:, 0, 0] = -torch.inf
    logits[1, 2, 3], probs[2, 1, 1], probs[3, 1, 2], drafts[4, 1], logits[5, 1] = (
        torch.nan,
        0,
        -0.1,
        4,
        -torch.inf,
    )
    tokens, accepted = tm.verify_draft(logits, drafts, probs, on_invalid="mask")
    assert accepted.tolist() == [0] + [-1] * 5
    assert (tokens >= 0).nonzero().tolist() == [[0, 0]]
    messages = [
        error_of(tm.verify_draft, logits[row:], drafts[row:], probs[row:], on_invalid="raise")
        for row in (0, 2, 3, 4, 5)
    ]
    messages += [
        error_of(tm.verify_draft, logits[0], drafts),
        error_of(tm.verify_draft, logits, drafts[:, :1]),
        error_of(tm.verify_draft, logits, drafts, probs.repeat(1, 1, 2)),
        error_of(tm.verify_draft, logits, drafts, seed=drafts),
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: invalid logits (a logit is NaN or +inf): row 5, index 3 holds nan. Only -inf removes a token, so look for an overflow where the logits are made
RuntimeError: invalid draft (a drafted token has probability 0 in draft_probs): row 0, index 1 holds 1, in a vocabulary of 4. Pass the probabilities that the draft was drawn from
RuntimeError: invalid multinomial distribution (encountering probability entry < 0): row 1, index 2 holds -0.1; probability tensor contains either `inf`, `nan` or element < 0. Clamp the weights at 0, or if they are logits, use sample_logits
RuntimeError: invalid token (it is neither -1 nor in the vocabulary): row 0, index 1 holds 4, in a vocabulary of 4. Pad with -1
RuntimeError: invalid logits (every logit is -inf): row 1 has no token to draw. Leave each row a finite logit that its mask allows
RuntimeError: logits must have shape [sequences, drafted tokens + 1, vocabulary], but have shape [3, 4]
RuntimeError: for logits of shape [6, 3, 4], draft_tokens must have shape [6, 2], but has shape [6, 1]
RuntimeError: for logits of shape [6, 3, 4], draft_probs must have shape [6, 2, 4] or a shorter last axis, but has shape [6, 2, 8]
RuntimeError: seed must be a scalar, or have one entry per row (shape [6]), but has shape [6, 2]""",
    )


def test_rows_of_three_levels_beside_a_shorter_draft(gpu):
    logits = inputs.logits("flat", 2, 2**20 + 5)[None]
    probs = torch.rand(1, 1, 2**20 + 1, dtype=torch.float64)
    arguments = logits, torch.tensor([[7]]), probs.index_fill(2, torch.tensor(7), 1e4)
    result = tm.verify_draft(*(one.to(gpu.device) for one in arguments), seed=0)
    assert_same(result, gpu.on_cpu(tm.verify_draft, *arguments, seed=0))
