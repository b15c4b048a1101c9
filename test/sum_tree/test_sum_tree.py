"""SumTree, against a plain tensor and multinomial."""

import copy
import io
import multiprocessing
import pickle
import random
import threading

import inputs
import numpy as np
import pytest
import torch
from expecttest import assert_expected_inline
from goodness_of_fit import assert_follows
from targets import DTYPES, TEST_DIR, assert_same, error_of, output_of, peak_bytes

import torch_multinomial as tm


def assert_holds(target, tree, weights):
    assert_same(tree.weights, weights)
    fresh = target.on_cpu(tm.SumTree, weights)
    assert_same(tree.total, fresh.total)
    torch.testing.assert_close(fresh.total, weights.double().sum(), rtol=1e-13, atol=0)
    options = {"seed": 3, "offset": 1, "on_invalid": "mask"}
    expected = target.on_cpu(tm.multinomial, weights, 300, True, **options)
    assert_same(tree.sample(300, **options), expected)


@pytest.mark.parametrize("case", range(40))
def test_any_history_equals_multinomial(target, threads, case):
    rng = random.Random(case)
    threads(1 + case % 2)
    length = rng.choice([1, 5, 33, 1024, 1025, 5000, 70_000])
    if case in (3, 7):
        length = 2**20 + 2000
    dtype = DTYPES[case % 4]

    def values(count):
        drawn = inputs.weights(rng.choice(inputs.KINDS), 1, count, dtype, rng.randrange(99))[0]
        if dtype == torch.float64 and rng.random() < 0.5:
            drawn[rng.randrange(count)] = rng.choice([2.0**900, 1e305, 2.0**899])
        return drawn * (rng.random() < 0.8)

    start = values(length)
    weights = start.to(torch.promote_types(dtype, torch.float32), copy=True)
    tree = tm.SumTree(start.to(target.device))
    assert_holds(target, tree, weights)
    for _ in range(5):
        count = rng.choice([1, 7, 256, 700, 3000])
        indices = torch.randint(rng.choice([length, min(length, 40)]), (count,))
        indices[0] = weights.argmax()
        fresh = values(count)
        for index, weight in dict(zip(indices.tolist(), fresh, strict=True)).items():
            weights[index] = weight
        tree.update(indices.to(rng.choice([torch.int32, torch.int64])), fresh)
        assert_holds(target, tree, weights)
        assert_same(tree[indices.view(1, -1)], weights[indices.view(1, -1)])


def test_distribution(device):
    tree = tm.SumTree(torch.zeros(3000, device=device))
    tree.update(torch.arange(0, 3000, 7), torch.rand(429))
    assert_follows(tree.sample(2_000_000, seed=0), tree.weights.cpu())


def test_total_returns_to_zero_exactly(target):
    tree = tm.SumTree(torch.zeros(5000, device=target.device))
    for scale in (1e30, 1e-30, 0):
        tree.update(range(0, 5000, 9), torch.rand(556) * scale)
    assert (tree.total.item(), tree.total.device.type) == (0, target.device.type)
    assert tree.sample(2, on_invalid="mask").tolist() == [-1, -1]


def test_follows_the_generator_as_multinomial_does(target):
    weights = torch.rand(2000, device=target.device)
    torch.manual_seed(1)
    expected = [tm.multinomial(weights, 5, True) for _ in range(2)]
    torch.manual_seed(1)
    tree = tm.SumTree(weights)
    assert_same([tree.sample(5), tree(5)], expected)


def test_arguments_as_users_hold_them(target):
    tree = tm.SumTree(torch.full((6,), -0.0, device=target.device))
    tree.update([], [])
    tree.update(0, 1)
    tree.update(np.array([2, 1])[::-1], np.array([2, 3], dtype=np.uint8))
    tree.update(torch.tensor([[3], [4]], dtype=torch.int16), torch.tensor(0.5, requires_grad=True))
    tree.update([5], [-0.0])
    tree.update(np.int64(5), np.float32(7))
    assert tree.half().to(torch.float64).weights.tolist() == [1, 2, 3, 0.5, 0.5, 7]
    assert (len(tree), tree[5].item(), tree[::-4].tolist(), len(list(tree))) == (6, 7, [7, 2], 6)
    tree.weights.zero_()
    tree.total.zero_()
    assert tree.total == 14
    assert tm.SumTree([2**53 - 1, 1]).weights.tolist() == [2**53 - 1, 1]


def test_a_bad_update_changes_nothing(target):
    tree = tm.SumTree(torch.ones(2000, device=target.device))
    before = tree.cells.clone()
    good = list(range(600))
    messages = [
        error_of(tree.update, [*good, index], [*good, weight], on_invalid="raise")
        for index, weight in [(2000, 1), (-1, 1), (0, -1e-300), (0, np.nan), (0, np.inf), (0, 1e39)]
    ]
    assert_same(tree.cells, before)
    zeros = tm.SumTree(target.tensor([0, 0]))
    read = torch.ops.mylib.sum_tree_read
    messages += [
        error_of(zeros.sample, 1, on_invalid="raise"),
        error_of(read, zeros.cells, 2, target.tensor([1, 2], torch.int64), on_invalid="raise"),
        error_of(tm.SumTree, target.tensor([0, -1]), on_invalid="raise"),
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: invalid index (it is out of range): entry 600 of the indices is 2000, in a tree of 2000 weight(s). Count from 0, and never from the end
RuntimeError: invalid index (it is out of range): entry 600 of the indices is -1, in a tree of 2000 weight(s). Count from 0, and never from the end
RuntimeError: invalid multinomial distribution (encountering probability entry < 0): the weight for slot 0, entry 600 of the update, is -1e-300; probability tensor contains either `inf`, `nan` or element < 0. Clamp the weights at 0, or if they are logits, use sample_logits
RuntimeError: invalid multinomial distribution (encountering probability entry = infinity or NaN): the weight for slot 0, entry 600 of the update, is nan; probability tensor contains either `inf`, `nan` or element < 0. Look for an overflow or a division by 0 where the weights are made
RuntimeError: invalid multinomial distribution (encountering probability entry = infinity or NaN): the weight for slot 0, entry 600 of the update, is inf; probability tensor contains either `inf`, `nan` or element < 0. Look for an overflow or a division by 0 where the weights are made
RuntimeError: invalid weight (it is too large for a float32 tree): the weight for slot 0, entry 600 of the update, is 1e+39. Build the tree from float64 weights
RuntimeError: invalid multinomial distribution (sum of probabilities <= 0): every weight in row 0 is 0. Give each row a positive weight
RuntimeError: invalid index (it is out of range): entry 1 of the indices is 2, in a tree of 2 weight(s). Count from 0, and never from the end
RuntimeError: invalid multinomial distribution (encountering probability entry < 0): row 0, index 1 holds -1; probability tensor contains either `inf`, `nan` or element < 0. Clamp the weights at 0, or if they are logits, use sample_logits""",
    )


def test_a_bad_weight_is_named_by_its_slot(target):
    tree = tm.SumTree(torch.ones(30, device=target.device))
    message = error_of(tree.update, [10, 20], [1, np.nan], on_invalid="raise")
    assert "the weight for slot 20, entry 1 of the update, is nan" in message


@pytest.mark.parametrize("size", [1000, np.int64(1000)])
def test_a_size_in_place_of_weights(size):
    assert "pass torch.zeros(1000)" in error_of(tm.SumTree, size)


def test_a_copy_takes_about_one_more_tree():
    tree = tm.SumTree(torch.ones(2 * 10**7))
    assert 0.9 < peak_bytes(lambda: copy.deepcopy(tree)) / tree.cells.nbytes < 1.1


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.slow
def test_a_worker_gets_a_copy(tmp_path, method):
    (tmp_path / "main.py").write_text(f"""
import torch, torch_multinomial as tm

def work(tree):
    tree.update([0], 4)
    print(tree.total.item(), flush=True)

if __name__ == "__main__":
    tree = tm.SumTree(torch.ones(3))
    worker = torch.multiprocessing.get_context({method!r}).Process(target=work, args=(tree,))
    worker.start()
    worker.join()
    print(tree.total.item())
""")
    assert output_of(tmp_path / "main.py") == "6.0\n3.0\n"


def test_inductor_reads_the_total_between_two_updates(device):
    tree = tm.SumTree(torch.ones(10, device=device))

    def step(indices):
        tree.update(indices, 3.0)
        between = tree.total
        tree.update(indices, 9.0)
        return between + 0, tree.total

    totals = torch.compile(step, fullgraph=True)(torch.arange(2, device=device))
    assert [total.item() for total in totals] == [14, 26]


def test_one_graph_builds_trees_of_every_length():
    def build(weights):
        return torch.ops.mylib.sum_tree_build(weights)

    compiled = torch.compile(build, backend="aot_eager", fullgraph=True, dynamic=True)
    for step, length in enumerate([40, 1024, 1025, 2**20, 2**20 + 1]):
        weights = torch.rand(length)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            assert_same(torch.ops.mylib.sum_tree_read(compiled(weights), length), weights)


def test_bad_arguments():
    tree = tm.SumTree(torch.ones(4))
    messages = [
        error_of(tm.SumTree, []),
        error_of(tm.SumTree, torch.ones(2, 2)),
        error_of(tm.SumTree, torch.ones(1).expand(2**41)),
        error_of(tree.update, [0, 1], [1, 2, 3]),
        error_of(tree.update, [0.5], [1]),
        error_of(tree.update, [0], [1], on_invalid="mask"),
        error_of(tree.update, torch.tensor([0]).expand(2**31 + 1), 1),
        error_of(tree.__getitem__, -1),
        error_of(tree.__getitem__, torch.ones(4, dtype=torch.bool)),
        error_of(tree.sample, -1),
        error_of(torch.ops.mylib.sum_tree_sample, tree.cells, 2000, 1),
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: a row needs at least one category, but the axis to sample from has size 0
RuntimeError: weights must be one-dimensional, but has shape [2, 2]
RuntimeError: a row may have at most 1099511627776 categories, but got 2199023255552
RuntimeError: weights must be a scalar, or have the indices' shape [2], but have shape [3]
RuntimeError: indices must hold integers, but got Float; convert it with .long()
RuntimeError: on_invalid must be "assert" or "raise", but got "mask"
RuntimeError: an update may have at most 2147483648 entries, but got 2147483649; split it into several
IndexError: index -1 is out of range, in a tree of 4 weights
RuntimeError: indices must hold integers, but got Bool; convert it with .long()
RuntimeError: num_samples must not be negative, but got -1
RuntimeError: a tensor of 560 cells is not a tree of 2000 weights; pass the length that sum_tree_build was given""",
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_cells_of_junk_still_give_indices_in_range(target, dtype):
    tree = tm.SumTree(torch.ones(3000, dtype=dtype, device=target.device))
    junk = torch.tensor([0, -1, 1e300, torch.inf, torch.nan], dtype=torch.float64)
    for choices in range(1, 6):
        tree.cells.copy_(junk[torch.randint(choices, tree.cells.shape)].view(torch.int64))
        tree.cells[0] = 2**62
        samples = tree.sample(100)
        assert samples.min() >= 0 and samples.max() < 3000


def test_memory():
    weights = torch.zeros(10**6)
    assert tm.SumTree(weights).cells.nbytes < 1.1 * weights.nbytes


def sample_in_child(tree):
    torch.set_num_threads(1)
    assert (tree.sample(50) % 2).unique().numel() == 1


@pytest.mark.filterwarnings("ignore:This process")
def test_a_sample_sees_an_update_wholly_or_not_at_all():
    indices = torch.arange(20_000)
    tree = tm.SumTree(indices % 2)
    is_done = threading.Event()

    def write():
        patterns = [(indices + step) % 2.0 for step in range(2)]
        while not is_done.is_set():
            patterns.reverse()
            tree.update(indices, patterns[0])

    writer = threading.Thread(target=write)
    writer.start()
    try:
        seen = {tuple((tree.sample(500) % 2).unique().tolist()) for _ in range(500)}
        assert all(tree.weights.sum() == 10_000 for _ in range(100))
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(target=sample_in_child, args=[tree])
            child.start()
            child.join(60)
            child.kill()
            assert child.exitcode == 0
    finally:
        is_done.set()
        writer.join()
    assert seen == {(0,), (1,)}


def test_a_step_replays_in_a_graph(cuda):
    def step(tree, offset):
        indices = tree.sample(600, seed=1, offset=offset)
        tree.update(indices, tree[indices] / 2)

    weights = torch.rand(50_000)
    tree, expected = tm.SumTree(weights.to(cuda)), tm.SumTree(weights)
    offset = torch.tensor(0, device=cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(tree, offset)
        offset += 1
    for number in range(3):
        graph.replay()
        step(expected, number)
    assert_same(tree.weights, expected.weights)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_step_keeps_its_order(device, backend):
    def step(tree, seed):
        indices = tree.sample(30, seed=seed)
        before = tree[indices]
        tree.update(indices, before / 2)
        return before, tree[indices], tree.sample(30, seed=seed), tree.total

    torch.compiler.reset()
    tree = tm.SumTree(torch.rand(50, device=device))
    twin = copy.deepcopy(tree)
    compiled = torch.compile(step, backend=backend, fullgraph=True)
    for seed in range(4):
        assert_same(compiled(tree, seed), step(twin, seed))


def test_state_by_every_route(device):
    weights = torch.rand(3000, device=device)
    module = torch.nn.ModuleDict({"priorities": tm.SumTree(weights)})
    file = io.BytesIO()
    torch.save(module.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert list(state) == ["priorities.weights", "priorities.format_version"]
    copies = [pickle.loads(pickle.dumps(module)), copy.deepcopy(module)]
    for dtype, where in [(torch.float32, device), (torch.float64, "cpu"), (torch.half, "meta")]:
        tree = tm.SumTree(torch.zeros(3000, dtype=dtype, device=where))
        copies.append(torch.nn.ModuleDict({"priorities": tree}))
        copies[-1].load_state_dict(state, assign=where == "meta")
    module.priorities.update([0], [9])
    for one in copies:
        assert_same(one.priorities.weights.float(), weights)
        assert_same(one.priorities.sample(99, seed=1), tm.multinomial(weights, 99, True, seed=1))
    assert module.load_state_dict({}, strict=False).missing_keys == list(state)
    assert "Unexpected" in error_of(module.load_state_dict, state | {"priorities.x": weights})


def test_a_bad_state_is_refused_whole():
    tree = tm.SumTree(torch.ones(2))
    good = tree.state_dict()
    messages = [
        error_of(tree.load_state_dict, good | change)
        for change in [
            {"format_version": torch.tensor(2)},
            {"weights": torch.tensor([3.0, -1])},
            {"weights": np.ones(2)},
            {"weights": torch.ones(2, 1)},
            {"weights": torch.ones(3)},
            {"weights": torch.tensor([1e-60, 2], dtype=torch.float64)},
        ]
    ]
    messages.append(error_of(tm.SumTree.from_state_dict, {"weights": torch.ones(2)}))
    assert tree.weights.tolist() == [1, 1]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: this SumTree has format version 2, but this release reads versions up to 1; upgrade torch_multinomial
RuntimeError: invalid multinomial distribution (encountering probability entry < 0): row 0, index 1 holds -1; probability tensor contains either `inf`, `nan` or element < 0. Clamp the weights at 0, or if they are logits, use sample_logits
RuntimeError: the saved SumTree's weights must be a dense tensor, but is ndarray
RuntimeError: the saved SumTree's weights must be floats along one axis, but are torch.float32 of shape [2, 1]
RuntimeError: the saved SumTree has 3 weights, but this one has 2; SumTree.from_state_dict takes any number
RuntimeError: the saved SumTree's float64 weights do not fit this tree's float32; SumTree.from_state_dict keeps them
RuntimeError: this is not a saved SumTree: its format_version is None""",
    )


def test_stored_trees_open():
    """Never regenerate these: they stand for what users have saved."""
    fixtures = TEST_DIR / "fixtures"
    weights = (torch.arange(1500) % 7).float()
    expected = tm.multinomial(weights, 50, True, seed=1)
    state = torch.load(fixtures / "sum_tree_v1.pt", weights_only=True)
    pickled = torch.load(fixtures / "sum_tree_module_v1.pt", weights_only=False)
    for tree in (tm.SumTree.from_state_dict(state), pickled):
        assert_same(tree.weights, weights)
        assert_same(tree.sample(50, seed=1), expected)
    # An exported program holds the cells themselves.
    cells = torch.load(fixtures / "sum_tree_cells_v1.pt", weights_only=True)
    assert_same(torch.ops.mylib.sum_tree_sample(cells, 1500, 50, seed=1), expected)
    assert_same(pickled.cells, cells)
