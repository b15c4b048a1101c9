"""Another thread writes the input during a call. See Note [Other writers]."""

import subprocess
import threading

import pytest
import torch
from meddled_calls import CALLS
from targets import TEST_DIR, output_of

import torch_multinomial as tm


@pytest.fixture(scope="module")
def meddler(tmp_path_factory):
    library = tmp_path_factory.mktemp("meddler") / "meddler.so"
    source = TEST_DIR / "core/meddler.cpp"
    subprocess.run(["c++", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    return library


# The length is of whole pages, and the CPU's is enough for a race to mark its tiles anew.
@pytest.mark.parametrize(
    ("name", "length"),
    [("cpu", 81_920), pytest.param("emulated", 5120, marks=pytest.mark.emulated)],
)
def test_input_that_changes_between_passes(meddler, name, length):
    served = output_of(TEST_DIR / "core/meddled_calls.py", meddler, name, length, *CALLS)
    assert int(served) > 5 * len(CALLS)


def test_a_writer_of_valid_weights_gets_indices_and_no_error():
    weights = torch.rand(300_000) + 0.1
    is_done = threading.Event()

    def write():
        while not is_done.is_set():
            weights.mul_(1024).div_(1024)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(40):
            for indices in (
                tm.multinomial(weights, 4),
                tm.multinomial(weights, 1000, True),
                tm.alias_setup(weights)[0],
            ):
                assert indices.min() >= 0 and indices.max() < len(weights)
    finally:
        is_done.set()
        writer.join()
