"""Long rows that send the CUDA search down each of its ways, against the CPU."""

import random

import inputs
import pytest
import torch
from targets import DTYPES, assert_same

import torch_multinomial as tm


def sampled_places(length):
    """Where the first pass takes its samples."""
    index = torch.arange(length)
    return index % 1024 // 32 == index % 4 * 8


def misleading(logits, shift):
    return logits + shift * sampled_places(logits.size(-1))


CHANGES = {
    "none": lambda logits: logits,
    "high samples": lambda logits: misleading(logits, 2),
    "low samples": lambda logits: misleading(logits, -4),
    "best first": lambda logits: logits - 2 * torch.arange(logits.size(-1)).add(9).log(),
    "huge": lambda logits: logits.clamp(min=-9) * 3000,
    "tiny": lambda logits: logits.clamp(min=-9) * 1e-30,
}


def settings_for(rng, length):
    settings = {
        "top_k": rng.choice([0, 0, 1, 50, 100, 300, 1100, 2000, 5000, length - 7]),
        "top_p": rng.choice([1, 1, 0.05, 0.5, 0.9, 0.99, 1 - 1e-9]),
        "min_p": rng.choice([0, 0, 0, 0.2, 1e-4]),
        "temperature": rng.choice([1, 1, 0.3, 4, 0, 1e-30]),
        "ties": rng.choice(["keep", "first"]),
        "order": rng.sample(["temperature", "top_k", "top_p", "min_p"], 4),
    }
    if share := rng.choice([0, 0, 0, 0.5, 0.001]):
        settings["mask"] = (torch.rand(length) < share).index_fill(0, torch.tensor(5), True)
    return settings


@pytest.mark.parametrize("case", range(120))
def test_threshold_and_draws_are_the_cpus(gpu, case):
    rng = random.Random(case)
    torch.manual_seed(case)
    length = rng.choice([4097, 16_000, 40_001, 40_001, 140_000]) if case else 270_000
    logits = inputs.logits(rng.choice(["peaked"] * 5 + inputs.LOGIT_KINDS), 1, length, seed=case)
    logits = CHANGES[rng.choice(list(CHANGES))](logits).to(rng.choice(DTYPES))
    settings = settings_for(rng, length) | {"on_invalid": "mask"}
    settings |= {} if case else {"top_p": 0.9, "top_k": 0, "min_p": 0, "temperature": 1}

    def results(logits, **settings):
        drawn = tm.sample_logits(logits, num_samples=3, seed=case, return_logprobs=True, **settings)
        single = tm.sample_logits(logits, seed=case, **settings)
        return *drawn, single, tm.filtered_log_softmax(logits, **settings)

    expected = gpu.on_cpu(results, logits, **settings)
    if "mask" in settings:
        settings["mask"] = settings["mask"].to(gpu.device)
    assert_same(results(logits.to(gpu.device), **settings), expected, settings)


SHORT_WAYS = [
    *({"top_k": count} for count in (1, 50, 200, 500)),
    {"top_k": 50, "top_p": 0.8, "min_p": 0.05, "ties": "first"},
    {"top_k": 400, "top_p": 0.9, "temperature": 3},
    {"top_p": 0.2},
    {"top_p": 0.9},
    {"top_p": 0.9, "ties": "first", "min_p": 1e-5},
    {"top_p": 0.9, "min_p": 0.1},
    {"top_p": 0.9, "temperature": 2, "order": ["top_p", "temperature", "top_k", "min_p"]},
    {"top_p": 0.9, "top_k": 700, "order": ["temperature", "top_p", "top_k", "min_p"]},
    {"min_p": 0.01},
    {"temperature": 0},
]
# Rows whose lines can be read four logits at a time, and rows whose lines cannot.
LAYOUTS = {
    "aligned": lambda logits: logits[:, :32_008],
    "odd_length": lambda logits: logits[:, :32_001],
    "odd_start": lambda logits: logits[:, 1:32_001],
    "gaps": lambda logits: logits[:, ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("settings", SHORT_WAYS, ids=str)
def test_single_draws_by_the_short_way_are_the_cpus(gpu, settings, layout):
    rng = random.Random(f"{settings}{layout}")
    stored = (3 * torch.randn(6, 64_000)).to(rng.choice([torch.float32, torch.bfloat16]))
    mask = torch.rand(LAYOUTS[layout](stored).shape) < 0.5 if rng.random() < 0.3 else None

    def draw(stored, mask):
        return tm.sample_logits(LAYOUTS[layout](stored), mask=mask, seed=1, **settings)

    expected = gpu.on_cpu(draw, stored, mask)
    arguments = [one if one is None else one.to(gpu.device) for one in (stored, mask)]
    assert_same(draw(*arguments), expected)
