"""Alias tables: build once, then draw in constant time."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ._calls.arguments import as_shape, as_weights, final_device
from ._calls.float64 import from_bits, require_float64
from ._calls.operators import Operator, parameters_of
from ._calls.types import CountOrShape, Integer, IntegerOrTensor, OnInvalidWithoutMask
from ._formats import check_module_format, has_values, saved_tensor
from ._loading.library import ops
from ._torch.private import is_known

FORMAT_VERSION = 1


def alias_setup(
    weights: Any, *, on_invalid: OnInvalidWithoutMask = "assert"
) -> tuple[torch.Tensor, torch.Tensor]:
    """Builds the table of the Walker-Vose alias method, from which `alias_draw` draws.

    `AliasTable` wraps both functions in a module that can be moved and saved.

    Args:
        weights: Non-negative weights or counts, as a tensor, array or list of shape `[n]` or
            `[rows, n]`. n is at most 2**30.
        on_invalid: "assert" raises on the CPU, and fires a device-side assert on CUDA. "raise", or
            "error", raises on both, which waits for the GPU.

    Returns:
        `(J, q)`, int64 and float64 in the shape of `weights`. A draw picks a column c uniformly,
        and gives c with probability `q[c]`, or else `J[c]`.

    Raises:
        RuntimeError: For a negative, infinite or NaN weight, or a row with no positive one.

    Example:
        >>> J, q = alias_setup([1, 3])
        >>> J.tolist(), q.tolist()
        ([1, 1], [0.5, 1.0])
    """
    if device := final_device(weights):
        require_float64(device, "alias_setup's q", "use AliasTable, which works there")
    return ops.alias_setup.default(as_weights(weights), on_invalid=on_invalid)


def alias_draw(
    q: torch.Tensor,
    J: torch.Tensor,
    num_samples: Integer,
    *,
    generator: torch.Generator | None = None,
    seed: IntegerOrTensor | None = None,
    offset: IntegerOrTensor = 0,
    on_invalid: OnInvalidWithoutMask = "assert",
) -> torch.Tensor:
    """Draws indices with replacement from each row of an alias table, each in constant time.

    Args:
        q: The probabilities from `alias_setup`, of shape `[n]` or `[rows, n]`.
        J: The aliases from `alias_setup`. Note that it returns the two in the other order.
        num_samples: How many indices to draw from each row.
        generator: The source of randomness when there is no `seed`. The default is torch's own.
        seed: An int that makes the result a pure function of the arguments, the same on every
            device. With a tensor of one seed per row, a row's result does not depend on its batch.
        offset: With `seed`, the step, such as a token's position or an epoch: an int, or a tensor
            with one per row. Calls with the same seed and offset use the same random bits.
        on_invalid: "assert" raises on the CPU, and fires a device-side assert on CUDA. "raise", or
            "error", raises on both, which waits for the GPU.

    Returns:
        int64 indices, of shape `[num_samples]` or `[rows, num_samples]`.

    Raises:
        RuntimeError: If `q` and `J` differ in shape, or a column that is read is out of range.

    Example:
        >>> J, q = alias_setup([1, 0, 3])
        >>> alias_draw(q, J, 5, seed=7)
        tensor([2, 2, 2, 0, 2])
    """
    return _alias_draw.entry()(q, J, num_samples, generator, seed, offset, on_invalid, False)


_alias_draw = Operator("alias_draw", [*parameters_of(alias_draw), "q_as_bits"])


class AliasTable(torch.nn.Module):
    """Draws from weights that stay the same, in constant time, by the Walker-Vose alias method.

    It is a module: it follows `.to(device)`, is saved with its owner, and ignores `.half()`.

    Args:
        weights: Non-negative weights or counts, as a tensor, array or list of shape `[n]` or
            `[rows, n]`. n is at most 2**30.
        on_invalid: "assert" raises on the CPU, and fires a device-side assert on CUDA. "raise", or
            "error", raises on both, which waits for the GPU.

    Raises:
        RuntimeError: For a negative, infinite or NaN weight, or a row with no positive one.

    Example:
        >>> table = AliasTable([120, 0, 45, 70])
        >>> table.sample((2, 3), seed=7).tolist()
        [[0, 0, 0], [3, 2, 0]]
    """

    J: torch.Tensor
    q_bits: torch.Tensor
    format_version: torch.Tensor

    def __init__(self, weights: Any, *, on_invalid: OnInvalidWithoutMask = "assert") -> None:
        super().__init__()
        J, q = ops.alias_setup.default(as_weights(weights), on_invalid=on_invalid, q_as_bits=True)
        device = final_device(weights)
        self._register(J.to(device), q.to(device))

    def _register(self, J: torch.Tensor, q_bits: torch.Tensor) -> None:
        self.register_buffer("J", J)
        # Held as integers, which .half() and .to(dtype) leave alone.
        self.register_buffer("q_bits", q_bits)
        self.register_buffer("format_version", torch.full((), FORMAT_VERSION, device=J.device))

    @classmethod
    def from_state_dict(cls, state: Mapping[str, torch.Tensor]) -> "AliasTable":
        """Opens a saved `state_dict()` of any size. A damaged one raises a RuntimeError."""
        _check_state(state, "")
        table = cls.__new__(cls)
        torch.nn.Module.__init__(table)
        table._register(state["J"], state["q_bits"])
        return table

    @property
    def q(self) -> torch.Tensor:
        """Each column's float64 probability of giving its own index, and not its alias in `J`."""
        require_float64(self.q_bits.device, "an AliasTable's q", "move the table to the CPU first")
        return self.q_bits.view(torch.float64)

    def sample(
        self,
        shape: CountOrShape,
        *,
        generator: torch.Generator | None = None,
        seed: IntegerOrTensor | None = None,
        offset: IntegerOrTensor = 0,
        on_invalid: OnInvalidWithoutMask = "assert",
    ) -> torch.Tensor:
        """Draws indices with replacement. Calling the table does the same.

        Args:
            shape: How many indices to draw from each row, as a count or a shape. It may be empty.
            generator: The source of randomness when there is no `seed`. The default is torch's own.
            seed: An int that makes the result a pure function of the arguments, on every device.
                With a tensor of one seed per row, a row's result does not depend on its batch.
            offset: With `seed`, the step: an int, or a tensor with one per row. Calls with the
                same seed and offset use the same random bits.
            on_invalid: "assert" raises on the CPU, and fires a device-side assert on CUDA. "raise",
                or "error", raises on both, which waits for the GPU.

        Returns:
            int64 indices of that shape, after the axis of the table's rows if it has one.

        Raises:
            RuntimeError: For a negative size, or a table whose buffers were damaged.
        """
        if type(shape) is int and not is_dynamo_compiling() and shape > 0:
            # A module's own lookup of a buffer would be a good part of a small call's time.
            q_bits, J = self._buffers["q_bits"], self._buffers["J"]
            return _alias_draw.direct(q_bits, J, shape, generator, seed, offset, on_invalid, True)
        sizes, count = as_shape("shape", shape)
        rows = self.J.shape[:-1]
        if is_known(count == 0):
            return self.J.new_empty((*rows, *sizes))
        samples = _alias_draw.entry()(
            self.q_bits, self.J, count, generator, seed, offset, on_invalid, True
        )
        return samples if len(sizes) == 1 else samples.view((*rows, *sizes))

    def forward(self, shape: CountOrShape, **options: Any) -> torch.Tensor:
        return self.sample(shape, **options)

    def extra_repr(self) -> str:
        return f"shape={tuple(self.J.shape)}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        _check_state(state["_buffers"], "")
        super().__setstate__(state)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        # With none of its keys there, the table is merely missing, which `strict` rules on.
        if any(prefix + name in state_dict for name in self._buffers):
            _check_state(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _saved_tensor(state: Mapping[str, Any], prefix: str, name: str) -> torch.Tensor:
    saved = saved_tensor("AliasTable", state, prefix, name)
    if saved.dtype != torch.int64:
        raise RuntimeError(f"the saved AliasTable's {name} must be int64, but is {saved.dtype}")
    if saved.ndim not in (1, 2) or saved.size(-1) == 0:
        raise RuntimeError(
            f"the saved AliasTable's {name} must have 1 or 2 axes and at least one category, "
            f"but has shape {list(saved.shape)}"
        )
    return saved


def _check_state(state: Mapping[str, Any], prefix: str) -> None:
    """Refuses a bad state before any of it is copied."""
    check_module_format("AliasTable", state, prefix, FORMAT_VERSION)
    J = _saved_tensor(state, prefix, "J")
    q = _saved_tensor(state, prefix, "q_bits")
    if J.shape != q.shape:
        raise RuntimeError(
            f"q and J must have the same shape, but got {list(q.shape)} and {list(J.shape)}"
        )
    if J.device != q.device:
        raise RuntimeError(f"q and J must be on the same device, but got {q.device} and {J.device}")
    if not has_values(J):
        return
    q = from_bits(q)
    J = J.to(q.device)
    is_bad = (J < 0) | (J.size(-1) <= J) | ~((q >= 0) & (q <= 1))
    if is_bad.any():
        place = tuple(is_bad.nonzero()[0].tolist())
        raise RuntimeError(
            f"invalid alias table: index {list(place)} holds alias {J[place].item()} and "
            f"q {q[place].item()}, in a table of {J.size(-1)} categories"
        )
