"""Multi-step returns and advantages."""

from typing import NamedTuple

import tensorflow as tf


class VTrace(NamedTuple):
    errors: tf.Tensor  # the value target minus v_tm1
    pg_advantage: tf.Tensor
    q_estimate: tf.Tensor


def accumulate_backwards(term_t: tf.Tensor, decay_t: tf.Tensor) -> tf.Tensor:
    """Gives x with x[t] = term_t[t] + decay_t[t] * x[t + 1], and x[T] = 0."""
    term_t.shape.assert_is_compatible_with(decay_t.shape)
    return tf.scan(
        lambda later, now: now[0] + now[1] * later,
        (tf.stop_gradient(term_t), tf.stop_gradient(decay_t)),
        initializer=tf.stop_gradient(tf.zeros_like(term_t[0])),
        reverse=True,
    )


def generalized_advantages(
    r_t: tf.Tensor, discount_t: tf.Tensor, values: tf.Tensor, lambda_: float
) -> tf.Tensor:
    """Gives the [T, B] advantages of GAE, from [T + 1, B] values."""
    td_error = r_t + discount_t * values[1:] - values[:-1]
    return accumulate_backwards(td_error, discount_t * lambda_)


def lambda_returns(
    r_t: tf.Tensor, discount_t: tf.Tensor, v_t: tf.Tensor, lambda_: float
) -> tf.Tensor:
    """Mixes the returns of every length, bootstrapping wholly from the last value."""
    bootstrap = tf.concat([(1 - lambda_) * v_t[:-1], v_t[-1:]], axis=0)
    return accumulate_backwards(r_t + discount_t * bootstrap, discount_t * lambda_)


def n_step_returns(
    r_t: tf.Tensor, discount_t: tf.Tensor, v_t: tf.Tensor, n: int, lambda_: float = 1.0
) -> tf.Tensor:
    """Gives each step's return over the next n steps, or as many as the sequence still has."""
    returns = r_t + discount_t * v_t
    for _ in range(n - 1):
        later = tf.concat([returns[1:], v_t[-1:]], axis=0)
        returns = r_t + discount_t * ((1 - lambda_) * v_t + lambda_ * later)
    return tf.stop_gradient(returns)


def vtrace(
    v_tm1: tf.Tensor,
    v_t: tf.Tensor,
    r_t: tf.Tensor,
    discount_t: tf.Tensor,
    rho_tm1: tf.Tensor,
    lambda_: float,
    clip_rho: float = 1.0,
    clip_pg_rho: float = 1.0,
) -> VTrace:
    """Corrects for actions that an older policy chose (Espeholt et al., 2018).

    Args:
        rho_tm1: each action's probability now, over its probability when it was chosen.
    """
    td_error = r_t + discount_t * v_t - v_tm1
    errors = accumulate_backwards(
        tf.minimum(rho_tm1, clip_rho) * td_error, discount_t * lambda_ * tf.minimum(rho_tm1, 1)
    )
    next_errors = tf.concat([errors[1:], tf.zeros_like(errors[:1])], axis=0)
    q_estimate = r_t + discount_t * (v_t + lambda_ * next_errors)
    pg_advantage = tf.minimum(rho_tm1, clip_pg_rho) * (q_estimate - v_tm1)
    return VTrace(errors, tf.stop_gradient(pg_advantage), tf.stop_gradient(q_estimate))
