"""multinomial on ragged rows."""

import torch

from .._calls.operators import Operator, parameters_of
from .._calls.types import Integer, IntegerOrTensor, OnInvalid, OnShortfall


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
    on_invalid: OnInvalid = "assert",
    on_shortfall: OnShortfall = "pad",
) -> torch.Tensor:
    """Draws from rows of different lengths, such as the edges of each node in a graph.

    Args:
        weights: All the rows, or segments, end to end: finite, non-negative floats on one axis.
        ptr: Integer offsets, as in CSR. Segment s is `weights[ptr[s]:ptr[s + 1]]`.
        num_samples: How many positions to draw from each segment.
        replacement: Whether a position may be drawn more than once.
        segments: Which segment each row of the result draws from. The default is all, in order.
        generator: The source of randomness when there is no `seed`. The default is torch's own.
        seed: An int that makes the result a pure function of the arguments, the same on every
            device. With a tensor of one seed per row, a row's result does not depend on its batch.
        offset: With `seed`, the step, such as a token's position or an epoch: an int, or a tensor
            with one per row. Calls with the same seed and offset use the same random bits.
        on_invalid: What an invalid row does. "assert" raises on the CPU, and fires a device-side
            assert on CUDA. "raise", or "error", raises on both, which waits for the GPU. "mask"
            gives that row -1 for every position.
        on_shortfall: What happens to a segment with too few positive weights, or none. "pad" ends
            its row with -1, and "error" makes it invalid. "fill" adds positions of zero weight, but
            a segment that has no positive weight or is shorter than `num_samples` stays invalid.

    Returns:
        Positions in `weights`, as int64 of shape `[rows, num_samples]`.

    Raises:
        RuntimeError: For an argument that is out of range, or an invalid row: one with a
            negative, infinite or NaN weight, or whose segment lies outside `ptr` or `weights`.

    Example:
        >>> ptr, weights = torch.tensor([0, 3, 3, 4]), torch.tensor([1.0, 2.0, 0.0, 5.0])
        >>> segment_multinomial(weights, ptr, 2, seed=7).tolist()
        [[1, 0], [-1, -1], [3, -1]]
    """
    return _segments.entry()(
        weights,
        ptr,
        num_samples,
        replacement,
        segments,
        generator,
        seed,
        offset,
        on_invalid,
        on_shortfall,
    )


_segments = Operator("segment_multinomial", parameters_of(segment_multinomial))
