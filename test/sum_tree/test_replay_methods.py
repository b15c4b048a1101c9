"""What prioritised replay needs of a SumTree: its extremes, assignment and strata."""

import copy
import math

import inputs
import pytest
import torch
from goodness_of_fit import assert_follows
from targets import TEST_DIR, assert_same, error_of

import torch_multinomial as tm


def assert_extremes(tree):
    weights = tree.weights.double()
    assert_same((tree.min, tree.max), (weights.where(weights > 0, math.inf).min(), weights.max()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("length", [1, 40, 5000, 2**20 + 7])
def test_extremes_follow_updates(target, length, dtype):
    if length > 2**20 and (target.name, dtype) == ("emulated", torch.float64):
        length = 40_000
    tree = tm.SumTree(torch.zeros(length, dtype=dtype, device=target.device))
    assert (tree.min.item(), tree.max.item()) == (math.inf, 0)
    for count in (1, 3, 300, 2000):
        tree[torch.randint(length, (count,))] = torch.rand(count, dtype=dtype)
        tree[length - 1] = 2.0 if count == 3 else 1e-9
        assert_extremes(tree)
        weights = tree.weights
        tree[torch.stack([weights.argmax(), weights.where(weights > 0, 9).argmin()])] = 0.0
        assert_extremes(tree)


def test_assignment(device):
    tree = tm.SumTree(torch.zeros(6, device=device))
    tree[1::2] = 2
    tree[[0, 3]] = [7.0, 0.5]
    tree[4] = 1
    tree[torch.tensor([4, 5])] *= 3
    assert tree.weights.tolist() == [7, 2, 0, 0.5, 3, 6]
    assert_extremes(tree)


def test_extremes_of_trees_that_were_saved_without_them():
    saved = torch.load(TEST_DIR / "fixtures/sum_tree_module_v1.pt", weights_only=False)
    for tree in (saved, copy.deepcopy(saved).half()):
        assert_extremes(tree)
        tree[3] = 1e9
        assert_extremes(tree)
        assert list(tree.state_dict()) == ["weights", "format_version"]
    assigned = tm.SumTree(torch.zeros(len(saved), device="meta"))
    assigned.load_state_dict(saved.state_dict(), assign=True)
    assert_extremes(assigned)


def test_the_layout_of_the_extremes_is_format_1():
    """An exported program holds them as they are."""
    saved = torch.load(TEST_DIR / "fixtures/sum_tree_extremes_v1.pt", weights_only=True)
    for weights, extremes in saved:
        assert_same(tm.SumTree(weights).extremes, extremes)


def test_extremes_of_another_tree_are_refused():
    tree, other = tm.SumTree(torch.ones(5)), tm.SumTree(torch.ones(5000))
    change = torch.tensor([0]), torch.ones(1)
    update = torch.ops.mylib.sum_tree_update
    assert "extremes must have 35 cells" in error_of(
        update, tree.cells, 5, *change, extremes=other.extremes
    )
    assert "of shape [1]" in error_of(torch.ops.mylib.sum_tree_min_or_max, change[0], True)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_step_reads_the_extremes_in_order(backend):
    def step(tree, weight):
        before = tree.max
        tree[tree.sample(3, method="stratified", seed=1)] = weight
        return before, tree.max, tree.min

    torch.compiler.reset()
    compiled = torch.compile(step, backend=backend, fullgraph=True)
    trees = [tm.SumTree(torch.arange(50.0)) for _ in range(2)]
    for weight in torch.tensor([70.0, 0.5]):
        assert_same(compiled(trees[0], weight), step(trees[1], weight))


def in_order_of_buckets(length):
    """Each level's tiles run strand after strand."""
    indices, key = torch.arange(length), 0
    for level in range(3):
        own = indices >> 10 * level & 1023
        key = key + ((own % 32 * 32 + own // 32) << 10 * level)
    return key.argsort()


@pytest.mark.parametrize("scale", [1, 2.0**-1074, 2.0**1000])
@pytest.mark.parametrize("length", [7, 1000, 3000, 40_000])
def test_each_draw_lies_in_its_slice(target, length, scale):
    weights = inputs.weights("ties", 1, length, torch.float64)[0]
    tree = tm.SumTree((weights * scale).to(target.device))
    slots = tree.sample(300, method="stratified", seed=2).cpu()
    on_cpu = target.on_cpu(
        lambda: tm.SumTree(weights * scale).sample(300, method="stratified", seed=2)
    )
    assert_same(slots, on_cpu)
    order = in_order_of_buckets(length)
    ends = torch.empty_like(weights).scatter_(0, order, weights[order].cumsum(0))
    edges = torch.arange(301) * weights.sum() / 300
    assert (weights[slots] > 0).all()
    assert (ends[slots] > edges[:-1]).all() and ((ends - weights)[slots] < edges[1:]).all()


@pytest.mark.parametrize("scale", [1, 2.0**-1074])
@pytest.mark.parametrize("length", [12, 2**20 + 2000])
def test_distribution_of_a_draw_from_a_random_slice(length, scale):
    places = torch.linspace(0, length - 1, 6).long()
    places = torch.cat([places, (places + 1) % length]).unique()
    chances = torch.arange(1.0, len(places) + 1, dtype=torch.float64)
    tree = tm.SumTree(
        torch.zeros(length, dtype=torch.float64).index_put((places,), chances * scale)
    )
    picks = torch.randint(3, (40_000,)).tolist()
    slots = [
        tree.sample(3, method="stratified", seed=1, offset=n)[one] for n, one in enumerate(picks)
    ]
    assert_follows(torch.searchsorted(places, torch.stack(slots)), chances, bias=0.12)


def test_strata_of_a_bad_call():
    tree = tm.SumTree(torch.zeros(3))
    assert tree.sample(2, method="stratified", on_invalid="mask").tolist() == [-1, -1]
    assert 'but got "systematic"' in error_of(tree.sample, 2, method="systematic")
