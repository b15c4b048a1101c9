"""Samples inside an unmodified `generate`. Importing this module needs `transformers`."""

import collections
from collections.abc import Sequence
from typing import Any, SupportsFloat

import torch
import transformers

from ._arguments import as_int64, as_size
from ._logits import sample_logits
from ._options import (
    CountSetting,
    Integer,
    IntegerOrTensor,
    Method,
    OnInvalid,
    OnShortfall,
    RealSetting,
    Ties,
)

# Far enough apart that no two sequences of a prompt ever share an offset.
OFFSET_PER_SEQUENCE = 2**32


def _starts_with(tokens: torch.Tensor, start: torch.Tensor) -> bool:
    return torch.equal(tokens[:, : start.size(1)], start)


class _Generation:
    """The calls that belong to one `generate`, which may step back after a rejected draft."""

    # A step back returns to one of the latest branches, so the older ones are dropped.
    _MOST_BRANCHES = 8

    def __init__(self, prompts: torch.Tensor) -> None:
        self.prompts = prompts
        self._branches = collections.deque([prompts], self._MOST_BRANCHES)

    def continues_with(self, tokens: torch.Tensor) -> bool:
        """If so, it remembers them."""
        if tokens.device != self.prompts.device or not _starts_with(tokens, self.prompts):
            return False
        if not any(_starts_with(seen, tokens[:, :-1]) for seen in reversed(self._branches)):
            return False
        if _starts_with(tokens, self._branches[-1]):
            self._branches[-1] = tokens
        elif not _starts_with(self._branches[-1], tokens):
            self._branches.append(tokens)
        return True


class SamplingLogitsProcessor(transformers.LogitsProcessor):
    """Makes an unmodified `generate` of `transformers` draw its tokens with `sample_logits`.

    Pass it last in `logits_processor`, and without beam search. It draws each row's token, and
    leaves that as the only one with a finite score: its log-probability after the filters.

    Each of `temperature`, `top_k`, `top_p`, `min_p`, `seed` and `offset` may be a list with one
    value for each prompt, which all of that prompt's `num_return_sequences` rows share.

    Args:
        temperature: Divides the logits. 0 always picks the largest, and the first of equal ones.
        top_k: Keeps the k largest logits. 0 and -1 keep all.
        top_p: Keeps a token if the tokens that are more likely hold less than this probability.
        min_p: Keeps a token that is at least this many times as likely as the best one.
        mask: The allowed tokens, broadcast to the logits: bool, or int32 with token i at bit
            i % 32 of word i // 32. Tokens past its end are not allowed.
        order: The four names above, in the order in which to apply them. That is the default.
        ties: "keep" keeps all the tokens that tie at a cut. "first" prefers the lower index, so
            that `top_k` keeps exactly k.
        method: "cdf" draws by the inverse CDF, and "race" by Gumbel-max.
        replacement: False implies the race.
        on_shortfall: Passed on to `sample_logits`.
        generator: The source of randomness when there is no `seed`. The default is torch's own.
        seed: Makes the text reproducible. With a list, a prompt's text does not depend on its
            batch.
        offset: Added to the number of tokens generated so far, to give each step's offset.
        on_invalid: What a row with NaN, +inf or no allowed token does. "assert" raises on the
            CPU, and fires a device-side assert on CUDA. "raise", or "error", raises on both.
            "mask" gives it the first `eos_token_id`, or else token 0.
        eos_token_id: One token or several. A row that has generated one is finished, and its
            scores are not checked.

    Returns:
        From a call, scores in the shape and dtype of those that it was given.

    Raises:
        RuntimeError: From a call, for a setting that is out of range or an invalid row.

    Example:
        >>> processor = SamplingLogitsProcessor(temperature=[0.0, 0.7], top_k=1, seed=[1, 2])
        >>> # model.generate(**prompts, do_sample=False, logits_processor=[processor]) calls:
        >>> processor(torch.zeros(2, 1, dtype=torch.int64), torch.eye(2)).tolist()
        [[0.0, -inf], [-inf, 0.0]]
    """

    # For a processor that was pickled without them.
    _eos_tokens: tuple[int, ...] = ()
    _generation: _Generation | None = None

    def __init__(
        self,
        *,
        temperature: RealSetting | Sequence[SupportsFloat | None] = 1.0,
        top_k: CountSetting | Sequence[Integer | None] = 0,
        top_p: RealSetting | Sequence[SupportsFloat | None] = 1.0,
        min_p: RealSetting | Sequence[SupportsFloat | None] = 0.0,
        mask: torch.Tensor | None = None,
        order: Sequence[str] | None = None,
        ties: Ties = "keep",
        method: Method = "cdf",
        replacement: bool = True,
        on_shortfall: OnShortfall = "error",
        generator: torch.Generator | None = None,
        seed: IntegerOrTensor | Sequence[Integer] | None = None,
        offset: IntegerOrTensor | Sequence[Integer] = 0,
        on_invalid: OnInvalid = "assert",
        eos_token_id: int | Sequence[int] | torch.Tensor | None = None,
    ) -> None:
        may_be_lists = {
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "seed": seed,
            "offset": offset,
        }
        self._options: dict[str, Any] = {
            name: _per_prompt(name, value) if _is_list(value) else value
            for name, value in may_be_lists.items()
        } | {
            "mask": mask,
            "order": order,
            "ties": ties,
            "method": method,
            "replacement": replacement,
            "on_shortfall": on_shortfall,
            "generator": generator,
            "on_invalid": on_invalid,
        }
        if eos_token_id is not None:
            given = torch.as_tensor(eos_token_id).flatten().tolist()
            self._eos_tokens = tuple(as_size("eos_token_id", token) for token in given)

    def reset(self) -> None:
        """Counts steps from 0 again. Only needed for prompts that are cut from the last output."""
        self._generation = None

    def _generated(self, input_ids: torch.Tensor) -> torch.Tensor:
        if self._generation is None or not self._generation.continues_with(input_ids):
            self._generation = _Generation(input_ids)
        return input_ids[:, self._generation.prompts.size(1) :]

    def _options_for(self, scores: torch.Tensor) -> dict[str, Any]:
        """With an entry for each row where there was one for each prompt."""
        options = self._options
        for name, value in options.items():
            if isinstance(value, torch.Tensor):
                options[name] = value.to(scores.device)
        rows = len(scores)
        repeats = {name: _rows_per_prompt(name, value, rows) for name, value in options.items()}
        options = {
            name: value.repeat_interleave(repeats[name], 0) if repeats[name] > 1 else value
            for name, value in options.items()
        }
        if repeats["seed"] > 1:
            sequence = torch.arange(rows, device=scores.device) % repeats["seed"]
            offset = options["offset"]
            offset = offset if isinstance(offset, torch.Tensor) else as_int64("offset", offset)
            options["offset"] = sequence * OFFSET_PER_SEQUENCE + offset
        return options

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        options = self._options_for(scores)
        if not all(0 <= token < scores.size(-1) for token in self._eos_tokens):
            raise RuntimeError(
                f"eos_token_id must lie in the vocabulary of {scores.size(-1)} tokens, but is "
                f"{list(self._eos_tokens)}"
            )
        # Comparing tokens waits for the device, so it is only done where something needs it.
        needs_step = options["seed"] is not None or self._eos_tokens
        generated = self._generated(input_ids) if needs_step else input_ids
        if options["seed"] is not None:
            options["offset"] = options["offset"] + generated.size(1)
        logits = scores.detach()
        if self._eos_tokens:
            is_finished = torch.stack([generated == token for token in self._eos_tokens]).any(
                (0, 2)
            )
            logits, options = _made_valid(is_finished[:, None], logits, options)
        tokens, logprobs = sample_logits(logits, return_logprobs=True, **options)
        has_no_token = (tokens < 0) | is_finished if self._eos_tokens else tokens < 0
        tokens = tokens.masked_fill(has_no_token, (*self._eos_tokens, 0)[0])
        logprobs = logprobs.masked_fill(has_no_token, 0).to(scores.dtype)
        return torch.full_like(scores, -torch.inf).scatter_(1, tokens[:, None], logprobs[:, None])


def _made_valid(
    rows: torch.Tensor, logits: torch.Tensor, options: dict[str, Any]
) -> tuple[torch.Tensor, dict[str, Any]]:
    """Gives the rows that are marked equal logits, and a mask that allows them."""
    mask = options.get("mask")
    if isinstance(mask, torch.Tensor):
        options = options | {"mask": torch.where(rows, ~torch.zeros_like(mask), mask)}
    return logits.masked_fill(rows, 0), options


def _rows_per_prompt(name: str, value: Any, rows: int) -> int:
    """generate repeats each prompt for its `num_return_sequences`."""
    if not isinstance(value, torch.Tensor) or value.ndim < (2 if name == "mask" else 1):
        return 1
    broadcasts = len(value) == 1 and name not in ("seed", "offset")
    return 1 if broadcasts or len(value) == 0 or rows % len(value) else rows // len(value)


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
