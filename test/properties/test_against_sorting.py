"""Generated rows, against the oracles that sort."""

import inputs
import numpy as np
import oracle
import pytest
import strategies
import torch
from hypothesis import given
from hypothesis import strategies as st
from targets import ROOT, assert_same, output_of

import torch_multinomial as tm

# The documented distance from the top-p boundary within which a token may fall on either side.
TOP_P_TOLERANCE = 1e-5
# The logarithm of min_p is rounded.
MIN_P_TOLERANCE = 1e-9
EXAMPLES = {"cpu": 900, "emulated": 250, "cuda": 250}


@st.composite
def filtered_rows(draw, long_ones):
    """The logits, the options of the call, and the logits as the oracle should see them."""
    length = draw(strategies.lengths(*long_ones))
    if draw(st.sampled_from([False, False, True])):
        row, options = draw(strategies.near_ties(length))
    else:
        row = draw(strategies.rows(length))
        options = draw(strategies.filters(row))
    seen = row.double()
    form = draw(st.sampled_from([None, None, "-inf", "bool", "packed"]))
    if form:
        allowed = draw(strategies.masks(length))
        is_one_for_all = form == "bool" and len(allowed) == 1
        whole = torch.nn.functional.pad(allowed, (0, length - len(allowed)), value=is_one_for_all)
        seen = seen.masked_fill(~whole, -torch.inf)
        if form == "-inf":
            row = seen.to(row.dtype)
        else:
            words = inputs.packed(whole)[: -(-len(allowed) // 32)]
            options["mask"] = allowed if form == "bool" else words
    return row, options, seen.numpy()


def kept_within_tolerance(seen, options):
    """The tokens that must be kept, and those that may be."""
    settings = {name: value for name, value in options.items() if name != "mask"}
    top_p, min_p = settings["top_p"], settings["min_p"]
    for side in (-1, 1):
        settings["top_p"] = top_p + side * TOP_P_TOLERANCE * (top_p < 1)
        settings["min_p"] = min_p * (1 - side * MIN_P_TOLERANCE * (min_p < 1))
        yield oracle.kept_tokens(seen, **settings)


def moved(options, device):
    return {
        name: value.to(device) if isinstance(value, torch.Tensor) else value
        for name, value in options.items()
    }


def all_results(row, **options):
    return (
        *tm.sample_logits(row, num_samples=3, return_logprobs=True, seed=1, **options),
        tm.sample_logits(row, method="race", seed=1, **options),
        *tm.token_logprobs(row, row.new_zeros(()).long(), top_n=2, **options),
    )


def test_filters_keep_what_sorting_keeps(target):
    @strategies.seeded(EXAMPLES[target.name])
    @given(filtered_rows([9000, 40_000] if target.name == "cpu" else [6000]))
    def check(case):
        row, options, seen = case
        least, most = kept_within_tolerance(seen, options)
        # Unlike a log-probability, this also shows a kept token that is very unlikely.
        nothing = torch.zeros(0, dtype=torch.int64)
        best = target.on_cpu(tm.token_logprobs, row, nothing, top_n=len(row), **options)
        kept = np.bincount(best.top_tokens + 1, minlength=len(row) + 1)[1:] > 0
        assert (least <= kept).all() and (kept <= most).all(), (least.sum(), kept.sum(), most.sum())
        exponents = oracle.exponents(seen, options["temperature"] or 1)[kept]
        with np.errstate(over="ignore"):
            exponents = exponents.astype(np.float64)
            exact = (exponents - np.log(np.exp(exponents).sum())).astype(np.float32)
        own = row.to(target.device), moved(options, target.device)
        logprobs = tm.filtered_log_softmax(own[0], **own[1]).cpu()
        np.testing.assert_allclose(logprobs[kept], exact, rtol=1e-6, atol=2e-6)
        assert (logprobs[~kept] == -torch.inf).all()
        results = all_results(own[0], **own[1])
        assert kept[results[0].cpu()].all() and kept[results[2].item()]
        assert_same(results[1], logprobs[results[0].cpu()])
        if target.name != "cpu":
            assert_same(logprobs, target.on_cpu(tm.filtered_log_softmax, row, **options))
            assert_same(results, target.on_cpu(all_results, row, **options))

    check()


def test_race_orders_as_sorting_does(target):
    @strategies.seeded(EXAMPLES[target.name] // 3)
    @given(
        strategies.lengths(6000).flatmap(strategies.rows), st.sampled_from([2, 9, 256, 257, 5000])
    )
    def check(row, count):
        weights, count = row.abs()[None], min(count, len(row))
        weights[0, 0] += (weights == 0).all()
        samples = tm.multinomial(weights.to(target.device), count, seed=3, on_shortfall="fill")
        assert samples.tolist() == oracle.multinomial(weights, count, False, 3) or len(row) == 1

    check()


@pytest.mark.parametrize(("capability", "name"), [("default", "portable"), ("avx2", "avx2")])
@pytest.mark.slow
def test_on_a_lower_instruction_set(capability, name):
    if capability == "avx2" and tm.build_config()["cpu kernels"] != "avx512":
        pytest.skip("AVX2 is not below this processor's own instruction set")
    options = ["-q", "-m", "not emulated and not cuda", "-k", "not lower", __file__]
    script = (
        f"import pytest, torch_multinomial as tm; assert tm.build_config()['cpu kernels'] == {name!r}; "
        f"raise SystemExit(pytest.main({options!r}))"
    )
    output = output_of("-c", script, cwd=ROOT, timeout=None, ATEN_CPU_CAPABILITY=capability)
    assert "2 passed" in output
