"""Tracing, compiling, exporting, vmap and checkpointing."""

import inputs
import pytest
import torch
from targets import TEST_DIR, assert_same, error_of, output_of
from torch.utils.checkpoint import checkpoint

import torch_multinomial as tm

ops = torch.ops.mylib

DRAWS = {
    "with": lambda weights, **options: tm.multinomial(weights, 12, True, **options),
    "without": lambda weights, **options: tm.multinomial(weights, 12, **options),
    "alias": lambda weights, **options: tm.alias_draw(
        *tm.alias_setup(weights)[::-1], 12, **options
    ),
    "logits": lambda weights, **options: tm.sample_logits(
        weights, top_p=0.9, num_samples=12, **options
    ),
}
ROW_DRAWS = DRAWS | {
    "counts": lambda weights, **options: (
        tm.multinomial_counts(weights, 10**5, **options)[..., :12] % weights.size(-1)
    ),
    "resample": lambda weights, **options: tm.resample(weights, 12, method="stratified", **options),
    "race": lambda weights, **options: tm.sample_logits(
        weights, num_samples=12, replacement=False, mask=weights >= 0, ties="first", **options
    ),
}


def from_segments(weights, **options):
    length = weights.size(-1)
    ptr = torch.arange(weights.numel() // length + 1, device=weights.device) * length
    edges = tm.segment_multinomial(weights.flatten(), ptr, 12, **options)
    return (edges - ptr[:-1, None]).view(*weights.shape[:-1], 12)


def from_drafts(weights, **options):
    """A draft that is its target is always accepted, so its last token is what varies."""
    rows = torch.atleast_2d(weights)
    drafts = torch.ones(rows.size(0), 11, dtype=torch.int64, device=rows.device)
    logits = rows[:, None].expand(-1, 12, -1)
    tokens, _ = tm.verify_draft(logits, drafts, logits[:, 1:].softmax(-1), **options)
    return tokens.clamp(min=0).view(*weights.shape[:-1], 12)


ALL_DRAWS = ROW_DRAWS | {"segments": from_segments, "drafts": from_drafts}


@pytest.fixture(params=ALL_DRAWS)
def draw(request):
    return ALL_DRAWS[request.param]


@pytest.fixture(params=ROW_DRAWS)
def row_draw(request):
    """The operators for which a mapped axis becomes rows."""
    return ROW_DRAWS[request.param]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_opcheck(device):
    weights = torch.rand(3, 40, device=device, requires_grad=True)
    seeds = torch.arange(3, device=device)
    J, q = tm.alias_setup(weights)
    row, cells = weights[0], tm.SumTree(weights[0]).cells
    extremes = ops.sum_tree_extremes(cells, 40)
    drafts = weights[None], seeds[None, :2], weights[None, :2]
    head = torch.rand_like(weights, requires_grad=True)
    *scores, summary = ops.log_prob_and_entropy(weights.detach(), seeds)
    for operator, arguments, options in [
        (ops.multinomial, (weights, 4), {}),
        (ops.multinomial, (weights, 2, True), {"seed": 1, "dim": 0}),
        (ops.multinomial, (weights, 4), {"seed_tensor": seeds, "offset_tensor": seeds}),
        (ops.alias_setup, (weights,), {}),
        (ops.alias_draw, (q, J, 5), {"seed": 1}),
        # opcheck cannot add up results that start with integers and have a gradient.
        (ops.sample_logits, (weights.detach(),), {"top_k_tensor": seeds, "return_logprobs": True}),
        (ops.sample_logits, (weights,), {"num_samples": 3, "top_p": 0.5, "seed": 2}),
        (ops.sample_logits, (weights,), {"method": "race", "mask": weights >= 0, "seed": 2}),
        (ops.filtered_log_softmax, (weights,), {"top_k_tensor": seeds}),
        (ops.token_logprobs, (weights, seeds), {"top_n": 2}),
        (ops.log_prob_and_entropy, (weights, seeds), {"top_k_tensor": seeds, "ignore_index": 1}),
        (ops.log_prob_and_entropy_backward, (weights, seeds, summary, *scores), {}),
        (ops.kept_tokens, (weights, 9), {"top_k": 4}),
        (ops.kept_mask, (weights, seeds[:, None]), {"mask": weights >= 0}),
        (ops.linear_log_prob_and_entropy, (weights, head, seeds, None), {"softcap": 3.0}),
        (
            ops.linear_log_prob_and_entropy,
            (weights, head, seeds, None),
            {"kept_ids": seeds.expand(3, 3)},
        ),
        (ops.penalties, (weights.detach(), seeds[:, None]), {"presence_tensor": seeds}),
        (ops.verify_draft, drafts, {"seed": 1}),
        (ops.segment_multinomial, (row, seeds * 9, 4), {"segments": seeds[:2], "seed": 1}),
        (ops.sum_tree_build, (row,), {}),
        (ops.sum_tree_update, (cells, 40, seeds, weights[1, :3].detach()), {}),
        (ops.sum_tree_update, (cells, 40, seeds, weights[1, 0].detach()), {"extremes": extremes}),
        (ops.sum_tree_extremes, (cells, 40), {}),
        (ops.sum_tree_min_or_max, (extremes, True), {}),
        (ops.multinomial_counts, (weights, 0), {"total_count_tensor": seeds, "seed": 1}),
        (ops.resample, (weights, 5), {"log_weights": True, "seed": 1}),
        (ops.sum_tree_read, (cells, 40, seeds), {}),
        (ops.sum_tree_total, (cells, 40), {}),
        (ops.sum_tree_sample, (cells, 40, 5), {"seed": 1}),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments, options).values()) == {
            "SUCCESS"
        }


def test_meta_tensors_get_shapes_and_checks(draw):
    samples = draw(torch.empty(3, 40, device="meta"))
    assert (samples.shape, samples.dtype, samples.is_meta) == ((3, 12), torch.int64, True)
    assert "without replacement" in error_of(tm.multinomial, torch.empty(3, device="meta"), 4)


def test_compiles_once_for_all_shapes_seeds_and_offsets(device, draw):
    compiled = torch.compile(draw, backend="aot_eager", fullgraph=True, dynamic=True)
    for step, (rows, length) in enumerate([(3, 40), (5, 2000), (9, 13)]):
        weights = torch.rand(rows, length, device=device)
        options = {
            "seed": torch.randint(100, (rows,), device=device),
            "offset": torch.tensor(step, device=device),
        }
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            assert_same(compiled(weights, **options), draw(weights, **options))


def test_changing_python_numbers_stop_recompiling():
    def step(weights, count, seed, offset):
        return tm.multinomial(weights, count, True, seed=seed, offset=offset)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    weights = torch.rand(2, 30)
    for number in range(2, 9):
        arguments = weights, number, 7 * number, number
        with torch.compiler.set_stance("fail_on_recompile" if number > 3 else "default"):
            assert_same(compiled(*arguments), step(*arguments))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_changing_floats_need_two_graphs(backend):
    def step(logits, temperature, top_p):
        return tm.sample_logits(
            logits, temperature=temperature, top_p=top_p, seed=1, return_logprobs=True
        )

    compiled = torch.compile(step, backend=backend, fullgraph=True)
    logits = torch.randn(20, 300)
    for number in range(12):
        arguments = logits, 0.1 * number + 0.3, 1 - number / 20
        with torch.compiler.set_stance("fail_on_recompile" if number > 1 else "default"):
            assert_same(compiled(*arguments), step(*arguments))


@pytest.mark.parametrize("size", [0, 4])
def test_functionalize_with_out(size):
    def function(weights):
        out = torch.empty(size, dtype=torch.int64)
        tm.multinomial(weights, 4, seed=1, out=out)
        return out

    weights = torch.rand(50)
    assert_same(torch.func.functionalize(function)(weights), function(weights))


@pytest.mark.parametrize("budget", [0.0, 0.01, 0.5])
def test_memory_budget_keeps_the_forward_samples(draw, budget):
    def loss(weights):
        return weights.gather(1, draw(weights)).square().sum()

    weights = torch.rand(4, 50, dtype=torch.float64, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        value = torch.compile(loss, backend="aot_eager", fullgraph=True)(weights)
    value.backward()
    torch.testing.assert_close((weights.grad * weights).sum(), 2 * value)


def test_inductor_draws_afresh_for_equal_calls_in_training(device):
    def loss(weights):
        # The draws stay inside the graph: as outputs they would never be merged.
        draws = [*ROW_DRAWS.values(), from_segments, lambda _: tree.sample(48), last_tokens]
        gaps = [(draw(weights) != draw(weights)).sum() for draw in draws]
        return torch.stack(gaps) * weights.mean()

    def last_tokens(weights):
        return from_drafts(weights.repeat(12, 1))

    tree = tm.SumTree(torch.ones(500, device=device))
    weights = torch.ones(4, 500, device=device, requires_grad=True)
    torch.manual_seed(1)
    compiled = torch.compile(loss, fullgraph=True)(weights)
    compiled.sum().backward()
    assert (compiled > 40).all()
    torch.testing.assert_close(weights.grad.sum(), compiled.detach().sum())


def test_inductor_replays_cuda_graphs_with_fresh_draws(cuda):
    def step(weights, offset):
        seeded = [draw(weights, seed=1, offset=offset) for draw in ALL_DRAWS.values()]
        return torch.stack(seeded), torch.stack([draw(weights) for draw in ROW_DRAWS.values()])

    weights = torch.rand(4, 5000, device=cuda)
    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)
    unseeded = []
    # The first call warms up, and the second records.
    for offset in torch.arange(5, device=cuda):
        with torch.profiler.profile() as profile:
            seeded, fresh = compiled(weights, offset)
        assert_same(seeded, step(weights, offset)[0])
        unseeded += map(str, fresh.tolist())
    calls = {event.name for event in profile.events()}
    assert "cudaGraphLaunch" in calls and not any(
        name.startswith("mylib::") for name in calls if "(" not in name
    )
    assert len(set(unseeded)) == len(unseeded)


def test_inductor_equals_eager(device):
    def step(logits, seeds, top_p):
        out = torch.empty(len(logits), 3, dtype=torch.int64, device=logits.device)
        tm.multinomial(logits[:, -1].abs(), 3, seed=2**64 - 5, out=out)
        tokens, logprobs = tm.sample_logits(
            logits[:, -1], top_p=top_p, seed=seeds, return_logprobs=True
        )
        return (
            out,
            tokens,
            logprobs,
            table.sample((2, 3), seed=1),
            tm.multinomial(logits.abs(), 2, dim=1),
        )

    table = tm.AliasTable(torch.rand(50, device=device))
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for rows in (4, 7):
        arguments = torch.randn(rows, 5, 300), torch.arange(rows), torch.rand(rows)
        arguments = [argument.to(device) for argument in arguments]
        torch.manual_seed(rows)
        expected = step(*arguments)
        torch.manual_seed(rows)
        assert_same(compiled(*arguments), expected)


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = tm.AliasTable([1, 2, 7, 0, 3])

    def forward(self, weights, seeds):
        seeded = [draw(weights, seed=seeds) for draw in DRAWS.values()]
        return *seeded, self.table.sample(6, seed=3), tm.multinomial(weights, 2)


def export_everything(path):
    rows, length = torch.export.Dim("rows"), torch.export.Dim("length", min=12)
    example = torch.rand(3, 40), torch.arange(3)
    shapes = {0: rows, 1: length}, {0: rows}
    program = torch.export.export(Everything(), example, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, path)


LOAD_AND_RUN = """
import sys, torch, torch_multinomial, inputs
program = torch.export.load(sys.argv[1]).module()
torch.manual_seed(1)
print([part.tolist() for part in program(inputs.weights("zipf", 5, 1500), torch.arange(5))])
"""


@pytest.mark.parametrize("is_stored", [False, True])
def test_exported_program_runs_in_a_new_process(tmp_path, is_stored):
    """Never regenerate the stored one: it stands for what users have exported."""
    path = TEST_DIR / "fixtures/exported_v1.pt2" if is_stored else tmp_path / "program.pt2"
    if not is_stored:
        export_everything(path)
    torch.manual_seed(1)
    expected = Everything()(inputs.weights("zipf", 5, 1500), torch.arange(5))
    assert output_of("-c", LOAD_AND_RUN, path).strip() == str([part.tolist() for part in expected])


def distinct(samples):
    return len(samples.flatten(1).unique(dim=0))


@pytest.mark.parametrize("is_batched", [True, False])
@pytest.mark.parametrize("shape", [(500,), (2, 500)])
def test_vmap_randomness(device, row_draw, is_batched, shape):
    weights = torch.ones(shape, device=device)

    def mapped(randomness):
        function = torch.vmap(
            lambda own: row_draw(own if is_batched else weights), randomness=randomness
        )
        torch.manual_seed(0)
        return function(weights.expand(6, *shape))

    assert "randomness error mode" in error_of(mapped, "error")
    different = mapped("different")
    assert different.shape == (6, *shape[:-1], 12)
    assert distinct(different.view(-1, 12)) == different.numel() // 12
    torch.manual_seed(0)
    alone = row_draw(weights)
    assert_same(mapped("same"), alone.expand(6, *alone.shape))


@pytest.mark.parametrize("outer", ["same", "different"])
@pytest.mark.parametrize("inner", ["same", "different"])
def test_nested_vmap(row_draw, outer, inner):
    samples = torch.vmap(torch.vmap(row_draw, randomness=inner), randomness=outer)(
        torch.ones(3, 4, 2, 500)
    )
    expected = (3 if outer == "different" else 1) * (4 if inner == "different" else 1) * 2
    assert distinct(samples.view(-1, 12)) == expected
    assert distinct(samples) == (3 if outer == "different" else 1)


@pytest.mark.parametrize("randomness", ["error", "same", "different"])
def test_seeded_vmap_equals_a_loop(device, row_draw, randomness):
    weights = torch.rand(2, 5, 40, device=device)
    seeds = torch.randint(100, (5, 2), device=device)
    for function in (
        lambda own, _: row_draw(own, seed=4),
        lambda own, seeds: row_draw(own, seed=seeds, offset=seeds[0]),
        lambda own, seeds: row_draw(own, seed=seeds[0], offset=seeds),
        lambda _, seeds: row_draw(weights[0, 0], seed=seeds[:1]),
        lambda own, seeds: tm.multinomial(own, 2, dim=0, seed=seeds[1]),
        lambda own, seeds: tm.sample_logits(own, top_k=seeds, return_logprobs=True, seed=1)[1],
    ):
        mapped = torch.vmap(function, in_dims=(1, 0), randomness=randomness)(weights, seeds)
        assert_same(mapped, torch.stack([function(weights[:, i], seeds[i]) for i in range(5)]))


@pytest.mark.parametrize("name", ["segments", "drafts", "tree"])
def test_vmap_by_a_loop(device, name):
    tree = tm.SumTree(torch.ones(5000, device=device))
    draw = ALL_DRAWS.get(name, lambda _, **options: tree.sample(12, **options)[None])
    weights = torch.ones(6, 3, 5000, device=device)
    assert "randomness error mode" in error_of(torch.vmap(draw), weights)
    assert distinct(torch.vmap(draw, randomness="different")(weights)) == 6
    assert distinct(torch.vmap(draw, randomness="same")(weights)) == 1
    seeds = torch.arange(6, device=device)
    mapped = torch.vmap(lambda own, seed: draw(own, seed=seed))(weights, seeds)
    assert_same(mapped, torch.stack([draw(weights[0], seed=seed) for seed in seeds]))
    nothing = torch.vmap(lambda own, seed: draw(own, seed=seed))(weights[:0], seeds[:0])
    torch.testing.assert_close(nothing, mapped[:0])
    torch.testing.assert_close(torch.vmap(draw, randomness="different")(weights[:0]), mapped[:0])


def scores(logits, tokens, top_k):
    filters = {"top_k": top_k, "mask": logits > -1, "temperature": 0.7}
    return (
        tm.filtered_log_softmax(logits, **filters),
        *tm.token_logprobs(logits, tokens, top_n=3, **filters),
    )


def test_scores_under_vmap_and_compile(device):
    compiled = torch.compile(scores, backend="aot_eager", fullgraph=True, dynamic=True)
    for step, (rows, length) in enumerate([(3, 40), (5, 2000)]):
        given = torch.randn(4, rows, length), *torch.randint(9, (2, 4, rows))
        given = [tensor.to(device, copy=True) for tensor in given]
        assert_same(torch.vmap(scores)(*given), scores(*given))
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            assert_same(compiled(*given), scores(*given))


class DecodingAndTrees(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.tree = tm.SumTree(torch.ones(50))

    def forward(self, weights, seeds):
        self.tree.update(seeds, weights[:, 0])
        draws = [ALL_DRAWS[name](weights, seed=seeds) for name in ("race", "segments", "drafts")]
        return *draws, *scores(weights, seeds, seeds), self.tree.sample(9, seed=1), self.tree.total


def test_export_of_decoding_and_trees(tmp_path):
    rows, length = torch.export.Dim("rows"), torch.export.Dim("length", min=12)
    example, shapes = (torch.ones(3, 40), torch.arange(3)), ({0: rows, 1: length}, {0: rows})
    program = torch.export.export(DecodingAndTrees(), example, dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "program.pt2")
    loaded, eager = torch.export.load(tmp_path / "program.pt2").module(), DecodingAndTrees()
    for count in (7, 4):
        given = torch.rand(count, 1500), torch.arange(count)
        assert_same(loaded(*given), eager(*given))


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda logits, tokens: tm.token_logprobs(logits, tokens, top_n=2), tm.TokenLogprobs),
        (lambda logits, tokens: tm.verify_draft(logits, tokens[:, 1:], seed=0), tm.VerifiedDraft),
    ],
)
def test_export_of_a_named_tuple(tmp_path, function, kind):
    class Returning(torch.nn.Module):
        def forward(self, logits, tokens):
            return function(logits, tokens)

    given = torch.randn(2, 3, 9), torch.arange(6).view(2, 3)
    torch.export.save(torch.export.export(Returning(), given), tmp_path / "program.pt2")
    result = torch.export.load(tmp_path / "program.pt2").module()(*given)
    assert isinstance(result, kind)
    assert_same(result, function(*given))


def test_vmap_of_grad_compiled():
    def reward(logits):
        return logits.log_softmax(-1).gather(0, tm.multinomial(logits.softmax(-1), 5, True)).sum()

    function = torch.vmap(torch.func.grad(reward), randomness="different")
    logits = torch.zeros(6, 100)
    torch.manual_seed(0)
    expected = function(logits)
    torch.manual_seed(0)
    torch.testing.assert_close(
        torch.compile(function, backend="aot_eager", fullgraph=True)(logits), expected
    )
    assert distinct(expected) == 6


@pytest.mark.parametrize("mode", ["eager", "reentrant", "compiled"])
def test_checkpointing_redraws_the_same_samples(device, draw, mode):
    def picked_squares(weights):
        return weights.gather(1, draw(weights)).square().sum()

    def loss(weights):
        return checkpoint(picked_squares, weights, use_reentrant=mode == "reentrant")

    weights = torch.rand(4, 500, device=device, dtype=torch.float64, requires_grad=True)
    value = (
        torch.compile(loss, backend="aot_eager", fullgraph=True) if mode == "compiled" else loss
    )(weights)
    value.backward()
    # Euler's identity holds only if the backward pass saw the forward pass's samples.
    torch.testing.assert_close((weights.grad * weights).sum(), 2 * value)
