"""The drop-in for torch.multinomial."""

from typing import Literal

import torch
from torch.compiler import is_dynamo_compiling

from ._arguments import Integer, IntegerOrTensor, as_integer, as_size, check_tensor, seed_options
from ._dtensor import is_dtensor, sample_shards
from ._library import ops, plain_call

_multinomial = ops.multinomial.default
_plain_multinomial = plain_call.multinomial


def multinomial(
    input: torch.Tensor,
    num_samples: Integer,
    replacement: bool = False,
    *,
    generator: torch.Generator | None = None,
    out: torch.Tensor | None = None,
    seed: IntegerOrTensor | None = None,
    offset: IntegerOrTensor = 0,
    dim: Integer | None = None,
    on_invalid: Literal["assert", "raise", "mask"] = "assert",
    on_shortfall: Literal["error", "pad", "fill"] = "error",
) -> torch.Tensor:
    """Draws `num_samples` indices from each row of `input`, in proportion to its weights.

    Args:
        input: Finite, non-negative weights of any float dtype. They need not sum to 1.
        num_samples: Draws a row. The result is int64, in draw order.
        replacement: Whether an index may be drawn again.
        generator: The source of randomness when there is no `seed`.
        out: An int64 tensor to resize and fill.
        seed: Makes the samples a pure function of the arguments, the same on every device. A
            tensor with one entry a row gives each row what it would get alone with that seed.
        offset: With `seed`, the step (token position, epoch): an int, or one entry a row.
        dim: The category axis, for any rank. Without it, `input` has rank 1 or 2.
        on_invalid: For a bad row, "assert" raises on the CPU and fires a device-side assert on
            CUDA; "raise" raises on both; "mask" fills that row with -1.
        on_shortfall: Without replacement, for fewer positive weights than draws: "error" makes
            the row invalid, "pad" ends it with -1, and "fill" with indices of zero weight.
    """
    if (
        generator is None
        and out is None
        and dim is None
        and on_invalid == "assert"
        and on_shortfall == "error"
        and not is_dynamo_compiling()
    ):
        samples = _plain_multinomial(input, num_samples, replacement, seed, offset)
        if samples is not None:
            return samples
    check_tensor("input", input)
    options = seed_options(generator, seed, offset, on_invalid)
    if dim is not None:
        options["dim"] = as_integer("dim", dim)
    if on_shortfall != "error":
        options["on_shortfall"] = on_shortfall
    num_samples = as_size("num_samples", num_samples)
    if is_dtensor(input):
        if out is not None:
            raise RuntimeError("out= is not supported with a DTensor input")
        return sample_shards(
            lambda local, options: [_multinomial(local, num_samples, replacement, **options)],
            input,
            options.get("dim", -1),
            num_samples,
            options,
        )[0]
    if out is not None:
        ops.multinomial.out(input, num_samples, replacement, **options, out=out)
        return out
    return _multinomial(input, num_samples, replacement, **options)
