"""Weights and logits as users have them."""

import functools
import importlib
from typing import Any

import torch

from .case import Setup, Unavailable

KINDS = ["softmax", "distilgpt2", "zipf", "mask", "sorted"]


@functools.cache
def language_model(name: str) -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        return AutoModelForCausalLM.from_pretrained(name).eval(), tokenizer
    except OSError as error:
        raise Unavailable(f"cannot download {name}") from error


def real_text() -> str:
    """The Python language reference, which comes with Python."""
    return "\n".join(importlib.import_module("pydoc_data.topics").topics.values())


def model_logits(setup: Setup) -> torch.Tensor:
    """The model's next-token logits at 64 places in a real text, kept for offline runs."""
    path = setup.folder / f"{setup.model.replace('/', '--')}.pt"
    if not path.exists():
        model, tokenizer = language_model(setup.model)
        tokens = tokenizer(real_text()[:2000], return_tensors="pt").input_ids[:, :64]
        with torch.no_grad():
            torch.save(model(tokens).logits[0].clone(), path)
    return torch.load(path, map_location=setup.device)


def logits(setup: Setup, kind: str, rows: int, length: int, dtype: torch.dtype) -> torch.Tensor:
    rows, length = setup.size(rows), setup.size(length)
    if kind == "distilgpt2" and not setup.is_rehearsal:
        return model_logits(setup).to(dtype)
    scale = 0.1 if kind == "flat" else 3.0
    return torch.randn(rows, length, device=setup.device).mul_(scale).to(dtype)


def weights(setup: Setup, kind: str, rows: int, length: int, dtype: torch.dtype) -> torch.Tensor:
    rows, length = setup.size(rows), setup.size(length)
    if kind == "giant":
        values = torch.full((rows, length), 1e-30, device=setup.device)
        values[:, length // 2] = 1
    elif kind == "zipf":
        ranks = torch.rand(rows, length, device=setup.device).argsort(-1) + 1
        values = (10 * length / ranks).floor()
    elif kind == "mask":
        values = (torch.rand(rows, length, device=setup.device) < 0.02).float()
        values[:, :8] = 1
    else:
        source = "distilgpt2" if kind == "distilgpt2" else "peaked"
        values = logits(setup, source, rows, length, torch.float32).softmax(-1)
    return (values.sort(-1).values if kind == "sorted" else values).to(dtype)
