"""Reroutes torch's own multinomial to our kernels."""

import threading
from typing import Literal

from ._library import ops

OnShortfall = Literal["error", "pad", "fill"]

_lock = threading.Lock()
_active: list["Override"] = []


class Override:
    """What `override` returns. It stays in force until it is restored, whoever holds it."""

    def __init__(self, on_shortfall: OnShortfall) -> None:
        if not isinstance(on_shortfall, str):
            raise TypeError(f"on_shortfall must be a string, but got {on_shortfall!r}")
        self._on_shortfall = on_shortfall
        with _lock:
            ops._set_override(on_shortfall)
            _active.append(self)

    def restore(self) -> None:
        """Ends this override. The latest one that is left decides, or else torch's kernels do."""
        with _lock:
            if self in _active:
                _active.remove(self)
                ops._set_override(_active[-1]._on_shortfall if _active else None)

    def __enter__(self) -> "Override":
        return self

    def __exit__(self, *exception: object) -> None:
        self.restore()


def override(on_shortfall: OnShortfall = "fill") -> Override:
    """Makes `torch.multinomial`, and all that calls it, use our kernels in this process.

    It takes effect at once, and ends with `.restore()` or a `with` block. The default "fill" suits
    callers such as beam sampling, which rely on torch's returning zero-weight indices.
    """
    return Override(on_shortfall)
