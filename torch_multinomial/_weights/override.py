"""Reroutes torch's own multinomial to our kernels."""

import threading
from contextlib import AbstractContextManager

from .._calls.types import OnShortfall
from .._loading.library import ops

_lock = threading.Lock()
_active: list["Override"] = []


class Override(AbstractContextManager["Override"]):
    """A running `override`. It lasts until `restore()` or the end of its `with` block.

    Args:
        on_shortfall: As for `override`, which is the usual way to make one.

    Example:
        >>> running = override()
        >>> torch.multinomial(torch.tensor([0.0, 1.0]), 1)
        tensor([1])
        >>> running.restore()
    """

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

    def __exit__(self, *exception: object) -> None:
        self.restore()


def override(on_shortfall: OnShortfall = "fill") -> Override:
    """Makes `torch.multinomial` use our kernels, for code that you cannot edit.

    It takes effect at once in the whole process, and so reaches `Categorical` and `generate`.

    Args:
        on_shortfall: What happens without replacement to a row that has fewer positive weights
            than draws. "fill" ends it with indices of zero weight, as torch does and beam
            sampling needs. "pad" ends it with -1, and "error" raises.

    Returns:
        An `Override`. End it with a `with` block, or with its `restore()`.

    Raises:
        RuntimeError: For an unknown `on_shortfall`.

    Example:
        >>> with override():
        ...     torch.distributions.Categorical(torch.tensor([0.0, 0.0, 1.0])).sample()
        tensor(2)
    """
    return Override(on_shortfall)
