"""How often each category is drawn."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import distributions
from torch.compiler import is_dynamo_compiling

from ._arguments import as_size, check_tensor, seed_options, without_data
from ._library import ops, plain_call
from ._options import IntegerOrTensor, OnInvalid

_counts = ops.multinomial_counts.default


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
    if generator is None and on_invalid == "assert" and not is_dynamo_compiling():
        counts = plain_call.multinomial_counts(input, total_count, seed, offset)
        if counts is not None:
            return counts
    check_tensor("input", input)
    options = seed_options(generator, seed, offset, on_invalid)
    if isinstance(total_count, torch.Tensor):
        return _counts(input, 0, total_count_tensor=total_count, **options)
    return _counts(input, as_size("total_count", total_count), **options)


class Multinomial(distributions.Multinomial):
    """The distribution of counts, which replaces `torch.distributions.Multinomial`.

    It samples through `multinomial_counts`, and also takes a total for each row.

    Args:
        total_count: How many draws, from 0 to 2**40: an int, or a tensor of integers that
            broadcasts with the batch.
        probs: Non-negative weights of shape `[..., categories]`, which need not sum to 1.
        logits: Their logarithms, in place of `probs`.
        validate_args: Whether to check the arguments and values, as torch does.

    Returns:
        A distribution with `sample`, `log_prob`, `entropy` and torch's other methods.

    Raises:
        ValueError: For what torch's class refuses in `probs` or `logits`.
        RuntimeError: For a total that is out of range. One in a tensor is found by `sample`.

    Example:
        >>> Multinomial(torch.tensor([10, 1000]), torch.tensor([0.2, 0.8])).sample().sum(-1)
        tensor([  10., 1000.])
    """

    total_count: Any

    def __init__(
        self,
        total_count: IntegerOrTensor = 1,
        probs: torch.Tensor | None = None,
        logits: torch.Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._categorical = distributions.Categorical(probs, logits, validate_args)
        batch_shape, event_shape = self._categorical.batch_shape, self.param_shape[-1:]
        if isinstance(total_count, torch.Tensor):
            batch_shape = torch.broadcast_shapes(batch_shape, total_count.shape)
            self._categorical = self._categorical.expand(batch_shape)
            self.total_count = total_count.to(self.probs.device).expand(batch_shape)
        else:
            self.total_count = as_size("total_count", total_count)
        multinomial_counts(without_data(self.probs), without_data(self.total_count), seed=0)
        # torch's own constructor refuses a tensor, and checks nothing more than its Categorical.
        distributions.Distribution.__init__(self, batch_shape, event_shape, validate_args=False)
        self._validate_args = self._categorical._validate_args

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Multinomial":
        """The same distribution for each row of a larger batch, without a copy."""
        new = self._get_checked_instance(Multinomial, _instance)
        shape, total = torch.Size(batch_shape), self.total_count
        new._categorical = self._categorical.expand(shape)
        new.total_count = total.expand(shape) if isinstance(total, torch.Tensor) else total
        distributions.Distribution.__init__(new, shape, self.event_shape, validate_args=False)
        new._validate_args = self._validate_args
        return new

    def _totals(self) -> torch.Tensor:
        """With an axis for the categories."""
        return torch.as_tensor(self.total_count, device=self.probs.device)[..., None]

    @property
    def mean(self) -> torch.Tensor:
        """Each category's expected count."""
        return self.probs * self._totals()

    @property
    def variance(self) -> torch.Tensor:
        """The variance of each category's count."""
        return self.mean * (1 - self.probs)

    def sample(
        self,
        sample_shape: Sequence[int] = (),
        *,
        generator: torch.Generator | None = None,
        seed: IntegerOrTensor | None = None,
        offset: IntegerOrTensor = 0,
    ) -> torch.Tensor:
        """Draws counts of shape `[*sample_shape, *batch_shape, categories]`, in `probs`' dtype.

        Args:
            sample_shape: The shape of the independent draws from each row.
            generator: The source of randomness when there is no `seed`. The default is torch's own.
            seed: An int that makes the result a pure function of the arguments, on every device.
            offset: With `seed`, the step. Calls with the same seed and offset use the same bits.
        """
        probs = self.probs.expand(self._extended_shape(torch.Size(sample_shape)))
        total = self.total_count
        if isinstance(total, torch.Tensor):
            total = total.expand(probs.shape[:-1])
        counts = multinomial_counts(probs, total, generator=generator, seed=seed, offset=offset)
        return counts.to(probs.dtype)

    def entropy(self) -> torch.Tensor:
        """In nats. As in torch, its time and memory grow with the total times the categories."""
        probs = self.probs
        totals = self._totals().to(probs.dtype)
        most = int(totals.max()) if totals.numel() else 0
        counts = torch.arange(2, max(2, most + 1), dtype=probs.dtype, device=probs.device)
        counts = counts.view(-1, *[1] * probs.ndim)
        marginals = distributions.Binomial(totals, probs, validate_args=False)
        chances = marginals.log_prob(counts.minimum(totals)).exp() * (counts <= totals)
        whole = totals[..., 0]
        orders = (whole + 1).lgamma() - (chances * (counts + 1).lgamma()).sum((0, -1))
        return whole * self._categorical.entropy() - orders
