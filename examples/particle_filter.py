"""Tracks a noisy position with a particle filter, and compares three ways to resample.

The model is linear and Gaussian, so a Kalman filter gives the exact mean to compare with. It needs
no download.
"""

from collections.abc import Callable

import torch

import torch_multinomial as tm

RUNS, PARTICLES, STEPS, DECAY, DRIFT, NOISE = 400, 200, 50, 0.95, 0.3, 1.0

Resample = Callable[[torch.Tensor], torch.Tensor]
METHODS: dict[str, Resample] = {
    "independent": lambda logs: tm.sample_logits(logs, num_samples=PARTICLES),
    "stratified": lambda logs: tm.resample(logs, PARTICLES, method="stratified", log_weights=True),
    "systematic": lambda logs: tm.resample(logs, PARTICLES, log_weights=True),
}


def squared_error(resample: Resample) -> float:
    # A generator of its own, so that every method meets the same positions and measurements.
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator)

    position, particles = normal(RUNS, 1), normal(RUNS, PARTICLES)
    mean, variance, error = torch.zeros(RUNS, 1), 1.0, 0.0
    for _ in range(STEPS):
        position = DECAY * position + DRIFT * normal(RUNS, 1)
        measured = position + NOISE * normal(RUNS, 1)

        variance = DECAY**2 * variance + DRIFT**2
        gain = variance / (variance + NOISE**2)
        mean, variance = torch.lerp(DECAY * mean, measured, gain), (1 - gain) * variance

        particles = DECAY * particles + DRIFT * normal(RUNS, PARTICLES)
        log_weights = -0.5 * ((measured - particles) / NOISE) ** 2
        estimate = (log_weights.softmax(1) * particles).sum(1, keepdim=True)
        error += ((estimate - mean) ** 2).mean().item() / STEPS
        particles = particles.gather(1, resample(log_weights))
    return error


def main() -> None:
    torch.manual_seed(0)
    errors = {name: squared_error(resample) for name, resample in METHODS.items()}
    for name, error in errors.items():
        change = error / errors["independent"] - 1
        print(f"{name:11} squared error {error:.5f} ({change:+.0%})")


if __name__ == "__main__":
    main()
