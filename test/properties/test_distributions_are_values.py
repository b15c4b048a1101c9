"""Any history of a Categorical or Multinomial, beside torch's class."""

import contextlib
import copy
import pickle

import pytest
import strategies
import torch
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from torch import distributions
from torch.utils.checkpoint import checkpoint

import torch_multinomial as tm

TOTAL = 7
# The last category is the one that a mask removes.
VALUES = {"Categorical": torch.tensor([0, 2]), "Multinomial": torch.tensor([[3.0, 0, 4, 0]] * 2)}
OTHER = torch.tensor([0.3, -1.0, 2.0, 0.0])
SHARED_METHODS = {
    "log_prob": lambda one, value: one.log_prob(value),
    "many log_probs": lambda one, value: one.log_prob(value.expand(9, *value.shape)),
    "entropy": lambda one, _: one.entropy(),
    "probs": lambda one, _: one.probs,
    "logits": lambda one, _: one.logits[..., :3],
    "expand": lambda one, value: one.expand((3, 2)).log_prob(value),
}
METHODS = {
    "Categorical": SHARED_METHODS
    | {
        "mode": lambda one, _: one.mode.float(),
        "divergence": lambda one, _: distributions.kl_divergence(
            one, distributions.Categorical(logits=OTHER)
        ),
    },
    "Multinomial": SHARED_METHODS
    | {"mean": lambda one, _: one.mean, "variance": lambda one, _: one.variance},
}
GRAD_MODES = {
    "grad": contextlib.nullcontext,
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
}


def under(context):
    def run(call):
        with context():
            return call()

    return run


CONTEXTS = {name: under(mode) for name, mode in GRAD_MODES.items()} | {
    "autocast": under(lambda: torch.autocast("cpu", torch.bfloat16)),
    "vmap": lambda call: torch.vmap(lambda zero: call() + zero)(torch.zeros(1).long())[0],
    "checkpoint": lambda call: checkpoint(call, use_reentrant=False),
    "jvp": lambda call: torch.func.jvp(lambda zero: call() + zero, *[(torch.zeros(()),)] * 2)[0],
}
# torch counts the first kind of change, and neither of the others.
ALIASES = [
    lambda tensor: tensor.detach(),
    lambda tensor: tensor.data,
    lambda tensor: tensor.detach().numpy(),
]


class History(RuleBasedStateMachine):
    """torch's class remembers earlier calls, so each comparison makes a new one from a snapshot."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.ours = kind, None

    @initialize(data=st.data())
    def start(self, data):
        self.construct(data)

    @rule(data=st.data())
    def construct(self, data):
        self.name = data.draw(st.sampled_from(["probs", "logits"]))
        self.mode = GRAD_MODES[data.draw(st.sampled_from(list(GRAD_MODES)))]
        generator = torch.Generator().manual_seed(data.draw(st.integers(0, 99)))
        self.leaf = (torch.rand(2, 4, generator=generator) + 0.1).requires_grad_()
        self.snapshot = self.leaf.detach().clone().requires_grad_()
        self.is_masked = self.kind == "Categorical" and data.draw(st.booleans())
        self.others = {"mask": torch.arange(4) < 3} if self.is_masked else {}
        if self.kind == "Multinomial":
            self.others = {"total_count": torch.full((2,), TOTAL)}
        self.ours = self.ours or object.__new__(getattr(tm, self.kind))
        with self.mode():
            self.ours.__init__(**{self.name: self.leaf}, **self.others)
        self.samples = self.ours.sample((5,), seed=1)

    def theirs(self):
        given = {"total_count": TOTAL} if self.kind == "Multinomial" else {}
        with self.mode():
            removed = torch.tensor([False, False, False, self.is_masked])
            given[self.name] = self.snapshot.masked_fill(
                removed, 0 if self.name == "probs" else -1e4
            )
            return getattr(distributions, self.kind)(**given)

    @rule(data=st.data(), context=st.sampled_from(list(CONTEXTS)), scribbles=st.booleans())
    def call(self, data, context, scribbles):
        name = data.draw(st.sampled_from(list(METHODS[self.kind])))
        method, value = METHODS[self.kind][name], VALUES[self.kind]
        actual = CONTEXTS[context](lambda: method(self.ours, value))
        expected = method(self.theirs(), value)
        torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)
        if context not in ("no_grad", "inference"):
            assert actual.requires_grad == expected.requires_grad
        if context not in ("no_grad", "inference") and expected.requires_grad:
            arriving = torch.arange(actual.numel()).view(actual.shape).cos()
            torch.testing.assert_close(
                torch.autograd.grad(actual, self.leaf, arriving, retain_graph=True),
                torch.autograd.grad(expected, self.snapshot, arriving),
                rtol=1e-4,
                atol=1e-4,
            )
        if scribbles:
            actual.detach().numpy()[...] = 0

    @rule(alias=st.sampled_from(ALIASES), index=st.integers(0, 1))
    def change_the_inputs(self, alias, index):
        alias(self.leaf)[index, index] += 5
        for tensor in self.others.values():
            alias(tensor)[index] = 0

    @rule(
        duplicate=st.sampled_from(
            [lambda one: one, copy.copy, lambda one: pickle.loads(pickle.dumps(one))]
        )
    )
    def sample(self, duplicate):
        assert torch.equal(duplicate(self.ours).sample((5,), seed=1), self.samples)


@pytest.mark.parametrize("kind", METHODS)
def test_any_history(kind):
    settings = strategies.seeded(60, stateful_step_count=25)
    run_state_machine_as_test(lambda: History(kind), settings=settings)
