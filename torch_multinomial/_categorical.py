"""torch's Categorical distribution over our kernels."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import distributions
from torch.distributions.utils import logits_to_probs

from ._calls.arguments import check_memory, check_tensor, without_data
from ._calls.float64 import AS_BITS, in_float64
from ._calls.operators import Operator
from ._calls.types import IntegerOrTensor, OnInvalid
from ._formats import DISTRIBUTION_FORMAT, distribution_format, unshared
from ._logits.decoding import filtered_log_softmax, sample_logits
from ._logits.filters import allowed_tokens
from ._logits.formulas import entropy_of
from ._weights.multinomial import multinomial

# It brings the sum of any row of finite weights into range. float16 has no room for it, nor need.
_SHRINK = 2.0**-41
_score = Operator("log_prob_and_entropy", ["logits", "tokens", "mask", "allow_padding", *AS_BITS])


class Categorical(distributions.Categorical):
    """A distribution over the last axis, which replaces `torch.distributions.Categorical`.

    It copies its arguments, so later changes to them do not reach it. As with torch's class, one
    that is made under `no_grad` has no gradient.

    Args:
        probs: Non-negative weights of shape `[..., categories]`, which need not sum to 1.
        logits: Their logarithms, in place of `probs`. A logit of -inf is never drawn.
        validate_args: By default, invalid rows and values raise on the CPU, and fire a device-side
            assert on CUDA. True raises on both. False leaves the rows' check to the methods.
        mask: The legal categories, broadcast to the rows: bool, or int32 with category i at bit
            i % 32 of word i // 32.

    Returns:
        A distribution with `sample`, `log_prob`, `entropy` and torch's other methods.

    Raises:
        ValueError: For both or neither of `probs` and `logits`, a row with NaN, +inf, a negative
            weight or no legal category, or a value that is no category.
        RuntimeError: For such a row or value, from a method, under `validate_args=False`.

    Example:
        >>> policy = Categorical(logits=torch.zeros(3), mask=torch.tensor([True, False, True]))
        >>> policy.log_prob(torch.tensor([0, 1])), policy.entropy()
        (tensor([-0.6931,    -inf]), tensor(0.6931))
    """

    # A copy of the logits or weights. They are not normalised, since that would round them.
    _param: torch.Tensor
    _has_logits: bool
    # Only beside logits. Weights have it applied.
    _mask: torch.Tensor | None
    # Where this is set, `probs` returns it and `sample` draws from it.
    _probs: torch.Tensor | None
    # Whether the constructor has checked the rows.
    _is_checked: bool
    # Whether the checks may wait for the device.
    _checks_values = False

    def __init__(
        self,
        probs: torch.Tensor | None = None,
        logits: torch.Tensor | None = None,
        validate_args: bool | None = None,
        *,
        mask: torch.Tensor | None = None,
    ) -> None:
        if mask is not None:
            check_tensor("mask", mask)
            check_memory("mask", mask)
        if logits is not None and probs is None:
            self._take_logits(logits, mask)
        elif probs is not None and logits is None:
            self._take_weights(probs, mask)
        else:
            raise ValueError("Either `probs` or `logits` must be specified, but not both.")
        if validate_args is not None:
            self._validate_args = self._checks_values = validate_args
        if self._validate_args:
            try:
                self._check_rows("raise" if self._checks_values else "assert")
            except RuntimeError as error:
                raise ValueError(str(error)) from None
            self._is_checked = True

    def _take_logits(self, logits: torch.Tensor, mask: torch.Tensor | None) -> None:
        self._hold(_as_rows("logits", logits).clone(), has_logits=True)
        self._mask = None if mask is None else mask.clone()

    def _take_weights(self, weights: torch.Tensor, mask: torch.Tensor | None) -> None:
        weights = _as_rows("probs", weights)
        if mask is not None:
            sample_logits(without_data(weights), mask=without_data(mask), seed=0)
            weights = weights.where(allowed_tokens(mask, weights.size(-1)), 0)
        wide = torch.promote_types(weights.dtype, torch.float32)
        # A row whose sum would overflow is scaled down. The others are only copied.
        overflows = weights.detach().sum(-1, True, dtype=wide).isinf()
        weights = weights * weights.new_full((), _SHRINK).where(overflows, 1)
        self._hold(weights, has_logits=False)
        totals = weights.sum(-1, True)
        if weights.dtype == torch.float16:
            totals = totals.where(totals.isfinite(), weights.sum(-1, True, dtype=wide))
        self._probs = (weights / totals).to(weights.dtype)

    def _hold(self, param: torch.Tensor, *, has_logits: bool) -> None:
        self._param, self._has_logits, self._mask, self._probs = param, has_logits, None, None
        self._is_checked = False
        shape = param.shape
        self._num_events = shape[-1]
        self._batch_shape, self._event_shape = shape[:-1], torch.Size()

    def _check_rows(self, on_invalid: OnInvalid = "assert") -> None:
        """One draw does that, in one pass. Whatever no kernel of ours reads needs it."""
        if self._is_checked:
            return
        param = self._param
        if self._has_logits:
            sample_logits(param, temperature=0.0, mask=self._mask, seed=0, on_invalid=on_invalid)
        else:
            dim = None if param.ndim <= 2 else -1
            multinomial(param, 1, True, dim=dim, seed=0, on_invalid=on_invalid)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_format_version": DISTRIBUTION_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = vars(self)
        own.update(state)
        if distribution_format("Categorical", own) == 1:
            names = ("_raw", "_mask", "probs", "logits", "_versions", "_spare_entropy")
            logits, mask, probs, *_ = [own.pop(name, None) for name in names]
            self._hold(probs if logits is None else unshared(logits), has_logits=logits is not None)
            self._mask = None if mask is None else unshared(mask)
            self._probs = probs if logits is None else None

    def __repr__(self) -> str:
        name = "logits" if self._has_logits else "probs"
        return f"{type(self).__name__}({name}: {self.param_shape})"

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Categorical":
        """The same distribution for each row of a larger batch, without a copy."""
        new = self._get_checked_instance(Categorical, _instance)
        mask, probs, is_checked = self._mask, self._probs, self._is_checked
        new._hold(self._param.expand(*batch_shape, -1), has_logits=self._has_logits)
        new._mask, new._is_checked = mask, is_checked
        new._probs = None if probs is None else probs.expand(*batch_shape, -1)
        new._validate_args, new._checks_values = self._validate_args, self._checks_values
        return new

    def _wide_dtype(self) -> torch.dtype:
        return torch.float64 if self._param.dtype == torch.float64 else torch.float32

    def _is_scored_by_kernels(self) -> bool:
        """Their results are float32."""
        return self._has_logits and self._param.dtype != torch.float64

    def _score(self, values: torch.Tensor) -> Sequence[torch.Tensor]:
        """Their log-probabilities, and the entropy."""
        return _score.entry()(self._param, values, self._mask, False, True)

    def _masked(self) -> torch.Tensor:
        """The checked logits or weights, for torch's operations."""
        self._check_rows()
        if self._mask is None:
            return self._param
        return self._param.where(allowed_tokens(self._mask, self._num_events), -math.inf)

    def _log_probs(self, dtype: torch.dtype) -> torch.Tensor:
        """Every category's, in float32, or in float64 on `device_for_float64`."""
        if self._is_scored_by_kernels() and dtype == torch.float32:
            return filtered_log_softmax(self._param, mask=self._mask)
        wide = in_float64(self._masked())
        logprobs = (
            wide.log_softmax(-1) if self._has_logits else _log_ratio(wide, wide.sum(-1, True))
        )
        return logprobs if dtype == torch.float64 else logprobs.to(dtype).to(self._param.device)

    def _probs_in(self, dtype: torch.dtype) -> torch.Tensor:
        """Rounded as torch rounds them. A Multinomial's seeded counts depend on that."""
        masked = self._masked()
        param = in_float64(masked) if dtype == torch.float64 else masked.to(dtype)
        if self._has_logits:
            return logits_to_probs(param - param.logsumexp(-1, True))
        return param / param.sum(-1, True)

    @property
    def logits(self) -> torch.Tensor:
        """The normalised log-probabilities as a new tensor, with -inf for what is never drawn."""
        # In torch these two have a gradient whatever the mode that they are read in.
        with torch.enable_grad():
            return self._log_probs(self._wide_dtype()).to(self._param.dtype)

    @logits.setter
    def logits(self, logits: torch.Tensor) -> None:
        self._take_logits(logits, None)

    @property
    def probs(self) -> torch.Tensor:
        """The probabilities, as a new tensor."""
        with torch.enable_grad():
            if self._probs is None:
                return self._probs_in(self._param.dtype)
            self._check_rows()
            return self._probs.clone()

    @probs.setter
    def probs(self, probs: torch.Tensor) -> None:
        if self._has_logits:
            # As in torch, the logits stay. Some subclasses assign their softmax, and then use both.
            self._probs = _as_rows("probs", probs).clone()
        else:
            self._take_weights(probs, None)

    @property
    def mean(self) -> torch.Tensor:
        """NaN, since categories have no order."""
        return self._param.new_full(self.batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> torch.Tensor:
        """Each row's most likely category, and the first of equal ones."""
        if self._probs is not None:
            return self.probs.argmax(-1)
        return sample_logits(self._param, temperature=0.0, mask=self._mask, seed=0)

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
        if self._probs is None and len(sample_shape) == 0:
            return sample_logits(self._param, mask=self._mask, **source)
        count = math.prod(sample_shape)
        if self._probs is None:
            drawn = sample_logits(self._param, mask=self._mask, num_samples=count, **source)
        else:
            drawn = multinomial(self._probs, count, True, dim=-1, **source)
        return drawn.movedim(-1, 0).reshape((*sample_shape, *self.batch_shape))

    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        """The log-probability of each category in `value`, which broadcasts with the batch."""
        check_tensor("value", value)
        if self._validate_args and (self._checks_values or value.is_floating_point()):
            self._validate_sample(value)
        try:
            logprobs = self._log_prob(value.long())
        except RuntimeError:
            # Scoring finds a bad value by itself. Only then is torch's check paid for.
            if self._validate_args:
                self._validate_sample(value)
            raise
        return rounded(logprobs, self._param.dtype)

    def _log_prob(self, value: torch.Tensor) -> torch.Tensor:
        batch = self._batch_shape
        if value.shape == batch and self._is_scored_by_kernels():
            return self._score(value)[0]
        if value.shape == batch:
            return self._log_prob_of_stacked(value[None])[0]
        # Every axis along which the rows repeat becomes part of one first axis.
        shape = torch.broadcast_shapes(value.shape, batch)
        sizes = (1,) * (len(shape) - len(batch)) + batch
        repeated = [axis for axis, size in enumerate(sizes) if size == 1]
        first = list(range(len(repeated)))
        moved = value.expand(shape).movedim(repeated, first)
        stacked = moved.reshape((math.prod([shape[axis] for axis in repeated]), *batch))
        logprobs = self._log_prob_of_stacked(stacked)
        return logprobs.reshape(moved.shape).movedim(first, repeated).contiguous()

    def _log_prob_of_stacked(self, values: torch.Tensor) -> torch.Tensor:
        """For values of shape `[count, *batch_shape]`."""
        dtype = self._wide_dtype()
        if not self._has_logits:
            weights = self._masked().to(dtype)
            own = weights.movedim(-1, 0).gather(0, values)
            return _log_ratio(in_float64(own), in_float64(weights.sum(-1))).to(dtype).to(own.device)
        if self._is_scored_by_kernels() and values.size(0) <= self._num_events:
            tokens = values.movedim(0, -1)
            return self._score(tokens)[0].movedim(-1, 0)
        return self._log_probs(dtype).movedim(-1, 0).gather(0, values)

    def entropy(self) -> torch.Tensor:
        """Each row's entropy in nats."""
        param = self._param
        if self._is_scored_by_kernels():
            no_tokens = param.new_empty((*self._batch_shape, 0), dtype=torch.int64)
            entropy = self._score(no_tokens)[1]
        elif self._has_logits:
            entropy = entropy_of(self._log_probs(param.dtype))
        else:
            probs = self._probs_in(self._wide_dtype())
            entropy = -(probs * probs.clamp(min=torch.finfo(probs.dtype).tiny).log()).sum(-1)
        return rounded(entropy, param.dtype)


def _as_rows(name: str, given: torch.Tensor) -> torch.Tensor:
    check_tensor(name, given)
    check_memory(name, given)
    if given.ndim == 0:
        raise ValueError(f"`{name}` parameter must be at least one-dimensional.")
    is_integral = not given.is_floating_point() and not given.is_complex()
    return given.to(torch.get_default_dtype()) if is_integral else given


def _log_ratio(weights: torch.Tensor, totals: torch.Tensor) -> torch.Tensor:
    """A weight of 0 gets -inf, and no NaN in the gradient."""
    is_positive = weights > 0
    return (weights.where(is_positive, 1).log() - totals.log()).where(is_positive, -math.inf)


def rounded(
    result: torch.Tensor, dtype: torch.dtype, device: torch.device | None = None
) -> torch.Tensor:
    """A result for parameters of this dtype. Under autocast it has at least float32."""
    if dtype.itemsize < 4 and torch.is_autocast_enabled((device or result.device).type):
        dtype = torch.float32
    result = result if result.dtype == dtype else result.to(dtype)
    return result if device is None else result.to(device)


def from_torchs(theirs: distributions.Categorical) -> Categorical:
    """Ours with the same parameter, which it shares."""
    if isinstance(theirs, Categorical):
        return theirs
    ours = Categorical.__new__(Categorical)
    has_logits = theirs._param is not vars(theirs).get("probs")
    ours._hold(theirs.logits if has_logits else theirs.probs, has_logits=has_logits)
    ours._probs = None if has_logits else theirs.probs
    return ours


@distributions.register_kl(Categorical, Categorical)
@distributions.register_kl(Categorical, distributions.Categorical)
@distributions.register_kl(distributions.Categorical, Categorical)
def _divergence(p: distributions.Categorical, q: distributions.Categorical) -> torch.Tensor:
    dtype = torch.promote_types(p._param.dtype, q._param.dtype)
    wide = torch.promote_types(dtype, torch.float32)
    of_p, of_q = from_torchs(p)._log_probs(wide), from_torchs(q)._log_probs(wide)
    probs, is_possible = of_p.exp(), of_q > -math.inf
    terms = probs * (of_p - of_q).where((probs > 0) & is_possible, 0)
    return rounded(terms.where(is_possible | (of_p == -math.inf), math.inf).sum(-1), dtype)
