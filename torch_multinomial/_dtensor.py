"""Samples a DTensor shard by shard, with each row's stream as in a single process."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ._arguments import SETTING_TENSORS, per_row_setting
from ._torch_private import is_strided_shard


def is_dtensor(tensor: torch.Tensor) -> bool:
    # Importing DTensor is slow, so plain tensors never get that far.
    if type(tensor) is torch.Tensor or not hasattr(tensor, "device_mesh"):
        return False
    from torch.distributed.tensor import DTensor

    return isinstance(tensor, DTensor)


def _is_sharded(placement: Any) -> bool:
    return placement.is_shard() or is_strided_shard(placement)


def _without_axis(placement: Any, axis: int) -> Any:
    if not _is_sharded(placement) or placement.dim < axis:
        return placement
    strides = {"split_factor": placement.split_factor} if is_strided_shard(placement) else {}
    return type(placement)(placement.dim - 1, **strides)


def _check_placements(input: Any, axis: int, is_seeded: bool) -> None:
    for size, placement in zip(input.device_mesh.shape, input.placements, strict=True):
        if placement.is_replicate():
            if size > 1 and not is_seeded:
                raise RuntimeError(
                    "a replicated DTensor needs seed=, or its ranks would draw different samples"
                )
        elif not _is_sharded(placement) or placement.dim == axis:
            raise RuntimeError(
                f"each rank must hold whole rows, but the input has placement {placement!r} and "
                f"category axis {axis}; redistribute it to Replicate() or a Shard() of another axis"
            )


def sample_shards(
    sample: Callable[[torch.Tensor, dict[str, Any]], Sequence[torch.Tensor]],
    input: Any,
    axis: int,
    num_samples: Any,
    options: dict[str, Any],
) -> list[torch.Tensor]:
    """Calls `sample` on the local rows. Its results have `num_samples` for `axis`, or lack it."""
    from torch.distributed.tensor import DTensor, distribute_tensor

    input.size(axis)  # Raises if the axis is out of range.
    axis %= input.ndim
    _check_placements(input, axis, "seed" in options or "seed_tensor" in options)
    mesh = input.device_mesh
    local = input.to_local()
    batch = [size for other, size in enumerate(input.shape) if other != axis]
    row_placements = [_without_axis(placement, axis) for placement in input.placements]

    def own_rows(name: str, tensor: Any) -> torch.Tensor:
        if tensor.ndim == 0:
            return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
        if name in SETTING_TENSORS:
            tensor = per_row_setting(tensor, batch)
        if list(tensor.shape) not in (batch, [math.prod(batch)]):
            raise RuntimeError(
                f"{name.removesuffix('_tensor')} must have no axes, or one entry a row of the "
                f"whole DTensor (shape {batch}), but has shape {list(tensor.shape)}"
            )
        if isinstance(tensor, DTensor):
            shaped: Any = tensor.reshape(batch)
            return shaped.redistribute(mesh, row_placements).to_local()
        whole = tensor.detach().reshape(batch)
        return distribute_tensor(whole, mesh, row_placements, src_data_rank=None).to_local()

    local_options = {
        name: own_rows(name, value) if isinstance(value, torch.Tensor) else value
        for name, value in options.items()
    }
    if "seed_tensor" not in options or options["seed_tensor"].ndim == 0:
        row_ids = torch.arange(math.prod(batch), device=local.device).reshape(batch)
        local_options["row_ids"] = own_rows("row_ids", row_ids)
    shape = batch if num_samples is None else [*batch[:axis], num_samples, *batch[axis:]]
    whole = torch.empty(shape, device="meta")
    return [
        DTensor.from_local(result, mesh, input.placements, shape=whole.shape, stride=whole.stride())
        for result in sample(local, local_options)
    ]
