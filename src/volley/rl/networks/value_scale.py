"""Lets a value head learn in units of the returns' spread, however long an episode is."""

import tensorflow as tf

from volley.rl.distributed import replicas

_SLOWEST_RATE = 0.02


class ValueScale(tf.Module):
    def __init__(self) -> None:
        super().__init__()
        self.moments = tf.Variable([0.0, 0.0], trainable=False)  # the mean, and the mean square
        self.batches_seen = tf.Variable(0.0, trainable=False)

    @property
    def spread(self) -> tf.Tensor:
        """At least 1, so that noise is never magnified where all returns are alike."""
        return tf.sqrt(tf.maximum(self.moments[1] - tf.square(self.moments[0]), 1.0))

    def __call__(self, standard_values: tf.Tensor) -> tf.Tensor:
        return standard_values * self.spread + self.moments[0]

    def shrink(self, factor: tf.Tensor) -> None:
        self.moments.assign(self.moments * tf.stack([factor, factor**2]))

    def update(self, returns: tf.Tensor, weights: tf.Tensor) -> None:
        shares = [replicas.mean_share(returns**power, weights) for power in (1, 2)]
        seen = replicas.total(tf.stack(shares))
        rate = tf.maximum(1 / self.batches_seen.assign_add(1.0), _SLOWEST_RATE)
        self.moments.assign_add(rate * (seen - self.moments))
