"""Shrink and perturb (Ash and Adams, 2020): moves weights back toward a new initialisation."""

import math
from collections.abc import Callable

import tensorflow as tf

from volley.rl.core.agent import Variables
from volley.rl.core.variables import distinct


class ShrinkAndPerturb(tf.Module):
    """Must be made while the weights are as they were initialised.

    A new kernel is uniform noise with the first one's mean and deviation. That needs no layer's
    initialiser, so it serves a user's layers too, and no QR decomposition inside a compiled step.
    A vector, such as a bias, goes back to its first values.
    """

    def __init__(self, weights: Variables) -> None:
        super().__init__()
        self._weights = distinct(weights)
        # Saved, because a resumed learner may never have had the first weights.
        self.means: Variables = {}
        self.deviations: Variables = {}
        for name, weight in self._weights.items():
            first = tf.convert_to_tensor(weight)
            if first.shape.rank > 1:
                self.deviations[name] = tf.Variable(tf.math.reduce_std(first), trainable=False)
                first = tf.reduce_mean(first)
            self.means[name] = tf.Variable(first, trainable=False)

    def apply(self, kept_share: Callable[[str], float], seed: tf.Tensor) -> None:
        """Each variable keeps the share that is given for its name. The rest of it is new."""
        seeds = tf.random.experimental.stateless_split(seed, len(self._weights))
        for index, (name, weight) in enumerate(self._weights.items()):
            fresh = tf.convert_to_tensor(self.means[name])
            if name in self.deviations:
                noise = tf.random.stateless_uniform(weight.shape, seeds[index], -1, 1)
                fresh += math.sqrt(3) * self.deviations[name] * noise
            share = kept_share(name)
            weight.assign(share * weight + (1 - share) * fresh)
