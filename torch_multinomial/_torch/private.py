"""The private torch names that the package's Python uses, but for those that it patches.

None is looked up before it is needed, so a release that lacks one still imports. The tests run each
on the oldest and the newest supported torch.
"""

import inspect
import operator
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch.fx import _symbolic_trace

Kind = TypeVar("Kind", bound=type)
VMAP_MODE_KEY = "FuncTorchVmapMode"


def has_vmap_mode() -> bool:
    return hasattr(torch._C.DispatchKey, VMAP_MODE_KEY)


def schema_arguments(operator: Any) -> dict[str, Any]:
    return {argument.name: argument for argument in operator._schema.arguments}


def schema_keywords(operator: Any) -> str:
    """The text of its keyword-only arguments."""
    return str(operator._schema).partition("*, ")[2].rpartition(") -> ")[0]


def exportable(kind: Kind) -> Kind:
    """Lets torch.export save a program that returns this named tuple, and load it as such."""
    from torch.utils import _pytree

    _pytree._register_namedtuple(kind, serialized_type_name=f"torch_multinomial.{kind.__name__}")
    return kind


def has_storage(tensor: torch.Tensor) -> bool:
    """False for what vmap and grad wrap a tensor in."""
    return torch._C._has_storage(tensor)


def below_autograd() -> AbstractContextManager[Any]:
    return torch._C._AutoDispatchBelowAutograd()


def never_traced(ask: Callable[[torch.device], bool]) -> Callable[[torch.device], bool]:
    """The function really runs also while torch traces, and its answer becomes a constant."""

    def really(device: torch.device) -> bool:
        with torch.utils._python_dispatch._disable_current_modes():
            return ask(device)

    # As torch.compiler.assume_constant_result does, but that imports the whole compiler.
    vars(really)["_dynamo_marked_constant"] = True
    return really


def is_differentiated_otherwise() -> bool:
    """Whether forward mode or torch.func is running. A tensor then need not require grad."""
    return (
        torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    )


def is_still_loading(tensor: torch.Tensor) -> bool:
    """In its format from before zip files, torch.load reads the values after the whole pickle."""
    return getattr(tensor.untyped_storage(), "_torch_load_uninitialized", False)


def can_read(tensor: torch.Tensor) -> bool:
    """Whether Python can have its values now, which a trace, vmap or a CUDA graph rules out."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or not has_storage(tensor)
        or tensor.untyped_storage().device.type == "meta"
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
        or is_still_loading(tensor)
    )


def as_traced_by_fx(number: Any) -> Any:
    """The number, or a Proxy for it while this thread is in fx.symbolic_trace.

    That tracer records only the calls that have a Proxy, and takes any other result for a constant.
    It has no public handle, so this looks for it among the callers.
    """
    if _symbolic_trace.CURRENT_PATCHER is None or torch.compiler.is_dynamo_compiling():
        return number
    # make_fx runs the same tracer, but records every operator by itself.
    if torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack():
        return number
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code is inspect.unwrap(torch.fx.Tracer.trace).__code__:
            return frame.f_locals["self"].create_proxy("call_function", operator.pos, (number,), {})
    return number


def is_changing_number(value: Any) -> bool:
    """Whether torch.compile has seen this Python number change, and now traces it as a symbol."""
    if not torch.compiler.is_compiling():
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return not has_static_value(value)


def is_known(condition: Any) -> bool:
    """The condition's value, or False where a traced program learns it only as it runs."""
    if not torch.compiler.is_compiling():
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def is_strided_shard(placement: Any) -> bool:
    """What a view over a sharded axis leaves. It does not count as a Shard."""
    return hasattr(placement, "split_factor")


def outside_vmap_mode() -> AbstractContextManager[Any]:
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, VMAP_MODE_KEY))
    return torch._C._ExcludeDispatchKeyGuard(keys)


class VmapLevel:
    """The innermost running vmap."""

    def __init__(self) -> None:
        from torch._functorch import pyfunctorch

        interpreter: Any = pyfunctorch.retrieve_current_functorch_interpreter()
        self._level: int = interpreter.level()
        self.size: int = interpreter.batch_size()
        self.randomness: str = interpreter.randomness()

    def is_batched(self, tensor: torch.Tensor) -> bool:
        return torch._C._functorch._unwrap_batched(tensor, self._level)[1] is not None

    def unwrap(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor with the mapped axis first; an unbatched one is expanded along it."""
        plain, axis = torch._C._functorch._unwrap_batched(tensor, self._level)
        return plain.expand(self.size, *plain.shape) if axis is None else plain.movedim(axis, 0)

    def wrap(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch._C._functorch._add_batch_dim(tensor, 0, self._level)
