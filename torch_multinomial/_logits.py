"""From logits to tokens."""

import numbers
from typing import Any, Literal, SupportsFloat, overload

import torch

from ._arguments import Integer, IntegerOrTensor, as_size, check_tensor, seed_options
from ._dtensor import is_dtensor, sample_shards
from ._library import ops
from ._torch_private import is_changing_number

_sample_logits = ops.sample_logits.default

Real = SupportsFloat | torch.Tensor | None


def _add_real(options: dict[str, Any], name: str, value: Real, logits: torch.Tensor) -> None:
    if value is None:
        return
    if isinstance(value, torch.Tensor):
        options[f"{name}_tensor"] = value
    elif not isinstance(value, (float, int, torch.SymFloat, numbers.Real)):
        raise TypeError(f"{name} must be a number, a tensor or None, but got {value!r}")
    elif is_changing_number(value):
        # A float in the schema would tie the compiled graph to this value.
        one = torch.ones((), dtype=torch.float64, device=logits.device)
        options[f"{name}_tensor"] = one * value  # type: ignore[operator]
    else:
        options[name] = float(value)


@overload
def sample_logits(
    logits: torch.Tensor, *, return_logprobs: Literal[False] = False, **settings: Any
) -> torch.Tensor: ...
@overload
def sample_logits(
    logits: torch.Tensor, *, return_logprobs: Literal[True], **settings: Any
) -> tuple[torch.Tensor, torch.Tensor]: ...
def sample_logits(  # type: ignore[misc]
    logits: torch.Tensor,
    *,
    temperature: Real = 1.0,
    top_k: IntegerOrTensor | None = 0,
    top_p: Real = 1.0,
    min_p: Real = 0.0,
    num_samples: Integer | None = None,
    return_logprobs: bool = False,
    generator: torch.Generator | None = None,
    seed: IntegerOrTensor | None = None,
    offset: IntegerOrTensor = 0,
    on_invalid: Literal["assert", "raise", "mask"] = "assert",
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Draws a token from each row of `logits`, whose last axis is the vocabulary.

    The four settings apply in the order below. Each is a number, a per-row tensor, or None.
    Ties at a threshold are all kept, and so is the best token. A logit of -inf is never drawn.

    Args:
        temperature: Divides the logits. 0 is argmax, with the first index on ties.
        top_k: Keeps the k largest. 0 and -1 keep everything.
        top_p: Keeps a token when the renormalised mass strictly above it is less than this.
        min_p: Keeps a token whose probability is at least this share of the best one's.
        num_samples: Adds a trailing axis of draws with replacement.
        return_logprobs: Also returns each token's float32 log-probability after all the settings.
        generator, seed, offset, on_invalid: As in `multinomial`.
    """
    check_tensor("logits", logits)
    options = seed_options(generator, seed, offset, on_invalid)
    _add_real(options, "temperature", temperature, logits)
    _add_real(options, "top_p", top_p, logits)
    _add_real(options, "min_p", min_p, logits)
    if isinstance(top_k, torch.Tensor):
        options["top_k_tensor"] = top_k
    elif top_k is not None:
        options["top_k"] = as_size("top_k", top_k)
    if num_samples is not None:
        options["num_samples"] = as_size("num_samples", num_samples)
    if return_logprobs:
        options["return_logprobs"] = True
    if is_dtensor(logits):
        results = sample_shards(
            lambda local, options: _sample_logits(local, **options)[: 1 + bool(return_logprobs)],
            logits,
            -1,
            options.get("num_samples"),
            options,
        )
    else:
        results = _sample_logits(logits, **options)
    return (results[0], results[1]) if return_logprobs else results[0]
