"""What a vector environment declares about itself, and one slot's part of what it gives."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import tree
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

from volley.common.errors import InputError
from volley.envs import making
from volley.envs.config import EnvConfig
from volley.envs.specs import Nest

_MAX_SEED = 2**30  # native code takes an int32, and adds each slot's number


class UserVectorEnv:
    """The user's vector environment, with what must be known about it."""

    def __init__(self, config: EnvConfig, seeds: Sequence[int], renders: bool) -> None:
        self._seeds, self._is_seeded = list(seeds), making.takes_seed(config)
        self._name = config.name
        self.own = env = making.make_vector_env(config, len(seeds), seeds[0] % _MAX_SEED, renders)
        inner = getattr(env, "unwrapped", env)
        self.has_copies = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        self.observation_space = getattr(env, "single_observation_space", env.observation_space)
        self.action_space = getattr(env, "single_action_space", env.action_space)
        # The attribute comes first, because instances may share one `metadata`.
        declared = getattr(env, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(inner, "autoreset_mode", declared))
        self.may_pass_cap = _may_pass(inner, config.max_episode_frames)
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
        self._unwrapped_keys: set[str] | None = None  # of the last step's info
        self._watch_wrappers()

    def seeded_reset(self) -> tuple[Nest, Any]:
        if self.has_copies:
            return self.own.reset(seed=self._seeds)
        return (
            self.own.reset() if self._is_seeded else self.own.reset(seed=self._seeds[0] % _MAX_SEED)
        )

    def final_of(self, info: Mapping[str, Any]) -> tuple[Nest, Any]:
        """Gives the last observation and `info` that same-step autoreset has replaced."""
        if "final_obs" not in info:
            raise InputError(
                f"{self._name} resets in an episode's last step, but its info has no 'final_obs', "
                "from which a truncated episode bootstraps"
            )
        # The outer info is the next episode's, but for what vector wrappers have added.
        known = self._unwrapped_keys or info
        added = {key: value for key, value in info.items() if key not in known}
        return info["final_obs"], {**info.get("final_info", {}), **added}

    def _watch_wrappers(self) -> None:
        """Changes methods, since a layer in between would hide its attributes from a wrapper."""
        env = self.own
        while isinstance(env, gymnasium.vector.VectorWrapper):
            env = env.env
            env.reset = functools.partial(_reset_with_own_options, env.reset)  # type: ignore[method-assign]
        if env is not self.own and self.mode == AutoresetMode.SAME_STEP:
            env.step = functools.partial(self._step_unwrapped, env.step)

    def _step_unwrapped(self, step: Callable[[Nest], Any], actions: Nest) -> Any:
        results = step(actions)
        self._unwrapped_keys = set(results[-1]) if isinstance(results[-1], Mapping) else None
        return results

    def _normalizes(self) -> bool:
        env = self.own
        while isinstance(env, gymnasium.vector.VectorWrapper):
            if isinstance(env, NormalizeObservation | NormalizeReward):
                return True
            env = env.env
        names = ("obs_rms", "return_rms") if self.has_copies else ()
        return any(env.call("has_wrapper_attr", name)[0] for name in names)


class SingleSlot(gymnasium.Env):
    """A vector environment of one slot, as a plain one."""

    def __init__(self, env: UserVectorEnv) -> None:
        self._env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.render_mode = getattr(env.own, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return row_of(self._env.own.reset() if seed is None else self._env.seeded_reset(), 0, 1)

    def step(self, action: Nest) -> Any:
        results = self._env.own.step(tree.map_structure(lambda leaf: leaf[None], action))
        observation, reward, is_terminal, is_truncated, info = row_of(results, 0, 1)
        if (is_terminal or is_truncated) and self._env.mode == AutoresetMode.SAME_STEP:
            observation, info = self._env.final_of(info)
        return observation, reward, is_terminal, is_truncated, info

    def render(self) -> Any:
        return self._env.own.render()[0]

    def close(self) -> None:
        self._env.own.close()


def row_of(batched: Any, row: int, rows: int) -> Any:
    """Picks one slot's part. In an `info`, the flags under `_key` say which slots have `key`."""
    if isinstance(batched, Mapping):
        return {
            key: row_of(value, row, rows)
            for key, value in batched.items()
            if not (str(key).startswith("_") and key[1:] in batched)
            and (f"_{key}" not in batched or batched[f"_{key}"][row])
        }
    if isinstance(batched, tuple):
        return tuple(row_of(value, row, rows) for value in batched)
    has_rows = isinstance(batched, list) or getattr(batched, "ndim", 0) > 0
    return batched[row] if has_rows and len(batched) == rows else batched


def _reset_with_own_options(reset: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Gymnasium pops `reset_mask`, after which a wrapper further out sees a reset of all slots."""
    if options := keywords.get("options"):
        keywords["options"] = dict(options)
    return reset(*arguments, **keywords)


def _may_pass(env: Any, cap_steps: int) -> bool:
    """With no declared limit, only a cap that the user has set is expected to end episodes."""
    for owner in (env, getattr(env, "spec", None)):
        if limit_steps := getattr(owner, "max_episode_steps", None):
            return bool(limit_steps > cap_steps)
    return cap_steps != EnvConfig.max_episode_frames
