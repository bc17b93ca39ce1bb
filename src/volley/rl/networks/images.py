"""Image observations: recognising them, and preparing them for a torso."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tree

from volley.common.errors import InputError
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec, by_path
from volley.rl.core.agent import Compute, Precision
from volley.rl.core.frame_stacks import select
from volley.rl.core.graphs import compiled
from volley.rl.distributed import replicas
from volley.rl.networks.torsos import TORSOS, Convolutions, Padding, ResNet, TorsoSpec

_SMALLEST_IMAGE_PIXELS = 20  # a smaller grid is read as a vector
_MIN_IMAGES_PER_PIECE = 16
_CENTRED_SCALE = 32
_MEAN_SCREENS = 10_000  # the mean screen is frozen after this many


class ImageLayout(NamedTuple):
    frames: int
    height: int
    width: int
    colours: int


def image_layout(spec: ArraySpec, is_frame_stack: bool) -> ImageLayout | None:
    """Reads [H, W], [H, W, colours], [frames, H, W] or [frames, H, W, colours], or gives None."""
    shape = spec.shape
    if len(shape) == 2 or (len(shape) == 3 and shape[2] <= shape[0] and not is_frame_stack):
        shape = (1, *shape)
    if len(shape) not in (3, 4):
        return None
    layout = ImageLayout(*(*shape, 1)[:4])
    has_levels = spec.dtype == np.uint8 or _is_scaled_image(spec)
    is_large = min(layout.height, layout.width) >= _SMALLEST_IMAGE_PIXELS
    return layout if is_frame_stack or (has_levels and is_large) else None


def has_image(spec: EnvSpec) -> bool:
    return any(image_layout(leaf, spec.is_frame_stack) for leaf in tree.flatten(spec.observation))


def _is_scaled_image(spec: ArraySpec) -> bool:
    bounds = np.asarray(spec.minimum).tolist(), np.asarray(spec.maximum).tolist()
    return spec.dtype.kind == "f" and bounds in ((0, 1), (0, 255))


def check_fits(spec: EnvSpec, torso: str) -> None:
    smallest = TORSOS[torso].smallest_side_pixels
    for path, leaf in by_path(spec.observation).items():
        image = image_layout(leaf, spec.is_frame_stack)
        if image and min(image.height, image.width) < smallest:
            raise InputError(
                f"agent.network={torso} needs images of at least {smallest}x{smallest}, but "
                f"{path or 'the observation'} is {image.height}x{image.width}; "
                "agent.network=resnet takes any from 8x8"
            )


class ImageEncoder(tf.Module):
    """Feeds a torso. Plain input is pixels / 255.

    Centred input leaves out what never changes: it is the differences between consecutive frames,
    and the newest frame less the mean screen.
    """

    def __init__(
        self,
        spec: ArraySpec,
        layout: ImageLayout,
        torso: TorsoSpec,
        padding: Padding,
        centres: bool,
        norms: bool,
        compute: Compute,
    ) -> None:
        super().__init__()
        self._frames, self._height, self._width, self._colours = layout
        self._white = float(spec.maximum) if _is_scaled_image(spec) else None
        self._square = torso.square_pixels
        self._margins = [torso.margins(side, padding) for side in layout[1:3]]
        self._precision, self._max_pieces = compute.precision, compute.pieces
        self._centres = centres
        frames = (
            _differences(self._frames) / _CENTRED_SCALE if centres else np.eye(self._frames) / 255
        )
        mixing = np.kron(frames, np.eye(self._square**2 * self._colours))
        if torso.convolutions:
            self.torso = Convolutions(torso, mixing, norms, compute.precision, padding)
        else:
            self.torso = ResNet(torso, mixing, norms, compute.precision)
        if centres:
            screen = tf.zeros([self._height, self._width, self._colours])
            self.mean_screen = tf.Variable(screen, trainable=False)
            self.screens_seen = tf.Variable(0.0, trainable=False)

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        pixels = self._levels(pixels)
        count = pixels.shape[0] or 0  # an exported policy does not know it
        pieces = min(max(count // _MIN_IMAGES_PER_PIECE, 1), self._max_pieces)
        mean = tf.zeros([])
        if self._centres:
            # Whole grey levels, so that a still background is exactly zero in any precision.
            screen = tf.cast(tf.round(self.mean_screen), tf.uint8)
            mean = tf.cast(self._fold(tf.stack([screen] * self._frames)), tf.float32)

        def encode(piece: tf.Tensor) -> tf.Tensor:
            return self.torso(_subtract_mean(self._fold(piece), mean, self._precision))

        if pieces == 1:
            return encode(pixels)
        ends = [count * piece // pieces for piece in range(pieces + 1)]
        return tf.concat([encode(pixels[a:b]) for a, b in itertools.pairwise(ends)], axis=0)

    def _levels(self, pixels: tf.Tensor) -> tf.Tensor:
        if self._white is None:
            return pixels
        return tf.saturate_cast(tf.round(pixels * (255 / self._white)), tf.uint8)

    def _fold(self, pixels: tf.Tensor) -> tf.Tensor:
        """Gives [N, rows, columns, channels], with each square of each frame in the channels."""
        side = self._square
        x = tf.reshape(pixels, [-1, self._frames, self._height, self._width, self._colours])
        if np.any(self._margins):
            x = tf.pad(x, [(0, 0), (0, 0), *self._margins, (0, 0)])
        (rows, spare_rows), (columns, spare_columns) = (divmod(n, side) for n in x.shape[2:4])
        if spare_rows or spare_columns:
            x = x[:, :, : rows * side, : columns * side]  # no `valid` window reaches these
        x = tf.reshape(x, [-1, self._frames, rows, side, columns, side * self._colours])
        if x.shape[-1] == 4:  # four pixels move faster as one word
            x = tf.bitcast(_gather_squares(tf.bitcast(x, tf.int32)), tf.uint8)
        else:
            x = tf.transpose(x, [0, 2, 4, 1, 3, 5])
        return tf.reshape(x, [-1, rows, columns, self._frames * side * side * self._colours])

    def update_mean(self, pixels: tf.Tensor) -> None:
        if not self._centres:
            return
        rows = math.prod(pixels.shape) // (self._frames * math.prod(self.mean_screen.shape))

        def summed_deviation() -> tf.Tensor:
            newest = select(pixels, lambda x: tf.reshape(x, [rows, self._frames, -1])[:, -1])
            screens = tf.reshape(self._levels(newest), [rows, *self.mean_screen.shape])
            return tf.reduce_sum(tf.cast(screens, tf.float32) - self.mean_screen, 0)

        is_early = self.screens_seen < _MEAN_SCREENS
        deviation = tf.cond(is_early, summed_deviation, lambda: tf.zeros_like(self.mean_screen))
        deviation, count = replicas.total((deviation, tf.where(is_early, float(rows), 0)))
        self.mean_screen.assign_add(deviation / self.screens_seen.assign_add(count))


# XLA is slow at convolutions on a CPU, but four times as fast as TensorFlow at these two.
@compiled
def _gather_squares(words: tf.Tensor) -> tf.Tensor:
    return tf.transpose(words, [0, 2, 4, 1, 3])


@compiled
def _subtract_mean(pixels: tf.Tensor, mean: tf.Tensor, precision: Precision) -> tf.Tensor:
    return tf.cast(tf.cast(pixels, tf.float32) - mean, precision)


def _differences(frames: int) -> np.ndarray:
    """Gives the matrix that turns a stack into its changes, and half of its newest frame."""
    matrix = np.eye(frames, k=-1) - np.eye(frames)
    matrix[-1, -1] = 0.5
    return matrix
