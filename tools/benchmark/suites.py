"""The benchmark's cases, suite by suite."""

import collections
import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from scipy.stats.sampling import DiscreteAliasUrn

import torch_multinomial as tm

from . import data, peers
from .case import FILTERS, FLOOR, OURS, VOCABULARY, Case, Contender, Setup, dtype_suffix, named
from .cliffs import cliffs
from .counts import counts
from .decoding import decoding
from .graphs import graphs
from .grid import grid
from .hidden_states import hidden_states
from .lengths import arithmetic, lengths
from .replay import replay
from .training import training

FLOAT32, BFLOAT16 = torch.float32, torch.bfloat16
# rows, n, k, replacement, and the target on one CPU thread.
TARGETS = [
    (1, 10, 1, False, 4),
    (1, VOCABULARY, 1, False, 60),
    (64, VOCABULARY, 1, False, 60),
    (65_536, 18, 1, False, 12),
    (4096, 1000, 1, False, 40),
    (1, 10**6, 10**6, True, 6),
    (1, 10**5, 10**7, True, 8),
    (4096, 1024, 128, True, 8),
    (64, VOCABULARY, 8, False, 20),
    (1, 10**6, 10**4, False, 10),
    (1, 10**6, 10**6, False, 3),
    (65_536, 64, 8, False, 4),
    (4096, 1024, 128, False, 4),
]


def draws(
    setup: Setup,
    rows: int,
    length: int,
    count: int,
    replacement: bool,
    kind: str = "softmax",
    dtype: torch.dtype = FLOAT32,
    all_peers: bool = True,
) -> Case:
    count = setup.size(count)
    contenders: dict[str, Contender] = {OURS: lambda w: tm.multinomial(w, count, replacement)}
    if length <= 2**24:
        contenders["torch"] = lambda w: torch.multinomial(w, count, replacement)
    if all_peers:
        if replacement or count == 1:
            contenders["cumsum"] = lambda w: peers.cumsum_search(w, count)
        if not setup.is_cuda and dtype == FLOAT32:
            contenders["numpy"] = peers.numpy_choice(count, replacement)
        if count == 1:
            contenders |= peers.flashinfer(setup, from_logits=False)
        contenders[FLOOR] = torch.sum
    mode = "" if count == 1 else " with" if replacement else " without"
    label = f"{rows:,} x {length:,}, k={count:,}{mode}"
    label += ("" if kind == "softmax" else f", {kind}") + dtype_suffix(dtype)
    return Case(label, lambda: data.weights(setup, kind, rows, length, dtype), contenders)


def targets(setup: Setup, has_compiled: bool = True) -> Iterator[Case]:
    shapes = TARGETS
    if setup.is_cuda:
        shapes = [(rows, VOCABULARY, 1, False, 5) for rows in (1, 8, 64, 256, 1024)]
        shapes += [(*shape[:4], 3) for shape in TARGETS if shape[1:3] != (VOCABULARY, 1)]
    for rows, length, count, replacement, target in shapes:
        case = draws(setup, rows, length, count, replacement)
        if has_compiled and not setup.is_rehearsal:
            case.contenders["compiled"] = peers.compiled_multinomial(count, replacement)
        goals: dict[str, float] = {"torch": target}
        if (length, count) == (VOCABULARY, 1):
            goals |= {"flashinfer": 1} if setup.is_cuda else {FLOOR: 1 / 1.5}
            if setup.is_cuda and 4 * rows * length >= 128e6:
                goals[FLOOR] = 0.8
        case.targets = goals
        yield case


def weights(setup: Setup) -> Iterator[Case]:
    for kind, dtype in itertools.product(data.KINDS, (FLOAT32, BFLOAT16)):
        length = 50_257 if kind == "distilgpt2" else VOCABULARY
        for count, replacement in ((1, False), (8, False), (10_000, True)):
            yield draws(setup, 64, length, count, replacement, kind, dtype)
    if setup.is_cuda:
        for length, dtype in itertools.product((50_257, VOCABULARY), (FLOAT32, BFLOAT16)):
            yield draws(setup, 2048, length, 1, False, dtype=dtype)


def sweep(setup: Setup) -> Iterator[Case]:
    """Steps over each threshold between two paths. No peer should be ahead anywhere."""
    most = 2**25 if setup.is_cuda else 2**21
    sizes = (4, 32, 33, 200, 1024, 1025, 2049, 33_000, 2**20 + 1)
    numbers = (1, 3, 17, 257, 4000, 100_000)
    for rows, length, count in itertools.product((1, 32, 2048), sizes, numbers):
        for replacement in (True, False) if 1 < count <= length else (True,):
            if rows * (length + 4 * count) <= most:
                case = draws(setup, rows, length, count, replacement)
                del case.contenders[FLOOR]
                case.targets = dict.fromkeys(case.contenders.keys() - {OURS}, 1)
                yield case


def threads(setup: Setup) -> Iterator[Case]:
    """Large calls on all threads beside one. `sum()` shows what the memory's bandwidth allows."""

    def case(label: str, make: Callable[[], torch.Tensor], call: Contender) -> Case:
        def on(count: int, input: torch.Tensor) -> None:
            torch.set_num_threads(count)
            call(input)

        contenders: dict[str, Contender] = {
            OURS: functools.partial(on, os.cpu_count() or 1),
            "one thread": functools.partial(on, 1),
        }
        return Case(label, make, contenders, {} if call is torch.sum else {"one thread": 1.7})

    if setup.is_cuda:
        return
    shapes = [(256, VOCABULARY, 1, False), (1, 2**24, 1, False), (65_536, 18, 1, False)]
    shapes += [(1, 10**6, 10**6, True), (1, 10**6, 10**4, False), (1, 10**6, 10**6, False)]
    for shape in shapes:
        one = draws(setup, *shape, all_peers=False)
        yield case(one.label, one.make_input, one.contenders[OURS])
        if shape[1] >= VOCABULARY and shape[2] == 1:
            yield case(f"sum() of {shape[0]:,} x {shape[1]:,}", one.make_input, torch.sum)
    make = functools.partial(data.logits, setup, "peaked", 256, VOCABULARY, FLOAT32)
    for settings in FILTERS[:2]:
        call = functools.partial(tm.sample_logits, **settings)
        yield case(f"256 x {VOCABULARY:,} logits, {named(settings)}", make, call)


def growth(setup: Setup) -> Iterator[Case]:
    """Each shape, and then ten times its rows, n or k, with the memory that a call takes."""
    for shape in [
        *[(rows, VOCABULARY, 1, False) for rows in (20, 200)],
        *[(1, length, 1, False) for length in (10**7, 10**8)],
        *[(1, 10**6, count, True) for count in (10**6, 10**7)],
        *[(1, length, 10**6, True) for length in (10**7,)],
        *[(1, length, 100, False) for length in (10**6, 10**7)],
        *[(1, 10**7, count, False) for count in (10**5, 10**6, 10**7)],
    ]:
        case = draws(setup, *shape, all_peers=False)
        case.measures_memory = True
        yield case
    for length in (10**6, 10**7, 10**8):
        yield Case(
            f"1 x {length:,} logits",
            functools.partial(data.logits, setup, "peaked", 1, length, FLOAT32),
            {OURS: tm.sample_logits, FLOOR: torch.sum},
            measures_memory=True,
        )


def logits(setup: Setup) -> Iterator[Case]:
    batches = (1, 16, 64, 256) if setup.is_cuda else (1, 16)
    shapes = [(kind, rows, FLOAT32) for kind in ("peaked", "flat") for rows in batches]
    shapes += [("distilgpt2", 64, FLOAT32)]
    more = [(rows, BFLOAT16) for rows in batches] if setup.is_cuda else [(256, FLOAT32)]
    shapes += [("peaked", rows, dtype) for rows, dtype in more]
    wide: list[dict[str, Any]] = [{"top_k": 1000}, {"top_k": 1000, "top_p": 0.9}]
    for settings, (kind, rows, dtype) in itertools.product(FILTERS + wide * setup.is_cuda, shapes):
        length = 50_257 if kind == "distilgpt2" else VOCABULARY
        goals = {"torch": 40 if "top_p" in settings else 25} if "top_k" not in settings else {}
        if setup.is_cuda:
            goals = {"flashinfer": 1} | ({"torch": 10} if "top_p" in settings else {})
        yield Case(
            f"{rows} x {length:,}, {named(settings)}, {kind}{dtype_suffix(dtype)}",
            functools.partial(data.logits, setup, kind, rows, length, dtype),
            {
                OURS: functools.partial(tm.sample_logits, **settings),
                "torch": functools.partial(peers.torch_recipe, **settings),
                **peers.flashinfer(setup, from_logits=True, **settings),
                FLOOR: torch.sum,
            },
            goals,
        )


def _urn(weights: torch.Tensor) -> DiscreteAliasUrn:
    return DiscreteAliasUrn(weights.numpy(), random_state=np.random.default_rng(0))


def _alias_draws(setup: Setup, length: int, count: int) -> Case:
    label = f"{count:,} draws from {length:,}"
    count = setup.size(count)

    def build() -> Any:
        weights = data.weights(setup, "zipf", 1, length, FLOAT32)[0]
        return weights, tm.AliasTable(weights), None if setup.is_cuda else _urn(weights)

    contenders: dict[str, Contender] = {
        OURS: lambda built: built[1].sample(count),
        "torch": lambda built: torch.multinomial(built[0], count, True),
        "our multinomial": lambda built: tm.multinomial(built[0], count, True),
    }
    if not setup.is_cuda:
        contenders["scipy"] = lambda built: built[2].rvs(count)
    return Case(label, build, contenders)


def _alias_build(setup: Setup, kind: str, length: int) -> Case:
    def make() -> torch.Tensor:
        return data.weights(setup, kind, 1, length, torch.float64)[0]

    case = Case(f"build {length:,}, {kind}", make, {OURS: tm.alias_setup}, measures_memory=True)
    if not setup.is_cuda and length <= 10**7:
        case.contenders["scipy"] = _urn
        case.targets = {"scipy": 1}
    return case


def alias(setup: Setup) -> Iterator[Case]:
    for length, count in [(10**3, 10**3), *[(10**6, 10**power) for power in (1, 3, 6, 7)]]:
        case = _alias_draws(setup, length, count)
        if count >= (10**7 if setup.is_cuda else 10**6):
            case.targets = {"torch": 5} if setup.is_cuda else {"scipy": 3}
        yield case
    for kind, length in itertools.product(("softmax", "giant", "sorted"), (10**6, 10**7, 10**8)):
        yield _alias_build(setup, kind, length)


def sampler(setup: Setup) -> Iterator[Case]:
    """A whole pass of WeightedRandomSampler, read index by index."""

    def read(sampler_type: Any, count: int, weights: torch.Tensor) -> None:
        collections.deque(sampler_type(weights, count), maxlen=0)

    for length, count in [(10**6, 10**6), (10**7, 10**6), (10**8, 10**7), (10**8, 5 * 10**7)]:
        contenders: dict[str, Contender] = {
            OURS: functools.partial(read, tm.WeightedRandomSampler, setup.size(count))
        }
        if length <= 2**24:
            theirs = torch.utils.data.WeightedRandomSampler
            contenders["torch"] = functools.partial(read, theirs, setup.size(count))
        make = functools.partial(torch.rand, setup.size(length), device=setup.device)
        label = f"{count:,} indices from {length:,}"
        goals = {"torch": 4} if length == count else {}
        yield Case(label, make, contenders, goals, replays=False, measures_memory=True)


def generate(setup: Setup) -> Iterator[Case]:
    """32 new tokens from transformers' generate. Ours is transformers.override."""

    def prompts(batch: int) -> Any:
        model, tokenizer = data.language_model(setup.model)
        encoded = tokenizer(["The meaning of life is"] * batch, return_tensors="pt")
        return model.to(setup.device), encoded.to(setup.device)

    def run(context: Callable[[], Any], prepared: Any, **options: Any) -> None:
        model, encoded = prepared
        with context():
            model.generate(
                **encoded, min_new_tokens=32, max_new_tokens=32, pad_token_id=0, **options
            )

    def run_ours(prepared: Any, **options: Any) -> None:
        from torch_multinomial.transformers import override

        run(functools.partial(override, prepared[0]), prepared, **options)

    for batch, top_p in ((1, 0.9), (32, 0.9), (32, 1.0)):
        options: dict[str, Any] = {"do_sample": True, "top_k": 0, "top_p": top_p}
        contenders: dict[str, Contender] = {
            OURS: functools.partial(run_ours, **options),
            "override()": functools.partial(run, tm.override, **options),
            "torch": functools.partial(run, contextlib.nullcontext, **options),
        }
        label = f"batch {batch}, top_p={top_p}"
        yield Case(label, functools.partial(prompts, batch), contenders, replays=False)


def headline(setup: Setup) -> Iterator[Case]:
    """The cases of other suites that have a target, less what needs a compiler or a download."""
    yield from targets(setup, has_compiled=False)
    yield from (case for case in alias(setup) if case.targets and "draws" in case.label)
    yield from (case for case in logits(setup) if "peaked" in case.label)
    yield from decoding(setup)


SUITES: dict[str, Callable[[Setup], Iterator[Case]]] = {
    suite.__name__: suite
    for suite in (
        targets,
        grid,
        weights,
        sweep,
        threads,
        growth,
        logits,
        lengths,
        arithmetic,
        decoding,
        training,
        hidden_states,
        counts,
        alias,
        graphs,
        replay,
        sampler,
        generate,
        cliffs,
        headline,
    )
}
