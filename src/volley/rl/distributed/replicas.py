"""Arithmetic that comes out the same however `tf.distribute` splits a batch."""

from collections.abc import Sequence

import tensorflow as tf

from volley.envs.specs import Nest


def total(value: Nest) -> Nest:
    """Sums over the replicas."""
    context = tf.distribute.get_replica_context()
    return value if context.num_replicas_in_sync == 1 else context.all_reduce("SUM", value)


def largest(values: tf.Tensor) -> tf.Tensor:
    """Gives the largest of all replicas' values."""
    context = tf.distribute.get_replica_context()
    mine = tf.stop_gradient(tf.reduce_max(values))
    if context.num_replicas_in_sync == 1:
        return mine
    # Sums are the one exchange that XLA compiles under every strategy.
    place = tf.range(context.num_replicas_in_sync) == context.replica_id_in_sync_group
    return tf.reduce_max(total(tf.where(place, mine, tf.zeros_like(mine))))


def mean_share(values: tf.Tensor, weights: tf.Tensor | None = None) -> tf.Tensor:
    """Gives this replica's part of the global weighted mean. The parts add up to the mean."""
    if weights is None:
        return tf.reduce_mean(values) / tf.distribute.get_replica_context().num_replicas_in_sync
    return tf.reduce_sum(values * weights) / tf.maximum(total(tf.reduce_sum(weights)), 1.0)


def standardize(values: tf.Tensor, weights: tf.Tensor, min_std: float = 0.0) -> tf.Tensor:
    """Subtracts the global weighted mean, and divides by the global standard deviation."""
    centred = values - total(mean_share(values, weights))
    std = tf.sqrt(total(mean_share(tf.square(centred), weights)))
    return centred / (tf.maximum(std, min_std) + 1e-8)


def normal(shape: Sequence[int], seed: tf.Tensor) -> tf.Tensor:
    """Gives this replica's rows of the [B, ...] noise that one device would draw for all."""
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return tf.random.stateless_normal(shape, seed)
    noise = tf.random.stateless_normal([context.num_replicas_in_sync, *shape], seed)
    return tf.gather(noise, context.replica_id_in_sync_group)
