"""Generates text with a language model, and times the sampling beside torch's and transformers'."""

import argparse
import dataclasses
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

from torch_multinomial.transformers import override

# Takes the last logits, and returns a token a row.
Sampler = Callable[[torch.Tensor], torch.Tensor]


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


def texts_of(tokenizer: Any, tokens: torch.Tensor) -> list[str]:
    texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    return [" ".join(text.split()) for text in texts]


def decode(model: Any, tokenizer: Any, prompt: str, steps: int, sample: Sampler) -> str:
    text = fresh = tokenizer(prompt, return_tensors="pt").input_ids.to(model.device)
    cache = None
    for _ in range(steps):
        output = model(fresh, cache=cache)
        cache = output.cache
        fresh = sample(output.logits[:, -1])[:, None]
        text = torch.cat([text, fresh], 1)
    return texts_of(tokenizer, text)[0]


def compare_multinomials(model: Any, tokenizer: Any, prompt: str, steps: int) -> None:
    head = MultinomialHead()
    ours, theirs = Stopwatch(model.device), Stopwatch(model.device)

    def sample(logits: torch.Tensor) -> torch.Tensor:
        probabilities = (logits / 0.8).softmax(-1)
        with theirs:
            torch.multinomial(probabilities, 1)
        with ours:
            return head(probabilities)

    decode(model, tokenizer, prompt, 1, sample)
    ours.seconds = theirs.seconds = 0
    print(decode(model, tokenizer, prompt, steps, sample))
    print(f"\nTime spent sampling {steps} tokens")
    print(f"  torch.ops.mylib.multinomial {ours.seconds * 1e3:8.2f} ms")
    print(f"  torch.multinomial           {theirs.seconds * 1e3:8.2f} ms")


def serve_requests(model: Any, tokenizer: Any, steps: int) -> None:
    batch = tokenizer([one.prompt for one in REQUESTS], return_tensors="pt", padding=True)
    batch = batch.to(model.device)
    options = {
        "min_new_tokens": steps,
        "max_new_tokens": steps,
        "pad_token_id": tokenizer.pad_token_id,
    }
    settings: dict[str, Any] = {
        name: [getattr(request, name) for request in REQUESTS]
        for name in ("seed", "temperature", "top_k", "top_p", "min_p")
    }
    ours, theirs = Stopwatch(model.device), Stopwatch(model.device)
    model.generate(**batch, **options | {"min_new_tokens": 1, "max_new_tokens": 1})
    with override(model, presence_penalty=0.5, **settings), ours:
        tokens = model.generate(**batch, **options, do_sample=True)
    # By itself, generate takes one setting for the whole batch.
    with theirs:
        model.generate(**batch, **options, do_sample=True, top_k=0, top_p=0.9)

    print("\nOne batch, each request with its own settings and seed")
    for text in texts_of(tokenizer, tokens):
        print(f"- {text}")
    count = steps * len(REQUESTS)
    print(f"\n  generate inside override {count / ours.seconds:8.1f} tokens/s")
    print(f"  generate with top_p=0.9  {count / theirs.seconds:8.1f} tokens/s")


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
    serve_requests(model, tokenizer, arguments.tokens)


if __name__ == "__main__":
    main()
