"""Any history of a SumTree, against a plain list."""

import copy
import io
import math
import pickle

import pytest
import strategies
import torch
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from targets import assert_same

import torch_multinomial as tm

WEIGHTS = st.sampled_from([0.0, -0.0, 1.0, 0.3, 7.0, 2.0**-149, 2.0**-126, 3e38])
WIDE_WEIGHTS = WEIGHTS | st.sampled_from([5e-324, 2.0**899, 2.0**900, 1e300])
# Where the CUDA update takes a second block, and where a level is summed whole.
COUNTS = st.sampled_from([0, 1, 2, 5, 33, 256, 257])


def saved_and_loaded(tree):
    file = io.BytesIO()
    torch.save(tree.state_dict(), file)
    file.seek(0)
    return tm.SumTree.from_state_dict(torch.load(file, weights_only=True))


def loaded_in_place(tree):
    other = tm.SumTree(torch.ones_like(tree.weights))
    other.load_state_dict(tree.state_dict())
    return other


def pickled(tree):
    return pickle.loads(pickle.dumps(tree))


class History(RuleBasedStateMachine):
    def __init__(self, target):
        super().__init__()
        self.target = target
        self.originals = []

    @initialize(
        length=st.sampled_from([1, 2, 32, 33, 1024, 1025, 3000]),
        dtype=st.sampled_from([torch.float32, torch.float64]),
        weight=WEIGHTS,
    )
    def build(self, length, dtype, weight):
        self.dtype = dtype
        self.weights = torch.full((length,), weight, dtype=dtype).tolist()
        self.tree = tm.SumTree(self.tensor(self.weights))

    def tensor(self, weights):
        return self.target.tensor(weights, self.dtype)

    def indices(self, data):
        generator = torch.Generator().manual_seed(data.draw(st.integers(0, 99)))
        return torch.randint(len(self.weights), (data.draw(COUNTS),), generator=generator).tolist()

    @rule(data=st.data())
    def update(self, data):
        indices = self.indices(data)
        kind = WIDE_WEIGHTS if self.dtype == torch.float64 else WEIGHTS
        few = data.draw(st.lists(kind, min_size=1, max_size=3))
        weights = self.tensor([few[place % len(few)] for place in range(len(indices))])
        self.tree.update(indices, weights)
        for index, weight in zip(indices, weights.tolist(), strict=True):
            self.weights[index] = weight

    @rule(data=st.data(), bad=st.sampled_from([(0, -1.0), (0, math.nan), (-1, 1.0), (3000, 1.0)]))
    def bad_update_changes_nothing(self, data, bad):
        indices = self.indices(data)
        with pytest.raises(RuntimeError, match="invalid"):
            self.tree.update(
                [*indices, bad[0]], [2.0] * len(indices) + [bad[1]], on_invalid="raise"
            )

    @rule(data=st.data())
    def read(self, data):
        indices = self.indices(data)
        assert self.tree[indices].tolist() == [self.weights[index] for index in indices]

    @rule(count=st.sampled_from([1, 40]), seed=st.integers(0, 9))
    def draw(self, count, seed):
        options = {"seed": seed, "on_invalid": "mask"}
        expected = self.target.on_cpu(
            tm.multinomial, self.tensor(self.weights), count, True, **options
        )
        assert_same(self.tree.sample(count, **options), expected)

    @rule(
        how=st.sampled_from([copy.deepcopy, copy.copy, pickled, saved_and_loaded, loaded_in_place])
    )
    def go_on_with_a_copy(self, how):
        self.originals = [(self.tree, list(self.weights))]
        self.tree = how(self.tree)

    @invariant()
    def holds_the_list(self):
        for tree, weights in [(self.tree, self.weights), *self.originals]:
            assert tree.weights.tolist() == weights
            assert tree.min.item() == min(filter(None, weights), default=math.inf)
            assert tree.max.item() == max(weights)
            assert tree.total.item() == pytest.approx(math.fsum(weights), rel=1e-13, abs=0)


def test_any_history(target):
    examples = 100 if target.name == "cpu" else 15
    run_state_machine_as_test(
        lambda: History(target), settings=strategies.seeded(examples, stateful_step_count=20)
    )
