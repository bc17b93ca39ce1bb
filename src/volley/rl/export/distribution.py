"""A policy's distribution, over the environment's own actions and in NumPy's arrays."""

import secrets
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from volley.common.errors import InputError
from volley.envs.specs import ArraySpec, Nest
from volley.rl.core import actions
from volley.rl.networks.distributions import (
    MASKED,
    Categorical,
    Distribution,
    EpsilonGreedy,
    SquashedGaussian,
)


class ActionDistribution:
    """A distribution over actions. Its results have a batch axis if the observation had one."""

    def __init__(self, choices: Distribution, spec: Nest, is_batch: bool) -> None:
        self._choices, self._spec, self._is_batch = choices, spec, is_batch

    def sample(self, seed: int | None = None) -> Nest:
        """The same seed gives the same actions. Without one, each call draws anew."""
        pair = tf.constant([secrets.randbits(63) if seed is None else seed, 0], tf.int64)
        return self._to_numpy(actions.from_choice(self._spec, self._choices.sample(pair)))

    def mode(self) -> Nest:
        return self._to_numpy(actions.from_choice(self._spec, self._choices.mode()))

    def log_probability(self, action: Any) -> np.ndarray:
        """For a Box it is a density, in the Box's own units."""
        spec, rows = self._spec, len(self._choices.entropy())

        def as_rows(leaf: ArraySpec, given: Any) -> np.ndarray:
            return np.broadcast_to(np.asarray(given, np.float64), (rows, *leaf.shape))

        try:
            action = tree.map_structure_up_to(spec, as_rows, spec, action, check_types=False)
        except (TypeError, ValueError) as error:
            shown = tree.map_structure(str, spec)
            raise InputError(f"expected {rows} actions of {shown}, or one: {error}") from error
        is_index = isinstance(self._choices, Categorical | EpsilonGreedy)
        choice = (actions.to_index if is_index else actions.to_vector)(spec, action)
        result = self._choices.log_probability(choice)
        by_leaf = map(self._is_possible, tree.flatten(spec), tree.flatten(action))
        is_possible = np.all([*by_leaf, ~(result.numpy() <= MASKED / 2)], 0)
        return self._to_numpy(tf.where(is_possible, result - self._log_jacobian(), -np.inf))

    def entropy(self) -> np.ndarray:
        return self._to_numpy(self._choices.entropy() + self._log_jacobian())

    def _is_possible(self, leaf: ArraySpec, values: np.ndarray) -> np.ndarray:
        is_inside = (leaf.minimum <= values) & (values <= leaf.maximum)
        if actions.is_continuous(leaf):
            is_inside |= not isinstance(self._choices, SquashedGaussian)
        else:
            is_inside &= values == np.round(values)
        return is_inside.reshape(len(values), -1).all(1)

    def _log_jacobian(self) -> float:
        boxes = filter(actions.is_continuous, tree.flatten(self._spec))
        reaches = [np.broadcast_to(box.centre_and_half_range()[1], box.shape) for box in boxes]
        return float(sum(np.log(reach).sum() for reach in reaches))

    def _to_numpy(self, rows: Nest) -> Nest:
        return tree.map_structure(lambda x: x.numpy() if self._is_batch else x.numpy()[0], rows)
