"""Adam (Kingma and Ba, 2015)."""

import tensorflow as tf

from volley.rl.optimizers.update_rule import Coefficients, OptimizerStep, UpdateRule


class Adam(UpdateRule):
    @staticmethod
    def correct_bias(step: OptimizerStep, coefficients: Coefficients) -> OptimizerStep:
        """Corrects for moments that start at zero."""
        count = tf.cast(step.number, tf.float32)
        square_bias = tf.sqrt(1 - coefficients.beta2**count)
        rate = step.rate * square_bias / (1 - coefficients.beta1**count)
        return OptimizerStep(step.number, rate, step.epsilon * square_bias)

    def apply(self, variable: tf.Variable, gradient: tf.Tensor, step: OptimizerStep) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self.mean.handle,
            v=self.square.handle,
            beta1_power=0.0,  # the rate is corrected already
            beta2_power=0.0,
            lr=step.rate,
            beta1=self._beta1,
            beta2=self._beta2,
            epsilon=step.epsilon,
            grad=gradient,
        )
