"""Every function and class on the small device, beside the CPU. test_other_devices.py runs this."""

import concurrent.futures
import copy
import io
import math
import pickle
from pathlib import Path

import pytest
import small_device
import torch
from small_device import DEVICE, HAS_FLOAT64
from targets import assert_same, error_of
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_multinomial as tm

without_float64 = pytest.mark.skipif(HAS_FLOAT64, reason="this device has float64")


def on_device(values):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(DEVICE), values)


def assert_as_on_the_cpu(call, *arguments, is_exact=True):
    results = tree_leaves(call(*on_device(arguments)))
    assert results
    assert {result.device for result in results} == {DEVICE}
    compare = assert_same if is_exact else torch.testing.assert_close
    compare([result.cpu() for result in results], tree_leaves(call(*arguments)))


def penalised(logits, tokens):
    logits = logits.clone()
    return logits, tm.apply_penalties_(logits, tokens[:, None], repetition=1.3, presence=0.1)


def drawn_into_out(weights, _):
    out = torch.empty(0, dtype=torch.int64, device=weights.device)
    tm.multinomial(weights, 3, seed=1, out=out)
    return out


# Each takes 4 x 300 weights or logits, and an integer below 300 for each row.
CALLS = {
    "multinomial": lambda x, i: tm.multinomial(x, 5, seed=1),
    "with seeds for each row": lambda x, i: tm.multinomial(x.T, 50, True, dim=0, seed=i, offset=i),
    "into out": drawn_into_out,
    "multinomial_counts": lambda x, i: tm.multinomial_counts(x, i, seed=1),
    "resample": lambda x, i: tm.resample(x, 20, seed=1),
    "segment_multinomial": lambda x, i: tm.segment_multinomial(x[0], i.sort().values, 3, seed=1),
    "sample_logits": lambda x, i: tm.sample_logits(
        x, temperature=x[:, 0], top_k=i, top_p=0.9, mask=x > 0.1, return_logprobs=True, seed=1
    ),
    "the race": lambda x, i: tm.sample_logits(x, method="race", seed=1),
    "filtered_log_softmax": lambda x, i: tm.filtered_log_softmax(x, top_k=5),
    "token_logprobs": lambda x, i: tm.token_logprobs(x, i, top_n=3),
    "log_prob_and_entropy": lambda x, i: tm.log_prob_and_entropy(x, i),
    "kept_tokens": lambda x, i: tm.kept_tokens(x, 300, top_k=4),
    "kept sets": lambda x, i: tm.log_prob_and_entropy(x, i, kept=torch.stack([i, i // 2], 1)),
    "verify_draft": lambda x, i: tm.verify_draft(x.view(2, 2, -1), i[:2, None], seed=1),
    "apply_penalties_": penalised,
    "AliasTable": lambda x, i: tm.AliasTable(x).sample((2, 3), seed=1),
    "AliasTable of counts": lambda x, i: tm.AliasTable(i).sample(9, seed=1),
    "SumTree": lambda x, i: tm.SumTree(x[0]).sample(9, seed=1),
    "SumTree of counts": lambda x, i: tm.SumTree(i).sample(9, method="stratified", seed=1),
    "Categorical": lambda x, i: tm.Categorical(logits=x, mask=x > 0.1).sample((3,), seed=1),
    "Multinomial": lambda x, i: tm.Multinomial(i, x).sample((2,), seed=1),
    "vmap": lambda x, i: torch.vmap(lambda row: tm.multinomial(row, 2, seed=1))(x),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", CALLS)
def test_seeded_results_are_the_cpus(name, dtype):
    assert_as_on_the_cpu(CALLS[name], torch.rand(4, 300).to(dtype), torch.randint(2, 300, (4,)))


def scores_of(distribution, value):
    own = distribution.log_prob(value), distribution.entropy()
    return *own, distribution.logits, distribution.probs, distribution.mean.nan_to_num()


SCORES = {
    "log_prob_and_entropy": lambda x, t, i: tm.log_prob_and_entropy(x, i, top_k=250),
    "a learnt temperature": lambda x, t, i: tm.log_prob_and_entropy(x, i, temperature=t),
    "token_logprobs": lambda x, t, i: tm.token_logprobs(x, i).logprobs,
    "filtered_log_softmax": lambda x, t, i: tm.filtered_log_softmax(x, temperature=t.detach()),
    "sample_logits": lambda x, t, i: tm.sample_logits(x, return_logprobs=True, seed=1)[1],
    "linear_log_prob_and_entropy": lambda x, t, i: tm.linear_log_prob_and_entropy(
        x[:, :4], x.T, i, temperature=t
    ),
    "with kept sets": lambda x, t, i: tm.linear_log_prob_and_entropy(
        x[:, :4], x.T, i, kept=torch.stack([i, i // 2], 1)
    ),
    "Categorical of logits": lambda x, t, i: scores_of(tm.Categorical(logits=x), i),
    "Categorical of probs": lambda x, t, i: scores_of(tm.Categorical(x), i),
    "kl_divergence": lambda x, t, i: torch.distributions.kl_divergence(
        tm.Categorical(x), tm.Categorical(logits=x)
    ),
    "Multinomial": lambda x, t, i: scores_of(tm.Multinomial(600, x), torch.full_like(x, 2)),
    "Multinomial of totals": lambda x, t, i: scores_of(
        tm.Multinomial(i + 600, logits=x), torch.full_like(x, 2)
    ),
}


@pytest.mark.parametrize("name", SCORES)
def test_scores_and_their_gradients_are_the_cpus(name):
    def with_gradients(logits, temperature, tokens):
        inputs = [one.clone().requires_grad_() for one in (logits, temperature)]
        results = tree_leaves(SCORES[name](*inputs, tokens))
        loss = sum(result.nan_to_num(0, 0, 0).square().sum() for result in results)
        return results, torch.autograd.grad(loss, inputs, materialize_grads=True)

    arguments = torch.rand(4, 300), 0.5 + torch.rand(4), torch.randint(2, 300, (4,))
    assert_as_on_the_cpu(with_gradients, *arguments, is_exact=False)


def test_every_public_name_is_called_here():
    source = Path(__file__).read_text(encoding="utf-8")
    called = [name for name in tm.__all__ if not hasattr(getattr(tm, name), "_fields")]
    assert {name for name in called if f"tm.{name}(" not in source} == {"Override", "build_config"}


def test_a_compiled_training_step_takes_a_changing_temperature():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(logits, temperature):
        tokens = tm.sample_logits(logits, temperature=temperature, seed=1)
        return tm.log_prob_and_entropy(logits, tokens, temperature=temperature)[0]

    def with_gradients(logits):
        logits = logits.clone().requires_grad_()
        scores = [step(logits, temperature) for temperature in (0.5, 0.7, 0.9)]
        return scores, torch.autograd.grad(sum(scores).sum(), logits)

    assert_as_on_the_cpu(with_gradients, torch.rand(4, 300))


@pytest.mark.parametrize("name", ["multinomial", "sample_logits", "AliasTable", "SumTree"])
def test_without_a_seed_it_follows_the_devices_generator(name):
    weights = torch.ones(100_000, device=DEVICE)
    draw = {
        "multinomial": lambda: tm.multinomial(weights, 9),
        "sample_logits": lambda: tm.sample_logits(weights, num_samples=9),
        "AliasTable": lambda: tm.AliasTable(weights).sample(9),
        "SumTree": lambda: tm.SumTree(weights).sample(9),
    }[name]
    torch.manual_seed(3)
    of_the_cpu = torch.get_rng_state()
    first, second = draw().tolist(), draw().tolist()
    assert first != second
    assert torch.equal(torch.get_rng_state(), of_the_cpu)
    torch.manual_seed(3)
    assert [draw().tolist(), draw().tolist()] == [first, second]
    torch.manual_seed(4)
    assert draw().tolist() != first


def test_a_seeded_call_leaves_the_generator_alone():
    before = small_device.generator.get_state()
    tm.multinomial(torch.ones(3, device=DEVICE), 1, seed=1)
    assert torch.equal(small_device.generator.get_state(), before)


def test_bad_input_gets_the_cpus_errors():
    weights = torch.tensor([[1.0, 2.0], [3.0, -4.0]])
    for arguments, options in [
        ((weights, 1), {}),
        ((weights.abs(), 3), {}),
        ((weights.abs(), 1), {"offset": 5}),
        ((weights.abs(), 1), {"seed": 1, "generator": torch.Generator()}),
    ]:
        expected = error_of(tm.multinomial, *arguments, **options)
        assert error_of(tm.multinomial, *on_device(arguments), **options) == expected
    valid = weights.abs().to(DEVICE)
    assert "'small' device type" in error_of(tm.multinomial, valid, 1, generator=torch.Generator())
    assert tm.multinomial(weights.to(DEVICE), 1, on_invalid="mask").tolist()[1] == [-1]


def test_override_leaves_torchs_kernel():
    def kernels():
        lines = torch._C._dispatch_dump("aten::multinomial").splitlines()
        return [line for line in lines if line.startswith(("PrivateUse1", "small"))]

    (before,) = kernels()
    with tm.override():
        assert kernels() == [before]


def test_a_tree_is_updated_and_read():
    def replay(weights, slots):
        tree = tm.SumTree(weights)
        tree.update(slots, weights[:4] + 5)
        tree[7], tree[[8, 9]], tree[10:12] = 0.1, [1e-3, 30], slots[:2]
        scalars = [one.float() for one in (tree.total, tree.min, tree.max)]
        return tree.sample(50, seed=1), tree.weights, tree[slots], scalars

    assert_as_on_the_cpu(replay, torch.rand(3000), torch.randint(20, 3000, (4,)))


def test_a_refused_update_changes_nothing():
    tree = tm.SumTree(torch.ones(5, device=DEVICE))
    assert "-1" in error_of(tree.update, [0, 1], [7.0, -1.0])
    assert tree.weights.tolist() == [1] * 5


def test_threads_lose_no_update():
    tree = tm.SumTree(torch.zeros(200, device=DEVICE))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda slot: tree.update(slot, 1.0), range(200)))
    assert tree.total.item() == 200


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", [tm.AliasTable, tm.SumTree])
def test_a_module_is_moved_saved_and_loaded_whole(kind, dtype):
    original = kind(torch.rand(2000, dtype=dtype))
    moved = copy.deepcopy(original).to(DEVICE)
    blank = kind(torch.ones(2000, dtype=dtype)).to(DEVICE)
    blank.load_state_dict(moved.state_dict())
    file = io.BytesIO()
    torch.save({name: value.cpu() for name, value in moved.state_dict().items()}, file)
    file.seek(0)
    assert_same(torch.load(file), original.state_dict())
    for module in (blank, moved, pickle.loads(pickle.dumps(moved.cpu()))):
        assert_same(module.to(DEVICE).sample(99, seed=1).cpu(), original.sample(99, seed=1))


@pytest.mark.parametrize("kind", [tm.AliasTable, tm.SumTree])
def test_lists_follow_the_default_device_and_lose_no_precision(kind):
    weights = [1e-60, 3e-60, 0]
    with torch.device(DEVICE):
        drawn = kind(weights).sample(99, seed=1)
    assert drawn.device == DEVICE
    assert_same(drawn.cpu(), kind(weights).sample(99, seed=1))


@pytest.mark.parametrize("replacement", [True, False])
def test_a_sampler_takes_its_weights_from_the_device(replacement):
    for weights in (torch.rand(50), torch.arange(50)):
        own, expected = (
            list(tm.WeightedRandomSampler(one, 20, replacement, seed=1))
            for one in (weights.to(DEVICE), weights)
        )
        assert own == expected


def test_generate_gives_the_cpus_tokens():
    import transformers

    from torch_multinomial.transformers import override

    sizes = {"vocab_size": 24, "n_embd": 16, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=None, pad_token_id=0)
    config._attn_implementation = "eager"
    model = transformers.GPT2LMHeadModel(config).eval()

    def generate(prompts):
        options = {"temperature": [0.7, 1.3], "presence_penalty": [0.1, 0.2], "seed": [1, 2]}
        with override(model.to(prompts.device), **options):
            mask = torch.ones_like(prompts)
            return model.generate(prompts, attention_mask=mask, do_sample=True, max_new_tokens=8)

    assert_as_on_the_cpu(generate, torch.tensor([[2, 3, 4], [5, 6, 5]]))


@pytest.mark.skipif(not HAS_FLOAT64, reason="this device has no float64")
def test_float64_results_stay_on_a_device_that_has_it():
    def results(weights):
        J, q = tm.alias_setup(weights)
        tree, counts = tm.SumTree(weights), tm.Multinomial(2**40, weights).sample(seed=1)
        return J, q, tm.alias_draw(q, J, 9, seed=1), tree.weights, tree.total, counts

    assert_as_on_the_cpu(results, torch.rand(50, dtype=torch.float64))


@without_float64
def test_what_needs_float64_names_the_remedy():
    weights = torch.ones(3, device=DEVICE)
    wide_tree = tm.SumTree([1.0, math.pi]).to(DEVICE)
    for call, remedy in [
        (lambda: tm.alias_setup(weights), "use AliasTable"),
        (lambda: tm.AliasTable(weights).q, "move the table to the CPU"),
        (lambda: wide_tree[0], "make the tree from a float32 tensor"),
        (lambda: wide_tree.weights, "make the tree from a float32 tensor"),
        (lambda: wide_tree.total, "make the tree from a float32 tensor"),
        (lambda: tm.Multinomial(2**25, weights).sample(), "multinomial_counts"),
    ]:
        with pytest.raises(TypeError, match=f"which small does not have; {remedy}"):
            call()
