"""Every use of a private torch API. The tests run each on the torch versions that CI covers."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._C import _functorch
from torch._functorch import compile_utils, pyfunctorch

VMAP_MODE_KEY = "FuncTorchVmapMode"


def never_merge_equal_calls(operator: Any) -> None:
    """Before torch 2.14, torch.compile goes by this list and not by the operator's random tag."""
    compile_utils.rand_ops.append(operator)


def outside_vmap_mode() -> AbstractContextManager[Any]:
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, VMAP_MODE_KEY))
    return torch._C._ExcludeDispatchKeyGuard(keys)


class VmapLevel:
    """The innermost running vmap."""

    def __init__(self) -> None:
        interpreter: Any = pyfunctorch.retrieve_current_functorch_interpreter()
        self._level: int = interpreter.level()
        self.size: int = interpreter.batch_size()
        self.randomness: str = interpreter.randomness()

    def is_batched(self, tensor: torch.Tensor) -> bool:
        return _functorch._unwrap_batched(tensor, self._level)[1] is not None

    def unwrap(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor with the mapped axis first; an unbatched one is expanded along it."""
        plain, axis = _functorch._unwrap_batched(tensor, self._level)
        return plain.expand(self.size, *plain.shape) if axis is None else plain.movedim(axis, 0)

    def wrap(self, tensor: torch.Tensor) -> torch.Tensor:
        return _functorch._add_batch_dim(tensor, 0, self._level)
