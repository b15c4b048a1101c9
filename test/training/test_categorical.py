"""Categorical, beside torch's."""

import math
import re

import inputs
import numpy as np
import pytest
import torch
from targets import DTYPES, assert_same, error_of, peak_bytes
from torch import distributions

import torch_multinomial as tm

Theirs = distributions.Categorical


def assert_like(actual, expected):
    tolerance = (
        max(1e-5, 8 * torch.finfo(expected.dtype).eps) if expected.is_floating_point() else 0
    )
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def both(name, dtype, batch, device):
    logits = torch.randn(*batch, 5, device=device)
    logits[..., 3] = 2.5 + logits.amax(-1)
    given = {name: (logits.exp() if name == "probs" else logits).to(dtype)}
    if name == "probs" and dtype.itemsize == 2:
        # torch's check refuses most rows that it has normalised in 16 bits.
        given["validate_args"] = False
    return tm.Categorical(**given), Theirs(**given)


@pytest.mark.parametrize("batch", [(), (9,), (2, 1, 3)])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["probs", "logits"])
@pytest.mark.parametrize("is_expanded", [False, True])
def test_like_torchs(device, name, dtype, batch, is_expanded):
    ours, theirs = both(name, dtype, batch, device)
    if is_expanded:
        batch = (2, *batch)
        ours, theirs = ours.expand(batch), theirs.expand(batch)
    assert isinstance(ours, Theirs) and type(ours) is tm.Categorical
    for attribute in ("batch_shape", "event_shape", "param_shape", "has_enumerate_support"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    assert (repr(ours), repr(ours.support)) == (repr(theirs), repr(theirs.support))
    if name == "probs":
        # torch's own raise every probability to the dtype's epsilon first.
        theirs.logits = theirs.probs.log()
    for shape in ((), (4,), torch.Size([2, 3])):
        drawn = ours.sample(shape)
        assert (drawn.shape, drawn.dtype) == (theirs.sample(shape).shape, torch.int64)
        assert_like(ours.log_prob(drawn), theirs.log_prob(drawn))
    for method in ("entropy", "perplexity", "enumerate_support"):
        assert_like(getattr(ours, method)(), getattr(theirs, method)())
    support = ours.enumerate_support(expand=False)
    assert_same(support, theirs.enumerate_support(expand=False))
    wider = torch.randint(5, (3, *(4 if size == 1 else size for size in batch)), device=device)
    for value in (support, support.float(), support.int(), support.flatten()[2], wider):
        assert_like(ours.log_prob(value), theirs.log_prob(value))
    for attribute in ("mode", "mean", "variance", "probs", "logits"):
        assert_like(getattr(ours, attribute), getattr(theirs, attribute))


def test_samples_are_those_of_the_functions(device):
    """So the functions' statistical tests cover them."""
    logits = torch.randn(3, 7, device=device)
    options = {"seed": 4, "offset": 2}
    policy = tm.Categorical(logits=logits, mask=logits > logits.amin(-1, True))
    expected = tm.sample_logits(logits, mask=policy.probs > 0, num_samples=6, **options)
    assert_same(policy.sample((2, 3), **options), expected.T.reshape(2, 3, 3))
    assert_same(policy.sample(**options), expected[:, 0])
    weighted = tm.Categorical(logits.exp())
    assert_same(
        weighted.sample((6,), **options), tm.multinomial(weighted.probs, 6, True, **options).T
    )
    generator = torch.Generator(device)
    first = policy.sample((50,), generator=generator.manual_seed(1))
    assert not torch.equal(policy.sample((50,), generator=generator), first)
    assert_same(policy.sample((50,), generator=generator.manual_seed(1)), first)


@pytest.mark.parametrize("form", ["bool", "packed", "one for all"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["probs", "logits"])
def test_masks_and_gradients(device, name, dtype, form):
    leaves = torch.randn(2, 9, 40, dtype=dtype, device=device, requires_grad=True)
    allowed = (torch.rand(9, 40, device=device) < 0.5)[0 if form == "one for all" else ...]
    mask = inputs.packed(allowed) if form == "packed" else allowed
    ours = [tm.Categorical(**{name: x.exp() if name == "probs" else x}, mask=mask) for x in leaves]
    theirs = [Theirs(logits=x.masked_fill(~allowed, -1e4)) for x in leaves]
    actions = ours[0].sample((20,))
    assert allowed.expand(9, -1).gather(1, actions.T).all()

    def results(policy, other):
        parts = (
            policy.log_prob(actions),
            policy.entropy(),
            distributions.kl_divergence(policy, other),
        )
        loss = sum(7 * part.sum() for part in parts)
        return *parts, policy.probs, policy.mode, torch.autograd.grad(loss / 100, leaves)[0]

    for actual, expected in zip(results(*ours), results(*theirs), strict=True):
        assert_like(actual, expected)


def test_divergence_from_torchs_class():
    probs = torch.tensor([[0.5, 0.5, 0.0], [0.2, 0.3, 0.5], [0.0, 0.0, 1.0]])
    p, q = {"logits": probs.log()}, {"logits": probs[:, None].log()}
    expected = distributions.kl_divergence(Theirs(**p), Theirs(**q))
    for first, second in ((tm.Categorical, Theirs), (Theirs, tm.Categorical)):
        assert_like(distributions.kl_divergence(first(**p), second(**q)), expected)


def test_inside_other_distributions():
    logits, values = torch.randn(4, 3), torch.randn(5, 4)
    normal = distributions.Normal(torch.randn(4, 3), 1)
    results = []
    for kind in (tm.Categorical, Theirs):
        mixture = distributions.MixtureSameFamily(kind(logits=logits), normal)
        joint = distributions.Independent(kind(logits=logits), 1)
        assert mixture.sample((5,)).shape == joint.sample((5,)).shape == (5, 4)
        results.append(
            (mixture.log_prob(values), joint.log_prob(values.gt(0).long()), joint.entropy())
        )
    for actual, expected in zip(*results, strict=True):
        assert_like(actual, expected)


def test_validation():
    bad = torch.tensor([[0.0, 1.0], [0.0, math.nan]])
    for validate_args in (None, True):
        assert error_of(tm.Categorical, logits=bad, validate_args=validate_args).startswith(
            "ValueError: invalid logits (a logit is NaN or +inf): row 1, index 1 holds nan"
        )
    for arguments in ({}, {"probs": bad, "logits": bad}, {"logits": bad[0, 0]}):
        assert error_of(tm.Categorical, **arguments) == error_of(Theirs, **arguments)
    for weights in ([1, math.nan], [1, math.inf], [1, -1.0], [-1, -1.0], [0, 0.0], []):
        assert error_of(tm.Categorical, torch.tensor(weights)).startswith("ValueError: ")
    good = torch.ones(2)
    for name in ("probs", "logits"):
        for value in (-1, 2, 0.5, [0] * 5 + [-1]):
            value = torch.tensor(value)
            expected = error_of(Theirs(**{name: good}).log_prob, value)
            for validate_args in (None, True):
                policy = tm.Categorical(**{name: good}, validate_args=validate_args)
                assert error_of(policy.log_prob, value) == expected
        assert "mask must be bool" in error_of(tm.Categorical, **{name: good}, mask=good)
    unchecked = tm.Categorical(logits=good, validate_args=False)
    assert "holds 2, and there are 2 categories" in error_of(unchecked.log_prob, torch.tensor(2))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["probs", "logits"])
def test_no_method_takes_a_bad_row_that_the_constructor_let_through(name, dtype):
    bad = torch.tensor([[1.0, 1.0], [1.0, math.nan]], dtype=dtype)
    policy = tm.Categorical(**{name: bad}, validate_args=False)
    good = tm.Categorical(logits=torch.zeros(2))
    for use in (
        policy.sample,
        policy.entropy,
        lambda: policy.log_prob(torch.tensor(0)),
        lambda: policy.log_prob(torch.zeros(9, 2)),
        lambda: policy.probs,
        lambda: policy.logits,
        lambda: policy.mode,
        lambda: distributions.kl_divergence(policy, good),
        lambda: distributions.kl_divergence(good, policy),
    ):
        assert re.search(r"RuntimeError: .* row 1, index \d holds -?nan", error_of(use))


@pytest.mark.parametrize("kind", [tm.Categorical, tm.Multinomial])
@pytest.mark.parametrize("given", [[0.5, 0.5], np.ones(2)])
def test_a_list_or_an_array_is_refused_by_name(kind, given):
    for name in ("probs", "logits"):
        assert error_of(kind, **{name: given}).startswith(
            f"TypeError: {name} must be a torch.Tensor"
        )


def test_a_second_init_replaces_everything(device):
    logits = torch.tensor([0.0, 1, 2], device=device)
    policy = tm.Categorical(logits=logits, mask=logits >= 0)
    policy.probs = policy.probs
    policy.__init__(logits=policy.logits.masked_fill(logits == 2, -1e8))
    assert policy.probs.tolist() == pytest.approx([0.269, 0.731, 0], abs=1e-3)
    assert policy.sample((1000,)).max() == 1


@pytest.mark.parametrize("assigned", ["probs", "logits"])
@pytest.mark.parametrize("name", ["probs", "logits"])
def test_an_assigned_parameter_is_what_it_samples_from(name, assigned):
    policy, probs = tm.Categorical(**{name: torch.ones(3)}), torch.tensor([0.0, 1, 0])
    setattr(policy, assigned, probs if assigned == "probs" else probs.log())
    assert (policy.expand((2,)).sample((100,)) == 1).all() and policy.mode == 1
    assert_same(policy.probs, probs)


def test_one_made_without_grad_is_a_constant(device):
    logits = torch.tensor([0.0, 1, 2], device=device, requires_grad=True)
    with torch.no_grad():
        old = tm.Categorical(logits=logits)
    token = torch.tensor(0, device=device)
    ratio = (tm.Categorical(logits=logits).log_prob(token) - old.log_prob(token)).exp()
    (gradient,) = torch.autograd.grad(ratio, logits)
    assert gradient.tolist() == pytest.approx([0.910, -0.245, -0.665], abs=1e-3)


def test_forward_mode_twice():
    def log_prob(logits):
        return tm.Categorical(logits=logits).log_prob(torch.tensor(0))

    hessian = torch.func.jacfwd(torch.func.jacfwd(log_prob))(torch.tensor([0.0, 1, 2]))
    assert hessian[0].tolist() == pytest.approx([-0.0819, 0.0220, 0.0599], abs=1e-4)


def test_makes_only_one_copy_of_the_logits(threads):
    threads(1)
    logits = torch.randn(256, 50_257)

    def use(policy):
        return policy.log_prob(policy.sample((2,))), policy.entropy(), policy.mode

    use(tm.Categorical(logits=logits[:1]))
    assert peak_bytes(lambda: use(tm.Categorical(logits=logits))) < 1.05 * logits.nbytes


def test_inference_mode_autocast_vmap_and_compile():
    def step(logits):
        policy = tm.Categorical(logits=logits, mask=logits > -1)
        return policy.log_prob(policy.sample(seed=1)) + policy.entropy()

    logits = torch.randn(4, 9, requires_grad=True)
    expected = step(logits)
    with torch.inference_mode():
        assert_same(step(logits + 0), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert step(logits.bfloat16()).dtype == torch.float32
    assert_same(torch.vmap(step)(logits[None])[0], expected)
    assert_same(torch.func.functionalize(step)(logits), expected)
    torch.compiler.reset()
    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)(logits)
    assert_same(compiled, expected)
    assert_same(*(torch.autograd.grad(one.sum(), logits) for one in (compiled, expected)))
