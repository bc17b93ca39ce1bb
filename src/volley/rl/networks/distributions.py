"""Action distributions. A choice is an index, or a vector in which -1 and 1 are the bounds."""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from volley.rl.distributed import replicas
from volley.rl.networks.layers import lengths

_LOG_ROOT_TAU = math.log(math.tau) / 2
_NOISE_GRID = np.linspace(-8, 8, 257, dtype=np.float32)  # in standard deviations


class Categorical(NamedTuple):
    logits: tf.Tensor

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        *leading, count = lengths(self.logits)
        flat = tf.reshape(self.logits, [-1, count])
        choice = tf.random.stateless_categorical(flat, 1, seed, tf.int32)
        # Logits that are not finite yield an index past the end. The learner reports them.
        return _record(self, tf.reshape(tf.minimum(choice, count - 1), leading))

    def mode(self) -> tf.Tensor:
        likeliest = tf.argmax(self.logits, -1, tf.int32)
        return _record(self, tf.minimum(likeliest, self.logits.shape[-1] - 1))

    def probabilities(self) -> tf.Tensor:
        return tf.nn.softmax(self.logits)

    def log_probability(self, choice: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(choice, self.logits.shape[-1], dtype=self.logits.dtype)
        return tf.reduce_sum(chosen * tf.nn.log_softmax(self.logits), axis=-1)

    def entropy(self) -> tf.Tensor:
        log_probabilities = tf.nn.log_softmax(self.logits)
        return -tf.reduce_sum(tf.exp(log_probabilities) * log_probabilities, axis=-1)

    def uniform_kl(self) -> tf.Tensor:
        """Gives KL(uniform || policy), whose gradient, unlike entropy's, reaches rare actions."""
        cross_entropy = -tf.reduce_mean(tf.nn.log_softmax(self.logits), axis=-1)
        return cross_entropy - math.log(self.logits.shape[-1])


class EpsilonGreedy(NamedTuple):
    """The greedy choice, or with probability epsilon a uniformly random one."""

    q_values: tf.Tensor  # [B, choices]
    epsilon: tf.Tensor  # [B]

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        rows, count = lengths(self.q_values)
        chance, pick = tf.unstack(tf.random.stateless_uniform([2, rows], seed))
        choice = tf.where(chance < self.epsilon, tf.cast(pick * count, tf.int32), self.mode())
        # Values that are not finite have no best one.
        return _record(self, tf.minimum(choice, count - 1))

    def mode(self) -> tf.Tensor:
        return _record(self, tf.argmax(self.q_values, -1, tf.int32))

    def probabilities(self) -> tf.Tensor:
        count, epsilon = self.q_values.shape[-1], self.epsilon[:, None]
        return (1 - epsilon) * tf.one_hot(self.mode(), count) + epsilon / count

    def log_probability(self, choice: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(choice, self.q_values.shape[-1])
        return tf.math.log(tf.reduce_sum(chosen * self.probabilities(), -1))

    def entropy(self) -> tf.Tensor:
        probabilities = self.probabilities()
        return -tf.reduce_sum(tf.math.xlogy(probabilities, probabilities), -1)


class Gaussian(NamedTuple):
    mean: tf.Tensor
    log_deviation: tf.Tensor

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        noise = replicas.normal(lengths(self.mean), seed)
        return _record(self, self.mean + tf.exp(self.log_deviation) * noise)

    def mode(self) -> tf.Tensor:
        return _record(self, self.mean)

    def log_probability(self, choice: tf.Tensor) -> tf.Tensor:
        noise = (choice - self.mean) * tf.exp(-self.log_deviation)
        return -tf.reduce_sum(tf.square(noise) / 2 + self.log_deviation + _LOG_ROOT_TAU, -1)

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self.log_deviation + _LOG_ROOT_TAU + 0.5, -1)

    def uniform_kl(self) -> tf.Tensor:
        """Zero, since there is no uniform distribution over all numbers."""
        return tf.zeros(self.mean.shape[:-1])

    def squashed_sample(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Gives the tanh of a sample, and its log-density."""
        x = self.sample(seed)
        return tf.tanh(x), self.log_probability(x) - tf.reduce_sum(_log_tanh_slope(x), -1)


class SquashedGaussian(NamedTuple):
    """The tanh of a Gaussian."""

    mean: tf.Tensor
    log_deviation: tf.Tensor

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        return _record(self, tf.tanh(Gaussian(*self).sample(seed)))

    def mode(self) -> tf.Tensor:
        """The tanh of the Gaussian's mode. A wide one's density is higher near -1 and 1."""
        return _record(self, tf.tanh(self.mean))

    def log_probability(self, choice: tf.Tensor) -> tf.Tensor:
        edge = 1 - np.finfo(np.float32).eps  # rounding puts samples on -1 and 1 themselves
        x = tf.atanh(tf.clip_by_value(choice, -edge, edge))
        return Gaussian(*self).log_probability(x) - tf.reduce_sum(_log_tanh_slope(x), -1)

    def entropy(self) -> tf.Tensor:
        """It has no closed form, so the tanh's share is integrated on a grid."""
        x = self.mean[..., None] + tf.exp(self.log_deviation)[..., None] * _NOISE_GRID
        weights = tf.nn.softmax(-np.square(_NOISE_GRID) / 2)
        return Gaussian(*self).entropy() + tf.reduce_sum(weights * _log_tanh_slope(x), [-2, -1])


Distribution: TypeAlias = Categorical | EpsilonGreedy | Gaussian | SquashedGaussian


class Draw(NamedTuple):
    distribution: Distribution
    choice: tf.Tensor


_draws: contextvars.ContextVar[list[Draw]] = contextvars.ContextVar("draws")


@contextlib.contextmanager
def recording_draws() -> Iterator[list[Draw]]:
    """Records the samples and modes taken inside, by which an export finds an agent's policy."""
    token = _draws.set([])
    try:
        yield _draws.get()
    finally:
        _draws.reset(token)


def _record(distribution: Distribution, choice: tf.Tensor) -> tf.Tensor:
    _draws.get([]).append(Draw(distribution, choice))
    return choice


def _log_tanh_slope(x: tf.Tensor) -> tf.Tensor:
    return 2 * (math.log(2) - x - tf.nn.softplus(-2 * x))  # log(1 - tanh²), kept finite
