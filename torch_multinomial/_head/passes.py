"""The forward and the backward pass of linear_log_prob_and_entropy, a chunk at a time."""

from collections.abc import Sequence
from typing import Any

import torch

from .._calls.float64 import from_bits
from .._calls.operators import Options
from .._loading.library import ops
from .chunks import Chunk, chunks_of, rows_per_step

_ALIGNED_ELEMENTS = 64


def large_empty(like: torch.Tensor, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Small pages would take longer to fill than the kept tokens take to score."""
    fresh = like.new_empty(shape, dtype=dtype)
    if fresh.is_cpu:
        ops._prefer_huge_pages.default(fresh)
    return fresh


def _scaled_and_capped(logits: torch.Tensor, options: Options) -> torch.Tensor:
    """In place."""
    if (scale := options.get("logit_scale", 1.0)) != 1:
        logits.mul_(scale)
    if (cap := options.get("softcap")) is not None:
        logits.div_(cap).tanh_().mul_(cap)
    return logits


class Head:
    """Makes each chunk's logits in the dtype of the hidden states."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, options: Options) -> None:
        self._weight, self._bias, self._options = weight, bias, options
        # One allocation serves all the chunks, since fresh pages are slow.
        self._room: torch.Tensor | None = None

    def weight_for(self, chunk: Chunk) -> torch.Tensor:
        """Of shape `[rows, columns, width]` if the chunk gathers it."""
        if chunk.ids is not None and chunk.gathers_weight:
            return torch.nn.functional.embedding(chunk.ids, self._weight).to(chunk.hidden.dtype)
        self._weight = self._weight.to(chunk.hidden.dtype)
        return self._weight

    def logits(self, chunk: Chunk, weight: torch.Tensor) -> torch.Tensor:
        hidden, bias = chunk.hidden, self._bias
        if chunk.gathers_weight:
            factors = hidden[:, None], weight.mT
            if bias is None:
                return _scaled_and_capped(torch.bmm(*factors)[:, 0], self._options)
            logits = torch.baddbmm(bias[chunk.ids].to(hidden.dtype)[:, None], *factors)[:, 0]
            return _scaled_and_capped(logits, self._options)
        if self._room is None or len(self._room) < len(hidden):
            # Rows that are not aligned slow the product, and keep a GPU from its fastest kernels.
            pitch = -(-len(weight) // _ALIGNED_ELEMENTS) * _ALIGNED_ELEMENTS
            self._room = large_empty(hidden, (len(hidden), pitch), hidden.dtype)[:, : len(weight)]
        logits = self._room[: len(hidden)]
        if bias is None:
            torch.mm(hidden, weight.T, out=logits)
        else:
            torch.addmm(bias.to(hidden.dtype), hidden, weight.T, out=logits)
        own = logits if chunk.ids is None else logits.gather(1, chunk.ids)
        return _scaled_and_capped(own, self._options)

    def over_vocabulary(self, chunk: Chunk, gradient: torch.Tensor) -> torch.Tensor:
        """For the chunk whose logits were made last, which does not gather the weight."""
        if chunk.ids is None or self._room is None:
            return gradient
        return self._room[: len(gradient)].zero_().scatter_add_(1, chunk.ids, gradient)


def forward(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    tokens: torch.Tensor,
    bias: torch.Tensor | None,
    results: Sequence[torch.Tensor],
    options: Options,
) -> None:
    """Writes into contiguous `results`, which start as zeros."""
    head, axes = Head(weight, bias, options), hidden.ndim - 1
    for chunk in chunks_of(hidden, len(weight), tokens, options):
        logits = head.logits(chunk, head.weight_for(chunk))
        scores = chunk.scores(logits, options.get("on_invalid", "assert"))
        for result, own in zip(results, scores, strict=True):
            _flat(result, axes)[chunk.rows] = own


def backward(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    tokens: torch.Tensor,
    bias: torch.Tensor | None,
    of_rows: Sequence[torch.Tensor | None],
    gradients: Sequence[torch.Tensor | None],
    options: Options,
) -> None:
    """Adds to the wanted `gradients`: of the hidden states, the weight, the bias and each row's
    temperature. `of_rows` is the summary and the two gradients that arrive."""
    of_hidden, of_weight, of_bias, of_temperature = gradients
    head, axes = Head(weight, bias, options), hidden.ndim - 1
    for chunk in chunks_of(hidden, len(weight), tokens, options | {"on_invalid": "mask"}):
        own_weight = head.weight_for(chunk)
        gradient = head.logits(chunk, own_weight)
        own: Any = [None if one is None else chunk.part_of(one) for one in of_rows]
        by_temperature = None if of_temperature is None else _flat(of_temperature, axes)
        _overwrite_with_gradient(gradient, chunk, own, by_temperature, options)
        # An invalid row's NaN must not reach the weight.
        states = chunk.hidden.where(own[0][:, 1:2] > 0, 0)
        if chunk.ids is not None and chunk.gathers_weight:
            if of_hidden is not None:
                _flat(of_hidden, axes)[chunk.rows] = torch.bmm(gradient[:, None], own_weight)[:, 0]
            if of_weight is not None:
                terms = gradient.to(of_weight.dtype)[..., None] * states[:, None]
                of_weight.index_add_(0, chunk.ids.flatten(), terms.flatten(0, 1))
            if of_bias is not None:
                of_bias.index_add_(0, chunk.ids.flatten(), gradient.flatten().to(of_bias.dtype))
            continue
        gradient = head.over_vocabulary(chunk, gradient)
        if of_hidden is not None:
            _flat(of_hidden, axes)[chunk.rows] = gradient @ own_weight
        if of_weight is not None:
            _add_product(of_weight, gradient.T, states)
        if of_bias is not None:
            _add_product(of_bias[:, None], gradient.T, states.new_ones(len(states), 1))


def _flat(tensor: torch.Tensor, axes: int) -> torch.Tensor:
    return tensor.flatten(0, axes - 1) if axes > 0 else tensor[None]


def _overwrite_with_gradient(
    logits: torch.Tensor,
    chunk: Chunk,
    of_rows: Sequence[Any],
    of_temperature: torch.Tensor | None,
    options: Options,
) -> None:
    """A few rows at a time. It is the gradient of the product, before the scale and the cap."""
    cap, mask = options.get("softcap"), chunk.filters.get("mask")
    step = rows_per_step(logits, logits.size(1))
    for start in range(0, len(logits), step):
        part = slice(start, start + step)
        own = logits[part]
        summary, *arriving = (None if one is None else one[part] for one in of_rows)
        gradient = ops.log_prob_and_entropy_backward.default(
            own,
            chunk.tokens[part],
            summary,
            *arriving,
            ignore_index=chunk.ignore_index,
            mask=mask[part] if mask is not None and mask.ndim > 1 else mask,
        )
        if of_temperature is not None and summary is not None:
            # The scores depend on the logits' gaps over the temperature.
            numbers = from_bits(summary).to(of_temperature.dtype).to(summary.device)
            top, total, _, temperature, *_ = numbers.unbind(1)
            slope = (own - top[:, None]).nan_to_num_(0, 0, 0).mul_(gradient).sum(1)
            of_temperature[chunk.rows[part]] = (-slope / temperature).where(total > 0, 0)
        if cap is not None:
            gradient = torch.ops.aten.tanh_backward(gradient, own.div_(cap).nan_to_num_())
        torch.mul(gradient, options.get("logit_scale", 1.0), out=own)


def _add_product(total: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> None:
    """Each product is rounded once, and the running total never is."""
    if total.dtype == left.dtype:
        total.addmm_(left, right)
        return
    step = rows_per_step(total, total.size(1))
    for own, factor in zip(total.split(step), left.split(step), strict=True):
        own.add_(factor @ right)
