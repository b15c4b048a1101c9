"""Takes GRPO steps on distilgpt2, and rewards text that has digits.

A rollout samples with top-p, and records the set of tokens that it kept at each position. Training
scores against those sets, from the hidden states. Each score is also made from the whole logits in
plain torch, to compare the time and the memory of that part.
"""

import argparse
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_multinomial as tm

PROMPT, GROUP, CLIP, PASSES = "The price of the ticket was", 8, 0.2, 2
# A small model is unsure at times, so top-k bounds the sets.
TEMPERATURE, TOP_P, MAX_KEPT = 0.8, 0.9, 256


class Rollout(NamedTuple):
    tokens: torch.Tensor
    logprobs: torch.Tensor
    kept: torch.Tensor


Scores = tuple[torch.Tensor, torch.Tensor]
Score = Callable[[torch.Tensor, torch.Tensor, Rollout], Scores]


def score_with_ours(hidden: torch.Tensor, weight: torch.Tensor, rollout: Rollout) -> Scores:
    return tm.linear_log_prob_and_entropy(
        hidden, weight, rollout.tokens, kept=rollout.kept, temperature=TEMPERATURE
    )


def score_in_torch(hidden: torch.Tensor, weight: torch.Tensor, rollout: Rollout) -> Scores:
    logits = torch.nn.functional.linear(hidden, weight) / TEMPERATURE
    own = logits.gather(-1, rollout.kept.clamp(min=0)).masked_fill(rollout.kept < 0, -1e9)
    logprobs = own.log_softmax(-1)
    chosen = (logprobs * (rollout.kept == rollout.tokens[..., None])).sum(-1)
    return chosen, -(logprobs.exp() * logprobs).sum(-1)


@torch.no_grad()
def roll_out(model: Any, prompts: torch.Tensor, count: int) -> Rollout:
    filters: Any = {"temperature": TEMPERATURE, "top_k": MAX_KEPT, "top_p": TOP_P, "ties": "first"}
    given, cache, steps = prompts, None, []
    for _ in range(count):
        output = model(given, past_key_values=cache, use_cache=True)
        logits = output.logits[:, -1]
        tokens, logprobs = tm.sample_logits(logits, return_logprobs=True, **filters)
        steps.append((tokens, logprobs, tm.kept_tokens(logits, MAX_KEPT, **filters)))
        given, cache = tokens[:, None], output.past_key_values
    return Rollout(*(torch.stack(column, 1) for column in zip(*steps, strict=True)))


def gradients(
    score: Score, head: list[torch.Tensor], rollout: Rollout, advantages: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """By the hidden states and the weight."""
    hidden, weight = (one.detach().requires_grad_() for one in head)
    # Each sampled token is in its set, however far the policy has moved.
    logprobs, entropy = score(hidden, weight, rollout)
    ratios = (logprobs - rollout.logprobs).exp()
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages)
    return torch.autograd.grad(-(gains + 0.01 * entropy).mean(), (hidden, weight))


def peak_bytes(score: Score, *arguments: Any) -> int:
    """Beside the gradients."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        results = gradients(score, *arguments)
    events: Any = profiler.profiler.kineto_results.events()  # type: ignore[union-attr]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak - sum(one.nbytes for one in results)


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
    seconds, found = dict.fromkeys(scores, 0.0), {}
    for step in range(arguments.steps):
        rollout = roll_out(model, prompts, arguments.tokens)
        texts = tokenizer.batch_decode(rollout.tokens)
        rewards = torch.tensor([sum(map(str.isdigit, text)) for text in texts], dtype=torch.float32)
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
        for _ in range(PASSES):
            states = model.base_model(torch.cat([prompts, rollout.tokens], 1)).last_hidden_state
            head = [states[:, prompts.size(1) - 1 : -1], model.get_output_embeddings().weight]
            scored = head, rollout, advantages[:, None]
            for name, score in scores.items():
                start = time.perf_counter()
                found[name] = gradients(score, *scored)
                seconds[name] += time.perf_counter() - start
            pairs = zip(*found.values(), strict=True)
            gap = max(float((ours - theirs).norm() / theirs.norm()) for ours, theirs in pairs)
            optimizer.zero_grad()
            torch.autograd.backward(head, found["torch_multinomial"])
            optimizer.step()
        size = (rollout.kept >= 0).sum(-1).float().mean()
        print(
            f"step {step}: mean reward {rewards.mean():.2f}, {size:.0f} tokens in a set, "
            f"gradients differ by {gap:.1e}"
        )
    for name, score in scores.items():
        milliseconds = 1e3 * seconds[name] / (arguments.steps * PASSES)
        print(f"{name:17} {milliseconds:7.1f} ms {peak_bytes(score, *scored) / 2**20:7.1f} MiB")


if __name__ == "__main__":
    main()
