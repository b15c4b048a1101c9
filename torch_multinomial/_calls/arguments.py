"""Turns arguments as users have them into those of the operators' schemas."""

import operator
from typing import Any

import torch

from .._torch.private import has_storage, is_known
from .float64 import has_float64, in_float64
from .types import CountOrShape, Integer


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, torch.Tensor) and not hasattr(value, "__torch_function__"):
        kind = type(value)
        prefix = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
        raise TypeError(
            f"{name} must be a torch.Tensor, but got {prefix}{kind.__qualname__}; "
            "torch.as_tensor converts arrays and lists"
        )


def check_memory(name: str, tensor: torch.Tensor) -> None:
    """For a tensor that torch converts or copies before an operator of ours can check it."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or torch.compiler.is_compiling():
        return
    if not has_storage(tensor) or tensor.numel() == 0:
        return
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)
    if (held := tensor.untyped_storage().nbytes()) < (last + 1) * tensor.itemsize:
        raise RuntimeError(
            f"{name} has shape {list(tensor.shape)}, but its storage holds only {held} bytes. It "
            "was freed, as FSDP does with a parameter between uses; pass it while it has its values"
        )


def without_data(value: Any) -> Any:
    """A tensor as a meta tensor, on which an operator only checks its arguments."""
    is_tensor = isinstance(value, torch.Tensor)
    return torch.empty(value.shape, dtype=value.dtype, device="meta") if is_tensor else value


def as_integer(name: str, value: Integer) -> Any:
    """An int, or a symbolic one while tracing."""
    if isinstance(value, (int, torch.SymInt)):
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but got {value!r}") from None


def as_size(name: str, value: Integer) -> Any:
    size = as_integer(name, value)
    if isinstance(size, int) and not torch.compiler.is_compiling() and abs(size) >= 2**63:
        raise RuntimeError(f"{name} must fit in 64 bits, but got {size}")
    return size


def as_shape(name: str, value: CountOrShape) -> tuple[list[Any], Any]:
    """The sizes of a count or a shape, and their product."""
    given: Any = value if isinstance(value, (tuple, list)) else [value]
    sizes = [as_size(name, size) for size in given]
    count = 1
    for size in sizes:
        if is_known(size < 0):
            raise RuntimeError(f"{name} must not be negative, but got {value}")
        count *= size
    return sizes, count


def as_int64(name: str, value: Integer) -> Any:
    """The signed 64-bit integer that equals `value` modulo 2**64."""
    integer = as_integer(name, value)
    if isinstance(integer, torch.SymInt) or -(2**63) <= integer < 2**63:
        return integer
    return (integer + 2**63) % 2**64 - 2**63


def final_device(weights: Any) -> torch.device | None:
    """Where what is built from `weights` must be moved, if they may have gone to the CPU."""
    device = (weights if isinstance(weights, torch.Tensor) else torch.empty(0)).device
    return None if has_float64(device) else device


def as_weights(weights: Any, device: str | None = None) -> torch.Tensor:
    """A tensor as it is, and anything else as a tensor that loses no precision.

    Values from the host go to `device`, or else to torch's default one if that has float64.
    """
    if isinstance(weights, torch.Tensor):
        check_memory("weights", weights)
        return weights.float() if weights.is_floating_point() and weights.itemsize == 1 else weights
    if hasattr(weights, "__cuda_array_interface__"):
        return torch.as_tensor(weights)
    if device is None and final_device(weights) is not None:
        device = "cpu"
    if not hasattr(weights, "__array__"):
        return torch.as_tensor(weights, dtype=torch.float64, device=device)
    array = weights.__array__()
    is_torchs = array.dtype.char in "efdFD"
    if not is_torchs and array.dtype.kind not in "biufOV":
        raise TypeError(f"weights must be numbers, but got an array of {array.dtype}")
    # torch takes no array that is reversed, packed among other fields or of the other byte order.
    has_odd_strides = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    if not (is_torchs and array.dtype.isnative and array.flags.writeable) or has_odd_strides:
        array = array.astype(array.dtype.char if is_torchs else "d", order="C")
    return torch.as_tensor(array, device=device)


def as_floats(weights: Any, device: str | None = None) -> torch.Tensor:
    tensor = as_weights(weights, device)
    return tensor if tensor.is_floating_point() or tensor.is_complex() else in_float64(tensor)
