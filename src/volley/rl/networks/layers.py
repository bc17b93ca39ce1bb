"""Layers with the initialisation and precision that Volley's networks share.

They are `tf.Module`s, so their weights and arithmetic are the same beside Keras 2 and Keras 3.
Weights are float32, whatever the precision in which a layer computes.
"""

import abc
import contextlib
import contextvars
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from volley.rl.core.agent import Precision

RELU_GAIN = math.sqrt(2)

_NORM_EPSILON = 1e-5
_RANGE_EPSILON = 1e-5
_layer_numbers = itertools.count()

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


def orthogonal(gain: float) -> Callable[[Sequence[int]], tf.Tensor]:
    """Gives an initialiser (Saxe et al., 2014). It draws its seed now, and not when it is used."""
    generator = _generator.get(random.Random())
    if generator is None:
        return tf.zeros
    seed = generator.getrandbits(30)

    def initialize(shape: Sequence[int]) -> tf.Tensor:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        noise = tf.random.stateless_normal([max(rows, columns), min(rows, columns)], [seed, 0])
        q, r = tf.linalg.qr(noise)
        q *= tf.sign(tf.linalg.diag_part(r))  # which makes all such matrices equally likely
        return gain * tf.reshape(tf.transpose(q) if rows < columns else q, shape)

    return initialize


def lengths(x: tf.Tensor) -> list[Any]:
    """Gives each axis's length: a number where the graph knows it, and otherwise a tensor."""
    return [tf.shape(x)[axis] if known is None else known for axis, known in enumerate(x.shape)]


def flatten(x: tf.Tensor) -> tf.Tensor:
    """Joins all axes but the first."""
    return tf.reshape(x, [-1, math.prod(x.shape[1:])])


def rescale(x: tf.Tensor) -> tf.Tensor:
    """Scales the last axis so that its lowest number is 0 and its highest 1."""
    low, high = tf.reduce_min(x, -1, keepdims=True), tf.reduce_max(x, -1, keepdims=True)
    return (x - low) / (high - low + _RANGE_EPSILON)


class Layer(tf.Module, abc.ABC):
    """Makes its weights at the first call, which shows the width of its inputs."""

    def __init__(self, precision: Precision = "float32") -> None:
        super().__init__()
        self._precision = precision
        self._is_built = False
        self._scope = f"layer_{next(_layer_numbers):06d}"

    @abc.abstractmethod
    def initial_weights(self, width: int) -> dict[str, tf.Tensor]:
        """Each becomes a variable, and an attribute of that name."""

    @abc.abstractmethod
    def call(self, inputs: tf.Tensor, *args: Any, **options: Any) -> Any: ...

    def build(self, width: int, make_variable: Callable[..., Any] = tf.Variable) -> None:
        with tf.init_scope():  # the first call may be traced
            for name, value in self.initial_weights(width).items():
                setattr(self, name, make_variable(value, name=name))
        self._is_built = True

    def __call__(self, inputs: tf.Tensor, *args: Any, **options: Any) -> Any:
        if not self._is_built:
            self.build(inputs.shape[-1])
        # TensorFlow adds up the gradients of a batch's pieces in the order of their operations'
        # names. So each layer numbers its own, and no other layer can change how its sums round.
        outer = tf.get_current_name_scope()
        with tf.name_scope(f"{outer}/{self._scope}/".lstrip("/")):
            return self.call(self._cast(inputs), *args, **options)

    def _cast(self, x: tf.Tensor | tf.Variable) -> tf.Tensor:
        return tf.cast(tf.convert_to_tensor(x), self._precision)


class Dense(Layer):
    """Takes any leading axes. With a `noise_scale` it is a noisy layer (Fortunato et al., 2018)."""

    def __init__(
        self,
        units: int,
        gain: float = RELU_GAIN,
        *,
        noise_scale: float = 0.0,
        precision: Precision = "float32",
    ) -> None:
        super().__init__(precision)
        self.units = units
        self._initializer = orthogonal(gain)
        self._noise_scale = noise_scale

    def initial_weights(self, width: int) -> dict[str, tf.Tensor]:
        weights = {"kernel": self._initializer([width, self.units]), "bias": tf.zeros(self.units)}
        if self._noise_scale:
            start = self._noise_scale / math.sqrt(width)
            weights |= {f"{name}_noise": tf.fill(x.shape, start) for name, x in weights.items()}
        return weights

    def call(self, inputs: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """All rows get the same noise, and none without a seed."""
        *leading, width = lengths(inputs)
        x = tf.reshape(inputs, [-1, width])
        outputs = tf.nn.bias_add(x @ self._cast(self.kernel), self._cast(self.bias))
        if self._noise_scale and seed is not None:
            noise = tf.random.stateless_normal([1, width + self.units], seed)
            noise = self._cast(tf.sign(noise) * tf.sqrt(tf.abs(noise)))
            before, after = tf.split(noise, [width, self.units], 1)
            product = (x * before) @ self._cast(self.kernel_noise)
            outputs += (product + self._cast(self.bias_noise)) * after
        return tf.reshape(outputs, [*leading, self.units])


class LayerNorm(Layer):
    """Standardises the last axis (Ba et al., 2016), always in float32."""

    def initial_weights(self, width: int) -> dict[str, tf.Tensor]:
        return {"gamma": tf.ones(width), "beta": tf.zeros(width)}

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        x = tf.cast(inputs, tf.float32)
        mean, variance = tf.nn.moments(x, [x.shape.rank - 1], keepdims=True)
        x = tf.nn.batch_normalization(x, mean, variance, self.beta, self.gamma, _NORM_EPSILON)
        return self._cast(x)


class Convolution(Layer):
    """With a square matrix as `mixing`, the layer sees `inputs @ mixing`."""

    def __init__(
        self,
        filters: int,
        size: int,
        stride: int,
        precision: Precision,
        padding: str = "valid",
        gain: float = RELU_GAIN,
        mixing: np.ndarray | None = None,
    ) -> None:
        super().__init__(precision)
        self._filters, self._size, self._stride = filters, size, stride
        self._padding = padding.upper()
        self._initializer = orthogonal(gain)
        self._mixing = mixing

    def initial_weights(self, width: int) -> dict[str, tf.Tensor]:
        kernel = self._initializer([self._size, self._size, width, self._filters])
        return {"kernel": kernel, "bias": tf.zeros(self._filters)}

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        kernel = self._cast(self.kernel)
        if self._mixing is not None:  # far cheaper than mixing the channels of every pixel
            kernel = self._cast(self._mixing) @ kernel
        _, height, width, channels = inputs.shape
        size, stride = self._size, self._stride
        strides = [stride, stride]
        if self._padding == "VALID" and stride > 1 and width % stride == size % stride == 0:
            # Neighbouring columns as channels: the same function, with a faster gradient.
            inputs = tf.reshape(inputs, [-1, height, width // stride, stride * channels])
            kernel = tf.reshape(kernel, [size, size // stride, stride * channels, -1])
            strides = [stride, 1]
        outputs = tf.nn.conv2d(inputs, kernel, strides, self._padding)
        return tf.nn.bias_add(outputs, self._cast(self.bias))


class _LstmCell(Layer):
    """The weights' columns are the input gate, forget gate, candidate and output gate."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self._units = units
        self._initializer, self._recurrent_initializer = orthogonal(1), orthogonal(1)

    def initial_weights(self, width: int) -> dict[str, tf.Tensor]:
        return {
            "kernel": self._initializer([width, 4 * self._units]),
            "recurrent_kernel": self._recurrent_initializer([self._units, 4 * self._units]),
            "bias": tf.repeat([0.0, 1.0, 0.0, 0.0], self._units),  # it starts by remembering
        }

    def call(
        self, inputs: tf.Tensor, output: tf.Tensor, cell: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        gates = tf.nn.bias_add(inputs @ self.kernel + output @ self.recurrent_kernel, self.bias)
        admit, keep, candidate, emit = tf.split(gates, 4, axis=1)
        admit, keep = tf.sigmoid(admit), tf.sigmoid(keep)
        cell = keep * cell + admit * tf.tanh(candidate)
        return tf.sigmoid(emit) * tf.tanh(cell), cell


class Lstm(tf.Module):
    """An LSTM whose state is reset at an episode's first step."""

    def __init__(self, units: int, input_size: int) -> None:
        super().__init__()
        self._units = units
        self.cell = _LstmCell(units)
        self.cell.build(input_size)

    def initial_state(self, batch_size: int) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.zeros([batch_size, self._units]), tf.zeros([batch_size, self._units])

    def __call__(
        self, inputs: tf.Tensor, is_first: tf.Tensor, state: tuple
    ) -> tuple[tf.Tensor, tuple]:
        """Gives the [B, units] or [T, B, units] outputs, and the state after the last."""

        def advance(state: tuple, row: tuple[tf.Tensor, tf.Tensor]) -> tuple:
            remembered = [tf.where(row[1][:, None], 0.0, part) for part in state]
            return self.cell(row[0], *remembered)

        if inputs.shape.rank == 2:
            state = advance(state, (inputs, is_first))
            return state[0], state
        outputs, cells = tf.scan(advance, (inputs, is_first), initializer=tuple(state))
        return outputs, (outputs[-1], cells[-1])
