"""Alias tables: build once, then draw in constant time."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch.compiler import is_dynamo_compiling

from ._arguments import Integer, IntegerOrTensor, as_size, as_weights, check_tensor, seed_options
from ._formats import check_module_format, has_values, saved_tensor
from ._library import ops, plain_call

FORMAT_VERSION = 1

OnInvalid = Literal["assert", "raise"]

_alias_draw = ops.alias_draw.default


def alias_setup(
    weights: Any, *, on_invalid: OnInvalid = "assert"
) -> tuple[torch.Tensor, torch.Tensor]:
    """Builds the table `(J, q)` for one row of weights or counts, or for each row of a batch.

    Column c keeps its own index with probability `q[c]` (float64), or else gives `J[c]` (int64).
    """
    return ops.alias_setup.default(as_weights(weights), on_invalid=on_invalid)


def alias_draw(
    q: torch.Tensor,
    J: torch.Tensor,
    num_samples: Integer,
    *,
    generator: torch.Generator | None = None,
    seed: IntegerOrTensor | None = None,
    offset: IntegerOrTensor = 0,
    on_invalid: OnInvalid = "assert",
) -> torch.Tensor:
    """Draws `num_samples` indices with replacement from each row of a table."""
    check_tensor("q", q)
    check_tensor("J", J)
    options = seed_options(generator, seed, offset, on_invalid)
    return _alias_draw(q, J, as_size("num_samples", num_samples), **options)


class AliasTable(torch.nn.Module):
    """The alias table of one row of weights or counts, or of a batch of rows."""

    J: torch.Tensor
    q_bits: torch.Tensor
    format_version: torch.Tensor

    def __init__(self, weights: Any, *, on_invalid: OnInvalid = "assert") -> None:
        super().__init__()
        J, q = alias_setup(weights, on_invalid=on_invalid)
        self._register(J, q.view(torch.int64))

    def _register(self, J: torch.Tensor, q_bits: torch.Tensor) -> None:
        self.register_buffer("J", J)
        # Held as integers, which .half() and .to(dtype) leave alone.
        self.register_buffer("q_bits", q_bits)
        self.register_buffer("format_version", torch.full((), FORMAT_VERSION, device=J.device))

    @classmethod
    def from_state_dict(cls, state: Mapping[str, torch.Tensor]) -> "AliasTable":
        """A saved table, without its weights or its size at hand."""
        _check_state(state, "")
        table = cls.__new__(cls)
        torch.nn.Module.__init__(table)
        table._register(state["J"], state["q_bits"])
        return table

    @property
    def q(self) -> torch.Tensor:
        return self.q_bits.view(torch.float64)

    def sample(
        self,
        shape: Integer | Sequence[Integer],
        *,
        generator: torch.Generator | None = None,
        seed: IntegerOrTensor | None = None,
        offset: IntegerOrTensor = 0,
    ) -> torch.Tensor:
        """Draws with replacement. The result has the table's rows first, and then `shape`."""
        if generator is None and type(shape) is int and not is_dynamo_compiling() and shape > 0:
            own = self._buffers
            samples = plain_call.alias_draw(own["q_bits"], own["J"], shape, seed, offset)
            if samples is not None:
                return samples
        given: Any = shape if isinstance(shape, (tuple, list)) else [shape]
        sizes = [as_size("shape", size) for size in given]
        count = 1
        for size in sizes:
            if size < 0:
                raise RuntimeError(f"shape must not be negative, but got {shape}")
            count *= size
        rows = self.J.shape[:-1]
        if count == 0:
            return self.J.new_empty((*rows, *sizes))
        samples = alias_draw(self.q, self.J, count, generator=generator, seed=seed, offset=offset)
        return samples if len(sizes) == 1 else samples.view((*rows, *sizes))

    def forward(self, shape: Integer | Sequence[Integer], **options: Any) -> torch.Tensor:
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
    if prefix + name not in state:
        raise RuntimeError(f"the saved AliasTable lacks {prefix + name}")
    saved = saved_tensor("AliasTable", name, state[prefix + name])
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
    q = _saved_tensor(state, prefix, "q_bits").view(torch.float64)
    if J.shape != q.shape:
        raise RuntimeError(
            f"q and J must have the same shape, but got {list(q.shape)} and {list(J.shape)}"
        )
    if J.device != q.device:
        raise RuntimeError(f"q and J must be on the same device, but got {q.device} and {J.device}")
    if not has_values(J):
        return
    is_bad = (J < 0) | (J.size(-1) <= J) | ~((q >= 0) & (q <= 1))
    if is_bad.any():
        place = tuple(is_bad.nonzero()[0].tolist())
        raise RuntimeError(
            f"invalid alias table: index {list(place)} holds alias {J[place].item()} and "
            f"q {q[place].item()}, in a table of {J.size(-1)} categories"
        )
