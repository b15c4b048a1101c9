"""Trains a policy on a contextual bandit with REINFORCE. It needs no download."""

import time

import torch

import torch_multinomial  # noqa: F401 (registers torch.ops.mylib)

CONTEXTS, ACTIONS, BATCH, STEPS = 32, 18, 4096, 150


class Policy(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(CONTEXTS, ACTIONS))
        self.our_seconds = 0.0
        self.torch_seconds = 0.0

    def forward(self, contexts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """An action for each context, and its log-probability."""
        probabilities = self.logits.softmax(-1)[contexts]
        start = time.perf_counter()
        actions = torch.ops.mylib.multinomial(probabilities, 1)
        middle = time.perf_counter()
        torch.multinomial(probabilities, 1)
        self.our_seconds += middle - start
        self.torch_seconds += time.perf_counter() - middle
        return actions[:, 0], probabilities.gather(1, actions)[:, 0].log()


def main() -> None:
    torch.manual_seed(0)
    best_actions = torch.randint(ACTIONS, (CONTEXTS,))
    policy = Policy()
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.1)
    for step in range(STEPS + 1):
        contexts = torch.randint(CONTEXTS, (BATCH,))
        actions, logprobs = policy(contexts)
        rewards = (actions == best_actions[contexts]).float()
        optimizer.zero_grad()
        (-(rewards - rewards.mean()) * logprobs).mean().backward()
        optimizer.step()
        if step % 30 == 0:
            print(f"step {step:3}: mean reward {rewards.mean():.3f}")
    print(f"torch.ops.mylib.multinomial {policy.our_seconds * 1e3:7.1f} ms")
    print(f"torch.multinomial           {policy.torch_seconds * 1e3:7.1f} ms")


if __name__ == "__main__":
    main()
