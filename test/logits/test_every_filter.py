"""Every filter of the table, through every route. A route that drops one fails here."""

import inspect

import inputs
import numpy as np
import oracle
import pytest
import torch
from targets import assert_same
from torch.overrides import BaseTorchFunctionMode

import torch_multinomial as tm
from torch_multinomial._calls.operators import FILTERS

FUNCTIONS = [
    tm.sample_logits,
    tm.filtered_log_softmax,
    tm.token_logprobs,
    tm.verify_draft,
    tm.log_prob_and_entropy,
    tm.linear_log_prob_and_entropy,
    tm.kept_tokens,
]
ROWS = 16


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_function_takes_each_filter_and_has_it_off(function):
    parameters = inspect.signature(function).parameters
    assert {name: parameters[name].default for name in FILTERS} == FILTERS


def from_states(logits, tokens, **filters):
    """A head whose logits are exactly these."""
    hidden = torch.eye(len(logits), device=logits.device)
    return tm.linear_log_prob_and_entropy(hidden, logits.T, tokens, **filters)


def results(logits, **filters):
    """From each function on logits, by the row."""
    tokens, logprobs = tm.sample_logits(
        logits, num_samples=8, return_logprobs=True, seed=1, **filters
    )
    raced = tm.sample_logits(
        logits, replacement=False, on_shortfall="pad", num_samples=8, seed=1, **filters
    )
    scores = tm.token_logprobs(logits, tokens, top_n=2, **filters)
    verified = tm.verify_draft(logits[:, None], tokens[:, :0], seed=1, **filters).tokens
    trained = tm.log_prob_and_entropy(logits, tokens, **filters)
    drawn = torch.cat([tokens, verified, raced], 1)
    return (
        tm.filtered_log_softmax(logits, **filters),
        drawn,
        logprobs,
        scores.logprobs,
        trained.logprobs,
        scores.entropy,
        trained.entropy,
    )


@pytest.mark.parametrize("length", [12, 200, 5000])
@pytest.mark.parametrize("name", FILTERS)
def test_every_route(target, name, length):
    logits, value = inputs.logits("peaked", ROWS, length) / 3, inputs.STRONG_FILTERS[name]
    exact = np.stack([oracle.logit_distribution(row, **{name: value}) for row in logits])
    exact = torch.from_numpy(exact).log().float()
    assert (exact - logits.log_softmax(-1)).abs().amax(-1).min() > 0.1, "the setting is too mild"
    logits = logits.to(target.device)
    expected = whole, drawn, *others = results(logits, **{name: value})
    torch.testing.assert_close(whole.cpu(), exact)
    assert (whole.gather(1, drawn.clamp(min=0)).isfinite() | (drawn < 0)).all()
    assert not torch.equal(drawn[:, 8], results(logits)[1][:, 8])
    for logprobs in others[:3]:
        assert_same(logprobs, whole.gather(1, drawn[:, :8]))
    for entropy in others[3:]:
        torch.testing.assert_close(entropy.cpu(), torch.special.entr(exact.exp()).sum(-1))

    kept = tm.kept_tokens(logits, length, **{name: value})
    assert_same((kept >= 0).sum(1), whole.isfinite().sum(1))
    assert_same(from_states(logits, drawn[:, :8], **{name: value}).logprobs, others[0])

    per_row = torch.tensor([value] * ROWS, dtype=torch.float64 if type(value) is float else None)
    assert_same(results(logits, **{name: per_row.to(target.device)}), expected, "a tensor")
    # Under a mode, the direct entry hands each call to torch.ops.
    with BaseTorchFunctionMode():
        assert_same(results(logits, **{name: value}), expected, "torch.ops")
    mapped = torch.vmap(lambda own: results(own, **{name: value}))(logits[None])
    assert_same(tuple(one[0] for one in mapped), expected, "vmap")
    for route in target.routes():
        assert_same(results(logits[:2], **{name: value})[0], whole[:2], route)

    arriving = torch.zeros_like(exact).scatter_(1, exact.argmax(1, True), 1)
    wanted = (arriving - exact.exp()) / (value if name == "temperature" else 1)
    for score in (
        lambda own: tm.filtered_log_softmax(own, **{name: value}).gather(1, own.argmax(1, True)),
        lambda own: tm.token_logprobs(own, own.argmax(1), **{name: value}).logprobs,
        lambda own: tm.log_prob_and_entropy(own, own.argmax(1), **{name: value}).logprobs,
        lambda own: from_states(own, own.argmax(1), **{name: value}).logprobs,
    ):
        leaf = logits.clone().requires_grad_()
        torch.testing.assert_close(torch.autograd.grad(score(leaf).sum(), leaf)[0].cpu(), wanted)
        torch.testing.assert_close(
            torch.func.vjp(score, logits)[1](torch.ones_like(score(logits)))[0].cpu(), wanted
        )


@pytest.mark.parametrize("name", [name for name, off in FILTERS.items() if type(off) is float])
@pytest.mark.parametrize("score", [tm.log_prob_and_entropy, from_states])
def test_a_learnt_setting_gets_a_gradient_or_is_refused(name, score):
    logits = inputs.logits("peaked", 3, 50)
    setting = torch.tensor(inputs.STRONG_FILTERS[name], requires_grad=True)
    try:
        scores = score(logits, logits.argmax(1), **{name: setting})
    except RuntimeError as error:
        assert f"Pass {name}.detach()" in str(error)
    else:
        assert torch.autograd.grad(scores.logprobs.sum(), setting)[0] != 0


def test_the_order_of_the_first_release_is_still_complete():
    logits = inputs.logits("peaked", 3, 50)
    order = ("min_p", "top_p", "top_k", "temperature")
    for name in FILTERS:
        setting = {name: inputs.STRONG_FILTERS[name]}
        assert_same(
            tm.filtered_log_softmax(logits, order=order, **setting),
            tm.filtered_log_softmax(logits, **setting),
        )
