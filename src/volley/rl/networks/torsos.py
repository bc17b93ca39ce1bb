"""Convolutional torsos, from [N, height, width, channels] to flat features."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import tensorflow as tf

from volley.rl.core.agent import Precision
from volley.rl.networks import layers

Padding = Literal["cover", "valid", "same"]


class TorsoSpec(NamedTuple):
    # The torso takes squares of this many pixels a side, folded into the channels. An 8x8
    # convolution of stride 4 equals a 2x2 one over 4x4 squares, which runs faster.
    square_pixels: int
    smallest_side_pixels: int
    hidden_units: int
    # The filters, size and stride of each, the first counted in squares. The ResNet has none.
    convolutions: tuple[tuple[int, int, int], ...] = ()
    sums_axes: bool = False
    stage_filters: tuple[int, ...] = ()  # of a ResNet

    def margins(self, side_pixels: int, padding: Padding) -> tuple[int, int]:
        """Gives the zeros to put before and after one side of an image."""
        square = self.square_pixels
        if square == 1 or padding == "valid":  # the ResNet pads inside, and misses nothing
            return 0, 0
        if padding == "same":  # of the first convolution, which spans two squares
            total = -side_pixels % square + square
            return total // 2, total - total // 2
        # The strides come out even on an odd number of squares, such as Atari's 21.
        return 0, (square - side_pixels) % (2 * square)


TORSOS = {
    "axial": TorsoSpec(4, 20, 256, ((16, 2, 1), (48, 4, 2)), sums_axes=True),
    "small": TorsoSpec(4, 20, 256, ((16, 2, 1), (32, 4, 2))),  # Mnih et al., 2013
    "nature": TorsoSpec(4, 36, 512, ((32, 2, 1), (64, 4, 2), (64, 3, 1))),  # Mnih et al., 2015
    "resnet": TorsoSpec(1, 8, 256, stage_filters=(16, 32, 32)),  # Espeholt et al., 2018
    "resnet_x4": TorsoSpec(1, 8, 2048, stage_filters=(64, 128, 128)),  # Schwarzer et al., 2023
}


def _norm(is_wanted: bool, precision: Precision) -> Callable[[tf.Tensor], tf.Tensor]:
    return layers.LayerNorm(precision) if is_wanted else lambda x: x


class Convolutions(tf.Module):
    """The first layer sees `image @ mixing`, and the image has its `margins` already."""

    grid_shape: tuple[int, ...] = ()  # of what it last flattened, if that was a grid

    def __init__(
        self,
        spec: TorsoSpec,
        mixing: np.ndarray,
        norms: bool,
        precision: Precision,
        padding: Padding,
    ) -> None:
        super().__init__()
        first, *later = spec.convolutions
        later_padding = "same" if padding == "same" else "valid"
        self.convolutions = [
            layers.Convolution(*first, precision, mixing=mixing),
            *(layers.Convolution(*shape, precision, later_padding) for shape in later),
        ]
        self.norms = [_norm(norms, precision) for _ in self.convolutions]
        self._sums_axes = spec.sums_axes

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = tf.nn.relu(norm(convolution(x)))
        if self._sums_axes:
            # Each column's and each row's sum, in place of every cell. What is learned about an
            # object at one place then carries over to all of its row and column.
            x = tf.concat([tf.reduce_sum(x, axis) for axis in (1, 2)], axis=1)
        else:
            self.grid_shape = tuple(x.shape[1:])
        return layers.flatten(x)


class ResNet(tf.Module):
    grid_shape: tuple[int, ...] = ()  # of what it last flattened

    def __init__(
        self, spec: TorsoSpec, mixing: np.ndarray, norms: bool, precision: Precision
    ) -> None:
        super().__init__()
        self.stages = [
            _Stage(filters, None if depth else mixing, norms, precision)
            for depth, filters in enumerate(spec.stage_filters)
        ]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for stage in self.stages:
            x = stage(x)
        self.grid_shape = tuple(x.shape[1:])
        return layers.flatten(tf.nn.relu(x))


class _Stage(tf.Module):
    """Halves the image, then applies two residual blocks."""

    def __init__(
        self, filters: int, mixing: np.ndarray | None, norms: bool, precision: Precision
    ) -> None:
        super().__init__()

        def convolution(mixing: np.ndarray | None = None) -> layers.Convolution:
            return layers.Convolution(filters, 3, 1, precision, "same", gain=1, mixing=mixing)

        self.entry = convolution(mixing)
        self.norm = _norm(norms, precision)
        self.blocks = [[convolution(), convolution()] for _ in range(2)]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x = self.norm(tf.nn.max_pool2d(self.entry(x), 3, 2, "SAME"))
        for first, second in self.blocks:
            x += second(tf.nn.relu(first(tf.nn.relu(x))))
        return x
