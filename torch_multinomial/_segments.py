"""multinomial on ragged rows."""

from typing import Literal

import torch

from ._arguments import Integer, IntegerOrTensor, as_size, check_tensor, seed_options
from ._library import ops

_segment_multinomial = ops.segment_multinomial.default


def segment_multinomial(
    weights: torch.Tensor,
    ptr: torch.Tensor,
    num_samples: Integer,
    replacement: bool = False,
    *,
    segments: torch.Tensor | None = None,
    generator: torch.Generator | None = None,
    seed: IntegerOrTensor | None = None,
    offset: IntegerOrTensor = 0,
    on_invalid: Literal["assert", "raise", "mask"] = "assert",
    on_shortfall: Literal["error", "pad", "fill"] = "pad",
) -> torch.Tensor:
    """Draws `num_samples` positions in `weights` from each segment, such as a node's edges.

    Args:
        weights: One axis. Segment s is `weights[ptr[s]:ptr[s + 1]]`, as in CSR.
        segments: The one to draw from for each row of the result. The default is all, in order.
        on_shortfall: As in `multinomial`, but "pad" also takes an empty or all-zero segment with
            replacement.
        generator, seed, offset, on_invalid: As in `multinomial`, for the rows of the result.
    """
    check_tensor("weights", weights)
    check_tensor("ptr", ptr)
    options = seed_options(generator, seed, offset, on_invalid)
    if segments is not None:
        check_tensor("segments", segments)
        options["segments"] = segments
    if on_shortfall != "pad":
        options["on_shortfall"] = on_shortfall
    count = as_size("num_samples", num_samples)
    return _segment_multinomial(weights, ptr, count, replacement, **options)
