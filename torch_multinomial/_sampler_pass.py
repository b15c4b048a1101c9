"""The iterator over one pass of a WeightedRandomSampler.

Note [The sampler's two changes of class]
Both are there because a plain object cannot do the job.

A pass is an itertools.chain over lists, so that no Python code runs for each index. But a chain
that has ended stays ended, and StatefulDataLoader may load a state into an iterator that has. Such
a pass becomes a RevivedPass, which reads the same lists in Python.

Lightning shards every sampler again unless isinstance says that it is a DistributedSampler, and
leaves every one alone that is. Ours must be one only while it shards by itself, which its arguments
decide. So its `__class__` property names a subclass of both while `num_replicas` is above 1.
"""

import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

# Pickles from earlier releases look for Place in this module.
from ._sampler_state import Place

if TYPE_CHECKING:
    from ._sampler import WeightedRandomSampler


class _Lists(Iterator[Iterator[int]]):
    """Gives a pass its indices, a list at a time. It goes through these stages:

    1. Unplaced: `place` is None. Loaders make iterators that they never use, so the sampler is not
       touched before the first index.
    2. Placed: `place` says where to start, and nothing has been drawn. A loaded state leads here.
    3. Drawing: `_lists` yields the rest of the pass, and `place` follows the reader.
    4. Ended: `place.has_ended` is set.
    """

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
        """Returns to stage 2, or to stage 1 for None."""
        if self.place is not None:
            self.place.position = self.place.reached()
        # The chain still holds an iterator over this list, which now has nothing more to give.
        self._latest.clear()
        self.place = place
        self._lists = None


class Pass(itertools.chain[int]):
    """One pass over the sampler.

    It has a state of its own for StatefulDataLoader. A last, short batch reads the pass to its end
    before the loader hands that batch over, and by then the sampler's state is the next epoch's.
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
    """A pass that was loaded after its end. See Note [The sampler's two changes of class]."""

    def __next__(self) -> int:
        place = self._lists.place
        index = None if place is None else next(place.unread, None)
        return next(next(self._lists)) if index is None else index

    def __setstate__(self, state: Any) -> None:
        # Earlier releases pickled a pass that had not begun, with these attributes.
        self._lists = _Lists(state["_sampler"])
        self._lists.move_to(state["_place"])
