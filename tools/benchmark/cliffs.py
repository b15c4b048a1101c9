"""Searches for slow inputs: each is timed beside the usual input of its shape."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

import torch_multinomial as tm

from . import data
from .case import FILTERS, OURS, VOCABULARY, Case, Contender, Setup, named

USUAL = "usual"
Change = Callable[[torch.Tensor], torch.Tensor]


def _with_first(values: torch.Tensor, first: float) -> torch.Tensor:
    values[:, 0] = first
    return values


def _sorted(values: torch.Tensor) -> torch.Tensor:
    return values.sort().values


def _nonzero_at_first(values: torch.Tensor, kept: float) -> torch.Tensor:
    values[:, 8:] *= torch.rand_like(values[:, 8:]) < kept
    return values


def _masked(others: float) -> Change:
    """About 20 tokens are allowed."""
    return lambda logits: _with_first(
        logits.masked_fill(torch.rand_like(logits) > 20 / VOCABULARY, others), 0
    )


LOGITS: dict[str, Change] = {
    "mask of -1e9": _masked(-1e9),
    "mask of finfo.min": _masked(torch.finfo().min),
    "mask of -inf": _masked(-torch.inf),
    "half masked": lambda logits: _with_first(logits.masked_fill(logits < 0, -1e9), 0),
    "equal": torch.zeros_like,
    "two values": torch.sign,
    "rounded": torch.round,
    "bfloat16 values": lambda logits: logits.bfloat16().float(),
    "times 0.3": lambda logits: logits * 0.3,
    "times 0.0003": lambda logits: logits * 3e-4,
    "times 1e-40": lambda logits: logits * 1e-40,
    "times 1e30": lambda logits: logits * 1e30,
    "plus 1e6": lambda logits: logits + 1e6,
    "ascending": _sorted,
    "descending": lambda logits: _sorted(logits).flip(-1),
    "one giant": lambda logits: _with_first(logits, 1e4),
    "one strand": lambda logits: logits + 30 * (torch.arange(logits.size(-1)) % 32 == 0).to(logits),
}
WEIGHTS: dict[str, Change] = {
    "times 1e34": lambda weights: weights * 1e34,
    "subnormal": lambda weights: weights * 1e-40,
    "equal": torch.ones_like,
    "ascending": _sorted,
    "1% positive": lambda weights: _nonzero_at_first(weights, 0.01),
    "one giant": lambda weights: _with_first(weights * 1e-30, 1e30),
    "every scale": lambda weights: (250 * weights - 125).exp2(),
}
DOUBLE_WEIGHTS: dict[str, Change] = {
    "times 1e-60": lambda weights: weights * 1e-60,
    "times 1e-280": lambda weights: weights * 1e-280,
    "subnormal": lambda weights: weights * 1e-315,
    "times 1e305": lambda weights: weights * 1e305,
    "every scale": lambda weights: (2000 * weights - 1000).exp2(),
}


def _beside(
    label: str,
    limit: float,
    make: Callable[[], Any],
    call: Contender,
    make_usual: Callable[[], Any] | None = None,
    call_usual: Contender | None = None,
) -> Case:
    return Case(
        label,
        make,
        {OURS: call, USUAL: call_usual or call},
        limits={USUAL: limit},
        other_inputs={USUAL: make_usual} if make_usual else {},
    )


def _changed(label: str, limit: float, make: Callable[[], Any], change: Change, call: Any) -> Case:
    return _beside(label, limit, lambda: change(make()), call, make)


def _filtered(**settings: Any) -> Contender:
    return functools.partial(tm.sample_logits, **settings)


def _logits(setup: Setup, rows: int = 16, length: int = VOCABULARY, kind: str = "peaked") -> Any:
    return functools.partial(data.logits, setup, kind, rows, length, torch.float32)


def _uniform(setup: Setup, *shape: int, dtype: torch.dtype = torch.float32) -> Any:
    return lambda: torch.rand([*map(setup.size, shape)], dtype=dtype, device=setup.device)


def _draws(setup: Setup, count: int, replacement: bool, **options: Any) -> Contender:
    return lambda weights: tm.multinomial(weights, setup.size(count), replacement, **options)


def values(setup: Setup) -> Iterator[Case]:
    filters = [*FILTERS, {"top_k": 20_000, "top_p": 0.9}, {"top_p": 0.2}]
    for settings, (name, change) in itertools.product(filters, LOGITS.items()):
        limit = 1.5 if name.startswith("mask") and settings.get("top_k") == 50 else 3
        label = f"logits, {name}, {named(settings)}"
        yield _changed(label, limit, _logits(setup), change, _filtered(**settings))
    for dtype, changes in ((torch.float32, WEIGHTS), (torch.float64, DOUBLE_WEIGHTS)):
        make = _uniform(setup, 1, 10**6, dtype=dtype)
        calls = {
            "k=1": _draws(setup, 1, True),
            "k=100,000 with": _draws(setup, 10**5, True),
            "k=8 without": _draws(setup, 8, False, on_shortfall="pad"),
            "k=5,000 without": _draws(setup, 5000, False, on_shortfall="pad"),
            "alias_setup": tm.alias_setup,
        }
        for (mode, call), (name, change) in itertools.product(calls.items(), changes.items()):
            yield _changed(f"{dtype} weights, {name}, {mode}", 3, make, change, call)


def settings(setup: Setup) -> Iterator[Case]:
    for length in (1000, 32_000, VOCABULARY):
        make = _logits(setup, 2**21 // length, length)
        counts = sorted({1, 32, 33, length // 128, length // 128 + 24, 1025, 20_000, length - 1})
        for top_k, top_p in itertools.product(counts, (1, 0.9)):
            if top_k < length:
                label = f"n={length:,}, top_k={top_k:,} top_p={top_p}, beside top_p alone"
                call = _filtered(top_k=top_k, top_p=top_p)
                yield _beside(label, 3, make, call, None, _filtered(top_p=0.9))
    for kind, limit in (("peaked", 3), ("flat", 3), ("distilgpt2", 2)):
        label = f"top_p=0.9, {kind}, beside plain"
        make = _logits(setup, kind=kind)
        yield _beside(label, limit, make, _filtered(top_p=0.9), None, _filtered())


def _laid_out(order: tuple[int, ...]) -> Change:
    """The same tensor, with its axes in this order in memory."""
    back = sorted(range(len(order)), key=order.__getitem__)
    return lambda tensor: tensor.permute(order).contiguous().permute(back)


def strides(setup: Setup) -> Iterator[Case]:
    one, eight = _draws(setup, 1, True, dim=-1), _draws(setup, 8, False, dim=-1)
    for shape, order in [
        *[((rows, 2**20 // rows), (1, 0)) for rows in (2, 3, 16, 1024, 8192, 65_536)],
        ((1024, 1000), (1, 0)),
        ((8, 16, 8000), (2, 1, 0)),
        ((8, 16, 8000), (0, 2, 1)),
        ((2, 2, 2, 2, 65_536), (4, 3, 2, 1, 0)),
    ]:
        for mode, call in (("k=1", one), ("k=8 without", eight)):
            label = f"{shape} stored as {order}, {mode}"
            yield _changed(label, 4, _uniform(setup, *shape), _laid_out(order), call)
    for dtype in (torch.bfloat16, torch.float64):
        make = _uniform(setup, 1024, 1000, dtype=dtype)
        yield _changed(f"(1024, 1000) transposed, {dtype}", 4, make, _laid_out((1, 0)), one)
    for top_p in (1, 0.9):
        label = f"transposed logits, top_p={top_p}"
        yield _changed(label, 4, _logits(setup), _laid_out((1, 0)), _filtered(top_p=top_p))
    gaps: dict[str, Change] = {
        "every second": lambda weights: weights[:, ::2],
        "every seventh": lambda weights: weights[:, ::7],
        "every second, transposed": lambda weights: weights[::2, ::2].t(),
        "one long row, every second": lambda weights: weights.flatten()[::2],
    }
    for name, change in gaps.items():
        make = functools.partial(lambda view: view(_uniform(setup, 1000, 4000)()), change)
        yield _beside(f"{name}, beside its sum()", 2, make, one, None, torch.sum)


def thresholds(setup: Setup) -> Iterator[Case]:
    """Each side of a switch between two paths, beside the other."""
    for rows, before, after in [
        (4096, (192, 1, True), (193, 1, True)),
        (4096, (192, 8, False), (193, 8, False)),
        (4096, (64, 32, True), (64, 33, True)),
        (1024, (1024, 1, True), (1025, 1, True)),
        (1024, (1024, 8, True), (1024, 9, True)),
        (16, (16_384, 10_000, True), (16_385, 10_000, True)),
        (1024, (1024, 8, False), (1025, 8, False)),
        (16, (VOCABULARY, 252, True), (VOCABULARY, 253, True)),
        (2, (2**20, 32, False), (2**20, 33, False)),
        (2, (2**20, 1, True), (2**20 + 1, 1, True)),
    ]:
        yield _beside(
            f"{rows} rows, (n, k, replacement) {after} beside {before}",
            3,
            _uniform(setup, rows, after[0]),
            _draws(setup, *after[1:]),
            _uniform(setup, rows, before[0]),
            _draws(setup, *before[1:]),
        )
    makes = _logits(setup, 1024, 2049), _logits(setup, 1024, 2048)
    yield _beside("top_p, n=2,049 beside 2,048", 3, makes[0], _filtered(top_p=0.9), makes[1])


def scale(setup: Setup) -> Iterator[Case]:
    def whole(rows: torch.Tensor) -> list[torch.Tensor]:
        return [tm.multinomial(row, len(row), on_shortfall="pad") for row in rows]

    makes = _uniform(setup, 1, 8 * 10**7), _uniform(setup, 8, 10**7)
    yield _beside(
        "all of 80 million, beside 8 times all of 10 million", 2, makes[0], whole, makes[1]
    )
    table = tm.AliasTable(torch.rand(10, device=setup.device))
    tiny: dict[str, Contender] = {
        "ten draws from an AliasTable": lambda _: table.sample(10),
        "sample_logits": lambda values: tm.sample_logits(values),
        "sample_logits with filters": lambda values: tm.sample_logits(values, top_k=5, top_p=0.9),
        "multinomial with seed=": lambda values: tm.multinomial(values, 1, seed=3),
    }
    for name, call in tiny.items():
        label = f"{name}, beside plain multinomial on ten weights"
        yield _beside(label, 3, _uniform(setup, 10), call, None, lambda w: tm.multinomial(w, 1))


def cliffs(setup: Setup) -> Iterator[Case]:
    for group in (values, settings, strides, thresholds, scale):
        yield from group(setup)
