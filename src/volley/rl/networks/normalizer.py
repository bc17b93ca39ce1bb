"""Observation normalisation by running statistics."""

import numpy as np
import tensorflow as tf

from volley.envs.specs import ArraySpec
from volley.rl.distributed import replicas

_CLIP = 10.0  # or a number that has hardly varied so far would swamp all others


class Normalizer(tf.Module):
    """Standardises unbounded numbers by their running mean and variance.

    Bounded ones are scaled to [-1, 1], from their bounds drawn in to `bound_deviations` standard
    deviations. Looser bounds say nothing about the numbers within them.
    A negative `count` marks another environment's statistics. The next update replaces them for
    each number whose values lie far outside them, since pooling would hide its variation for good.
    """

    def __init__(self, spec: ArraySpec, bound_deviations: float) -> None:
        super().__init__()
        self._centre, self._reach, is_bounded = (
            np.broadcast_to(each, spec.shape).flatten()
            for each in (*spec.centre_and_half_range(), spec.is_bounded)
        )
        self._deviations = np.where(is_bounded, bound_deviations, 1).astype(np.float32)
        self._max_spread = np.where(is_bounded, self._reach, np.inf).astype(np.float32)
        self._centre_shift = is_bounded.astype(np.float32)
        self.count = tf.Variable(0.0, trainable=False)
        self.mean = tf.Variable(self._centre, trainable=False)
        self.variance = tf.Variable(tf.zeros_like(self._centre), trainable=False)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        """Gives [N, numbers]. Until the first update it goes by the bounds alone."""
        spread = tf.minimum(tf.sqrt(self.variance) * self._deviations, self._max_spread)
        spread = tf.where(spread > 0, spread, self._reach)
        shift = self._centre_shift * tf.clip_by_value(self._centre - self.mean, -spread, spread)
        limit = tf.where(tf.abs(self.count) > 0, _CLIP, np.finfo(np.float32).max)
        return tf.clip_by_value((self._as_rows(values) - self.mean - shift) / spread, -limit, limit)

    def update(self, values: tf.Tensor) -> None:
        """Merges every replica's values into the statistics (Chan et al., 1979)."""
        numbers = self._as_rows(values)
        rows = numbers.shape[0] * tf.distribute.get_replica_context().num_replicas_in_sync

        def mean_of(terms: tf.Tensor) -> tf.Tensor:
            return replicas.total(tf.reduce_sum(terms, 0)) / rows

        mean = mean_of(numbers)
        mean += mean_of(numbers - mean)  # undoes the rounding, so that a constant has no variance
        variance = mean_of(tf.square(numbers - mean))
        count, step = tf.abs(self.count) + rows, mean - self.mean
        is_far = variance + step * step > _CLIP**2 * self.variance
        share = tf.where((self.count < 0) & is_far, 1.0, rows / count)
        between = share * (1 - share) * step * step
        self.variance.assign((1 - share) * self.variance + share * variance + between)
        self.mean.assign(tf.where(share == 1, mean, self.mean + share * step))
        self.count.assign(count)

    def _as_rows(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(values, tf.float32), [-1, len(self._centre)])
