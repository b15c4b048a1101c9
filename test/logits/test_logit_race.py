"""sample_logits with method="race", and without replacement."""

import inputs
import oracle
import pytest
import torch
from expecttest import assert_expected_inline
from goodness_of_fit import assert_follows
from targets import assert_same, error_of

import torch_multinomial as tm


def distinct(logits, count, **options):
    return tm.sample_logits(logits, num_samples=count, replacement=False, **{"seed": 3} | options)


@pytest.mark.parametrize("case", range(60))
def test_random_race_against_oracle(target, case):
    logits, settings = inputs.filtered_logits(case, lengths=(1, 5, 700, 2500, 9000))
    count = [1, 2, 7, 450][case % 4]
    tokens, logprobs = distinct(
        logits.to(target.device), count, on_shortfall="pad", return_logprobs=True, **settings
    )
    for row in range(2):
        expected = oracle.gumbel_race(logits[row], count, oracle.stream(3, 0, row), **settings)
        assert tokens[row].tolist() == expected + [-1] * (count - len(expected))
    whole = target.on_cpu(tm.filtered_log_softmax, logits, **settings)
    assert_same(
        logprobs,
        whole.gather(1, tokens.cpu().clamp(min=0)).masked_fill(tokens.cpu() < 0, torch.nan),
    )
    assert_same(
        tm.sample_logits(logits.to(target.device), method="race", seed=3, **settings), tokens[:, 0]
    )


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.6, "top_p": 0.9}], ids=str)
def test_distribution_of_one_draw(device, settings):
    logits = inputs.logits("peaked", 1, 40) / 3
    tokens = tm.sample_logits(
        logits.to(device).expand(800_000, -1), method="race", seed=1, **settings
    )
    assert_follows(tokens, oracle.logit_distribution(logits[0], **settings))


def test_distribution_of_successive_draws(device):
    logits = torch.tensor([0.0, 1, -0.5, 0.3])
    distribution = oracle.ordered_distribution(logits.double().exp().tolist(), 2)
    pairs = distinct(logits.to(device).expand(800_000, -1), 2)
    outcomes = [float(distribution.get(divmod(code, 4), 0)) for code in range(16)]
    assert_follows(pairs[:, 0] * 4 + pairs[:, 1], outcomes)


@pytest.mark.parametrize(
    ("values", "temperature", "dtype"),
    [
        ([torch.finfo().max, 0, 5, 10], 3.0, torch.float32),
        ([torch.finfo().min] * 4, 1.0, torch.float32),
        ([1.7e308, -1.7e308, 1e308, 0], 1.7e308, torch.float64),
        ([1e300, 1e300, 0, 1e-322, -2e-322], 1e-322, torch.float64),
        ([0, -1e-40, -3e-40, -1], 1e-40, torch.float32),
    ],
)
def test_extreme_logits_keep_their_noise(target, values, temperature, dtype):
    logits = target.tensor(values, dtype).expand(40, -1)
    orders = distinct(logits, len(values), temperature=temperature).tolist()
    for row, order in enumerate(orders):
        assert order == oracle.gumbel_race(
            logits[0], len(values), oracle.stream(3, 0, row), temperature=temperature
        )
    assert len(set(map(tuple, orders))) > 2


def test_tokens_far_below_the_best_still_come_in_order(target):
    assert distinct(target.tensor([-900, 0, -2700, -1800]), 3).tolist() == [1, 0, 3]
    rising = torch.arange(20_000.0, device=target.device) * 50
    assert distinct(rising, 3).tolist() == [19_999, 19_998, 19_997]


def test_small_noise_seldom_changes_the_token(real_logits):
    logits = real_logits.repeat(40, 1)
    noisy = logits + 0.01 * torch.randn_like(logits)
    changed = {
        method: (
            tm.sample_logits(logits, method=method, seed=0)
            != tm.sample_logits(noisy, method=method, seed=0)
        ).sum()
        for method in ("cdf", "race")
    }
    assert 3 * changed["race"] < changed["cdf"]


def test_shortfall_and_bad_rows(target):
    logits = target.tensor(
        [[0, 5, 1, 2], [0, -torch.inf, 9, -torch.inf], [-torch.inf] * 4, [0, torch.nan, 0, 0]]
    )

    def drawn(**options):
        return distinct(logits, 3, on_invalid="mask", **options).tolist()

    full, short, empty, bad = drawn(on_shortfall="pad")
    assert (short, empty, bad) == ([2, 0, -1], [-1] * 3, [-1] * 3)
    assert drawn() == [full, bad, bad, bad]
    assert drawn(on_shortfall="fill") == [full, [2, 0, 1], bad, bad]
    assert drawn(on_shortfall="pad", temperature=0)[0] == [1, -1, -1]
    assert distinct(logits[2], 5, on_shortfall="pad", on_invalid="raise").tolist() == [-1] * 5
    messages = [
        error_of(distinct, logits, 3, on_invalid="raise"),
        error_of(distinct, logits, 2, temperature=0, on_invalid="raise"),
        error_of(distinct, logits, 3, on_shortfall="fill", on_invalid="raise"),
        error_of(distinct, logits, 3, on_shortfall="pad", on_invalid="raise"),
        error_of(distinct, logits, 5),
        error_of(tm.sample_logits, logits, method="race", num_samples=2),
        error_of(tm.sample_logits, logits, method="gumbel"),
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: invalid logits (with replacement=False, too few tokens are kept): row 1 has 2 token(s) for 3 samples; on_shortfall="pad" or "fill" accepts such rows
RuntimeError: invalid logits (with replacement=False, too few tokens are kept): row 0 has 1 token(s) for 2 samples; on_shortfall="pad" or "fill" accepts such rows
RuntimeError: invalid logits (every logit is -inf): row 2 has no token to draw. Leave each row a finite logit that its mask allows
RuntimeError: invalid logits (a logit is NaN or +inf): row 3, index 1 holds nan. Only -inf removes a token, so look for an overflow where the logits are made
RuntimeError: cannot draw num_samples=5 distinct tokens from a vocabulary of 4; draw fewer, or pass on_shortfall="pad"
RuntimeError: method="race" draws distinct tokens, but got num_samples=2 with replacement; pass replacement=False or method="cdf"
RuntimeError: method must be "cdf" or "race", but got "gumbel\"""",
    )


def test_stream_is_pinned(target):
    logits = (torch.arange(6000).view(3, 2000) ** 2 % 1009 / 128).to(target.device)
    assert_expected_inline(
        str(distinct(logits, 3, temperature=0.8).tolist()),
        """[[670, 1528, 339], [771, 1069, 619], [1387, 1931, 903]]""",
    )
