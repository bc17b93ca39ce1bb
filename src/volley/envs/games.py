"""Playing a number of whole games on a batch of environments, without bias."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tree

from volley.common import seeds
from volley.common.errors import InputError
from volley.envs import masks
from volley.envs.base import BatchedEnv, EnvSpec
from volley.envs.episode_info import Info
from volley.envs.specs import ArraySpec
from volley.envs.step import TimeStep

_MAX_SLOTS = 16
_MIN_ROLLOVER = 9000  # nearly all of a counter of four digits


class Game(NamedTuple):
    score: float
    length_frames: int
    truncated: bool
    rolled_over: bool = False  # known only in evaluation
    info: Info = {}


def rolls_over(spec: EnvSpec, score_before: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Whether an Atari game's counter has passed its last digit, which ALE reports as a loss."""
    return spec.is_frame_stack & (score_before > 0) & (score_before - score >= _MIN_ROLLOVER)


def slot_seeds(seed: int, episodes: int) -> list[int]:
    """Gives a seed for each of as many slots as share these games out evenly."""
    games_per_slot = math.ceil(episodes / _MAX_SLOTS)
    return [seeds.derive(seed, slot) for slot in range(math.ceil(episodes / games_per_slot))]


def games_owed(slots: int, episodes: int) -> np.ndarray:
    """Gives each slot a fixed number of games, or short games would be counted too often."""
    return episodes // slots + (np.arange(slots) < episodes % slots)


def whole_games(play: Iterator[TimeStep], spec: EnvSpec, episodes: int) -> Iterator[Game]:
    """Yields games as they end."""
    score = next(play).episode_return
    owed = games_owed(len(score), episodes)
    has_rolled = np.zeros(len(owed), bool)
    while owed.any():
        score_before = score
        step, score, episode_steps, _, infos = next(play)
        has_rolled = (has_rolled | rolls_over(spec, score_before, score)) & ~step.is_first
        for slot in np.flatnonzero(step.is_last & (owed > 0)):
            owed[slot] -= 1
            frames = int(episode_steps[slot]) * spec.frames_per_step
            is_truncated = not step.is_terminal[slot]
            info = dict(infos).get(slot, {})
            yield Game(float(score[slot]), frames, is_truncated, bool(has_rolled[slot]), info)


def random_play(envs: BatchedEnv, seed: int) -> Iterator[TimeStep]:
    """Yields each time step with a uniformly random legal action, and then plays that action."""
    generator = np.random.default_rng(seed)

    def draw(spec: ArraySpec) -> np.ndarray:
        shape = (envs.size, *spec.shape)
        if spec.dtype.kind != "f":
            return generator.integers(spec.minimum, spec.maximum, shape, spec.dtype, endpoint=True)
        if not np.isfinite(spec.maximum - spec.minimum).all():
            raise InputError("random play needs actions with finite bounds")
        return generator.uniform(spec.minimum, spec.maximum, shape).astype(spec.dtype)

    timestep = envs.reset()
    while True:
        action = tree.map_structure(draw, envs.spec.action)
        if envs.spec.has_action_mask:
            action = masks.made_legal(
                envs.spec.action, timestep.step.action_mask, action, generator
            )
        yield timestep.with_action(action)
        timestep = envs.step(action)
