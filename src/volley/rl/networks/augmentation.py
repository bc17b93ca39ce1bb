"""Random shifts and changes of brightness, as in DrQ (Kostrikov et al., 2020)."""

import math

import tensorflow as tf
import tree

from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.rl.core.graphs import compiled
from volley.rl.distributed import replicas
from volley.rl.networks.encoder import Encoder
from volley.rl.networks.images import image_layout

_MAX_DEVIATIONS = 2.0  # of the noise on an image's gain


def augment(
    observation: Nest,
    spec: EnvSpec,
    seed: tf.Tensor,
    shift_pixels: int = 4,
    intensity_noise: float = 0.05,
    encoder: Encoder | None = None,
) -> Nest:
    """Changes each image of [B, ...] or [T, B, ...] observations by a draw of its own.

    The frames of a stack change alike. Images keep their type and range, and other leaves stay.

    Args:
        shift_pixels: The most by which an image moves along each axis. Its edges are repeated.
        intensity_noise: An image is multiplied by 1 + this x a normal number clipped to +-2.
        encoder: The one that will see the result. If it subtracts a mean screen, only what differs
            from that screen changes. Otherwise a shift would make the still background visible.
    """
    if not (shift_pixels or intensity_noise):
        return observation
    leaves = tree.flatten(observation)
    seeds = tf.random.experimental.stateless_split(seed, len(leaves))
    for index, leaf_spec in enumerate(tree.flatten(spec.observation)):
        if not (layout := image_layout(leaf_spec, spec.is_frame_stack)):
            continue
        images = tf.convert_to_tensor(leaves[index])
        *times, batch_size = images.shape[: -len(leaf_spec.shape)]
        # Replicas split the batch's axis, so the noise has that one first.
        noise = replicas.normal([batch_size, math.prod(times), 3], seeds[index])
        noise = tf.reshape(tf.transpose(noise, [1, 0, 2]), [-1, 3])
        uniform = (1 + tf.math.erf(noise[:, :2] / math.sqrt(2))) / 2
        places = tf.cast(uniform * (2 * shift_pixels + 1), tf.int32)
        shifts = tf.minimum(places - shift_pixels, shift_pixels)
        gains = 1 + intensity_noise * tf.clip_by_value(
            noise[:, 2], -_MAX_DEVIATIONS, _MAX_DEVIATIONS
        )
        white = 255.0 if images.dtype.is_integer else float(leaf_spec.maximum)
        background = tf.zeros(layout[1:])
        seen = encoder.images.get(str(index)) if encoder else None
        if seen and hasattr(seen, "mean_screen"):
            background = tf.round(seen.mean_screen) * (white / 255)
        changed = _change(tf.reshape(images, [-1, *layout]), shifts, gains, background, white)
        leaves[index] = tf.reshape(changed, images.shape)
    return tree.unflatten_as(observation, leaves)


@compiled
def _change(
    images: tf.Tensor, shifts: tf.Tensor, gains: tf.Tensor, background: tf.Tensor, white: float
) -> tf.Tensor:
    """Takes [N, frames, height, width, colours] images, [N, 2] shifts and [N] gains."""
    x = tf.cast(images, tf.float32) - background
    for axis in (2, 3):
        length = images.shape[axis]
        sources = tf.clip_by_value(tf.range(length) - shifts[:, axis - 2, None], 0, length - 1)
        x = tf.gather(x, sources, axis=axis, batch_dims=1)
    x = tf.clip_by_value(background + gains[:, None, None, None, None] * x, 0, white)
    return tf.cast(x + 0.5 if images.dtype.is_integer else x, images.dtype)
