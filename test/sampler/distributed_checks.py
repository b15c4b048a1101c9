"""Runs on each of three ranks under torchrun. test_sampler.py starts it."""

import inputs
import torch
import torch.distributed as dist
from targets import assert_same, error_of, finish_rank
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

import torch_multinomial as tm


def gathered(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def check_sampler(rank):
    weights = inputs.weights("zipf", 1, 100)[0]
    for replacement in (True, False):
        for seed in (5, None):
            sampler = tm.WeightedRandomSampler(weights, 50, replacement, seed=seed, num_replicas=3)
            alone = tm.WeightedRandomSampler(weights, 50, replacement, seed=sampler.seed)
            assert len(set(gathered(sampler.seed))) == 1
            assert seed is None or sampler.seed == seed
            for _ in range(2):
                shards = gathered(list(sampler))
                merged = [index for step in zip(*shards, strict=True) for index in step]
                assert merged == list(alone)[:48]
                assert replacement or len(set(merged)) == 48
    assert "the same seed, but they have [0, 1, 2]" in error_of(
        tm.WeightedRandomSampler, weights, 50, seed=rank, num_replicas=3
    )
    assert len(tm.WeightedRandomSampler(weights, 50, seed=5, rank=rank)) == 16
    # Unasked, it talks to no other rank. So each may have its own data, or no sampler at all.
    assert len(list(tm.WeightedRandomSampler([1] * (rank + 1), 50 + rank))) == 50 + rank
    if rank == 1:
        assert len(list(tm.WeightedRandomSampler(weights, 50))) == 50


def check_dtensor():
    mesh = init_device_mesh("cpu", (3,))
    # Seven rows shard unevenly, and two leave a rank with none.
    for rows in (7, 2):
        weights = inputs.weights("softmax", rows, 300)
        seeds = torch.arange(rows) * 11
        sharded = distribute_tensor(weights, mesh, [Shard(0)])
        for seed, whole_seed in (
            (3, 3),
            (seeds, seeds),
            (distribute_tensor(seeds, mesh, [Shard(0)]), seeds),
        ):
            with CommDebugMode() as communication:
                samples = tm.multinomial(sharded, 5, seed=seed, offset=seeds)
                tokens = tm.sample_logits(sharded, top_k=seeds, seed=seed, return_logprobs=True)
            assert communication.get_total_counts() == 0
            assert samples.placements == (Shard(0),)
            assert_same(
                samples.full_tensor(), tm.multinomial(weights, 5, seed=whole_seed, offset=seeds)
            )
            assert_same(
                tuple(part.full_tensor() for part in tokens),
                tm.sample_logits(weights, top_k=seeds, seed=whole_seed, return_logprobs=True),
            )

    cube = inputs.weights("softmax", 40, 35).view(40, 5, 7)
    for placement in (Shard(2), Replicate()):
        samples = tm.multinomial(distribute_tensor(cube, mesh, [placement]), 4, dim=0, seed=1)
        assert_same(samples.full_tensor(), tm.multinomial(cube, 4, dim=0, seed=1))

    # Torch 2.11 refuses this view itself.
    if torch.__version__ >= "2.13":
        steps = inputs.logits("peaked", 12, 50).view(2, 6, 50)
        merged = distribute_tensor(steps, mesh, [Shard(1)]).view(-1, 50)
        options = {"seed": 1, "top_k": torch.arange(12)[:, None]}
        assert_same(
            tm.sample_logits(merged, **options).full_tensor(),
            tm.sample_logits(steps.view(-1, 50), **options),
        )

    flat = torch.ones(6, 1000)
    torch.manual_seed(0)
    unseeded = tm.multinomial(distribute_tensor(flat, mesh, [Shard(0)]), 9).full_tensor()
    assert len(unseeded.unique(dim=0)) == 6
    assert "needs seed=" in error_of(
        tm.multinomial, distribute_tensor(flat, mesh, [Replicate()]), 1
    )
    for bad in (
        distribute_tensor(flat, mesh, [Shard(1)]),
        DTensor.from_local(flat, mesh, [Partial()]),
    ):
        assert "must hold whole rows" in error_of(tm.multinomial, bad, 1, seed=0)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    check_sampler(dist.get_rank())
    check_dtensor()
    finish_rank()
