"""Categorical, beside torch's."""

import copy
import math
import pickle

import inputs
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
    assert error_of(tm.Categorical, logits=bad, validate_args=True).startswith(
        "ValueError: invalid logits (a logit is NaN or +inf): row 1, index 1 holds nan"
    )
    policy = tm.Categorical(logits=bad)
    for use in (policy.sample, policy.entropy, lambda: policy.log_prob(torch.tensor(0))):
        assert "row 1, index 1 holds nan" in error_of(use)
    for arguments in ({}, {"probs": bad, "logits": bad}, {"logits": bad[0, 0]}, {"probs": bad}):
        message = error_of(tm.Categorical, **arguments)
        assert (
            message.split("distribution")[0]
            == error_of(Theirs, **arguments).split("distribution")[0]
        )
    good = torch.zeros(2)
    for value in (-1, 2):
        value = torch.tensor(value)
        message = error_of(tm.Categorical(logits=good).log_prob, value)
        assert f"holds {value}, and there are 2 categories" in message
        checked = tm.Categorical(logits=good, validate_args=True).expand((3,))
        assert error_of(checked.log_prob, value).startswith("ValueError: Expected value argument")
    assert "ValueError" in error_of(tm.Categorical(logits=good).log_prob, torch.tensor(0.5))
    for name in ("probs", "logits"):
        message = error_of(lambda name=name: tm.Categorical(**{name: good + 1}, mask=good).probs)
        assert "mask must be bool" in message


@pytest.mark.parametrize("changed", ["logits", "mask"])
def test_a_change_in_place_is_an_error(changed):
    given = {"logits": torch.zeros(3), "mask": torch.ones(3, dtype=torch.bool)}
    policy = tm.Categorical(**given)
    action = policy.sample()
    policy.log_prob(action)
    copies = [copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))]
    given[changed][0] = 0
    uses = [policy.sample, policy.entropy, lambda: policy.log_prob(action), lambda: policy.probs]
    for use in [*uses, lambda: policy.mode, lambda: policy.expand((2,))]:
        assert f"the {changed} w" in error_of(use)
    assert [one.entropy().item() for one in copies] == [pytest.approx(math.log(3))] * 2


def test_the_entropy_from_log_prob_is_not_used_where_it_would_be_wrong():
    policy = tm.Categorical(logits=torch.randn(3, requires_grad=True))
    with torch.no_grad():
        policy.log_prob(torch.tensor(0))
    expected = policy.entropy()
    assert expected.requires_grad
    policy.log_prob(torch.tensor(0))
    policy.entropy().zero_()
    assert_same(policy.entropy(), expected)


def test_makes_no_tensor_of_the_logits_size(threads):
    threads(1)
    logits = torch.randn(256, 50_257)
    mask = logits > -1

    def use(policy):
        return policy.log_prob(policy.sample((2,))), policy.entropy(), policy.mode

    use(tm.Categorical(logits=logits[:1]))
    assert peak_bytes(lambda: use(tm.Categorical(logits=logits, mask=mask))) < logits.nbytes / 20
    assert peak_bytes(lambda: tm.Categorical(logits=logits).probs) > logits.nbytes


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
    torch.compiler.reset()
    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)(logits)
    assert_same(compiled, expected)
    assert_same(*(torch.autograd.grad(one.sum(), logits) for one in (compiled, expected)))
