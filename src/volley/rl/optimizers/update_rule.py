"""The interface of an optimiser's algorithm: how one variable is updated from its gradient."""

import abc
from typing import NamedTuple

import tensorflow as tf


class Coefficients(NamedTuple):
    beta1: float  # the decay of the first moment
    beta2: float  # the decay of the second moment
    epsilon: float


class OptimizerStep(NamedTuple):
    number: tf.Tensor  # from 1
    rate: tf.Tensor
    epsilon: tf.Tensor | float


class UpdateRule(tf.Module, abc.ABC):
    """The optimiser's state for one variable. Its public attributes are saved in checkpoints."""

    def __init__(self, path: str, shape: tf.TensorShape, coefficients: Coefficients) -> None:
        """Takes the variable's path, such as `encoder/hidden/kernel`, and its shape."""
        super().__init__()
        self._beta1, self._beta2 = coefficients.beta1, coefficients.beta2
        self.mean = tf.Variable(tf.zeros(shape), trainable=False)
        self.square = tf.Variable(tf.zeros(shape), trainable=False)

    @staticmethod
    def correct_bias(step: OptimizerStep, coefficients: Coefficients) -> OptimizerStep:
        """Adjusts a step's learning rate and epsilon, once for all variables."""
        return step

    @abc.abstractmethod
    def apply(self, variable: tf.Variable, gradient: tf.Tensor, step: OptimizerStep) -> None:
        """Updates the moments and the variable."""
