"""Where float64 arithmetic happens. For a device that has none, such as MPS, that is the CPU."""

import torch

from .._torch.private import never_traced

# The keyword with which the scores' summary comes as int64, which every device can hold.
AS_BITS = {"summary_as_bits": True}
_CPU = torch.device("cpu")


def has_float64(device: torch.device) -> bool:
    # Reading the type takes a good part of a small call's time.
    return device == _CPU or device.type in ("cpu", "cuda", "meta") or _computes_in_float64(device)


@never_traced
def _computes_in_float64(device: torch.device) -> bool:
    if device.type == "xpu":
        # Such a card can hold float64, and only fails to compute with it.
        return torch.xpu.get_device_properties(device).has_fp64
    try:
        torch.empty(0, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def device_for_float64(device: torch.device) -> torch.device:
    return device if has_float64(device) else _CPU


def in_float64(tensor: torch.Tensor) -> torch.Tensor:
    return (tensor if has_float64(tensor.device) else tensor.cpu()).double()


def from_bits(bits: torch.Tensor) -> torch.Tensor:
    """The float64 values that are held as int64."""
    return bits.to(device_for_float64(bits.device)).view(torch.float64)


def require_float64(device: torch.device, what: str, remedy: str) -> None:
    if not has_float64(device):
        raise TypeError(f"{what} would be float64, which {device.type} does not have; {remedy}")
