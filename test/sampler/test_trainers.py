"""The sampler under real trainers, on two processes."""

import pytest
from targets import TEST_DIR, torchrun


@pytest.mark.parametrize("name", ["torchrun", "lightning", "fabric", "accelerate", "transformers"])
@pytest.mark.slow
def test_the_recipes_and_a_mere_change_of_import(tmp_path, name):
    output = torchrun(2, TEST_DIR / "sampler/trainer_recipes.py", name, tmp_path)
    assert output.count("all checks passed") == 2
