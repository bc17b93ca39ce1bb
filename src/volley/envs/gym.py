"""Any Gymnasium environment, by its id or as the user's own callable."""

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tree
from gymnasium import spaces

from volley.common import plugins
from volley.common.errors import InputError
from volley.common.seeds import derive
from volley.envs import specs
from volley.envs.base import BatchedEnv, EnvSpec
from volley.envs.config import EnvConfig
from volley.envs.specs import ArraySpec, Nest
from volley.envs.statistics import NormalizingWrappers, Statistics
from volley.envs.step import TimeStep

_MAKING, _PLAYING, _OBSERVATION_SPACE, _ACTION_SPACE = range(4)  # streams of a slot's seed


class GymEnvs(BatchedEnv):
    def __init__(self, config: EnvConfig, seeds: Sequence[int], renders: bool) -> None:
        super().__init__(len(seeds), config.clip_rewards)
        self._name = config.name
        self._seeds = [seed % 2**32 for seed in seeds]  # all that NumPy's older generator takes
        with _global_generators_kept():
            _seed_global_generators(derive(self._seeds[0], _MAKING))
            self._envs = [_make(config, renders and slot == 0) for slot in range(self.size)]
        self._wrappers = [NormalizingWrappers(env, config.keep_statistics) for env in self._envs]
        self.spec = EnvSpec(
            observation=_to_spec(self._envs[0].observation_space, config.largest_bound),
            action=_to_spec(self._envs[0].action_space, config.largest_bound),
            statistics=self._wrappers[0].take(),
        )

    def take_statistics(self) -> Statistics:
        by_slot = [wrappers.take() for wrappers in self._wrappers]
        return tree.map_structure(lambda *leaves: np.stack(leaves), *by_slot)

    def load_statistics(self, statistics: Statistics, freezes: bool) -> None:
        super().load_statistics(statistics, freezes)
        for wrappers in self._wrappers:
            wrappers.load(statistics, freezes)

    def reset(self) -> TimeStep:
        _seed_global_generators(derive(self._seeds[0], _PLAYING))
        observations = []
        for env, seed in zip(self._envs, self._seeds, strict=True):
            env.observation_space.seed(derive(seed, _OBSERVATION_SPACE))
            env.action_space.seed(derive(seed, _ACTION_SPACE))
            observations.append(self._checked_copy(env.reset(seed=seed)[0]))
        return self._first_timestep(self._stack(observations))

    def step(self, action: Nest) -> TimeStep:
        restarts = self._latest.step.is_last
        results = [self._step_slot(slot, action, restarts[slot]) for slot in range(self.size)]
        observations, rewards, scores, terminals, truncations = zip(*results, strict=True)
        return self._next_timestep(
            observation=self._stack(observations),
            reward=np.array(rewards, np.float64),
            score=np.array(scores, np.float64),
            is_terminal=np.array(terminals, bool),
            is_truncated=np.array(truncations, bool),
            life_lost=np.zeros(self.size, bool),
        )

    def _step_slot(self, slot: int, action: Nest, restarts: bool) -> tuple:
        """Gives one slot's observation, reward, score, termination and truncation."""
        env = self._envs[slot]
        if restarts:
            return self._checked_copy(env.reset()[0]), 0.0, 0.0, False, False
        # A copy, because an environment may change its action in place.
        own = tree.map_structure(lambda leaf: leaf[slot].copy(), action)
        observation, reward, is_terminal, is_truncated = env.step(own)[:4]
        reward, unscaled = np.asarray(reward).item(), self._wrappers[slot].unscaled_reward
        score = reward if unscaled is None else unscaled
        return self._checked_copy(observation), reward, score, is_terminal, is_truncated

    def _checked_copy(self, observation: Nest) -> Nest:
        """Copies it at once, because the next slot may draw into the same buffer."""
        row = _as_arrays(observation, self.spec.observation)
        specs.check(self.spec.observation, row, f"{self._name} broke its observation space")
        return row

    def _stack(self, rows: Sequence[Nest]) -> Nest:
        batch = tree.map_structure(lambda *leaves: np.stack(leaves), *rows)
        pairs = zip(tree.flatten(self.spec.observation), specs.by_path(batch).items(), strict=True)
        for spec, (path, leaf) in pairs:
            what = f"{self._name} broke its observation space{path and f' at {path}'}"
            specs.check_categories(spec, leaf, what)
        return batch

    def render(self) -> np.ndarray:
        env = self._envs[0]
        if env.render_mode != "rgb_array":
            raise InputError(f"a video needs {self._name} to have render_mode='rgb_array'")
        try:
            return np.asarray(env.render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"cannot render {self._name}: {error}") from error

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _make(config: EnvConfig, renders: bool) -> gymnasium.Env:
    if plugins.is_plugin(config.name):
        env = plugins.load(config.name)()
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{config.name} returned {type(env).__name__}, not a gymnasium.Env")
    else:
        try:
            options: dict[str, Any] = {"render_mode": "rgb_array"} if renders else {}
            env = gymnasium.make(config.name, disable_env_checker=True, **options)
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(f"cannot make {config.name}: {error}") from error
    return gymnasium.wrappers.TimeLimit(env, config.max_episode_frames)


def _seed_global_generators(seed: int) -> None:
    """Many environments draw from these, and forked actors would all draw the same."""
    np.random.seed(derive(seed, 0) % 2**32)
    random.seed(derive(seed, 1))


@contextlib.contextmanager
def _global_generators_kept() -> Iterator[None]:
    """A user's own process may make an environment only to read its spec."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _to_spec(space: gymnasium.Space, largest_bound: float) -> Nest:
    match space:
        case spaces.Dict():
            return {key: _to_spec(child, largest_bound) for key, child in space.items()}
        case spaces.Tuple():
            return tuple(_to_spec(child, largest_bound) for child in space)
        case spaces.Box():
            return ArraySpec(space.shape, space.dtype, space.low, space.high, largest_bound)
        case spaces.Discrete():
            return ArraySpec((), np.int32, space.start, space.start + space.n - 1, largest_bound)
        case spaces.MultiDiscrete():
            last = space.start + space.nvec - 1
            return ArraySpec(space.shape, np.int32, space.start, last, largest_bound)
        case spaces.MultiBinary():
            return ArraySpec(space.shape, np.int8, 0, 1)
    raise InputError(f"the space {space} has no fixed shape, so it cannot be batched")


def _as_arrays(value: Any, spec: Nest) -> Nest:
    """Casts what keeps its value, and leaves the rest for `specs.check` to name."""
    if isinstance(spec, ArraySpec):
        if isinstance(value, Mapping):
            return value
        array = np.array(value)
        cast = array.astype(spec.dtype, copy=False)
        is_faithful = cast is array or spec.dtype.kind == "f" or np.array_equal(cast, array)
        return cast if is_faithful else array
    if isinstance(spec, dict) and isinstance(value, Mapping):
        return {key: _as_arrays(child, spec.get(key)) for key, child in value.items()}
    if isinstance(spec, tuple) and isinstance(value, tuple | list) and len(value) == len(spec):
        return tuple(map(_as_arrays, value, spec))
    return value
