"""multinomial_counts and Multinomial."""

import math

import inputs
import numpy as np
import pytest
import torch
from goodness_of_fit import assert_follows
from scipy import stats
from targets import DTYPES, assert_same, error_of
from torch import distributions

import torch_multinomial as tm


def many(weights, total, rows, device):
    weights = torch.as_tensor(weights, dtype=torch.float64).to(device)
    return tm.multinomial_counts(weights.expand(rows, -1), total, seed=1).cpu()


def assert_binomial(counts, trials, share, bias=0.03):
    """Compares about 40 ranges of counts, the far tails among them, with the exact distribution."""
    exact = stats.binom(trials, share)
    tails = np.logspace(-4, -2, 5)
    deviations = stats.norm.ppf([*tails, *np.linspace(0.03, 0.97, 30), *(1 - tails)])
    cuts = np.unique(np.floor(exact.mean() + deviations * max(1, exact.std())).clip(0, trials - 1))
    ranges = torch.bucketize(counts.contiguous(), torch.from_numpy(cuts).long())
    assert_follows(ranges, np.diff([0, *exact.cdf(cuts), 1]), bias)


@pytest.mark.parametrize(
    ("trials", "share"),
    [
        (1, 0.3),
        (5, 0.5),
        # A mean of 10 is where rejection takes over from inversion.
        (19, 0.5),
        (20, 0.5),
        (21, 0.5),
        (1000, 0.00999),
        (1000, 0.01001),
        (1000, 0.99001),
        (1000, 0.98999),
        (300, 0.2),
        (10**7, 0.4),
        (2**40, 0.5),
        (2**40, 2.0**-41),
        (2**40, 9.9 * 2.0**-40),
        (2**40, 10.1 * 2.0**-40),
        (2**40, 1e-6),
    ],
)
def test_distribution_of_one_category(device, trials, share):
    assert_binomial(many([share, 1 - share], trials, 2_000_000, device)[:, 0], trials, share)


@pytest.mark.parametrize(
    ("length", "total", "rows", "bias"),
    [(20, 30, 400_000, 0.05), (50, 10**4, 100_000, 0.1), (1025, 300, 20_000, 0.25)],
)
def test_distribution_of_sums_of_categories(device, length, total, rows, bias):
    weights = inputs.weights("zipf", 1, length, torch.float64)[0]
    weights[-1] = weights.max()
    counts = many(weights, total, rows, device)
    indices = torch.arange(length)
    for chosen in (indices == 3, indices == length - 1, indices % 3 == 0, indices < length // 2):
        share = (weights[chosen].sum() / weights.sum()).item()
        assert_binomial(
            counts[:, chosen].sum(1), total, share, 2 * bias if total * share < 1 else bias
        )


def test_distribution_of_every_count_in_three_levels(device):
    """With a tiny share for each category, they are as good as independent."""
    length = 2**20 + 5000
    counts = tm.multinomial_counts(torch.ones(length, device=device), 12 * length, seed=1).cpu()
    assert_binomial(counts, 12 * length, 1 / length, 0.04)


def test_distribution_of_a_share_below_the_rounding_of_its_neighbour(device):
    """1 + 2**-55 is 1 in double, so a share found by subtraction would be 0."""
    weights = [2.0**-55, 0, 1, 0]
    hits = many(weights, 2**40, 4_000_000, device)[:, 0].sum().item()
    exact = stats.poisson(4_000_000 * 2.0**-15)
    # A false alarm has a chance of 1e-6. Half or twice the share would mostly fail, as would none.
    assert exact.ppf(5e-7) <= hits <= exact.isf(5e-7)
    assert exact.mean() / 2 < exact.ppf(5e-7) and exact.isf(5e-7) < 2 * exact.mean()


@pytest.mark.parametrize("kind", ["softmax", "sparse", "wide"])
@pytest.mark.parametrize("length", [1, 2, 3, 20, 33, 700, 1024, 1025, 2500])
def test_adds_up_and_equals_the_cpu(target, length, kind):
    totals = target.tensor([0, 1, 7, 300, 10**5, 2**40], torch.int64)
    weights = inputs.weights(kind, 6, length, DTYPES[length % 4]).to(target.device)
    for route in target.routes(max_blocks=3):
        counts = tm.multinomial_counts(weights, totals, seed=5)
        assert_same(
            counts, target.on_cpu(tm.multinomial_counts, weights.double(), totals, seed=5), route
        )
    assert counts.dtype == torch.int64 and counts.min() >= 0
    assert_same(counts.sum(1), totals)
    assert (counts[weights == 0] == 0).all()


def test_many_short_rows_and_three_levels_equal_the_cpu(target):
    for shape in ((1500, 5), (1, 2**20 + 3)):
        weights = inputs.weights("softmax", *shape).to(target.device)
        expected = target.on_cpu(tm.multinomial_counts, weights, 50, seed=2)
        assert_same(tm.multinomial_counts(weights, 50, seed=2), expected)


@pytest.mark.parametrize("scale", [2.0**-1074, 2.0**1020])
@pytest.mark.parametrize("length", [9, 2100])
def test_the_scale_changes_nothing(target, length, scale):
    weights = inputs.weights("ties", 2, length, torch.float64).to(target.device)
    expected = tm.multinomial_counts(weights, 10**6, seed=1)
    assert_same(tm.multinomial_counts(weights * scale, 10**6, seed=1), expected)


@pytest.mark.parametrize("shape", [(3000, 20), (2, 300_000)])
def test_threads_and_the_batch_change_nothing(threads, shape):
    weights, seeds = inputs.weights("softmax", *shape), torch.arange(shape[0])
    threads(1)
    expected = tm.multinomial_counts(weights, 10**7, seed=1)
    threads(3)
    assert_same(tm.multinomial_counts(weights, np.int32(10**7), seed=1), expected)
    assert_same(
        tm.multinomial_counts(weights, 10**7, seed=seeds)[1],
        tm.multinomial_counts(weights[1], 10**7, seed=1),
    )


@pytest.mark.parametrize("length", [5, 2100])
def test_invalid_rows(target, length):
    weights = torch.ones(7, length, device=target.device)
    weights[1, -1], weights[2, 0], weights[3] = -1, math.nan, 0
    totals = target.tensor([9, 0, 9, 0, -1, 2**40 + 1, 9], torch.int64)
    counts = tm.multinomial_counts(weights, totals, on_invalid="mask")
    assert (counts[1:6] == -1).all() and counts[[0, 6]].sum(1).tolist() == [9, 9]
    messages = [
        error_of(tm.multinomial_counts, weights[[0, row]], totals[[0, row]], on_invalid="raise")
        for row in range(1, 6)
    ]
    expected = [f"row 1, index {length - 1} holds -1", "row 1, index 0 holds nan", "row 1 is 0"]
    expected += [f"total_count must lie in [0, 2**40]: row 1 has {one}" for one in (-1, 2**40 + 1)]
    assert all(part in message for part, message in zip(expected, messages, strict=True)), messages


def test_bad_arguments():
    weights = torch.ones(2, 3)
    for total in (-1, 2**40 + 1):
        for call in (tm.multinomial_counts, lambda probs, total: tm.Multinomial(total, probs)):
            assert f"total_count must lie in [0, 2**40], but got {total}" in error_of(
                call, weights, total
            )
    for arguments, part in [
        ((weights, 2.5), "total_count must be an integer, but got 2.5"),
        ((weights, 2**70), "total_count must fit in 64 bits"),
        ((weights, torch.ones(2)), "a tensor total_count must hold integers"),
        ((weights, torch.ones(3).long()), "one entry per row (shape [2])"),
        ((weights[0, 0], 1), "input must have a last axis"),
        ((weights.long(), 1), "but got Long"),
        ((weights[:, :0], 1), "at least one category"),
    ]:
        assert part in error_of(tm.multinomial_counts, *arguments)
    assert tm.multinomial_counts(weights[:0], 5).shape == (0, 3)


@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize("total", [1, 12])
@pytest.mark.parametrize("name", ["probs", "logits"])
def test_the_distribution_is_like_torchs(name, total, batch):
    given = {name: torch.rand(*batch, 4, dtype=torch.float64)}
    ours, theirs = tm.Multinomial(total, **given), distributions.Multinomial(total, **given)
    assert isinstance(ours, distributions.Multinomial)
    drawn = ours.sample((5,), seed=3)
    assert (drawn.shape, drawn.dtype) == (theirs.sample((5,)).shape, torch.float64)
    assert_same(drawn.long(), tm.multinomial_counts(ours.probs.expand(drawn.shape), total, seed=3))
    torch.testing.assert_close(ours.log_prob(drawn), theirs.log_prob(drawn))
    # torch takes one of the entropy's terms in float32.
    torch.testing.assert_close(ours.entropy(), theirs.entropy(), rtol=0, atol=1e-5)
    for attribute in ("mean", "variance", "probs", "logits"):
        torch.testing.assert_close(getattr(ours, attribute), getattr(theirs, attribute))
    wider = ours.expand((7, *batch))
    assert type(wider) is tm.Multinomial and wider.sample().shape == (7, *batch, 4)
    assert "ValueError" in error_of(ours.log_prob, drawn + 1)


def test_the_distribution_with_a_total_for_each_row(device):
    probs, totals = torch.rand(4, device=device), torch.tensor([0, 1, 9])
    ours = tm.Multinomial(totals, probs).expand((2, 3))
    drawn = ours.sample((5,))
    assert_same(drawn.sum(-1), totals.float().expand(5, 2, 3))
    assert ours.entropy()[0, 0] == 0
    for row in (1, 2):
        theirs = distributions.Multinomial(totals[row].item(), probs)
        torch.testing.assert_close(
            (ours.log_prob(drawn)[..., row], ours.entropy()[0, row], ours.variance[0, row]),
            (theirs.log_prob(drawn[..., row, :]), theirs.entropy(), theirs.variance),
        )
    assert "ValueError" in error_of(ours.log_prob, drawn.flip(-2))


@pytest.mark.parametrize("is_tensor", [False, True])
@pytest.mark.parametrize(
    ("dtype", "total", "expected"),
    [
        (torch.bfloat16, 256, torch.bfloat16),
        (torch.bfloat16, 1001, torch.float32),
        (torch.float16, 2049, torch.float32),
        (torch.float16, 2**24 + 1, torch.float64),
        (torch.float32, 2**24, torch.float32),
        (torch.float32, 10**9 + 7, torch.float64),
    ],
)
def test_the_distributions_counts_are_exact(device, dtype, total, expected, is_tensor):
    given = torch.tensor([1, total], device=device) if is_tensor else total
    ours = tm.Multinomial(given, torch.tensor([1, 2, 97], dtype=dtype, device=device))
    drawn = ours.sample((50,))
    assert drawn.dtype == expected and (drawn.long().sum(-1) == given).all()
    # A count that is drawn from rounded probabilities lies many deviations off at such totals.
    assert ours.log_prob(drawn).min() > -40


@pytest.mark.parametrize("shape", [(), (4,), (2, 3)])
def test_the_distribution_takes_a_seed_for_each_row(device, shape):
    probs, totals = torch.rand(3, 9, device=device), torch.tensor([10, 500, 70], device=device)
    seeds = torch.tensor([5, 5, 6], device=device)
    drawn = tm.Multinomial(totals, probs).sample(shape, seed=seeds, offset=totals)
    for row, (total, seed) in enumerate(zip(totals.tolist(), seeds.tolist(), strict=True)):
        alone = tm.Multinomial(total, probs[row]).sample(shape, seed=seed, offset=total)
        assert_same(drawn[..., row, :], alone)


def test_the_distribution_checks_a_tensor_of_totals():
    for totals, part in (([3, -1], "but got -1"), ([2**41], "2**40"), ([2.0], "hold integers")):
        assert part in error_of(tm.Multinomial, torch.tensor(totals), torch.ones(3))


def test_the_distribution_under_vmap_and_compile():
    def step(totals, logits):
        ours = tm.Multinomial(totals, logits=logits, validate_args=False)
        drawn = ours.sample(seed=1)
        return drawn.double(), ours.log_prob(drawn).double(), ours.entropy()

    given = torch.tensor([5, 10**9]), torch.randn(2, 3)
    torch.compiler.reset()
    assert_same(torch.compile(step, backend="aot_eager", fullgraph=True)(*given), step(*given))
    mapped = torch.vmap(step)(*(one[None] for one in given))
    assert_same(tuple(one[0] for one in mapped), step(*given))
