"""What single and vector environments of Gymnasium share: seeding, checks and reading `info`."""

import abc
import contextlib
import dataclasses
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tree

from volley.common.errors import InputError
from volley.common.seeds import derive
from volley.envs import making, masks, specs
from volley.envs.base import BatchedEnv, EnvSpec
from volley.envs.config import EnvConfig
from volley.envs.spaces import as_arrays, fits, to_spec
from volley.envs.specs import Nest

MAKING, PLAYING, OBSERVATION_SPACE, ACTION_SPACE = range(4)  # streams of a slot's seed

_WAY_OUT = "To ignore masks, set env.mask_actions=false"

Masks = Sequence[np.ndarray | None]  # by slot, with None where the environment gave none


class GymBase(BatchedEnv):
    def __init__(self, config: EnvConfig, seeds: Sequence[int]) -> None:
        super().__init__(len(seeds), config.clip_rewards)
        self._config, self._name = config, config.name
        self._seeds = [seed % 2**32 for seed in seeds]  # all that NumPy's older generator takes

    @abc.abstractmethod
    def _trial_info(self) -> Any:
        """Resets one environment, with no seed, and gives its `info`."""

    def probe(self) -> None:
        if self._reads_masks:
            with self._making():
                self._first_masks([self._read_mask(self._trial_info())])

    @contextlib.contextmanager
    def _making(self) -> Iterator[None]:
        with making.keeping_global_generators():
            self._seed_global_generators(MAKING)
            yield

    def _seed_global_generators(self, stream: int) -> None:
        """Many environments draw from these, and forked actors would all draw the same."""
        seed = derive(self._seeds[0], stream)
        np.random.seed(derive(seed, 0) % 2**32)
        random.seed(derive(seed, 1))

    def _set_spec(self, observation: gymnasium.Space, action: gymnasium.Space, **rest: Any) -> None:
        config = self._config
        self.spec = EnvSpec(
            observation=to_spec(observation, config.largest_bound),
            action=to_spec(action, config.largest_bound),
            has_episode_info=config.log_info,
            **rest,
        )
        self._leaf_specs = specs.by_path(self.spec.observation)
        self._reads_masks = config.mask_actions and bool(masks.choice_counts(self.spec.action))

    def _checked_copy(self, observation: Nest, spec: Nest) -> Nest:
        """Copies it at once, because the environment may draw into the same buffer again."""
        copy = as_arrays(observation, spec)
        if not fits(copy, spec):
            specs.check(spec, copy, f"{self._name} broke its observation space")
        return copy

    def _with_checked_categories(self, batch: Nest) -> Nest:
        for (path, spec), leaf in zip(self._leaf_specs.items(), tree.flatten(batch), strict=True):
            what = f"{self._name} broke its observation space{path and f' at {path}'}"
            specs.check_categories(spec, leaf, what)
        return batch

    def _read_mask(self, info: Any) -> np.ndarray | None:
        if not (self._reads_masks and isinstance(info, Mapping)) or info.get(masks.KEY) is None:
            return None
        try:
            return masks.read(self.spec.action, info[masks.KEY], self._mask_name)
        except InputError as error:
            raise InputError(f"{error}. {_WAY_OUT}") from error

    def _first_masks(self, given: Masks) -> Nest:
        has_mask = any(mask is not None for mask in given)
        if self.learners_spec and self.learners_spec.has_action_mask != has_mask:
            raise InputError(
                f"{self._mask_name} {'comes with' if has_mask else 'is missing from'} the first "
                f"reset, unlike the learner's. It must come with all or with none. {_WAY_OUT}"
            )
        self.spec = dataclasses.replace(self.spec, has_action_mask=has_mask)
        return self._masks(given, False)

    def _masks(self, given: Masks, is_last: Any) -> Nest:
        if self.spec.has_action_mask:
            rows = np.ones((len(given), *self.spec.action_mask.shape), bool)
            for slot, mask in enumerate(given):
                if mask is not None:
                    rows[slot] = mask
            try:
                return masks.checked(self.spec.action, rows, is_last, self._mask_name)
            except InputError as error:
                raise InputError(f"{error}. {_WAY_OUT}") from error
        if any(mask is not None for mask in given):
            raise InputError(
                f"{self._mask_name} comes with a step, but not with the first reset. Give it "
                "there too, or set env.mask_actions=false"
            )
        return ()

    @property
    def _mask_name(self) -> str:
        return f"info[{masks.KEY!r}] of {self._name}"

    def _picture(self, env: Any) -> np.ndarray:
        if env.render_mode != "rgb_array":
            raise InputError(f"a video needs {self._name} to have render_mode='rgb_array'")
        try:
            return np.asarray(env.render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"cannot render {self._name}: {error}") from error
