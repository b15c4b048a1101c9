"""Kernels from another compiler or processor, which tools/check_builds hands in."""

import math
import shlex
import subprocess
import types

import inputs
import pytest
import torch
from digests import assert_pinned, digests
from targets import DTYPES, assert_same

import torch_multinomial as tm


class Runner:
    """The package's calls, served by kernel_runner.cpp."""

    def __init__(self, command, instruction_set):
        self._command = shlex.split(command)
        self._instruction_set = instruction_set

    def run(self, job, rows, count, seed, offset, *filters):
        numbers = DTYPES.index(rows.dtype), *rows.shape, count, seed, offset, *filters
        output = subprocess.run(
            [*self._command, job, self._instruction_set, *map(str, numbers)],
            input=rows.view(torch.uint8).numpy().tobytes(),
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
        indices, rest = torch.frombuffer(bytearray(output), dtype=torch.uint8).tensor_split(
            [8 * len(rows) * count]
        )
        return indices.view(torch.int64).view(-1, count), rest.view(torch.float32)

    def multinomial(self, weights, count, replacement=False, *, seed, offset):
        return self.run("with" if replacement else "without", weights, count, seed, offset)[0]

    def AliasTable(self, weights):
        return types.SimpleNamespace(
            sample=lambda count, seed, offset: self.run("alias", weights, count, seed, offset)[0]
        )

    def sample_logits(
        self, logits, return_logprobs, seed, offset, temperature=1, top_k=0, top_p=1, min_p=0
    ):
        tokens, rest = self.run("logits", logits, 1, seed, offset, temperature, top_k, top_p, min_p)
        return tokens[:, 0], rest


@pytest.fixture
def runner(request):
    command = request.config.getoption("--kernel-runner")
    if not command:
        pytest.skip("needs --kernel-runner")
    return Runner(command, "neon" if "aarch64" in command else tm.build_config()["cpu kernels"])


def test_digests_are_the_same(runner):
    assert_pinned(digests("cpu", runner))


@pytest.mark.parametrize("kind", ["softmax", "sparse", "wide"])
def test_long_rows_are_the_same(runner, kind):
    weights = inputs.weights(kind, 1, 1_100_000)
    seeds = {"seed": 5, "offset": 1}
    for mode in [(1, True), (3000, True), (40, False), (50_000, False)]:
        assert_same(
            runner.multinomial(weights, *mode, **seeds), tm.multinomial(weights, *mode, **seeds)
        )
    few = weights[:, :3000].contiguous()
    assert_same(
        runner.multinomial(few, 9000, True, **seeds), tm.multinomial(few, 9000, True, **seeds)
    )
    for filters in [{"top_p": 0.9}, {"top_k": 5000, "top_p": 0.5}, {"top_k": 50}]:
        options = {"return_logprobs": True, **filters, **seeds}
        logits = weights[:, :130_000].log()
        assert_same(runner.sample_logits(logits, **options), tm.sample_logits(logits, **options))


LENGTHS = [2, 7, 33, 100, 192, 300, 1025, 5000]
SEEDS = {"seed": 5, "offset": 1}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", LENGTHS)
def test_batches_of_weights_are_the_same(runner, length, dtype):
    weights = inputs.weights("sparse" if length % 2 else "softmax", 51, length).to(dtype)
    for count, replacement in [(1, True), (7, True), (300, True), (2, False), (length, False)]:
        expected = tm.multinomial(weights, count, replacement, on_shortfall="fill", **SEEDS)
        assert_same(runner.multinomial(weights, count, replacement, **SEEDS), expected)
    ptr = torch.cat([torch.zeros(1).long(), (1 + 37 * torch.arange(51) % length).cumsum(0)])
    for job, replacement in [("segments with", True), ("segments without", False)]:
        expected = tm.segment_multinomial(weights.flatten(), ptr, 5, replacement, **SEEDS)
        assert_same(runner.run(job, weights, 5, *SEEDS.values())[0], expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [*LENGTHS, 20_000])
def test_batches_of_logits_are_the_same(runner, length, dtype):
    logits = inputs.logits("peaked", 21, length, dtype)
    tokens = torch.zeros(21, dtype=torch.int64)
    for settings in [(1, 0, 1, 0), (0, 0, 1, 0), (0.7, 5, 1, 0), (1, 0, 0.9, 0), (2, 0, 1, 0.1, 3)]:
        options = dict(zip(["temperature", "top_k", "top_p", "min_p"], settings, strict=False))
        options["mask"] = torch.arange(length) % 3 > 0 if len(settings) > 4 else None

        def run(job, settings=settings):
            return runner.run(job, logits, 1, *SEEDS.values(), *settings)

        assert_same(run("tokens")[0][:, 0], tm.sample_logits(logits, **options, **SEEDS))
        assert_same(run("log_softmax")[1], tm.filtered_log_softmax(logits, **options).flatten())
        if dtype == torch.float32:
            own = logits.clone().requires_grad_()
            scores = tm.log_prob_and_entropy(own, tokens, **options)
            (gradient,) = torch.autograd.grad(scores, own, [torch.ones(21)] * 2)
            assert_same(run("train")[1], torch.cat([*scores, gradient.flatten()]).detach())


@pytest.mark.parametrize("bad", [math.nan, math.inf, -1e-30])
@pytest.mark.parametrize("length", [7, 300, 5000])
def test_no_invalid_value_is_missed(runner, length, bad):
    jobs = [("with", 1), ("with", 300), ("without", 3)]
    if bad != -1e-30:
        jobs += [
            ("tokens", 1, *settings) for settings in [(1, 0, 1, 0), (0, 0, 1, 0), (1, 5, 1, 0)]
        ]
    for column in (0, length // 2, length - 1):
        values = torch.rand(21, length)
        values[9, column] = bad
        for job, count, *settings in jobs:
            with pytest.raises(subprocess.CalledProcessError) as failure:
                runner.run(job, values, count, 0, 0, *settings)
            assert failure.value.returncode > 0, "it crashed"
