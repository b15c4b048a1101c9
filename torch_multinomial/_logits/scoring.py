"""Log-probabilities and entropy with gradients."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._calls.float64 import AS_BITS
from .._calls.operators import Operator, parameters_of
from .._calls.types import CountSetting, Integer, Kept, OnInvalid, RealSetting, Ties
from .._torch.private import exportable
from .kept import ids_and_offsets, kept_mask


@exportable
class LogProbAndEntropy(NamedTuple):
    """What the scoring functions return. Both have a gradient.

    Attributes:
        logprobs: The given tokens' log-probabilities, as float32 in their shape.
        entropy: Each row's entropy in nats, as float32.

    Example:
        >>> log_prob_and_entropy(torch.zeros(2), torch.tensor(0)).entropy
        tensor(0.6931)
    """

    logprobs: torch.Tensor
    entropy: torch.Tensor


def refuse_learnt_filters(**settings: RealSetting) -> None:
    for name, setting in settings.items():
        if isinstance(setting, torch.Tensor) and setting.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(
                f"{name} requires grad, but it only chooses the kept tokens, and so has no "
                f"gradient. Pass {name}.detach()"
            )


def log_prob_and_entropy(
    logits: torch.Tensor,
    tokens: torch.Tensor,
    *,
    kept: Kept | None = None,
    temperature: RealSetting = 1.0,
    top_k: CountSetting = 0,
    top_p: RealSetting = 1.0,
    min_p: RealSetting = 0.0,
    mask: torch.Tensor | None = None,
    order: Sequence[str] | None = None,
    ties: Ties = "keep",
    ignore_index: Integer | None = None,
    on_invalid: OnInvalid = "assert",
) -> LogProbAndEntropy:
    """Gives the log-probabilities of some tokens and each row's entropy, for training a policy.

    With the filters of a call to `sample_logits`, the log-probabilities equal that call's bit for
    bit. The gradient treats the set of kept tokens as a constant, and is 0 for every other token.
    Each of `temperature`, `top_k`, `top_p` and `min_p` is a number, a tensor with one entry per
    row, or None for off. Of these, only the temperature can have a gradient. The best token is
    always kept.

    Args:
        logits: Floats of shape `[..., vocabulary]`. A slice such as `logits[:, :-1]` is not copied.
        tokens: The integer tokens to score, of shape `[...]` or `[..., count]`. A token that the
            filters remove gets -inf, and a token of -1 gets NaN. Neither adds to the gradient.
        kept: Restricts each row to a set of tokens, as `kept_tokens` gives them: int32 or int64 of
            shape `[..., room]` and padded with -1, or a pair `(ids, offsets)` in which row r has
            `ids[offsets[r] : offsets[r + 1]]`. Any other token gets -inf. The filters come after.
        temperature: Divides the logits. At 0 only the largest is kept, and the gradient is 0.
        top_k: Keeps the k largest logits. 0 and -1 keep all.
        top_p: Keeps a token if the tokens that are more likely hold less than this probability.
        min_p: Keeps a token that is at least this many times as likely as the best one.
        mask: The allowed tokens, broadcast to the logits: bool, or int32 with token i at bit
            i % 32 of word i // 32. Tokens past its end are not allowed.
        order: The four names above, in the order in which to apply them. That is the default.
        ties: "keep" keeps all the tokens that tie at a cut. "first" prefers the lower index, so
            that `top_k` keeps exactly k.
        ignore_index: A token that gets 0 and adds no gradient, such as -100. A row with only such
            tokens also has an entropy of 0, whatever its logits hold.
        on_invalid: What an invalid row does. "assert" raises on the CPU, and fires a device-side
            assert on CUDA. "raise", or "error", raises on both, which waits for the GPU. "mask"
            gives that row NaN, and a gradient of 0.

    Returns:
        A `LogProbAndEntropy` of float32 tensors: `logprobs` in the shape of `tokens`, and `entropy`
        of shape `[...]`. The gradient has the logits' dtype.

    Raises:
        RuntimeError: For an argument that is out of range, a `top_p` or `min_p` that requires
            grad, or an invalid row: one with NaN, with +inf, with no finite logit that is allowed,
            with a token outside the vocabulary, or with a bad or repeated id in `kept`.

    Example:
        >>> logits = torch.tensor([[1.0, 1.0, -5.0]], requires_grad=True)
        >>> logprobs, entropy = log_prob_and_entropy(logits, torch.tensor([0]), top_k=2)
        >>> logprobs.sum().backward()
        >>> logits.grad
        tensor([[ 0.5000, -0.5000,  0.0000]])
    """
    refuse_learnt_filters(top_p=top_p, min_p=min_p)
    if kept is not None:
        mask = kept_mask.entry()(logits, *ids_and_offsets(kept), mask, on_invalid)
    logprobs, entropy, _ = _score.entry()(
        logits,
        tokens,
        temperature,
        top_k,
        top_p,
        min_p,
        mask,
        order,
        ties,
        ignore_index,
        on_invalid,
        True,
    )
    return LogProbAndEntropy(logprobs, entropy)


_score = Operator(
    "log_prob_and_entropy",
    [*(name for name in parameters_of(log_prob_and_entropy) if name != "kept"), *AS_BITS],
)
