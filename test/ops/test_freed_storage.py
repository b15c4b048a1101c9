"""Tensors whose storage was freed, as FSDP leaves a parameter between uses."""

import pytest
import torch
from targets import error_of

import torch_multinomial as tm

ops = torch.ops.mylib


def freed(tensor, left=0):
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(left)
    return tensor


def calls(device):
    """Every operator, with every tensor that it can take."""
    rows = torch.rand(2, 8, device=device)
    pair = torch.arange(2, device=device)
    seeds = dict.fromkeys(["seed_tensor", "offset_tensor", "row_ids"], pair)
    filters = {f"{name}_tensor": rows[:, 0] for name in ("temperature", "top_p", "min_p")}
    filters |= {"top_k_tensor": pair, "mask": rows >= 0}
    tree = {"tree": tm.SumTree(rows[0]).cells, "length": 8}
    extremes = {"extremes": ops.sum_tree_extremes(**tree)}
    J, q = tm.alias_setup(rows)
    drafts = {"draft_tokens": pair[:, None], "draft_probs": rows[:, None]}
    segments = {"weights": rows[0], "ptr": pair * 8, "segments": pair * 0, "num_samples": 1}
    scored = {"logits": rows, "tokens": pair}
    arriving = dict.fromkeys(["grad_logprobs", "grad_entropy"], rows[:, 0])
    arriving |= {"summary": ops.log_prob_and_entropy(**scored)[2], "mask": rows >= 0}
    names = ("repetition", "presence", "frequency", "prompt_length")
    penalties = {f"{name}_tensor": pair + 1 for name in names}
    sets = {"ids": pair, "offsets": torch.arange(3, device=device)}
    head = {"hidden": rows, "weight": torch.rand(8, 8, device=device), "tokens": pair}
    head |= {"bias": rows[0], **filters, **{f"kept_{name}": one for name, one in sets.items()}}
    return {
        "kept_tokens": {"logits": rows, "max_kept": 8, **filters},
        "kept_mask": {"logits": rows, "mask": rows >= 0, **sets},
        "linear_log_prob_and_entropy": head,
        "linear_log_prob_and_entropy_backward": head | arriving | {"wanted": [True] * 4},
        "multinomial": {"input": rows, "num_samples": 1, **seeds},
        "alias_setup": {"weights": rows},
        "alias_draw": {"q": q, "J": J, "num_samples": 1, **seeds},
        "sample_logits": {"logits": rows, **filters, **seeds},
        "filtered_log_softmax": {"logits": rows, **filters},
        "token_logprobs": scored | filters,
        "log_prob_and_entropy": scored | filters | {"row_numbers": pair},
        "log_prob_and_entropy_backward": scored | arriving,
        "verify_draft": {"logits": rows.expand(2, 2, 8), **drafts, **filters, **seeds},
        "penalties": {"logits": rows, "tokens": pair[:, None], **penalties},
        "segment_multinomial": segments | seeds,
        "sum_tree_build": {"weights": rows[0]},
        "sum_tree_update": tree | extremes | {"indices": pair, "weights": rows[:, 0]},
        "sum_tree_extremes": tree,
        "sum_tree_min_or_max": extremes | {"is_max": True},
        "multinomial_counts": {
            "input": rows,
            "total_count": 0,
            "total_count_tensor": pair,
            **seeds,
        },
        "resample": {"weights": rows, "num_samples": 1, **seeds},
        "sum_tree_read": tree | {"indices": pair},
        "sum_tree_total": tree,
        "sum_tree_sample": tree | {"num_samples": 1} | dict.fromkeys(seeds, pair[0]),
    }


@pytest.mark.parametrize("left", [0, 1])
def test_every_tensor_of_every_operator(device, left):
    given = calls(device)
    for schema in torch._C._jit_get_all_schemas():
        namespace, name = schema.name.split("::")
        if namespace != "mylib" or name.startswith("_") or schema.overload_name:
            continue
        getattr(ops, name).default(**given[name])
        for tensor in (one.name for one in schema.arguments if "Tensor" in str(one.type)):
            broken = given[name] | {tensor: freed(given[name][tensor], left)}
            message = error_of(getattr(ops, name).default, **broken)
            assert message.startswith(f"RuntimeError: {tensor} has shape"), (name, message)
            assert f"its storage holds only {left} bytes" in message


def test_the_other_ways_in(device):
    weights, counts = freed(torch.ones(4, device=device)), freed(torch.arange(4, device=device))
    good = torch.ones(4, device=device)
    tree = tm.SumTree(good)
    with tm.override():
        messages = [("input", error_of(torch.multinomial, weights, 1))]
    messages += [
        ("input", error_of(tm.multinomial, weights, 1)),
        ("out", error_of(tm.multinomial, good, 4, out=counts)),
        ("logits", error_of(tm.sample_logits, weights)),
        ("weights", error_of(tm.AliasTable, counts)),
        ("weights", error_of(tm.SumTree, counts)),
        ("weights", error_of(tm.WeightedRandomSampler, counts, 1)),
        ("weights", error_of(tree.update, [0, 1, 2, 3], counts)),
        ("indices", error_of(tree.update, freed(torch.arange(4)), good)),
        ("weights", error_of(tm.SumTree.from_state_dict, tree.state_dict() | {"weights": weights})),
    ]
    for name, message in messages:
        assert f"{name} has shape [4], but its storage holds only 0 bytes" in message
