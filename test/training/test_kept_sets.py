"""kept_tokens, and the `kept` of the two scoring functions."""

import random

import inputs
import pytest
import torch
from targets import assert_same, error_of

import torch_multinomial as tm


@pytest.mark.parametrize("case", range(50))
def test_kept_tokens_are_those_that_are_drawn_from(target, case):
    logits, settings = inputs.filtered_logits(case, 3, (1, 5, 33, 128, 700, 2500, 9000))
    is_kept = target.on_cpu(tm.filtered_log_softmax, logits, **settings) > -torch.inf
    sizes = is_kept.sum(1)
    room = max(1, sizes.max().item() + random.Random(case).choice([-1, 0, 0, 7]))
    best_first = logits.double().where(is_kept, -torch.inf).sort(descending=True, stable=True)
    expected = best_first.indices.where(best_first.values > -torch.inf, -1)
    expected = torch.nn.functional.pad(expected, (0, 7), value=-1)[:, :room]
    expected[sizes > room] = -1
    for route in target.routes():
        found = tm.kept_tokens(logits.to(target.device), room, on_invalid="mask", **settings)
        assert_same(found, expected, route)


@pytest.mark.parametrize("length", [9, 5000])
def test_a_set_is_never_cut_short(target, length):
    logits = target.tensor([[3, 2] + [1] * (length - 2), [3] * length])
    message = error_of(tm.kept_tokens, logits, 2, top_k=2, on_invalid="raise")
    assert "more than max_kept tokens are kept): row 1 keeps more than 2" in message
    assert tm.kept_tokens(logits, 2, top_k=2, ties="first").tolist() == [[0, 1], [0, 1]]
    assert "max_kept must be at least 1, but got 0" in error_of(tm.kept_tokens, logits, 0)
    logits[0, 4] = torch.nan
    assert "row 0, index 4 holds nan" in error_of(tm.kept_tokens, logits, 2, on_invalid="raise")


@pytest.mark.parametrize("form", inputs.KEPT_FORMS)
def test_a_replay_scores_as_the_rollout_did_bit_for_bit(target, form):
    logits = inputs.logits("peaked", 6, 3000).view(2, 3, -1).to(target.device)
    filters = {"temperature": 0.8, "top_p": 0.9}
    tokens, logprobs = tm.sample_logits(logits, return_logprobs=True, **filters)
    kept = tm.kept_tokens(logits, 1000, **filters)
    is_kept = torch.zeros(2, 3, 3001, dtype=torch.bool).scatter(2, kept.cpu() + 1, True)[..., 1:]
    kept = inputs.kept_sets(is_kept, form, target.device)
    scores = tm.log_prob_and_entropy(logits, tokens, kept=kept, temperature=0.8)
    assert_same(scores, (logprobs, tm.log_prob_and_entropy(logits, tokens, **filters).entropy))
    allowed = torch.rand(2, 1, 2990) < 0.7
    both = is_kept & torch.nn.functional.pad(allowed, (0, 10))
    assert_same(
        tm.log_prob_and_entropy(
            logits, tokens, kept=kept, mask=allowed.to(target.device), on_invalid="mask"
        ),
        tm.log_prob_and_entropy(logits, tokens, mask=both.to(target.device), on_invalid="mask"),
    )


def from_logits(logits, tokens, **options):
    return tm.log_prob_and_entropy(logits, tokens, **options)


def from_states(logits, tokens, **options):
    identity = torch.eye(logits.size(-1), device=logits.device)
    return tm.linear_log_prob_and_entropy(logits, identity, tokens, **options)


@pytest.fixture(params=[from_logits, from_states])
def score(request):
    return request.param


def test_a_set_of_one_and_a_token_outside_its_set(target, score):
    logits = torch.randn(3, 200, device=target.device, requires_grad=True)
    kept = target.tensor([[9, -1], [3, 4], [-1, 7]], torch.int32)
    logprobs, entropy = score(logits, target.tensor([9, 5, 199], torch.long), kept=kept)
    assert logprobs.tolist() == [0, -torch.inf, -torch.inf]
    assert entropy[0] == entropy[2] == 0 < entropy[1]
    (gradient,) = torch.autograd.grad((logprobs, entropy), logits, [torch.ones_like(entropy)] * 2)
    assert gradient.isfinite().all() and gradient.nonzero().tolist() == [[1, 3], [1, 4]]


@pytest.mark.parametrize(
    ("kept", "message"),
    [
        ([[0, 1], [2, 200]], "row 1, index 1 holds 200, in a vocabulary of 200"),
        ([[0, 1], [-2, 1]], "row 1, index 0 holds -2, in a vocabulary of 200"),
        ([[0, 1], [7, 7]], "an id is repeated): row 1, index 1 holds 7 again"),
        ([[0, 1], [-1, -1]], "row 1 has no token to draw"),
        (([0, 1, 5, 6, 5], [0, 2, 5]), "row 1, index 2 holds 5 again"),
        (([0, 1, 5], [0, 2, 4]), "offsets[2] is 4, and there are 3 id(s)"),
        (([0, 1, 5, 6], [0, 2, 3]), "offsets[2] is 3, and there are 4 id(s)"),
    ],
)
def test_a_bad_set(target, score, kept, message):
    logits = torch.randn(2, 200, device=target.device, requires_grad=True)
    tokens, is_pair = target.tensor([1, 0], torch.long), isinstance(kept, tuple)
    kept = (
        tuple(target.tensor(one, torch.long) for one in kept)
        if is_pair
        else target.tensor(kept, torch.long)
    )
    assert message in error_of(score, logits, tokens, kept=kept, on_invalid="raise")
    logprobs, entropy = score(logits, tokens, kept=kept, on_invalid="mask")
    torch.testing.assert_close(logprobs[0], logits[0, :2].log_softmax(0)[1])
    assert logprobs[1].isnan() and entropy[1].isnan()
    (gradient,) = torch.autograd.grad(logprobs, logits, torch.ones_like(logprobs))
    assert gradient.nonzero().tolist() == [[0, 0], [0, 1]]


def test_sets_of_the_wrong_form(target, score):
    logits, tokens = torch.zeros(3, 9, device=target.device), target.tensor([0] * 3, torch.long)
    ids = torch.arange(4, device=target.device)
    for kept, message in [
        (ids, "kept must have a set for each row (shape [3])"),
        (ids[:3, None].float(), "kept must hold integers"),
        (ids[:3, None].byte(), "kept must be int32 or int64, but got Byte"),
        ([[0], [1], [2]], "kept must be a tensor or a pair (ids, offsets), but has 3 parts"),
        ((ids, [0, 1, 2, 4]), "the offsets of kept must be a torch.Tensor, but got list"),
        ((ids, ids[:3]), "must be one more than the 3 row(s), but there are 3"),
        ((ids[None], ids), "the ids of kept must be one-dimensional"),
        ((ids, ids + 1), "offsets[0] is 1"),
        ((ids, ids.new_tensor([0, 3, 2, 4])), "offsets[2] is 2"),
        ((ids, ids.new_tensor([0, -(2**62), 2**62, 4])), "offsets[1] is -4611686018427387904"),
    ]:
        assert message in error_of(score, logits, tokens, kept=kept, on_invalid="raise")


@pytest.mark.parametrize("form", ["padded", "csr"])
def test_compiled_and_mapped(form):
    def loss(logits, kept):
        return sum(tm.log_prob_and_entropy(logits, tokens, kept=kept)).sum()

    logits, tokens = torch.randn(3, 50, requires_grad=True), torch.zeros(3, dtype=torch.long)
    kept = inputs.kept_sets((torch.rand(3, 50) < 0.2).index_fill(1, tokens, True), form)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager", dynamic=True)
    expected = torch.autograd.grad(loss(logits, kept), logits)
    assert_same(torch.autograd.grad(compiled(logits, kept), logits), expected)
    mapped = torch.vmap(torch.func.grad(loss), (0, None))(logits.expand(2, -1, -1), kept)
    torch.testing.assert_close(mapped[1], expected[0])
    recorded = torch.compile(tm.kept_tokens, fullgraph=True, backend="aot_eager")(
        logits, 9, top_k=4
    )
    assert_same(recorded, tm.kept_tokens(logits, 9, top_k=4))
