"""The drop-in for torch.multinomial."""

import torch
from torch.compiler import is_dynamo_compiling

from ._arguments import as_integer, as_size, check_tensor, seed_options
from ._dtensor import is_dtensor, sample_shards
from ._library import ops, plain_call
from ._options import Integer, IntegerOrTensor, OnInvalid, OnShortfall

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
    on_invalid: OnInvalid = "assert",
    on_shortfall: OnShortfall = "error",
) -> torch.Tensor:
    """Draws indices from each row of `input`, in proportion to its weights.

    It takes the arguments of `torch.multinomial`, and never draws a weight of zero.

    Args:
        input: Finite, non-negative weights of any float dtype, of shape `[n]` or `[rows, n]`.
            They need not sum to 1.
        num_samples: How many indices to draw from each row.
        replacement: Whether an index may be drawn more than once.
        generator: The source of randomness when there is no `seed`. The default is torch's own.
        seed: An int that makes the result a pure function of the arguments, the same on every
            device. With a tensor of one seed per row, a row's result does not depend on its batch.
        offset: With `seed`, the step, such as a token's position or an epoch: an int, or a tensor
            with one per row. Calls with the same seed and offset use the same random bits.
        out: An int64 tensor to resize and fill.
        dim: The axis of the categories. With it, `input` may have any number of axes.
        on_invalid: What an invalid row does. "assert" raises on the CPU, and fires a device-side
            assert on CUDA. "raise", or "error", raises on both, which waits for the GPU. "mask"
            gives that row -1 for every index.
        on_shortfall: What happens without replacement to a row that has fewer positive weights
            than draws. "error" makes it invalid, "pad" ends it with -1, and "fill" ends it with
            indices of zero weight.

    Returns:
        The indices in the order of drawing, as int64. The shape is that of `input`, with
        `num_samples` in place of the categories.

    Raises:
        RuntimeError: For an argument that is out of range, or an invalid row: one with a
            negative, infinite or NaN weight, or with too few positive ones.

    Example:
        >>> weights = torch.tensor([[1.0, 0.0, 3.0, 6.0], [0.0, 5.0, 0.0, 1.0]])
        >>> multinomial(weights, 2, seed=7)
        tensor([[3, 2],
                [3, 1]])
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
            options,
        )[0]
    if out is not None:
        ops.multinomial.out(input, num_samples, replacement, **options, out=out)
        return out
    return _multinomial(input, num_samples, replacement, **options)
