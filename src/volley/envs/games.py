"""Playing a number of whole games on a batch of environments, without bias."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tree

from volley.common import seeds
from volley.common.errors import InputError
from volley.envs.base import BatchedEnv, EnvSpec, TimeStep
from volley.envs.specs import ArraySpec, Nest

_MOST_SLOTS = 16
_LEAST_ROLLOVER = 9000  # nearly all of a counter of four digits


class Game(NamedTuple):
    score: float
    length_frames: int
    truncated: bool
    rolled_over: bool = False  # known only in evaluation


def rolls_over(spec: EnvSpec, score_before: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Whether an Atari game's counter has passed its last digit, which ALE reports as a loss."""
    return spec.is_frame_stack & (score_before > 0) & (score_before - score >= _LEAST_ROLLOVER)


def slot_seeds(seed: int, episodes: int) -> list[int]:
    """Gives a seed for each of as many slots as share these games out evenly."""
    games_per_slot = math.ceil(episodes / _MOST_SLOTS)
    return [seeds.derive(seed, slot) for slot in range(math.ceil(episodes / games_per_slot))]


def games_owed(slots: int, episodes: int) -> np.ndarray:
    """Each slot owes a fixed number of games, or short ones would crowd in."""
    return episodes // slots + (np.arange(slots) < episodes % slots)


def whole_games(play: Iterator[TimeStep], spec: EnvSpec, episodes: int) -> Iterator[Game]:
    """Yields games as they end."""
    shown = next(play)
    owed = games_owed(len(shown.reward), episodes)
    has_rolled = np.zeros(len(owed), bool)
    while owed.any():
        before, shown = shown.episode_return, next(play)
        has_rolled = (has_rolled | rolls_over(spec, before, shown.episode_return)) & ~shown.is_first
        for slot in np.flatnonzero(shown.is_last & (owed > 0)):
            owed[slot] -= 1
            frames = int(shown.episode_steps[slot]) * spec.frames_per_step
            score, is_truncated = float(shown.episode_return[slot]), bool(shown.is_truncated[slot])
            yield Game(score, frames, is_truncated, bool(has_rolled[slot]))


def random_play(envs: BatchedEnv, seed: int) -> Iterator[TimeStep]:
    """Yields what the environments show under uniformly random actions, without end."""
    return (shown for shown, _ in random_answers(envs, seed))


def random_answers(envs: BatchedEnv, seed: int) -> Iterator[tuple[TimeStep, Nest]]:
    """Like `random_play`, with the action that answers each."""
    generator = np.random.default_rng(seed)

    def draw(spec: ArraySpec) -> np.ndarray:
        shape = (envs.size, *spec.shape)
        if spec.dtype.kind != "f":
            return generator.integers(spec.minimum, spec.maximum, shape, spec.dtype, endpoint=True)
        if not np.isfinite(spec.maximum - spec.minimum).all():
            raise InputError("random play needs actions with finite bounds")
        return generator.uniform(spec.minimum, spec.maximum, shape).astype(spec.dtype)

    shown = envs.reset()
    while True:
        action = tree.map_structure(draw, envs.spec.action)
        yield shown, action
        shown = envs.step(action)
