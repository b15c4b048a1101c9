"""The functions on logits, which all take the same filters."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import torch
from torch.compiler import is_dynamo_compiling

from ._arguments import Integer, IntegerOrTensor, as_size, check_tensor, seed_options
from ._dtensor import is_dtensor, sample_shards
from ._filters import Count, Real, Ties, filter_options
from ._library import ops, plain_call
from ._torch_private import register_named_tuple
from ._vocabulary_shards import race_over_shards

OnInvalid = Literal["assert", "raise", "mask"]

_sample_logits = ops.sample_logits.default
_plain_sample_logits = plain_call.sample_logits


def _warn_of_lost_gradient(what: str, logits: torch.Tensor) -> None:
    # A warning would break a compiled graph.
    if logits.requires_grad and torch.is_grad_enabled() and not torch.compiler.is_compiling():
        warnings.warn(
            f"{what} has no gradient, so a loss made from it will not train these logits, which "
            "require grad. To train, use log_prob_and_entropy where your release has it, or "
            "torch.log_softmax. Otherwise pass logits.detach(), or call it under torch.no_grad().",
            stacklevel=3,
        )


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
    top_k: Count = 0,
    top_p: Real = 1.0,
    min_p: Real = 0.0,
    mask: torch.Tensor | None = None,
    order: Sequence[str] | None = None,
    ties: Ties = "keep",
    method: Literal["cdf", "race"] = "cdf",
    replacement: bool = True,
    on_shortfall: Literal["error", "pad", "fill"] = "error",
    num_samples: Integer | None = None,
    return_logprobs: bool = False,
    generator: torch.Generator | None = None,
    seed: IntegerOrTensor | None = None,
    offset: IntegerOrTensor = 0,
    on_invalid: OnInvalid = "assert",
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Draws a token from each row of `logits`, whose last axis is the vocabulary.

    Each of the four settings is a number, a per-row tensor, or None. The best token is always kept,
    and a logit of -inf is never drawn.

    Args:
        temperature: Divides the logits. 0 is argmax, with the first index on ties.
        top_k: Keeps the k largest. 0 and -1 keep everything.
        top_p: Keeps a token when the renormalised mass strictly above it is less than this.
        min_p: Keeps a token whose probability is at least this share of the best one's.
        mask: The allowed tokens: bool, or int32 words with token i at bit i % 32 of word i // 32.
            Tokens past its end are not allowed.
        order: The four settings' names, in the order in which they apply. The default is as above.
        ties: "keep" keeps all ties at a threshold. With "first", a lower index counts as larger.
        method: "race" draws the same distribution, and its tokens seldom change when the logits do a little.
        replacement: False draws distinct tokens by the race, and `on_shortfall` then applies.
        num_samples: Adds a trailing axis of draws.
        return_logprobs: Also returns each token's float32 log-probability after all the filters.
        generator, seed, offset, on_invalid, on_shortfall: As in `multinomial`.
    """
    is_usual_draw = method == "cdf" and replacement is True and on_shortfall == "error"
    if (
        is_usual_draw
        and mask is None
        and order is None
        and generator is None
        and not return_logprobs
        and ties == "keep"
        and on_invalid == "assert"
        and not is_dynamo_compiling()
    ):
        tokens = _plain_sample_logits(
            logits, temperature, top_k, top_p, min_p, num_samples, seed, offset
        )
        if tokens is not None:
            return tokens
    options = filter_options(logits, (temperature, top_k, top_p, min_p), mask, order, ties)
    options |= seed_options(generator, seed, offset, on_invalid)
    if not is_usual_draw:
        options |= {"method": method, "replacement": replacement, "on_shortfall": on_shortfall}
    if num_samples is not None:
        options["num_samples"] = as_size("num_samples", num_samples)
    if return_logprobs:
        options["return_logprobs"] = True
        _warn_of_lost_gradient("sample_logits(return_logprobs=True)", logits)
    if is_dtensor(logits):
        results = sample_shards(
            lambda local, options: _sample_logits(local, **options)[: 1 + bool(return_logprobs)],
            logits,
            -1,
            options.get("num_samples"),
            options,
            race_over_shards if method == "race" or not replacement else None,
        )
    else:
        results = _sample_logits(logits, **options)
    return (results[0], results[1]) if return_logprobs else results[0]


def filtered_log_softmax(
    logits: torch.Tensor,
    *,
    temperature: Real = 1.0,
    top_k: Count = 0,
    top_p: Real = 1.0,
    min_p: Real = 0.0,
    mask: torch.Tensor | None = None,
    order: Sequence[str] | None = None,
    ties: Ties = "keep",
    on_invalid: OnInvalid = "assert",
) -> torch.Tensor:
    """The float32 log-probabilities that `sample_logits` draws by; -inf for what it removes."""
    options = filter_options(logits, (temperature, top_k, top_p, min_p), mask, order, ties)
    _warn_of_lost_gradient("filtered_log_softmax", logits)
    return ops.filtered_log_softmax.default(logits, on_invalid=on_invalid, **options)


class TokenLogprobs(NamedTuple):
    logprobs: torch.Tensor
    ranks: torch.Tensor
    entropy: torch.Tensor
    top_tokens: torch.Tensor
    top_logprobs: torch.Tensor


register_named_tuple(TokenLogprobs)


def token_logprobs(
    logits: torch.Tensor,
    tokens: torch.Tensor,
    *,
    top_n: Integer = 0,
    temperature: Real = 1.0,
    top_k: Count = 0,
    top_p: Real = 1.0,
    min_p: Real = 0.0,
    mask: torch.Tensor | None = None,
    order: Sequence[str] | None = None,
    ties: Ties = "keep",
    on_invalid: OnInvalid = "assert",
) -> TokenLogprobs:
    """Scores `tokens` under the filtered logits, without a tensor of the vocabulary's size.

    Args:
        tokens: One a row, or several along one more axis. -1 gives NaN, and a rank of -1.
        top_n: How many of each row's best tokens to return, padded with -1 and -inf.

    Returns:
        The tokens' log-probabilities; their ranks, which are 1 plus the number of kept logits
        strictly above; each row's entropy in nats; and the best tokens, with theirs.
    """
    options = filter_options(logits, (temperature, top_k, top_p, min_p), mask, order, ties)
    check_tensor("tokens", tokens)
    _warn_of_lost_gradient("token_logprobs", logits)
    options |= {"top_n": as_size("top_n", top_n), "on_invalid": on_invalid}
    return TokenLogprobs(*ops.token_logprobs.default(logits, tokens, **options))


def verify_draft(
    logits: torch.Tensor,
    draft_tokens: torch.Tensor,
    draft_probs: torch.Tensor | None = None,
    *,
    temperature: Real = 1.0,
    top_k: Count = 0,
    top_p: Real = 1.0,
    min_p: Real = 0.0,
    mask: torch.Tensor | None = None,
    order: Sequence[str] | None = None,
    ties: Ties = "keep",
    generator: torch.Generator | None = None,
    seed: IntegerOrTensor | None = None,
    offset: IntegerOrTensor = 0,
    on_invalid: OnInvalid = "assert",
) -> tuple[torch.Tensor, torch.Tensor]:
    """Accepts a prefix of each draft and draws one more token, so that all follow the target's distribution.

    Args:
        logits: The target's, `[B, K + 1, V]`. Settings are `(B,)` or `(B, K + 1)`.
        draft_tokens: `[B, K]`, where -1 ends a shorter draft.
        draft_probs: What they were drawn from, `[B, K, V]`, or None for a deterministic draft.
            Tokens past a shorter last axis have probability 0.

    Returns:
        The tokens `[B, K + 1]`, with -1 after the last one, and how many drafts were accepted.
    """
    options = filter_options(logits, (temperature, top_k, top_p, min_p), mask, order, ties)
    options |= seed_options(generator, seed, offset, on_invalid)
    check_tensor("draft_tokens", draft_tokens)
    if draft_probs is not None:
        check_tensor("draft_probs", draft_probs)
    return ops.verify_draft.default(logits, draft_tokens, draft_probs, **options)
