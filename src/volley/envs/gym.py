"""Any Gymnasium environment, by its id or as the user's own callable, with a copy for each slot."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import tree

from volley.common.seeds import derive
from volley.envs import episode_info, making
from volley.envs.config import EnvConfig
from volley.envs.gym_base import ACTION_SPACE, OBSERVATION_SPACE, PLAYING, GymBase
from volley.envs.specs import Nest
from volley.envs.statistics import NormalizingWrappers, Statistics
from volley.envs.step import TimeStep


class GymEnvs(GymBase):
    def __init__(self, config: EnvConfig, seeds: Sequence[int], renders: bool) -> None:
        super().__init__(config, seeds)
        with self._making():
            self._envs = [self._make(slot, renders and slot == 0) for slot in range(self.size)]
        self._wrappers = [NormalizingWrappers(env, config.keep_statistics) for env in self._envs]
        env, statistics = self._envs[0], self._wrappers[0].take()
        self._set_spec(env.observation_space, env.action_space, statistics=statistics)

    def _make(self, slot: int, renders: bool) -> gymnasium.Env:
        return making.make_env(self._config, renders)

    def _life_lost(self) -> np.ndarray:
        return np.zeros(self.size, bool)

    def _trial_info(self) -> Any:
        return self._envs[0].reset()[1]

    def take_statistics(self) -> Statistics:
        by_slot = [wrappers.take() for wrappers in self._wrappers]
        return tree.map_structure(lambda *leaves: np.stack(leaves), *by_slot)

    def load_statistics(self, statistics: Statistics, freezes: bool) -> None:
        super().load_statistics(statistics, freezes)
        for wrappers in self._wrappers:
            wrappers.load(statistics, freezes)

    def reset(self) -> TimeStep:
        self._seed_global_generators(PLAYING)
        rows = []
        for env, seed in zip(self._envs, self._seeds, strict=True):
            env.observation_space.seed(derive(seed, OBSERVATION_SPACE))
            env.action_space.seed(derive(seed, ACTION_SPACE))
            rows.append(self._shown(*env.reset(seed=seed)))
        observations, masks = zip(*rows, strict=True)
        return self._first_timestep(self._stack(observations), self._first_masks(masks))

    def step(self, action: Nest) -> TimeStep:
        restarts = self._latest.step.is_last
        results = [
            self._step_slot(slot, own, restarts[slot])
            for slot, own in enumerate(self._rows(action))
        ]
        observations, masks, rewards, scores, *ends, infos = zip(*results, strict=True)
        is_terminal, is_truncated = np.array(ends, bool)
        return self._next_timestep(
            observation=self._stack(observations),
            reward=np.array(rewards, np.float64),
            score=np.array(scores, np.float64),
            is_terminal=is_terminal,
            is_truncated=is_truncated,
            life_lost=self._life_lost(),
            action_mask=self._masks(masks, is_terminal | is_truncated),
            episode_info={slot: info for slot, info in enumerate(infos) if info},
        )

    def _rows(self, action: Nest) -> list[Nest]:
        """Copies, because an environment may change its action in place."""
        if isinstance(action, np.ndarray):
            return [row.copy() for row in action]
        rows = zip(*tree.flatten(action), strict=True)
        return [tree.unflatten_as(action, [leaf.copy() for leaf in row]) for row in rows]

    def _step_slot(self, slot: int, action: Nest, restarts: bool) -> tuple:
        """Gives one slot's observation, mask, reward, score, termination, truncation and info."""
        env = self._envs[slot]
        if restarts:
            return *self._shown(*env.reset()), 0.0, 0.0, False, False, None
        observation, reward, is_terminal, is_truncated, info = env.step(action)
        reward, unscaled = np.asarray(reward).item(), self._wrappers[slot].unscaled_reward
        score = reward if unscaled is None else unscaled
        is_logged = (is_terminal or is_truncated) and self.spec.has_episode_info
        numbers = episode_info.numbers_in(info) if is_logged else None
        return *self._shown(observation, info), reward, score, is_terminal, is_truncated, numbers

    def _shown(self, observation: Nest, info: Any) -> tuple[Nest, np.ndarray | None]:
        return self._checked_copy(observation, self.spec.observation), self._read_mask(info)

    def _stack(self, rows: Sequence[Nest]) -> Nest:
        columns = zip(*map(tree.flatten, rows), strict=True)
        batch = tree.unflatten_as(rows[0], [np.array(column) for column in columns])
        return self._with_checked_categories(batch)

    def render(self) -> np.ndarray:
        return self._picture(self._envs[0])

    def close(self) -> None:
        for env in self._envs:
            env.close()
