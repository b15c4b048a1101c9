"""Low-variance resampling, as in a particle filter."""

import torch

from .._calls.operators import Operator, parameters_of
from .._calls.types import Integer, IntegerOrTensor, OnInvalid, ResampleMethod


def resample(
    weights: torch.Tensor,
    num_samples: Integer,
    *,
    method: ResampleMethod = "systematic",
    log_weights: bool = False,
    generator: torch.Generator | None = None,
    seed: IntegerOrTensor | None = None,
    offset: IntegerOrTensor = 0,
    on_invalid: OnInvalid = "assert",
) -> torch.Tensor:
    """Draws from each row so that every category comes up about as often as its weight says.

    Each count is unbiased, and varies far less than with independent draws.

    Args:
        weights: Non-negative floats of shape `[..., categories]`. They need not sum to 1.
        num_samples: How many indices to draw from each row, from 1 to 2**31.
        method: With "systematic", a category's count differs from its expectation by less than 1.
            With "stratified" it differs by less than 2, and each stratum is drawn independently.
        log_weights: Whether `weights` holds the weights' logarithms, with -inf for a zero.
        generator: The source of randomness when there is no `seed`. The default is torch's own.
        seed: An int that makes the result a pure function of the arguments, the same on every
            device. With a tensor of one seed per row, a row's result does not depend on its batch.
        offset: With `seed`, the step: an int, or a tensor with one per row. Calls with the same
            seed and offset use the same random bits.
        on_invalid: What an invalid row does. "assert" raises on the CPU, and fires a device-side
            assert on CUDA. "raise", or "error", raises on both, which waits for the GPU. "mask"
            fills that row with -1.

    Returns:
        int64 indices of shape `[..., num_samples]`, in ascending order. A weight of 0 is never
        drawn.

    Raises:
        RuntimeError: For an argument that is out of range, or an invalid row: one with a negative,
            infinite or NaN weight, or with no positive one.

    Example:
        >>> resample(torch.tensor([1.0, 0.0, 3.0]), 8)
        tensor([0, 0, 2, 2, 2, 2, 2, 2])
    """
    return _resample.entry()(
        weights, num_samples, method, log_weights, generator, seed, offset, on_invalid
    )


_resample = Operator("resample", parameters_of(resample))
