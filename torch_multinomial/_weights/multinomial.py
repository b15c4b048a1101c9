"""The drop-in for torch.multinomial."""

from typing import Any

import torch

from .._calls.operators import Operator, parameters_of
from .._calls.types import Integer, IntegerOrTensor, OnInvalid, OnShortfall
from .._loading.library import ops
from .._torch.dtensor import is_dtensor, sample_shards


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

    It takes the arguments of `torch.multinomial`. Only "fill" returns an index of zero weight.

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
    return _multinomial.entry()(
        input, num_samples, replacement, generator, out, seed, offset, dim, on_invalid, on_shortfall
    )


def _call(
    input: torch.Tensor, *rest: Any, out: torch.Tensor | None = None, **options: Any
) -> torch.Tensor:
    operator = ops.multinomial.default
    if is_dtensor(input):
        if out is not None:
            raise RuntimeError("out= is not supported with a DTensor input")
        return sample_shards(
            lambda local, options: [operator(local, *rest, **options)],
            input,
            options.get("dim", -1),
            options,
        )[0]
    if out is None:
        return operator(input, *rest, **options)
    ops.multinomial.out(input, *rest, **options, out=out)
    return out


_multinomial = Operator("multinomial", parameters_of(multinomial), _call)
