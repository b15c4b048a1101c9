"""Weights that change between draws, as in a prioritised replay buffer."""

import collections
import numbers
import weakref
from collections.abc import Mapping
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch

from ._calls.arguments import as_floats, as_shape, check_memory, final_device, without_data
from ._calls.float64 import device_for_float64, has_float64, in_float64, require_float64
from ._calls.operators import Operator
from ._calls.types import CountOrShape, IntegerOrTensor, OnInvalid, OnInvalidWithoutMask, TreeMethod
from ._formats import check_module_format, has_values, saved_tensor
from ._loading.library import ops
from ._torch.private import is_known

FORMAT_VERSION = 1

_update = ops.sum_tree_update.default
_read = ops.sum_tree_read.default
_total = ops.sum_tree_total.default
_extremes = ops.sum_tree_extremes.default
_min_or_max = ops.sum_tree_min_or_max.default
_sample = Operator(
    "sum_tree_sample",
    ["tree", "length", "num_samples", "method", "generator", "seed", "offset", "on_invalid"],
)


class SumTree(torch.nn.Module):
    """Draws from weights that change, as in a prioritised replay buffer.

    An update or a draw takes logarithmic time. It is a module: it follows `.to(device)`, is saved
    with its owner, and ignores `.half()`. `tree[indices]` reads or sets weights, and `len(tree)` is
    their number.

    Args:
        weights: The first weights, as a tensor, array or list on one axis. They may be all zero.
            A tensor of float32 or a narrower float is held as float32, and all else as float64.
        on_invalid: "assert" raises on the CPU, and fires a device-side assert on CUDA. "raise", or
            "error", raises on both, which waits for the GPU.

    Raises:
        RuntimeError: For a negative, infinite or NaN weight.

    Example:
        >>> tree = SumTree(torch.zeros(1000))
        >>> tree.update([5, 9], [1.0, 3.0])
        >>> slots = tree.sample(4, seed=1)
        >>> slots.tolist(), (tree[slots] / tree.total).tolist()
        ([9, 5, 5, 9], [0.75, 0.25, 0.25, 0.75])
    """

    # Held as integers, which .half() and .to(dtype) leave alone. What is saved is the weights.
    cells: torch.Tensor
    # What `min` and `max` come from. It is made from the cells, and is never saved.
    extremes: torch.Tensor

    def __init__(self, weights: Any, *, on_invalid: OnInvalidWithoutMask = "assert") -> None:
        super().__init__()
        if isinstance(weights, numbers.Integral):
            raise RuntimeError(
                f"SumTree takes the weights, and not their number; for {weights} empty slots, pass "
                f"torch.zeros({weights})"
            )
        floats = as_floats(weights)
        cells = ops.sum_tree_build.default(floats, on_invalid=on_invalid)
        self.register_buffer("cells", cells.to(final_device(weights)), persistent=False)
        self._length = len(floats)
        self._find_extremes()

    def _find_extremes(self) -> None:
        self.register_buffer("extremes", _extremes(self.cells, self._length), persistent=False)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, torch.Tensor]) -> "SumTree":
        """Opens a saved `state_dict()` of any size. A damaged one raises a RuntimeError."""
        return cls(_saved_weights(state, ""), on_invalid="raise")

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, indices: Any) -> torch.Tensor:
        """The weights at some indices, in their shape."""
        if isinstance(indices, int) and not 0 <= indices < self._length:
            raise IndexError(
                f"index {indices} is out of range, in a tree of {self._length} weights"
            )
        return _read(self._readable_cells(), self._length, self._indices(indices))

    def __setitem__(self, indices: Any, weights: Any) -> None:
        """The same as `update`."""
        self.update(indices, weights)

    @property
    def weights(self) -> torch.Tensor:
        """A copy of all the weights."""
        return _read(self._readable_cells(), self._length)

    @property
    def total(self) -> torch.Tensor:
        """The sum of the weights, as a float64 scalar tensor."""
        return self._scalar(_total, self.cells, self._length)

    @property
    def min(self) -> torch.Tensor:
        """The smallest positive weight, or inf if there is none, as a float64 scalar tensor."""
        return self._scalar(_min_or_max, self.extremes, False)

    @property
    def max(self) -> torch.Tensor:
        """The largest weight, as a float64 scalar tensor."""
        return self._scalar(_min_or_max, self.extremes, True)

    def update(
        self, indices: Any, weights: Any, *, on_invalid: OnInvalidWithoutMask = "assert"
    ) -> None:
        """Sets the weights at some indices.

        Args:
            indices: An int, a slice, or a tensor, array or list. Of repeated ones, the last wins.
            weights: The new weight for each index, or one weight for all of them.
            on_invalid: "assert" raises on the CPU, and fires a device-side assert on CUDA. "raise",
                or "error", raises on both, which waits for the GPU.

        Raises:
            RuntimeError: For an index outside `[0, len(tree))`, or a negative, infinite or NaN
                weight. The tree is then unchanged.
        """
        cells = self.cells
        device = device_for_float64(cells.device)
        if isinstance(weights, (int, float)):
            floats = torch.full((), weights, dtype=torch.float64, device=device)
        else:
            floats = as_floats(weights, "cpu").to(device)
        options = {} if on_invalid == "assert" else {"on_invalid": on_invalid}
        _update(
            cells, self._length, self._indices(indices), floats, extremes=self.extremes, **options
        )

    def sample(
        self,
        num_samples: CountOrShape,
        *,
        method: TreeMethod = "independent",
        generator: torch.Generator | None = None,
        seed: IntegerOrTensor | None = None,
        offset: IntegerOrTensor = 0,
        on_invalid: OnInvalid = "assert",
    ) -> torch.Tensor:
        """Draws indices in proportion to the weights. Calling the tree does the same.

        Args:
            num_samples: How many indices to draw, as a count or a shape. It may be empty.
            method: "independent" draws what `multinomial` would, with replacement. "stratified"
                cuts the total into equal slices, one for each index, and draws once from each.
            generator: The source of randomness when there is no `seed`. The default is torch's own.
            seed: An int that makes the result a pure function of the arguments, on every device.
            offset: With `seed`, the step. Equal seeds and offsets give the same random bits.
            on_invalid: What happens if all the weights are zero. "assert" raises on the CPU, and
                fires a device-side assert on CUDA. "raise", or "error", raises on both. "mask"
                gives -1 for every index.

        Returns:
            int64 indices of that shape.

        Raises:
            RuntimeError: For a negative size, or if all the weights are zero.
        """
        sizes, count = as_shape("num_samples", num_samples)
        if is_known(count == 0):
            return self.cells.new_empty(sizes, dtype=torch.int64)
        samples = _sample.entry()(
            self.cells, self._length, count, method, generator, seed, offset, on_invalid
        )
        return samples if len(sizes) == 1 else samples.view(sizes)

    def forward(self, num_samples: CountOrShape, **options: Any) -> torch.Tensor:
        return self.sample(num_samples, **options)

    def extra_repr(self) -> str:
        return str(self._length)

    def _dtype(self) -> torch.dtype:
        return _read(without_data(self.cells), self._length).dtype

    def _is_too_wide_for(self, device: torch.device) -> bool:
        return not has_float64(device) and self._dtype() == torch.float64

    def _readable_cells(self) -> torch.Tensor:
        cells = self.cells
        if self._is_too_wide_for(cells.device):
            remedy = "make the tree from a float32 tensor, or move it to the CPU"
            require_float64(cells.device, "this SumTree's weights", remedy)
        return cells

    def _scalar(self, read: Any, cells: torch.Tensor, argument: int) -> torch.Tensor:
        """It is float32 on a device without float64."""
        if has_float64(cells.device):
            return read(cells, argument)
        return read(cells.cpu(), argument).float().to(self._readable_cells().device)

    def _indices(self, indices: Any) -> torch.Tensor:
        if isinstance(indices, slice):
            start, stop, step = indices.indices(self._length)
            count = len(range(start, stop, step))
            return start + step * torch.arange(count, device=self.cells.device)
        if not isinstance(indices, torch.Tensor):
            # The copy of an array has no negative strides, which torch would refuse.
            copied = indices.copy() if hasattr(indices, "copy") else indices
            indices = torch.as_tensor(copied, device=self.cells.device)
            indices = indices if indices.numel() else indices.long()
        if indices.device == self.cells.device:
            return indices
        check_memory("indices", indices)
        return indices.to(self.cells.device)

    def _saved(self, prefix: str = "") -> dict[str, torch.Tensor]:
        cells = self.cells
        if self._is_too_wide_for(cells.device):
            cells = cells.cpu()
        version = torch.full((), FORMAT_VERSION, device=cells.device)
        return {prefix + "weights": _read(cells, self._length), prefix + "format_version": version}

    def __getstate__(self) -> dict[str, Any]:
        buffers = self._buffers | {"cells": _CellsToSave(self)}
        del buffers["extremes"]
        return super().__getstate__() | {"_buffers": buffers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        given = state["_buffers"]["cells"]
        # copy.copy hands on what __getstate__ made, deepcopy new cells, and pickle a dict.
        cells = given.copied() if isinstance(given, _CellsToSave) else given
        if not isinstance(cells, torch.Tensor):
            tree = SumTree.from_state_dict(given)
            cells, state = tree.cells, state | {"_length": len(tree)}
        super().__setstate__(state | {"_buffers": state["_buffers"] | {"cells": cells}})
        self._find_extremes()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update(self._saved(prefix))

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, metadata: Any, strict: bool, missing: Any, *rest: Any
    ) -> None:
        names = [prefix + "weights", prefix + "format_version"]
        if any(name in state_dict for name in names):
            self._load(_saved_weights(state_dict, prefix), metadata.get("assign_to_params_buffers"))
        else:
            missing.extend(names)
        others = {name: value for name, value in state_dict.items() if name not in names}
        super()._load_from_state_dict(others, prefix, metadata, strict, missing, *rest)

    def _load(self, saved: torch.Tensor, assigns: bool) -> None:
        if len(saved) != self._length:
            raise RuntimeError(
                f"the saved SumTree has {len(saved)} weights, but this one has {self._length}; "
                "SumTree.from_state_dict takes any number"
            )
        cells = ops.sum_tree_build.default(saved, on_invalid="raise")
        if assigns:
            self.cells = cells
            self._find_extremes()
            return
        if cells.shape != self.cells.shape:
            saved = in_float64(saved)
            converted = saved.to(self._dtype())
            if has_values(saved) and not torch.equal(converted.double(), saved):
                raise RuntimeError(
                    "the saved SumTree's float64 weights do not fit this tree's float32; "
                    "SumTree.from_state_dict keeps them"
                )
            cells = ops.sum_tree_build.default(converted)
        # In place, since a CUDA graph may hold the address.
        self.cells.copy_(cells)
        self.extremes.copy_(_extremes(self.cells, self._length))


class _CellsToSave:
    """A pickle holds a tree's weights. A copy takes its cells, which needs no room for both."""

    def __init__(self, tree: SumTree) -> None:
        self._tree = tree

    def copied(self) -> torch.Tensor:
        return ops._sum_tree_clone.default(self._tree.cells)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.copied()

    def __reduce__(self) -> Any:
        saved = self._tree._saved()
        if (worker := get_spawning_popen()) is not None:
            # The worker gets these tensors' file descriptors, which must be open when it starts.
            weakref.finalize(worker, saved.clear)
        return collections.OrderedDict, (), None, None, iter(saved.items())


def _saved_weights(state: Mapping[str, Any], prefix: str) -> torch.Tensor:
    check_module_format("SumTree", state, prefix, FORMAT_VERSION)
    saved = saved_tensor("SumTree", state, prefix, "weights")
    if saved.ndim != 1 or not saved.is_floating_point():
        raise RuntimeError(
            "the saved SumTree's weights must be floats along one axis, but are "
            f"{saved.dtype} of shape {list(saved.shape)}"
        )
    return saved
