"""An agent that is one network, one loss and one optimiser."""

import abc
from typing import Any, NamedTuple

import tensorflow as tf

from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.rl.core.agent import PLAIN, PRIORITY, Agent, Compute, Metrics, UpdateContext, Variables
from volley.rl.core.step import Batch
from volley.rl.core.variables import named_variables
from volley.rl.distributed import replicas
from volley.rl.networks.base import Network
from volley.rl.networks.targets import Target
from volley.rl.optimizers.ema import WeightAverage
from volley.rl.optimizers.optimizer import Optimizer


class Loss(NamedTuple):
    """Scalars are this replica's share of a mean over the whole minibatch: see `mean_share`."""

    total: tf.Tensor
    terms: Metrics  # to log
    features: tf.Tensor | None = None  # [T, B, size], of the minibatch's first T rows
    priorities: tf.Tensor | None = None  # [B]

    def plus(self, name: str, term: tf.Tensor, weight: float) -> "Loss":
        return self._replace(total=self.total + weight * term, terms=self.terms | {name: term})


class NetworkAgent(Agent):
    def __init__(self, config: Any, spec: EnvSpec, compute: Compute = PLAIN) -> None:
        super().__init__(config, spec, compute)
        self.network: Any = self.make_built_network()
        self.extensions = self.make_extensions()
        self.target: Any = self.make_target()
        trained = named_variables(self.network, only_trainable=True)
        self._average = WeightAverage(dict(trained), config.average_updates)
        trained |= named_variables(self.extensions, "extensions", only_trainable=True)
        # Rotated heads move too slowly.
        hidden = [name for name in trained if name.endswith("kernel") and "_head/" not in name]
        self.optimizer = Optimizer(
            trained,
            rotated=hidden if config.optimizer == "soap" else (),
            is_rmsprop=config.optimizer == "rmsprop",
            rate_factors={name: self.rate_factor(name) for name in trained},
            beta1=config.adam_beta1,
            beta2=config.adam_beta2,
            epsilon=config.adam_epsilon,
            max_gradient_norm=config.max_gradient_norm,
        )

    @abc.abstractmethod
    def make_network(self) -> Network:
        """Makes all that acting needs."""

    def make_built_network(self) -> Network:
        network = self.make_network()
        network.build()
        return network

    def make_extensions(self) -> dict[str, Any]:
        """Makes built layers that only the loss needs. They train, but no actor gets them."""
        return {}

    def make_target(self) -> Target | None:
        return None

    def rate_factor(self, weights_name: str) -> float:
        return 1.0

    @abc.abstractmethod
    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss: ...

    @property
    def policy(self) -> Variables:
        return named_variables(self.network)

    @property
    def state(self) -> Variables:
        own = named_variables({"optimizer": self.optimizer, "extensions": self.extensions})
        own |= named_variables(self._average, "average")
        return own | (self.target.variables if self.target else {})

    def initial_state(self, batch_size: int) -> Nest:
        return self.network.initial_state(batch_size)

    def prepare(self, batch: Batch) -> Batch:
        self.network.encoder.update_statistics(batch.steps.observation)
        return batch

    def update(self, minibatch: Batch, context: UpdateContext) -> Metrics:
        with self._average.training():
            return self._descend(minibatch, context)

    def _descend(self, minibatch: Batch, context: UpdateContext) -> Metrics:
        if self.target:
            self.target.follow(self.optimizer.steps)
        with tf.GradientTape() as tape:
            loss = self.loss(minibatch, context)
        metrics = replicas.total({**loss.terms, "loss": loss.total})
        metrics |= self.optimizer.minimize(loss.total, tape, self._learning_rate(context))
        return metrics if loss.priorities is None else metrics | {PRIORITY: loss.priorities}

    def _learning_rate(self, context: UpdateContext) -> tf.Tensor:
        updates = tf.cast(self.optimizer.steps + 1, tf.float32)
        warmth = tf.minimum(updates / max(self.config.warmup_updates, 1), 1.0)
        unused_share = tf.maximum(1 - context.progress, 0.0)
        share = tf.maximum(unused_share**self.config.rate_decay_power, self.config.final_rate_share)
        return self.config.learning_rate * warmth * share
