"""Two hops of weighted neighbour sampling, as for a graph network. It needs no download."""

import time

import torch

import torch_multinomial as tm

NODES, BATCH, FANOUTS, STEPS = 200_000, 1024, (15, 10), 20


def power_law_graph() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """In CSR: node v's edges are ptr[v] to ptr[v + 1], each with a neighbour and a weight."""
    degrees = (6 * (1 - torch.rand(NODES)) ** -0.7 - 6).long().clamp(max=NODES)
    ptr = torch.cat([degrees.new_zeros(1), degrees.cumsum(0)])
    edges = int(ptr[-1])
    return ptr, torch.randint(NODES, (edges,)), torch.rand(edges)


def main() -> None:
    torch.manual_seed(0)
    ptr, neighbours, weights = power_law_graph()
    print(f"{NODES:,} nodes and {len(weights):,} edges; the largest degree is {ptr.diff().max():,}")
    seconds = 0.0
    for step in range(STEPS):
        nodes = torch.randint(NODES, (BATCH,)).unique()
        for hop, fanout in enumerate(FANOUTS):
            start = time.perf_counter()
            # An offset for each call, so that no two share their random bits.
            edges = tm.segment_multinomial(
                weights, ptr, fanout, segments=nodes, seed=7, offset=step * len(FANOUTS) + hop
            )
            seconds += time.perf_counter() - start
            # -1 pads a node with too few edges.
            edge_ids = edges[edges >= 0]
            if step == 0:
                print(
                    f"hop {hop + 1}: {len(edge_ids):,} edges from {len(nodes):,} nodes, "
                    f"of mean weight {weights[edge_ids].mean():.2f}"
                )
            nodes = neighbours[edge_ids].unique()
    print(f"Sampling took {seconds / STEPS * 1e3:.2f} ms a batch")


if __name__ == "__main__":
    main()
