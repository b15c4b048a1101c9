"""What runs at each step of transformers' `generate`: our processors and stopping criteria.

Note [Handing generate a token]
`generate` takes the argmax of the scores that our last processor returns, and may also keep them
for `output_scores`. In that case they are the row's log-probabilities, but with the drawn token's
negated, which makes it the largest. Our stopping criteria run once the token is taken, and flip
that sign back.
"""

import dataclasses
from typing import Any

import torch
import transformers

from .._calls.float64 import device_for_float64
from .._calls.operators import Options
from .._logits.decoding import filtered_log_softmax, sample_logits
from .._logits.penalties import apply_penalties_

# Far enough apart that no two texts from one seed ever share an offset.
OFFSET_PER_TEXT = 2**32
# The score of a token that was not drawn. Prompt lookup would never propose one of -inf.
_NOT_DRAWN = -100.0


@dataclasses.dataclass
class Generation:
    """What a call's processors and stopping criteria share."""

    prompt_length: int
    texts_per_prompt: int
    eos_tokens: torch.Tensor | None
    keeps_scores: bool
    # The rows that a stopping criterion has ended.
    stopped: torch.Tensor | None = None

    def finished(self, input_ids: torch.Tensor) -> torch.Tensor:
        """An assistant's draft can hold an end that no criterion has seen yet."""
        finished = input_ids.new_zeros(len(input_ids), dtype=torch.bool)
        if self.eos_tokens is not None:
            generated = input_ids[:, self.prompt_length :, None]
            finished = (generated == self.eos_tokens.to(generated.device).flatten()).any((1, 2))
        return finished if self.stopped is None else finished | self.stopped.to(finished.device)

    def per_row(self, options: Options, scores: torch.Tensor) -> Options:
        """`generate` has repeated each prompt for its `num_return_sequences`."""
        rows, texts = len(scores), self.texts_per_prompt
        options = dict(options)
        has_seed_per_prompt = False
        for name, value in options.items():
            if not isinstance(value, torch.Tensor):
                continue
            # Beside the logits of a device that has no kernels, a setting may stay on the CPU.
            is_wide = value.dtype == torch.float64
            value = value.to(device_for_float64(scores.device) if is_wide else scores.device)
            options[name] = value
            is_shared = value.ndim < (2 if name == "mask" else 1) or (
                len(value) == 1 and name != "seed" and name != "offset"
            )
            if is_shared or len(value) == rows:
                continue
            if len(value) * texts != rows:
                raise RuntimeError(
                    f"{name} has {len(value)} entries, one for each prompt, but this call of "
                    f"generate has {rows // texts} prompt(s)"
                )
            options[name] = value.repeat_interleave(texts, 0)
            has_seed_per_prompt |= name == "seed"
        if has_seed_per_prompt:
            numbers = torch.arange(rows, device=scores.device) % texts
            options["offset"] = numbers * OFFSET_PER_TEXT + options["offset"]
        return options


@dataclasses.dataclass(eq=False)
class Filtering(transformers.LogitsProcessor):
    """Applies some of our filters, ahead of one of transformers' own warpers."""

    generation: Generation
    # The keywords of `filtered_log_softmax`, and those of `apply_penalties_` if it is to be called.
    options: Options
    penalties: Options

    def prepared(
        self, input_ids: torch.Tensor, scores: torch.Tensor
    ) -> tuple[torch.Tensor, Options]:
        """A copy of the scores with the penalties, and each row's options."""
        generation = self.generation
        options = generation.per_row(self.options, scores)
        finished, mask = generation.finished(input_ids)[:, None], options.get("mask")
        best = sample_logits(scores, temperature=0.0, mask=mask, seed=0, on_invalid="mask")
        # A grammar may leave a finished row no token. It gets equal logits, and no mask.
        is_spared = finished & (best[:, None] < 0)
        logits = scores.masked_fill(is_spared, 0)
        if mask is not None:
            options["mask"] = torch.where(is_spared, ~torch.zeros_like(mask), mask)
        if self.penalties:
            history = input_ids[:, generation.prompt_length :].masked_fill(finished, -1)
            apply_penalties_(logits, history, **generation.per_row(self.penalties, scores))
        return logits, options

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        logits, options = self.prepared(input_ids, scores)
        return filtered_log_softmax(logits, **options)


class Drawing(Filtering):
    """Applies the last filters, and draws. Its options are those of `sample_logits`."""

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        generation = self.generation
        logits, filters = self.prepared(input_ids, scores)
        source = {name: filters.pop(name) for name in ("method", "generator", "seed", "offset")}
        if source["seed"] is not None:
            source["offset"] = source["offset"] + input_ids.size(1) - generation.prompt_length
        tokens = sample_logits(logits, **source, **filters)[:, None]
        is_invalid = tokens < 0
        ending = 0 if generation.eos_tokens is None else generation.eos_tokens.flatten()[0]
        tokens = tokens.where(~is_invalid, torch.as_tensor(ending, device=tokens.device))
        if not generation.keeps_scores:
            is_removed = ~(logits > torch.finfo(logits.dtype).min)
            return (
                logits.fill_(_NOT_DRAWN).masked_fill_(is_removed, -torch.inf).scatter_(1, tokens, 0)
            )
        logprobs = filtered_log_softmax(logits, **filters).masked_fill_(is_invalid, -torch.inf)
        return logprobs.scatter_(1, tokens, -logprobs.gather(1, tokens).masked_fill_(is_invalid, 0))


class Stopping(transformers.StoppingCriteriaList):
    """A call's own criteria. See Note [Handing generate a token]."""

    def __init__(self, criteria: Any, generation: Generation) -> None:
        super().__init__(criteria)
        self._generation = generation
        self._steps_seen = 0

    def __call__(self, input_ids: torch.Tensor, scores: Any, **options: Any) -> torch.Tensor:
        generation = self._generation
        if scores and generation.keeps_scores:
            for step in scores[self._steps_seen :]:
                step.abs_().neg_()
            self._steps_seen = len(scores)
        stops = super().__call__(input_ids, scores, **options)
        generation.stopped = stops if generation.stopped is None else generation.stopped | stops
        return stops
