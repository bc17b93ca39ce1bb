"""Layers with the initialisation and precision that Volley's networks share."""

import contextlib
import contextvars
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from volley.rl.core.agent import Precision

RELU_GAIN = math.sqrt(2)

_KERAS_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16"}

# Not a global seed: under the inline launcher, several threads build networks at once.
_generator: contextvars.ContextVar[random.Random | None] = contextvars.ContextVar("generator")


@contextlib.contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Makes the initial weights of the layers that this thread builds follow from `seed`.

    None makes them zero, which saves time where they are about to be overwritten.
    """
    token = _generator.set(None if seed is None else random.Random(seed))
    try:
        yield
    finally:
        _generator.reset(token)


def seed_keras() -> None:
    """Extends `seeded` to layers with Keras's own initialisers."""
    if generator := _generator.get(None):
        tf.keras.utils.set_random_seed(generator.getrandbits(30))


def orthogonal(gain: float) -> tf.keras.initializers.Initializer:
    generator = _generator.get(random.Random())
    if generator is None:
        return tf.keras.initializers.Zeros()
    return tf.keras.initializers.Orthogonal(gain, seed=generator.getrandbits(30))


def lengths(x: tf.Tensor) -> list[Any]:
    """Gives each axis's length: a number where the graph knows it, and otherwise a tensor."""
    return [tf.shape(x)[axis] if known is None else known for axis, known in enumerate(x.shape)]


def flatten(x: tf.Tensor) -> tf.Tensor:
    """Joins all axes but the first."""
    return tf.reshape(x, [-1, math.prod(x.shape[1:])])


class Dense(tf.keras.layers.Dense):
    """Takes any leading axes. With a `noise_scale` it is a noisy layer (Fortunato et al., 2018)."""

    def __init__(
        self,
        units: int,
        gain: float = RELU_GAIN,
        *,
        noise_scale: float = 0.0,
        precision: Precision = "float32",
    ) -> None:
        super().__init__(
            units, kernel_initializer=orthogonal(gain), dtype=_KERAS_POLICIES[precision]
        )
        self._noise_scale = noise_scale

    def build(self, shape: Sequence[int]) -> None:
        super().build(shape)
        if self._noise_scale:
            start = tf.keras.initializers.Constant(self._noise_scale / math.sqrt(shape[-1]))
            self.kernel_noise = self.add_weight("kernel_noise", self.kernel.shape, None, start)
            self.bias_noise = self.add_weight("bias_noise", self.bias.shape, None, start)

    def call(self, inputs: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """All rows get the same noise, and none without a seed."""
        *leading, width = lengths(inputs)
        x = tf.reshape(inputs, [-1, width])
        outputs = super().call(x)
        if self._noise_scale and seed is not None:
            noise = tf.random.stateless_normal([1, width + self.units], seed)
            noise = tf.cast(tf.sign(noise) * tf.sqrt(tf.abs(noise)), x.dtype)
            before, after = tf.split(noise, [width, self.units], 1)
            outputs += ((x * before) @ self.kernel_noise + self.bias_noise) * after
        return tf.reshape(outputs, [*leading, self.units])


def layer_norm(precision: Precision = "float32") -> tf.keras.layers.Layer:
    return tf.keras.layers.LayerNormalization(epsilon=1e-5, dtype=_KERAS_POLICIES[precision])


def convolution(
    filters: int,
    size: int,
    stride: int,
    precision: Precision,
    padding: str = "valid",
    gain: float = RELU_GAIN,
    mixing: np.ndarray | None = None,
) -> tf.keras.layers.Layer:
    """With a square matrix as `mixing`, the layer sees `inputs @ mixing`."""
    return _Convolution(
        mixing,
        filters,
        size,
        stride,
        padding,
        kernel_initializer=orthogonal(gain),
        dtype=_KERAS_POLICIES[precision],
    )


class _Convolution(tf.keras.layers.Conv2D):
    def __init__(self, mixing: np.ndarray | None, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._mixing = mixing

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        kernel = tf.convert_to_tensor(kernel)
        if self._mixing is not None:  # far cheaper than mixing the channels of every pixel
            kernel = tf.cast(self._mixing, kernel.dtype) @ kernel
        _, height, width, channels = inputs.shape
        size, stride = self.kernel_size[0], self.strides[0]
        if self.padding != "valid" or width % stride or size % stride or stride == 1:
            return super().convolution_op(inputs, kernel)
        # Neighbouring columns as channels: the same function, with a faster gradient.
        inputs = tf.reshape(inputs, [-1, height, width // stride, stride * channels])
        kernel = tf.reshape(kernel, [size, size // stride, stride * channels, -1])
        return tf.nn.conv2d(inputs, kernel, [stride, 1], "VALID")


def max_pool(precision: Precision) -> tf.keras.layers.Layer:
    return tf.keras.layers.MaxPool2D(3, 2, "same", dtype=_KERAS_POLICIES[precision])


class Lstm(tf.Module):
    """An LSTM whose state is reset at an episode's first step."""

    def __init__(self, units: int, input_size: int) -> None:
        super().__init__()
        self._units = units
        self.cell = tf.keras.layers.LSTMCell(
            units, kernel_initializer=orthogonal(1), recurrent_initializer=orthogonal(1)
        )
        self.cell(tf.zeros([1, input_size]), list(self.initial_state(1)))

    def initial_state(self, batch_size: int) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.zeros([batch_size, self._units]), tf.zeros([batch_size, self._units])

    def __call__(
        self, inputs: tf.Tensor, is_first: tf.Tensor, state: tuple
    ) -> tuple[tf.Tensor, tuple]:
        """Gives the [B, units] or [T, B, units] outputs, and the state after the last."""

        def advance(state: tuple, row: tuple[tf.Tensor, tf.Tensor]) -> tuple:
            remembered = [tf.where(row[1][:, None], 0.0, part) for part in state]
            return tuple(self.cell(row[0], remembered)[1])

        if inputs.shape.rank == 2:
            state = advance(state, (inputs, is_first))
            return state[0], state
        outputs, cells = tf.scan(advance, (inputs, is_first), initializer=tuple(state))
        return outputs, (outputs[-1], cells[-1])
