"""Log-probabilities and entropy from hidden states, without holding all the logits."""

from collections.abc import Sequence
from typing import Any

import torch

from .._calls.arguments import check_memory, check_tensor
from .._calls.operators import Operator, parameters_of
from .._calls.types import CountSetting, Integer, Kept, OnInvalid, RealSetting, Ties
from .._loading.library import ops
from .._logits.kept import ids_and_offsets
from .._logits.scoring import LogProbAndEntropy, refuse_learnt_filters
from .._torch.dtensor import is_dtensor, whole_parameter
from .._torch.private import is_differentiated_otherwise
from .operators import scores_of_whole_logits


def linear_log_prob_and_entropy(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    tokens: torch.Tensor,
    *,
    bias: torch.Tensor | None = None,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    kept: Kept | None = None,
    chunk_size: Integer | None = None,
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
    """Gives `log_prob_and_entropy` of a linear head's logits, which it makes a chunk at a time.

    The logits are `softcap * tanh(logit_scale * linear(hidden, weight, bias) / softcap)`. With
    `kept`, only those tokens' logits are made. On CUDA, `kept` and `ignore_index` make each pass
    wait for the device once, to learn how much work there is.

    Args:
        hidden: Floats of shape `[..., width]`. A slice such as `hidden[:, :-1]` is not copied.
        weight: Of shape `[vocabulary, width]`, in the same dtype unless autocast is on. It may be
            frozen, tied, or sharded by FSDP2.
        tokens: The integer tokens to score, of shape `[...]` or `[..., count]`. A token that the
            filters remove gets -inf, and a token of -1 gets NaN. Neither adds to the gradient.
        bias: Of shape `[vocabulary]`.
        logit_scale: Multiplies the logits, as some models do.
        softcap: Bounds the logits by a tanh, as some models do.
        kept: Restricts each row to a set of tokens, as `kept_tokens` gives them: int32 or int64 of
            shape `[..., room]` and padded with -1, or a pair `(ids, offsets)` in which row r has
            `ids[offsets[r] : offsets[r + 1]]`. Any other token gets -inf. The filters come after.
        chunk_size: The most rows in a chunk. By default its logits take up to 64 MiB on the CPU,
            and 256 MiB on a GPU.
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
            tokens also has an entropy of 0, and its logits are never made.
        on_invalid: What an invalid row does. "assert" raises on the CPU, and fires a device-side
            assert on CUDA. "raise", or "error", raises on both, which waits for the GPU. "mask"
            gives that row NaN, and a gradient of 0.

    Returns:
        A `LogProbAndEntropy` of float32 tensors: `logprobs` in the shape of `tokens`, and `entropy`
        of shape `[...]`. `hidden`, `weight`, `bias` and a `temperature` tensor get gradients.

    Raises:
        RuntimeError: For shapes or dtypes that do not fit, and as `log_prob_and_entropy` does.

    Example:
        >>> hidden, weight = torch.ones(1, 2), torch.zeros(5, 2, requires_grad=True)
        >>> kept = torch.tensor([[3, 0, -1]])
        >>> scores = linear_log_prob_and_entropy(hidden, weight, torch.tensor([3]), kept=kept)
        >>> scores.logprobs.sum().backward()
        >>> weight.grad[:, 0]
        tensor([-0.5000,  0.0000,  0.0000,  0.5000,  0.0000])
    """
    refuse_learnt_filters(top_p=top_p, min_p=min_p)
    hidden, weight, bias = _as_multiplied(hidden, weight, bias)
    logprobs, entropy, _ = _score.convert_and_call(
        hidden,
        weight,
        tokens,
        bias,
        logit_scale,
        softcap,
        *((None, None) if kept is None else ids_and_offsets(kept)),
        chunk_size,
        temperature,
        top_k,
        top_p,
        min_p,
        mask,
        order,
        ties,
        ignore_index,
        on_invalid,
    )
    return LogProbAndEntropy(logprobs, entropy)


def _as_multiplied(hidden: torch.Tensor, *head: Any) -> tuple[Any, ...]:
    """The hidden states in the dtype that the product is to have, and the whole weight and bias."""
    named = dict(zip(("hidden", "weight", "bias"), (hidden, *head), strict=True))
    given = {name: one for name, one in named.items() if one is not None or name != "bias"}
    for name, tensor in given.items():
        check_tensor(name, tensor)
        check_memory(name, tensor)
    if is_dtensor(hidden):
        raise TypeError("hidden must be this rank's own rows, but is a DTensor; pass .to_local()")
    dtypes = {tensor.dtype for tensor in given.values()}
    device = hidden.device.type
    casts = not hidden.is_meta and torch.is_autocast_enabled(device)
    if casts and dtypes <= {torch.float32, torch.float16, torch.bfloat16}:
        hidden = hidden.to(torch.get_autocast_dtype(device))
    elif len(dtypes) > 1:
        found = ", ".join([f"{name} is {tensor.dtype}" for name, tensor in given.items()])
        raise RuntimeError(f"the dtypes must be the same outside autocast, but {found}")
    return hidden, *(whole_parameter(one) if is_dtensor(one) else one for one in head)


def _call(*arguments: Any, **options: Any) -> Any:
    operator = ops.linear_log_prob_and_entropy.default
    return (scores_of_whole_logits if is_differentiated_otherwise() else operator)(
        *arguments, **options
    )


_names = parameters_of(linear_log_prob_and_entropy)
_names[_names.index("kept") : _names.index("kept") + 1] = ["kept_ids", "kept_offsets"]
_score = Operator("linear_log_prob_and_entropy", _names, _call)
