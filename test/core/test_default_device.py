"""An object's own device decides, and not torch's default one."""

import copy
import pickle

import numpy as np
import torch
from targets import assert_same

import torch_multinomial as tm


def test_calls_while_the_default_device_is_meta(device):
    weights = torch.arange(1.0, 7, device=device)
    tree, table = tm.SumTree(weights), tm.AliasTable(weights)

    def use():
        own = copy.deepcopy(tree)
        own.update([1], [9.0])
        own[np.array([2, 3])] = np.array([4, 0])
        own[4] = 8
        own.load_state_dict(own.state_dict())
        policy = tm.Categorical(weights, mask=weights > 1)
        counts = tm.Multinomial(weights.long(), logits=weights)
        return (
            *(own[1], own[[0, 2]], own[1:5], own[[]], own.sample((2, 2), seed=1)),
            pickle.loads(pickle.dumps(own)).weights,
            tm.AliasTable.from_state_dict(table.state_dict()).sample((2, 2), seed=1),
            *(policy.log_prob(policy.sample((9,), seed=1)), policy.entropy()),
            *tm.linear_log_prob_and_entropy(
                weights,
                weights.diag(),
                weights.argmax(),
                kept=tm.kept_tokens(weights, 3, top_k=2),
                ignore_index=0,
            ),
            *(counts.log_prob(counts.sample((2,), seed=weights.long())), counts.entropy()),
            weights.new_tensor(list(tm.WeightedRandomSampler([1, 2, 3], 3, False, seed=1))),
        )

    expected = use()
    with torch.device("meta"):
        actual = use()
    assert_same(actual, expected)
