"""Two patches of torch's compiler, without which it would merge or repeat our draws.

Its modules are slow to import, so they are patched when a trace first meets one of the draws.
"""

import functools
import importlib
import inspect
import operator
import warnings
from typing import Any

import torch
from torch._subclasses import FakeTensorMode

from .._calls.operators import is_seeded

_random_operators: list[Any] = []
_REDRAWN = "the backward pass may draw other samples than the forward pass"


def protect_draws(packet: Any) -> None:
    def when_traced(mode: Any, *call: Any) -> Any:
        _patch_once()
        return mode.__torch_dispatch__(*call)

    _random_operators.append(packet)
    torch.library.register_torch_dispatch(packet.default, FakeTensorMode, when_traced)


def _warn_of_missing(name: str, risk: str) -> None:
    warnings.warn(
        f"torch {torch.__version__} has no {name}, which torch_multinomial patches. Under "
        f"torch.compile, {risk}, and gradients could be wrong. Upgrade torch_multinomial, or pass "
        "seed= to the calls that are compiled.",
        RuntimeWarning,
        stacklevel=2,
    )


@functools.cache
def _patch_once() -> None:
    for patch, name, risk in (
        (_never_merge, "compile_utils", "equal draws may be merged into one"),
        (_never_redraw_in_backward, "partitioners", _REDRAWN),
    ):
        try:
            patch(importlib.import_module(f"torch._functorch.{name}"))
        except ImportError:
            _warn_of_missing(f"torch._functorch.{name}", risk)
        except AttributeError as error:
            _warn_of_missing(f"torch._functorch.{name}.{error.name}", risk)


def _never_merge(module: Any) -> None:
    """Before torch 2.14, torch.compile goes by this list and not by the operator's random tag."""
    module.rand_ops.extend(_random_operators)


def _is_drawn(node: Any) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    is_random = getattr(source.target, "overloadpacket", None) in _random_operators
    return is_random and not is_seeded(source.kwargs) and torch.is_tensor(node.meta.get("val"))


def _never_redraw_in_backward(module: Any) -> None:
    """Under an activation memory budget, torch would recompute a draw, and get other samples."""
    choose, must_recompute = module.choose_saved_values_set, module.must_recompute

    @functools.wraps(choose)
    def choose_draws_too(*arguments: Any, **options: Any) -> list[Any]:
        saved = list(choose(*arguments, **options))
        info = inspect.signature(choose).bind(*arguments, **options).arguments.get("node_info")
        if info is None or not hasattr(info, "required_fw_nodes"):
            _warn_of_missing("node_info.required_fw_nodes", _REDRAWN)
            return saved
        # A checkpointed region restores the generator, and so may draw again.
        kept = [one for one in info.required_fw_nodes if _is_drawn(one) and not must_recompute(one)]
        return list(dict.fromkeys(saved + kept))

    module.choose_saved_values_set = choose_draws_too
