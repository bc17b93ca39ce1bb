"""One-step tasks with habits that ordinary environments have. The best score is 1, chance 0.5."""

import random
import threading

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


class Sign(gymnasium.Env):
    """Name the sign that is shown."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)

    def show(self):
        return np.float32([2 * self.sign - 1, 0, 0])

    def pay(self, action):
        return float(action == self.sign)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = int(self.np_random.integers(2))
        return self.show(), {}

    def step(self, action):
        return self.show(), self.pay(action), True, False, {}


class GlobalRandom(Sign):
    """Shows what it draws from each source that `reset(seed)` does not reach."""

    observation_space = spaces.Box(0, 1, (5,), np.float32)

    def __init__(self):
        self.layout = np.random.random(), random.random()
        self.observation_space = spaces.Box(0, 1, (5,), np.float32)

    def show(self):
        sampled = self.observation_space.sample()[0]
        return np.float32([*self.layout, np.random.random(), random.random(), sampled])


class PaysAtRandom(Sign):
    def pay(self, action):
        return np.random.random()


class Prices(Sign):
    def show(self):
        return super().show() + np.float32([100, 10_000, 0])


class BoundedPrices(Prices):
    observation_space = spaces.Box(0, 100_000, (3,), np.float32)


def normalized():
    """The wrappers of CleanRL's continuous-control scripts."""
    env = wrappers.NormalizeObservation(Prices())
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda r: np.clip(r, -10, 10))


def normalized_simulator():
    """Holds something that cannot be copied, as a simulator's client does."""
    env = Sign()
    env.lock = threading.Lock()
    return wrappers.NormalizeReward(env)


class OutOfRange(Sign):
    observation_space = spaces.Dict(place=spaces.Discrete(2))

    def show(self):
        return {"place": 2}


class SharedBuffer(Sign):
    buffer = np.zeros(3, np.float32)

    def show(self):
        self.buffer[:] = self.np_random.random()
        return self.buffer


class ScalesAction(Sign):
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def pay(self, action):
        action *= 10
        return float(action[0])


class Millions(Sign):
    action_space = spaces.Box(0, 2e6, (1,), np.float32)

    def pay(self, action):
        return 1 - abs(float(action[0]) - 1.5e6) / 2e6
