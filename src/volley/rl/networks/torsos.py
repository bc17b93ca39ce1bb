"""Convolutional torsos, from [N, height, width, channels] to flat features."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import numpy as np
import tensorflow as tf

from volley.rl.core.agent import Precision
from volley.rl.networks import layers

Padding = Literal["cover", "valid", "same"]


@dataclasses.dataclass(frozen=True)
class TorsoPlan:
    # The torso takes squares of this many pixels a side, folded into the channels. An 8x8
    # convolution of stride 4 equals a 2x2 one over 4x4 squares, which runs faster.
    square_pixels: int
    smallest_side_pixels: int
    hidden_units: int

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


PLANS: dict[str, TorsoPlan] = {
    "axial": TorsoPlan(square_pixels=4, smallest_side_pixels=20, hidden_units=256),
    "small": TorsoPlan(square_pixels=4, smallest_side_pixels=20, hidden_units=256),
    "nature": TorsoPlan(square_pixels=4, smallest_side_pixels=36, hidden_units=512),
    "resnet": TorsoPlan(square_pixels=1, smallest_side_pixels=8, hidden_units=256),
}


def make_torso(
    name: str, mixing: np.ndarray, norms: bool, precision: Precision, padding: Padding
) -> tf.Module:
    """The first layer sees `image @ mixing`, and the image has its `margins` already."""
    options = mixing, norms, precision, "same" if padding == "same" else "valid"
    if name == "resnet":  # Espeholt et al., 2018
        return ResNet((16, 32, 32), mixing, norms, precision)
    if name == "nature":  # Mnih et al., 2015
        return Convolutions(((32, 2, 1), (64, 4, 2), (64, 3, 1)), *options)
    if name == "small":  # Mnih et al., 2013
        return Convolutions(((16, 2, 1), (32, 4, 2)), *options)
    return AxialSums(((16, 2, 1), (48, 4, 2)), *options)


def _norm(is_wanted: bool, precision: Precision) -> Callable[[tf.Tensor], tf.Tensor]:
    return layers.layer_norm(precision) if is_wanted else lambda x: x


class Convolutions(tf.Module):
    def __init__(
        self,
        filters_size_stride: tuple[tuple[int, int, int], ...],
        mixing: np.ndarray,
        norms: bool,
        precision: Precision,
        later_padding: str,
    ) -> None:
        super().__init__()
        first, *later = filters_size_stride
        self.convolutions = [
            layers.convolution(*first, precision, mixing=mixing),
            *(layers.convolution(*shape, precision, later_padding) for shape in later),
        ]
        self.norms = [_norm(norms, precision) for _ in filters_size_stride]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = tf.nn.relu(norm(convolution(x)))
        return layers.flatten(self._read_out(x))

    def _read_out(self, feature_map: tf.Tensor) -> tf.Tensor:
        return feature_map


class AxialSums(Convolutions):
    """Gives each column's and each row's sum, in place of every cell of the feature map.

    What is learned about an object at one place then carries over to all of its row and column.
    """

    def _read_out(self, feature_map: tf.Tensor) -> tf.Tensor:
        return tf.concat([tf.reduce_sum(feature_map, axis) for axis in (1, 2)], axis=1)


class ResNet(tf.Module):
    def __init__(
        self,
        filters_by_stage: tuple[int, ...],
        mixing: np.ndarray,
        norms: bool,
        precision: Precision,
    ) -> None:
        super().__init__()
        self.stages = [
            _Stage(filters, None if depth else mixing, norms, precision)
            for depth, filters in enumerate(filters_by_stage)
        ]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for stage in self.stages:
            x = stage(x)
        return layers.flatten(tf.nn.relu(x))


class _Stage(tf.Module):
    """Halves the image, then applies two residual blocks."""

    def __init__(
        self, filters: int, mixing: np.ndarray | None, norms: bool, precision: Precision
    ) -> None:
        super().__init__()

        def convolution(mixing: np.ndarray | None = None) -> tf.keras.layers.Layer:
            return layers.convolution(filters, 3, 1, precision, "same", gain=1, mixing=mixing)

        self.entry = convolution(mixing)
        self.norm = _norm(norms, precision)
        self.pool = layers.max_pool(precision)
        self.blocks = [[convolution(), convolution()] for _ in range(2)]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x = self.norm(self.pool(self.entry(x)))
        for first, second in self.blocks:
            x += second(tf.nn.relu(first(tf.nn.relu(x))))
        return x
