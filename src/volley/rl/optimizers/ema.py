"""Keeps an exponential moving average (EMA) of the trained weights in the network that acts.

Most of each step is noise, which the average cancels, while the rate stays high enough to leave
a plateau. The trained weights are stored as their difference from the average, `leads`. That
starts at zero, so whatever is written into a new network is also where its training starts.
"""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from volley.rl.core.agent import Variables
from volley.rl.core.variables import distinct


class WeightAverage(tf.Module):
    def __init__(self, weights: Variables, window_updates: int) -> None:
        """An update moves the average by one part in `window_updates`. At 1, nothing is kept."""
        super().__init__()
        self._weights = distinct(weights) if window_updates > 1 else {}
        self._kept_share = 1 - 1 / window_updates
        self.leads = {
            name: tf.Variable(tf.zeros(weight.shape, weight.dtype), trainable=False)
            for name, weight in self._weights.items()
        }

    def restart(self) -> None:
        """Drops the average, and leaves the trained weights in the network."""
        for name, weight in self._weights.items():
            weight.assign(weight + self.leads[name])
            self.leads[name].assign(tf.zeros_like(weight))

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """Puts the trained weights into the network for one update."""
        averages = {name: tf.identity(weight) for name, weight in self._weights.items()}
        for name, weight in self._weights.items():
            weight.assign(averages[name] + self.leads[name])
        yield
        for name, weight in self._weights.items():
            lead = self._kept_share * (weight - averages[name])
            self.leads[name].assign(lead)
            weight.assign(weight - lead)
