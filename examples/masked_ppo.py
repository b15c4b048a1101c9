"""Trains a policy with masked actions by PPO, with our Categorical and with torch's.

A piece on a ring of cells must reach cell 0. A move jumps 1 to 12 cells, and each cell allows only
some of them. Every move costs 1. It needs no download.
"""

import time
from collections.abc import Callable

import torch
from torch.distributions import Categorical

import torch_multinomial as tm

CELLS, MOVES, PIECES, HORIZON, ROUNDS, EPOCHS, CLIP = 60, 12, 256, 16, 60, 4, 0.2
LEGAL = torch.rand(CELLS, MOVES, generator=torch.Generator().manual_seed(0)) < 0.5
LEGAL[:, 0] = True

MakePolicy = Callable[[torch.Tensor, torch.Tensor], Categorical]
POLICIES: dict[str, MakePolicy] = {
    "torch_multinomial": lambda logits, legal: tm.Categorical(logits=logits, mask=legal),
    "torch": lambda logits, legal: Categorical(logits=logits.masked_fill(~legal, -1e9)),
}


@torch.no_grad()
def roll_out(make: MakePolicy, logits: torch.Tensor) -> tuple[list[torch.Tensor], float]:
    """Each move's cell, action, log-probability and return, and the mean return of an episode."""
    cells, steps = torch.randint(1, CELLS, (PIECES,)), []
    for _ in range(HORIZON):
        policy = make(logits[cells], LEGAL[cells])
        actions = policy.sample()
        steps.append((cells, actions, policy.log_prob(actions)))
        cells = torch.where(cells == 0, 0, (cells + actions + 1) % CELLS)
    columns = [torch.stack(column) for column in zip(*steps, strict=True)]
    is_playing = columns[0] != 0
    returns = -is_playing.float().flip(0).cumsum(0).flip(0)
    return [column[is_playing] for column in (*columns, returns)], returns[0].mean().item()


def train(make: MakePolicy) -> list[float]:
    logits = torch.zeros(CELLS, MOVES, requires_grad=True)
    values = torch.full((CELLS,), -HORIZON / 2, requires_grad=True)
    optimizer = torch.optim.Adam([logits, values], lr=0.05)
    history = []
    for _ in range(ROUNDS):
        (cells, actions, old_logprobs, returns), mean_return = roll_out(make, logits)
        history.append(mean_return)
        advantages = returns - values.detach()[cells]
        for _ in range(EPOCHS):
            policy = make(logits[cells], LEGAL[cells])
            ratios = (policy.log_prob(actions) - old_logprobs).exp()
            gains = torch.minimum(
                ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages
            )
            loss = -gains - 0.05 * policy.entropy() + (values[cells] - returns) ** 2
            optimizer.zero_grad()
            loss.mean().backward()
            optimizer.step()
    return history


def main() -> None:
    # The first optimiser imports much of torch, which should count for neither.
    torch.optim.Adam([torch.zeros(1)])
    for name, make in POLICIES.items():
        torch.manual_seed(0)
        start = time.perf_counter()
        history = train(make)
        seconds, final = time.perf_counter() - start, sum(history[-10:]) / 10
        print(
            f"{name:17} return {history[0]:.2f} at first, {final:.2f} at last, in {seconds:.2f} s"
        )


if __name__ == "__main__":
    main()
