"""override(), with the real callers that users cannot edit."""

import pytest
import torch
from targets import assert_same, error_of, output_of

import torch_multinomial as tm

SHORT = [0.0, 1.0, 0.0, 0.0]


def is_rerouted(function=torch.multinomial, device="cpu"):
    weights = torch.ones(1000, device=device)
    torch.manual_seed(0)
    ours = tm.multinomial(weights, 20)
    torch.manual_seed(0)
    return torch.equal(function(weights, 20), ours)


def test_importing_changes_nothing_and_override_is_quiet():
    script = """
import torch
def draw():
    torch.manual_seed(0)
    return torch.multinomial(torch.ones(1000), 20).tolist()
before = draw()
import torch_multinomial as tm
assert draw() == before
tm.override()
assert draw() != before
"""
    assert output_of("-W", "error::UserWarning", "-c", script) == ""


def test_torchs_one_warning_is_left_for_the_next_override():
    script = """
import torch, warnings
{}
library = torch.library.Library("aten", "IMPL")
with warnings.catch_warnings(record=True) as caught:
    library.impl("sin", lambda x: x, "CPU")
print([str(one.message) for one in caught])
"""
    warning = "Overriding a previously registered kernel"
    if warning not in output_of("-c", script.format("")):
        pytest.skip("this torch uses the warning up while it is imported")
    assert warning in output_of(
        "-c", script.format("import torch_multinomial as tm; tm.override()")
    )


def test_reaches_torchs_callers(device):
    def with_out(weights, count):
        return torch.multinomial(
            weights, count, out=torch.empty(0, dtype=torch.int64, device=device)
        )

    weights = torch.rand(3, 50, device=device)
    categorical = torch.distributions.Categorical(weights)
    with tm.override():
        for function in (torch.multinomial, torch.Tensor.multinomial, with_out):
            assert is_rerouted(function, device)
        torch.manual_seed(1)
        actions = categorical.sample((7,))
        generator = torch.Generator(device).manual_seed(2)
        indices = list(torch.utils.data.WeightedRandomSampler(weights[0], 9, generator=generator))
        assert torch.multinomial(torch.ones(2**24 + 1, device=device), 1).shape == (1,)
        assert torch.multinomial(weights.to("meta"), 2).shape == (3, 2)
    assert not is_rerouted(device=device)
    torch.manual_seed(1)
    assert_same(actions, tm.multinomial(categorical.probs, 7, True).t())
    assert (
        indices == tm.multinomial(weights[0], 9, True, generator=generator.manual_seed(2)).tolist()
    )


def test_nests_and_restores():
    def short():
        return torch.multinomial(torch.tensor(SHORT), 3).tolist()

    outer = tm.override()
    assert short() == [1, 0, 2]
    with pytest.raises(RuntimeError, match="not enough non-negative"), tm.override("error"):
        short()
    assert short() == [1, 0, 2]
    assert "on_shortfall must be" in error_of(tm.override, "other")
    inner = tm.override(on_shortfall="pad")
    outer.restore()
    outer.restore()
    assert short() == [1, -1, -1]
    inner.restore()
    assert not is_rerouted()


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_code_follows_the_override_at_run_time(device, backend):
    torch.compiler.reset()
    compiled = torch.compile(lambda weights, k: torch.multinomial(weights, k), backend=backend)
    assert not is_rerouted(compiled, device)
    with tm.override():
        assert is_rerouted(compiled, device)
    assert not is_rerouted(compiled, device)


@pytest.mark.parametrize(
    "options", [{}, {"num_beams": 4, "top_p": 0.5, "temperature": 0.3}], ids=str
)
def test_generate(language_model, options):
    model, tokenizer = language_model
    prompt = tokenizer("The United States of", return_tensors="pt")

    def generate():
        torch.manual_seed(0)
        return model.generate(
            **prompt, do_sample=True, max_new_tokens=16, pad_token_id=0, **options
        )

    with tm.override():
        assert_same(generate(), generate())
    if options:
        # Only our kernels can raise this, and it is why the default is "fill".
        with tm.override("error"):
            assert "not enough non-negative category" in error_of(generate)
    else:
        theirs = generate()
        with tm.override():
            assert not torch.equal(generate(), theirs)
