import os

import pytest
import torch
from targets import TARGETS, Target


def pytest_addoption(parser):
    parser.addoption(
        "--require-cuda",
        action="store_true",
        help="fail, instead of skipping, where a test needs a GPU and there is none",
    )
    parser.addoption("--slow", action="store_true", help="also run the slow tests, as CI does")
    parser.addoption("--huge", action="store_true", help="also run tests with a row of 4.3 GB")
    parser.addoption("--kernel-runner", help="a command that runs another build of the CPU kernels")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks each test with the CUDA kernels that it runs, so that -m can select them."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        names = {parameters.get(fixture) for fixture in ("target", "gpu", "device")}
        for name in ("cuda", "emulated"):
            if name in names or name in item.fixturenames:
                item.add_marker(name)


def pytest_runtest_setup(item):
    for name in ("slow", "huge"):
        if item.get_closest_marker(name) and not item.config.getoption(f"--{name}"):
            pytest.skip(f"needs --{name}")


def enter(request, name):
    if name == "cuda" and not torch.cuda.is_available():
        if request.config.getoption("--require-cuda"):
            pytest.fail("--require-cuda was given, but there is no GPU")
        pytest.skip("needs a GPU")
    with Target(name) as target:
        yield target


@pytest.fixture(params=TARGETS)
def target(request):
    """Every set of kernels: the CPU's, the CUDA ones under the emulator, and those on a GPU."""
    yield from enter(request, request.param)


@pytest.fixture(params=["emulated", "cuda"])
def gpu(request):
    """The CUDA kernels, emulated and real."""
    yield from enter(request, request.param)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Real devices, for tests that are too large to emulate or are about torch's side."""
    for target in enter(request, request.param):
        yield target.device


@pytest.fixture
def cuda(request):
    for target in enter(request, "cuda"):
        yield target.device


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def validating(monkeypatch):
    """torch.compile turns the distributions' default checks off for the whole process."""
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def real_logits(language_model):
    model, tokenizer = language_model
    with torch.no_grad():
        text = tokenizer("The capital of France is a city that, in 1900,", return_tensors="pt")
        return model(**text).logits[0]


@pytest.fixture(scope="session")
def pretrained():
    def load(kind, name):
        try:
            return kind.from_pretrained(name)
        except OSError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(f"cannot download {name}: {error}")

    return load


@pytest.fixture(scope="session")
def language_model(pretrained):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    return pretrained(AutoModelForCausalLM, name).eval(), pretrained(AutoTokenizer, name)
