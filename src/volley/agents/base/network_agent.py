"""An agent that is one network, one loss and one optimiser."""

import abc
import re
from typing import Any, NamedTuple

import tensorflow as tf

from volley.agents.base.reward_scale import RewardScaler
from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.rl.core.agent import (
    DEFAULT_COMPUTE,
    PRIORITY,
    Agent,
    Compute,
    Metrics,
    UpdateContext,
    Variables,
)
from volley.rl.core.batch import Batch
from volley.rl.core.variables import named_variables
from volley.rl.distributed import replicas
from volley.rl.networks.base import Network
from volley.rl.networks.targets import TargetNetwork
from volley.rl.optimizers.ema import WeightAverage
from volley.rl.optimizers.optimizer import Optimizer
from volley.rl.optimizers.resets import ShrinkAndPerturb
from volley.rl.optimizers.update_rule import Coefficients

# All but the last layer of an `encoder`, or of each in a list of `encoders`.
_TORSO = re.compile(r"(^|/)encoder(s/\d+)?/(?!hidden/|norm/)")
_RESET_STREAM = 1000  # apart from the seeds that a loss splits off


class Loss(NamedTuple):
    """Scalars are this replica's share of a mean over the whole minibatch: see `mean_share`."""

    total: tf.Tensor
    terms: Metrics  # to log
    features: tf.Tensor | None = None  # [T, B, size], of the minibatch's first T rows
    priorities: tf.Tensor | None = None  # [B]

    def plus(self, name: str, term: tf.Tensor, weight: float) -> "Loss":
        """Adds a weighted term to the total, and logs it under `name`."""
        return self._replace(total=self.total + weight * term, terms=self.terms | {name: term})


class NetworkAgent(Agent):
    """Holds the variables and takes the gradient steps. The algorithm is all in the subclass."""

    def __init__(self, config: Any, spec: EnvSpec, compute: Compute = DEFAULT_COMPUTE) -> None:
        super().__init__(config, spec, compute)
        self._reward_scaler = self.make_reward_scaler()
        self.network: Any = self.make_built_network()
        self.extensions = self.make_extensions()
        self.untrained = self.make_untrained()
        self.target: Any = self.make_target()
        trained = named_variables(self.network, only_trainable=True)
        self._average = WeightAverage(dict(trained), config.average_updates)
        trained |= named_variables(self.extensions, "extensions", only_trainable=True)
        self.optimizer = Optimizer(
            trained,
            config.optimizer,
            Coefficients(config.adam_beta1, config.adam_beta2, config.adam_epsilon),
            config.max_gradient_norm,
            rate_factors={name: self.rate_factor(name) for name in trained},
            weight_decay=config.adam_weight_decay,
        )
        self._resets = ShrinkAndPerturb(trained) if config.reset_updates else None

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

    def make_untrained(self) -> dict[str, Any]:
        """Makes variables and built layers that the learner saves, and never trains."""
        return {}

    def make_target(self) -> TargetNetwork | None:
        """Makes a lagging copy of a network, which is moved before each update."""
        return None

    def make_reward_scaler(self) -> RewardScaler:
        return RewardScaler(is_enabled=False)

    def rate_factor(self, weights_name: str) -> float:
        """Gives the factor on the learning rate of one variable."""
        return 1.0

    def kept_share(self, weights_name: str) -> float:
        """Gives the share of one variable that outlives a reset."""
        return self.config.reset_kept_share if _TORSO.search(weights_name) else 0.0

    @abc.abstractmethod
    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss: ...

    @property
    def policy(self) -> Variables:
        return named_variables(self.network) | self._reward_scaler.variables

    @property
    def state(self) -> Variables:
        own = named_variables({"optimizer": self.optimizer, "extensions": self.extensions})
        own |= named_variables(
            {"average": self._average, "untrained": self.untrained, "resets": self._resets}
        )
        return own | (self.target.variables if self.target else {})

    @property
    def reward_unit(self) -> tf.Tensor | float:
        """The reward that counts as 1 in the network's values and in a prepared batch."""
        return self._reward_scaler.unit

    def initial_state(self, batch_size: int) -> Nest:
        return self.network.initial_state(batch_size)

    def prepare(self, batch: Batch) -> Batch:
        """Updates the running statistics of observations."""
        self.network.encoder.update_statistics(batch.steps.observation)
        return batch

    def update(self, minibatch: Batch, context: UpdateContext) -> Metrics:
        if self._resets:
            self._reset_if_due(self._resets, context)
        with self._average.training():
            if self.target:
                self.target.update(self.optimizer.steps)
            with tf.GradientTape() as tape:
                loss = self.loss(minibatch, context)
            metrics = replicas.total({**loss.terms, "loss": loss.total})
            metrics |= self.optimizer.minimize(loss.total, tape, self._learning_rate(context))
        if self._resets:
            metrics["updates_since_reset"] = tf.cast(self.optimizer.steps, tf.float32)
        return metrics if loss.priorities is None else metrics | {PRIORITY: loss.priorities}

    def _reset_if_due(self, resets: ShrinkAndPerturb, context: UpdateContext) -> None:
        """The optimiser's count starts again, and with it the target, the warm-up and annealing."""

        def reset() -> None:
            self._average.restart()
            seed = tf.random.experimental.stateless_fold_in(context.seed, _RESET_STREAM)
            resets.apply(self.kept_share, seed)
            self.optimizer.restart()

        updates = tf.convert_to_tensor(self.optimizer.steps)
        is_due = (updates > 0) & (updates % self.config.reset_updates == 0)
        can_recover = tf.less(context.progress, self.config.reset_budget_share)
        tf.cond(is_due & can_recover, reset, lambda: None)

    def _learning_rate(self, context: UpdateContext) -> tf.Tensor:
        updates = tf.cast(self.optimizer.steps + 1, tf.float32)
        warmup = tf.minimum(updates / max(self.config.warmup_updates, 1), 1.0)
        unused_share = tf.maximum(1 - context.progress, 0.0)
        share = tf.maximum(unused_share**self.config.rate_decay_power, self.config.final_rate_share)
        return self.config.learning_rate * warmup * share
