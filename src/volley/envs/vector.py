"""Vector environments, such as those of `gymnasium.make_vec` and EnvPool, stepped as one batch.

A slot's episode ends with a row of its own, and the next step only resets the slot. That is
Gymnasium's next-step autoreset. In the other two modes no slot can sit a step out, so one that has
ended plays that step in a spare episode, and is then reset through the option `reset_mask`.
"""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tree
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

from volley.common.errors import InputError
from volley.envs import episode_info, making, masks, specs
from volley.envs.base import BatchedEnv
from volley.envs.config import EnvConfig
from volley.envs.gym import GymEnvs
from volley.envs.gym_base import PLAYING, GymBase
from volley.envs.specs import Nest
from volley.envs.step import TimeStep

_MAX_SEED = 2**30  # native code takes an int32, and adds each slot's number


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
            self._env = env = _Vector(config, self._seeds, renders)
        self._set_spec(env.observation_space, env.action_space)
        self._batch_spec = specs.with_leading(self.spec.observation, self.size)
        self._random = np.random.default_rng(self._seeds)

    def _trial_info(self) -> Any:
        return _row(self._env.own.reset()[1], 0, self.size)

    def try_partial_reset(self) -> None:
        """Finds out now whether an environment that needs `reset_mask` follows it."""
        if self._env.mode == AutoresetMode.NEXT_STEP or self._env.has_copies or self.size == 1:
            return
        with self._making():
            self.reset()
            action = tree.map_structure(
                lambda leaf: np.clip(specs.zeros(leaf), leaf.minimum, leaf.maximum),
                specs.with_leading(self.spec.action, self.size),
            )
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
        if not (isinstance(info, Mapping) and masks.KEY in info):
            return None
        part = {key: info[key] for key in (masks.KEY, f"_{masks.KEY}") if key in info}
        return self._read_mask(_row(part, row, rows))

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
            own = _row(info, slot, self.size)
            if is_hidden[slot]:
                final, own = _final(own, self._name)
                final = self._checked_copy(final, self.spec.observation)
                for rows, row in zip(*map(tree.flatten, (observation, final)), strict=True):
                    rows[slot] = row
                given_masks[slot] = self._read_mask(own)
            if self.spec.has_episode_info:
                infos[slot] = episode_info.numbers_in(own)
        return observation, given_masks, infos

    def _check_mode(self, info: Any, ends_at_reset: np.ndarray) -> None:
        has_final = isinstance(info, Mapping) and "final_obs" in info
        if self._env.mode == AutoresetMode.NEXT_STEP and (has_final or ends_at_reset.any()):
            raise InputError(
                f"{self._name} does not reset on the step after an episode's last. Say what it "
                "does, in its metadata['autoreset_mode']"
            )

    def render(self) -> np.ndarray:
        return self._picture(self._env.own)[0]

    def close(self) -> None:
        self._env.own.close()


class _Vector:
    """The user's vector environment, with what must be known about it."""

    def __init__(self, config: EnvConfig, seeds: Sequence[int], renders: bool) -> None:
        self._seeds, self._is_seeded = list(seeds), making.takes_seed(config)
        self.own = env = making.make_vector_env(config, len(seeds), seeds[0] % _MAX_SEED, renders)
        inner = getattr(env, "unwrapped", env)
        self.has_copies = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        self.observation_space = getattr(env, "single_observation_space", env.observation_space)
        self.action_space = getattr(env, "single_action_space", env.action_space)
        # The attribute comes first, because instances may share one `metadata`.
        declared = getattr(env, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(inner, "autoreset_mode", declared))
        with contextlib.ExitStack() as stack:
            stack.callback(env.close)
            if hasattr(inner, "all_env_ids") and not self._is_seeded:
                raise InputError(
                    f"EnvPool is seeded when it is made, so {config.name} needs a parameter "
                    "`seed` to pass on"
                )
            if config.keep_statistics and self._normalizes():
                raise InputError(
                    f"{config.name} is a vector environment with a normalising wrapper, whose "
                    "statistics a run cannot keep. Leave the wrapper out, since Volley normalises "
                    "by itself, or set env.keep_statistics=false"
                )
            stack.pop_all()

    def seeded_reset(self) -> tuple[Nest, Any]:
        if self.has_copies:
            return self.own.reset(seed=self._seeds)
        return (
            self.own.reset() if self._is_seeded else self.own.reset(seed=self._seeds[0] % _MAX_SEED)
        )

    def _normalizes(self) -> bool:
        env = self.own
        while isinstance(env, gymnasium.vector.VectorWrapper):
            if isinstance(env, NormalizeObservation | NormalizeReward):
                return True
            env = env.env
        names = ("obs_rms", "return_rms") if self.has_copies else ()
        return any(env.call("has_wrapper_attr", name)[0] for name in names)


class _SeparateEnvs(GymEnvs):
    def _make(self, slot: int, renders: bool) -> gymnasium.Env:
        alone = _Alone(_Vector(self._config, [self._seeds[slot]], renders), self._name)
        return gymnasium.wrappers.TimeLimit(alone, self._config.max_episode_frames)


class _Alone(gymnasium.Env):
    """A vector environment of one slot, as a plain one."""

    def __init__(self, env: _Vector, name: str) -> None:
        self._env, self._name = env, name
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.render_mode = getattr(env.own, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return _row(self._env.own.reset() if seed is None else self._env.seeded_reset(), 0, 1)

    def step(self, action: Nest) -> Any:
        results = self._env.own.step(tree.map_structure(lambda leaf: leaf[None], action))
        observation, reward, is_terminal, is_truncated, info = _row(results, 0, 1)
        if (is_terminal or is_truncated) and self._env.mode == AutoresetMode.SAME_STEP:
            observation, info = _final(info, self._name)
        return observation, reward, is_terminal, is_truncated, info

    def render(self) -> Any:
        return self._env.own.render()[0]

    def close(self) -> None:
        self._env.own.close()


def _row(batched: Any, row: int, rows: int) -> Any:
    """Picks one slot's part. In an `info`, the flags under `_key` say which slots have `key`."""
    if isinstance(batched, Mapping):
        return {
            key: _row(value, row, rows)
            for key, value in batched.items()
            if not (str(key).startswith("_") and key[1:] in batched)
            and (f"_{key}" not in batched or batched[f"_{key}"][row])
        }
    if isinstance(batched, tuple):
        return tuple(_row(value, row, rows) for value in batched)
    has_rows = isinstance(batched, list) or getattr(batched, "ndim", 0) > 0
    return batched[row] if has_rows and len(batched) == rows else batched


def _final(info: Mapping[str, Any], name: str) -> tuple[Nest, Any]:
    """Gives the last observation and `info` that same-step autoreset has replaced."""
    if "final_obs" not in info:
        raise InputError(
            f"{name} resets in an episode's last step, but its info has no 'final_obs', from "
            "which a truncated episode bootstraps"
        )
    return info["final_obs"], info.get("final_info", {})
