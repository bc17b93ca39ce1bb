"""Centred RMSProp (Graves, 2013), for the published DQN recipes."""

import tensorflow as tf

from volley.rl.optimizers.update_rule import OptimizerStep, UpdateRule


class RmsProp(UpdateRule):
    """Its decay is `beta2`, and its epsilon is added under the square root."""

    def apply(self, variable: tf.Variable, gradient: tf.Tensor, step: OptimizerStep) -> None:
        self.mean.assign_add((1 - self._beta2) * (gradient - self.mean))
        self.square.assign_add((1 - self._beta2) * (tf.square(gradient) - self.square))
        variance = tf.maximum(self.square - tf.square(self.mean), 0)
        variable.assign_sub(step.rate * gradient * tf.math.rsqrt(variance + step.epsilon))
