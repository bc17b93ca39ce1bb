"""A task whose rewards are far from 1."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Millionth(gymnasium.Env):
    """Name the sign that is shown, for a millionth."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = int(self.np_random.integers(2))
        return np.float32([2 * self.sign - 1]), {}

    def step(self, action):
        return np.float32([2 * self.sign - 1]), 1e-6 * (action == self.sign), True, False, {}
