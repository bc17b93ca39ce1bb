"""Adam, optionally run in the eigenbasis of each kernel's gradients (SOAP; Vyas et al., 2024).

The rotation whitens what a layer sees. Game screens need that: the few pixels that matter are
dwarfed by those that do not. Centred RMSProp is here for the published DQN recipes.
"""

import dataclasses
import math
import weakref
from collections.abc import Container, Iterator, Mapping, Sequence

import tensorflow as tf

from volley.rl.core.agent import Metrics, Variables
from volley.rl.distributed import replicas

# An axis is rotated in equal blocks, no longer than this, since a basis costs the length cubed.
_LONGEST_BLOCK = 288
_MOST_BLOCKS = 4  # a longer axis stays unrotated
_MOST_MULTIPLICATIONS = 2**26  # for one rotation of one kernel
_STEPS_PER_BASIS = 20
_FIRST_STEPS = 3  # each of which gets a new basis

_BY_ID_OF_STEPS: "weakref.WeakValueDictionary[int, Optimizer]" = weakref.WeakValueDictionary()


def optimizers_in(state: Variables) -> list["Optimizer"]:
    """Finds an agent's by their variables, since it may keep them anywhere, as in another agent."""
    return [_BY_ID_OF_STEPS[key] for key in map(id, state.values()) if key in _BY_ID_OF_STEPS]


def next_refresh_step(step: int) -> int:
    """Gives the first step after this one that ends with new bases."""
    return step + 1 if step < _FIRST_STEPS else (step // _STEPS_PER_BASIS + 1) * _STEPS_PER_BASIS


@dataclasses.dataclass(frozen=True)
class _Rates:
    beta1: float
    beta2: float
    epsilon: float


class Optimizer(tf.Module):
    """Clips gradients by their global norm and applies them, alike on every replica.

    Its bases stay as they are until a `Refresher` changes them.
    """

    def __init__(
        self,
        variables: Variables,
        *,
        rotated: Container[str],
        beta1: float,
        beta2: float,
        epsilon: float,
        max_gradient_norm: float,
        is_rmsprop: bool = False,
        rate_factors: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__()
        trained = {name: variable for name, variable in variables.items() if variable.trainable}
        self._trained = list(trained.values())
        self._rate_factors = [(rate_factors or {}).get(name, 1.0) for name in trained]
        self._is_rmsprop = is_rmsprop
        self._max_gradient_norm = max_gradient_norm
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._rates = _Rates(beta1, beta2, epsilon)
        self.moments = {
            name: _RmsMoments(variable.shape, self._rates)
            if is_rmsprop
            else _moments_for(variable.shape, name in rotated, self._rates)
            for name, variable in trained.items()
        }
        _BY_ID_OF_STEPS[id(self.steps)] = self

    @property
    def covariances(self) -> list[tf.Variable]:
        """The [blocks, length, length] covariance of the gradients along each rotated axis."""
        return [axis.covariance for moments in self._rotated_moments() for axis in moments.axes]

    def change_bases(self, bases: Sequence[tf.Tensor]) -> None:
        """Takes the eigenvectors of each of `covariances`, and turns the moments with them."""
        remaining = iter(bases)
        for moments in self._rotated_moments():
            moments.change_bases([next(remaining) for _ in moments.axes])

    def minimize(self, loss: tf.Tensor, tape: tf.GradientTape, rate: tf.Tensor) -> Metrics:
        """Takes one step against the sum of the replicas' losses."""
        gradients = tape.gradient(loss, list(self._trained), unconnected_gradients="zero")
        gradients = replicas.total([tf.convert_to_tensor(gradient) for gradient in gradients])
        norm = tf.linalg.global_norm(gradients)
        scale = tf.minimum(self._max_gradient_norm / norm, 1.0)
        step = self.steps + 1
        step_size, epsilon = self._unbiased(rate, tf.cast(step, tf.float32))
        for variable, gradient, moments, factor in zip(
            self._trained, gradients, self.moments.values(), self._rate_factors, strict=True
        ):
            moments.apply(variable, gradient * scale, step, step_size * factor, epsilon)
        self.steps.assign(step)
        return {"gradient_norm": norm, "learning_rate": rate}

    def _rotated_moments(self) -> Iterator["_RotatedMoments"]:
        return (each for each in self.moments.values() if isinstance(each, _RotatedMoments))

    def _unbiased(self, rate: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Gives the rate and epsilon, with Adam's correction for moments that start at zero."""
        rates = self._rates
        if self._is_rmsprop:
            return rate, tf.constant(rates.epsilon)
        square_bias = tf.sqrt(1 - rates.beta2**count)
        return rate * square_bias / (1 - rates.beta1**count), rates.epsilon * square_bias


class _Axis(tf.Module):
    """The gradients' covariance along one axis of a matrix, and its eigenvectors, in blocks."""

    def __init__(self, axis: int, blocks: int, block_length: int) -> None:
        super().__init__()
        self._axis, self._blocks = axis, blocks
        identity = tf.eye(block_length, batch_shape=[blocks])
        self.covariance = tf.Variable(tf.zeros_like(identity), trainable=False)
        self.basis = tf.Variable(identity, trainable=False)

    @classmethod
    def of(cls, shape: tf.TensorShape, axis: int) -> "_Axis | None":
        length = shape[axis]
        longest = min(_LONGEST_BLOCK, _MOST_MULTIPLICATIONS // shape.num_elements())
        for blocks in range(1, _MOST_BLOCKS + 1):
            if length % blocks == 0 and 1 < length // blocks <= longest:
                return cls(axis, blocks, length // blocks)
        return None

    def transform(self, matrix: tf.Tensor, by: tf.Tensor, back: bool = False) -> tf.Tensor:
        """Multiplies each block of the matrix by its own one of the [old, new] matrices `by`."""
        pairs = zip(self._split(matrix), tf.unstack(by), strict=True)
        if self._axis == 0:
            return tf.concat([tf.matmul(q, part, transpose_a=not back) for part, q in pairs], 0)
        return tf.concat([tf.matmul(part, q, transpose_b=back) for part, q in pairs], 1)

    def observe(self, gradient: tf.Tensor, decay: float) -> None:
        sides = {"transpose_a": self._axis == 1, "transpose_b": self._axis == 0}
        products = [tf.matmul(part, part, **sides) for part in self._split(gradient)]
        self.covariance.assign(decay * self.covariance + tf.stack(products))

    def change_basis(self, basis: tf.Tensor) -> tf.Tensor:
        """Gives the matrices that turn the old basis into the new one."""
        turn = tf.matmul(self.basis, basis, transpose_a=True)
        self.basis.assign(basis)
        return turn

    def _split(self, matrix: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(matrix, self._blocks, self._axis)


def _moments_for(shape: tf.TensorShape, rotates: bool, rates: _Rates) -> "_Moments":
    if rotates and shape.rank > 1:
        matrix = tf.TensorShape([math.prod(shape[:-1]), shape[-1]])
        if axes := [axis for index in (0, 1) if (axis := _Axis.of(matrix, index))]:
            return _RotatedMoments(matrix, rates, axes)
    return _Moments(shape, rates)


class _Moments(tf.Module):
    """Adam's two moments for one variable."""

    def __init__(self, shape: tf.TensorShape, rates: _Rates) -> None:
        super().__init__()
        self._beta1, self._beta2 = rates.beta1, rates.beta2
        self.mean = tf.Variable(tf.zeros(shape), trainable=False)
        self.square = tf.Variable(tf.zeros(shape), trainable=False)

    def apply(
        self,
        variable: tf.Variable,
        gradient: tf.Tensor,
        step: tf.Tensor,
        rate: tf.Tensor,
        epsilon: tf.Tensor,
    ) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self.mean.handle,
            v=self.square.handle,
            beta1_power=0.0,  # the rate is corrected already
            beta2_power=0.0,
            lr=rate,
            beta1=self._beta1,
            beta2=self._beta2,
            epsilon=epsilon,
            grad=gradient,
        )


class _RmsMoments(_Moments):
    """Centred RMSProp, whose decay is `beta2` and whose epsilon lies under the root."""

    def apply(
        self,
        variable: tf.Variable,
        gradient: tf.Tensor,
        step: tf.Tensor,
        rate: tf.Tensor,
        epsilon: tf.Tensor,
    ) -> None:
        self.mean.assign_add((1 - self._beta2) * (gradient - self.mean))
        self.square.assign_add((1 - self._beta2) * (tf.square(gradient) - self.square))
        variance = tf.maximum(self.square - tf.square(self.mean), 0)
        variable.assign_sub(rate * gradient * tf.math.rsqrt(variance + epsilon))


class _RotatedMoments(_Moments):
    """The moments of a kernel, seen as an [inputs, outputs] matrix in the bases of its axes."""

    def __init__(self, shape: tf.TensorShape, rates: _Rates, axes: list[_Axis]) -> None:
        super().__init__(shape, rates)
        self.axes = axes

    def apply(
        self,
        variable: tf.Variable,
        gradient: tf.Tensor,
        step: tf.Tensor,
        rate: tf.Tensor,
        epsilon: tf.Tensor,
    ) -> None:
        gradient = tf.reshape(gradient, self.mean.shape)
        rotated = self._rotate(gradient)
        mean = self._beta1 * self.mean + (1 - self._beta1) * rotated
        square = self._beta2 * self.square + (1 - self._beta2) * tf.square(rotated)
        self.mean.assign(mean)
        self.square.assign(square)
        direction = self._rotate(mean / (tf.sqrt(square) + epsilon), back=True)
        variable.assign_sub(tf.reshape(rate * direction, variable.shape))
        self._observe(gradient, step)

    def change_bases(self, bases: Sequence[tf.Tensor]) -> None:
        mean, square = self.mean, self.square
        for axis, basis in zip(self.axes, bases, strict=True):
            turn = axis.change_basis(basis)
            mean = axis.transform(mean, turn)
            # The second moment turns like the variances of independent numbers.
            square = axis.transform(square, tf.square(turn))
        self.mean.assign(mean)
        self.square.assign(square)

    def _rotate(self, matrix: tf.Tensor, back: bool = False) -> tf.Tensor:
        for axis in self.axes:
            matrix = axis.transform(matrix, axis.basis, back)
        return matrix

    def _observe(self, gradient: tf.Tensor, step: tf.Tensor) -> None:
        def observe(decay: float) -> None:
            for axis in self.axes:
                axis.observe(gradient, decay)

        # One gradient of a large kernel says as much as many of a small one, and costs as much.
        if gradient.shape.num_elements() > _LONGEST_BLOCK**2:
            is_refresh_due = (step % _STEPS_PER_BASIS == 0) | (step <= _FIRST_STEPS)
            tf.cond(is_refresh_due, lambda: observe(self._beta2**_STEPS_PER_BASIS), lambda: None)
        else:
            observe(self._beta2)
