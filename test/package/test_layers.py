"""Includes point one way, and only the binding knows torch."""

import re

import pytest
from targets import ROOT

MAY_INCLUDE = {
    "core": {"core"},
    "cpu": {"cpu", "core"},
    "cuda": {"cuda", "core"},
    "ops": {"ops", "cpu", "cuda", "core", "ATen", "c10", "torch", "sys"},
}


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_includes_point_one_way(layer):
    files = list((ROOT / "csrc" / layer).rglob("*.*"))
    assert files
    for path in files:
        folders = set(re.findall(r'#include ["<]([^/">]+)/', path.read_text(encoding="utf-8")))
        assert folders <= MAY_INCLUDE[layer], path
