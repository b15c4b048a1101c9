"""The CPU's faster ways for short rows and for single draws give the bits of its general way."""

import math

import inputs
import pytest
import torch
from targets import assert_same, error_of

import torch_multinomial as tm

# Around four columns, a vector, a strand's depth, and each limit on the length in a batch.
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 18, 31, 32, 33, 48, 64, 65, 100, 256, 257, 640, 641, 1024]
ROWS = 35


def results(logits, tokens, seeds, **options):
    options["on_invalid"] = "mask"
    return (
        *tm.sample_logits(logits, num_samples=3, return_logprobs=True, seed=seeds, **options),
        tm.filtered_log_softmax(logits, **options),
        *tm.token_logprobs(logits, tokens, **options)[:3],
    )


def assert_equal_to_single_rows(logits, **options):
    rows, length = logits.shape
    arguments = logits, torch.randint(-1, length, (rows, 2)), torch.arange(rows)

    def of_row(value, row):
        return value[row : row + 1] if isinstance(value, torch.Tensor) else value

    alone = [
        results(
            *(of_row(argument, row) for argument in arguments),
            **{name: of_row(value, row) for name, value in options.items()},
        )
        for row in range(rows)
    ]
    assert_same(results(*arguments, **options), tuple(map(torch.cat, zip(*alone, strict=True))))


@pytest.mark.parametrize("case", range(120))
def test_a_batch_equals_its_rows_alone(case):
    logits, settings = inputs.filtered_logits(case, 32 + case % 5, LENGTHS)
    allowed = torch.rand(logits.shape) < 0.7
    masks = [None, allowed, inputs.packed(allowed), allowed[:1, :9].expand(len(logits), -1)]
    assert_equal_to_single_rows(logits, mask=masks[case % 7 % 4], **settings)


@pytest.mark.parametrize("ties", ["keep", "first"])
@pytest.mark.parametrize("length", [2, 5, 18, 100])
@pytest.mark.parametrize("kind", ["peaked", "ties", "equal", "lowest"])
def test_rows_of_a_batch_have_their_own_settings(kind, length, ties):
    def choice(*values):
        return torch.tensor(values, dtype=torch.float64)[torch.randint(len(values), (ROWS,))]

    assert_equal_to_single_rows(
        inputs.logits(kind, ROWS, length),
        temperature=choice(1, 1, 0.5, 2, 0, 1e-30, 1e30, -1),
        top_k=choice(0, 0, 1, 3, 50).long(),
        # Sums in float cannot place the shares next to a tie's boundary, or next to 1.
        top_p=choice(1, 0.9, 0, 0.5, 0.5 + 1e-12, 1 - 1e-9),
        min_p=choice(0, 0, 0.1, 1),
        ties=ties,
    )


@pytest.mark.parametrize("length", [63, 64, 257])
def test_unfiltered_rows_of_a_batch_have_their_own_temperatures(length):
    temperature = torch.tensor([1, 0.5, 2, 1e-30, 1e30], dtype=torch.float64).repeat(ROWS // 5)
    assert_equal_to_single_rows(inputs.logits("peaked", ROWS, length), temperature=temperature)


@pytest.mark.parametrize("top_p", [0.5 - 1e-12, 0.5, 0.5 + 1e-12, 1 - 1e-9, 1 - 1e-15])
def test_shares_that_float_sums_cannot_place(top_p):
    logits = torch.tensor([0, -1, -1, -24, -25, -30, -40, -45]) * math.log(2)
    assert_equal_to_single_rows(logits[torch.rand(ROWS, 8).argsort()], top_p=top_p)


@pytest.mark.parametrize("settings", [{}, {"temperature": 0}, {"top_p": 0.9}, {"top_k": 2}])
@pytest.mark.parametrize("bad", [math.nan, math.inf, "empty"])
def test_an_invalid_row_spoils_no_other(bad, settings):
    logits = inputs.logits("peaked", ROWS, 6)
    for row in (11, 20):
        logits[row, slice(None) if bad == "empty" else 4] = -math.inf if bad == "empty" else bad
    assert_equal_to_single_rows(logits, **settings)
    assert "row 11" in error_of(tm.sample_logits, logits, **settings)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("length", [3, 7, 8, 9, 18, 100])
def test_layouts_of_a_batch(length, dtype):
    logits = inputs.logits("peaked", 60, length, dtype)
    others = torch.randint(length, (60,)), 5
    expected = results(logits, *others)
    for name, layout in inputs.layouts(logits):
        assert_same(results(layout, *others), expected, name)
    # Three runs of rows, with a gap after each.
    padded = logits.new_full((3, 21, length), math.nan)
    padded[:, :-1] = logits.view(3, 20, -1)
    sliced = results(padded[:, :-1], others[0].view(3, 20), 5)
    assert_same(tuple(result.flatten(0, 1) for result in sliced), expected)


@pytest.mark.parametrize("top", [0.0, 1e4, 1e7])
def test_rough_sums_change_no_token(top):
    """Two tiles whose rough sums err in opposite ways, as far as they can.

    Without a margin, about ten of these draws would fall in the wrong tile.
    """
    octaves = torch.full((5, 1024), -math.inf)
    octaves[0], octaves[1] = -0.35, -0.05
    octaves[:2, 0] = 0
    logits = (octaves.flatten() * math.log(2) + top).expand(150_000 if top == 0 else 5000, -1)
    # Log-probabilities need exact sums.
    exact, _ = tm.sample_logits(logits, num_samples=2, return_logprobs=True, seed=1)
    assert_same(tm.sample_logits(logits, num_samples=2, seed=1), exact)


@pytest.mark.parametrize("settings", [{}, {"min_p": 0.01}])
@pytest.mark.parametrize("tiles", [1025, 2500])
def test_rough_sums_change_no_token_of_a_row_of_three_levels(tiles, settings):
    """In each 1,024 tiles, the rough sums of the two halves err in opposite ways.

    About one draw in ten is in doubt, and without a margin some of those would be wrong.
    """
    octaves = torch.where(torch.arange(tiles) % 1024 < 512, -0.35, -0.05)[:, None].repeat(1, 1024)
    octaves[:, 0] = 0
    logits = (octaves.flatten() * math.log(2)).expand(400, -1)
    exact, _ = tm.sample_logits(logits, num_samples=2, return_logprobs=True, seed=1, **settings)
    assert_same(tm.sample_logits(logits, num_samples=2, seed=1, **settings), exact)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("temperature", [1, 0.01, 50])
@pytest.mark.parametrize("has_mask", [False, True])
def test_rough_sums_of_tiles_that_rise_and_fall(has_mask, temperature, dtype):
    """A run of tiles shares the first one's scale, until a tile lies 32 octaves above it."""
    rows, length = 400, 9 * 1024 + 77
    octaves = torch.tensor([0, 0, 0, -1, -20, -31, -33, -126, -129, -300, -1e9, -math.inf])
    heights = octaves[torch.randint(len(octaves), (rows, 10))]
    heights[:, 8] = 0
    heights = heights.repeat_interleave(1024, -1)[:, :length] * math.log(2)
    logits = ((heights + torch.randn(rows, length)) * temperature).to(dtype)
    mask = torch.rand(rows, length) < 0.5 if has_mask else None
    options = {"temperature": temperature, "mask": mask, "seed": 2}
    exact, _ = tm.sample_logits(logits, return_logprobs=True, **options)
    assert_same(tm.sample_logits(logits, **options), exact)


@pytest.mark.parametrize("column", [0, 1024, 5000, 9000])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_rough_sums_miss_no_invalid_logit(bad, column):
    logits = inputs.logits("peaked", 3, 9001)
    logits[1, column] = bad
    assert "row 1" in error_of(tm.sample_logits, logits)


@pytest.mark.parametrize("case", range(40))
def test_rough_sums_under_filters(case):
    logits, settings = inputs.filtered_logits(case, 20, (2049, 9000, 40_000))
    exact, _ = tm.sample_logits(logits, return_logprobs=True, seed=case, **settings)
    assert_same(tm.sample_logits(logits, seed=case, **settings), exact)
