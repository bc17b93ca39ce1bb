"""The interface of a batch of environments, and the episode statistics that all keep."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from volley.envs import masks, specs, statistics
from volley.envs.specs import ArraySpec, Nest
from volley.envs.statistics import Statistics
from volley.envs.step import Step, TimeStep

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
    has_action_mask: bool = False
    has_episode_info: bool = dataclasses.field(default=False, compare=False)

    @property
    def action_mask(self) -> Nest:
        """The spec of a step's `action_mask`."""
        if not self.has_action_mask:
            return ()
        return ArraySpec((sum(masks.choice_counts(self.action)),), bool)

    def to_json(self) -> dict[str, Any]:
        nests = {name: specs.to_json(getattr(self, name)) for name in _NESTS}
        return vars(self) | nests | {"statistics": statistics.to_json(self.statistics)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "EnvSpec":
        observation, action = (specs.from_json(data[name]) for name in _NESTS)
        moments = statistics.from_json(data.get("statistics", ()))
        frames = int(data["frames_per_step"]), data["is_frame_stack"]
        flags = {name: data.get(name, False) for name in ("has_action_mask", "has_episode_info")}
        return cls(observation, action, *frames, moments, **flags)


class BatchedEnv(abc.ABC):
    """Environments that step together, each in its own slot.

    A slot resets on the step after its episode's last, and ignores the action of that step. So
    the last observation is always seen, and no step spans two episodes.
    """

    spec: EnvSpec  # only a reset shows whether it has an action mask
    may_use_global_generators = True
    learners_spec: EnvSpec | None = None  # which that reset must then bear out

    def __init__(self, size: int, clips_rewards: bool = False) -> None:
        self.size = size
        self._clips_rewards = clips_rewards

    @abc.abstractmethod
    def reset(self) -> TimeStep:
        """Starts every slot from its seed."""

    @abc.abstractmethod
    def step(self, action: Nest) -> TimeStep:
        """Steps every slot, or resets it if its episode has ended."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def probe(self) -> None:
        """Completes the spec, for environments that will not be played."""
        return

    def render(self) -> np.ndarray:
        """Gives slot 0's screen as [height, width, 3], if made with `renders=True`."""
        raise NotImplementedError

    def take_statistics(self) -> Statistics:
        """Gives each slot's moments of what it has normalised since the last call."""
        return ()

    def load_statistics(self, statistics: Statistics, freezes: bool) -> None:
        """Has every slot normalise by these from now on."""
        self.spec = dataclasses.replace(self.spec, statistics=statistics)

    def _first_timestep(self, observation: Nest, action_mask: Nest = ()) -> TimeStep:
        no, reward = np.zeros(self.size, bool), np.zeros(self.size, np.float32)
        step = Step(observation, (), reward, ~no, no, no, no, (), action_mask)
        self._latest = TimeStep(step, np.zeros(self.size), np.zeros(self.size, np.int64))
        return self._latest

    def _next_timestep(
        self,
        observation: Nest,
        reward: np.ndarray,
        score: np.ndarray,
        is_terminal: np.ndarray,
        is_truncated: np.ndarray,
        life_lost: np.ndarray,
        action_mask: Nest = (),
        episode_info: Any = (),
    ) -> TimeStep:
        """Counts one step. `score` is the reward before any wrapper normalised it."""
        before = self._latest
        is_first, is_last = before.step.is_last, is_terminal | is_truncated
        reward = reward.astype(np.float32)
        if self._clips_rewards:  # `np.clip` goes through wrappers in Python
            reward = np.minimum(np.maximum(reward, -1), 1)
        self._latest = TimeStep(
            Step(
                observation, (), reward, is_first, is_last, is_terminal, life_lost, (), action_mask
            ),
            episode_return=np.where(is_first, 0.0, before.episode_return + score),
            episode_steps=np.where(is_first, 0, before.episode_steps + 1),
            episode_info=episode_info,
        )
        return self._latest
