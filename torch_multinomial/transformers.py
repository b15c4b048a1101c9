"""Samples inside an unmodified `generate`. Importing this module needs `transformers`."""

from typing import Any

import torch
import transformers

from ._arguments import as_int64, as_size
from ._logits import sample_logits


class SamplingLogitsProcessor(transformers.LogitsProcessor):
    """Draws each row's token, and leaves it as the only one with a finite score.

    Pass it last in `logits_processor`, with `do_sample=False`: greedy decoding then picks what was
    drawn. Beam search needs the scores, so it does not suit that.

    Args:
        seed: An int, or one a prompt. A request's tokens then do not depend on its batch.
        offset: Added to the number of tokens generated so far, to give each step's offset.
        settings: Those of `sample_logits`. A list gives one value a prompt.
    """

    def __init__(self, *, seed: Any = None, offset: Any = 0, **settings: Any) -> None:
        for name in ("num_samples", "return_logprobs"):
            if name in settings:
                raise TypeError(f"generate takes one token a row, so {name} cannot be set")
        self._options: dict[str, Any] = {
            name: _per_prompt(name, value) if _is_list(value) and name != "order" else value
            for name, value in (settings | {"seed": seed, "offset": offset}).items()
        }
        self._prompts: torch.Tensor | None = None
        self._length = 0

    def reset(self) -> None:
        """Counts steps from 0 again. Only needed if the next prompts are the last output."""
        self._prompts = None

    def _step(self, input_ids: torch.Tensor) -> int:
        prompts, length = self._prompts, input_ids.size(1)
        if (
            prompts is None
            or length != self._length + 1
            or not torch.equal(input_ids[:, : prompts.size(1)], prompts)
        ):
            prompts = self._prompts = input_ids
        self._length = length
        return length - prompts.size(1)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        options = self._options
        for name, value in options.items():
            if isinstance(value, torch.Tensor):
                options[name] = value.to(scores.device)
        if options["seed"] is not None:
            options = options | {"offset": options["offset"] + self._step(input_ids)}
        tokens = sample_logits(scores, **options)
        return torch.full_like(scores, -torch.inf).scatter_(1, tokens[:, None], 0)


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or (
        hasattr(value, "__array_interface__") and value.ndim > 0
    )


def _per_prompt(name: str, values: Any) -> torch.Tensor:
    if name in ("seed", "offset"):
        return torch.tensor([as_int64(name, value) for value in values])
    if name == "top_k":
        return torch.tensor([0 if value is None else as_size(name, value) for value in values])
    off = 0 if name == "min_p" else 1
    return torch.tensor([off if value is None else value for value in values], dtype=torch.float64)
