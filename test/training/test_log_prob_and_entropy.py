"""log_prob_and_entropy, against float64 autograd."""

import io
import math

import inputs
import pytest
import torch
from derivatives import USES, assert_near, gradient_of, restated
from targets import DTYPES, assert_same, error_of, peak_bytes

import torch_multinomial as tm


def reference(logits, tokens, ignore_index=None, **options):
    """In float64. Which tokens are kept is tested against sorting elsewhere."""
    best = tm.token_logprobs(logits.detach(), tokens * 0, top_n=logits.size(-1), **options)
    kept = torch.zeros(*logits.shape[:-1], logits.size(-1) + 1, dtype=torch.bool)
    kept = kept.scatter(-1, best.top_tokens + 1, True)[..., 1:]
    return restated(logits, tokens, kept, options.get("temperature", 1.0), ignore_index)


def with_gradient(function, logits, tokens, arriving=None, **options):
    leaf = logits.detach().requires_grad_()
    results = function(leaf, tokens, **options)
    arriving = arriving or [torch.ones_like(result) for result in results]
    arriving = [one.to(result) for one, result in zip(arriving, results, strict=True)]
    gradient = torch.autograd.grad(tuple(results), leaf, arriving)[0]
    return *(result.detach() for result in results), gradient


def ours(*arguments, **options):
    return with_gradient(tm.log_prob_and_entropy, *arguments, **options)


@pytest.mark.parametrize("length", [3, 100, 3000])
@pytest.mark.parametrize("settings", [{}, {"top_p": 0.9, "temperature": 2.0}], ids=str)
def test_many_tokens_with_runs_of_every_length(target, length, settings):
    logits = inputs.logits("peaked", 4, length)
    repeats = torch.tensor([1, 31, 32, 33, 34, 64, 700, 305])
    tokens = torch.randint(length, (4, 8)).repeat_interleave(repeats, 1)[:, torch.randperm(1200)]
    tokens[1] = torch.randint(length, (1200,))
    tokens[2, :600] = tokens[3] = -100
    arriving = [torch.randn(tokens.shape), torch.tensor([0.5, -1, 2, 0])]
    settings = settings | {"ignore_index": -100}
    on_cpu = target.on_cpu(ours, logits, tokens, arriving, **settings)
    exact = target.on_cpu(with_gradient, reference, logits.double(), tokens, arriving, **settings)
    assert_near(on_cpu[2], exact[2], 30)
    logits, tokens = logits.to(target.device), tokens.to(target.device)
    for route in target.routes():
        assert_same(ours(logits, tokens, arriving, **settings), on_cpu, route)
    tokens[0, 1100] = length
    masked = ours(logits, tokens, arriving, on_invalid="mask", **settings)
    assert masked[0][0].isnan().all() and masked[1][0].isnan() and not masked[2][0].any()
    assert_same([one[1:] for one in masked], [one[1:] for one in on_cpu])


@pytest.mark.parametrize("case", range(60))
def test_against_float64_autograd(target, case):
    lengths = (1, 2, 5, 18, 33, 128, 700, 1025, 2500) + (9000, 40_000) * (target.name == "cpu")
    rows = 35 if case % 3 == 0 and target.name == "cpu" else 2
    logits, options = inputs.filtered_logits(case, rows, lengths)
    length, count = logits.size(-1), [1, 3, 12][case // 3 % 3]
    allowed = (torch.rand(logits.shape) < 0.7).scatter(1, logits.argmax(1, True), True)
    if mask := [None, None, (allowed,), (inputs.packed(allowed),)][case % 4]:
        options["mask"] = mask[0]
    drawn = target.on_cpu(tm.sample_logits, logits, num_samples=count, seed=1, **options)
    tokens = torch.where(
        torch.rand(drawn.shape) < 0.7, drawn, torch.randint(-1, length, drawn.shape)
    )
    arriving = [torch.randn(rows, count), torch.randn(rows)]
    expected = target.on_cpu(with_gradient, reference, logits.double(), tokens, arriving, **options)
    on_cpu = target.on_cpu(ours, logits, tokens, arriving, **options)
    assert [one.dtype for one in on_cpu] == [torch.float32, torch.float32, logits.dtype]
    assert_near(on_cpu[0], expected[0].float())
    assert_near(on_cpu[1], expected[1])
    assert_near(on_cpu[2], expected[2], count)
    removed = target.on_cpu(tm.filtered_log_softmax, logits, **options) == -math.inf
    assert (on_cpu[2][removed & (expected[2] == 0)] == 0).all()
    moved = {
        name: one.to(target.device) if isinstance(one, torch.Tensor) else one
        for name, one in options.items()
    }
    for route in target.routes():
        actual = ours(logits.to(target.device), tokens.to(target.device), arriving, **moved)
        assert_same(actual, on_cpu, route)


@pytest.mark.parametrize("case", range(20))
def test_an_unchanged_policy_has_a_ratio_of_one(device, case):
    logits, options = inputs.filtered_logits(case, 19)
    logits = logits.to(device)
    tokens, rolled_out = tm.sample_logits(logits, return_logprobs=True, seed=2, **options)
    assert_same(tm.log_prob_and_entropy(logits.requires_grad_(), tokens, **options)[0], rolled_out)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("length", [20, 3000])
def test_a_narrow_gradient_is_the_float32_one_rounded(target, dtype, length):
    logits = inputs.logits("peaked", 32, length, dtype).to(target.device)
    tokens = logits.argmin(-1)
    # From gradients that underflow to those that overflow, as under a loss scale.
    arriving = [2.0 ** torch.arange(-12, 20)] * 2
    wide = ours(logits.float(), tokens, arriving)[2]
    assert_same(ours(logits, tokens, arriving)[2], wide.to(dtype))


@pytest.mark.parametrize("length", [6, 2100])
@pytest.mark.parametrize("dtype", DTYPES)
def test_finite_beside_masks_infinities_and_huge_logits(target, dtype, length):
    largest = torch.finfo(dtype).max
    logits = torch.zeros(16, length, dtype=dtype, device=target.device)
    logits[:, :5] = target.tensor([largest, largest, -largest, -math.inf, math.nan], dtype)
    mask = torch.arange(length, device=target.device) != 4
    tokens = target.tensor([0, 3, 4], torch.int64).expand(16, -1)
    arriving = [torch.tensor([1, math.inf, math.nan]).expand(16, -1), torch.ones(16)]
    logprobs, _, gradient = ours(logits, tokens, arriving, mask=mask)
    assert logprobs[0].tolist() == [pytest.approx(-math.log(2)), -math.inf, -math.inf]
    assert gradient.tolist() == [[0.5, -0.5] + [0] * (length - 2)] * 16


@pytest.mark.parametrize("length", [6, 2100])
def test_settings_for_each_row_and_invalid_rows(target, length):
    logits = inputs.logits("peaked", 16, length).to(target.device)
    logits[3, 1] = math.nan
    temperatures = target.tensor([0.5, 0, 1e-50, 1, -1, 1e50, 2, 1e-25] * 2, torch.float64)
    tokens = logits.argmax(-1)
    options = {"top_p": 0.9, "on_invalid": "mask"}
    together = ours(logits, tokens, temperature=temperatures, **options)
    for row in range(8):
        alone = ours(logits[row], tokens[row], temperature=temperatures[row], **options)
        assert_same(tuple(result[row] for result in together), alone, row)
    assert together[2].isfinite().all() and (together[2][[1, 3, 4]] == 0).all()
    assert together[0][[3, 4]].isnan().all()


@pytest.mark.parametrize("settings", [{}, {"top_p": 0.9}])
@pytest.mark.parametrize("ignored", [-100, -1, 2])
@pytest.mark.parametrize("length", [6, 2100])
def test_ignored_tokens(target, length, ignored, settings):
    logits = inputs.logits("peaked", 16, length)
    logits[:, 0] = 20
    logits[:, 1] = 20.5
    tokens = torch.tensor([[ignored, ignored], [0, ignored], [0, 1], [ignored, ignored]] * 4)
    expected = target.on_cpu(
        with_gradient, reference, logits.double(), tokens, ignore_index=ignored, **settings
    )
    logits[0], logits[4, 3], logits[8] = math.nan, math.inf, -math.inf
    given = logits.to(target.device), tokens.to(target.device)
    is_ignored = (tokens == ignored).all(-1)
    for route in target.routes():
        results = ours(*given, ignore_index=ignored, on_invalid="raise", **settings)
        for actual, wanted in zip(results, expected, strict=True):
            assert (actual.cpu()[is_ignored] == 0).all(), route
            assert_near(actual.cpu()[~is_ignored], wanted[~is_ignored])


def test_errors(device):
    logits = torch.zeros(2, 5, device=device, requires_grad=True)
    tokens = torch.tensor([0, -100], device=device)
    message = error_of(tm.log_prob_and_entropy, logits, tokens, on_invalid="raise")
    assert "row 1, index 0 holds -100, in a vocabulary of 5" in message
    learnt = torch.ones(2, device=device, requires_grad=True)
    for name in ("top_p", "min_p"):
        message = error_of(tm.log_prob_and_entropy, logits.detach(), tokens * 0, **{name: learnt})
        assert f"{name} requires grad" in message and f"Pass {name}.detach()" in message
    with torch.no_grad():
        tm.log_prob_and_entropy(logits, tokens * 0, top_p=learnt)
    backward = torch.ops.mylib.log_prob_and_entropy_backward
    message = error_of(backward, logits, tokens, logits.double(), None, None)
    assert "summary must be Double of shape [2, 6]" in message


def test_a_change_in_place_before_the_backward_pass_is_an_error():
    logits = torch.zeros(5, requires_grad=True) * 1
    entropy = tm.log_prob_and_entropy(logits, torch.tensor(0)).entropy
    logits.add_(1)
    assert "modified by an inplace operation" in error_of(entropy.backward)


def test_layouts_and_empty_batches(target):
    logits = inputs.logits("peaked", 16, 40).to(target.device)
    tokens = logits.argmin(-1)
    expected = ours(logits, tokens)
    for name, layout in inputs.layouts(logits):
        assert_same(ours(layout, tokens.int()), expected, name)
    assert [one.shape for one in ours(logits[:0], tokens[:0])] == [(0,), (0,), (0, 40)]


def test_memory(threads):
    threads(1)
    logits = torch.randn(4, 65, 50_257, requires_grad=True)
    tokens = torch.zeros(4, 65, dtype=torch.int64)

    def step(rows):
        return sum(map(torch.sum, tm.log_prob_and_entropy(logits[:, rows], tokens[:, rows])))

    step(slice(1)).backward()
    assert peak_bytes(lambda: step(slice(-1))) < 0.05 * logits.nbytes
    logits.grad = None
    whole = peak_bytes(
        lambda: sum(map(torch.sum, tm.log_prob_and_entropy(logits, tokens))).backward()
    )
    assert 0.9 * logits.nbytes < whole < 1.05 * logits.nbytes


@pytest.fixture(params=["plain", "filtered"])
def losses(request, device):
    """Logits, a loss through our function, and the same loss through torch's."""
    logits = inputs.logits("ties", 3, 40).to(device)
    tokens = torch.stack([logits.argmax(-1), torch.tensor([-100, 1, 2], device=device)], -1)
    options = {"temperature": 0.7}
    if request.param == "filtered":
        logits[:, 1:3] = logits.amax(-1, True)
        logits[:, 9] = -math.inf
        mask = inputs.packed(logits > -3)
        options |= {"top_k": torch.tensor([9, 5, 30], device=device), "ties": "first", "mask": mask}
    kept = tm.filtered_log_softmax(logits, **options) > -math.inf

    def loss_of(results):
        return ((results[0] + 1) ** 2).sum() + (results[1] ** 2).sum()

    return (
        logits,
        lambda x: loss_of(tm.log_prob_and_entropy(x, tokens, ignore_index=-100, **options)),
        lambda x: loss_of(restated(x, tokens, kept, 0.7, -100)).float(),
    )


@pytest.mark.parametrize("use", USES)
def test_transforms(losses, use):
    logits, loss, expected = losses
    wanted = USES[use](expected, logits)
    assert wanted.isfinite().all() and wanted.abs().max() > 0.1
    assert_near(USES[use](loss, logits), wanted.cpu(), wanted.abs().max().item())


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile(losses, backend):
    torch.compiler.reset()
    logits, loss, _ = losses
    compiled = torch.compile(loss, backend=backend, fullgraph=True)
    torch.testing.assert_close(gradient_of(compiled)(logits), gradient_of(loss)(logits))


def test_compiled_transform(losses):
    torch.compiler.reset()
    logits, loss, _ = losses
    compiled = torch.compile(torch.func.grad(loss), backend="aot_eager", fullgraph=True)
    assert_near(compiled(logits), gradient_of(loss)(logits).cpu(), 10)


def test_one_graph_serves_every_shape_and_temperature():
    torch.compiler.reset()

    def score(logits, tokens, temperature):
        return tm.log_prob_and_entropy(logits, tokens, temperature=temperature, top_p=0.9)

    compiled = torch.compile(score, backend="aot_eager", fullgraph=True, dynamic=True)
    for step, shape in enumerate([(3, 40), (5, 2000), (9, 13)]):
        logits, temperature = torch.randn(shape), 0.5 + step
        given = logits, logits.argmax(-1)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            actual = with_gradient(compiled, *given, temperature=temperature)
        assert_same(actual, with_gradient(score, *given, temperature=temperature))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_keeps_the_gradient(strict):
    class Scoring(torch.nn.Module):
        def forward(self, logits, tokens):
            return tm.log_prob_and_entropy(logits, tokens, top_k=3)

    logits = torch.randn(4, 9, requires_grad=True)
    given = logits, logits.argmax(-1)
    saved = io.BytesIO()
    torch.export.save(torch.export.export(Scoring(), given, strict=strict), saved)
    saved.seek(0)
    loaded = torch.export.load(saved).module()
    assert_same(with_gradient(loaded, *given), with_gradient(Scoring(), *given))
