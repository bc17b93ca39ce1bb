"""An n and a discount that change after the start and after each reset (Schwarzer et al., 2023)."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from volley.agents.base.configs import ReplayConfig
from volley.common.errors import InputError
from volley.common.settings import setting
from volley.rl.core.experience import Windows


class Horizon(NamedTuple):
    """The last two arguments of `leap`."""

    discount: tf.Tensor | float
    return_steps: tf.Tensor | int


@dataclasses.dataclass(frozen=True)
class AnnealingConfig(ReplayConfig):
    """The settings of an agent with a replay buffer whose n and discount are annealed."""

    annealing_updates: int = setting(0, 0)
    first_return_steps: int | None = setting(None, 1, 100)
    first_discount: float | None = setting(None, 0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.annealing_updates and self.first_return_steps is self.first_discount is None:
            raise InputError(
                "agent.annealing_updates needs agent.first_return_steps or agent.first_discount"
            )

    @property
    def experience(self) -> Windows:
        first = self.first_return_steps if self.annealing_updates else None
        rows = max(self.return_steps, first or 1) + 1
        return self.windows(rows, stride_steps=1, are_transitions=True)

    def horizon(self, updates: tf.Tensor) -> Horizon:
        """Takes `optimizer.steps`. Both n and 1 - discount move geometrically."""
        horizon = Horizon(self.discount, self.return_steps)
        if not self.annealing_updates:
            return horizon
        # With resets that come sooner, the final values would never be reached.
        span_updates = min(self.annealing_updates, self.reset_updates or self.annealing_updates)
        share = tf.minimum(tf.cast(updates, tf.float32) / span_updates, 1.0)

        def between(first: float, last: float) -> tf.Tensor:
            return tf.pow(first, 1 - share) * tf.pow(last, share)

        if self.first_discount is not None:
            # A preset's first discount must not lengthen a horizon that the user has shortened.
            first_rest = tf.maximum(1.0 - self.first_discount, 1.0 - self.discount)
            rest = between(first_rest, 1.0 - self.discount)
            horizon = horizon._replace(discount=1 - rest)
        if self.first_return_steps is not None:
            steps = between(float(self.first_return_steps), float(self.return_steps))
            horizon = horizon._replace(return_steps=tf.cast(tf.round(steps), tf.int32))
        return horizon
