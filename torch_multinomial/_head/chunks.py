"""Divides the rows of a call into chunks, and gives each its part of the arguments."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch

from .._calls.float64 import AS_BITS
from .._calls.operators import Options
from .._loading.library import ops
from .._logits.filters import SETTING_TENSORS, filters_in, per_row_mask, per_row_setting
from .._torch.private import can_read

# What a chunk of logits may take. With fewer rows, a product would wait for the weight.
_CPU_BYTES, _GPU_BYTES, _LEAST_ROWS = 64 << 20, 256 << 20, 64
# What the temporaries of one step may take. On the CPU they stay in the cache.
_CPU_STEP_BYTES, _GPU_STEP_BYTES = 2 << 20, 64 << 20
# Stand-ins for tokens, among the columns of a kept set.
_IGNORED, _OUT_OF_RANGE = -2, -3


def _is_worth_gathering(width: int, vocabulary: int) -> bool:
    """For a wider set, the whole product is the quicker."""
    return 32 * width <= vocabulary


class Chunk:
    """Rows with a column for each token of the vocabulary."""

    gathers_weight = False
    # Each column's token, where that is not its number.
    ids: torch.Tensor | None = None

    def __init__(
        self, rows: torch.Tensor, hidden: torch.Tensor, tokens: torch.Tensor, options: Options
    ) -> None:
        self.rows, self._batch = rows, hidden.shape[:-1]
        self._index: tuple[torch.Tensor, ...] = ()
        for size in reversed(self._batch):
            self._index, rows = (rows % size, *self._index), rows // size
        self.hidden, self.tokens = self.part_of(hidden), self.part_of(tokens).long()
        self.ignore_index, self.filters = options.get("ignore_index"), filters_in(options)
        for name in SETTING_TENSORS:
            if name in self.filters and self.filters[name].ndim > 0:
                self.filters[name] = self.part_of(per_row_setting(self.filters[name], self._batch))
        self._take_mask(self.filters.get("mask"))

    def part_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """Of one that starts with the batch's axes. Flattening those could copy all of it."""
        return tensor[self._index] if self._index else tensor[None]

    def _take_mask(self, mask: torch.Tensor | None) -> None:
        if mask is not None and mask.ndim > 1:
            self.filters["mask"] = self.part_of(per_row_mask(mask, (*self._batch, -1)))

    def scores(self, logits: torch.Tensor, on_invalid: str) -> Any:
        return _scores(logits, self.tokens, self.rows, self.ignore_index, on_invalid, self.filters)


class KeptChunk(Chunk):
    """Rows with a column for each token of their sets, in rising order, and at least one spare.

    The mask removes the spare ones, and the last stands for any token outside the set.
    """

    ids: torch.Tensor

    def __init__(self, ids: torch.Tensor, vocabulary: int, *arguments: Any) -> None:
        ids = ids.long().where(ids >= 0, vocabulary).sort().values
        self._vocabulary, self._is_kept = vocabulary, ids < vocabulary
        # A spare column repeats a token, so that it multiplies no other row of the weight.
        self.ids = ids.where(self._is_kept, ids[:, :1] % vocabulary)
        self.gathers_weight = _is_worth_gathering(ids.size(1), vocabulary)
        super().__init__(*arguments)
        self._given = tokens, ignore_index = self.tokens, self.ignore_index
        flat = tokens.reshape(len(ids), tokens[0].numel()).contiguous()
        columns = torch.searchsorted(ids, flat).clamp_(max=ids.size(1) - 1)
        columns = columns.where(ids.gather(1, columns) == flat, ids.size(1) - 1).view(tokens.shape)
        columns = columns.where((tokens >= 0) & (tokens < vocabulary), _OUT_OF_RANGE)
        self.tokens, self.ignore_index = columns.where(tokens != -1, -1), _IGNORED
        if ignore_index is not None:
            self.tokens = self.tokens.where(tokens != ignore_index, _IGNORED)

    def _take_mask(self, mask: torch.Tensor | None) -> None:
        self.filters["mask"] = self._is_kept
        if mask is not None:
            mask = per_row_mask(mask, (*self._batch, -1))
            is_packed, width = mask.dtype == torch.int32, mask.size(-1)
            places = self.ids // 32 if is_packed else self.ids * (width > 1)
            own = mask[(*(axis[:, None] for axis in self._index), places.clamp(max=width - 1))]
            allowed = (own >> self.ids % 32 & 1).bool() if is_packed else own
            self.filters["mask"] = self._is_kept & allowed & (places < width)

    def scores(self, logits: torch.Tensor, on_invalid: str) -> Any:
        results = super().scores(logits, "mask")
        if on_invalid != "mask":
            # The first bad row is scored again as a whole one, so that the error names tokens.
            row = results[1].isnan().byte().argmax()[None]
            filters = {
                name: value[row] if isinstance(value, torch.Tensor) and value.ndim > 0 else value
                for name, value in self.filters.items()
            }
            places = self.ids[row].where(filters.pop("mask"), self._vocabulary)
            whole = logits.new_full((1, self._vocabulary + 1), -torch.inf)
            whole = whole.scatter_(1, places, logits[row])[:, :-1]
            tokens, ignore_index = self._given
            _scores(whole, tokens[row], self.rows[row], ignore_index, on_invalid, filters)
        return results


def _scores(
    logits: torch.Tensor,
    tokens: torch.Tensor,
    rows: torch.Tensor,
    ignore_index: int | None,
    on_invalid: str,
    filters: Options,
) -> Any:
    return ops.log_prob_and_entropy.default(
        logits,
        tokens,
        ignore_index=ignore_index,
        row_numbers=rows,
        on_invalid=on_invalid,
        **filters | AS_BITS,
    )


def rows_per_step(like: torch.Tensor, length: int) -> int:
    """For temporaries with rows of this length."""
    return max(1, (_CPU_STEP_BYTES if like.is_cpu else _GPU_STEP_BYTES) // (4 * max(1, length)))


def _rows_per_chunk(hidden: torch.Tensor, vocabulary: int, options: Options) -> int:
    room = _CPU_BYTES if hidden.is_cpu else _GPU_BYTES
    fitting = max(_LEAST_ROWS, room // (vocabulary * hidden.itemsize))
    # A power of two fills the blocks of a matrix product.
    return options.get("chunk_size") or 1 << (fitting.bit_length() - 1)


def chunks_of(
    hidden: torch.Tensor, vocabulary: int, tokens: torch.Tensor, options: Options
) -> Iterator[Chunk]:
    """They leave out ignored rows. Both passes get the same chunks, and so the same logits."""
    count, ignore_index = math.prod(hidden.shape[:-1]), options.get("ignore_index")
    rows = torch.arange(count, device=hidden.device)
    is_scored = None
    if ignore_index is not None and tokens.numel() > 0 and can_read(tokens):
        is_scored = (tokens.long() != ignore_index).reshape(count, -1).any(1)
    most = _rows_per_chunk(hidden, vocabulary, options)
    if (ids := options.get("kept_ids")) is None:
        rows = rows if is_scored is None else rows[is_scored]
        for start in range(0, len(rows), most):
            yield Chunk(rows[start : start + most], hidden, tokens, options)
        return

    offsets, on_invalid = options.get("kept_offsets"), options.get("on_invalid", "assert")
    shaped = hidden.new_empty(()).expand(*hidden.shape[:-1], vocabulary)
    extents = ops._kept_extents.default(shaped, ids, offsets, on_invalid=on_invalid).flatten()
    starts = rows * ids.size(-1) if offsets is None else offsets[:-1].long()
    ids = ids.flatten() if ids.numel() > 0 else ids.new_zeros(1)
    # Rows go by the least power of two above their extent, so the work is within twice the sets'.
    powers = torch.frexp(extents.float()).exponent + 1
    powers, rows = (powers if is_scored is None else powers * is_scored).sort(stable=True)
    ends = torch.searchsorted(powers, torch.arange(1, 66, device=rows.device)).tolist()
    for power, (begin, end) in enumerate(itertools.pairwise(ends)):
        width = 2**power
        # The ids of wide sets would take more room than their logits.
        step = min(most, 4 * rows_per_step(hidden, width))
        if _is_worth_gathering(width, vocabulary):
            step = rows_per_step(hidden, width * hidden.size(-1))
            step = min(step, options.get("chunk_size") or step)
        for start in range(begin, end, step):
            own = rows[start : min(start + step, end)]
            columns = torch.arange(width, device=rows.device)
            is_listed = columns < extents[own, None]
            listed = ids[(starts[own, None] + columns) * is_listed].where(is_listed, -1)
            yield KeptChunk(listed, vocabulary, own, hidden, tokens, options)
