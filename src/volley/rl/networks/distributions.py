"""Action distributions. `rl/core/actions.py` turns their choices into actions."""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from volley.envs.masks import choice_counts
from volley.envs.specs import Nest
from volley.rl.core import actions
from volley.rl.distributed import replicas
from volley.rl.networks.layers import lengths

_LOG_ROOT_TAU = math.log(math.tau) / 2
_NOISE_GRID = np.linspace(-8, 8, 257, dtype=np.float32)  # in standard deviations
_TINY = float(np.finfo(np.float32).tiny)
# In the place of a masked logit or value. Infinity would give NaN when multiplied by 0.
MASKED = -1e30


def masked(values: tf.Tensor, mask: Any) -> tf.Tensor:
    """Makes the values that the mask forbids lower than any other. A mask of `()` forbids none."""
    return values if isinstance(mask, tuple) else tf.where(mask, values, MASKED)


class Categorical(NamedTuple):
    logits: tf.Tensor
    mask: Any = ()  # False for the choices that are never made

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        *leading, count = lengths(self.logits)
        flat = tf.reshape(masked(*self), [-1, count])
        choice = tf.random.stateless_categorical(flat, 1, seed, tf.int32)
        # Logits that are not finite yield an index past the end. The learner reports them.
        return _record(self, tf.reshape(tf.minimum(choice, count - 1), leading))

    def gumbel_sample(self, seed: tf.Tensor) -> tf.Tensor:
        """A sample by the Gumbel-max trick: with one seed, similar logits give the same choice."""
        uniform = tf.random.stateless_uniform(lengths(self.logits), seed, minval=_TINY, maxval=1)
        return self._replace(logits=self.logits - tf.math.log(-tf.math.log(uniform))).mode()

    def mode(self) -> tf.Tensor:
        likeliest = tf.argmax(masked(*self), -1, tf.int32)
        return _record(self, tf.minimum(likeliest, self.logits.shape[-1] - 1))

    def probabilities(self) -> tf.Tensor:
        return tf.nn.softmax(masked(*self))

    def log_probability(self, choice: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(choice, self.logits.shape[-1], dtype=self.logits.dtype)
        return tf.reduce_sum(chosen * tf.nn.log_softmax(masked(*self)), axis=-1)

    def entropy(self) -> tf.Tensor:
        log_probabilities = tf.nn.log_softmax(masked(*self))
        return -tf.reduce_sum(tf.exp(log_probabilities) * log_probabilities, axis=-1)

    def uniform_kl(self) -> tf.Tensor:
        """Gives KL(uniform || policy), whose gradient, unlike entropy's, reaches rare actions."""
        log_probabilities = tf.nn.log_softmax(masked(*self))
        if isinstance(self.mask, tuple):
            return -tf.reduce_mean(log_probabilities, axis=-1) - math.log(self.logits.shape[-1])
        uniform = _uniform_over(self.mask)
        return tf.reduce_sum(tf.math.xlogy(uniform, uniform) - uniform * log_probabilities, -1)


class EpsilonGreedy(NamedTuple):
    """The greedy choice, or with probability epsilon a uniformly random legal one."""

    q_values: tf.Tensor  # [B, choices]
    epsilon: tf.Tensor  # [B]
    mask: Any = ()

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        rows, count = lengths(self.q_values)
        chance, pick = tf.unstack(tf.random.stateless_uniform([2, rows], seed))
        if isinstance(self.mask, tuple):
            random = tf.cast(pick * count, tf.int32)
        else:
            legal_so_far = tf.cumsum(tf.cast(self.mask, tf.float32), -1)
            is_passed = legal_so_far <= pick[:, None] * legal_so_far[:, -1:]
            random = tf.reduce_sum(tf.cast(is_passed, tf.int32), -1)
        choice = tf.where(chance < self.epsilon, random, self.mode())
        # Values that are not finite have no best one.
        return _record(self, tf.minimum(choice, count - 1))

    def mode(self) -> tf.Tensor:
        return _record(self, tf.argmax(masked(self.q_values, self.mask), -1, tf.int32))

    def probabilities(self) -> tf.Tensor:
        count, epsilon = self.q_values.shape[-1], self.epsilon[:, None]
        has_mask = not isinstance(self.mask, tuple)
        random = epsilon * _uniform_over(self.mask) if has_mask else epsilon / count
        return (1 - epsilon) * tf.one_hot(self.mode(), count) + random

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


class Factored(NamedTuple):
    """A categorical for each discrete number of an action, and a Gaussian for the other numbers.

    Given the state, they are independent.
    """

    counts: tuple[int, ...]  # of each discrete number's choices
    logits: tf.Tensor  # of those choices, side by side
    mean: tf.Tensor | None = None
    log_deviation: tf.Tensor | None = None
    mask: Any = ()

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        units = self._sample_units(seed)
        return self._joined(self._categoricals().sample(seed), units)

    def gumbel_sample(self, seed: tf.Tensor) -> tf.Tensor:
        units = self._sample_units(seed)
        return self._joined(self._categoricals().gumbel_sample(seed), units)

    def sample_discrete(self, seed: tf.Tensor) -> tf.Tensor:
        """Samples the discrete numbers, and takes the mean of the others."""
        means = [each.mean for each in self._gaussians()]
        return self._joined(self._categoricals().sample(seed), means)

    def mode(self) -> tf.Tensor:
        return self._joined(self._categoricals().mode(), [each.mean for each in self._gaussians()])

    def probabilities(self) -> tf.Tensor:
        """Gives those of the discrete choices, side by side."""
        padded = self._categoricals().probabilities()
        flat = tf.reshape(padded, [*lengths(padded)[:-2], self._is_choice().size])
        return tf.gather(flat, np.flatnonzero(self._is_choice()), axis=-1)

    def log_probability(self, choice: tf.Tensor) -> tf.Tensor:
        indices, units = choice[..., : len(self.counts)], choice[..., len(self.counts) :]
        discrete = self._categoricals().log_probability(tf.cast(indices, tf.int32))
        continuous = [each.log_probability(units) for each in self._gaussians()]
        return tf.add_n([tf.reduce_sum(discrete, -1), *continuous])

    def entropy(self) -> tf.Tensor:
        continuous = [each.entropy() for each in self._gaussians()]
        return tf.add_n([tf.reduce_sum(self._categoricals().entropy(), -1), *continuous])

    def uniform_kl(self) -> tf.Tensor:
        return tf.reduce_sum(self._categoricals().uniform_kl(), -1)

    def _is_choice(self) -> np.ndarray:
        return np.arange(max(self.counts)) < np.array(self.counts)[:, None]

    def _categoricals(self) -> Categorical:
        """All in one, with an axis of the numbers, and padded to the longest by masked choices."""
        mask = self._is_choice()
        places = np.cumsum(mask).reshape(mask.shape) - 1
        if not isinstance(self.mask, tuple):
            mask = tf.gather(self.mask, places, axis=-1) & mask
        return Categorical(tf.gather(self.logits, places, axis=-1), mask)

    def _gaussians(self) -> list[Gaussian]:
        return [] if self.mean is None else [Gaussian(self.mean, self.log_deviation)]

    def _sample_units(self, seed: tf.Tensor) -> list[tf.Tensor]:
        return [each.sample(tf.add(seed, [1, 0])) for each in self._gaussians()]

    def _joined(self, indices: tf.Tensor, units: list[tf.Tensor]) -> tf.Tensor:
        return _record(self, tf.concat([tf.cast(indices, tf.float32), *units], -1))


Distribution: TypeAlias = Categorical | EpsilonGreedy | Gaussian | SquashedGaussian | Factored
PolicyDistribution: TypeAlias = Categorical | Gaussian | Factored


def policy_of(
    spec: Nest, outputs: tf.Tensor, log_deviation: tf.Tensor | None
) -> PolicyDistribution:
    """Reads a head's outputs as the logits of an action's discrete parts, and then the means."""
    counts = tuple(choice_counts(spec))
    if log_deviation is None:
        return Categorical(outputs) if actions.is_discrete(spec) else Factored(counts, outputs)
    mean = outputs[..., sum(counts) :] if counts else outputs
    gaussian = Gaussian(mean, tf.broadcast_to(log_deviation, tf.shape(mean)))
    return Factored(counts, outputs[..., : sum(counts)], *gaussian) if counts else gaussian


def with_mask(policy: Any, mask: Any) -> Any:
    return policy if isinstance(mask, tuple) else policy._replace(mask=mask)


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


def _uniform_over(mask: Any) -> tf.Tensor:
    is_legal = tf.cast(mask, tf.float32)
    return is_legal / tf.maximum(tf.reduce_sum(is_legal, -1, keepdims=True), 1.0)


def _log_tanh_slope(x: tf.Tensor) -> tf.Tensor:
    return 2 * (math.log(2) - x - tf.nn.softplus(-2 * x))  # log(1 - tanh²), kept finite
