"""The race over logits that are sharded over the vocabulary. See Note [Gumbel race].

Each rank lays its shard in a row of the vocabulary's length, beside the other ranks' best tokens,
which is all that a threshold depends on. The usual operator then finds the usual threshold, random
bits and errors there. The ranks' few winners meet in a second such row.
"""

from typing import Any

import torch
import torch.distributed as dist

from ._filters import DEFAULT_ORDER
from ._library import ops

Options = dict[str, Any]

_SEED_OPTIONS = ("seed", "offset", "seed_tensor", "offset_tensor", "row_ids")
_DRAW_OPTIONS = ("method", "replacement", "on_shortfall", "num_samples", "return_logprobs")


def _gathered(group: Any, *parts: torch.Tensor) -> list[torch.Tensor]:
    """Each part as [rows, ranks, width], in one exchange. float64 holds any logit or index."""
    own = torch.cat([part.double() for part in parts], -1)
    everyone = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(everyone, own, group)
    return list(torch.stack(everyone, 1).split([part.size(-1) for part in parts], -1))


def _logits_of(rows: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    return rows.gather(1, tokens.clamp(min=0)).masked_fill(tokens < 0, -torch.inf)


def _lay_out(rows: torch.Tensor, tokens: torch.Tensor, logits: torch.Tensor) -> None:
    """`rows` has a spare last column, which takes the tokens of -1."""
    rows.scatter_(1, tokens.flatten(1).long() % rows.size(1), logits.flatten(1).to(rows.dtype))


def _allowed(mask: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    if mask.dtype == torch.bool and mask.size(1) == 1:
        return mask
    places = tokens if mask.dtype == torch.bool else tokens // 32
    entries = mask[:, places.clamp(max=mask.size(1) - 1)]
    allowed = entries if mask.dtype == torch.bool else (entries >> tokens % 32) & 1 == 1
    return allowed & (places < mask.size(1))


def _candidate_count(filters: Options, vocabulary: int) -> tuple[int, bool]:
    """How many of each shard's best tokens decide the threshold, and whether top-p needs them."""
    top_k = filters.get("top_k_tensor", torch.tensor(filters.get("top_k", 0)))
    count = int(top_k.where(top_k < vocabulary, 0).max()) if top_k.numel() else 0
    if "top_p_tensor" not in filters and filters.get("top_p", 1) == 1:
        return max(count, 1), False
    order = filters.get("order", ",".join(DEFAULT_ORDER))
    if count <= 0 or "top_k_tensor" in filters or order.find("top_p") < order.find("top_k"):
        raise RuntimeError(
            "with logits sharded over the vocabulary, top_p needs a number top_k before it, below "
            f"the vocabulary's size of {vocabulary}; pass one, or redistribute to Replicate()"
        )
    return count, True


def _top_p_as_top_k(
    filters: Options, best: torch.Tensor, reaching: torch.Tensor, vocabulary: int
) -> Options:
    """`reaching` counts each shard's logits at or above the last of its `best`."""
    count = best.size(-1)
    merged = best.flatten(1).topk(count).values
    last = merged[:, -1:]
    is_cut_short = best[..., -1] == last
    ties_end = reaching[..., 0].where(is_cut_short, (best >= last[..., None]).sum(-1)).sum(-1, True)
    # A row with the same masses, since its length is the same.
    stand_in = last.where(torch.arange(vocabulary, device=best.device) < ties_end, -torch.inf)
    stand_in[:, :count] = merged
    nobody = best.new_empty((len(best), 0), dtype=torch.int64)
    kept = ops.token_logprobs(stand_in, nobody, top_n=count, on_invalid="mask", **filters)[3]
    converted = filters | {"top_p": 1.0, "top_k_tensor": (kept >= 0).sum(-1)}
    if "top_p_tensor" in filters:
        # An entry that is out of range stays, to be reported.
        top_p = filters["top_p_tensor"]
        converted["top_p_tensor"] = top_p.masked_fill((top_p >= 0) & (top_p <= 1), 1)
    return converted


def race_over_shards(
    shard: torch.Tensor, options: Options, group: Any, start: int, vocabulary: int
) -> list[torch.Tensor]:
    """`shard` holds the tokens from `start` on. Per-row options have its other axes."""
    batch = shard.shape[:-1]
    options = {
        name: value.reshape(batch.numel(), *value.shape[len(batch) :])
        if isinstance(value, torch.Tensor) and value.ndim > 0
        else value
        for name, value in options.items()
    }
    seeds = {name: options.pop(name) for name in _SEED_OPTIONS if name in options}
    draws = {name: options.pop(name) for name in _DRAW_OPTIONS if name in options}
    on_invalid, mask = options.pop("on_invalid", "assert"), options.pop("mask", None)
    filters = options
    count, has_top_p = _candidate_count(filters, vocabulary)

    padded = shard.new_full((batch.numel(), vocabulary + 1), -torch.inf)
    rows = padded[:, :-1]
    own = rows[:, start : start + shard.size(-1)]
    own.copy_(shard.detach().reshape(own.shape))
    nobody = rows.new_empty((len(rows), 0), dtype=torch.int64)
    best = ops.token_logprobs(rows, nobody, top_n=count, mask=mask, on_invalid="mask")[3]
    if mask is not None:
        tokens = torch.arange(start, start + own.size(1), device=own.device)
        own.masked_fill_(~_allowed(mask, tokens), -torch.inf)
    # A bad logit goes to every rank, so that all report it.
    first_bad = (~(rows < torch.inf)).byte().argmax(1, True)
    first_bad = first_bad.masked_fill(rows.gather(1, first_bad) < torch.inf, -1)
    shared = torch.cat([best, first_bad], 1)
    logits = _logits_of(rows, shared)
    reaching = (own >= logits[:, -2:-1]).sum(1, True)
    tokens, logits, reaching = _gathered(group, shared, logits, reaching)
    _lay_out(padded, tokens, logits)
    if has_top_p:
        filters = _top_p_as_top_k(filters, logits[..., :-1].to(rows.dtype), reaching, vocabulary)

    heat = {"replacement": False, "on_shortfall": "pad", "num_samples": draws.get("num_samples", 1)}
    winners = ops.sample_logits(rows, on_invalid=on_invalid, **heat, **filters, **seeds)[0]
    mass = winners.new_zeros((len(rows), 1))
    wants_logprobs = draws.pop("return_logprobs", False)
    if wants_logprobs:
        logprobs = ops.filtered_log_softmax(rows, on_invalid="mask", **filters).double()
        relative = logprobs[:, start : start + own.size(1)] - logprobs.amax(1, True)
        mass = relative.exp().sum(1, True)
    # The best token is always kept, and log-probabilities are measured from it.
    top = rows.argmax(1, True).masked_fill(winners[:, :1] < 0, -1)
    winners = torch.cat([winners, top], 1)
    tokens, logits, masses = _gathered(group, winners, _logits_of(rows, winners), mass)
    _lay_out(padded.fill_(-torch.inf), tokens, logits)

    tempered = {name: value for name, value in filters.items() if name.startswith("temperature")}
    drawn, logprobs = ops.sample_logits(
        rows, on_invalid=on_invalid, return_logprobs=wants_logprobs, **draws, **tempered, **seeds
    )
    shape = (*batch, *drawn.shape[1:])
    if not wants_logprobs:
        return [drawn.view(shape)]
    of_top = ops.token_logprobs(rows, top, on_invalid="mask", **tempered)[0]
    logprobs = logprobs.view(len(rows), heat["num_samples"]).double() - of_top - masses.sum(1).log()
    return [drawn.view(shape), logprobs.float().view(shape)]
