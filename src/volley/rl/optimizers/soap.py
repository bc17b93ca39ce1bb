"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each kernel's gradients.

The rotation whitens what a layer sees. Game screens need that: the few pixels that matter are
dwarfed by those that do not. A `SoapRefresher` computes new eigenbases between updates.
"""

import math
from collections.abc import Sequence

import tensorflow as tf

from volley.rl.optimizers.adam import Adam
from volley.rl.optimizers.update_rule import Coefficients, OptimizerStep

# An axis is rotated in equal blocks, no longer than this, since a basis costs the length cubed.
_MAX_BLOCK_LENGTH = 288
_MAX_BLOCKS = 4  # a longer axis stays unrotated
_MAX_MULTIPLICATIONS = 2**26  # for one rotation of one kernel
_STEPS_PER_BASIS = 20
FIRST_STEPS = 3  # each of which gets a new basis


def next_refresh_step(step: int) -> int:
    """Gives the first step after this one that ends with new bases."""
    return step + 1 if step < FIRST_STEPS else (step // _STEPS_PER_BASIS + 1) * _STEPS_PER_BASIS


class Soap(Adam):
    """Rotates a hidden kernel as an [inputs, outputs] matrix. Other variables get plain Adam."""

    def __init__(self, path: str, shape: tf.TensorShape, coefficients: Coefficients) -> None:
        axes = []
        # Rotated heads move too slowly.
        if path.endswith("kernel") and "_head/" not in path and shape.rank > 1:
            matrix = tf.TensorShape([math.prod(shape[:-1]), shape[-1]])
            axes = [axis for index in (0, 1) if (axis := _Axis.of(matrix, index))]
        super().__init__(path, matrix if axes else shape, coefficients)
        self.axes = axes

    def apply(self, variable: tf.Variable, gradient: tf.Tensor, step: OptimizerStep) -> None:
        if not self.axes:
            super().apply(variable, gradient, step)
            return
        gradient = tf.reshape(gradient, self.mean.shape)
        rotated = self._rotate(gradient)
        mean = self._beta1 * self.mean + (1 - self._beta1) * rotated
        square = self._beta2 * self.square + (1 - self._beta2) * tf.square(rotated)
        self.mean.assign(mean)
        self.square.assign(square)
        direction = self._rotate(mean / (tf.sqrt(square) + step.epsilon), back=True)
        variable.assign_sub(tf.reshape(step.rate * direction, variable.shape))
        self._update_covariances(gradient, step.number)

    def change_bases(self, bases: Sequence[tf.Tensor]) -> None:
        """Takes the new eigenvectors of each axis, and rotates the moments into them."""
        mean, square = self.mean, self.square
        for axis, basis in zip(self.axes, bases, strict=True):
            rotation = axis.change_basis(basis)
            mean = axis.transform(mean, rotation)
            # The second moment transforms like the variances of independent numbers.
            square = axis.transform(square, tf.square(rotation))
        self.mean.assign(mean)
        self.square.assign(square)

    def _rotate(self, matrix: tf.Tensor, back: bool = False) -> tf.Tensor:
        for axis in self.axes:
            matrix = axis.transform(matrix, axis.basis, back)
        return matrix

    def _update_covariances(self, gradient: tf.Tensor, step: tf.Tensor) -> None:
        def update(decay: float) -> None:
            for axis in self.axes:
                axis.update_covariance(gradient, decay)

        # One gradient of a large kernel says as much as many of a small one, and costs as much.
        if gradient.shape.num_elements() > _MAX_BLOCK_LENGTH**2:
            is_refresh_due = (step % _STEPS_PER_BASIS == 0) | (step <= FIRST_STEPS)
            tf.cond(is_refresh_due, lambda: update(self._beta2**_STEPS_PER_BASIS), lambda: None)
        else:
            update(self._beta2)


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
        longest = min(_MAX_BLOCK_LENGTH, _MAX_MULTIPLICATIONS // shape.num_elements())
        for blocks in range(1, _MAX_BLOCKS + 1):
            if length % blocks == 0 and 1 < length // blocks <= longest:
                return cls(axis, blocks, length // blocks)
        return None

    def transform(self, matrix: tf.Tensor, by: tf.Tensor, back: bool = False) -> tf.Tensor:
        """Multiplies each block of the matrix by its own one of the [old, new] matrices `by`."""
        pairs = zip(self._split(matrix), tf.unstack(by), strict=True)
        if self._axis == 0:
            return tf.concat([tf.matmul(q, part, transpose_a=not back) for part, q in pairs], 0)
        return tf.concat([tf.matmul(part, q, transpose_b=back) for part, q in pairs], 1)

    def update_covariance(self, gradient: tf.Tensor, decay: float) -> None:
        sides = {"transpose_a": self._axis == 1, "transpose_b": self._axis == 0}
        products = [tf.matmul(part, part, **sides) for part in self._split(gradient)]
        self.covariance.assign(decay * self.covariance + tf.stack(products))

    def change_basis(self, basis: tf.Tensor) -> tf.Tensor:
        """Gives the matrices that rotate the old basis into the new one."""
        rotation = tf.matmul(self.basis, basis, transpose_a=True)
        self.basis.assign(basis)
        return rotation

    def _split(self, matrix: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(matrix, self._blocks, self._axis)
