"""Device-side asserts. One poisons the CUDA context, so each fires in a process of its own."""

import pytest
from targets import run_python

SCRIPT = """
import resource, torch, torch_multinomial as tm
from math import inf, nan
from targets import Target

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with Target({name!r}) as target:
    tensor = target.tensor
    result = {call}
    torch.get_device_module(target.device).synchronize()
    print("survived")
"""

NEGATIVE = "(encountering probability entry < 0)"
NOT_FINITE = "(encountering probability entry = infinity or NaN)"
TOO_FEW = "(with replacement=False, not enough non-negative category to sample)"
BAD_TOKEN = "neither -1 nor in the vocabulary"
CASES = [
    ("tm.multinomial(tensor([1, -1, 1]), 2)", NEGATIVE, "row 0, index 1 holds -1"),
    ("tm.multinomial(tensor([1, inf, 1]), 2)", NOT_FINITE, "row 0, index 1 holds inf"),
    ("tm.multinomial(tensor([1, -inf, 1]), 2)", NOT_FINITE, "row 0, index 1 holds -inf"),
    ("tm.multinomial(tensor([1, 1, nan]), 2)", NOT_FINITE, "row 0, index 2 holds nan"),
    ("tm.multinomial(tensor([0, 1, 0]), 2)", TOO_FEW, "row 0 has 1"),
    ("tm.multinomial(tensor([[1, 1], [0, 0]]), 2, True)", "(sum of probabilities <= 0)", "row 1"),
    ("tm.multinomial(tensor([1] * 50_000 + [-2]), 1)", NEGATIVE, "index 50000 holds -2"),
    ("tm.alias_setup(tensor([1, -1, 1]))", NEGATIVE, "row 0, index 1 holds -1"),
    (
        "tm.alias_draw(tensor([1, 0], torch.float64), tensor([0, 5], torch.int64), 1)",
        "an alias is out of range",
        "index 1 holds 5",
    ),
    ("tm.sample_logits(tensor([0, nan]))", "a logit is NaN or +inf", "index 1 holds nan"),
    (
        "tm.sample_logits(tensor([[0]]), top_p=tensor([2]))",
        "top_p must lie in [0, 1]",
        "row 0 has 2",
    ),
    ("tm.filtered_log_softmax(tensor([0, inf]))", "a logit is NaN or +inf", "index 1 holds inf"),
    ("tm.kept_tokens(tensor([0, 1]), 1)", "more than max_kept", "row 0 keeps more than 1"),
    (
        "tm.log_prob_and_entropy(tensor([0]), tensor(0).long(), kept=tensor([0, 0]).long())",
        "an id is repeated",
        "index 1 holds 0 again",
    ),
    (
        "tm.linear_log_prob_and_entropy(tensor([[0], [0]]), tensor([[1]]), tensor([0, 7]).long(), chunk_size=1)",
        BAD_TOKEN,
        "row 1, index 0 holds 7",
    ),
    ("tm.token_logprobs(tensor([0, 1]), tensor(7).long())", BAD_TOKEN, "holds 7"),
    ("tm.Categorical(logits=tensor([0])).log_prob(tensor(-1).long())", "categories", "holds -1"),
    ("tm.verify_draft(tensor([[[0], [0]]]), tensor([[7]]).long())", BAD_TOKEN, "holds 7"),
    ("tm.apply_penalties_(tensor([0]), tensor([0] * 40 + [7]).long())", BAD_TOKEN, "40 holds 7"),
    (
        "tm.apply_penalties_(tensor([[0], [0]]), tensor([[], []]).long(), repetition=tensor([1, 0]))",
        "repetition must be finite and above 0",
        "row 1 has 0",
    ),
    ("tm.segment_multinomial(tensor([1]), tensor([0, 7]).long(), 1)", "invalid ptr", "which is 7"),
    ("tm.multinomial_counts(tensor([1]), tensor([-3]).long())", "total_count must", "has -3"),
    ("tm.resample(tensor([1] * 2000 + [-2]), 9)", NEGATIVE, "index 2000 holds -2"),
    ("tm.SumTree(tensor([1])).update([7], 1)", "out of range", "the indices is 7"),
    ("tm.SumTree(tensor([0])).sample(1)", "(sum of probabilities <= 0)", "row 0"),
]


@pytest.mark.parametrize(("call", "cause", "detail"), CASES, ids=[case[0] for case in CASES])
def test_assert_names_the_cause(gpu, call, cause, detail):
    result = run_python("-c", SCRIPT.format(name=gpu.name, call=call), timeout=120)
    assert result.returncode != 0
    assert "survived" not in result.stdout
    assert any("Assertion" in line and cause in line for line in result.stderr.splitlines())
    assert detail in result.stdout
    assert gpu.name != "cuda" or "device-side assert triggered" in result.stderr


def test_harness_lets_valid_input_through(gpu):
    call = "tm.multinomial(tensor([1, 0, 1]), 2)"
    result = run_python("-c", SCRIPT.format(name=gpu.name, call=call), timeout=120)
    assert (result.returncode, result.stdout) == (0, "survived\n")
