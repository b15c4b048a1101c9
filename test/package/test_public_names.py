"""What help(), an editor and a type checker show of the public names."""

import doctest
import importlib
import inspect
import re
import typing

import pytest
import torch

import torch_multinomial as tm
from torch_multinomial._calls.types import SamplingKeywords


@pytest.fixture(params=[*tm.__all__, "transformers.override", "transformers.GenerateOverride"])
def module_and_public(request):
    module, _, name = f"torch_multinomial.{request.param}".rpartition(".")
    module = importlib.import_module(module)
    return module, getattr(module, name)


def test_the_example_in_each_docstring_runs(module_and_public):
    module, public = module_and_public
    names = {"torch": torch, **vars(module)}
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, public.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0 and failed == 0


def test_each_docstring_explains_every_argument(module_and_public):
    _, public = module_and_public
    methods = [getattr(public, name) for name in ("sample", "update") if hasattr(public, name)]
    for function in (public, *methods):
        explained = re.findall(r"^    (\w+): ", inspect.getdoc(function), re.MULTILINE)
        assert set(inspect.signature(function).parameters) - {"self"} <= set(explained)


def test_the_overloads_of_sample_logits_have_its_keywords():
    own = typing.get_type_hints(tm.sample_logits)
    for name in ("logits", "return_logprobs", "return"):
        del own[name]
    assert typing.get_type_hints(SamplingKeywords) == own


@pytest.mark.parametrize("kind", [tm.AliasTable, tm.SumTree])
@pytest.mark.parametrize("shape", [6, (6,), (2, 3), [3, 1, 2], torch.Size([6]), (), 0, (4, 0)])
def test_a_table_and_a_tree_take_a_count_or_a_shape(device, kind, shape):
    sampler = kind(torch.arange(50.0, device=device))
    samples = sampler.sample(shape, seed=3, on_invalid="raise")
    assert samples.shape == torch.empty(shape).shape
    assert (samples.dtype, samples.device.type) == (torch.int64, torch.device(device).type)
    assert torch.equal(samples.flatten(), sampler.sample(6, seed=3)[: samples.numel()])


def test_a_table_and_a_tree_keep_their_keywords_and_refuse_a_negative_size():
    for sampler, name in ((tm.AliasTable([1, 2]), "shape"), (tm.SumTree([1, 2]), "num_samples")):
        assert sampler.sample(**{name: 3}).shape == (3,)
        with pytest.raises(RuntimeError, match=rf"{name} must not be negative, but got \(-2, -3\)"):
            sampler.sample((-2, -3))


@pytest.mark.parametrize("kind", [tm.AliasTable, tm.SumTree])
def test_a_count_that_is_only_known_at_run_time_exports(kind):
    class Drawing(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.sampler = kind(torch.arange(50.0))

        def forward(self, count):
            return self.sampler.sample(count.item(), seed=1)

    exported = torch.export.export(Drawing(), (torch.tensor(3),)).module()
    assert torch.equal(exported(torch.tensor(7)), Drawing()(torch.tensor(7)))


@pytest.mark.parametrize(
    "call",
    [
        lambda bad, **options: tm.multinomial(bad, 1, **options),
        tm.sample_logits,
        tm.filtered_log_softmax,
        tm.AliasTable,
        tm.SumTree,
        lambda bad, **options: tm.SumTree(torch.zeros_like(bad)).sample(1, **options),
    ],
)
def test_error_is_another_name_for_raise(device, call):
    bad = torch.tensor([1.0, torch.nan], device=device)
    messages = []
    for name in ("raise", "error"):
        with pytest.raises(RuntimeError) as caught:
            call(bad, on_invalid=name)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
