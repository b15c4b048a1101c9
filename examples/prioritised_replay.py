"""Q-learning from a prioritised replay buffer, where rewards are rare. It needs no download.

In a chain of states, one action leads on and the other ends the episode. Only the last pays.
"""

import torch

import torch_multinomial as tm

STATES, CAPACITY, BATCH, DISCOUNT, RUNS = 12, 100_000, 32, 0.9, 8


class ReplayBuffer:
    def __init__(self, alpha: float, beta: float = 0.4) -> None:
        self.alpha, self.beta = alpha, beta
        self.transitions = torch.zeros(CAPACITY, 2, dtype=torch.int64)
        # An empty slot has weight 0, so it is never drawn.
        self.priorities = tm.SumTree(torch.zeros(CAPACITY))
        self.added = 0

    def add(self, transitions: torch.Tensor) -> None:
        """They get the highest priority so far, so that each is soon tried."""
        slots = (self.added + torch.arange(len(transitions))) % CAPACITY
        self.transitions[slots] = transitions
        self.priorities[slots] = self.priorities.max if self.added else 1.0
        self.added += len(transitions)

    def sample(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Slots, and the importance weights that offset their chances."""
        slots = self.priorities.sample(BATCH, method="stratified")
        # The least likely transition has the greatest importance weight, which this makes 1.
        return slots, (self.priorities[slots] / self.priorities.min) ** -self.beta

    def reprioritise(self, slots: torch.Tensor, errors: torch.Tensor) -> None:
        self.priorities[slots] = (errors.abs() + 1e-2) ** self.alpha


def random_play(steps: int) -> torch.Tensor:
    """(state, action) pairs."""
    state, transitions = 0, []
    for action in torch.randint(2, (steps,)).tolist():
        transitions.append((state, action))
        state = (state + 1) % STATES * action
    return torch.tensor(transitions)


def errors_of(values: torch.Tensor, transitions: torch.Tensor) -> torch.Tensor:
    states, actions = transitions.T
    return DISCOUNT * values[states + 1].amax(1) * actions - values[states, actions]


def batches_to_learn(experience: torch.Tensor, alpha: float) -> int:
    # A last row for the end, where the reward is.
    values = torch.zeros(STATES + 1, 2)
    values[STATES] = 1
    buffer = ReplayBuffer(alpha)
    buffer.add(experience)
    buffer.reprioritise(torch.arange(len(experience)), errors_of(values, experience))
    batches = 0
    while values[0, 1] < 0.5 * DISCOUNT**STATES:
        slots, importance = buffer.sample()
        transitions = buffer.transitions[slots]
        errors = errors_of(values, transitions)
        values[transitions.unbind(1)] += importance * errors
        buffer.reprioritise(slots, errors)
        batches += 1
    return batches


def main() -> None:
    torch.manual_seed(0)
    for name, alpha in (("uniform", 0.0), ("prioritised", 0.7)):
        batches = [batches_to_learn(random_play(CAPACITY), alpha) for _ in range(RUNS)]
        print(f"{name} replay learns the first state's value in {sum(batches) // RUNS} batches")


if __name__ == "__main__":
    main()
