"""Small environments with known answers, and others that misbehave on request."""

import json
import os
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Shortcut(gymnasium.Env):
    """Every episode is one step, from a fork, a treasure (+3) or a trap (-3).

    At the fork, action 0 ends the game for +1. Action 1 leads to the treasure, just as the time
    limit strikes. That is worth 3 x gamma only to an agent that bootstraps from the true last
    observation. It is worth 0 if truncation counts as the end, and less than 1 from a reset.
    """

    FORK, TREASURE, TRAP = range(3)
    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(3))
        return self.place, {}

    def step(self, action):
        if self.place == self.FORK and action == 1:
            return self.TREASURE, 0.0, False, True, {}
        return self.place, (1.0, 3.0, -3.0)[self.place], True, False, {}


class Spot(gymnasium.Env):
    """Name the third of a noisy picture that holds a bright square, for +1."""

    observation_space = spaces.Box(0, 255, (38, 38, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(3)
        self.picture = self.np_random.integers(90, 110, (38, 38, 3), np.uint8)
        top, left = self.np_random.integers(4, 26), 12 * self.side + self.np_random.integers(6)
        self.picture[top : top + 6, left : left + 6] = 255
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.side), True, False, {}


class Recall(gymnasium.Env):
    """Repeat the first observation after three blank ones, for +1."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.array([2 * self.cue - 1, 0]), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        is_over = self.time == 5
        reward = float(is_over and action - 5 == self.cue)
        return np.array([0, self.time == 4]), reward, is_over, False, {}


class Nested(gymnasium.Env):
    """Random nested observations, in episodes of random length that end both ways."""

    def __init__(self):
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Dict(
            {
                "a/b": spaces.Box(-np.inf, np.inf, (2,), np.float64),
                "parts": spaces.Tuple((spaces.Discrete(4), spaces.MultiBinary(3))),
                "view": spaces.Box(0, 255, (20, 22), np.uint8),
            }
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < 0.15
        return self.observation_space.sample(), 2.5 * action, terminated, truncated, {}


class Aim(gymnasium.Env):
    """Hit the shown point of a lopsided action space. A miss costs its square, in half-widths."""

    observation_space = spaces.Dict(point=spaces.Box(-0.8, 0.8, (2,)), noise=spaces.Discrete(2))
    action_space = spaces.Box(np.float32([2, -10]), np.float32([30, -9.9]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = {"point": self.np_random.uniform(-0.8, 0.8, 2), "noise": 0}
        return self.shown, {}

    def step(self, action):
        assert action in self.action_space
        hit = (action - [16, -9.95]) / [14, 0.05]
        return self.shown, -np.square(hit - self.shown["point"]).sum(), True, False, {}


class Unbounded(Aim):
    action_space = spaces.Box(np.float32([0, -np.inf]), np.float32([np.inf, np.inf]))


class NestedAim(Nested):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(0, 2, (1, 2), np.float64)

    def step(self, action):
        assert action in self.action_space
        return super().step(action.sum())


class Keyboard(Shortcut):
    action_space = spaces.MultiBinary(3)


class Faulty(gymnasium.Env):
    """Ten steps of +1. Misbehaves while a file named after a fault lies in the current folder.

    A fault's file with the suffix `.once` is used up. Each seeding goes to `seeds.jsonl`.
    """

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            note = {"seed": seed, "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}
            with Path("seeds.jsonl").open("a") as file:
                file.write(json.dumps(note) + "\n")
        self.time = 0
        return np.zeros(1), {}

    def step(self, action):
        self.time += 1
        is_over = self.time == 10
        observation, reward = np.array([self.time / 10]), 1.0
        if self.time == 5:
            if _strikes("raise"):
                raise ZeroDivisionError("the simulator broke")
            if _strikes("abort"):
                os.abort()
            if _strikes("hang"):
                time.sleep(3600)
            if _strikes("spawn"):
                Path("child.pid").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
            reward = np.nan if _strikes("nan_reward") else reward
            observation *= np.nan if _strikes("nan_observation") else 1
        return observation, reward, is_over, False, {}


def _strikes(fault):
    try:
        Path(f"{fault}.once").unlink()
    except FileNotFoundError:
        return Path(fault).exists()
    return True


class SpotUntilDone(Spot):
    """Pays a fortune once the current folder has a file named `done`, to reach a stop score."""

    def __init__(self, fortune=100):
        self.fortune = fortune

    def step(self, action):
        picture, reward, *rest = super().step(action)
        return picture, reward + self.fortune * Path("done").exists(), *rest


class Lossy(Spot):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0] / 255, {}


class WithSimulator(Faulty):
    """Runs a program of its own, and waits for it to end when closed."""

    def __init__(self):
        self.simulator = subprocess.Popen(["sleep", "600"])
        with Path("simulators").open("a") as file:
            print(self.simulator.pid, file=file)

    def close(self):
        self.simulator.terminate()
        self.simulator.wait()


class Chatty(Recall):
    def __init__(self):
        print("from Python")
        subprocess.run(["echo", "from a program"], check=True)


def stuck():
    time.sleep(3600)


def broken():
    raise ZeroDivisionError("no licence")


def not_an_env():
    return 42
