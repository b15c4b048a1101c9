"""Gumbel-max sampling from logits that are sharded over the vocabulary. See Note [Gumbel race].

Each rank lays its shard in rows of the whole vocabulary's length, with -inf elsewhere, so the usual
operators see the usual token numbers and random bits. The ranks never exchange rows:

1. `_share_best_tokens`. Afterwards every rank's rows also hold the other ranks' best tokens, and
   any bad logit. So the filters find the threshold, and the errors, of a single process.
2. `_share_winners`. Each rank races the tokens that it has. Afterwards every rank's rows hold only
   the winners of those races, among which the overall winners must be.
3. `_race_winners`. Every rank runs the same race over them, with no filter but the temperature.
"""

from typing import Any

import torch
import torch.distributed as dist

from .._calls.operators import FILTERS, Options
from .._loading.library import ops
from .filters import allowed_tokens
from .formulas import carrying, inverse_temperature, tempered_change

# Those whose threshold the candidates that `_candidate_count` asks for decide.
_SUPPORTED_FILTERS = {"temperature", "top_k", "top_p", "min_p"}
# What both races share, and what only the last one takes.
_RACE_OPTIONS = ("seed", "offset", "seed_tensor", "offset_tensor", "row_ids", "on_invalid")
_RESULT_OPTIONS = ("method", "replacement", "on_shortfall", "num_samples", "return_logprobs")


class _WholeRows:
    """Rows of the vocabulary's length, which start with this rank's shard and -inf elsewhere."""

    def __init__(self, shard: torch.Tensor, group: Any, start: int, vocabulary: int) -> None:
        # The spare last column takes the tokens of -1.
        self._padded = shard.new_full((shard.shape[:-1].numel(), vocabulary + 1), -torch.inf)
        self._group = group
        self.logits = self._padded[:, :-1]
        self.own_tokens = slice(start, start + shard.size(-1))
        self.own = self.logits[:, self.own_tokens]
        self.own.copy_(shard.detach().reshape(self.own.shape))

    def logits_of(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.logits.gather(1, tokens.clamp(min=0)).masked_fill(tokens < 0, -torch.inf)

    def exchange(
        self, tokens: torch.Tensor, summary: torch.Tensor, *, keep_others: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Lays every rank's `tokens` in the rows, in one exchange.

        Returns their logits and the ranks' `summary`, each as [rows, ranks, width].
        """
        parts = [tokens, self.logits_of(tokens), summary]
        sent = torch.cat([part.double() for part in parts], -1)  # It holds any logit or index.
        received = [torch.empty_like(sent) for _ in range(dist.get_world_size(self._group))]
        dist.all_gather(received, sent, self._group)
        widths = [part.size(-1) for part in parts]
        tokens, logits, summaries = torch.stack(received, 1).split(widths, -1)
        logits = logits.to(self.logits.dtype)
        if not keep_others:
            self._padded.fill_(-torch.inf)
        self._padded.scatter_(1, tokens.flatten(1).long() % self._padded.size(1), logits.flatten(1))
        return logits, summaries


def _best_tokens(logits: torch.Tensor, count: int, **filters: Any) -> torch.Tensor:
    """The `count` best that the filters keep, padded with -1."""
    none_to_score = logits.new_empty((len(logits), 0), dtype=torch.int64)
    return ops.token_logprobs(logits, none_to_score, top_n=count, on_invalid="mask", **filters)[3]


def _candidate_count(filters: Options, vocabulary: int) -> tuple[int, bool]:
    """How many of each shard's best tokens decide the threshold, and whether top-p needs them."""
    for name in FILTERS.keys() - _SUPPORTED_FILTERS:
        if f"{name}_tensor" in filters or filters.get(name, FILTERS[name]) != FILTERS[name]:
            raise RuntimeError(f"{name} needs whole rows; redistribute the logits to Replicate()")
    top_k = filters.get("top_k_tensor", torch.tensor(filters.get("top_k", 0), device="cpu"))
    count = int(top_k.where(top_k < vocabulary, 0).max()) if top_k.numel() else 0
    if "top_p_tensor" not in filters and filters.get("top_p", 1) == 1:
        return max(count, 1), False
    order = filters.get("order", ",".join(FILTERS))
    if count <= 0 or "top_k_tensor" in filters or order.find("top_p") < order.find("top_k"):
        raise RuntimeError(
            "with logits sharded over the vocabulary, top_p needs a number top_k before it, below "
            f"the vocabulary's size of {vocabulary}; pass one, or redistribute to Replicate()"
        )
    return count, True


def _top_p_as_top_k(
    filters: Options, best: torch.Tensor, reaching: torch.Tensor, vocabulary: int
) -> Options:
    """Filters that keep the same tokens without top-p, which would need every tie in the rows.

    `best` is each shard's best logits, as [rows, ranks, top_k], and `reaching` counts each shard's
    logits at or above the last of those.
    """
    count = best.size(-1)
    merged = best.flatten(1).topk(count).values
    last = merged[:, -1:]
    is_cut_short = best[..., -1] == last
    ties_end = reaching[..., 0].where(is_cut_short, (best >= last[..., None]).sum(-1)).sum(-1, True)
    # The logits that pass top-k, in a row of the true length, so that they get the same masses.
    stand_in = last.where(torch.arange(vocabulary, device=best.device) < ties_end, -torch.inf)
    stand_in[:, :count] = merged
    kept = _best_tokens(stand_in, count, **filters)
    converted = filters | {"top_p": 1.0, "top_k_tensor": (kept >= 0).sum(-1)}
    if "top_p_tensor" in filters:
        # An entry that is out of range stays, to be reported.
        top_p = filters["top_p_tensor"]
        converted["top_p_tensor"] = top_p.masked_fill((top_p >= 0) & (top_p <= 1), 1)
    return converted


def _share_best_tokens(rows: _WholeRows, filters: Options, mask: torch.Tensor | None) -> Options:
    """Stage 1. It applies the mask, and returns the filters for stage 2."""
    vocabulary = rows.logits.size(1)
    count, has_top_p = _candidate_count(filters, vocabulary)
    best = _best_tokens(rows.logits, count, mask=mask)
    if mask is not None:
        rows.logits.masked_fill_(~allowed_tokens(mask, vocabulary), -torch.inf)
    first_bad = (~(rows.logits < torch.inf)).byte().argmax(1, True)
    first_bad = first_bad.masked_fill(rows.logits.gather(1, first_bad) < torch.inf, -1)
    reaching = (rows.own >= rows.logits_of(best[:, -1:])).sum(1, True)
    logits, reaching = rows.exchange(torch.cat([best, first_bad], 1), reaching, keep_others=True)
    if not has_top_p:
        return filters
    return _top_p_as_top_k(filters, logits[..., :-1], reaching, vocabulary)


def _share_winners(
    rows: _WholeRows, filters: Options, race: Options, draws: Options
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Stage 2. It returns each row's best token, this shard's weights, and the whole row's mass.

    The best token has weight 1. There are no weights unless log-probabilities are wanted.
    """
    count = draws.get("num_samples", 1)
    winners = ops.sample_logits(
        rows.logits, replacement=False, on_shortfall="pad", num_samples=count, **filters, **race
    )[0]
    weights = winners.new_empty((len(winners), 0))
    if draws.get("return_logprobs"):
        logprobs = ops.filtered_log_softmax(rows.logits, on_invalid="mask", **filters).double()
        weights = (logprobs[:, rows.own_tokens] - logprobs.amax(1, True)).exp()
    best = rows.logits.argmax(1, True).masked_fill(winners[:, :1] < 0, -1)
    _, masses = rows.exchange(
        torch.cat([winners, best], 1), weights.sum(1, True), keep_others=False
    )
    return best, weights, masses.sum(1)


def _race_winners(
    rows: _WholeRows, temperature: Options, options: Options, best: torch.Tensor, mass: torch.Tensor
) -> list[torch.Tensor]:
    """Stage 3. It returns the tokens, and their log-probabilities if those are wanted."""
    tokens, among_winners = ops.sample_logits(rows.logits, **temperature, **options)
    if not options.get("return_logprobs"):
        return [tokens]
    # The ratio to the best token's probability is the same among the winners as in the whole row.
    of_best = ops.token_logprobs(rows.logits, best, on_invalid="mask", **temperature)[0]
    among_winners = among_winners.view(len(tokens), options.get("num_samples", 1))
    return [tokens, (among_winners.double() - of_best - mass.log()).float().view(tokens.shape)]


class _SumOverRanks(torch.autograd.Function):
    """Every rank goes on with the same sum, so each gets its whole gradient."""

    @staticmethod
    def forward(context: Any, part: torch.Tensor, group: Any) -> torch.Tensor:
        context.group, total = group, part.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(context: Any, *arriving: Any) -> Any:
        return _UsedByEachRank.apply(*arriving, context.group), None


class _UsedByEachRank(torch.autograd.Function):
    """The transpose of `_SumOverRanks`, which a second derivative goes through."""

    @staticmethod
    def forward(context: Any, shared: torch.Tensor, group: Any) -> torch.Tensor:
        context.group = group
        return shared.clone()

    @staticmethod
    def backward(context: Any, *arriving: Any) -> Any:
        return _SumOverRanks.apply(*arriving, context.group), None


def _logprobs_formula(
    change: torch.Tensor, weights: torch.Tensor, places: torch.Tensor, group: Any
) -> torch.Tensor:
    """It has the derivatives of the log-probabilities at `places`, counted from this shard."""
    width = change.size(1)
    # A spare column of zeros stands for the other ranks' tokens.
    places = places.where((places >= 0) & (places < width), width)
    own = torch.nn.functional.pad(change, (0, 1)).gather(1, places)
    mass = (weights.nan_to_num() * change.exp()).sum(1, True)
    sums = _SumOverRanks.apply(torch.cat([own, mass], 1), group)
    # Only an invalid row has less than the best token's weight.
    return sums[:, :-1] - sums[:, -1:].clamp(min=0.5).log()


def race_over_shards(
    shard: torch.Tensor, options: Options, group: Any, start: int, vocabulary: int
) -> list[torch.Tensor]:
    """`shard` holds the tokens from `start` on. Per-row options have its other axes."""
    batch = shard.shape[:-1]
    filters = {
        name: value.reshape(batch.numel(), *value.shape[len(batch) :])
        if isinstance(value, torch.Tensor) and value.ndim > 0
        else value
        for name, value in options.items()
    }
    race = {name: filters.pop(name) for name in _RACE_OPTIONS if name in filters}
    draws = {name: filters.pop(name) for name in _RESULT_OPTIONS if name in filters}
    mask = filters.pop("mask", None)
    temperature = {name: value for name, value in filters.items() if name.startswith("temperature")}

    rows = _WholeRows(shard, group, start, vocabulary)
    filters = _share_best_tokens(rows, filters, mask)
    best, weights, mass = _share_winners(rows, filters, race, draws)
    results = _race_winners(rows, temperature, race | draws, best, mass)
    if draws.get("return_logprobs") and shard.requires_grad and torch.is_grad_enabled():
        own = shard.reshape(weights.shape)
        change = tempered_change(own, weights > 0, inverse_temperature(own, temperature))
        places = results[0].view(len(own), options.get("num_samples", 1)) - start
        formula = _logprobs_formula(change, weights, places, group)
        results[1] = carrying(results[1], formula.view(results[1].shape))
    return [result.view((*batch, *result.shape[1:])) for result in results]
