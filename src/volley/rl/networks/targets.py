"""A target network: a lagging copy, updated periodically or by Polyak averaging."""

from collections.abc import Callable
from typing import Generic, TypeVar

import tensorflow as tf

from volley.rl.core.variables import named_variables
from volley.rl.networks.layers import seeded

Copy = TypeVar("Copy")


class TargetNetwork(Generic[Copy]):
    def __init__(
        self, source: Copy, make: Callable[[], Copy], every_updates: int = 1, share: float = 1.0
    ) -> None:
        """It moves by `share` of the way to the source, once in `every_updates`."""
        with seeded(None):
            self.network = make()
        self.variables = named_variables(self.network, "target")
        self._sources = named_variables(source, "target")
        self._every_updates, self._share = every_updates, share

    def update(self, updates: tf.Tensor) -> None:
        """Call it before each update, with the count so far. The first call copies it whole."""
        for name, copy in self.variables.items():
            source = tf.convert_to_tensor(self._sources[name])
            self._move(copy, source, tf.convert_to_tensor(updates))

    def _move(self, copy: tf.Variable, source: tf.Tensor, updates: tf.Tensor) -> None:
        def step() -> None:
            share = tf.where(updates == 0, 1.0, self._share)
            copy.assign(source if self._share == 1 else copy + share * (source - copy))

        if not copy.trainable:  # input statistics, which both must see alike
            copy.assign(source)
        elif self._every_updates == 1:
            step()
        else:
            tf.cond(updates % self._every_updates == 0, step, lambda: None)
