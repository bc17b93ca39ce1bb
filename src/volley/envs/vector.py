"""Vector environments, such as those of `gymnasium.make_vec` and EnvPool, stepped as one batch.

A slot's episode ends with a row of its own, and the next step only resets the slot. That is
Gymnasium's next-step autoreset. In the other two modes no slot can sit a step out, so one that has
ended plays that step in a spare episode, and is then reset through the option `reset_mask`.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tree
from gymnasium.vector import AutoresetMode

from volley.common.errors import InputError
from volley.envs import episode_info, masks, specs
from volley.envs.base import BatchedEnv
from volley.envs.config import EnvConfig
from volley.envs.gym import GymEnvs
from volley.envs.gym_base import PLAYING, GymBase
from volley.envs.specs import Nest
from volley.envs.step import TimeStep
from volley.envs.vector_api import SingleSlot, UserVectorEnv, row_of


class _NoPartialResetError(InputError):
    """The environment cannot reset some slots and leave the others."""


def make_vector_envs(config: EnvConfig, seeds: Sequence[int], renders: bool) -> BatchedEnv:
    envs = VectorEnvs(config, seeds, renders)
    try:
        envs.try_partial_reset()
    except _NoPartialResetError as error:
        envs.close()
        print(f"Warning: {error}. Each slot gets a copy with num_envs=1.", file=sys.stderr)
        return _SeparateEnvs(config, seeds, renders)
    return envs


class VectorEnvs(GymBase):
    def __init__(self, config: EnvConfig, seeds: Sequence[int], renders: bool) -> None:
        super().__init__(config, seeds)
        with self._making():
            self._env = env = UserVectorEnv(config, self._seeds, renders)
        self._set_spec(env.observation_space, env.action_space)
        self._batch_spec = specs.with_leading(self.spec.observation, self.size)
        self._random = np.random.default_rng(self._seeds)

    def _trial_info(self) -> Any:
        return row_of(self._env.own.reset()[1], 0, self.size)

    def try_partial_reset(self) -> None:
        """Finds out now whether an environment that needs `reset_mask` follows it."""
        needs_it = self._env.mode != AutoresetMode.NEXT_STEP or self._env.may_pass_cap
        if not needs_it or self._env.has_copies or self.size == 1:
            return
        with self._making():
            first = self.reset().step
            action = tree.map_structure(
                lambda leaf: np.clip(specs.zeros(leaf), leaf.minimum, leaf.maximum),
                specs.with_leading(self.spec.action, self.size),
            )
            if self.spec.has_action_mask:
                action = masks.made_legal(self.spec.action, first.action_mask, action, self._random)
            self._step_all(action)
            self._reset_slots(np.arange(self.size) == 0)

    def reset(self) -> TimeStep:
        self._seed_global_generators(PLAYING)
        self._show(*self._env.seeded_reset())
        self._has_ended = np.zeros(self.size, bool)
        observation = self._with_checked_categories(self._observation)
        return self._first_timestep(observation, self._first_masks(self._given_masks))

    def step(self, action: Nest) -> TimeStep:
        before, mode = self._latest, self._env.mode
        restarts = before.step.is_last
        needs_reset = restarts & ~(self._has_ended & (mode == AutoresetMode.NEXT_STEP))
        reward, ends, info = np.zeros(self.size), np.zeros((2, self.size), bool), None
        if not needs_reset.all():
            if mode == AutoresetMode.DISABLED:
                self._reset_slots(self._has_ended)
            reward, ends, info = self._step_all(action)
        self._check_mode(info, ends.any(0) & restarts & ~needs_reset)
        self._reset_slots(needs_reset)

        is_terminal, is_truncated = ends & ~restarts
        self._has_ended = is_terminal | is_truncated
        is_capped = ~restarts & (before.episode_steps + 1 >= self._config.max_episode_frames)
        is_last = self._has_ended | is_capped
        observation, given_masks, infos = self._with_last_rows(is_last, info)
        reward = np.where(restarts, 0.0, reward)
        return self._next_timestep(
            observation=self._with_checked_categories(observation),
            reward=reward,
            score=reward,
            is_terminal=is_terminal,
            is_truncated=is_truncated | is_capped,
            life_lost=np.zeros(self.size, bool),
            action_mask=self._masks(given_masks, is_last),
            episode_info=infos,
        )

    def _step_all(self, action: Nest) -> tuple[np.ndarray, np.ndarray, Any]:
        """Gives the rewards, the [2, B] terminations and truncations, and the info."""
        if self.spec.has_action_mask and self._env.mode != AutoresetMode.NEXT_STEP:
            # The action for a spare episode was chosen under another mask.
            action = masks.made_legal(
                self.spec.action, self._masks(self._given_masks, True), action, self._random
            )
        observation, reward, *ends, info = self._env.own.step(tree.map_structure(np.copy, action))
        self._show(observation, info)
        reward = np.array(reward, np.float64).reshape(self.size)
        return reward, np.array(ends, bool).reshape(2, self.size), info

    def _show(self, observation: Nest, info: Any) -> None:
        """Keeps what the environment shows now."""
        self._observation = self._checked_copy(observation, self._batch_spec)
        self._given_masks = [self._mask_in(info, slot, self.size) for slot in range(self.size)]

    def _mask_in(self, info: Any, row: int, rows: int) -> np.ndarray | None:
        if isinstance(info, Mapping):
            if masks.KEY not in info:
                return None
            info = {key: info[key] for key in (masks.KEY, f"_{masks.KEY}") if key in info}
        return self._read_mask(row_of(info, row, rows))

    def _reset_slots(self, chosen: np.ndarray) -> None:
        if chosen.all():
            self._show(*self._env.own.reset())
        elif chosen.any():
            failure = f"{self._name} cannot reset single slots through the option `reset_mask`"
            try:
                observation, info = self._env.own.reset(options={"reset_mask": chosen.copy()})
            except (TypeError, ValueError, AssertionError, NotImplementedError) as error:
                raise _NoPartialResetError(f"{failure} ({error})") from error
            # EnvPool gives only the chosen rows.
            rows = len(tree.flatten(observation)[0])
            given = self._checked_copy(observation, specs.with_leading(self.spec.observation, rows))
            slots = np.flatnonzero(chosen)
            places = slots if rows == self.size else np.arange(rows)
            self._observation = tree.map_structure(np.copy, self._observation)
            for kept, new in zip(*map(tree.flatten, (self._observation, given)), strict=True):
                kept[slots] = new[places]
                is_same = rows < self.size or np.array_equal(kept, new, equal_nan=True)
                if not (is_same or self._env.has_copies):
                    raise _NoPartialResetError(f"{failure} (it changed the others too)")
            for slot, place in zip(slots.tolist(), places.tolist(), strict=True):
                self._given_masks[slot] = self._mask_in(info, place, rows)

    def _with_last_rows(self, is_last: np.ndarray, info: Any) -> tuple[Nest, list, dict]:
        """Gives the observations, masks and episodes' numbers, from before any autoreset."""
        observation, given_masks, infos = self._observation, list(self._given_masks), {}
        is_hidden = self._has_ended & (self._env.mode == AutoresetMode.SAME_STEP)
        if is_hidden.any():
            observation = tree.map_structure(np.copy, observation)
        for slot in np.flatnonzero(is_last).tolist():
            own = row_of(info, slot, self.size)
            if is_hidden[slot]:
                final, own = self._env.final_of(own)
                final = self._checked_copy(final, self.spec.observation)
                for rows, row in zip(*map(tree.flatten, (observation, final)), strict=True):
                    rows[slot] = row
                given_masks[slot] = self._read_mask(own)
            if self.spec.has_episode_info:
                infos[slot] = episode_info.numbers_in(own)
        return observation, given_masks, infos

    def _check_mode(self, info: Any, ends_at_reset: np.ndarray) -> None:
        parts = info if isinstance(info, list) else [info]
        has_final = any(isinstance(part, Mapping) and "final_obs" in part for part in parts)
        if self._env.mode == AutoresetMode.NEXT_STEP and (has_final or ends_at_reset.any()):
            raise InputError(
                f"{self._name} does not reset on the step after an episode's last. Say what it "
                "does, in its metadata['autoreset_mode']"
            )

    def render(self) -> np.ndarray:
        return self._picture(self._env.own)[0]

    def close(self) -> None:
        self._env.own.close()


class _SeparateEnvs(GymEnvs):
    def _make(self, slot: int, renders: bool) -> gymnasium.Env:
        alone = SingleSlot(UserVectorEnv(self._config, [self._seeds[slot]], renders))
        return gymnasium.wrappers.TimeLimit(alone, self._config.max_episode_frames)
