"""Repetition, presence and frequency penalties."""

from typing import Any, NamedTuple, SupportsFloat

import torch

from .._calls.operators import Operator, parameters_of
from .._calls.types import IntegerOrTensor
from .._torch.private import exportable


@exportable
class SavedLogits(NamedTuple):
    """What `apply_penalties_` overwrote. `logits.scatter_(-1, *saved)` restores it.

    Attributes:
        indices: The int64 tokens, in the history's shape, with token 0 in place of padding.
        values: Their logits before the call.

    Example:
        >>> apply_penalties_(torch.tensor([5.0, 6.0]), torch.tensor([1, -1]), presence=2)
        SavedLogits(indices=tensor([1, 0]), values=tensor([6., 5.]))
    """

    indices: torch.Tensor
    values: torch.Tensor


def apply_penalties_(
    logits: torch.Tensor,
    tokens: torch.Tensor,
    *,
    repetition: SupportsFloat | torch.Tensor = 1.0,
    presence: SupportsFloat | torch.Tensor = 0.0,
    frequency: SupportsFloat | torch.Tensor = 0.0,
    prompt_length: IntegerOrTensor = 0,
) -> SavedLogits:
    """Changes in place the logits of the tokens that each row has seen, as vLLM's penalties do.

    Each new logit is computed in float64 and rounded once. The time follows the history, and not
    the vocabulary. Each setting is a number, or a tensor with one entry per row.

    Args:
        logits: Floats of shape `[..., vocabulary]`, which must not need a gradient.
        tokens: Each row's history, as integers of shape `[..., length]`, with -1 for padding.
        repetition: For a token anywhere in the history, it divides a positive logit and multiplies
            any other. It is finite and above 0.
        presence: Is then subtracted for a token that occurs after the prompt. It is finite.
        frequency: Is subtracted for each time that a token occurs after the prompt. It is finite.
        prompt_length: How many of the history's first places, padding included, are the prompt.

    Returns:
        A `SavedLogits`, with which `logits.scatter_(-1, *saved)` restores the logits.

    Raises:
        RuntimeError: For a setting that is out of range, a token outside the vocabulary, or an
            argument that requires grad. The logits are then unchanged. On CUDA, a tensor's bad
            entry fires a device-side assert.

    Example:
        >>> logits = torch.tensor([4.0, -1.0, 4.0, 4.0])
        >>> history = torch.tensor([0, 1, 2, 2, -1])
        >>> saved = apply_penalties_(logits, history, repetition=2, frequency=0.25, prompt_length=2)
        >>> logits.tolist(), logits.scatter_(-1, *saved).tolist()
        ([2.0, -2.0, 1.5, 4.0], [4.0, -1.0, 4.0, 4.0])
    """
    indices, old_logits, new_logits = _penalties.entry()(
        logits, tokens, repetition, presence, frequency, prompt_length
    )
    logits.scatter_(-1, indices, new_logits)
    return SavedLogits(indices, old_logits)


_penalties = Operator("penalties", parameters_of(apply_penalties_))


def _refuse_derivative(*_: Any, **__: Any) -> None:
    raise RuntimeError(
        "apply_penalties_ has no gradient, but the logits or a setting require grad. Call it under "
        "torch.no_grad(), or pass them detached"
    )


_library = torch.library.Library("mylib", "IMPL")
_library.impl("penalties", _refuse_derivative, "Autograd")
