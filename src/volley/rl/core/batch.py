"""A batch of steps, and the transitions that a loss reads from it."""

from typing import Any, NamedTuple

import tensorflow as tf

from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core.frame_stacks import select


class Batch(NamedTuple):
    steps: Step  # [T, B, ...]
    state: Nest  # [B, ...], the recurrent state before the first row
    importance: Any = ()  # [B] weights, at most 1, that correct for prioritized sampling

    def with_observation(self, observation: Nest) -> "Batch":
        return self._replace(steps=self.steps._replace(observation=observation))


def without_last_row(batch: Batch, **extras: tf.Tensor) -> Batch:
    """Drops the row that was only there to bootstrap from, and adds [T, B] extras to the rest."""
    steps = select(batch.steps, lambda rows: rows[:-1])
    return batch._replace(steps=steps._replace(extras=dict(steps.extras) | extras))


def first_row(steps: Step) -> Step:
    return select(steps, lambda rows: rows[0])


class Transitions(NamedTuple):
    r_t: tf.Tensor
    discount_t: tf.Tensor
    is_real: tf.Tensor  # 0 from an episode's last row to the next one's first, else 1


def transitions(steps: Step, values: tf.Tensor, gamma: float) -> Transitions:
    """Reads the T transitions between T + 1 rows, given each row's value.

    Only termination and a lost life zero a real transition's discount, so a truncated episode
    bootstraps from its last observation. The gap between two episodes gets that observation's
    value as its reward and no discount: its error is zero, and no return crosses it.
    """
    is_gap = steps.is_last[:-1]
    stops = steps.is_terminal[1:] | steps.life_lost[1:] | is_gap
    return Transitions(
        r_t=tf.where(is_gap, tf.stop_gradient(values[:-1]), steps.reward[1:]),
        discount_t=tf.where(stops, 0.0, gamma),
        is_real=tf.cast(~is_gap, tf.float32),
    )


class Leap(NamedTuple):
    """An n-step transition, from a window's first row to the row that it bootstraps from."""

    r_t: tf.Tensor
    discount_t: tf.Tensor
    row: tf.Tensor

    def landing(self, rows: Nest) -> Nest:
        """Picks each window's bootstrap row from [T, B, ...] rows."""
        index = tf.stack([self.row, tf.range(self.row.shape[0])], axis=1)
        return select(rows, lambda leaf: tf.gather_nd(leaf, index))


def is_unbroken(steps: Step) -> tf.Tensor:
    """Marks those of the T transitions of T + 1 rows before which no episode or life has ended."""
    ends = tf.cast(steps.is_last[1:] | steps.life_lost[1:], tf.int32)
    return tf.cumsum(ends, exclusive=True) == 0


def leap(
    steps: Step, gamma: tf.Tensor | float, return_steps: tf.Tensor | int | None = None
) -> Leap:
    """Joins the n transitions of n + 1 rows into one, which is shorter where an episode ends.

    With `return_steps`, it joins no more than so many.
    """
    is_taken = is_unbroken(steps)
    if return_steps is not None:
        is_taken &= tf.range(is_taken.shape[0])[:, None] < return_steps
    discount_t = tf.where(steps.is_terminal[1:] | steps.life_lost[1:], 0.0, gamma)
    discount_t = tf.where(is_taken, discount_t, 1.0)
    r_t = tf.where(is_taken, steps.reward[1:], 0.0) * tf.math.cumprod(discount_t, exclusive=True)
    row = tf.reduce_sum(tf.cast(is_taken, tf.int32), 0)
    return Leap(tf.reduce_sum(r_t, 0), tf.reduce_prod(discount_t, 0), row)
