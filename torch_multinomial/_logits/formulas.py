"""Log-probabilities and entropy in torch's operations, which torch differentiates to any order.

Only their derivatives are used. Each starts from the kernels' log-probabilities, so the set of kept
tokens is theirs, and is a constant.
"""

import torch

from .._calls.float64 import AS_BITS, in_float64
from .._calls.operators import Options
from .._loading.library import ops
from .filters import filters_in, per_row_setting

Scale = torch.Tensor | float

_LARGEST = torch.finfo(torch.float32).max
# A log-probability below this one is that of probability 0 in any dtype.
_FARTHEST = -1e4


def carrying(values: torch.Tensor, formula: torch.Tensor) -> torch.Tensor:
    """`values` bit for bit. Those that are finite get the derivatives of `formula`."""
    finite = formula.where(values.isfinite(), 0)
    return values - (finite.detach() - finite).to(values.dtype)


def inverse_temperature(logits: torch.Tensor, options: Options) -> Scale:
    """It broadcasts to the logits. At a temperature of 0 no derivative is left, so it is 0."""
    given = options.get("temperature_tensor")
    if given is None:
        temperature = options.get("temperature", 1.0)
        return min(1 / temperature, _LARGEST) if temperature > 0 else 0.0
    if given.ndim > 0:
        given = per_row_setting(given, logits.shape[:-1])[..., None]
    wide = in_float64(given)
    return (1 / wide.where(wide > 0, torch.inf)).clamp(max=_LARGEST).float().to(given.device)


def tempered_change(logits: torch.Tensor, kept: torch.Tensor, scale: Scale) -> torch.Tensor:
    """Zeros, whose derivative by a kept logit is `scale`."""
    own = logits.where(kept, 0).to(torch.promote_types(logits.dtype, torch.float32))
    return (own - own.detach()) * scale


def log_softmax_formula(logits: torch.Tensor, logprobs: torch.Tensor, scale: Scale) -> torch.Tensor:
    """For the `logprobs` of `filtered_log_softmax`. A removed token gets a finite value."""
    kept = logprobs > -torch.inf
    tempered = logprobs.where(kept, 0)
    if isinstance(scale, torch.Tensor):
        # A factor of 1, for the derivatives by the temperature.
        tempered = tempered * (scale / scale.detach().where(scale > 0, 1))
    tempered = tempered + tempered_change(logits, kept, scale)
    return tempered.where(kept, -_LARGEST).log_softmax(-1)


def entropy_of(logprobs: torch.Tensor) -> torch.Tensor:
    return -(logprobs.exp() * logprobs.clamp(min=_FARTHEST)).sum(-1)


def scores_formula(
    logits: torch.Tensor, tokens: torch.Tensor, options: Options
) -> tuple[torch.Tensor, torch.Tensor]:
    """For `log_prob_and_entropy`. What has no derivative there is 0 here."""
    constants = {
        name: value.detach() if isinstance(value, torch.Tensor) else value
        for name, value in (options | {"on_invalid": "mask"} | AS_BITS).items()
    }
    scores, _, summary = ops.log_prob_and_entropy.default(logits.detach(), tokens, **constants)
    has_gradient = summary[..., 1:2] > 0
    logprobs = ops.filtered_log_softmax.default(
        logits.detach(), on_invalid="mask", **filters_in(constants)
    ).where(has_gradient, -torch.inf)
    logprobs = log_softmax_formula(logits, logprobs, inverse_temperature(logits, options))

    places = tokens.long().clamp(0, logits.size(-1) - 1)
    if tokens.ndim == logits.ndim:
        own = logprobs.gather(-1, places)
    else:
        own = logprobs.gather(-1, places[..., None]).squeeze(-1)
    is_scored = scores.isfinite()
    if options.get("ignore_index") is not None:
        is_scored = is_scored & (tokens.long() != options["ignore_index"])
    return own.where(is_scored, 0).float(), entropy_of(logprobs).float()
