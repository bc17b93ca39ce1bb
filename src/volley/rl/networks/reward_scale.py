"""The unit that an agent measures rewards in, so that it learns tiny and huge ones like others."""

import math

import tensorflow as tf

from volley.rl import replicas
from volley.rl.step import Step

_MOST_ORDINARY_MEAN = 30.0  # about twice Pendulum's worst step
_LEAST_ORDINARY_COST = 1e-4  # of a step, in a task whose goal pays 1


class RewardScale(tf.Module):
    """The unit is the largest reward so far, or 1 for good once rewards are of ordinary size.

    A spread would not do. That of a rare reward is far below the reward itself, and that of
    returns which are all alike is only noise.
    """

    def __init__(self) -> None:
        super().__init__()
        self.unit = tf.Variable(0.0, trainable=False)  # 0 until the rewards have shown their size

    def __call__(self) -> tf.Tensor:
        return tf.where(self.unit > 0, self.unit, 1.0)

    def update(self, steps: Step) -> None:
        highest, worst = (
            replicas.largest(tf.where(steps.is_first, -math.inf, rewards))
            for rewards in (steps.reward, -steps.reward)
        )
        largest, sizes = tf.maximum(highest, worst), tf.abs(steps.reward)
        mean = replicas.total(replicas.mean_share(sizes, tf.sign(sizes)))  # of all but zeros
        terminates = replicas.largest(tf.cast(steps.is_terminal, tf.float32)) > 0
        # Magnified, what comes before a rare goal would end the search for it.
        returns_are_alike = (highest == -worst) & ~terminates
        are_ordinary_costs = (highest <= 0) & (worst >= _LEAST_ORDINARY_COST)
        waits = (self.unit == 0) & (largest < 1) & (returns_are_alike | are_ordinary_costs)

        wanted = tf.where(mean > _MOST_ORDINARY_MEAN, largest, tf.minimum(largest, 1.0))
        stays = waits | (self.unit == 1)
        self.unit.assign(tf.where(stays, self.unit, tf.maximum(self.unit, wanted)))
