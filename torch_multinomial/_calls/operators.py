"""Calls an operator with arguments as users have them. Its schema says what each one becomes."""

import inspect
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from .._loading.library import entry_to, ops
from .._torch.private import as_traced_by_fx, is_changing_number, schema_arguments
from .arguments import as_int64, as_size, check_tensor
from .float64 import device_for_float64

# An operator's keyword arguments.
Options = dict[str, Any]

_WITH_FILTERS = schema_arguments(ops.filtered_log_softmax.default)
# Each filter's value for off, in the default order.
FILTERS: Options = {
    name: one.default_value
    for name, one in _WITH_FILTERS.items()
    if f"{name}_tensor" in _WITH_FILTERS
}
FILTER_KEYWORDS = frozenset(_WITH_FILTERS) - {"logits", "on_invalid"}


def is_seeded(options: Options) -> bool:
    return options.get("seed") is not None or options.get("seed_tensor") is not None


def parameters_of(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


class Operator:
    """`entry()` takes a value for each of `names`, in their order, so a call cannot drop one.

    Plain values go through the direct entry. Any others are converted here, and passed to `call`,
    which is the operator by default. A name that the schema lacks is only for `call`.
    """

    def __init__(
        self, name: str, names: Iterable[str], call: Callable[..., Any] | None = None
    ) -> None:
        operator = getattr(ops, name).default
        schema = schema_arguments(operator)
        self._call, self._names = call or operator, tuple(names)
        self._types = {own: str(one.type) for own, one in schema.items()}
        # With what stands in for each: a number is 0 beside its tensor.
        self._positional = [
            (own, 0 if self._types[own] == "int" else None)
            for own, one in schema.items()
            if not one.kwarg_only
        ]
        self.direct = entry_to(f"mylib::{name}", self._names, self.convert_and_call)

    def entry(self) -> Callable[..., Any]:
        """Dynamo cannot trace the direct one."""
        return self.convert_and_call if is_dynamo_compiling() else self.direct

    def convert_and_call(self, *values: Any) -> Any:
        options: Options = {}
        for name, value in zip(self._names, values, strict=True):
            kind = self._types.get(name, "Optional")
            if value is None and (kind.startswith(("Optional", "float")) or name in FILTERS):
                continue
            takes_tensor = f"{name}_tensor" in self._types
            if takes_tensor and isinstance(value, torch.Tensor):
                options[f"{name}_tensor"] = value
            elif (
                kind == "float" and takes_tensor and is_changing_number(_checked_real(name, value))
            ):
                # A float in the schema would tie the compiled graph to this value.
                device = device_for_float64(values[0].device)
                one = torch.ones((), dtype=torch.float64, device=device)
                options[f"{name}_tensor"] = one * value
            else:
                options[name] = _converted(name, kind, value)
        if "offset" in options and not is_seeded(options):
            options["offset"] = as_traced_by_fx(options["offset"])
        return self._call(*[options.pop(*pair) for pair in self._positional], **options)


def _checked_real(name: str, value: Any) -> Any:
    if not isinstance(value, (float, int, torch.SymFloat, numbers.Real)):
        raise TypeError(f"{name} must be a number, a tensor or None, but got {value!r}")
    return value


def _converted(name: str, kind: str, value: Any) -> Any:
    if kind in ("Tensor", "Optional[Tensor]"):
        check_tensor(name, value)
    elif kind in ("int", "Optional[int]"):
        return as_int64(name, value) if name in ("seed", "offset") else as_size(name, value)
    elif kind in ("float", "Optional[float]"):
        if isinstance(value, torch.Tensor):
            raise TypeError(f"{name} must be a number, but got a tensor")
        return float(_checked_real(name, value))
    elif name == "order":
        if not isinstance(value, (tuple, list)) or not all(isinstance(one, str) for one in value):
            raise TypeError(f"order must be a tuple or list of names, but got {value!r}")
        return ",".join(value)
    return value
