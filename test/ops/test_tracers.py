"""No compiler or tracer takes a draw from constant weights for a constant."""

import io

import pytest
import torch
from targets import assert_same
from torch.fx.experimental.proxy_tensor import make_fx

import torch_multinomial as tm

needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


class Draws(torch.nn.Module):
    """Each result is about 60 random bits or more."""

    def __init__(self):
        super().__init__()
        self.register_buffer("weights", torch.ones(8, 500))
        self.register_buffer("ptr", torch.tensor([0, 500]))
        self.register_buffer("drafts", torch.zeros(8, 0, dtype=torch.int64))
        self.table, self.tree = tm.AliasTable(self.weights[0]), tm.SumTree(self.weights[0])

    def draws(self):
        weights = self.weights
        return [
            tm.multinomial(weights, 1),
            tm.multinomial(weights, 1, out=self.ptr.new_empty((8, 1))),
            tm.sample_logits(weights),
            tm.multinomial_counts(weights, 50),
            tm.resample(weights, 9, method="stratified"),
            tm.segment_multinomial(weights[0], self.ptr, 8),
            tm.verify_draft(weights[:, None], self.drafts)[0],
            self.table.sample(8),
            self.table.sample((2, 4)),
            self.tree.sample(8),
            tm.Categorical(logits=weights).sample(),
            tm.Categorical(weights).sample((2,)),
            tm.Multinomial(50, weights).sample(),
        ]

    def forward(self, zero):
        # Equal calls must not be merged either.
        return tuple(one + zero for one in self.draws() + self.draws())


class ScriptedDraws(Draws):
    def forward(self, zero):
        return (
            torch.ops.mylib.multinomial(self.weights, 1) + zero,
            torch.ops.mylib.multinomial(self.weights, 1) + zero,
        )


def saved_and_loaded(traced):
    file = io.BytesIO()
    torch.jit.save(traced, file)
    file.seek(0)
    return torch.jit.load(file)


def frozen_by_inductor(module, zero):
    compiled = torch.compile(module, fullgraph=True, options={"freezing": True})
    return torch.no_grad()(compiled)


def jit_traced(module, zero):
    return torch.jit.trace(module, zero, check_trace=False)


def assert_fresh(program, zero):
    # TorchScript optimises a graph after it has run it.
    results = [one for _ in range(4) for one in program(zero)]
    assert len({str(one.tolist()) for one in results}) == len(results)


@pytest.mark.parametrize(
    "trace",
    [
        lambda module, zero: torch.fx.symbolic_trace(module),
        lambda module, zero: make_fx(module)(zero),
        lambda module, zero: torch.export.export(module, (zero,)).module(),
        frozen_by_inductor,
        pytest.param(jit_traced, marks=needs_torchscript),
        pytest.param(
            lambda *given: torch.jit.freeze(saved_and_loaded(jit_traced(*given))),
            marks=needs_torchscript,
        ),
    ],
    ids=["symbolic_trace", "make_fx", "export", "inductor", "jit.trace", "jit.freeze"],
)
def test_each_call_draws_afresh(trace):
    torch.compiler.reset()
    zero = torch.tensor(0)
    assert_fresh(trace(Draws().eval(), zero), zero)


@needs_torchscript
def test_a_frozen_script_draws_afresh():
    module = ScriptedDraws().eval()
    del module.table, module.tree
    assert_fresh(torch.jit.freeze(torch.jit.script(module)), torch.tensor(0))


@needs_torchscript
@pytest.mark.parametrize("name", ["probs", "logits"])
def test_a_traced_distribution_is_saved_with_its_gradient(name):
    def scores(rows, actions):
        policy = tm.Categorical(**{name: rows})
        return policy.log_prob(actions) + policy.entropy()

    given = torch.rand(3, 5, requires_grad=True), torch.tensor([0, 4, 2])
    traced = saved_and_loaded(torch.jit.trace(scores, (given[0].flip(0), given[1].flip(0))))
    for _ in range(4):
        actual, expected = traced(*given), scores(*given)
        assert_same(actual, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(one.sum(), given[0]) for one in (actual, expected))
        )
