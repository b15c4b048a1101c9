"""apply_penalties_, against the dense formula of vLLM 0.36 in float64."""

import math
import random

import inputs
import numpy as np
import pytest
import torch
from expecttest import assert_expected_inline
from targets import DTYPES, assert_same, error_of, peak_bytes

import torch_multinomial as tm


def rounded_once(values, dtype):
    """torch goes through float32 on its way to 16 bits, and so rounds twice."""
    if dtype != torch.bfloat16:
        with np.errstate(over="ignore"):
            return torch.from_numpy(values.numpy().astype(f"f{dtype.itemsize}"))
    spacing = 2.0 ** (values.frexp().exponent.double() - 8).clamp(min=-133)
    return ((values / spacing).round() * spacing).to(dtype)


def dense(logits, tokens, repetition=1.0, presence=0.0, frequency=0.0, prompt_length=0):
    repetition, presence, frequency, prompt_length = (
        torch.as_tensor(one, dtype=torch.float64).cpu().view(-1, 1)
        for one in (repetition, presence, frequency, prompt_length)
    )
    values, tokens = logits.double().cpu(), tokens.cpu().long()

    def counts(is_counted):
        ones = (is_counted & (tokens >= 0)).double()
        return torch.zeros_like(values).scatter_add_(1, tokens.clamp(min=0), ones)

    generated = counts(torch.arange(tokens.size(1)) >= prompt_length)
    scaled = torch.where(values > 0, values / repetition, values * repetition)
    penalised = scaled - frequency * generated - presence * (generated > 0)
    return rounded_once(penalised.where(counts(True) > 0, values), logits.dtype)


@pytest.mark.parametrize("case", range(40))
def test_equals_the_dense_formula_and_is_undone(target, case):
    rng = random.Random(case)
    rows, length = rng.choice([1, 3, 9]), rng.choice([1, 2, 33, 3000])
    history = rng.choice([0, 1, 31, 33, 700])
    kind, dtype = rng.choice(["peaked", "ties", "masked", "lowest"]), DTYPES[case % 4]
    logits = inputs.logits(kind, rows, length, dtype, case).to(target.device)
    tokens = torch.randint(-1, min(length, rng.choice([3, length])), (rows, history))
    tokens = tokens.to(target.device, rng.choice([torch.int32, torch.int64]))
    settings = {
        "repetition": torch.rand(rows) * 2 + 0.1,
        "presence": torch.randn(rows, dtype=torch.float64),
        "frequency": torch.randn(rows).half(),
        "prompt_length": torch.randint(history + 2, (rows,)),
    }
    settings = {
        name: rng.choice([one.to(target.device), one[0].item()]) for name, one in settings.items()
    }
    before = logits.clone()
    saved = tm.apply_penalties_(logits, tokens, **settings)
    assert_same(logits, dense(before, tokens, **settings))
    assert_same(logits.scatter_(-1, *saved), before)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("sign", [1, -1])
def test_sixteen_bits_are_rounded_once(target, dtype, sign):
    eps = torch.finfo(dtype).eps
    logits = target.tensor([[sign], [sign * (1 + eps)]], dtype)
    # Each lands just beside a tie, and float32 would put it on the tie.
    presence = target.tensor([eps / 2 + 2**-40, eps / 2 - 2**-40], torch.float64) * -sign
    tm.apply_penalties_(logits, target.tensor([[0], [0]], torch.int64), presence=presence)
    assert logits.flatten().tolist() == [sign * (1 + eps)] * 2


def test_a_token_that_repeats_very_often(device):
    logits = torch.zeros(1, 3, dtype=torch.bfloat16, device=device)
    tm.apply_penalties_(
        logits, torch.ones(1, 2**17 + 2**10, device=device).long(), frequency=2**-17
    )
    assert logits.tolist() == [[0, -1 - 2**-7, 0]]


def test_views_and_any_batch(target):
    whole = inputs.logits("peaked", 6, 50).to(target.device)
    tokens = torch.randint(-1, 50, (6, 20)).to(target.device)
    presence = target.tensor([1, 2])
    expected = dense(whole, tokens, 1.3, presence.repeat_interleave(3))
    for name, layout in inputs.layouts(whole):
        tm.apply_penalties_(
            layout.unflatten(0, (2, 3)),
            tokens.view(2, 3, -1),
            repetition=np.float64(1.3),
            presence=presence[:, None],
            prompt_length=np.int32(0),
        )
        assert_same(layout, expected, name)
    assert tm.apply_penalties_(whole[:0], tokens[:0]).values.shape == (0, 20)
    tm.apply_penalties_(whole[0], tokens[0], repetition=1.3, presence=1)
    assert_same(whole[0], expected[0])


def test_errors_leave_the_logits_as_they_were():
    logits, tokens = torch.randn(2, 5), torch.tensor([[0, 1], [2, -1]])
    before = logits.clone()

    def message(tokens=tokens, logits=logits, **settings):
        return error_of(tm.apply_penalties_, logits, tokens, **{"presence": 1} | settings)

    messages = [
        message(tokens + 3),
        message(tokens - 1),
        message(tokens[0]),
        message(tokens.float()),
        message(tokens.tolist()),
        message(repetition=0),
        message(presence=math.nan),
        message(frequency=math.inf),
        message(prompt_length=-1),
        message(prompt_length=0.5),
        message(repetition=torch.tensor([1, -0.1])),
        message(frequency=torch.tensor([1, math.nan])),
        message(prompt_length=torch.tensor([1, -4])),
        message(presence=torch.ones(3)),
        message(tokens[:, :1].expand(-1, 2**31 + 1)),
        message(logits=logits.detach().requires_grad_()),
    ]
    assert_same(logits, before)
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: invalid token (it is neither -1 nor in the vocabulary): row 1, index 0 holds 5, in a vocabulary of 5. Pad with -1
RuntimeError: invalid token (it is neither -1 nor in the vocabulary): row 1, index 1 holds -2, in a vocabulary of 5. Pad with -1
RuntimeError: tokens must have a history for each row (shape [2]) along one more axis, but has shape [2]
RuntimeError: tokens must hold integers, but got Float; convert it with .long()
TypeError: tokens must be a torch.Tensor, but got list; torch.as_tensor converts arrays and lists
RuntimeError: repetition must be finite and above 0, but got 0
RuntimeError: presence must be finite, but got nan
RuntimeError: frequency must be finite, but got inf
RuntimeError: prompt_length must be at least 0, but got -1
TypeError: prompt_length must be an integer, but got 0.5
RuntimeError: repetition must be finite and above 0: row 1 has -0.1
RuntimeError: frequency must be finite: row 1 has nan
RuntimeError: prompt_length must be at least 0: row 1 has -4
RuntimeError: presence must be a scalar, or have one entry per row (shape [2]), but has shape [3]
RuntimeError: a history may have at most 2147483648 tokens, but has 2147483649
RuntimeError: apply_penalties_ has no gradient, but the logits or a setting require grad. Call it under torch.no_grad(), or pass them detached""",
    )


def test_memory_follows_the_history(threads):
    threads(1)
    logits, tokens = torch.zeros(4, 2**24), torch.randint(2**24, (4, 512))
    tm.apply_penalties_(logits, tokens)
    assert peak_bytes(lambda: tm.apply_penalties_(logits, tokens, frequency=1)) < 2**20


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_compiled_graph_serves_every_step(device, backend):
    def step(logits, tokens, presence, prompt_length):
        saved = tm.apply_penalties_(
            logits, tokens, repetition=1.5, presence=presence, prompt_length=prompt_length
        )
        return saved.indices, saved.values

    torch.compiler.reset()
    compiled = torch.compile(step, backend=backend, fullgraph=True, dynamic=True)
    for number in range(4):
        logits = torch.randn(3, 40 + number, device=device)
        tokens = torch.randint(-1, 40, (3, 9 + number), device=device)
        before, settings = logits.clone(), (0.1 + number, 5 + number)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            saved = compiled(logits, tokens, *settings)
        assert_same(logits, dense(before, tokens, 1.5, settings[0], 0, settings[1]))
        assert_same(logits.scatter_(-1, *saved), before)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap():
    logits, tokens, presence = torch.randn(3, 9), torch.randint(9, (3, 4)), torch.rand(3)
    expected = dense(logits, tokens, presence=presence)
    torch.vmap(lambda *own: tm.apply_penalties_(*own[:2], presence=own[2]))(
        logits, tokens, presence
    )
    assert_same(logits, expected)
