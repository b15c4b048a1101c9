"""The filters' tensors, as the kernels read them."""

import math
from collections.abc import Sequence

import torch

from .._calls.operators import FILTER_KEYWORDS, FILTERS, Options

SETTING_TENSORS = tuple(f"{name}_tensor" for name in FILTERS)


def filters_in(options: Options) -> Options:
    return {name: value for name, value in options.items() if name in FILTER_KEYWORDS}


def per_row_setting(setting: torch.Tensor, batch: Sequence[int]) -> torch.Tensor:
    """A valid setting in the batch's shape."""
    if setting.ndim == 0:
        return setting.expand(batch)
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
