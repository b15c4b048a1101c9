"""Generates text with a language model, and times the sampling beside torch's and transformers'."""

import argparse
import dataclasses
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import torch_multinomial as tm

# Takes the last logits and the position, and returns a token a row.
Sampler = Callable[[torch.Tensor, int], torch.Tensor]


@dataclasses.dataclass
class Request:
    prompt: str
    seed: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0


REQUESTS = [
    Request("The lighthouse keeper opened the door and", seed=1, temperature=0.8, top_p=0.9),
    Request("In a recent study, scientists found", seed=2, top_k=40),
    Request("The best way to cook rice is", seed=3, temperature=1.2, min_p=0.1),
    Request(
        "Once upon a time, in a small village,", seed=4, temperature=0.9, top_k=200, top_p=0.95
    ),
]


class MultinomialHead(torch.nn.Module):
    """A sampling layer that calls the operator itself."""

    def forward(self, probabilities: torch.Tensor) -> torch.Tensor:
        return torch.ops.mylib.multinomial(probabilities, 1)[:, 0]


class Stopwatch:
    """Adds up the time spent inside it."""

    def __init__(self, device: torch.device) -> None:
        self._device = torch.get_device_module(device)
        self.seconds = 0.0

    def __enter__(self) -> None:
        self._device.synchronize()
        self.seconds -= time.perf_counter()

    def __exit__(self, *exception: object) -> None:
        self._device.synchronize()
        self.seconds += time.perf_counter()


def decode(
    model: Any, tokenizer: Any, prompts: list[str], steps: int, sample: Sampler
) -> list[str]:
    batch = tokenizer(prompts, return_tensors="pt", padding=True).to(model.device)
    text = fresh = batch.input_ids
    mask = batch.attention_mask
    cache = None
    for step in range(steps):
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -fresh.size(1) :]
        output = model(fresh, attention_mask=mask, position_ids=positions, cache=cache)
        cache = output.cache
        fresh = sample(output.logits[:, -1], step)[:, None]
        text = torch.cat([text, fresh], 1)
        mask = torch.cat([mask, torch.ones_like(fresh)], 1)
    return [" ".join(one.split()) for one in tokenizer.batch_decode(text, skip_special_tokens=True)]


def compare_multinomials(model: Any, tokenizer: Any, prompt: str, steps: int) -> None:
    head = MultinomialHead()
    ours, theirs = Stopwatch(model.device), Stopwatch(model.device)

    def sample(logits: torch.Tensor, step: int) -> torch.Tensor:
        probabilities = (logits / 0.8).softmax(-1)
        with theirs:
            torch.multinomial(probabilities, 1)
        with ours:
            return head(probabilities)

    decode(model, tokenizer, [prompt], 1, sample)
    ours.seconds = theirs.seconds = 0
    print(decode(model, tokenizer, [prompt], steps, sample)[0])
    print(f"\nTime spent sampling {steps} tokens")
    print(f"  torch.ops.mylib.multinomial {ours.seconds * 1e3:8.2f} ms")
    print(f"  torch.multinomial           {theirs.seconds * 1e3:8.2f} ms")


def fused_sampler(device: torch.device) -> Sampler:
    settings: dict[str, Any] = {
        name: torch.tensor([getattr(request, name) for request in REQUESTS], device=device)
        for name in ("seed", "temperature", "top_k", "top_p", "min_p")
    }
    return lambda logits, step: tm.sample_logits(logits, offset=step, **settings)


def transformers_sampler(device: torch.device) -> Sampler:
    """What `generate` does. Its processors take one setting each, so they run row by row."""
    rows = []
    for request in REQUESTS:
        processors = transformers.LogitsProcessorList()
        if request.temperature != 1:
            processors.append(transformers.TemperatureLogitsWarper(request.temperature))
        if request.top_k:
            processors.append(transformers.TopKLogitsWarper(request.top_k))
        if request.top_p < 1:
            processors.append(transformers.TopPLogitsWarper(request.top_p))
        if request.min_p:
            processors.append(transformers.MinPLogitsWarper(request.min_p))
        rows.append((processors, torch.Generator(device).manual_seed(request.seed)))

    def sample(logits: torch.Tensor, step: int) -> torch.Tensor:
        tokens = [
            torch.multinomial(processors(None, row[None]).softmax(-1), 1, generator=generator)
            for row, (processors, generator) in zip(logits, rows, strict=True)
        ]
        return torch.cat(tokens)[:, 0]

    return sample


def serve_requests(
    model: Any, tokenizer: Any, steps: int, sampler: Sampler
) -> tuple[list[str], str]:
    """The texts, and a line on the speed."""
    whole, sampling = Stopwatch(model.device), Stopwatch(model.device)

    def sample(logits: torch.Tensor, step: int) -> torch.Tensor:
        with sampling:
            return sampler(logits, step)

    prompts = [request.prompt for request in REQUESTS]
    decode(model, tokenizer, prompts, 2, sampler)
    with whole:
        texts = decode(model, tokenizer, prompts, steps, sample)
    rate = steps * len(prompts) / whole.seconds
    return texts, f"{rate:8.1f} tokens/s, of which sampling took {sampling.seconds * 1e3:.1f} ms"


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--prompt", default="The secret of a good sampler is")
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    if arguments.tokens < 1 or not arguments.prompt:
        parser.error("--tokens must be at least 1, and --prompt must not be empty")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
        model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model)
    except OSError as error:
        sys.exit(
            f"Could not download or open the model {arguments.model!r}: {error}\n"
            "This example needs no download: tools/example bandit_policy"
        )
    tokenizer.pad_token = tokenizer.eos_token
    model = model.to(arguments.device).eval()
    torch.manual_seed(0)

    compare_multinomials(model, tokenizer, arguments.prompt, arguments.tokens)
    print("\nOne batch, each request with its own settings and seed")
    texts, ours = serve_requests(model, tokenizer, arguments.tokens, fused_sampler(model.device))
    _, theirs = serve_requests(
        model, tokenizer, arguments.tokens, transformers_sampler(model.device)
    )
    for text in texts:
        print(f"- {text}")
    print(f"\n  sample_logits {ours}\n  transformers  {theirs}")


if __name__ == "__main__":
    main()
