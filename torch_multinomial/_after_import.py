"""Defers work on one of torch's slow modules until something else imports it."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watcher:
    """A finder that leaves the import system as it was, once its module has been imported."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._then = then
        self._is_searching = False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None:
            spec.loader = _Loader(spec.loader, self._finish)
        return spec

    def _finish(self, module: ModuleType) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            self._then(module)


class _Loader:
    """Stands in for a module's own loader until the module runs."""

    def __init__(self, own: Any, then: Callable[[ModuleType], None]) -> None:
        self._own = own
        self._then = then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._own
        self._own.exec_module(module)
        self._then(module)


def after_import(name: str, then: Callable[[ModuleType], None]) -> bool:
    """Calls `then` with the module, now or once it is imported. Returns whether it exists."""
    if name in sys.modules:
        then(sys.modules[name])
        return True
    try:
        exists = importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False
    if exists:
        sys.meta_path.insert(0, _Watcher(name, then))
    return exists
