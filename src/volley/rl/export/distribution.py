"""A policy's distribution, over the environment's own actions and in NumPy's arrays."""

import secrets
from typing import Any

import numpy as np
import tensorflow as tf

from volley.common.errors import InputError
from volley.envs.specs import ArraySpec
from volley.rl.core import actions
from volley.rl.networks.distributions import Distribution, SquashedGaussian


class ActionDistribution:
    """A distribution over actions. Its results have a batch axis if the observation had one."""

    def __init__(self, choices: Distribution, spec: ArraySpec, is_batch: bool) -> None:
        self._choices, self._spec, self._is_batch = choices, spec, is_batch

    def sample(self, seed: int | None = None) -> np.ndarray:
        """The same seed gives the same actions. Without one, each call draws anew."""
        pair = tf.constant([secrets.randbits(63) if seed is None else seed, 0], tf.int64)
        return self._to_numpy(actions.from_choice(self._spec, self._choices.sample(pair)))

    def mode(self) -> np.ndarray:
        return self._to_numpy(actions.from_choice(self._spec, self._choices.mode()))

    def log_probability(self, action: Any) -> np.ndarray:
        """For a Box it is a density, in the Box's own units."""
        spec, rows = self._spec, len(self._choices[0])
        try:
            action = np.broadcast_to(np.asarray(action, np.float64), (rows, *spec.shape))
        except (TypeError, ValueError) as error:
            raise InputError(f"expected {rows} actions of {spec}, or one: {error}") from error
        if actions.is_discrete(spec):
            is_possible = np.isin(action, np.arange(spec.minimum, spec.maximum + 1))
            result = self._choices.log_probability(actions.to_index(spec, action))
        else:
            result = self._choices.log_probability(actions.to_unit(spec, action))
            is_inside = ((spec.minimum <= action) & (action <= spec.maximum)).reshape(rows, -1)
            is_possible = is_inside.all(1) | (not isinstance(self._choices, SquashedGaussian))
        return self._to_numpy(tf.where(is_possible, result - self._log_jacobian(), -np.inf))

    def entropy(self) -> np.ndarray:
        return self._to_numpy(self._choices.entropy() + self._log_jacobian())

    def _log_jacobian(self) -> float:
        if actions.is_discrete(self._spec):
            return 0.0
        reach = np.broadcast_to(self._spec.centre_and_half_range()[1], self._spec.shape)
        return float(np.log(reach).sum())

    def _to_numpy(self, rows: tf.Tensor) -> np.ndarray:
        return rows.numpy() if self._is_batch else rows.numpy()[0]
