"""Tasks without an image, on which an update is quick to trace and compile."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Numbers(gymnasium.Env):
    """Episodes have random lengths, so that replicas get unequal counts of real steps."""

    observation_space = spaces.Box(-1, 1, (3,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 3), {}

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < 0.15
        reward = self.np_random.normal() + np.sum(action)
        return self.np_random.uniform(-1, 1, 3), reward, terminated, truncated, {}


class ContinuousNumbers(Numbers):
    action_space = spaces.Box(-1, 1, (2,))
