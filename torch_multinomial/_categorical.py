"""torch's Categorical distribution over our kernels."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import distributions
from torch.distributions.utils import lazy_property, probs_to_logits

from ._arguments import check_tensor, without_data
from ._filters import allowed_tokens
from ._gradients import score
from ._logits import sample_logits
from ._multinomial import multinomial
from ._options import IntegerOrTensor
from ._torch_private import version_of


class Categorical(distributions.Categorical):
    """A distribution over the last axis, which replaces `torch.distributions.Categorical`.

    From logits it makes no tensor of their size until `.probs` or `.logits` is read. It keeps the
    logits themselves, so it raises if they are changed in place while it is in use.

    Args:
        probs: Non-negative weights of shape `[..., categories]`, which need not sum to 1.
        logits: Their logarithms, in place of `probs`. A logit of -inf is never drawn.
        validate_args: True checks the logits at once, and each value as torch does. Otherwise the
            first kernel that reads them checks them.
        mask: The legal categories, broadcast to the rows: bool, or int32 with category i at bit
            i % 32 of word i // 32.

    Returns:
        A distribution with `sample`, `log_prob`, `entropy` and torch's other methods.

    Raises:
        ValueError: For both or neither of `probs` and `logits`, or what `validate_args` finds.
        RuntimeError: From a method, for a row with NaN, with +inf or with no legal category, for a
            value that is no category, or if the logits or the mask were changed in place.

    Example:
        >>> policy = Categorical(logits=torch.zeros(3), mask=torch.tensor([True, False, True]))
        >>> policy.log_prob(torch.tensor([0, 1])), policy.entropy()
        (tensor([-0.6931,    -inf]), tensor(0.6931))
    """

    # The logits as they were given, or None for `probs`.
    _raw: torch.Tensor | None = None
    _mask: torch.Tensor | None = None
    # What the last `log_prob` found on its way, with the grad mode that it ran in.
    _spare_entropy: tuple[torch.Tensor, bool] | None = None
    _checks_values = False

    def __init__(
        self,
        probs: torch.Tensor | None = None,
        logits: torch.Tensor | None = None,
        validate_args: bool | None = None,
        *,
        mask: torch.Tensor | None = None,
    ) -> None:
        self._raw = None
        if logits is not None:
            check_tensor("logits", logits)
        if mask is not None:
            check_tensor("mask", mask)
        if logits is None or probs is not None or logits.ndim == 0:
            if probs is not None and probs.ndim > 0 and mask is not None:
                _check_mask(probs, mask)
                probs = torch.where(allowed_tokens(mask, probs.size(-1)), probs, 0)
            super().__init__(probs, logits, validate_args)
            return
        if not logits.is_floating_point():
            logits = logits.to(torch.get_default_dtype())
        self._adopt(logits, mask)
        if validate_args is not None:
            self._validate_args = self._checks_values = validate_args
        if validate_args:
            try:
                sample_logits(logits, temperature=0.0, mask=mask, seed=0, on_invalid="raise")
            except RuntimeError as error:
                raise ValueError(str(error)) from None

    def _adopt(self, logits: torch.Tensor, mask: torch.Tensor | None) -> None:
        self._raw = self._param = logits
        self._mask = mask
        self._versions = version_of(logits), version_of(mask)
        self._spare_entropy = None
        shape = logits.shape
        self._num_events = shape[-1]
        self._batch_shape, self._event_shape = shape[:-1], torch.Size()

    def _given_logits(self) -> torch.Tensor:
        assert self._raw is not None
        now = version_of(self._raw), version_of(self._mask)
        if now != self._versions and now[0] is not None and self._versions[0] is not None:
            changed = "logits were" if now[0] != self._versions[0] else "mask was"
            raise RuntimeError(
                f"the {changed} changed in place since this Categorical was made, and it keeps no "
                "copy. Make a new Categorical after the change, or give it a clone"
            )
        return self._raw

    def __getstate__(self) -> dict[str, Any]:
        if self._raw is not None:
            self._given_logits()
        return vars(self) | {"_spare_entropy": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # A copy of a tensor counts its changes anew.
        self._versions = version_of(self._raw), version_of(self._mask)

    def __repr__(self) -> str:
        name = "probs" if self._raw is None else "logits"
        return f"{type(self).__name__}({name}: {self.param_shape})"

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Categorical":
        """The same distribution for each row of a larger batch, without a copy."""
        new = self._get_checked_instance(Categorical, _instance)
        if self._raw is None:
            return super().expand(batch_shape, new)
        new._adopt(self._given_logits().expand(*batch_shape, -1), self._mask)
        new._validate_args, new._checks_values = self._validate_args, self._checks_values
        return new

    @lazy_property
    def logits(self) -> torch.Tensor:  # type: ignore[override]
        """The normalised log-probabilities, with -inf for what the mask forbids."""
        if self._raw is None:
            return probs_to_logits(self.probs)
        logits = self._given_logits()
        if self._mask is not None:
            _check_mask(logits, self._mask)
            logits = torch.where(allowed_tokens(self._mask, self._num_events), logits, -math.inf)
        return logits - logits.logsumexp(-1, keepdim=True)

    @property
    def mean(self) -> torch.Tensor:
        """NaN, since categories have no order."""
        return self._param.new_full(self.batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> torch.Tensor:
        """Each row's most likely category, and the first of equal ones."""
        if self._raw is None:
            return super().mode
        return sample_logits(self._given_logits(), temperature=0.0, mask=self._mask, seed=0)

    def sample(
        self,
        sample_shape: Sequence[int] = (),
        *,
        generator: torch.Generator | None = None,
        seed: IntegerOrTensor | None = None,
        offset: IntegerOrTensor = 0,
    ) -> torch.Tensor:
        """Draws int64 categories, of shape `[*sample_shape, *batch_shape]`.

        Args:
            sample_shape: The shape of the independent draws from each row.
            generator: The source of randomness when there is no `seed`. The default is torch's own.
            seed: An int, or a tensor with one per row, that makes the result the same everywhere.
            offset: With `seed`, the step. Calls with the same seed and offset use the same bits.
        """
        source: dict[str, Any] = {"generator": generator, "seed": seed, "offset": offset}
        if self._raw is not None and len(sample_shape) == 0:
            return sample_logits(self._given_logits(), mask=self._mask, **source)
        count = math.prod(sample_shape)
        if self._raw is None:
            drawn = multinomial(self.probs, count, True, dim=-1, **source)
        else:
            drawn = sample_logits(
                self._given_logits(), mask=self._mask, num_samples=count, **source
            )
        return drawn.movedim(-1, 0).reshape((*sample_shape, *self.batch_shape))

    def _is_native(self) -> bool:
        return self._raw is not None and self._raw.dtype != torch.float64

    def _score(self, logits: torch.Tensor, tokens: torch.Tensor) -> Sequence[torch.Tensor]:
        results = score(logits, tokens, mask=self._mask, allow_padding=False)[:2]
        if logits.dtype == torch.float32 or torch.is_autocast_enabled(logits.device.type):
            return results
        return [result.to(logits.dtype) for result in results]

    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        """The log-probability of each category in `value`, which broadcasts with the batch."""
        if not self._is_native():
            return super().log_prob(value)
        check_tensor("value", value)
        if value.dtype != torch.int64 or self._checks_values:
            if self._validate_args and (self._checks_values or value.is_floating_point()):
                self._validate_sample(value)
            value = value.long()
        logits, batch = self._given_logits(), self._batch_shape
        if value.shape == batch:
            logprobs, entropy = self._score(logits, value)
        else:
            # Every axis along which the logits repeat becomes part of one axis of tokens.
            shape = torch.broadcast_shapes(value.shape, batch)
            sizes = (1,) * (len(shape) - len(batch)) + batch
            repeated = [axis for axis, size in enumerate(sizes) if size == 1]
            last = list(range(len(shape) - len(repeated), len(shape)))
            moved = value.expand(shape).movedim(repeated, last)
            tokens = moved.reshape((*batch, math.prod([shape[axis] for axis in repeated])))
            logprobs, entropy = self._score(logits, tokens)
            logprobs = logprobs.view(moved.shape).movedim(last, repeated)
        self._spare_entropy = entropy, torch.is_grad_enabled()
        return logprobs

    def entropy(self) -> torch.Tensor:
        """Each row's entropy in nats. After `log_prob`, it costs no second pass."""
        if self._raw is None:
            return super().entropy()
        if not self._is_native():
            return -(self.probs * self.logits.masked_fill(self.probs == 0, 0)).sum(-1)
        logits = self._given_logits()
        # It is handed out once, since the caller may change it in place.
        spare, self._spare_entropy = self._spare_entropy, None
        if spare is not None and spare[1] == torch.is_grad_enabled():
            return spare[0]
        return self._score(logits, logits.new_empty((*self.batch_shape, 0), dtype=torch.int64))[1]


def _check_mask(rows: torch.Tensor, mask: torch.Tensor) -> None:
    sample_logits(without_data(rows).float(), mask=without_data(mask), seed=0)


@distributions.register_kl(Categorical, Categorical)
@distributions.register_kl(Categorical, distributions.Categorical)
@distributions.register_kl(distributions.Categorical, Categorical)
def _divergence(p: distributions.Categorical, q: distributions.Categorical) -> torch.Tensor:
    """torch's own has the same values, but a gradient of NaN beside a mask."""
    gaps = (p.logits - q.logits).masked_fill((p.probs == 0) | (q.probs == 0), 0)
    return (p.probs * gaps).masked_fill((p.probs > 0) & (q.probs == 0), math.inf).sum(-1)
