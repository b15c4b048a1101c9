"""Streams, graphs, launches and synchronisation."""

import concurrent.futures
import contextlib
import warnings

import inputs
import pytest
import torch
from targets import TEST_DIR, Target, assert_same, error_of, output_of

import torch_multinomial as tm

CALLS = {
    "one": lambda weights, **options: tm.multinomial(weights, 1, **options),
    "many": lambda weights, **options: tm.multinomial(weights, 900, True, **options),
    "screened": lambda weights, **options: tm.multinomial(weights, 8, **options),
    "binned": lambda weights, **options: tm.multinomial(weights, 900, **options),
    "alias": lambda weights, **options: tm.alias_draw(*tm.alias_setup(weights)[::-1], 5, **options),
    "logits": lambda weights, **options: tm.sample_logits(weights, top_p=0.9, **options),
    "race": lambda weights, **options: tm.sample_logits(weights, method="race", **options),
    "counts": lambda weights, **options: tm.multinomial_counts(weights, 900, **options),
    "resample": lambda weights, **options: tm.resample(weights, 900, **options),
    "draft": lambda weights, **options: tm.verify_draft(
        weights[:, None].expand(-1, 2, -1), weights.argmax(1, keepdim=True), **options
    )[0],
    "segments": lambda weights, **options: tm.segment_multinomial(
        weights.flatten(), torch.arange(len(weights) + 1, device=weights.device) * 999, 8, **options
    ),
}


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


@contextlib.contextmanager
def forbidding_waits(gpu):
    """Raises a RuntimeError if the host waits for the device."""
    if gpu.name == "emulated":
        before = gpu.probe.library.emulator_synchronizations()
        yield
        if gpu.probe.library.emulator_synchronizations() != before:
            raise RuntimeError("a call was synchronizing")
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


def test_only_raise_waits(gpu, call):
    weights = torch.ones(2, 5000, device=gpu.device)
    seeds = torch.arange(2, device=gpu.device)
    with forbidding_waits(gpu):
        call(weights)
        call(weights, seed=seeds, offset=seeds)
    with pytest.raises(RuntimeError, match="synchronizing"), forbidding_waits(gpu):
        call(weights, on_invalid="raise")


def test_penalties_gradients_and_distributions_do_not_wait(gpu):
    logits = torch.ones(2, 5000, device=gpu.device, requires_grad=True)
    tokens = torch.arange(2, device=gpu.device)
    with forbidding_waits(gpu):
        tm.apply_penalties_(logits.detach(), tokens[:, None], presence=tokens)
        policy = tm.Categorical(logits=logits)
        scores = tm.token_logprobs(logits, tokens, top_n=2, temperature=tokens + 1)
        (policy.log_prob(policy.sample()) + scores.top_logprobs[:, 1]).sum().backward()
    assert logits.grad.any()


def test_kept_sets_and_a_dense_head_do_not_wait(gpu):
    hidden, weight = (
        torch.rand(rows, 4, device=gpu.device, requires_grad=True) for rows in (3, 5000)
    )
    with forbidding_waits(gpu):
        logits = hidden @ weight.T
        kept = tm.kept_tokens(logits, 9, top_k=4, ties="first")
        loss = sum(tm.log_prob_and_entropy(logits, kept[:, 0], kept=kept))
        loss += sum(
            tm.linear_log_prob_and_entropy(hidden, weight, kept[:, 0], top_p=0.9, chunk_size=2)
        )
        loss.sum().backward()
    assert weight.grad.any()


def test_a_sparse_head_waits_once_in_each_pass(cuda):
    hidden, weight = (torch.rand(rows, 4, device=cuda, requires_grad=True) for rows in (3, 5000))
    kept = torch.tensor([[1, -1, -1], [1, 2, 3], [4, 5, -1]], device=cuda)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            scores = tm.linear_log_prob_and_entropy(
                hidden, weight, kept[:, 0], kept=kept, ignore_index=4
            )
            sum(scores).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert 1 <= sum("called a synchronizing" in str(one.message) for one in caught) <= 2


def test_raise_waits_once(call):
    with Target("emulated") as target:
        before = target.probe.library.emulator_synchronizations()
        call(torch.ones(2, 5000), on_invalid="raise")
        assert target.probe.library.emulator_synchronizations() == before + 1


def test_a_call_takes_one_workspace(call):
    operators = 2 if call is CALLS["alias"] else 1
    with Target("emulated") as target:
        before = target.probe.library.emulator_allocations()
        call(torch.ones(2, 5000), on_invalid="raise")
        assert target.probe.library.emulator_allocations() == before + operators


def test_scores_and_trees_do_not_wait(gpu):
    weights = torch.ones(2, 5000, device=gpu.device)
    indices = torch.arange(2, device=gpu.device)
    with forbidding_waits(gpu):
        tm.filtered_log_softmax(weights, top_p=0.9)
        tm.token_logprobs(weights, indices, top_n=3)
        tm.log_prob_and_entropy(weights.clone().requires_grad_(), indices)[0].sum().backward()
        tree = tm.SumTree(weights[0])
        tree.update(indices, 2.0)
        share = tree[tree.sample(3, method="stratified")] / tree.total
        spread = tree.max / tree.min
    assert spread == 2
    assert share.min() >= 1 / 5003


def test_current_stream(cuda, call):
    source = inputs.weights("softmax", 8, 50_000)
    weights = torch.zeros_like(source, device=cuda)
    on_device = source.to(cuda)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # On any other stream the call would overtake this wait, and see zeros.
        torch.cuda._sleep(100_000_000)
        weights.copy_(on_device)
        assert_same(call(weights, seed=1).cpu(), call(source, seed=1))


def test_call_from_a_fresh_thread(gpu, call):
    source = inputs.weights("softmax", 2, 5000)
    weights = source.to(gpu.device)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        samples = pool.submit(call, weights, seed=1).result()
    assert_same(samples, gpu.on_cpu(call, source, seed=1))


def test_input_on_another_gpu(cuda, call):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    weights = inputs.weights("softmax", 8, 50_000)
    samples = call(weights.to("cuda:1"), seed=1)
    assert (samples.device.index, torch.cuda.current_device()) == (1, 0)
    assert_same(samples, call(weights, seed=1))


def test_graph_replays_draw_afresh(cuda, call):
    weights = torch.ones(8, 50_000, device=cuda)
    offsets = torch.zeros(8, dtype=torch.int64, device=cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        drawn = call(weights), call(weights), call(weights, seed=3, offset=offsets)
    torch.manual_seed(1)
    replays = []
    for step in range(3):
        offsets.fill_(step)
        graph.replay()
        replays.append(tuple(samples.clone() for samples in drawn))
    torch.manual_seed(1)
    for step, replay in enumerate(replays):
        assert_same(replay, (call(weights), call(weights), call(weights, seed=3, offset=step)))
    assert len({str(samples.tolist()) for replay in replays for samples in replay}) == 9


FIRST_CALL_IN_A_CAPTURE = """
import sys, torch
sys.path.insert(0, {folder!r})
from test_cuda_runtime import CALLS, assert_same

source = torch.rand(8, 50_000)
weights = source.cuda()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    drawn = [call(weights, seed=1) for call in CALLS.values()]
graph.replay()
assert_same(drawn, [call(source, seed=1) for call in CALLS.values()])
"""


@pytest.mark.parametrize("loading", ["LAZY", "EAGER"])
def test_the_first_call_of_a_process_can_be_captured(cuda, loading):
    """Our own runtime then starts, and loads each kernel, inside the capture."""
    script = FIRST_CALL_IN_A_CAPTURE.format(folder=str(TEST_DIR / "cuda"))
    output_of("-c", script, CUDA_MODULE_LOADING=loading)


def test_a_replay_on_another_stream_leaves_a_call_one_key(cuda):
    """A race that mixed two keys would be that of no offset."""
    weights = torch.ones(50_000, device=cuda)
    long, short = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(long):
        drawn = tm.multinomial(weights, 900)
    with torch.cuda.graph(short):
        tm.multinomial(weights[:4], 1)
    torch.manual_seed(1)
    possible = [tm.multinomial(weights, 900).tolist() for _ in range(11)]
    torch.manual_seed(1)
    long.replay()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(10):
            short.replay()
    torch.cuda.synchronize()
    assert drawn.tolist() in possible


def test_crews_finish_while_another_stream_holds_the_card(cuda):
    """Their blocks start one by one, as the product's blocks leave."""
    logits = inputs.weights("softmax", 4, 128_256).log()
    indices = torch.arange(0, logits.numel(), 17)

    def calls(logits, indices, tree):
        tree.update(indices, 3.0)
        return tm.sample_logits(logits, top_p=0.95, seed=1), tree.sample(64, seed=1)

    ones = torch.ones(logits.numel())
    arguments = logits.to(cuda), indices.to(cuda), tm.SumTree(ones.to(cuda))
    square = torch.ones(4096, 4096, device=cuda)
    torch.cuda.synchronize()
    product = square @ square
    with torch.cuda.stream(torch.cuda.Stream(priority=-1)):
        assert_same(calls(*arguments), calls(logits, indices, tm.SumTree(ones)))
    assert product[0, 0] == 4096


def test_raise_cannot_be_captured(cuda):
    weights = torch.ones(5, device=cuda)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        message = error_of(tm.multinomial, weights * 2, 1, on_invalid="raise")
    assert "a CUDA graph cannot capture" in message


@pytest.mark.parametrize("name", ["seed", "offset", "temperature", "top_k"])
def test_a_cpu_number_cannot_be_captured(cuda, name):
    logits = torch.ones(5, device=cuda)
    options = {"seed": 1, name: torch.tensor(1)}
    tm.sample_logits(logits, **options)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        message = error_of(tm.sample_logits, logits * 2, **options)
    assert f"{name} is a CPU tensor, so every replay" in message


def test_generator_of_another_device(cuda):
    message = error_of(tm.multinomial, torch.ones(5, device=cuda), 1, generator=torch.Generator())
    assert "Expected a 'cuda' device type for generator but found 'cpu'" in message


def test_one_draw_needs_under_one_percent_of_a_long_row(cuda):
    weights = torch.ones(10**8, dtype=torch.bfloat16, device=cuda)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    tm.multinomial(weights, 1)
    assert torch.cuda.max_memory_allocated() - before < weights.nbytes / 100
