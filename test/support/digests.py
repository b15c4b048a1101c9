"""The digests that pin the random stream."""

import hashlib

import torch
from expecttest import assert_expected_inline
from targets import DTYPES

import torch_multinomial as tm


def digests(device, sampler=tm):
    """Inputs are made from integers, so that only the stream can change these."""
    results = {name: [] for name in ("one", "with", "without", "alias", "logits", "logprobs")}
    for rows, length in [(50, 18), (3, 1000), (2, 5001)]:
        counts = (torch.arange(rows * length).view(rows, length) ** 2 % 1009).to(device)
        for dtype in DTYPES:
            weights = (counts % 251 / 64).to(dtype)
            options = {"seed": 2026, "offset": 3}
            results["one"].append(sampler.multinomial(weights, 1, **options))
            results["with"].append(sampler.multinomial(weights, 150, True, **options))
            results["without"].append(sampler.multinomial(weights, length // 10 + 3, **options))
            results["alias"].append(sampler.AliasTable(weights).sample(50, **options))
            for settings in ({}, {"temperature": 0.7, "top_p": 0.9}, {"top_k": 9, "min_p": 0.5}):
                tokens, logprobs = sampler.sample_logits(
                    weights, return_logprobs=True, **settings, **options
                )
                results["logits"].append(tokens)
                results["logprobs"].append(logprobs + 0.0)
    return "\n".join(
        f"{name} {hashlib.sha256(str([part.tolist() for part in parts]).encode()).hexdigest()[:16]}"
        for name, parts in results.items()
    )


def assert_pinned(text):
    # A change here changes users' samples: docs/algorithms.md says what a release must then do.
    assert_expected_inline(
        text,
        """\
one 25685c1c3f42c2b6
with ed6d439a09a3537f
without ca80b245bac2ef89
alias dbd13ddd13314481
logits 4aa1f67f382f7ac5
logprobs 1ae86f29b4326328""",
    )
