"""How the operators behave under vmap.

The rules sit on vmap's mode key, because torch.library.register_vmap never sees unbatched input,
where randomness="different" must still give different draws. Each turns the mapped axis into rows
of one native call, and `row_ids` gives those rows the streams that they should have.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._calls.arguments import without_data
from .._calls.operators import Options, is_seeded
from .._loading.library import ops
from .._logits.filters import per_row_mask
from .compiler import protect_draws
from .private import (
    VMAP_MODE_KEY,
    VmapLevel,
    has_vmap_mode,
    outside_vmap_mode,
)

_library = torch.library.Library("mylib", "IMPL")


def _draws(name: str) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(ops, name).default.tags


def _per_row(level: VmapLevel, tensor: torch.Tensor, batch: Sequence[int]) -> torch.Tensor:
    """A per-row argument for all the mapped calls' rows. The operator checks and broadcasts it."""
    if tensor.ndim == 0 and not level.is_batched(tensor):
        return tensor
    if tensor.ndim == 0:
        return level.unwrap(tensor.expand(batch)).flatten()
    is_flat = tensor.shape == (math.prod(batch),)
    return level.unwrap(tensor).flatten() if is_flat else level.unwrap(tensor)


def _mapped_tensors(level: VmapLevel, options: Options, batch: Sequence[int]) -> Options:
    def mapped(name: str, tensor: torch.Tensor) -> torch.Tensor:
        if name == "mask":
            return level.unwrap(per_row_mask(tensor, (*batch, -1)))
        return _per_row(level, tensor, batch)

    return {
        name: mapped(name, value) if isinstance(value, torch.Tensor) else value
        for name, value in options.items()
    }


def _mapped_options(
    level: VmapLevel, options: Options, batch: Sequence[int], device: torch.device
) -> Options:
    mapped = _mapped_tensors(level, options, batch)
    seeds = options.get("seed_tensor")
    row_ids = options.get("row_ids")
    rows = math.prod(batch)
    differs = level.randomness == "different" and not is_seeded(options)
    if row_ids is None:
        if differs or (seeds is not None and seeds.ndim > 0):
            return mapped
        row_ids = torch.arange(rows, device=device)
    row_ids = level.unwrap(row_ids.flatten().expand(rows))
    if differs:
        row_ids = row_ids * level.size + torch.arange(level.size, device=device)[:, None]
    return mapped | {"row_ids": row_ids.flatten()}


def _vmap_rule(name: str) -> Callable[[Callable[..., Any]], None]:
    operator, draws = getattr(ops, name), _draws(name)
    if draws:
        protect_draws(operator)

    def register(rule: Callable[..., Any]) -> None:
        @functools.wraps(rule)
        def kernel(*arguments: Any, **options: Any) -> Any:
            level = VmapLevel()
            is_random = draws and not is_seeded(options)
            if is_random and level.randomness == "error":
                raise RuntimeError(
                    f"vmap: called random operation {name} while in randomness error mode. "
                    "Pass randomness='same' or 'different' to vmap, or pass seed=."
                )
            given = [*arguments, *options.values()]
            is_batched = any(
                isinstance(one, torch.Tensor) and level.is_batched(one) for one in given
            )
            with outside_vmap_mode():
                if is_batched or (is_random and level.randomness == "different"):
                    return rule(level, options, *arguments)
                return operator.default(*arguments, **options)

        if has_vmap_mode():
            _library.impl(name, kernel, VMAP_MODE_KEY)

    return register


@_vmap_rule("multinomial")
def _multinomial(
    level: VmapLevel, options: Options, input: torch.Tensor, *rest: Any
) -> torch.Tensor:
    dim = options.get("dim")
    if dim is None and input.ndim not in (1, 2):
        raise RuntimeError(f"prob_dist must be 1 or 2 dim, but got shape {list(input.shape)}")
    axis = -1 if dim is None else dim
    input.size(axis)  # Raises if the axis is out of range.
    axis %= input.ndim
    batch = [size for other, size in enumerate(input.shape) if other != axis]
    options = _mapped_options(level, options, batch, input.device) | {"dim": axis + 1}
    return level.wrap(ops.multinomial.default(level.unwrap(input), *rest, **options))


@_vmap_rule("sample_logits")
def _sample_logits(level: VmapLevel, options: Options, logits: torch.Tensor) -> Any:
    logits.size(-1)  # Raises if there is no vocabulary axis.
    options = _mapped_options(level, options, logits.shape[:-1], logits.device)
    tokens, logprobs = ops.sample_logits.default(level.unwrap(logits), **options)
    return level.wrap(tokens), level.wrap(logprobs) if options.get("return_logprobs") else logprobs


def _stacked_tables(level: VmapLevel, table: torch.Tensor) -> torch.Tensor:
    if table.ndim not in (1, 2):
        raise RuntimeError(f"prob_dist must be 1 or 2 dim, but got shape {list(table.shape)}")
    return level.unwrap(table).flatten(0, -2)


@_vmap_rule("alias_draw")
def _alias_draw(
    level: VmapLevel, options: Options, q: torch.Tensor, J: torch.Tensor, num_samples: int
) -> torch.Tensor:
    options = _mapped_options(level, options, q.shape[:-1], q.device)
    tables = _stacked_tables(level, q), _stacked_tables(level, J)
    samples = ops.alias_draw.default(*tables, num_samples, **options)
    return level.wrap(samples.view(level.size, *q.shape[:-1], num_samples))


@_vmap_rule("alias_setup")
def _alias_setup(level: VmapLevel, options: Options, weights: torch.Tensor) -> Any:
    tables = ops.alias_setup.default(_stacked_tables(level, weights), **options)
    return tuple(level.wrap(table.view(level.size, *weights.shape)) for table in tables)


def _by_rows(name: str) -> None:
    """For an operator on the last axis, whose positional tensors all have the first one's batch."""

    @_vmap_rule(name)
    def rule(level: VmapLevel, options: Options, rows: torch.Tensor, *others: Any) -> Any:
        rows.size(-1)  # Raises if there is no last axis.
        if _draws(name):
            options = _mapped_options(level, options, rows.shape[:-1], rows.device)
        else:
            options = _mapped_tensors(level, options, rows.shape[:-1])
        given = [level.unwrap(one) if torch.is_tensor(one) else one for one in (rows, *others)]
        results = getattr(ops, name).default(*given, **options)
        is_one = isinstance(results, torch.Tensor)
        return level.wrap(results) if is_one else tuple(map(level.wrap, results))


def _none_of(examples: Sequence[torch.Tensor], device: torch.device) -> torch.Tensor:
    return examples[0].new_empty((0, *examples[0].shape), device=device)


def _in_a_loop(name: str) -> None:
    """For an operator whose mapped axis cannot become rows."""

    @_vmap_rule(name)
    def rule(level: VmapLevel, options: Options, *arguments: Any) -> Any:
        if _draws(name) and not is_seeded(options) and level.randomness == "same":
            generator = options.get("generator")
            seed = torch.randint(2**62, (), generator=generator, device=arguments[0].device)
            options = options | {"generator": None, "seed_tensor": seed}

        def call(tensor_for: Callable[[torch.Tensor], torch.Tensor]) -> Any:
            def own(value: Any) -> Any:
                return tensor_for(value) if isinstance(value, torch.Tensor) else value

            keywords = {name: own(value) for name, value in options.items()}
            return getattr(ops, name).default(*map(own, arguments), **keywords)

        def entry(number: int, tensor: torch.Tensor) -> torch.Tensor:
            return level.unwrap(tensor)[number]

        if level.size > 0:
            results = [call(functools.partial(entry, number)) for number in range(level.size)]
            join: Any = torch.stack
        else:
            # A call without data gives the results' shapes.
            results = [call(without_data)]
            join = functools.partial(_none_of, device=arguments[0].device)
        if isinstance(results[0], torch.Tensor):
            return level.wrap(join(results))
        return tuple(level.wrap(join(parts)) for parts in zip(*results, strict=True))


_by_rows("filtered_log_softmax")
_by_rows("kept_tokens")
_by_rows("penalties")
_by_rows("token_logprobs")
_by_rows("log_prob_and_entropy")
_by_rows("log_prob_and_entropy_backward")
_by_rows("multinomial_counts")
_by_rows("resample")
_in_a_loop("kept_mask")
_in_a_loop("verify_draft")
_in_a_loop("sum_tree_sample")
_in_a_loop("segment_multinomial")
