import copy
import io
import pickle
from fractions import Fraction

import inputs
import numpy as np
import oracle
import pytest
import torch
from expecttest import assert_expected_inline
from goodness_of_fit import assert_follows
from targets import DTYPES, TEST_DIR, assert_same, error_of

import torch_multinomial as tm


def assert_table_is_exact(weights, J, q):
    """The documented bound, on the distribution that the table implies, in rational arithmetic."""
    weights = [Fraction(weight) for weight in weights.tolist()]
    masses = oracle.alias_masses(q, J)
    quanta = oracle.alias_capacity(len(weights)) * len(weights)
    per_weight = quanta / sum(weights)
    lifted = sum(0 < weight * per_weight < 1 for weight in weights)
    heaviest = weights.index(max(weights))
    assert sum(masses) == quanta
    for index, (weight, mass) in enumerate(zip(weights, masses, strict=True)):
        assert (mass > 0) == (weight > 0)
        error = mass - weight * per_weight
        assert -1 - lifted * (index == heaviest) <= error <= 1, index


@pytest.mark.parametrize(
    "weights",
    [
        [0.9, 0.05, 0.05],
        [0.05, 0.05, 0.9],
        [1, 2, 7],
        [0, 1, 0, 3, -0.0],
        [5],
        [1, 1, 1],
        [1, 2, 3],
        [1.7e308, 1.7e308, 1e308],
        [5e-324, 0, 1.5e-323],
        [1e308, 5e-324, 5e-324, 1],
        [1e-30] * 2000 + [1],
    ],
    ids=lambda weights: str(weights[:4]),
)
def test_implied_distribution_of_known_traps(target, weights):
    weights = target.tensor(weights, torch.float64)
    assert_table_is_exact(weights, *tm.alias_setup(weights))


@pytest.mark.parametrize("kind", inputs.KINDS)
@pytest.mark.parametrize(("length", "dtype"), list(zip([13, 200, 1025, 4000], DTYPES, strict=True)))
def test_implied_distribution_and_equality_with_cpu(target, kind, length, dtype):
    weights = inputs.weights(kind, 2, length, dtype).to(target.device)
    for _ in target.routes(max_blocks=3):
        J, q = tm.alias_setup(weights)
    assert_same((J, q), target.on_cpu(tm.alias_setup, weights))
    for row in range(2):
        assert_table_is_exact(weights[row], J[row], q[row])


@pytest.mark.parametrize("kind", inputs.KINDS)
def test_long_table_is_the_same_at_any_thread_count(device, threads, kind):
    weights = inputs.weights(kind, 1, 1_500_000)[0]
    threads(1)
    J, q = tm.alias_setup(weights)
    samples = tm.alias_draw(q, J, 100_000, seed=1)
    for count in (2, 7):
        threads(count)
        table = tm.AliasTable(weights.to(device))
        assert_same((table.J, table.q, table.sample(100_000, seed=1)), (J, q, samples))


def test_draws_equal_oracle(target):
    J, q = tm.alias_setup(inputs.weights("zipf", 3, 777).to(target.device))
    expected = [
        oracle.alias_draw(q[row].tolist(), J[row].tolist(), 250, oracle.stream(9, 2, row))
        for row in range(3)
    ]
    assert tm.alias_draw(q, J, 250, seed=9, offset=2).tolist() == expected
    strided = q.t().contiguous().t(), J.repeat_interleave(2, 1)[:, ::2]
    assert tm.alias_draw(*strided, 250, seed=9, offset=2).tolist() == expected


@pytest.mark.parametrize("weights", [[0.9, 0.05, 0.05], [0.05, 0.05, 0.9], [1, 0, 2, 7]])
def test_draws_follow_the_weights(device, weights):
    assert_follows(tm.AliasTable(weights).to(device).sample(3_000_000, seed=0), weights)


def test_weights_as_users_have_them(target):
    counts = torch.tensor([[3, 0, 1, 100, 7], [1, 1, 2, 3, 5]], device=target.device)
    expected = tm.alias_setup(counts.double())
    forms = [counts, counts.to(torch.uint8), counts.int(), *(counts.to(dtype) for dtype in DTYPES)]
    forms += [layout for _, layout in inputs.layouts(counts.float())]
    array = counts.cpu().numpy()
    forms += [counts.tolist(), array, array[:, ::-1].copy()[:, ::-1], array.astype(">f8")]
    for form in forms:
        assert_same(tm.alias_setup(form), expected)


@pytest.mark.parametrize("bad", [[1, -1, 1], [1, np.inf, 1], [1, 1, np.nan], [0, 0, 0]])
def test_weights_get_the_messages_of_multinomial(target, bad):
    weights = target.tensor([[1, 1, 1], bad, [-1, 0, 0]])
    expected = error_of(tm.multinomial, weights, 1, on_invalid="raise")
    assert error_of(tm.alias_setup, weights, on_invalid="raise") == expected


def test_bad_tables(target):
    J, q = tm.alias_setup(target.tensor([1, 2, 7]))

    def error(q, J, count=1):
        return error_of(tm.alias_draw, q, J, count, on_invalid="raise")

    messages = [
        error(J, q),
        error(q[:2], J),
        error(q[:0], J[:0]),
        error(q, J, 0),
        error(q, target.tensor([2, 3, 2], torch.int64)),
        error(q, target.tensor([2, 2, -1], torch.int64)),
        error(target.tensor([0.5, np.nan, 1], torch.float64), J),
        error_of(tm.alias_setup, q.expand(1, 1, 3)),
        error_of(tm.alias_setup, q[:1].expand(2**30 + 1)),
        error_of(tm.alias_setup, q, on_invalid="mask"),
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: q must be float64, but got Long; alias_setup returns (J, q), and alias_draw takes (q, J)
RuntimeError: q and J must have the same shape, but got [2] and [3]
RuntimeError: a row needs at least one category, but the axis to sample from has size 0
RuntimeError: cannot sample n_sample <= 0 samples: num_samples must be at least 1, but is 0
RuntimeError: invalid alias table (an alias is out of range): row 0, index 1 holds 3, in a table of 3 categories. Build the table again with alias_setup
RuntimeError: invalid alias table (an alias is out of range): row 0, index 2 holds -1, in a table of 3 categories. Build the table again with alias_setup
RuntimeError: invalid alias table (an entry of q is outside [0, 1]): row 0, index 1 holds nan. Build the table again with alias_setup
RuntimeError: prob_dist must be 1 or 2 dim, but got shape [1, 1, 3]
RuntimeError: a row may have at most 1073741824 categories, but got 1073741825
RuntimeError: on_invalid must be "assert" or "raise", but got "mask\"""",
    )


def test_large_table_is_checked_where_it_is_drawn(target):
    J, q = tm.alias_setup(target.tensor([1.0] * 5000))
    J[4321] = 2**40
    message = error_of(tm.alias_draw, q, J, 50_000, seed=0, on_invalid="raise")
    assert "row 0, index 4321 holds 1099511627776, in a table of 5000 categories" in message


def test_sample_shapes(device):
    single = tm.AliasTable(torch.rand(5, device=device))
    batch = tm.AliasTable(torch.rand(3, 5, device=device))
    for shape, sizes in [
        (4, (4,)),
        (np.int64(4), (4,)),
        ((2, 6), (2, 6)),
        ((), ()),
        ([0, 2], (0, 2)),
    ]:
        assert single.sample(shape).shape == sizes
        assert batch(shape).shape == (3, *sizes)
    assert_same(batch.sample((2, 6), seed=1).flatten(1), batch.sample(12, seed=1))
    assert "must not be negative" in error_of(single.sample, (-2, -3))


def test_table_survives_what_happens_to_a_model(device):
    table = tm.AliasTable(inputs.weights("softmax", 2, 300))
    expected = table.sample(500, seed=3)
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), table).half().to(device, torch.bfloat16)
    saved = io.BytesIO()
    torch.save(model.state_dict(), saved)
    saved.seek(0)
    fresh = torch.nn.Sequential(torch.nn.Linear(2, 2), tm.AliasTable(torch.ones(2, 300)))
    fresh.load_state_dict(torch.load(saved, weights_only=True))
    for other in (model, pickle.loads(pickle.dumps(model)), copy.deepcopy(model), fresh):
        assert_same(other[1].sample(500, seed=3), expected)
    assert model[1].sample(1).device.type == device.type


def test_bad_state_is_refused_before_anything_is_copied():
    table = tm.AliasTable([1, 2, 7])
    before = copy.deepcopy(table.state_dict())
    other = tm.AliasTable([7, 2, 1]).state_dict()
    messages = [
        error_of(table.load_state_dict, other | change)
        for change in (
            {"format_version": torch.tensor(2)},
            {"format_version": None},
            {"J": torch.tensor([0, 3, 0])},
            {"J": torch.tensor([0, 0])},
            {"q_bits": other["q_bits"].half()},
        )
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
RuntimeError: this AliasTable has format version 2, but this release reads versions up to 1; upgrade torch_multinomial
RuntimeError: this is not a saved AliasTable: its format_version is None
RuntimeError: invalid alias table: index [1] holds alias 3 and q 0.6000000000000001, in a table of 3 categories
RuntimeError: q and J must have the same shape, but got [3] and [2]
RuntimeError: the saved AliasTable's q_bits must be int64, but is torch.float16""",
    )
    assert_same(table.state_dict(), before)
    table.format_version += 1
    assert "format version 2" in error_of(pickle.loads, pickle.dumps(table))


def pickled(state):
    table = tm.AliasTable([1, 2, 7])
    table._buffers.update(state)
    return pickle.loads(pickle.dumps(table))


@pytest.mark.parametrize(
    "load", [tm.AliasTable.from_state_dict, tm.AliasTable([1, 2, 7]).load_state_dict, pickled]
)
def test_state_is_checked_whole_by_every_route(load):
    good = tm.AliasTable([7, 2, 1]).state_dict()
    for change, cause in [
        ({"J": good["J"].numpy()}, "J must be a dense tensor, but is ndarray"),
        ({"format_version": 1}, "format_version must be a dense tensor, but is int"),
        ({"J": torch.tensor([0, 3, 0])}, "index [1] holds alias 3"),
        *[
            (dict.fromkeys(["J", "q_bits"], torch.zeros(shape).long()), f"has shape {shape}")
            for shape in ([], [1, 1, 3], [0], [2, 0])
        ],
    ]:
        assert cause in error_of(load, good | change)


def test_a_table_of_no_rows_loads():
    table = tm.AliasTable(torch.ones(0, 3))
    assert tm.AliasTable.from_state_dict(table.state_dict()).sample(2).shape == (0, 2)
    assert pickle.loads(pickle.dumps(table)).sample(2).shape == (0, 2)


def test_tables_saved_in_format_1_still_open():
    """Never regenerate these files: they stand for what users have stored."""
    state = torch.load(TEST_DIR / "fixtures/alias_table_v1.pt", weights_only=True)
    pickled = torch.load(TEST_DIR / "fixtures/alias_module_v1.pt", weights_only=False)
    loaded = tm.AliasTable(torch.ones(2, 5))
    loaded.load_state_dict(state)
    for table in (loaded, tm.AliasTable.from_state_dict(state), pickled):
        for row, weights in enumerate([[1, 2, 7, 0, 3], [5, 0, 0, 1, 1]]):
            assert_table_is_exact(torch.tensor(weights), table.J[row], table.q[row])
        assert_expected_inline(
            str(table.sample(8, seed=1).tolist()),
            """[[4, 2, 1, 4, 2, 4, 1, 1], [3, 4, 0, 4, 3, 3, 4, 4]]""",
        )
