"""Volley's dense layer for users' code."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from volley.rl.core.agent import Precision
from volley.rl.networks import layers


class Dense(tf.keras.layers.Layer):
    """Takes any leading axes. With a `noise_scale` it is a noisy layer (Fortunato et al., 2018).

    It is a Keras layer, so it may be part of a Keras model as well as of a `tf.Module`.
    """

    def __init__(
        self,
        units: int,
        gain: float = layers.RELU_GAIN,
        *,
        noise_scale: float = 0.0,
        precision: Precision = "float32",
    ) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.units = units
        self._layer = layers.Dense(units, gain, noise_scale=noise_scale, precision=precision)

    def build(self, shape: Sequence[int]) -> None:
        self._layer.build(shape[-1], self._make_weight)

    def call(self, inputs: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """All rows get the same noise, and none without a seed."""
        return self._layer(inputs, seed)

    def _make_weight(self, value: tf.Tensor, name: str) -> Any:
        """Keras 3 knows only the weights that it has made itself."""
        weight = self.add_weight(name=name, shape=value.shape, initializer=lambda *_, **__: value)
        setattr(self, name, weight)
        return weight
