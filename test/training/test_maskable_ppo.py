"""sb3-contrib's MaskablePPO, with only its import of Categorical changed."""

import pytest
from targets import output_of

TRAINING = """
import gymnasium, numpy, torch, stable_baselines3, torch_multinomial as tm
torch.distributions.Categorical = tm.Categorical
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.distributions import MaskableCategorical

class Matching(gymnasium.Env):
    "Half of the actions are legal, and the highest of those pays."
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (6,)), gymnasium.spaces.Discrete(6)
    rewards, illegal = [], 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.legal = self.np_random.permutation(6) < 3
        return self.legal.astype("float32"), {}

    def action_masks(self):
        return self.legal

    def step(self, action):
        Matching.illegal += not self.legal[action]
        self.rewards.append(float(action == self.legal.nonzero()[0][-1]))
        return self.legal.astype("float32"), self.rewards[-1], True, False, {}

assert issubclass(MaskableCategorical, tm.Categorical)
torch.set_num_threads(1)
options = dict(n_steps=128, learning_rate=3e-3, ent_coef=0.01, seed=0, device="cpu")
MaskablePPO("MlpPolicy", Matching(), **options).learn(1024)
print(Matching.illegal, numpy.mean(Matching.rewards[:128]), numpy.mean(Matching.rewards[-128:]))
"""


@pytest.mark.slow
def test_it_learns_with_no_illegal_action():
    illegal, first, last = map(float, output_of("-c", TRAINING).split())
    assert illegal == 0 and first < 0.5 and last > 0.9
