"""How often each category is drawn."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import distributions

from ._calls.arguments import as_size, check_memory, check_tensor, without_data
from ._calls.float64 import device_for_float64, in_float64, require_float64
from ._calls.operators import Operator, parameters_of
from ._calls.types import IntegerOrTensor, OnInvalid
from ._categorical import Categorical, from_torchs, rounded
from ._formats import DISTRIBUTION_FORMAT, distribution_format, unshared
from ._torch.private import can_read
from ._weights import count_formulas

_MAX_TOTAL = 2**40


def multinomial_counts(
    input: torch.Tensor,
    total_count: IntegerOrTensor,
    *,
    generator: torch.Generator | None = None,
    seed: IntegerOrTensor | None = None,
    offset: IntegerOrTensor = 0,
    on_invalid: OnInvalid = "assert",
) -> torch.Tensor:
    """Draws with replacement from each row of weights, and says how often each category came up.

    The time does not grow with `total_count`, since the total is split by binomial draws.

    Args:
        input: Non-negative floats of shape `[..., categories]`. They need not sum to 1.
        total_count: How many draws, from 0 to 2**40: an int, or a tensor with one per row.
        generator: The source of randomness when there is no `seed`. The default is torch's own.
        seed: An int that makes the result a pure function of the arguments, the same on every
            device. With a tensor of one seed per row, a row's result does not depend on its batch.
        offset: With `seed`, the step: an int, or a tensor with one per row. Calls with the same
            seed and offset use the same random bits.
        on_invalid: What an invalid row does. "assert" raises on the CPU, and fires a device-side
            assert on CUDA. "raise", or "error", raises on both, which waits for the GPU. "mask"
            fills that row with -1.

    Returns:
        int64 counts in the shape of `input`. Each row adds up to its total, and a weight of 0
        gets 0.

    Raises:
        RuntimeError: For a total that is out of range, or an invalid row: one with a negative,
            infinite or NaN weight, or with no positive one.

    Example:
        >>> multinomial_counts(torch.tensor([1.0, 0.0, 3.0]), 1_000_000, seed=7)
        tensor([250019,      0, 749981])
    """
    return _counts.entry()(input, total_count, generator, seed, offset, on_invalid, None)


_counts = Operator("multinomial_counts", [*parameters_of(multinomial_counts), "row_ids"])


class Multinomial(distributions.Multinomial):
    """The distribution of counts, which replaces `torch.distributions.Multinomial`.

    It samples through `multinomial_counts`, and also takes a total for each row. It copies its
    arguments, and computes its log-probabilities and entropy in float64.

    Args:
        total_count: How many draws, from 0 to 2**40: an int, or a tensor of integers that
            broadcasts with the batch.
        probs: Non-negative weights of shape `[..., categories]`, which need not sum to 1.
        logits: Their logarithms, in place of `probs`.
        validate_args: Whether to check the arguments and values, as torch does.

    Returns:
        A distribution with `sample`, `log_prob`, `entropy` and torch's other methods.

    Raises:
        ValueError: For what `Categorical` refuses in `probs` or `logits`.
        RuntimeError: For a total that is out of range.

    Example:
        >>> Multinomial(torch.tensor([10, 1000]), torch.tensor([0.2, 0.8])).sample().sum(-1)
        tensor([  10., 1000.])
    """

    total_count: Any
    _categorical: Categorical
    # What `sample` draws from. It is `probs`, but in float32 where the counts outgrow 16 bits.
    _probs: torch.Tensor
    _largest_total: int

    def __init__(
        self,
        total_count: IntegerOrTensor = 1,
        probs: torch.Tensor | None = None,
        logits: torch.Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._categorical = categorical = Categorical(probs, logits, validate_args)
        self._validate_args = categorical._validate_args
        if isinstance(total_count, torch.Tensor):
            check_memory("total_count", total_count)
            self._largest_total = _largest(total_count)
        else:
            self.total_count = self._largest_total = as_size("total_count", total_count)
        is_widened = self._dtype().itemsize == 2 and self._count_dtype() != self._dtype()
        self._probs = categorical._probs_in(torch.float32) if is_widened else categorical.probs
        if isinstance(total_count, torch.Tensor):
            shape = torch.broadcast_shapes(categorical.batch_shape, total_count.shape)
            self.total_count = total_count.to(self._probs.device, copy=True).expand(shape)
            self._probs = self._probs.expand(*shape, -1)
            categorical.expand(shape, _instance=categorical)
        self._batch_shape, self._event_shape = categorical.batch_shape, self.param_shape[-1:]
        multinomial_counts(without_data(self._probs), without_data(self.total_count), seed=0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_format_version": DISTRIBUTION_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if distribution_format("Multinomial", vars(self)) == 1:
            self._probs = state["_categorical"].probs
            self._categorical = from_torchs(state["_categorical"])
            self._largest_total = total = self.total_count
            if isinstance(total, torch.Tensor):
                self.total_count, self._largest_total = unshared(total), _largest(total)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Multinomial":
        """The same distribution for each row of a larger batch, without a copy."""
        new = self._get_checked_instance(Multinomial, _instance)
        shape, total = torch.Size(batch_shape), self.total_count
        new._categorical = self._categorical.expand(shape)
        new._probs = self._probs.expand(new.param_shape)
        new.total_count = total.expand(shape) if isinstance(total, torch.Tensor) else total
        new._batch_shape, new._event_shape = shape, self.event_shape
        new._largest_total, new._validate_args = self._largest_total, self._validate_args
        return new

    def _dtype(self) -> torch.dtype:
        return self._categorical._param.dtype

    def _count_dtype(self) -> torch.dtype:
        for dtype in (self._dtype(), torch.float32):
            # It holds every integer up to this one.
            if self._largest_total <= 2 / torch.finfo(dtype).eps:
                return dtype
        return torch.float64

    def _totals(self) -> torch.Tensor:
        """In float64, with an axis for the categories."""
        if isinstance(self.total_count, torch.Tensor):
            return in_float64(self.total_count)[..., None]
        device = device_for_float64(self._probs.device)
        return torch.full((1,), self.total_count, dtype=torch.float64, device=device)

    def _log_probs(self) -> torch.Tensor:
        return self._categorical._log_probs(torch.float64)

    @property
    def probs(self) -> torch.Tensor:
        """The probabilities, as a new tensor."""
        with torch.enable_grad():
            return self._probs.to(self._dtype(), copy=True)

    @property
    def mean(self) -> torch.Tensor:
        """Each category's expected count."""
        probs = self._categorical._probs_in(torch.float64)
        return rounded(self._totals() * probs, self._dtype(), self._probs.device)

    @property
    def variance(self) -> torch.Tensor:
        """The variance of each category's count."""
        probs = self._categorical._probs_in(torch.float64)
        return rounded(self._totals() * probs * (1 - probs), self._dtype(), self._probs.device)

    def sample(
        self,
        sample_shape: Sequence[int] = (),
        *,
        generator: torch.Generator | None = None,
        seed: IntegerOrTensor | None = None,
        offset: IntegerOrTensor = 0,
    ) -> torch.Tensor:
        """Draws counts of shape `[*sample_shape, *batch_shape, categories]`.

        They have the dtype of `probs` if that holds the total exactly, or else float32 or float64.

        Args:
            sample_shape: The shape of the independent draws from each row.
            generator: The source of randomness when there is no `seed`. The default is torch's own.
            seed: An int, or a tensor with one per row, that makes the result the same everywhere.
            offset: With `seed`, the step. Calls with the same seed and offset use the same bits.
        """
        if self._count_dtype() == torch.float64:
            what = f"counts that add up to {self._largest_total}"
            require_float64(self._probs.device, what, "multinomial_counts gives them as int64")
        batch = self.batch_shape
        rows = (*sample_shape, *batch)

        def is_per_row(given: Any) -> bool:
            shape = given.shape if isinstance(given, torch.Tensor) else ()
            return shape != () and shape in (batch, (math.prod(batch),))

        def for_each_draw(given: Any) -> Any:
            return given.reshape(batch).expand(rows) if is_per_row(given) else given

        numbers = None
        if is_per_row(seed):
            # Each row's draws are numbered as they would be without the other rows.
            numbers = torch.arange(math.prod(sample_shape), device=self._probs.device)
            numbers = numbers.view((*sample_shape, *[1] * len(batch))).expand(rows)
        total, seed, offset = map(for_each_draw, (self.total_count, seed, offset))
        probs = self._probs.expand(*rows, -1)
        counts = _counts.entry()(probs, total, generator, seed, offset, "assert", numbers)
        return counts.to(self._count_dtype())

    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        """The log-probability of each row of counts in `value`, which broadcasts with the batch."""
        check_tensor("value", value)
        counts = in_float64(value)
        if self._validate_args:
            self._validate_sample(counts if counts.device == value.device else value)
        # Unchecked counts may exceed the total, as torch allows.
        largest = self._largest_total if self._validate_args else _MAX_TOTAL
        logprobs = self._log_probs()
        result = count_formulas.log_probability(counts, logprobs, largest)
        if not self._categorical._has_logits:
            # This adds 0, and the gradient that a weight of 0 cannot get through its logarithm.
            unused = self._probs.to(logprobs.device).where(logprobs == -math.inf, 0).sum(-1)
            result = result - count_formulas.rate_for(counts.sum(-1)) * unused
        return rounded(result, torch.promote_types(self._dtype(), value.dtype), self._probs.device)

    def entropy(self) -> torch.Tensor:
        """Each row's entropy in nats. Its time and memory do not grow with the total."""
        entropy = count_formulas.entropy(self._totals(), self._log_probs(), self._largest_total)
        return rounded(entropy, self._dtype(), self._probs.device)


def _largest(totals: torch.Tensor) -> int:
    """It checks them too. Where they cannot be read, it is the limit, and `sample` checks them."""
    if not can_read(totals):
        return _MAX_TOTAL
    extremes = torch.stack(totals.long().aminmax()).tolist() if totals.numel() else [0]
    for total in extremes:
        multinomial_counts(torch.empty(1, device="meta"), total, seed=0)
    return extremes[-1]
