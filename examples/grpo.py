"""Takes GRPO steps on distilgpt2, with a top-p rollout, and rewards text that has digits.

It scores each rollout twice, with log_prob_and_entropy and with plain torch, and compares the time
and the memory of that part: from the logits to their gradient.
"""

import argparse
import os
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_multinomial as tm

PROMPT, GROUP, TOP_P, CLIP = "The price of the ticket was", 8, 0.9, 0.2
Score = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


def score_with_ours(
    logits: torch.Tensor, tokens: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    return tm.log_prob_and_entropy(logits, tokens, top_p=TOP_P)


def score_in_torch(logits: torch.Tensor, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    ordered, order = logits.detach().sort(descending=True)
    probs = ordered.softmax(-1)
    is_removed = probs.cumsum(-1) - probs >= TOP_P
    logprobs = logits.masked_fill(is_removed.scatter(-1, order, is_removed), -1e4).log_softmax(-1)
    return logprobs.gather(-1, tokens[..., None])[..., 0], -(logprobs.exp() * logprobs).sum(-1)


@torch.no_grad()
def roll_out(model: Any, prompts: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The new tokens, and their log-probabilities under the filter."""
    given, cache, steps = prompts, None, []
    for _ in range(count):
        output = model(given, past_key_values=cache, use_cache=True)
        steps.append(tm.sample_logits(output.logits[:, -1], top_p=TOP_P, return_logprobs=True))
        given, cache = steps[-1][0][:, None], output.past_key_values
    tokens, logprobs = (torch.stack(column, 1) for column in zip(*steps, strict=True))
    return tokens, logprobs


def gradient(score: Score, logits: torch.Tensor, *rollout: torch.Tensor) -> torch.Tensor:
    tokens, old_logprobs, advantages = rollout
    leaf = logits.detach().requires_grad_()
    logprobs, entropy = score(leaf, tokens)
    # A token that has left the top-p set scores -inf, and so has a ratio of 0.
    ratios = (logprobs - old_logprobs).exp()
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages)
    return torch.autograd.grad(-(gains + 0.01 * entropy).mean(), leaf)[0]


def peak_bytes(score: Score, *arguments: torch.Tensor) -> int:
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        gradient(score, *arguments)
    events: Any = profiler.events()
    held = peak = 0
    for event in sorted(events, key=lambda event: event.time_range.start):
        held += event.self_cpu_memory_usage
        peak = max(peak, held)
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--tokens", type=int, default=16)
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.tokens) < 1:
        parser.error("--steps and --tokens must be at least 1")
    # The profiler would log each start and stop.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    torch.manual_seed(0)
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
        model = AutoModelForCausalLM.from_pretrained(arguments.model).eval()
    except OSError as error:
        raise SystemExit(f"Could not download or open the model {arguments.model!r}.") from error
    prompts = tokenizer([PROMPT] * GROUP, return_tensors="pt").input_ids
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-5)
    scores: dict[str, Score] = {"torch_multinomial": score_with_ours, "torch": score_in_torch}
    seconds, gradients = dict.fromkeys(scores, 0.0), {}
    for step in range(arguments.steps):
        tokens, old_logprobs = roll_out(model, prompts, arguments.tokens)
        texts = tokenizer.batch_decode(tokens)
        rewards = torch.tensor([sum(map(str.isdigit, text)) for text in texts], dtype=torch.float32)
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
        logits = model(torch.cat([prompts, tokens], 1)).logits[:, prompts.size(1) - 1 : -1]
        scored = logits, tokens, old_logprobs, advantages[:, None]
        for name, score in scores.items():
            start = time.perf_counter()
            gradients[name] = gradient(score, *scored)
            seconds[name] += time.perf_counter() - start
        optimizer.zero_grad()
        logits.backward(gradients["torch_multinomial"])
        optimizer.step()
        gap = (gradients["torch"] - gradients["torch_multinomial"]).abs().max()
        print(f"step {step}: mean reward {rewards.mean():.2f}, gradients differ by {gap:.1e}")
    for name, score in scores.items():
        milliseconds = 1e3 * seconds[name] / arguments.steps
        print(f"{name:17} {milliseconds:7.1f} ms {peak_bytes(score, *scored) / 2**20:7.1f} MiB")


if __name__ == "__main__":
    main()
