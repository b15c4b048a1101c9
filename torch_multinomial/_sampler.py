"""A weighted sampler for datasets that shards across ranks and resumes in mid-epoch."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

from ._calls.arguments import as_floats, as_int64, as_integer
from ._calls.types import Integer
from ._formats import check_format, check_mapping
from ._loading.library import ops
from ._sampler_pass import Pass, RevivedPass
from ._sampler_state import Place, saved_seed
from ._weights.multinomial import multinomial

FORMAT_VERSION = 1

_MAX_SAMPLES = 2**61
# Each chunk of draws reads all the weights, so chunks grow with them to keep that cost small.
_SMALLEST_CHUNK = 2**16
_WEIGHTS_PER_DRAW = 4
_LIST_LENGTH = 2**12


# Pickles from earlier releases name these.
_Place, _Pass = Place, RevivedPass


@functools.cache
def _as_distributed(sampler_type: type) -> type:
    if issubclass(sampler_type, DistributedSampler):
        return sampler_type
    names = {"__module__": sampler_type.__module__, "__qualname__": sampler_type.__qualname__}
    return type(sampler_type.__name__, (sampler_type, DistributedSampler), names)


class WeightedRandomSampler(torch.utils.data.WeightedRandomSampler):
    """Yields a dataset's indices in proportion to `weights`, for a `DataLoader`.

    It replaces torch's sampler of the same name. It also takes more than 2**24 weights, resumes in
    the middle of a pass, and with `num_replicas` or `rank` shards each pass over a job's ranks.

    Args:
        weights: Non-negative weights or counts, as a list, array or tensor on one axis.
        num_samples: How many indices to draw in each pass, over all the ranks together.
        replacement: Whether an index may be drawn more than once in a pass.
        generator: Gives each pass a seed, if there is no `seed`. The default is torch's own.
        seed: Makes pass e equal `multinomial` with this seed and `offset=e`.
        rank: This process takes every `num_replicas`-th draw, from this one on. With only
            `num_replicas`, it comes from `torch.distributed`, and all ranks must build the sampler.
        num_replicas: How many ranks share each pass. With only `rank`, it is the world size. With
            neither, nothing is sharded, which suits a trainer that shards by itself.

    Yields:
        `num_samples // num_replicas` Python ints in each pass.

    Raises:
        ValueError: For an argument that is out of range, or that differs between the ranks.
        RuntimeError: For a negative, infinite or NaN weight, or too few positive ones.

    Example:
        >>> sampler = WeightedRandomSampler([1, 0, 3], num_samples=6, seed=7)
        >>> list(sampler)
        [2, 2, 2, 2, 0, 2]
    """

    # What `_next` was before `set_epoch`, until a pass begins.
    _displaced: Place | None = None

    def __init__(
        self,
        weights: Any,
        num_samples: Integer,
        replacement: bool = True,
        generator: torch.Generator | None = None,
        *,
        seed: Integer | None = None,
        rank: Integer | None = None,
        num_replicas: Integer | None = None,
    ) -> None:
        self.weights = as_floats(weights, "cpu").detach()
        self.num_samples: int = as_integer("num_samples", num_samples)
        self.replacement = replacement
        self.generator = generator
        self.seed: int | None = None if seed is None else as_int64("seed", seed)
        if isinstance(num_samples, bool) or not 0 < self.num_samples <= _MAX_SAMPLES:
            raise ValueError(
                "num_samples should be a positive integer value of at most 2**61, "
                f"but got num_samples={num_samples}"
            )
        if not isinstance(replacement, bool):
            raise ValueError(
                f"replacement should be a boolean value, but got replacement={replacement!r}"
            )
        if self.weights.ndim != 1:
            raise ValueError(
                "weights should be a 1d sequence but given weights have shape "
                f"{tuple(self.weights.shape)}"
            )
        if seed is not None and generator is not None:
            raise ValueError("pass seed or generator, not both")
        self._shard(rank, num_replicas)
        self._check_weights()
        # Where the next pass starts.
        self._next: Place = Place(0, self.seed)
        # The pass that is under way, if it is what `_next` follows.
        self._current: Place | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """See Note [The sampler's two changes of class]."""
        own: Any = type(self)
        return _as_distributed(own) if vars(self).get("num_replicas", 1) > 1 else own

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.__class__ is type(self):
            return super().__reduce_ex__(protocol)
        # pickle refuses the usual recipe where `__class__` is not the type.
        recipe: Any = super().__reduce_ex__(2)
        if recipe[0].__name__ != "__newobj__":
            return recipe
        return object.__new__, (type(self),), *recipe[2:]

    def _shard(self, rank: Integer | None, num_replicas: Integer | None) -> None:
        is_distributed = dist.is_available() and dist.is_initialized()
        world_size = dist.get_world_size() if is_distributed else 1
        if num_replicas is None:
            num_replicas = 1 if rank is None else world_size
        self.num_replicas: int = as_integer("num_replicas", num_replicas)
        if not 0 < self.num_replicas <= self.num_samples:
            raise ValueError(
                f"num_replicas must lie in [1, num_samples={self.num_samples}], "
                f"but got {self.num_replicas}"
            )
        if rank is None and self.num_replicas not in (1, world_size):
            raise ValueError(
                f"num_replicas={self.num_replicas} needs a rank, since torch.distributed has "
                f"{world_size} process(es)"
            )
        if rank is None:
            self.rank: int = dist.get_rank() if self.num_replicas > 1 else 0
        else:
            self.rank = as_integer("rank", rank)
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"rank must lie in [0, {self.num_replicas}), but got {self.rank}")
        if self.num_replicas > 1 and rank is None:
            self._agree_with_other_ranks()
        elif self.num_replicas > 1 and self.seed is None:
            raise ValueError("with an explicit rank, pass the same seed= on every rank")

    def _agree_with_other_ranks(self) -> None:
        """Checks that the ranks' arguments match. Without a seed, all adopt one from rank 0."""
        own = {
            "seed": self.seed,
            "num_samples": self.num_samples,
            "replacement": self.replacement,
            "len(weights)": len(self.weights),
        }
        gathered: list[Any] = [None] * self.num_replicas
        dist.all_gather_object(
            gathered, (own, self._take_seed() if self.seed is None else self.seed)
        )
        for name in own:
            values = [arguments[name] for arguments, _ in gathered]
            if len(set(values)) > 1:
                raise ValueError(f"every rank must have the same {name}, but they have {values}")
        self.seed = gathered[0][1]

    def _check_weights(self) -> None:
        """Fails here, and not in the middle of training."""
        multinomial(self.weights, 1, seed=0, on_invalid="raise")
        if not self.replacement and torch.count_nonzero(self.weights) < self.num_samples:
            self._permutation(0, 0)

    def _permutation(self, seed: int, offset: int) -> torch.Tensor:
        count = min(self.num_samples, len(self.weights))
        order = multinomial(
            self.weights, count, seed=seed, offset=offset, on_invalid="raise", on_shortfall="pad"
        )
        if count < self.num_samples or order[-1] < 0:
            raise RuntimeError(
                f"replacement=False needs num_samples={self.num_samples} positive weights, but "
                f"there are {int((order >= 0).sum())}; lower num_samples, or pass replacement=True"
            )
        return order

    def _take_seed(self) -> int:
        device = "cpu" if self.generator is None else self.generator.device
        return int(
            torch.empty((), dtype=torch.int64, device=device).random_(generator=self.generator)
        )

    def __len__(self) -> int:
        return self.num_samples // self.num_replicas

    def __iter__(self) -> Pass:
        return Pass.of(self)

    def set_epoch(self, epoch: Integer) -> None:
        """Chooses the next pass. If that is the epoch of a loaded state, it keeps its position."""
        number = as_integer("epoch", epoch)
        loaded = self._displaced = self._displaced or self._next
        self._next = loaded if number == loaded.epoch else Place(number, self.seed)
        self._current = None

    def state_dict(self) -> dict[str, Any]:
        """The sampler's position, as a dict of plain numbers for `load_state_dict`.

        A `DataLoader`'s workers run ahead of the batches that you have seen. With workers, save
        the state of torchdata's `StatefulDataLoader` instead.
        """
        is_under_way = self._current is not None and not self._current.has_ended
        return self._state_at(self._current if self._current and is_under_way else self._next)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass yield exactly the indices that were left."""
        self._next = self._place_in(state)
        self.seed = saved_seed("seed", state["seed"])
        self._current = self._displaced = None

    def _layout(self) -> dict[str, Any]:
        # The rank is left out, so one rank's state serves all: they move in step.
        return {
            "num_weights": len(self.weights),
            "num_samples": self.num_samples,
            "replacement": self.replacement,
            "num_replicas": self.num_replicas,
        }

    def _state_at(self, place: Place) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            **self._layout(),
            "seed": self.seed,
            "epoch": place.epoch,
            "pass_seed": place.seed,
            "position": place.reached(),
        }

    def _place_in(self, state: Mapping[str, Any]) -> Place:
        check_mapping("sampler state", state)
        check_format("sampler state", state.get("format_version"), FORMAT_VERSION)
        if missing := self._state_at(self._next).keys() - state.keys():
            raise RuntimeError(f"the sampler state lacks {sorted(missing)}")
        for name, own in self._layout().items():
            if state[name] != own:
                raise RuntimeError(
                    f"the state has {name}={state[name]}, but this sampler has {own}"
                    + ("" if name == "num_weights" else f"; build it with {name}={state[name]}")
                )
        saved_seed("seed", state["seed"])
        place = Place.from_saved(state["epoch"], state["pass_seed"], state["position"])
        if not 0 <= place.position <= len(self):
            raise RuntimeError(
                f"the state's position must lie in [0, {len(self)}], but is {place.position}"
            )
        return place

    def _begin(self, place: Place) -> Iterator[list[int]]:
        if place.seed is None:
            place.seed = self._take_seed()
        self._current = place
        self._next = Place(place.epoch + 1, self.seed)
        self._displaced = None
        # Without a seed of its own the sampler follows torch's generator alone, as torch's does.
        offset = 0 if self.seed is None else as_int64("epoch", place.epoch)
        for chunk in self._chunks(place.seed, offset, place.position):
            for start in range(0, len(chunk), _LIST_LENGTH):
                yield chunk[start : start + _LIST_LENGTH].tolist()
            # Or it would still be there while the next one is drawn.
            del chunk

    def _chunks(self, seed: int, offset: int, position: int) -> Iterator[torch.Tensor]:
        step, end = self.num_replicas, len(self)
        if not self.replacement:
            yield self._permutation(seed, offset)[self.rank :: step][position:end]
            return
        size = max(_SMALLEST_CHUNK, len(self.weights) // _WEIGHTS_PER_DRAW)
        # A pass keeps the weights that it began with. It copies them, unless drawing all at once
        # takes no more memory than that copy and a chunk would.
        if end - position <= size + self.weights.nbytes // torch.int64.itemsize:
            size, weights = max(1, end - position), self.weights
        else:
            weights = self.weights.clone()
        for start in range(position, end, size):
            count = min(size, end - start)
            yield ops._draw_slice(weights, count, self.rank + start * step, step, seed, offset)
