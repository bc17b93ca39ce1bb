"""The optimiser of an agent: gradient clipping, then an update rule chosen by name."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Literal

import tensorflow as tf

from volley.rl.core.agent import Metrics, Variables
from volley.rl.distributed import replicas
from volley.rl.optimizers.adam import Adam
from volley.rl.optimizers.rmsprop import RmsProp
from volley.rl.optimizers.soap import Soap
from volley.rl.optimizers.update_rule import Coefficients, OptimizerStep, UpdateRule

# The values of `agent.optimizer`.
OptimizerName = Literal["soap", "adam", "rmsprop"]
_RULES: dict[OptimizerName, type[UpdateRule]] = {"soap": Soap, "adam": Adam, "rmsprop": RmsProp}

_BY_ID_OF_STEPS: "weakref.WeakValueDictionary[int, Optimizer]" = weakref.WeakValueDictionary()


def optimizers_in(state: Variables) -> list["Optimizer"]:
    """Finds an agent's optimisers by their variables, since it may keep them anywhere."""
    return [_BY_ID_OF_STEPS[key] for key in map(id, state.values()) if key in _BY_ID_OF_STEPS]


class Optimizer(tf.Module):
    """Clips gradients by their global norm and applies them, identically on every replica."""

    def __init__(
        self,
        variables: Variables,
        name: OptimizerName,
        coefficients: Coefficients,
        max_gradient_norm: float,
        rate_factors: Mapping[str, float] | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__()
        trained = {path: variable for path, variable in variables.items() if variable.trainable}
        self._trained = list(trained.values())
        self._rate_factors = [(rate_factors or {}).get(path, 1.0) for path in trained]
        self._rule, self._coefficients = _RULES[name], coefficients
        self._max_gradient_norm = max_gradient_norm
        self._weight_decay = weight_decay
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.moments = {
            path: self._rule(path, variable.shape, coefficients)
            for path, variable in trained.items()
        }
        _BY_ID_OF_STEPS[id(self.steps)] = self

    def minimize(self, loss: tf.Tensor, tape: tf.GradientTape, rate: tf.Tensor) -> Metrics:
        """Takes one step against the sum of the replicas' losses."""
        gradients = tape.gradient(loss, list(self._trained), unconnected_gradients="zero")
        gradients = replicas.total([tf.convert_to_tensor(gradient) for gradient in gradients])
        norm = tf.linalg.global_norm(gradients)
        scale = tf.minimum(self._max_gradient_norm / norm, 1.0)
        step = OptimizerStep(self.steps + 1, rate, self._coefficients.epsilon)
        step = self._rule.correct_bias(step, self._coefficients)
        for variable, gradient, moments, factor in zip(
            self._trained, gradients, self.moments.values(), self._rate_factors, strict=True
        ):
            if self._weight_decay and variable.shape.rank > 1:  # apart from the moments, as AdamW
                variable.assign(variable * (1 - rate * factor * self._weight_decay))
            moments.apply(variable, gradient * scale, step._replace(rate=step.rate * factor))
        self.steps.assign(step.number)
        return {"gradient_norm": norm, "learning_rate": rate}

    def restart(self) -> None:
        """Forgets all gradients, and counts from 0 again. SOAP's bases stay until a refresh."""
        moments = [moment for each in self.moments.values() for moment in (each.mean, each.square)]
        # Old covariances would long outweigh the small gradients that pass through new heads.
        for statistic in (*moments, *self.covariances):
            statistic.assign(tf.zeros_like(statistic))
        self.steps.assign(tf.zeros_like(self.steps))

    @property
    def covariances(self) -> list[tf.Variable]:
        """SOAP's [blocks, length, length] covariance of the gradients along each rotated axis."""
        return [axis.covariance for moments in self._rotated_moments() for axis in moments.axes]

    def change_bases(self, bases: Sequence[tf.Tensor]) -> None:
        """Takes the eigenvectors of each of `covariances`, and rotates the moments with them."""
        remaining = iter(bases)
        for moments in self._rotated_moments():
            moments.change_bases([next(remaining) for _ in moments.axes])

    def _rotated_moments(self) -> list[Soap]:
        return [each for each in self.moments.values() if isinstance(each, Soap) and each.axes]
