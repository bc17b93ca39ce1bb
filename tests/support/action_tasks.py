"""Environments with masks, compound actions, keywords and numbers in their `info`."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Strict(gymnasium.Env):
    """Shows a random mask that always forbids the last action, and raises if it is not followed."""

    observation_space = spaces.Box(-1, 1, (3,))
    action_space = spaces.Discrete(4, start=2)

    def __init__(self, steps=5):
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert action in self.action_space and self.allows(action), (action, self.mask)
        self.time += 1
        observation, info = self.show()
        is_over, ending = self.time >= self.steps, self.np_random.random()
        info |= {"is_success": ending < 0.5, "time": self.time}
        return observation, 1.0, is_over and ending < 0.5, is_over and ending >= 0.5, info

    def show(self):
        self.mask = self.draw_mask()
        return self.np_random.uniform(-1, 1, 3), {"action_mask": self.mask}

    def flags(self, count):
        flags = self.np_random.integers(2, size=count, dtype=np.int8)
        flags[self.np_random.integers(count - 1)], flags[-1] = 1, 0
        return flags

    def draw_mask(self):
        return self.flags(4)

    def allows(self, action):
        return self.mask[action - 2]


class StrictParts(Strict):
    """Every kind of discrete part, with the masks that their spaces' `sample` takes."""

    action_space = spaces.Tuple(
        (spaces.MultiDiscrete([3, 4], start=[-1, 7]), spaces.MultiBinary(2), spaces.Discrete(3))
    )

    def draw_mask(self):
        bits = self.np_random.integers(3, size=2, dtype=np.int8)
        return (self.flags(3), self.flags(4)), bits, self.flags(3)

    def allows(self, action):
        (first, second), bits, last = self.mask
        follows_bits = ((bits == 2) | (bits == action[1])).all()
        return (
            first[action[0][0] + 1]
            and second[action[0][1] - 7]
            and follows_bits
            and last[action[2]]
        )


class StrictMix(StrictParts):
    action_space = spaces.Dict(keys=StrictParts.action_space, aim=spaces.Box(2, 30, (2,)))

    def step(self, action):
        self.mask = self.mask["keys"]
        return super().step(action)

    def draw_mask(self):
        return {"keys": super().draw_mask(), "aim": None}

    def allows(self, action):
        return super().allows(action["keys"])


class TwoBoxes(Strict):
    action_space = spaces.Dict(arm=spaces.Box(2, 30, (2,)), leg=spaces.Box(-1, 0, (1, 1)))

    def allows(self, action):
        return True


class Copy(gymnasium.Env):
    """Each of four parts of the action earns up to 1 for following its own part of the cue."""

    observation_space = spaces.Box(-1, 1, (4,))
    action_space = spaces.Dict(
        dials=spaces.MultiDiscrete([2, 3], start=[4, 0]),
        key=spaces.MultiBinary(1),
        lever=spaces.Box(10, 30, (1,)),
    )

    def __init__(self, bonus=0):
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2, size=4)
        return 2.0 * self.cue - 1, {"action_mask": {"dials": ([1, 1], [1, 0, 1])}}

    def step(self, action):
        assert action in self.action_space and action["dials"][1] != 1
        shown = [action["dials"][0] - 4, action["dials"][1] / 2, *action["key"], *action["lever"]]
        shown[-1] = (shown[-1] - 15) / 10
        misses = np.minimum(abs(shown - self.cue), 1)
        info = {"is_success": misses.max() < 0.5, "misses": {"lever": misses[-1]}, "note": "text"}
        return 2.0 * self.cue - 1, self.bonus + 4 - misses.sum(), True, False, info


class Given(gymnasium.Env):
    """Gives the masks and keeps the keywords that it is made with. An episode has two steps."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(3)

    def __init__(self, masks=(None, None, None), **others):
        self.masks, self.others = masks, others

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {"action_mask": self.masks[0]}

    def step(self, action):
        self.time += 1
        return self.time, 1.0, self.time == 2, False, {"action_mask": self.masks[self.time]}


def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


def plus_one(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 1)


def forgetful(env):
    pass


def top_half(env):
    space = spaces.Box(0, 255, (42, 84), np.uint8)
    return gymnasium.wrappers.TransformObservation(env, lambda screen: screen[:42], space)
