"""The digests that pin the random stream. They are plain asserts, which no tool can rewrite."""

import hashlib

import torch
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
    return as_text(results)


def digests_of_other_operators(device):
    """The operators that kernel_runner.cpp does not serve."""
    names = "race", "log_softmax", "scores", "entropy", "draft", "segments", "tree"
    names += "gradient", "counts", "resample", "strata"
    results = {name: [] for name in names}
    options = {"seed": 2026, "offset": 3}
    for length in (18, 1000, 5001):
        counts = (torch.arange(6 * length).view(6, length) ** 2 % 1009).to(device)
        tokens, ptr = counts[:, -1] % 18, torch.arange(7, device=device) ** 2 * length // 6
        for dtype in DTYPES:
            values = (counts % 251 / 64).to(dtype)
            for filters in ({}, {"top_k": 9, "top_p": 0.9, "ties": "first", "mask": counts > 99}):
                results["race"].append(
                    tm.sample_logits(values, method="race", **filters, **options)
                )
                results["log_softmax"].append(tm.filtered_log_softmax(values, **filters) + 0.0)
                scores = tm.token_logprobs(values, tokens, top_n=3, **filters)
                results["scores"] += [part + 0 for part in scores if part is not scores.entropy]
                results["entropy"].append(scores.entropy + 0)
                leaf = values.clone().requires_grad_()
                scored = tm.log_prob_and_entropy(leaf, tokens, **filters)
                arriving = [torch.ones(6, device=device)] * 2
                results["gradient"].append(torch.autograd.grad(scored, leaf, arriving)[0] + 0.0)
            totals = torch.tensor([1, 40, 3000, 10**5, 10**8, 2**40], device=device)
            results["counts"].append(tm.multinomial_counts(values, totals, **options))
            for method, are_logs in (("systematic", False), ("stratified", True)):
                results["resample"].append(
                    tm.resample(values, 300, method=method, log_weights=are_logs, **options)
                )
            drafts = values.view(2, 3, -1), tokens[:4].view(2, 2), values[:4].view(2, 2, -1) + 1
            results["draft"] += tm.verify_draft(*drafts, **options)
            for replacement in (False, True):
                results["segments"].append(
                    tm.segment_multinomial(values.flatten(), ptr, 9, replacement, **options)
                )
            tree = tm.SumTree(values[0])
            tree.update(tokens, values[1, :6])
            results["tree"] += [tree.sample(50, **options), tree.total]
            results["strata"].append(tree.sample(50, method="stratified", **options))
    return as_text(results)


def as_text(results):
    return "\n".join(
        f"{name} {hashlib.sha256(str([part.tolist() for part in parts]).encode()).hexdigest()[:16]}"
        for name, parts in results.items()
    )


def assert_other_operators_pinned(text):
    assert (
        text
        == """\
race 52eb314fbd0884db
log_softmax 54ca06bfeae8f093
scores 6e59cd73b21730f0
entropy 517d402892f70b39
draft 4b01a2316c08ec94
segments 94e622f7a6d451d0
tree 445878a099e859c8
gradient 419cffc0fbac744e
counts 312fc9f4e318a66b
resample ef07a2277b1de127
strata 65f126d49e080c4e"""
    ), text


def assert_pinned(text):
    # A change here changes users' samples: docs/algorithms.md says what a release must then do.
    assert (
        text
        == """\
one 25685c1c3f42c2b6
with ed6d439a09a3537f
without ca80b245bac2ef89
alias dbd13ddd13314481
logits 4aa1f67f382f7ac5
logprobs 1ae86f29b4326328"""
    ), text
