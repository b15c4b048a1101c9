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
        return *drawn, tm.filtered_log_softmax(logits, **settings)

    expected = gpu.on_cpu(results, logits, **settings)
    if "mask" in settings:
        settings["mask"] = settings["mask"].to(gpu.device)
    with gpu.probe.forcing(rng.choice(["warp_per_draw+one_block", "warp_per_draw+crew"])):
        assert_same(results(logits.to(gpu.device), **settings), expected, settings)
