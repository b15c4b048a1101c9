"""Neighbour sampling on power-law degrees."""

import functools
import importlib.util
import itertools
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch

import torch_multinomial as tm

from .case import OURS, Case, Contender, Setup

NODES, DRAWS = 200_000, 10
EQUAL = "equal rows"


class Graph(NamedTuple):
    weights: torch.Tensor
    ptr: torch.Tensor
    nodes: torch.Tensor
    # As many weights as those nodes have, in equal rows.
    rectangle: torch.Tensor


def _graph(setup: Setup, least: int, rows: int, hub: int) -> Graph:
    """The degrees' density falls as the power 2.5, so their mean is about 3 times the least."""
    count = setup.size(NODES)
    degrees = (least * (1 - torch.rand(count)) ** (-1 / 1.5)).long()
    nodes = torch.arange(count) if rows >= count else torch.randperm(count)[:rows]
    degrees[nodes[0]] += setup.size(hub)
    ptr = torch.cat([degrees.new_zeros(1), degrees.cumsum(0)])
    rectangle = torch.rand(len(nodes), round(degrees[nodes].double().mean().item()))
    return Graph(
        *(one.to(setup.device) for one in (torch.rand(int(ptr[-1])), ptr, nodes, rectangle))
    )


def _in_torch(graph: Graph, replacement: bool) -> torch.Tensor:
    """Gathers the picked edges, and then searches their running sum or sorts their arrivals."""
    starts = graph.ptr[graph.nodes]
    degrees = graph.ptr[graph.nodes + 1] - starts
    firsts = degrees.cumsum(0) - degrees
    rows = torch.repeat_interleave(degrees)
    edges = torch.arange(len(rows), device=rows.device) + (starts - firsts)[rows]
    weights = graph.weights[edges].double()
    if replacement:
        ends = weights.cumsum(0)
        bases, lasts = (ends - weights)[firsts, None], ends[firsts + degrees - 1, None]
        points = bases.lerp(lasts, torch.rand_like(bases.expand(-1, DRAWS)))
        return edges[torch.searchsorted(ends, points).clamp_(max=len(edges) - 1)]
    times = torch.empty_like(weights).exponential_().div_(weights)
    order = (rows + times / (times + 1)).argsort()
    columns = torch.arange(DRAWS, device=rows.device)
    drawn = edges[order[(firsts[:, None] + columns).clamp_(max=len(edges) - 1)]]
    return drawn.where(columns < degrees[:, None], -1)


@functools.cache
def _import_dgl() -> Any:
    # These two parts of DGL 2.1 need a torch of its time. Its sampler does not.
    sys.modules.update(dict.fromkeys(("dgl.graphbolt", "dgl.distributed"), mock.MagicMock()))
    return importlib.import_module("dgl")


def _dgl(replacement: bool) -> dict[str, Contender]:
    built: list[Any] = []

    def call(graph: Graph) -> Any:
        dgl = _import_dgl()
        if not built:
            sources = torch.randint_like(graph.weights, len(graph.ptr) - 1, dtype=torch.int64)
            built.append(dgl.graph(("csc", (graph.ptr, sources, sources[:0]))))
            built[0].edata["weight"] = graph.weights
            dgl.utils.set_num_threads(torch.get_num_threads())
        return built[0].sample_neighbors(
            graph.nodes, DRAWS, prob="weight", replace=replacement, copy_edata=False
        )

    return {"dgl": call} if importlib.util.find_spec("dgl") else {}


def _case(setup: Setup, least: int, rows: int, replacement: bool, hub: int = 0) -> Case:
    contenders: dict[str, Contender] = {
        OURS: lambda graph: tm.segment_multinomial(
            graph.weights, graph.ptr, DRAWS, replacement, segments=graph.nodes
        ),
        "torch": functools.partial(_in_torch, replacement=replacement),
        EQUAL: lambda graph: tm.multinomial(
            graph.rectangle, DRAWS, replacement, on_shortfall="pad"
        ),
        **({} if setup.is_cuda else _dgl(replacement)),
    }
    label = f"{rows:,} nodes of degree about {3 * least}, {'with' if replacement else 'without'}"
    make = functools.partial(_graph, setup, least, rows, hub)
    # Torch's recipe waits for the device to learn how many edges there are.
    return Case(label, make, contenders, limits={EQUAL: 2}, replays=False)


def graphs(setup: Setup) -> Iterator[Case]:
    for (least, rows), replacement in itertools.product(
        [(4, 4096), (17, 4096), (100, 4096), (4, NODES), (17, NODES)], (False, True)
    ):
        yield _case(setup, least, rows, replacement)
    for threads in [1] if setup.is_cuda else [1, os.cpu_count() or 1]:
        case = _case(setup, 17, 4096, False, hub=10**6)
        case.label += f", a hub of a million, {threads} thread(s)"
        case.threads = threads
        yield case
