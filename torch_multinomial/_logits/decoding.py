"""The functions on logits, which all take the same filters."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import torch
from typing_extensions import Unpack

from .._calls.operators import Operator, parameters_of
from .._calls.types import (
    CountSetting,
    Integer,
    IntegerOrTensor,
    Method,
    OnInvalid,
    OnShortfall,
    RealSetting,
    SamplingKeywords,
    Ties,
)
from .._loading.library import ops
from .._torch.dtensor import is_dtensor, sample_shards
from .._torch.private import exportable
from .vocabulary_shards import race_over_shards


@overload
def sample_logits(
    logits: torch.Tensor,
    *,
    return_logprobs: Literal[False] = False,
    **settings: Unpack[SamplingKeywords],
) -> torch.Tensor: ...
@overload
def sample_logits(
    logits: torch.Tensor, *, return_logprobs: Literal[True], **settings: Unpack[SamplingKeywords]
) -> tuple[torch.Tensor, torch.Tensor]: ...
@overload
def sample_logits(
    logits: torch.Tensor, *, return_logprobs: bool, **settings: Unpack[SamplingKeywords]
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]: ...
def sample_logits(
    logits: torch.Tensor,
    *,
    temperature: RealSetting = 1.0,
    top_k: CountSetting = 0,
    top_p: RealSetting = 1.0,
    min_p: RealSetting = 0.0,
    mask: torch.Tensor | None = None,
    order: Sequence[str] | None = None,
    ties: Ties = "keep",
    method: Method = "cdf",
    replacement: bool = True,
    on_shortfall: OnShortfall = "error",
    num_samples: Integer | None = None,
    return_logprobs: bool = False,
    generator: torch.Generator | None = None,
    seed: IntegerOrTensor | None = None,
    offset: IntegerOrTensor = 0,
    on_invalid: OnInvalid = "assert",
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Draws a token from the softmax of each row of `logits`, after the usual decoding filters.

    Each of `temperature`, `top_k`, `top_p` and `min_p` is a number, a tensor with one entry per
    row, or None for off. The best token is always kept.

    Args:
        logits: Floats of shape `[..., vocabulary]`. A logit of -inf is never drawn.
        temperature: Divides the logits. 0 always picks the largest, and the first of equal ones.
        top_k: Keeps the k largest logits. 0 and -1 keep all.
        top_p: Keeps a token if the tokens that are more likely hold less than this probability.
        min_p: Keeps a token that is at least this many times as likely as the best one.
        mask: The allowed tokens, broadcast to the logits: bool, or int32 with token i at bit
            i % 32 of word i // 32. Tokens past its end are not allowed.
        order: The four names above, in the order in which to apply them. That is the default.
        ties: "keep" keeps all the tokens that tie at a cut. "first" prefers the lower index, so
            that `top_k` keeps exactly k.
        method: "cdf" draws by the inverse CDF. "race" draws from the same distribution by
            Gumbel-max, whose token for a seed seldom changes when the logits change a little.
        replacement: Whether a token may be drawn more than once. The default is True, unlike that
            of `multinomial`. False implies the race.
        on_shortfall: What happens without replacement to a row that keeps fewer tokens than it
            draws. "error" makes it invalid, "pad" ends it with -1, and "fill" with removed tokens.
        num_samples: How many tokens to draw from each row, along a new last axis.
        return_logprobs: Whether to also return each token's log-probability after the filters.
        generator: The source of randomness when there is no `seed`. The default is torch's own.
        seed: An int that makes the result a pure function of the arguments, the same on every
            device. With a tensor of one seed per row, a row's result does not depend on its batch.
        offset: With `seed`, the step, such as a token's position or an epoch: an int, or a tensor
            with one per row. Calls with the same seed and offset use the same random bits.
        on_invalid: What an invalid row does. "assert" raises on the CPU, and fires a device-side
            assert on CUDA. "raise", or "error", raises on both, which waits for the GPU. "mask"
            gives that row -1 for every token.

    Returns:
        The int64 tokens, of shape `[...]` or `[..., num_samples]`. With `return_logprobs`, a pair
        of those and float32 log-probabilities of the same shape, which have a gradient.

    Raises:
        RuntimeError: For an argument that is out of range, or an invalid row: one with NaN, with
            +inf, or with no finite logit that is allowed.

    Example:
        >>> logits = torch.tensor([[2.0, 1.9, -1.0, 0.0], [0.0, 0.5, 3.0, 2.8]])
        >>> sample_logits(logits, temperature=0.7, top_p=0.9, seed=7)
        tensor([0, 2])
    """
    results = _sample_logits.entry()(
        logits,
        temperature,
        top_k,
        top_p,
        min_p,
        mask,
        order,
        ties,
        method,
        replacement,
        on_shortfall,
        num_samples,
        return_logprobs,
        generator,
        seed,
        offset,
        on_invalid,
    )
    return (results[0], results[1]) if return_logprobs else results[0]


def _draw(logits: torch.Tensor, **options: Any) -> Any:
    operator = ops.sample_logits.default
    if not is_dtensor(logits):
        return operator(logits, **options)
    is_race = options["method"] == "race" or not options["replacement"]
    return sample_shards(
        lambda local, own: operator(local, **own)[: 1 + bool(own["return_logprobs"])],
        logits,
        -1,
        options,
        race_over_shards if is_race else None,
    )


_sample_logits = Operator("sample_logits", parameters_of(sample_logits), _draw)


def filtered_log_softmax(
    logits: torch.Tensor,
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
    """The log-probability of every token, in the distribution that `sample_logits` draws from.

    Each of `temperature`, `top_k`, `top_p` and `min_p` is a number, a tensor with one entry per
    row, or None for off. The best token is always kept.

    Args:
        logits: Floats of shape `[..., vocabulary]`.
        temperature: Divides the logits. 0 always picks the largest, and the first of equal ones.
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
            gives that row NaN.

    Returns:
        float32 in the shape of `logits`, with -inf for each removed token. It has a gradient.

    Raises:
        RuntimeError: For an argument that is out of range, or an invalid row: one with NaN, with
            +inf, or with no finite logit that is allowed.

    Example:
        >>> filtered_log_softmax(torch.tensor([1.0, 0.0, 1.0]), top_k=2).exp()
        tensor([0.5000, 0.0000, 0.5000])
    """
    return _log_softmax.entry()(
        logits, temperature, top_k, top_p, min_p, mask, order, ties, on_invalid
    )


_log_softmax = Operator("filtered_log_softmax", parameters_of(filtered_log_softmax))


@exportable
class TokenLogprobs(NamedTuple):
    """What `token_logprobs` returns. The log-probabilities and the entropy have a gradient.

    Attributes:
        logprobs: The given tokens' log-probabilities, as float32 in their shape.
        ranks: For each given token, 1 plus the number of kept logits above its own, as int64.
        entropy: Each row's entropy in nats, as float32.
        top_tokens: Each row's most likely tokens, best first, as int64 of shape `[..., top_n]`.
            -1 follows the last one that the filters keep.
        top_logprobs: Their log-probabilities, as float32, with -inf beside each -1.

    Example:
        >>> token_logprobs(torch.tensor([0.0, 3.0, 1.0]), torch.tensor(2)).ranks
        tensor(2)
    """

    logprobs: torch.Tensor
    ranks: torch.Tensor
    entropy: torch.Tensor
    top_tokens: torch.Tensor
    top_logprobs: torch.Tensor


def token_logprobs(
    logits: torch.Tensor,
    tokens: torch.Tensor,
    *,
    top_n: Integer = 0,
    temperature: RealSetting = 1.0,
    top_k: CountSetting = 0,
    top_p: RealSetting = 1.0,
    min_p: RealSetting = 0.0,
    mask: torch.Tensor | None = None,
    order: Sequence[str] | None = None,
    ties: Ties = "keep",
    on_invalid: OnInvalid = "assert",
) -> TokenLogprobs:
    """Gives the log-probabilities and ranks of some tokens, and each row's entropy and best tokens.

    It makes no tensor of the vocabulary's size. With no filter set, it scores the raw logits.
    Each of `temperature`, `top_k`, `top_p` and `min_p` is a number, a tensor with one entry per
    row, or None for off. The best token is always kept.

    Args:
        logits: Floats of shape `[..., vocabulary]`.
        tokens: The integer tokens to score, of shape `[...]` or `[..., count]`. A token of -1 is
            padding, and gets NaN and a rank of -1.
        top_n: How many of each row's most likely tokens to return.
        temperature: Divides the logits. 0 always picks the largest, and the first of equal ones.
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
            gives that row NaN and -1.

    Returns:
        A `TokenLogprobs`: float32 `logprobs` and int64 `ranks` in the shape of `tokens`, float32
        `entropy` of shape `[...]`, and `top_tokens` and `top_logprobs` of shape `[..., top_n]`.

    Raises:
        RuntimeError: For an argument that is out of range, or an invalid row: one with NaN, with
            +inf, or with no finite logit that is allowed, or with a token outside the vocabulary.

    Example:
        >>> logits = torch.tensor([[0.1, 0.6, 0.3]]).log()
        >>> scores = token_logprobs(logits, torch.tensor([2]), top_n=2)
        >>> scores.logprobs.exp(), scores.ranks, scores.top_tokens
        (tensor([0.3000]), tensor([2]), tensor([[1, 2]]))
    """
    return TokenLogprobs(
        *_token_logprobs.entry()(
            logits, tokens, top_n, temperature, top_k, top_p, min_p, mask, order, ties, on_invalid
        )
    )


_token_logprobs = Operator("token_logprobs", parameters_of(token_logprobs))


@exportable
class VerifiedDraft(NamedTuple):
    """What `verify_draft` returns.

    Attributes:
        tokens: The accepted tokens, then one that was drawn, and then -1s: int64 `[B, K + 1]`.
        num_accepted: How many drafted tokens each sequence accepted, as int64 of shape `[B]`.

    Example:
        >>> verify_draft(torch.eye(2)[None], torch.tensor([[0]]), temperature=0).num_accepted
        tensor([1])
    """

    tokens: torch.Tensor
    num_accepted: torch.Tensor


def verify_draft(
    logits: torch.Tensor,
    draft_tokens: torch.Tensor,
    draft_probs: torch.Tensor | None = None,
    *,
    temperature: RealSetting = 1.0,
    top_k: CountSetting = 0,
    top_p: RealSetting = 1.0,
    min_p: RealSetting = 0.0,
    mask: torch.Tensor | None = None,
    order: Sequence[str] | None = None,
    ties: Ties = "keep",
    generator: torch.Generator | None = None,
    seed: IntegerOrTensor | None = None,
    offset: IntegerOrTensor = 0,
    on_invalid: OnInvalid = "assert",
) -> VerifiedDraft:
    """Accepts a prefix of each draft and draws one more token, as in speculative decoding.

    Every token that it returns follows the target model's distribution, after the filters.
    Each of `temperature`, `top_k`, `top_p` and `min_p` is a number, a tensor with one entry per
    row, or None for off. The best token is always kept.

    Args:
        logits: The target model's logits for B sequences of K drafted tokens, `[B, K + 1, V]`. A
            tensor setting has shape `[B]` or `[B, K + 1]`, and a tensor seed or offset `[B]`.
        draft_tokens: The drafted tokens, `[B, K]`. -1 ends a shorter draft.
        draft_probs: The probabilities that they were drawn from, `[B, K, V]`, or None if the draft
            is deterministic. Tokens past the end of a shorter last axis have probability 0.
        temperature: Divides the logits. 0 always picks the largest, and the first of equal ones.
        top_k: Keeps the k largest logits. 0 and -1 keep all.
        top_p: Keeps a token if the tokens that are more likely hold less than this probability.
        min_p: Keeps a token that is at least this many times as likely as the best one.
        mask: The allowed tokens, broadcast to the logits: bool, or int32 with token i at bit
            i % 32 of word i // 32. Tokens past its end are not allowed.
        order: The four names above, in the order in which to apply them. That is the default.
        ties: "keep" keeps all the tokens that tie at a cut. "first" prefers the lower index, so
            that `top_k` keeps exactly k.
        generator: The source of randomness when there is no `seed`. The default is torch's own.
        seed: An int that makes the result a pure function of the arguments, the same on every
            device. With a tensor of one seed per row, a row's result does not depend on its batch.
        offset: With `seed`, the step, such as a token's position or an epoch: an int, or a tensor
            with one per row. Calls with the same seed and offset use the same random bits.
        on_invalid: What an invalid row does. "assert" raises on the CPU, and fires a device-side
            assert on CUDA. "raise", or "error", raises on both, which waits for the GPU. "mask"
            gives that row -1 for every token, and for its count.

    Returns:
        A `VerifiedDraft` of int64 tensors: `tokens` of shape `[B, K + 1]`, with -1 after the last
        one, and `num_accepted` of shape `[B]`.

    Raises:
        RuntimeError: For an argument that is out of range, or an invalid row: one with NaN, with
            +inf, or with no finite logit that is allowed, or with a drafted token that the
            draft could not have drawn.

    Example:
        >>> logits = torch.eye(3)[None]  # The target's best tokens are 0, 1 and 2.
        >>> tokens, num_accepted = verify_draft(logits, torch.tensor([[0, 2]]), temperature=0)
        >>> tokens, num_accepted
        (tensor([[ 0,  1, -1]]), tensor([1]))
    """
    tokens, num_accepted = _verify_draft.entry()(
        logits,
        draft_tokens,
        draft_probs,
        temperature,
        top_k,
        top_p,
        min_p,
        mask,
        order,
        ties,
        generator,
        seed,
        offset,
        on_invalid,
    )
    return VerifiedDraft(tokens, num_accepted)


_verify_draft = Operator("verify_draft", parameters_of(verify_draft))
