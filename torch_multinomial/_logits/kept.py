"""The sets of tokens that filters keep, for a rollout to record and a trainer to score against."""

from collections.abc import Sequence

import torch

from .._calls.arguments import check_tensor
from .._calls.operators import Operator, parameters_of
from .._calls.types import CountSetting, Integer, Kept, OnInvalid, RealSetting, Ties


def kept_tokens(
    logits: torch.Tensor,
    max_kept: Integer,
    *,
    temperature: RealSetting = 1.0,
    top_k: CountSetting = 0,
    top_p: RealSetting = 1.0,
    min_p: RealSetting = 0.0,
    mask: torch.Tensor | None = None,
    order: Sequence[str] | None = None,
    ties: Ties = "keep",
    on_invalid: OnInvalid = "assert",
) -> torch.Tensor:
    """Gives the tokens that `sample_logits` draws from under the same filters.

    Pass them as `kept` to the scoring functions. Each of `temperature`, `top_k`, `top_p` and
    `min_p` is a number, a tensor with one entry per row, or None for off.

    Args:
        logits: Floats of shape `[..., vocabulary]`.
        max_kept: The room for each row. A set is never cut short: a row that keeps more is invalid.
        temperature: Divides the logits. 0 keeps only the largest, and the first of equal ones.
        top_k: Keeps the k largest logits. 0 and -1 keep all.
        top_p: Keeps a token if the tokens that are more likely hold less than this probability.
        min_p: Keeps a token that is at least this many times as likely as the best one.
        mask: The allowed tokens, broadcast to the logits: bool, or int32 with token i at bit
            i % 32 of word i // 32. Tokens past its end are not allowed.
        order: The four names above, in the order in which to apply them. That is the default.
        ties: "keep" keeps all the tokens that tie at a cut. "first" prefers the lower index, so
            that `top_k` keeps exactly k.
        on_invalid: What an invalid row does. "assert" raises on the CPU, and fires a device-side
            assert on CUDA. "raise", or "error", raises on both, which waits for the GPU. "mask"
            gives that row only -1.

    Returns:
        int64 of shape `[..., max_kept]`: each row's tokens, best first, and then -1s.

    Raises:
        RuntimeError: For an argument that is out of range, or an invalid row: one with NaN, with
            +inf, with no finite logit that is allowed, or with more than `max_kept` kept tokens.

    Example:
        >>> kept_tokens(torch.tensor([0.1, 0.3, 0.6]).log(), 3, top_p=0.8)
        tensor([ 2,  1, -1])
    """
    return _kept_tokens.entry()(
        logits, max_kept, temperature, top_k, top_p, min_p, mask, order, ties, on_invalid
    )


_kept_tokens = Operator("kept_tokens", parameters_of(kept_tokens))


def ids_and_offsets(kept: Kept) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The offsets are None for sets that are padded."""
    if not isinstance(kept, (tuple, list)):
        check_tensor("kept", kept)
        return kept, None
    if len(kept) != 2:
        raise TypeError(
            f"kept must be a tensor or a pair (ids, offsets), but has {len(kept)} parts"
        )
    check_tensor("the ids of kept", kept[0])
    check_tensor("the offsets of kept", kept[1])
    return kept[0], kept[1]


kept_mask = Operator("kept_mask", ["logits", "ids", "offsets", "mask", "on_invalid"])
