"""Every log-probability and entropy has its derivatives, in every way that torch takes them."""

import io
import math

import inputs
import pytest
import torch
from derivatives import USES, assert_near, gradient_of, restated
from targets import DTYPES, assert_same, peak_bytes

import torch_multinomial as tm


def of_token_logprobs(logits, tokens, **options):
    scores = tm.token_logprobs(logits, tokens, top_n=4, **options)
    logprobs = torch.cat([scores.logprobs, scores.top_logprobs], -1)
    return torch.cat([tokens, scores.top_tokens], -1), logprobs, scores.entropy


def of_log_softmax(logits, tokens, **options):
    everything = torch.arange(logits.size(-1), device=logits.device).expand(logits.shape)
    return everything, tm.filtered_log_softmax(logits, **options)


def of_draws(logits, tokens, **options):
    return tm.sample_logits(logits, num_samples=3, seed=1, return_logprobs=True, **options)


def of_filled_draws(logits, tokens, **options):
    return of_draws(logits, tokens, replacement=False, on_shortfall="fill", **options)


# Each gives tokens, their log-probabilities, and an entropy if it has one.
SCORERS = {
    "token_logprobs": of_token_logprobs,
    "filtered_log_softmax": of_log_softmax,
    "sample_logits": of_draws,
    "sample_logits, filled": of_filled_draws,
    "log_prob_and_entropy": lambda logits, tokens, **options: (
        tokens,
        *tm.log_prob_and_entropy(logits, tokens, **options),
    ),
}


@pytest.fixture(params=SCORERS)
def scorer(request):
    return SCORERS[request.param]


def loss_of(results):
    return sum((part.where(part.isfinite(), 0) + 1).square().sum() for part in results) / 10


def losses(scorer, logits, tokens, **options):
    """A loss through our function, and the same through torch's in float64."""
    scored, *results = scorer(logits, tokens, **options)
    kept = tm.filtered_log_softmax(logits, **options) > -math.inf
    given = options.get("temperature", 1.0)

    def ours(x, temperature=given):
        return loss_of(scorer(x, tokens, **options | {"temperature": temperature})[1:])

    def torchs(x, temperature=given):
        return loss_of(restated(x, scored, kept, temperature)[: len(results)]).float()

    return ours, torchs


@pytest.fixture(params=["plain", "filtered"])
def case(request, device, scorer):
    logits = inputs.logits("ties", 3, 12).to(device)
    tokens = torch.stack([logits.argmax(-1), torch.tensor([-1, 1, 2], device=device)], -1)
    options = {"temperature": 0.7}
    if request.param == "filtered":
        logits[:, 9] = -math.inf
        options = {
            "temperature": torch.tensor([0.5, 2, 1], device=device),
            "top_k": torch.tensor([2, 5, 30], device=device),
            "ties": "first",
            "mask": inputs.packed(logits > -3),
        }
    return logits, *losses(scorer, logits, tokens, **options)


@pytest.mark.parametrize("use", USES)
def test_transforms(case, use):
    logits, loss, expected = case
    wanted = USES[use](expected, logits)
    assert wanted.isfinite().all() and wanted.abs().max() > 0.01
    assert_near(USES[use](loss, logits), wanted.cpu(), wanted.abs().max().item())


def test_compiled(case):
    logits, loss, expected = case
    for function, wanted in (
        (lambda compile: gradient_of(compile(loss)), gradient_of(expected)),
        (lambda compile: compile(torch.func.hessian(loss)), torch.func.hessian(expected)),
    ):
        torch.compiler.reset()
        actual = function(lambda own: torch.compile(own, backend="aot_eager", fullgraph=True))
        assert_near(actual(logits), wanted(logits).cpu(), 10)


def test_inductor(device):
    logits = inputs.logits("peaked", 3, 40).to(device)
    tokens = logits.topk(2).indices

    def loss(x):
        return sum(loss_of(scorer(x, tokens, top_k=9)[1:]) for scorer in SCORERS.values())

    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True)
    assert_near(gradient_of(compiled)(logits), gradient_of(loss)(logits).cpu(), 10)


def test_an_exported_program_keeps_the_gradient(scorer):
    logits = inputs.logits("peaked", 3, 40)
    loss, expected = losses(scorer, logits, logits.topk(2).indices, top_k=9)

    class Scoring(torch.nn.Module):
        def forward(self, logits):
            return loss(logits)

    saved = io.BytesIO()
    torch.export.save(torch.export.export(Scoring(), (logits,)), saved)
    saved.seek(0)
    loaded = torch.export.load(saved).module()
    assert_near(gradient_of(loaded)(logits), gradient_of(expected)(logits), 10)


@pytest.mark.parametrize("number", range(12))
def test_random_filters_and_dtypes(target, scorer, number):
    logits, options = inputs.filtered_logits(number, lengths=(5, 33, 1100))
    logits = logits.to(target.device)
    tokens = logits.topk(3).indices
    options["temperature"] = options["temperature"] or 1.5
    leaf = logits.clone().requires_grad_()
    scored, *results = scorer(leaf, tokens, **options)
    transformed, _ = torch.func.vjp(lambda x: scorer(x, tokens, **options)[1:], logits)
    for plain, *others in zip(
        scorer(logits, tokens, **options)[1:], results, transformed, strict=True
    ):
        assert all(torch.equal(one.view(torch.int32), plain.view(torch.int32)) for one in others)
    kept = tm.filtered_log_softmax(logits, **options) > -math.inf
    wide = logits.double().requires_grad_()
    expected = restated(wide, scored, kept, options["temperature"])
    for actual, wanted in zip(results, expected, strict=False):
        arriving = torch.randn(actual.shape).to(actual.device) * actual.isfinite()
        (gradient,) = torch.autograd.grad(actual, leaf, arriving, retain_graph=True)
        (exact,) = torch.autograd.grad(wanted, wide, arriving.double(), retain_graph=True)
        # Two gradients in 16 bits are each rounded before they are added.
        assert_near(gradient, exact.cpu(), 1 + 1e5 * torch.finfo(logits.dtype).eps)


@pytest.mark.parametrize("shape", [(), (3,), (3, 1)])
def test_a_temperature_can_be_learnt(device, scorer, shape):
    logits = inputs.logits("peaked", 3, 12).to(device)
    temperature = torch.rand(shape, device=device) + 0.5
    loss, expected = losses(
        scorer, logits, logits.topk(2).indices, top_k=5, temperature=temperature
    )
    for use in (gradient_of, torch.func.jacfwd, torch.func.hessian):
        wanted = use(lambda own: expected(logits, own))(temperature)
        actual = use(lambda own: loss(logits, own))(temperature)
        assert_near(actual, wanted.cpu(), wanted.abs().max().item())


@pytest.mark.parametrize("differentiate", [gradient_of, torch.func.grad, torch.func.jacfwd])
@pytest.mark.parametrize("dtype", DTYPES)
def test_invalid_and_greedy_rows_get_zeros(device, scorer, dtype, differentiate):
    logits = inputs.logits("flat", 5, 6, dtype).to(device)
    logits[0, 1], logits[1], logits[4, 0] = math.nan, -math.inf, torch.finfo(dtype).min
    temperature = torch.tensor([1, 1, 0, -1, 1], device=device)
    tokens = torch.ones(5, 1, dtype=torch.int64, device=device)

    def loss(x):
        results = scorer(x, tokens, temperature=temperature, on_invalid="mask")[1:]
        return sum(part.where(part > -100, 0).sum() for part in results)

    gradient = differentiate(loss)(logits)
    assert (gradient[:4] == 0).all() and gradient[4].isfinite().all() and gradient[4].any()


@pytest.mark.parametrize("differentiate", [gradient_of, torch.func.grad])
def test_a_token_of_no_probability_still_has_its_gradient(differentiate):
    def loss(x):
        return tm.filtered_log_softmax(x)[1] + tm.token_logprobs(x, torch.tensor(1)).logprobs

    assert differentiate(loss)(torch.tensor([0, -1e8])).tolist() == [-2, 2]


def test_results_and_settings_may_change_before_the_backward_pass():
    logits, temperature = torch.randn(3, 9, requires_grad=True), torch.full((3,), 0.5)
    tokens, logprobs = tm.sample_logits(logits, temperature=temperature, return_logprobs=True)
    (expected,) = torch.autograd.grad(
        (logits * 2).log_softmax(-1).gather(1, tokens[:, None]).sum(), logits
    )
    tokens.zero_()
    temperature.fill_(3)
    torch.testing.assert_close(torch.autograd.grad(logprobs.mul_(2).sum(), logits)[0], 2 * expected)


def test_a_hook_on_the_logits_runs_once():
    logits, seen = torch.randn(9, requires_grad=True), []
    logits.register_hook(seen.append)
    entropy = tm.token_logprobs(logits, torch.tensor(0)).entropy
    assert_same([torch.autograd.grad(entropy, logits, create_graph=True)[0]], seen)


def test_a_sampled_tokens_gradient_is_the_only_tensor_of_the_logits_size(threads):
    threads(1)
    logits = torch.randn(256, 50_257, requires_grad=True)

    def step(own):
        return torch.autograd.grad(tm.sample_logits(own, return_logprobs=True)[1].sum(), own)

    step(logits[:1])
    assert peak_bytes(lambda: step(logits)) < 1.05 * logits.nbytes
