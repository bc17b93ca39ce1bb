"""From any observation to one vector of features."""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tree

from volley.common import plugins
from volley.common.errors import InputError, unknown
from volley.common.settings import setting
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec, Nest
from volley.rl.core import actions
from volley.rl.core.agent import Compute
from volley.rl.networks import layers
from volley.rl.networks.images import ImageEncoder, check_fits, has_image, image_layout
from volley.rl.networks.normalizer import Normalizer
from volley.rl.networks.torsos import TORSOS, Padding


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    network: str = "axial"  # a torso's name, or the user's own
    padding: Padding = "cover"
    centre_images: bool = True
    normalize_observations: bool = True
    bound_deviations: float = setting(10.0, 0.1, 1e6)
    layer_norm: bool = True
    norm_convolutions: bool = False
    rescale_latent: bool = False
    vector_units: int = setting(64, 2, 65_536)
    hidden_units: int | None = setting(None, 2, 65_536)

    def __post_init__(self) -> None:
        if not plugins.is_plugin(self.network) and self.network not in TORSOS:
            raise unknown("agent.network", self.network, TORSOS)

    def check_observation(self, spec: EnvSpec) -> None:
        if self.network in TORSOS:
            check_fits(spec, self.network)


class Encoder(tf.Module):
    """Sends images through a torso and all else through a dense layer, then joins them."""

    def __init__(
        self, config: EncoderConfig, spec: EnvSpec, compute: Compute, noise_scale: float = 0.0
    ) -> None:
        super().__init__()
        self._specs = tree.flatten(spec.observation)
        self._has_image = has_image(spec)
        self.custom = None if config.network in TORSOS else _make_custom(config.network, spec)
        self.images = {
            str(index): ImageEncoder(
                leaf,
                layout,
                TORSOS[config.network],
                config.padding,
                config.centre_images,
                config.norm_convolutions,
                compute,
            )
            for index, leaf in enumerate(self._specs)
            if self.custom is None and (layout := image_layout(leaf, spec.is_frame_stack))
        }
        self.normalizers = {
            str(index): Normalizer(leaf, config.bound_deviations)
            for index, leaf in enumerate(self._specs)
            if config.normalize_observations
            and not (self.custom is not None or str(index) in self.images or leaf.categories)
        }
        self.vectors = layers.Dense(config.vector_units)
        default_units = TORSOS[config.network].hidden_units if self.images else config.vector_units
        self.size = config.hidden_units or default_units
        self._dtype = compute.precision if self.images else "float32"
        self._rescales_latent = config.rescale_latent
        self.hidden = layers.Dense(self.size, noise_scale=noise_scale, precision=self._dtype)
        self.norm = layers.LayerNorm() if config.layer_norm else None

    def __call__(
        self,
        observation: Nest,
        extra_inputs: tf.Tensor | None = None,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Turns [B, ...] or [T, B, ...] observations into as many [size] features.

        Args:
            extra_inputs: further numbers to join to the vectors, such as a critic's action.
            seed: for a noisy layer, which adds no noise without one.
        """
        return tf.nn.relu(self.project(self.latent(observation, extra_inputs), seed))

    def latent(self, observation: Nest, extra_inputs: tf.Tensor | None = None) -> tf.Tensor:
        """Gives what the last dense layer takes, as one vector for each row."""
        first = tree.flatten(observation)[0]
        leading = layers.lengths(first)[: len(first.shape) - len(self._specs[0].shape)]
        pairs = zip(tree.flatten(observation), self._specs, strict=True)
        leaves = [tf.reshape(leaf, [-1, *spec.shape]) for leaf, spec in pairs]
        parts, vectors = (
            [],
            []
            if extra_inputs is None
            else [tf.reshape(extra_inputs, [-1, extra_inputs.shape[-1]])],
        )
        if self.custom is not None:
            whole = tree.unflatten_as(observation, leaves)
            features = _never_alone(self.custom, whole) if self._has_image else self.custom(whole)
            parts.append(layers.flatten(features))
        for index, (leaf, spec) in enumerate(zip(leaves, self._specs, strict=True)):
            if str(index) in self.images:
                parts.append(_never_alone(self.images[str(index)], leaf))
            elif str(index) in self.normalizers:
                vectors.append(self.normalizers[str(index)](leaf))
            elif self.custom is None:
                vectors.append(_as_vector(spec, leaf))
        if vectors:
            parts.append(tf.nn.relu(self.vectors(tf.concat(vectors, -1))))
        joined = tf.concat([tf.cast(part, self._dtype) for part in parts], -1)
        joined = layers.rescale(joined) if self._rescales_latent else joined
        return tf.reshape(joined, [*leading, joined.shape[-1]])

    def project(self, latent: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """Gives the features before their ReLU."""
        *leading, width = layers.lengths(latent)
        x = tf.cast(self.hidden(tf.reshape(latent, [-1, width]), seed), tf.float32)
        return tf.reshape(self.norm(x) if self.norm else x, [*leading, self.size])

    def update_statistics(self, observation: Nest) -> None:
        """Learns the mean screen, and the size of other numbers, from [T, B, ...] observations."""
        leaves = tree.flatten(observation)
        for index, image in self.images.items():
            image.update_mean(leaves[int(index)])
        for index, normalizer in self.normalizers.items():
            normalizer.update(leaves[int(index)])


def _never_alone(torso: Callable[[Nest], tf.Tensor], images: Nest) -> tf.Tensor:
    """Adds a row to a batch that may have only one.

    On AVX2, TensorFlow 2.22 gives a lone image to oneDNN's reference code, which takes over a
    hundred times as long as two images do.
    """
    if tree.flatten(images)[0].shape[0] not in (1, None):
        return torso(images)
    return torso(tree.map_structure(lambda rows: tf.concat([rows, rows[:1]], 0), images))[:-1]


def _make_custom(reference: str, spec: EnvSpec) -> Callable[[Nest], tf.Tensor]:
    layers.seed_keras()
    network = plugins.load(reference)(spec.observation)
    if not isinstance(network, tf.Module | tf.keras.layers.Layer) or not callable(network):
        raise InputError(
            f"{reference} returned {type(network).__name__}, not a Keras model or a tf.Module"
        )
    return network


def _as_vector(spec: ArraySpec, values: tf.Tensor) -> tf.Tensor:
    """One-hot codes categories, and scales other numbers to [-1, 1] where they have bounds."""
    if spec.categories:
        index = tf.cast(values, tf.int32) - spec.minimum.astype(np.int32)
        return layers.flatten(tf.one_hot(index, spec.categories))
    return actions.to_unit(spec, values)
