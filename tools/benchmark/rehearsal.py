"""Stand-ins for torch.cuda that check each call's name and arguments, and need no GPU."""

import contextlib
from collections.abc import Iterator
from unittest import mock

import torch

RESULTS = {
    "get_device_name": "no GPU: a rehearsal",
    "memory_allocated": 0,
    "max_memory_allocated": 0,
}
OTHERS = ["CUDAGraph", "empty_cache", "graph", "reset_peak_memory_stats"]


@contextlib.contextmanager
def stand_in_for_cuda() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in [*RESULTS, *OTHERS]:
            stand_in = stack.enter_context(mock.patch.object(torch.cuda, name, autospec=True))
            if name in RESULTS:
                stand_in.return_value = RESULTS[name]
        yield
