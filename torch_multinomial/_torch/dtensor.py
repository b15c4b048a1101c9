"""Samples a DTensor shard by shard, with each row's stream as in a single process."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._calls.arguments import without_data
from .._calls.operators import is_seeded
from .._logits.filters import per_row_mask, per_row_setting
from .private import is_strided_shard


def is_dtensor(tensor: torch.Tensor) -> bool:
    # Importing DTensor is slow, so plain tensors never get that far.
    if type(tensor) is torch.Tensor or not hasattr(tensor, "device_mesh"):
        return False
    from torch.distributed.tensor import DTensor

    return isinstance(tensor, DTensor)


def whole_parameter(parameter: Any) -> torch.Tensor:
    """Its gradient is the ranks' mean, as under FSDP. By default each rank would keep its own."""
    from torch.distributed.tensor import Partial

    return parameter.full_tensor(grad_placements=[Partial("avg")] * parameter.device_mesh.ndim)


def _is_sharded(placement: Any) -> bool:
    return placement.is_shard() or is_strided_shard(placement)


def _without_axis(placement: Any, axis: int) -> Any:
    if not _is_sharded(placement) or placement.dim < axis:
        return placement
    strides = {"split_factor": placement.split_factor} if is_strided_shard(placement) else {}
    return type(placement)(placement.dim - 1, **strides)


def _splitting_axis(input: Any, axis: int, has_seed: bool, may_split: bool) -> int | None:
    """Checks the placements. Returns the mesh axis that splits the categories, if one does."""
    splitting = None
    for number, placement in enumerate(input.placements):
        splits = _is_sharded(placement) and placement.dim == axis
        if splits and may_split and splitting is None and placement.is_shard():
            splitting = number
        elif splits or not (placement.is_replicate() or _is_sharded(placement)):
            raise RuntimeError(
                f"each rank must hold whole rows, but the input has placement {placement!r} and "
                f"category axis {axis}; redistribute it to Replicate() or a Shard() of another "
                'axis. Only sample_logits with method="race" takes one Shard() of the vocabulary'
            )
        if (
            (splits or placement.is_replicate())
            and input.device_mesh.size(number) > 1
            and not has_seed
        ):
            kind = "a DTensor sharded over the vocabulary" if splits else "a replicated DTensor"
            raise RuntimeError(f"{kind} needs seed=, or its ranks would draw different samples")
    return splitting


def sample_shards(
    sample: Callable[[torch.Tensor, dict[str, Any]], Sequence[torch.Tensor]],
    input: Any,
    axis: int,
    options: dict[str, Any],
    sample_split: Callable[..., Sequence[torch.Tensor]] | None = None,
) -> list[torch.Tensor]:
    """Calls `sample` on the local rows, or `sample_split` where ranks share them."""
    from torch.distributed.tensor import DTensor, Replicate, distribute_tensor

    categories = input.size(axis)  # Raises if the axis is out of range.
    axis %= input.ndim
    splitting = _splitting_axis(input, axis, is_seeded(options), sample_split is not None)
    temperature = options.get("temperature_tensor")
    is_learnt = temperature is not None and temperature.requires_grad and torch.is_grad_enabled()
    if is_learnt and options.get("return_logprobs"):
        raise RuntimeError(
            "temperature requires grad, but beside a DTensor only the logits get a gradient. "
            "Divide them by it before the call, or pass temperature.detach()"
        )
    # A call without data checks the arguments against the whole input, and gives the whole shape.
    checked = {name: without_data(value) for name, value in options.items() if name != "generator"}
    whole = sample(without_data(input), checked)[0]
    placements = [
        Replicate() if number == splitting else placement
        for number, placement in enumerate(input.placements)
    ]
    mesh = input.device_mesh
    local = input.to_local()
    batch = [size for other, size in enumerate(input.shape) if other != axis]
    row_placements = [_without_axis(placement, axis) for placement in placements]

    def own_rows(name: str, tensor: Any) -> torch.Tensor:
        if name == "mask":
            tensor = per_row_mask(tensor, input.shape)
        elif tensor.ndim == 0:
            return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
        else:
            tensor = per_row_setting(tensor, batch)
        if isinstance(tensor, DTensor):
            return tensor.redistribute(mesh, row_placements).to_local()
        whole = tensor.detach()
        return distribute_tensor(whole, mesh, row_placements, src_data_rank=None).to_local()

    local_options = {
        name: own_rows(name, value) if isinstance(value, torch.Tensor) else value
        for name, value in options.items()
    }
    if "seed_tensor" not in options or options["seed_tensor"].ndim == 0:
        row_ids = torch.arange(math.prod(batch), device=local.device).reshape(batch)
        local_options["row_ids"] = own_rows("row_ids", row_ids)
    if splitting is None or sample_split is None:
        results = sample(local, local_options)
    else:
        # As torch.chunk cuts it.
        start = -(-categories // mesh.size(splitting)) * mesh.get_local_rank(splitting)
        group = mesh.get_group(splitting)
        results = sample_split(local, local_options, group, min(start, categories), categories)
    return [
        DTensor.from_local(result, mesh, placements, shape=whole.shape, stride=whole.stride())
        for result in results
    ]
