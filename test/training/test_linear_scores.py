"""linear_log_prob_and_entropy, against float64 autograd through the whole logits."""

import io
import random

import inputs
import pytest
import torch
from derivatives import assert_near, restated
from targets import TEST_DIR, assert_same, error_of, peak_bytes, torchrun
from torch.utils.checkpoint import checkpoint

import torch_multinomial as tm

linear = tm.linear_log_prob_and_entropy


def head_for(batch, vocabulary, width=8, dtype=torch.float32):
    """Their products are exact in any order, so that every way keeps the same tokens."""
    shapes = (*batch, width), (vocabulary, width), (vocabulary,)
    return [torch.randn(shape).mul(16).round().div(16).to(dtype) for shape in shapes]


def logits_of(hidden, weight, bias=None, logit_scale=1.0, softcap=None):
    logits = logit_scale * torch.nn.functional.linear(hidden, weight, bias)
    return logits if softcap is None else softcap * (logits / softcap).tanh()


def whole(hidden, weight, tokens, bias=None, logit_scale=1.0, softcap=None, **options):
    options.pop("chunk_size", None)
    logits = logits_of(hidden, weight, bias, logit_scale, softcap)
    return tm.log_prob_and_entropy(logits, tokens, **options)


def with_gradients(function, head, tokens, arriving=None, **options):
    leaves = hidden, weight, *bias = [one.detach().requires_grad_() for one in head]
    results = function(hidden, weight, tokens, bias=bias[0] if bias else None, **options)
    arriving = arriving or [torch.ones_like(one) for one in results]
    arriving = [one.to(result) for one, result in zip(arriving, results, strict=True)]
    return *(one.detach() for one in results), *torch.autograd.grad(results, leaves, arriving)


def moved(value, device):
    if isinstance(value, dict):
        return {name: moved(one, device) for name, one in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(moved(one, device) for one in value)
    return value.to(device) if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize("case", range(60))
def test_against_float64_autograd(target, case):
    rng = random.Random(case)
    batch, vocabulary = rng.choice([(), (7,), (2, 5)]), rng.choice([1, 5, 300, 2100])
    head = head_for(batch, vocabulary, dtype=rng.choice([torch.float32, torch.float64]))
    head = head[: rng.choice([2, 3])]
    shaping = {"logit_scale": rng.choice([1, 0.25, -2]), "softcap": rng.choice([None, None, 4.0])}
    logits = logits_of(*head, **shaping)
    tokens = torch.randint(-1, vocabulary, (*batch, *rng.choice([(), (), (3,), (12,)])))
    filters = {
        "temperature": rng.choice([1.0, 0.7, torch.rand(batch) + 0.5]),
        "top_k": rng.choice([0, 0, 3, torch.randint(9, batch)]),
        "top_p": rng.choice([1, 1, 0.8]),
        "ties": rng.choice(["keep", "first"]),
    }
    allowed = (
        torch.rand(*rng.choice([(), batch, batch[:1] + (1,) * len(batch[1:])]), vocabulary) < 0.8
    )
    allowed[..., 0] = True
    filters["mask"] = rng.choice([None, None, allowed, inputs.packed(allowed)])
    is_kept, options = torch.ones_like(logits, dtype=torch.bool), {}
    if case % 2:
        is_kept = torch.rand(logits.shape) < torch.rand(*batch, 1) ** 6
        is_kept[..., 0] = True
        options["kept"] = inputs.kept_sets(is_kept, rng.choice(inputs.KEPT_FORMS))
        tokens = tokens.where(torch.rand(tokens.shape) < 0.5, 0)
    if case % 3 == 0:
        tokens, options["ignore_index"] = tokens.where(torch.rand(tokens.shape) < 0.6, -100), -100
    is_kept = tm.filtered_log_softmax(logits.where(is_kept, -torch.inf), **filters).isfinite()

    def exact(hidden, weight, tokens, bias):
        own = logits_of(hidden, weight, bias, **shaping)
        temperature = torch.as_tensor(filters["temperature"])[..., None]
        ignored = options.get("ignore_index")
        logprobs, entropy = restated(
            own / temperature, tokens.view(*batch, -1), is_kept, 1.0, ignored
        )
        return logprobs.view(tokens.shape), entropy * (tokens != -100).view(*batch, -1).any(-1)

    arriving = [torch.randn(tokens.shape), torch.randn(batch)]
    expected = with_gradients(exact, [one.double() for one in head], tokens, arriving)
    options |= shaping | filters | {"chunk_size": rng.choice([None, 1, 3])}
    arguments, options = (
        moved((head, tokens, arriving), target.device),
        moved(options, target.device),
    )
    actual = with_gradients(linear, *arguments, **options)
    assert [one.dtype for one in actual] == [torch.float32] * 2 + [one.dtype for one in head]
    for ours, theirs in zip(actual, expected, strict=True):
        assert_near(ours, theirs, 10)
    if "kept" not in options and shaping["softcap"] is None:
        assert_same(actual[:2], with_gradients(whole, *arguments, **options)[:2])


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_error_in_bfloat16_does_not_grow_with_the_chunks(device, is_sparse):
    head, tokens = head_for((2048,), 200, dtype=torch.bfloat16), torch.randint(200, (2048,))
    head[0] = head[0].abs() / 4
    options = {"kept": (tokens[:, None] + torch.arange(3)) % 200} if is_sparse else {}
    exact = with_gradients(whole, [one.double() for one in head], tokens, **options)[3:]
    arguments, options = moved((head, tokens), device), moved(options, device)

    def errors(chunk_size):
        found = with_gradients(linear, *arguments, chunk_size=chunk_size, **options)[3:]
        return [
            (one.cpu() - other).norm() / other.norm()
            for one, other in zip(found, exact, strict=True)
        ]

    for one, few, many in zip(errors(2048), errors(256), errors(8), strict=True):
        assert many < 1.15 * few and many < 1.5 * one < 0.01


@pytest.fixture(params=["dense", "padded", "csr"])
def scored(request):
    """A function of the head, and the same through the whole logits."""
    tokens = torch.tensor([[0, 5, -100], [7, 0, 99]])
    options = {
        "ignore_index": -100,
        "top_k": 40,
        "softcap": 6.0,
        "logit_scale": 0.5,
        "chunk_size": 2,
    }
    if request.param != "dense":
        is_kept = (torch.rand(2, 3, 400) < 0.01).scatter(2, tokens.clamp(min=0)[..., None], True)
        options["kept"] = inputs.kept_sets(is_kept, request.param)

    def loss_by(function):
        def loss(hidden, weight, bias=None, **more):
            logprobs, entropy = function(hidden, weight, tokens, bias=bias, **options | more)
            return logprobs.exp().sum() + entropy.square().sum()

        return loss

    return loss_by(linear), loss_by(whole)


def gradients_of(loss, head, **options):
    leaves = [one.detach().requires_grad_() for one in head]
    return torch.autograd.grad(loss(*leaves, **options), leaves)


def assert_all_near(actual, expected, scale=1):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == theirs.dtype and theirs.any()
        assert_near(ours, theirs, scale)


def test_a_frozen_weight_or_frozen_states(scored):
    head = head_for((2, 3), 400)
    for learnt in range(3):

        def only(loss, learnt=learnt):
            return lambda own: loss(*head[:learnt], own, *head[learnt + 1 :])

        assert_all_near(*(gradients_of(only(loss), [head[learnt]]) for loss in scored))


def test_a_tied_weight_to_second_order(scored):
    weight, given = head_for((), 400)[1], torch.randint(400, (2, 3))

    def derivatives(loss):
        leaf = weight.clone().requires_grad_()
        (plain,) = torch.autograd.grad(loss(leaf[given], leaf), leaf)
        (first,) = torch.autograd.grad(loss(leaf[given], leaf), leaf, create_graph=True)
        return plain, first, *torch.autograd.grad(first.square().sum(), leaf)

    assert_all_near(*map(derivatives, scored), 10)


@pytest.mark.parametrize("shape", [(), (2, 1), (6,)])
def test_a_learnt_temperature(scored, shape):
    head = [*head_for((2, 3), 400), torch.rand(shape) + 0.5]
    assert_all_near(
        *(
            gradients_of(lambda *own, f=loss: f(*own[:3], temperature=own[3]), head)
            for loss in scored
        )
    )


def test_autocast(scored):
    head = head_for((2, 3), 400)
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = (gradients_of(loss, head) for loss in scored)
        assert_near(scored[0](*head), scored[1](*head))
    assert not torch.equal(scored[0](*head), torch.autocast("cpu")(scored[0])(*head))
    for own, other in zip(ours, theirs, strict=True):
        assert own.dtype == torch.float32 and (own - other).norm() < 0.02 * other.norm()


def exported(loss):
    class Module(torch.nn.Module):
        def forward(self, *head):
            return loss(*head)

    stored = io.BytesIO()
    torch.export.save(torch.export.export(Module(), tuple(head_for((2, 3), 400))), stored)
    return torch.export.load(stored).module()


WRAPPERS = {
    "checkpoint": lambda loss: lambda *head: checkpoint(loss, *head, use_reentrant=False),
    "aot_eager": lambda loss: torch.compile(
        loss, fullgraph=True, backend="aot_eager", dynamic=True
    ),
    "inductor": lambda loss: torch.compile(loss, fullgraph=True),
    "export": exported,
    "vmap": lambda loss: lambda one, *rest: torch.vmap(lambda own: loss(own, *rest))(one[None])[0],
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrapped(scored, wrapper):
    torch.compiler.reset()
    head = head_for((2, 3), 400)
    assert_all_near(gradients_of(WRAPPERS[wrapper](scored[0]), head), gradients_of(scored[1], head))


def test_torch_func_and_forward_mode(scored):
    head = tuple(head_for((2, 3), 400))
    assert_all_near(torch.func.grad(scored[0], (0, 1, 2))(*head), gradients_of(scored[1], head))
    assert_all_near(*(torch.func.jvp(loss, head, head) for loss in scored))


def test_two_backward_passes_and_a_slice(scored):
    hidden, weight, _ = (one.requires_grad_() for one in head_for((2, 4), 400))
    loss = scored[0](hidden[:, 1:], weight)
    first = torch.autograd.grad(loss, (hidden, weight), retain_graph=True)
    assert_same(torch.autograd.grad(loss, (hidden, weight)), first)
    assert_all_near(first, torch.autograd.grad(scored[1](hidden[:, 1:], weight), (hidden, weight)))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_an_invalid_row_is_named_by_its_own_number_or_masked(target, is_sparse):
    head = moved(head_for((2, 4), 300), target.device)
    tokens = torch.full((2, 4), 7, device=target.device)
    options = {"chunk_size": 3, "ignore_index": -100, "softcap": 5.0}
    if is_sparse:
        options["kept"] = torch.tensor([250, 7, -1], device=target.device).expand(2, 4, 3)
    tokens[0, 0] = -100
    head[0][0, 0] = torch.nan
    good = with_gradients(
        linear, head, tokens.index_fill(1, tokens.new_tensor([2]), -100), **options
    )
    tokens[1, 2], head[0][0, 2] = 300, torch.nan
    message = error_of(linear, *head[:2], tokens, on_invalid="raise", **options)
    assert f"row 2, index {7 * is_sparse} holds nan" in message
    masked = with_gradients(linear, head, tokens, on_invalid="mask", **options)
    assert masked[0][:, 2].isnan().all() and masked[1].isnan().sum() == 2
    assert_all_near(masked[2:], moved(good[2:], "cpu"))
    tokens[0, 2] = -100
    message = error_of(linear, *head[:2], tokens, on_invalid="raise", **options)
    assert "row 6, index 0 holds 300, in a vocabulary of 300" in message


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_sparse", [False, True])
def test_tensors_that_are_transposed(is_sparse):
    def transposed(tensor):
        axes = list(reversed(range(tensor.ndim)))
        return tensor.permute(axes).contiguous().permute(axes)

    head, tokens = head_for((3, 4), 300), torch.randint(6, (3, 4, 2))
    arriving = [torch.randn(3, 4, 2), torch.randn(3, 4)]
    options = {"temperature": torch.rand(3, 4) + 1, "mask": torch.rand(3, 4, 300) < 2}
    options |= {"kept": torch.rand(3, 4, 6).argsort()[..., :4]} if is_sparse else {}
    expected = with_gradients(linear, head, tokens, arriving, ignore_index=2, **options)
    head, (tokens, *arriving) = map(transposed, head), map(transposed, (tokens, *arriving))
    options = {name: transposed(one) for name, one in options.items()}
    actual = with_gradients(linear, head, tokens, arriving, ignore_index=2, **options)
    torch.testing.assert_close(actual, expected)


def test_bad_arguments():
    hidden, weight, bias = head_for((2,), 5)
    given = {"hidden": hidden, "weight": weight, "tokens": torch.tensor([0, 1])}
    for change, message in [
        ({"weight": weight.T}, "but they have [2, 8] and [8, 5]"),
        ({"weight": weight.double()}, "hidden is torch.float32, weight is torch.float64"),
        ({"weight": weight.numpy()}, "weight must be a torch.Tensor, but got numpy.ndarray"),
        (
            {"weight": weight.to("meta")},
            "weight must be on the device of hidden, cpu, but is on meta",
        ),
        ({"bias": bias[1:]}, "bias must have shape [5], but has [4]"),
        ({"tokens": torch.tensor([0])}, "tokens must have one entry per row"),
        ({"softcap": 0}, "softcap must be finite and above 0, or None, but got 0"),
        ({"logit_scale": torch.nan}, "logit_scale must be finite, but got nan"),
        ({"logit_scale": torch.ones(())}, "logit_scale must be a number, but got a tensor"),
        ({"chunk_size": 0}, "chunk_size must be at least 1, but got 0"),
        ({"top_p": 2}, "top_p must lie in [0, 1], but got 2"),
        ({"top_p": torch.ones((), requires_grad=True)}, "Pass top_p.detach()"),
        ({"on_invalid": "skip"}, "on_invalid must be"),
    ]:
        assert message in error_of(linear, **given | change)


@pytest.mark.parametrize("shape", [(0,), (2, 0), (3,)])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_no_rows_to_score_give_gradients_of_zero(device, shape, is_sparse):
    options = {"kept": torch.empty(*shape, 0, dtype=torch.long, device=device)} if is_sparse else {}
    head, tokens = moved((head_for(shape, 5), torch.full(shape, -100)), device)
    results = with_gradients(linear, head, tokens, ignore_index=-100, **options)
    assert [one.shape for one in results] == [shape, shape, *(one.shape for one in head)]
    assert not any(one.any() for one in results)


@pytest.mark.parametrize("rows", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
def test_memory_does_not_follow_the_rows(rows):
    head, tokens = head_for((rows,), 50_257), torch.randint(50_257, (rows,))
    with_gradients(linear, [head[0][:2], *head[1:]], tokens[:2])
    assert peak_bytes(lambda: with_gradients(linear, head, tokens, softcap=9.0)) < 100e6


def test_only_the_kept_rows_of_the_weight_are_multiplied():
    from torch.profiler import profile

    head, kept = head_for((64,), 5000), torch.full((64, 512), -1)
    kept[:, :3] = torch.arange(3)
    with profile(with_flops=True) as profiler:
        with_gradients(linear, head, kept[:, 0], kept=kept)
    assert 0 < sum(event.flops for event in profiler.events() if "mm" in event.name) < 64 * 8 * 64


@pytest.mark.slow
def test_fsdp2_on_two_ranks():
    assert torchrun(2, TEST_DIR / "training/fsdp_checks.py").count("all checks passed") == 2
