"""Where a WeightedRandomSampler stands in its passes, and the checks of a saved position."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import Any


def saved_integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise RuntimeError(f"the state's {name} must be an integer, but is {value!r}")
    return operator.index(value)


def saved_seed(name: str, value: Any) -> int | None:
    seed = None if value is None else saved_integer(name, value)
    if seed is not None and not -(2**63) <= seed < 2**63:
        raise RuntimeError(f"the state's {name} must fit in int64, but is {seed}")
    return seed


@dataclasses.dataclass
class Place:
    """A point in a pass. `seed` is None until an unseeded pass has taken one."""

    epoch: int
    seed: int | None
    # A pass hands out its indices a list at a time. `position` counts those of every list so far,
    # and `unread` holds what is left of the latest list.
    position: int = 0
    has_ended: bool = False
    unread: Iterator[int] = iter(())  # noqa: RUF009 (it stays empty)

    @classmethod
    def from_saved(cls, epoch: Any, seed: Any, position: Any) -> "Place":
        place = cls(
            saved_integer("epoch", epoch),
            saved_seed("pass_seed", seed),
            saved_integer("position", position),
        )
        if place.seed is None and place.position > 0:
            raise RuntimeError(f"the state's pass_seed is None, but its position is {position}")
        return place

    def reached(self) -> int:
        """How many indices the reader has taken."""
        return self.position - operator.length_hint(self.unread)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "seed": self.seed,
            "position": self.reached(),
            "has_ended": self.has_ended,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        checked = self.from_saved(state["epoch"], state["seed"], state["position"])
        vars(self).update(vars(checked), has_ended=state["has_ended"])
