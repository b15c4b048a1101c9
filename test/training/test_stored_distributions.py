"""Pickles of Categorical and Multinomial."""

import copy
import io
import math
import pickle

import pytest
import torch
from targets import TEST_DIR, assert_same, error_of

import torch_multinomial as tm


def reloaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("again", [lambda one: one, copy.deepcopy, reloaded])
def test_pickles_in_format_1_still_open(again):
    """Never regenerate this file: it stands for what users have stored."""
    stored = torch.load(TEST_DIR / "fixtures/distribution_pickles_v1.pt", weights_only=False)
    # One of the distributions held this very tensor.
    stored["given logits"].fill_(math.nan)
    for name, case in stored["cases"].items():
        ours = again(case["distribution"])
        drawn = ours.sample((2,), seed=3)
        assert_same((drawn.int(), ours.probs), (case["samples"], case["probs"]), name)
        assert ours._validate_args == case["validates"]
        if isinstance(ours, tm.Categorical):
            fresh = tm.Categorical(case["probs"])
        else:
            fresh = tm.Multinomial(ours.total_count, case["probs"])
        torch.testing.assert_close(ours.entropy(), fresh.entropy(), rtol=1e-5, atol=1e-5)
        torch.testing.assert_close(
            ours.log_prob(drawn), fresh.log_prob(drawn), rtol=1e-4, atol=1e-5
        )


def test_format_1_in_a_file_whose_values_come_last(monkeypatch):
    logits = torch.randn(5000)
    state = {"_raw": logits, "_param": logits, "_mask": logits > 0}
    ours = tm.Categorical(logits=logits, mask=logits > 0)
    monkeypatch.setattr(tm.Categorical, "__getstate__", lambda _: state)
    assert_same(reloaded(ours, _use_new_zipfile_serialization=False).probs, ours.probs)


@pytest.mark.parametrize("kind", [tm.Categorical, tm.Multinomial])
def test_a_newer_format_is_refused(kind, monkeypatch):
    ours = kind(probs=torch.ones(3))
    monkeypatch.setattr(kind, "__getstate__", lambda one: vars(one) | {"_format_version": 3})
    assert "upgrade torch_multinomial" in error_of(pickle.loads, pickle.dumps(ours))
