"""Categorical and Multinomial in float32, against mpmath."""

import itertools
import math

import inputs
import mpmath
import pytest
import torch
from targets import DTYPES, peak_bytes
from torch.distributions import kl_divergence

import torch_multinomial as tm


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(40):
        yield


def assert_within(actual, exact, tolerance=1e-5):
    """Relative for values above 1."""
    assert actual.tolist() == pytest.approx(exact, rel=tolerance, abs=tolerance)


def exact_logprobs(name, row):
    values = [mpmath.mpf(value) for value in row.tolist()]
    logs = values if name == "logits" else [mpmath.log(value) for value in values]
    logs = [one - max(logs) for one in logs] if len(logs) < 1000 else logs
    log_total = mpmath.log(mpmath.fsum(map(mpmath.exp, logs)))
    return [one - log_total for one in logs]


def expectation(logprobs, values):
    pairs = zip(logprobs, values, strict=True)
    return float(mpmath.fsum(mpmath.exp(p) * value for p, value in pairs if p > -mpmath.inf))


def check_categorical(name, first, second, device):
    p, q = (tm.Categorical(**{name: row.to(device)}) for row in (first, second))
    of_p, of_q = exact_logprobs(name, first), exact_logprobs(name, second)
    everything = torch.arange(len(first), device=device)
    floats = list(map(float, of_p))
    assert_within(p.logits, floats)
    assert_within(p.log_prob(everything), floats)
    assert_within(p.log_prob(everything.repeat(2)), floats * 2)
    assert_within(p.entropy(), -expectation(of_p, of_p))
    gaps = [a - b for a, b in zip(of_p, of_q, strict=True)]
    assert_within(kl_divergence(p, q), expectation(of_p, gaps))


@pytest.mark.parametrize("offset", [0, 80, -1e4, 3e6, -3e9, 1e38])
@pytest.mark.parametrize("kind", ["peaked", "flat", "masked", "few"])
def test_categorical_from_logits(device, kind, offset):
    first, second = inputs.logits(kind, 1, 300)[0], inputs.logits("peaked", 1, 300, seed=1)[0]
    check_categorical("logits", first + offset, second - offset, device)


@pytest.mark.parametrize("scale", [1, 1e-36, 1e30, 3e38])
@pytest.mark.parametrize("kind", ["softmax", "sparse", "wide"])
def test_categorical_from_probs(device, kind, scale):
    first, second = inputs.weights(kind, 1, 300)[0], inputs.weights("zipf", 1, 300)[0]
    check_categorical("probs", first / first.max() * scale, second, device)


@pytest.mark.parametrize("name", ["probs", "logits"])
def test_a_vocabulary_with_one_heavy_token(device, name):
    rows = torch.ones(2, 50_257)
    rows[0, 0] = 120_000
    check_categorical(name, *(rows if name == "probs" else rows.log()), device)


def test_divergence_where_a_probability_underflows(device):
    first, second = torch.tensor([[0.0, -6, -102], [0, -5, -107]], device=device)
    for p, q in itertools.product([tm.Categorical, torch.distributions.Categorical], repeat=2):
        if tm.Categorical in (p, q):
            assert_within(kl_divergence(p(logits=first), q(logits=second)), 0.001767)


@pytest.mark.parametrize("dtype", DTYPES)
def test_equal_logits_far_from_zero(device, dtype):
    logits = torch.full((4,), max(-3e9, torch.finfo(dtype).min), dtype=dtype, device=device)
    ours, counts = tm.Categorical(logits=logits), tm.Multinomial(1, logits=logits)
    one = torch.eye(4, dtype=dtype, device=device)
    rounding = max(1e-6, torch.finfo(dtype).eps)
    for logprobs in (ours.logits, ours.log_prob(one.argmax(0)), counts.log_prob(one)):
        assert_within(logprobs, [-math.log(4)] * 4, rounding)
    assert_within(kl_divergence(ours, tm.Categorical(logits=logits * 0)), 0, rounding)


def test_a_masked_weight_has_no_probability(device):
    legal = torch.tensor([True, False, True], device=device)
    ours = tm.Categorical(torch.ones(3, device=device), mask=legal)
    assert ours.log_prob(torch.tensor(1, device=device)) == ours.logits[1] == -math.inf


def test_float16_weights_whose_sum_overflows(device):
    ours = tm.Categorical(torch.tensor([6e4, 2e4, 1e-3], dtype=torch.float16, device=device))
    assert ours.probs.tolist() == [0.75, 0.25, 0]
    assert_within(ours.logits, [math.log(p / 8e4) for p in (6e4, 2e4, 1e-3)], 1e-3)


def exact_log_prob(counts, logprobs):
    pairs = zip(counts, logprobs, strict=True)
    terms = (count * p - mpmath.loggamma(count + 1) for count, p in pairs if count)
    return float(mpmath.loggamma(sum(counts) + 1) + mpmath.fsum(terms))


def expected_log_factorial(total, logprob):
    """Of a binomial count. Where that has too many values to add up, it is an integral."""
    if logprob in (0, -mpmath.inf):
        return mpmath.loggamma(total + 1) if logprob == 0 else 0
    of_others, orders = mpmath.log(-mpmath.expm1(logprob)), mpmath.loggamma(total + 1)

    def term(count):
        own = mpmath.loggamma(count + 1)
        choices = orders - own - mpmath.loggamma(total - count + 1)
        return own * mpmath.exp(choices + count * logprob + (total - count) * of_others)

    mean = total * mpmath.exp(logprob)
    reach = 12 * mpmath.sqrt(mean * mpmath.exp(of_others)) + 40
    if reach > 400:
        return mpmath.quad(
            term, mpmath.linspace(mean - reach, mean + reach, 3), method="gauss-legendre"
        )
    return mpmath.fsum(
        map(term, range(max(0, int(mean - reach)), min(total, int(mean + reach)) + 1))
    )


def exact_entropy(total, logprobs):
    own = -total * mpmath.fsum(mpmath.exp(p) * p for p in logprobs if p > -mpmath.inf)
    orders = mpmath.fsum(expected_log_factorial(total, p) for p in logprobs)
    return float(own + orders - mpmath.loggamma(total + 1))


ROWS = {
    "two": ("probs", [0.3, 0.7]),
    "certain": ("probs", [1.0, 0.0]),
    "uneven": ("probs", [5, 2e-4, 1e-7, 0, 0.11]),
    "nearly certain": ("logits", [0.0, -20.0, -1e4]),
    "shifted": ("logits", [-1e6, -1e6 - 3, -math.inf]),
}


@pytest.mark.parametrize("total", [0, 1, 31, 95, 100, 1000, 10**5, 10**7, 10**9, 2**40])
@pytest.mark.parametrize("row", ROWS)
def test_multinomial(device, row, total):
    name, values = ROWS[row]
    given = torch.tensor(values, device=device)
    ours, logprobs = tm.Multinomial(total, **{name: given}), exact_logprobs(name, given)
    counts = ours.sample((4,), seed=0).long()
    # One that is as unlikely as can be.
    counts[0] = total * (torch.arange(len(values)) == 1)
    assert ours.log_prob(counts).dtype == ours.entropy().dtype == torch.float32
    assert_within(ours.log_prob(counts), [exact_log_prob(one, logprobs) for one in counts.tolist()])
    assert_within(ours.entropy(), exact_entropy(total, logprobs))
    variances = [float(total * mpmath.exp(p) * -mpmath.expm1(p)) for p in logprobs]
    assert_within(ours.variance, variances, 1e-5 if total <= 10**9 else 1e-3)


def test_values_that_float32_formulas_lose(device):
    def counts(total, *probs):
        return tm.Multinomial(total, torch.tensor(probs, device=device))

    assert_within(counts(1000, 0.3, 0.7).entropy(), 4.092, 1e-3)
    assert_within(counts(10**5, 0.3, 0.7).entropy(), 6.395, 1e-3)
    assert_within(
        counts(10**7, 0.5, 0.5).log_prob(torch.tensor([5e6] * 2, device=device)), -8.285, 1e-3
    )
    assert counts(10**6, 1, 0).log_prob(torch.tensor([1e6, 0], device=device)) == 0


@pytest.mark.parametrize("total", [3, 200, 10**6])
@pytest.mark.parametrize("name", ["probs", "logits"])
def test_multinomials_gradients(name, total):
    given = torch.tensor([0.2, 3.0, 0.01], dtype=torch.float64, requires_grad=True)
    counts = tm.Multinomial(total, **{name: given}).sample(seed=0)

    def scores(own):
        ours = tm.Multinomial(total, **{name: own})
        return ours.log_prob(counts), ours.entropy()

    assert torch.autograd.gradcheck(scores, given, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(scores, given)


def test_a_weight_of_zero_gets_its_gradient():
    weights = torch.tensor([3.0, 1.0, 0.0], requires_grad=True)
    ours = tm.Multinomial(8, weights)
    (gradient,) = torch.autograd.grad(ours.log_prob(torch.tensor([3, 5, 0])), weights)
    assert_within(gradient, [3 / 3 - 2, 5 / 1 - 2, -2])


def test_the_entropys_memory_does_not_grow_with_the_total(threads):
    threads(1)
    small, large = (tm.Multinomial(total, torch.rand(2000)) for total in (10**5, 10**12))
    small.entropy()
    assert peak_bytes(large.entropy) < 1.5 * peak_bytes(small.entropy)
