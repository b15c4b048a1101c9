"""Where a WeightedRandomSampler stands, and the iterator over one of its passes."""

import copy
import dataclasses
import itertools
import operator
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._sampler import WeightedRandomSampler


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
    # Indices are handed over a list at a time. This counts them all, and `unread` holds the last.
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


class _Lists(Iterator[Iterator[int]]):
    """Feeds a pass. It begins at the first index, since loaders make iterators they never use."""

    def __init__(self, sampler: "WeightedRandomSampler") -> None:
        self.sampler = sampler
        self.place: Place | None = None
        self._lists: Iterator[list[int]] | None = None
        self._latest: list[int] = []

    def __next__(self) -> Iterator[int]:
        if self.place is None:
            self.place = self.sampler._next
        if self._lists is None:
            self._lists = self.sampler._begin(self.place)
        self._latest = next(self._lists, [])
        if not self._latest:
            self.place.has_ended = True
            raise StopIteration
        self.place.position += len(self._latest)
        self.place.unread = iter(self._latest)
        return self.place.unread

    def move_to(self, place: Place | None) -> None:
        if self.place is not None:
            self.place.position = self.place.reached()
        self._latest.clear()
        self.place = place
        self._lists = None


class Pass(itertools.chain[int]):
    """One pass. As a chain of lists, it runs no Python code for an index.

    It has a state of its own for StatefulDataLoader, whose last, short batch ends the pass before
    that batch is handed over: the sampler has then moved on, and this has not.
    """

    _lists: _Lists

    @classmethod
    def of(cls, sampler: "WeightedRandomSampler", place: Place | None = None) -> "Pass":
        lists = _Lists(sampler)
        lists.move_to(place)
        own: Any = cls.from_iterable(lists)
        own._lists = lists
        return own

    def state_dict(self) -> dict[str, Any]:
        sampler = self._lists.sampler
        return sampler._state_at(self._lists.place or sampler._next)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        place = self._lists.sampler._place_in(state)
        if self._lists.place is not None and self._lists.place.has_ended:
            self.__class__ = RevivedPass
        self._lists.move_to(place)

    def __reduce__(self) -> Any:
        place = self._lists.place
        return Pass.of, (self._lists.sampler, place and copy.copy(place))


class RevivedPass(Pass):
    """A pass that was loaded after its end, from which a chain never comes back."""

    def __next__(self) -> int:
        place = self._lists.place
        index = None if place is None else next(place.unread, None)
        return next(next(self._lists)) if index is None else index

    def __setstate__(self, state: Any) -> None:
        # Earlier releases pickled a pass that had not begun, with these attributes.
        self._lists = _Lists(state["_sampler"])
        self._lists.move_to(state["_place"])
