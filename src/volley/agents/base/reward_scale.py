"""Reward normalisation, by which an agent learns tiny and huge rewards like ordinary ones."""

import math
import operator
from collections.abc import Callable, Collection

import tensorflow as tf

from volley.agents.base.actor_critic import ValueScale
from volley.envs.step import Step
from volley.rl.core.agent import Metrics, Variables
from volley.rl.core.batch import Batch
from volley.rl.core.variables import named_variables
from volley.rl.distributed import replicas

_UNIT = "reward_unit"  # the extra that says which unit the actor had
_MAX_ORDINARY_MEAN = 30.0  # about twice Pendulum's worst step
_MIN_ORDINARY_COST = 1e-4  # of a step, in a task whose goal pays 1
_MISMATCH_FACTOR = 100.0


class RewardScale(tf.Module):
    """The unit is the largest reward so far, or 1 for good once rewards are of ordinary size.

    A standard deviation would not do. That of a rare reward is far below the reward itself,
    and that of returns which are all alike is only noise.

    With `least_steps`, the unit also grows to what that many steps pay on average. Values of dense
    rewards then stay within reach of a head, and a goal's reward within a Huber loss's width.

    A negative `unit` is another environment's. The first rewards drop it if they are far from it.
    """

    def __init__(self, least_steps: int = 0) -> None:
        super().__init__()
        self._least_steps = least_steps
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
        is_far = (largest * _MISMATCH_FACTOR <= unit) | (mean > _MISMATCH_FACTOR * unit)
        unit = tf.where((self.unit < 0) & is_far, 0.0, unit)

        # Magnified, what comes before a rare goal would end the search for it.
        returns_are_alike = (highest == -worst) & ~terminates
        are_ordinary_costs = (highest <= 0) & (worst >= _MIN_ORDINARY_COST)
        waits = (unit == 0) & (largest < 1) & (returns_are_alike | are_ordinary_costs)

        wanted = tf.where(mean > _MAX_ORDINARY_MEAN, largest, tf.minimum(largest, 1.0))
        unit = tf.where(waits | (unit == 1), unit, tf.maximum(unit, wanted))
        if self._least_steps:
            paid = self._least_steps * replicas.total(replicas.mean_share(sizes))
            unit = tf.where(waits, unit, tf.maximum(unit, paid))
        self.unit.assign(tf.where(largest > 0, unit, self.unit))


class RewardScaler:
    """Converts between the environment's unit of reward and the one that a network computes in.

    Steps hold rewards and values in the environment's unit. A disabled scaler changes nothing.

    Args:
        heads: The attribute names of the last layers of all that gives values.
        extras: The extras of a step that are values.
        multiply: Multiplies the returns that values stand for, where those are transformed.
        least_steps: See `RewardScale`.
    """

    def __init__(
        self,
        is_enabled: bool,
        heads: Collection[str] = (),
        extras: Collection[str] = (),
        multiply: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] = operator.mul,
        least_steps: int = 0,
    ) -> None:
        self._scale = RewardScale(least_steps) if is_enabled else None
        self._heads, self._extras, self._multiply = set(heads), extras, multiply
        self.variables = named_variables(self._scale, "reward_scale")

    @property
    def unit(self) -> tf.Tensor | float:
        return self._scale() if self._scale else 1.0

    def to_env_units(self, values: tf.Tensor) -> tf.Tensor:
        return self._multiply(values, self.unit) if self._scale else values

    def with_unit(self, extras: Metrics, step: Step) -> Metrics:
        """Adds the unit in which an actor has estimated the values among these extras."""
        if not self._scale:
            return extras
        return extras | {_UNIT: tf.broadcast_to(self.unit, tf.shape(step.is_first))}

    def scale(self, steps: Step) -> Step:
        """Gives the rewards, and the values among the extras, in the network's unit."""
        if not self._scale:
            return steps
        unit, extras = self.unit, steps.extras
        if _UNIT in extras:
            # What an actor estimated before the unit was set is noise, and must not be magnified.
            factor = 1 / tf.maximum(extras[_UNIT], unit)
            extras = extras | {name: self._multiply(extras[name], factor) for name in self._extras}
        return steps._replace(reward=steps.reward / unit, extras=extras)

    def update_and_scale(
        self, batch: Batch, variables: Variables, value_scale: ValueScale | None = None
    ) -> Batch:
        """Fits the unit to a batch's rewards, and gives the batch in that unit.

        When the unit grows, the value heads among `variables` shrink, and so keep what they have
        learned, as in PopArt (van Hasselt et al., 2016).
        """
        if not self._scale:
            return batch
        before = self.unit
        self._scale.update(batch.steps)
        # The unit only falls when it is set anew. Values in the old one meant little.
        factor = tf.minimum(before / self.unit, 1.0)
        for path, variable in variables.items():
            *owners, kind = path.split("/")
            if kind in ("kernel", "bias") and self._heads.intersection(owners):
                variable.assign(variable * factor)
        if value_scale:
            value_scale.shrink(factor)
        return batch._replace(steps=self.scale(batch.steps))
