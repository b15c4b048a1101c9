"""Turns the filter arguments of the functions on logits into those of the operators."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch

from ._arguments import as_size, check_tensor
from ._options import Ties
from ._torch_private import is_changing_number

DEFAULT_ORDER = ("temperature", "top_k", "top_p", "min_p")
SETTING_TENSORS = tuple(f"{name}_tensor" for name in DEFAULT_ORDER)
_FILTER_KEYWORDS = frozenset((*DEFAULT_ORDER, *SETTING_TENSORS, "mask", "order", "ties"))

# An operator's keyword arguments.
Options = dict[str, Any]


def add_real(options: dict[str, Any], name: str, value: Any, logits: torch.Tensor) -> None:
    if not isinstance(value, (float, int, torch.SymFloat, numbers.Real)):
        raise TypeError(f"{name} must be a number, a tensor or None, but got {value!r}")
    if is_changing_number(value):
        # A float in the schema would tie the compiled graph to this value.
        one: Any = torch.ones((), dtype=torch.float64, device=logits.device)
        options[f"{name}_tensor"] = one * value
    else:
        options[name] = float(value)


def filter_options(
    logits: torch.Tensor,
    settings: Sequence[Any],
    mask: torch.Tensor | None,
    order: Sequence[str] | None,
    ties: Ties,
) -> dict[str, Any]:
    """`settings` come in the default order."""
    check_tensor("logits", logits)
    options: dict[str, Any] = {}
    for name, value in zip(DEFAULT_ORDER, settings, strict=True):
        if isinstance(value, torch.Tensor):
            options[f"{name}_tensor"] = value
        elif value is not None and name == "top_k":
            options[name] = as_size(name, value)
        elif value is not None:
            add_real(options, name, value, logits)
    if mask is not None:
        check_tensor("mask", mask)
        options["mask"] = mask
    if order is not None:
        if not isinstance(order, (tuple, list)) or not all(isinstance(one, str) for one in order):
            raise TypeError(f"order must be a tuple or list of names, but got {order!r}")
        options["order"] = ",".join(order)
    if ties != "keep":
        options["ties"] = ties
    return options


def filters_in(options: Options) -> Options:
    return {name: value for name, value in options.items() if name in _FILTER_KEYWORDS}


def per_row_setting(setting: torch.Tensor, batch: Sequence[int]) -> torch.Tensor:
    """A valid setting that has axes, in the batch's shape."""
    if setting.numel() == math.prod(batch):
        return setting.reshape(batch)
    return setting.reshape(setting.shape[: len(batch)]).expand(batch)


def per_row_mask(mask: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Expanded over the rows of logits of this shape."""
    own = mask.reshape(1) if mask.ndim == 0 else mask
    return own.expand(*shape[:-1], own.size(-1))


def allowed_tokens(mask: torch.Tensor, length: int) -> torch.Tensor:
    """What the kernels make of a valid mask, as bools that broadcast to rows of this length."""
    if mask.dtype == torch.int32:
        bits = torch.arange(32, dtype=torch.int32, device=mask.device)
        mask = (mask[..., None] >> bits & 1).flatten(-2)[..., :length].bool()
    elif mask.ndim == 0 or mask.size(-1) == 1:
        return mask
    return torch.nn.functional.pad(mask, (0, length - mask.size(-1)))
