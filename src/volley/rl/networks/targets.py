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
        updates = tf.convert_to_tensor(updates)
        pairs = [(copy, self._sources[name]) for name, copy in self.variables.items()]

        def move() -> None:
            share = tf.where(updates == 0, 1.0, self._share)
            for copy, source in pairs:
                if copy.trainable:
                    copy.assign(source if self._share == 1 else copy + share * (source - copy))

        for copy, source in pairs:
            if not copy.trainable:  # input statistics, which both must see alike
                copy.assign(source)
        if self._every_updates == 1:
            move()
        else:  # one for all variables, since a GPU waits for the host at each
            tf.cond(updates % self._every_updates == 0, move, lambda: None)
