"""Which plan each kind of call gets, and which kernels a plan really launches."""

import ctypes
import itertools
import re

import inputs
import pytest
import torch
from targets import assert_same

import torch_multinomial as tm
from tools.launch_probe import OPERATIONS, probe


def test_the_policy_serves_every_problem_and_uses_every_shape():
    """A gap between its thresholds would leave "only", which launches nothing for these."""
    sizes = [1, 2, 32, 33, 256, 257, 2048, 2049, 4097, 32_769, 2**20, 2**31 + 1]
    operations = [name for name in OPERATIONS if name != "other"]
    problems = itertools.product(operations, sizes, sizes, sizes[:-1], (2, 4, 8))
    chosen = {probe(True).choice(*problem) for problem in problems}
    assert chosen == {route for _, routes in KERNELS.values() for route in routes}


@pytest.mark.parametrize("rows", [1, 4, 64])
@pytest.mark.parametrize("length", [32, 1024])
def test_a_search_leaves_many_draws_from_one_tile_to_stored_buckets(rows, length):
    assert probe(True).choice("filtered logits", rows, length, 256, 4) == "stored_buckets"


# The first name of a signature such as void mylib::cuda::(anonymous namespace)::name<float>(Task).
KERNEL_NAME = r"mylib::(?:(?:\w+|\(anonymous namespace\))::)*(\w+)"


def launched(gpu, call):
    """The names of the kernels of one call, in order."""
    if gpu.name == "emulated":
        call()
        gpu.probe.library.emulator_launches.restype = ctypes.c_char_p
        names = gpu.probe.library.emulator_launches().decode()
        return re.findall(r"kKernel = &?(?:[\w{}() ]+::)*(\w+)", names)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    found = (re.search(KERNEL_NAME, event.name) for event in events)
    return [match[1] for match in found if match]


BUCKETS = "store_tiles store_tiles search_tiles"
KERNELS = {
    "short": (
        lambda values: tm.multinomial(values[:, :24], 1, seed=0),
        {
            "thread_per_row": "thread_per_row",
            "warp_per_draw": "warp_per_draw",
            "stored_buckets": "search_one_tile",
        },
    ),
    "long": (
        lambda values: tm.multinomial(values, 1, seed=0),
        {
            "block_per_row": "block_per_row",
            "warp_per_draw": "sum_leaves warp_per_draw",
            "stored_buckets": BUCKETS,
        },
    ),
    "race": (
        lambda values: tm.multinomial(values[:, :2000], 5, seed=0),
        {
            "race_in_block": "race_rows",
            "race_screened": "bound_groups race_groups",
            "race_binned": "range_of_chunks count_keys scan_bins scan_counts lay_out rank_arrivals",
        },
    ),
    "logits": (
        lambda values: tm.sample_logits(values, seed=0),
        {
            "block_per_row": "block_per_row",
            "warp_per_draw": "scan_logits warp_per_draw",
            "stored_buckets": BUCKETS,
        },
    ),
    "scores": (
        lambda values: tm.token_logprobs(values, values[:, 0].long() * 0),
        {
            "warp_per_draw": "score_tiles write_scores",
        },
    ),
    "filtered": (
        lambda values: tm.sample_logits(values, top_p=0.9, seed=0),
        {
            "warp_per_draw": "scan_logits search_rows",
            "stored_buckets": f"scan_logits search_rows {BUCKETS}",
        },
    ),
}


@pytest.mark.parametrize("kind", KERNELS)
def test_a_forced_route_launches_its_own_kernels(gpu, kind):
    call, routes = KERNELS[kind]
    values = inputs.weights("zipf", 2, 5000, torch.bfloat16).to(gpu.device)
    expected = gpu.on_cpu(call, values)
    for route, kernels in routes.items():
        with gpu.probe.forcing(route):
            assert launched(gpu, lambda: call(values)) == kernels.split(), route
            assert gpu.probe.offered() == sorted(routes)
            assert_same(call(values), expected, route)


@pytest.mark.parametrize("length", [18, 1000, 32_000, 128_256])
@pytest.mark.parametrize(
    "settings",
    [None, {}, {"top_k": 50}, {"top_p": 0.9}, {"top_k": 9000, "top_p": 0.9, "min_p": 0.1}],
    ids=str,
)
def test_one_draw_takes_at_most_two_launches(gpu, length, settings):
    values = inputs.weights("zipf", 1, length).to(gpu.device)

    def call():
        return (
            tm.multinomial(values, 1) if settings is None else tm.sample_logits(values, **settings)
        )

    assert 1 <= len(launched(gpu, call)) <= 2
