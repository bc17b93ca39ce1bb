"""The unit that an agent measures rewards in, so that it learns tiny and huge ones like others."""

import math

import tensorflow as tf

from volley.rl.core.step import Step
from volley.rl.distributed import replicas

_MOST_ORDINARY_MEAN = 30.0  # about twice Pendulum's worst step
_LEAST_ORDINARY_COST = 1e-4  # of a step, in a task whose goal pays 1
_MISFIT_FACTOR = 100.0


class RewardScale(tf.Module):
    """The unit is the largest reward so far, or 1 for good once rewards are of ordinary size.

    A spread would not do. That of a rare reward is far below the reward itself, and that of
    returns which are all alike is only noise.

    A negative `unit` is another environment's. The first rewards drop it if they are far from it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.unit = tf.Variable(0.0, trainable=False)  # 0 until the rewards have shown their size

    def __call__(self) -> tf.Tensor:
        return tf.where(tf.abs(self.unit) > 0, tf.abs(self.unit), 1.0)

    def update(self, steps: Step) -> None:
        highest, worst = (
            replicas.largest(tf.where(steps.is_first, -math.inf, rewards))
            for rewards in (steps.reward, -steps.reward)
        )
        largest, sizes = tf.maximum(highest, worst), tf.abs(steps.reward)
        mean = replicas.total(replicas.mean_share(sizes, tf.sign(sizes)))  # of all but zeros
        terminates = replicas.largest(tf.cast(steps.is_terminal, tf.float32)) > 0
        unit = tf.abs(self.unit)
        is_far = (largest * _MISFIT_FACTOR <= unit) | (mean > _MISFIT_FACTOR * unit)
        unit = tf.where((self.unit < 0) & is_far, 0.0, unit)

        # Magnified, what comes before a rare goal would end the search for it.
        returns_are_alike = (highest == -worst) & ~terminates
        are_ordinary_costs = (highest <= 0) & (worst >= _LEAST_ORDINARY_COST)
        waits = (unit == 0) & (largest < 1) & (returns_are_alike | are_ordinary_costs)

        wanted = tf.where(mean > _MOST_ORDINARY_MEAN, largest, tf.minimum(largest, 1.0))
        unit = tf.where(waits | (unit == 1), unit, tf.maximum(unit, wanted))
        self.unit.assign(tf.where(largest > 0, unit, self.unit))
