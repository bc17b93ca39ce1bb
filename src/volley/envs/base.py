"""The interface of a batch of environments, and the episode bookkeeping that all share."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from volley.envs import specs
from volley.envs.config import EnvConfig
from volley.envs.specs import Nest
from volley.envs.statistics import Moments, Statistics

_NESTS = ("observation", "action")


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """One environment's observations and actions, with no batch axis."""

    observation: Nest
    action: Nest
    frames_per_step: int = 1
    # True if the observation's first axis holds the latest screens, oldest first, with zeros
    # for the time before the episode began.
    is_frame_stack: bool = False
    # Those by which the environment normalises. While a count is 0, each slot goes by its own.
    statistics: Statistics = dataclasses.field(default=(), compare=False)

    def to_json(self) -> dict[str, Any]:
        nests = {name: specs.to_json(getattr(self, name)) for name in _NESTS}
        statistics = [
            {name: array.tolist() for name, array in moments._asdict().items()}
            for moments in self.statistics
        ]
        return vars(self) | nests | {"statistics": statistics}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "EnvSpec":
        observation, action = (specs.from_json(data[name]) for name in _NESTS)
        statistics = tuple(Moments.of(**moments) for moments in data.get("statistics", ()))
        frames_per_step = int(data["frames_per_step"])
        return cls(observation, action, frames_per_step, data["is_frame_stack"], statistics)


class TimeStep(NamedTuple):
    """What a batch of environments shows after a step. Every leaf starts with the batch axis."""

    observation: Nest
    reward: np.ndarray  # came with this observation; clipped if so configured
    is_first: np.ndarray
    is_terminal: np.ndarray
    is_truncated: np.ndarray  # cut off by a limit; never true together with is_terminal
    life_lost: np.ndarray
    episode_return: np.ndarray  # unclipped, over all lives so far
    episode_steps: np.ndarray

    @property
    def is_last(self) -> np.ndarray:
        return self.is_terminal | self.is_truncated


class Outcome(NamedTuple):
    """What a simulator reports, before bookkeeping."""

    observation: Nest
    reward: np.ndarray
    score: np.ndarray  # the reward before any wrapper normalised it
    is_terminal: np.ndarray
    is_truncated: np.ndarray
    life_lost: np.ndarray


class BatchedEnv(abc.ABC):
    """Environments that step together, each in its own slot.

    A slot resets on the step after its episode's last, and ignores the action of that step. So
    the last observation is always seen, and no step spans two episodes.
    """

    spec: EnvSpec

    def __init__(self, config: EnvConfig, size: int) -> None:
        self.size = size
        self._clips_rewards = config.clip_rewards

    def reset(self) -> TimeStep:
        """Starts every slot from its seed."""
        never = np.zeros(self.size, bool)
        self._latest = TimeStep(
            observation=self._reset(),
            reward=np.zeros(self.size, np.float32),
            is_first=~never,
            is_terminal=never,
            is_truncated=never,
            life_lost=never,
            episode_return=np.zeros(self.size, np.float64),
            episode_steps=np.zeros(self.size, np.int64),
        )
        return self._latest

    def step(self, action: Nest) -> TimeStep:
        restarts = self._latest.is_last
        outcome = self._step(action, restarts)
        reward = np.clip(outcome.reward, -1, 1) if self._clips_rewards else outcome.reward
        self._latest = TimeStep(
            observation=outcome.observation,
            reward=reward.astype(np.float32),
            is_first=restarts,
            is_terminal=outcome.is_terminal,
            is_truncated=outcome.is_truncated & ~outcome.is_terminal,
            life_lost=outcome.life_lost,
            episode_return=np.where(restarts, 0.0, self._latest.episode_return + outcome.score),
            episode_steps=np.where(restarts, 0, self._latest.episode_steps + 1),
        )
        return self._latest

    def take_statistics(self) -> Statistics:
        """Gives each slot's moments of what it has normalised since the last call."""
        return ()

    def load_statistics(self, statistics: Statistics, freezes: bool) -> None:
        """Has every slot normalise by these from now on."""
        self.spec = dataclasses.replace(self.spec, statistics=statistics)

    @abc.abstractmethod
    def _reset(self) -> Nest:
        """Seeds and resets every simulator, and gives the observations."""

    @abc.abstractmethod
    def _step(self, action: Nest, restarts: np.ndarray) -> Outcome:
        """Steps every simulator, but resets those in `restarts`."""

    @abc.abstractmethod
    def render(self) -> np.ndarray:
        """Gives slot 0's screen as [height, width, 3], if made with `renders=True`."""

    @abc.abstractmethod
    def close(self) -> None: ...
