"""Kernels from another compiler or processor, which tools/check_builds hands in."""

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

    def _run(self, job, rows, count, seed, offset, *filters):
        numbers = DTYPES.index(rows.dtype), *rows.shape, count, seed, offset, *filters
        output = subprocess.run(
            [*self._command, job, self._instruction_set, *map(str, numbers)],
            input=rows.view(torch.uint8).numpy().tobytes(),
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
        indices, rest = torch.tensor(list(output), dtype=torch.uint8).tensor_split(
            [8 * len(rows) * count]
        )
        return indices.view(torch.int64).view(-1, count), rest

    def multinomial(self, weights, count, replacement=False, *, seed, offset):
        return self._run("with" if replacement else "without", weights, count, seed, offset)[0]

    def AliasTable(self, weights):
        return types.SimpleNamespace(
            sample=lambda count, seed, offset: self._run("alias", weights, count, seed, offset)[0]
        )

    def sample_logits(
        self, logits, return_logprobs, seed, offset, temperature=1, top_k=0, top_p=1, min_p=0
    ):
        tokens, rest = self._run(
            "logits", logits, 1, seed, offset, temperature, top_k, top_p, min_p
        )
        return tokens[:, 0], rest.view(torch.float32)


@pytest.fixture(params=["portable", "this processor's"])
def runner(request):
    command = request.config.getoption("--kernel-runner")
    if not command:
        pytest.skip("needs --kernel-runner")
    is_portable = request.param == "portable" or "qemu" in command
    return Runner(command, "portable" if is_portable else tm.build_config()["cpu kernels"])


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
