"""Holds the statistics of an environment's wrappers as variables, to travel with the weights."""

import numpy as np
import tensorflow as tf
import tree

from volley.envs.specs import by_path
from volley.envs.statistics import Moments, Statistics


class EnvStatistics:
    def __init__(self, initial: Statistics) -> None:
        self._moments = tree.map_structure(lambda x: tf.Variable(x, trainable=False), initial)
        self.variables = by_path({"env_statistics": self._moments})

    def read(self) -> Statistics:
        return tree.map_structure(lambda variable: np.asarray(variable.numpy()), self._moments)

    def add(self, by_slot: Statistics) -> None:
        """Merges in the moments that each slot of a batch has brought."""
        merged = tuple(map(Moments.plus, self.read(), by_slot))
        tree.map_structure(lambda variable, value: variable.assign(value), self._moments, merged)
