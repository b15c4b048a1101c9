import collections
import copy
import fractions
import io
import itertools
import json
import pickle

import inputs
import numpy as np
import pytest
import torch
from expecttest import assert_expected_inline
from goodness_of_fit import assert_follows
from targets import TEST_DIR, error_of, peak_bytes, torchrun
from torch.utils.data import DataLoader, DistributedSampler

import torch_multinomial as tm
from torch_multinomial import WeightedRandomSampler

WEIGHTS = inputs.weights("zipf", 1, 200)[0]

pytestmark = pytest.mark.filterwarnings("ignore:.*set_vital")


def passes(sampler, count):
    return [list(sampler) for _ in range(count)]


@pytest.mark.parametrize(("count", "replacement"), [(150, False), (150, True), (140_000, True)])
def test_a_pass_is_multinomial_at_that_offset(device, count, replacement):
    sampler = WeightedRandomSampler(WEIGHTS.to(device), count, replacement, seed=3)
    expected = [
        tm.multinomial(WEIGHTS, count, replacement, seed=3, offset=e).tolist() for e in range(3)
    ]
    assert passes(sampler, 2) == expected[:2]
    sampler.set_epoch(1)
    assert passes(sampler, 2) == expected[1:]
    assert len(sampler) == count


def test_weights_as_users_have_them():
    counts = [3, 0, 1, 2**30 + 1, 2**30]
    expected = list(WeightedRandomSampler(counts, 50, seed=0))
    array = np.array(counts)
    for form in (
        tuple(counts),
        array,
        array.astype(np.uint32),
        array[::-1].copy()[::-1],
        torch.tensor(counts),
        array.astype(object),
        array.astype(np.longdouble),
        array.astype(np.ulonglong),
        np.array([(0, count) for count in counts], "i1,f8")["f1"],
        collections.deque(counts),
        [torch.tensor(count) for count in counts],
        [fractions.Fraction(count) for count in counts],
    ):
        assert list(WeightedRandomSampler(form, np.int64(50), seed=np.int32(0))) == expected
    assert_follows(
        torch.tensor(list(WeightedRandomSampler([1e-60, 0, 3e-60], 600_000))), [1, 0, 3], 0.05
    )


def test_eight_bit_floats_are_taken_as_torchs_sampler_takes_them():
    weights = torch.tensor([1.0, 0, 4]).to(torch.float8_e5m2)
    assert list(WeightedRandomSampler(weights, 50, seed=0)) == list(
        WeightedRandomSampler([1, 0, 4], 50, seed=0)
    )


# The first is drawn in chunks from a copy, and the second at once.
@pytest.mark.parametrize("length", [2, 100_000])
def test_a_pass_keeps_its_weights(length):
    weights = torch.zeros(length)
    weights[0] = 1
    sampler = WeightedRandomSampler(weights, 100_000)
    indices = iter(sampler)
    assert next(indices) == 0
    weights.copy_(weights.flip(0))
    assert set(indices) == {0}
    assert set(sampler) == {length - 1}


def test_a_pass_over_half_as_many_as_there_are_weights_copies_none():
    weights = torch.rand(4 * 10**7)
    sampler = WeightedRandomSampler(weights, len(weights) // 2)
    # The indices and the table of buckets each take as much as the weights, and a copy would too.
    assert peak_bytes(lambda: next(iter(sampler))) < 2.25 * weights.nbytes


class Subclass(WeightedRandomSampler):
    pass


@pytest.mark.parametrize("kind", [WeightedRandomSampler, Subclass])
@pytest.mark.parametrize("num_replicas", [1, 2])
def test_one_that_shards_counts_as_a_distributed_sampler(kind, num_replicas):
    sampler = kind(WEIGHTS, 50, seed=0, rank=0, num_replicas=num_replicas)
    copies = [copy.copy(sampler), copy.deepcopy(sampler)]
    copies += [pickle.loads(pickle.dumps(sampler, protocol)) for protocol in (0, 2, 5)]
    for one in [sampler, *copies]:
        assert type(one) is kind
        assert isinstance(one, torch.utils.data.WeightedRandomSampler)
        assert isinstance(one, DistributedSampler) == (num_replicas > 1)
    assert list(copies[-1]) == list(sampler)


def test_a_loaded_position_lasts_until_a_pass_begins():
    epochs = passes(WeightedRandomSampler(WEIGHTS, 50, seed=0), 4)
    sampler = WeightedRandomSampler(WEIGHTS, 50, seed=0)
    sampler.set_epoch(3)
    indices = iter(sampler)
    next(indices)
    state = sampler.state_dict()
    sampler.load_state_dict(state)
    sampler.set_epoch(0)
    sampler.set_epoch(3)
    assert list(sampler) == epochs[3][1:]
    sampler.load_state_dict(state)
    sampler.set_epoch(0)
    assert list(sampler) == epochs[0]
    sampler.set_epoch(3)
    assert list(sampler) == epochs[3]
    # An iterator takes a state too, in mid-pass or after its end.
    for _ in range(3):
        indices.load_state_dict(state)
        assert list(indices) == epochs[3][1:]


@pytest.mark.parametrize(
    ("name", "value"),
    [("position", 14.0), ("epoch", "x"), ("pass_seed", 2**70), ("pass_seed", None), ("seed", 0.5)],
)
def test_a_bad_field_is_refused_by_name(name, value):
    sampler = WeightedRandomSampler(WEIGHTS, 50, seed=0)
    next(iter(sampler))
    state = sampler.state_dict()
    for load in (sampler.load_state_dict, iter(sampler).load_state_dict):
        assert f"the state's {name} " in error_of(load, state | {name: value})
    assert sampler.state_dict() == state


def test_without_a_seed_it_follows_the_generator():
    sampler = WeightedRandomSampler(WEIGHTS, 50)
    torch.manual_seed(1)
    first, second = passes(sampler, 2)
    assert first != second
    torch.manual_seed(1)
    assert list(sampler) == first
    own = WeightedRandomSampler(WEIGHTS, 50, generator=torch.Generator().manual_seed(1))
    assert passes(own, 2) == [first, second]


def test_abandoned_pass_is_not_continued():
    sampler = WeightedRandomSampler(WEIGHTS, 50, seed=0)
    iter(sampler)
    expected = passes(WeightedRandomSampler(WEIGHTS, 50, seed=0), 2)
    assert list(itertools.islice(sampler, 7)) == expected[0][:7]
    assert list(sampler) == expected[1]


@pytest.mark.parametrize("count", [10**7, 10**15])
def test_memory_does_not_grow_with_num_samples(count):
    def first_five():
        return list(itertools.islice(WeightedRandomSampler(WEIGHTS, count, seed=0), 5))

    assert first_five() == tm.multinomial(WEIGHTS, 5, True, seed=0).tolist()
    assert peak_bytes(first_five) < 1_000_000
    # The measure would see it if the whole pass were drawn at once.
    assert peak_bytes(lambda: tm.multinomial(WEIGHTS, 10**7, True)) > 70_000_000


@pytest.mark.parametrize("replacement", [True, False])
def test_data_loader_with_workers_on_a_hundred_million_weights(replacement):
    weights = torch.zeros(10**8, dtype=torch.float16)
    weights[-64:] = 1
    sampler = WeightedRandomSampler(weights, 64, replacement, seed=0)
    loaded = torch.cat(list(DataLoader(range(10**8), 10, sampler=sampler, num_workers=2)))
    assert loaded.tolist() == tm.multinomial(weights, 64, replacement, seed=0).tolist()
    assert loaded.min() >= 10**8 - 64


@pytest.mark.parametrize("replacement", [True, False])
@pytest.mark.parametrize("seed", [None, 4])
@pytest.mark.parametrize("taken", [0, 1, 33, 50])
def test_resumes_with_exactly_the_remaining_indices(replacement, seed, taken):
    sampler = WeightedRandomSampler(WEIGHTS, 50, replacement, seed=seed)
    list(sampler)
    indices = iter(sampler)
    list(itertools.islice(indices, taken))
    saved = io.BytesIO()
    torch.save(sampler.state_dict(), saved)
    saved.seek(0)
    torch.manual_seed(9)
    expected = [list(indices), list(sampler)]

    resumed = WeightedRandomSampler(WEIGHTS, 50, replacement, seed=seed)
    resumed.load_state_dict(torch.load(saved, weights_only=True))
    resumed.set_epoch(1)
    torch.manual_seed(9)
    assert passes(resumed, 2) == expected
    assert len(expected[0]) == 50 - taken


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("batch_size", [8, 10, None])
@pytest.mark.parametrize("stop", ["early", "last batch", "after the end"])
def test_stateful_data_loader(workers, batch_size, stop):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def make():
        sampler = WeightedRandomSampler(WEIGHTS, 50, seed=1)
        return StatefulDataLoader(range(200), batch_size, sampler=sampler, num_workers=workers)

    def flat(batches):
        return [index for batch in batches for index in torch.as_tensor(batch).flatten().tolist()]

    epochs = passes(WeightedRandomSampler(WEIGHTS, 50, seed=1), 4)
    loader = make()
    assert flat(loader) == epochs[0]
    batches = {"early": 2, "last batch": len(loader), "after the end": None}[stop]
    seen = flat(itertools.islice(loader, batches))
    resumed = make()
    resumed.load_state_dict(loader.state_dict())
    if stop != "after the end":
        seen += flat(resumed)
    assert [seen, flat(resumed), flat(resumed)] == epochs[1:]


@pytest.mark.parametrize(("count", "replacement"), [(200, False), (200_002, True)])
def test_shards_add_up(count, replacement):
    whole = list(WeightedRandomSampler(WEIGHTS, count, replacement, seed=2))
    for rank in range(3):
        shard = WeightedRandomSampler(
            WEIGHTS, count, replacement, seed=2, rank=rank, num_replicas=3
        )
        assert list(shard) == whole[rank : count // 3 * 3 : 3]
        assert len(shard) == count // 3


def test_real_processes_under_torchrun():
    output = torchrun(3, TEST_DIR / "sampler/distributed_checks.py")
    assert output.count("all checks passed") == 3


def test_bad_arguments_and_states():
    sampler = WeightedRandomSampler([1, 2], 5, seed=0)
    state = sampler.state_dict()
    messages = [
        error_of(WeightedRandomSampler, [1, 2], 0),
        error_of(WeightedRandomSampler, [1, 2], 2.5),
        error_of(WeightedRandomSampler, [1, 2], 1, "yes"),
        error_of(WeightedRandomSampler, [[1, 2]], 1),
        error_of(WeightedRandomSampler, [1, -2], 1),
        error_of(WeightedRandomSampler, [1, 0], 2, False),
        error_of(WeightedRandomSampler, [1, 2], 1, generator=torch.Generator(), seed=1),
        error_of(WeightedRandomSampler, [1, 2], 4, num_replicas=2, seed=1),
        error_of(WeightedRandomSampler, [1, 2], 4, num_replicas=2, rank=2, seed=1),
        error_of(WeightedRandomSampler, [1, 2], 4, num_replicas=2, rank=1),
        error_of(WeightedRandomSampler, [1, 2], 4, num_replicas=5, rank=1, seed=1),
        error_of(sampler.load_state_dict, state | {"format_version": 2}),
        error_of(sampler.load_state_dict, {"format_version": 1}),
        error_of(sampler.load_state_dict, state | {"num_replicas": 4}),
        error_of(sampler.load_state_dict, state | {"position": 6}),
    ]
    assert_expected_inline(
        "\n".join(messages),
        """\
ValueError: num_samples should be a positive integer value of at most 2**61, but got num_samples=0
TypeError: num_samples must be an integer, but got 2.5
ValueError: replacement should be a boolean value, but got replacement='yes'
ValueError: weights should be a 1d sequence but given weights have shape (1, 2)
RuntimeError: invalid multinomial distribution (encountering probability entry < 0): row 0, index 1 holds -2; probability tensor contains either `inf`, `nan` or element < 0. Clamp the weights at 0, or if they are logits, use sample_logits
RuntimeError: replacement=False needs num_samples=2 positive weights, but there are 1; lower num_samples, or pass replacement=True
ValueError: pass seed or generator, not both
ValueError: num_replicas=2 needs a rank, since torch.distributed has 1 process(es)
ValueError: rank must lie in [0, 2), but got 2
ValueError: with an explicit rank, pass the same seed= on every rank
ValueError: num_replicas must lie in [1, num_samples=4], but got 5
RuntimeError: this sampler state has format version 2, but this release reads versions up to 1; upgrade torch_multinomial
RuntimeError: the sampler state lacks ['epoch', 'num_replicas', 'num_samples', 'num_weights', 'pass_seed', 'position', 'replacement', 'seed']
RuntimeError: the state has num_replicas=4, but this sampler has 1; build it with num_replicas=4
RuntimeError: the state's position must lie in [0, 5], but is 6""",
    )
    assert sampler.state_dict() == state


def test_state_saved_in_format_1_still_opens():
    """Never regenerate this file: it stands for what users have stored."""
    sampler = WeightedRandomSampler([1, 2, 7, 0, 3], 12)
    sampler.load_state_dict(json.loads((TEST_DIR / "fixtures/sampler_v1.json").read_text()))
    weights = torch.tensor([1.0, 2, 7, 0, 3])
    expected = [tm.multinomial(weights, 12, True, seed=11, offset=e).tolist() for e in (2, 3)]
    assert passes(sampler, 2) == [expected[0][5:], expected[1]]


def test_pickles_from_the_first_release_still_open():
    """Never regenerate this file: it stands for what users have stored."""
    stored = torch.load(TEST_DIR / "fixtures/sampler_pickles_v1.pt", weights_only=False)
    weights = torch.tensor([1.0, 2, 7, 0, 3])
    epochs = [tm.multinomial(weights, 12, True, seed=11, offset=e).tolist() for e in range(4)]
    assert list(stored["unstarted pass"]) == epochs[0]
    for name, part in (("whole", slice(None)), ("shard", slice(1, None, 2))):
        assert isinstance(stored[name], DistributedSampler) == (name == "shard")
        assert stored[f"{name} in mid-pass"].state_dict() == stored[name].state_dict()
        stored[name].set_epoch(0)
        stored[name].set_epoch(2)
        assert passes(stored[name], 2) == [epochs[2][part][2:], epochs[3][part]]


def test_what_a_sampler_stored_that_sharded_by_default_still_opens():
    """Never regenerate this file: it stands for what users have stored."""
    stored = torch.load(TEST_DIR / "fixtures/sampler_sharded_by_default_v1.pt", weights_only=False)
    expected = [stored["rest"], stored["next"]]
    assert [list(stored["pass"]), list(stored["sampler"])] == expected
    unsharded = WeightedRandomSampler([1, 2, 7, 0, 3], 12)
    assert "build it with num_replicas=2" in error_of(unsharded.load_state_dict, stored["state"])
    sharded = WeightedRandomSampler([1, 2, 7, 0, 3], 12, seed=0, rank=1, num_replicas=2)
    sharded.load_state_dict(stored["state"])
    assert passes(sharded, 2) == expected
