"""What policy-gradient agents share: the network, acting, and the sum of the loss's terms."""

import abc
import dataclasses
from typing import NamedTuple

import tensorflow as tf

from volley.agents.base.configs import UnrollConfig
from volley.agents.base.network_agent import Loss
from volley.agents.base.value_agent import ValueAgent, ValueConfig
from volley.common.settings import setting
from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, Compute, Metrics, UpdateContext
from volley.rl.core.step import Batch, Step, transitions
from volley.rl.losses.returns import lambda_returns
from volley.rl.networks import layers
from volley.rl.networks.base import LstmConfig, Network
from volley.rl.networks.distributions import Categorical, Gaussian
from volley.rl.networks.last_action import with_last_action
from volley.rl.networks.value_scale import ValueScale

_FIRST_LOG_DEVIATION = -0.5  # of an action whose bounds are -1 and 1


@dataclasses.dataclass(frozen=True)
class ActorCriticConfig(LstmConfig, ValueConfig, UnrollConfig):
    lstm_units: int = setting(0, 0, 8192)
    trace_decay: float = setting(0.9, 0, 1)
    value_weight: float = setting(3.0, 0, 1000)
    entropy_weight: float = setting(0.005, 0, 1000)
    uniform_kl_weight: float = setting(0.025, 0, 1000)
    uniform_kl_decay: float = setting(2.0, 0, 100)
    normalize_advantages: bool = True
    normalize_values: bool = False

    def check(self, spec: EnvSpec) -> None:
        if not (actions.is_discrete(spec.action) or actions.is_continuous(spec.action)):
            raise actions.unfit(self.name, "one Discrete action or one Box of floats", spec.action)
        super().check(spec)


class Prediction(NamedTuple):
    policy: Categorical | Gaussian
    value: tf.Tensor
    features: tf.Tensor
    state: Nest


class PolicyValueNetwork(Network):
    def __init__(self, config: ActorCriticConfig, spec: EnvSpec, compute: Compute) -> None:
        super().__init__(config, spec, compute, config.lstm_units, wiring=config)
        width = actions.width(spec.action)
        self.policy_head = layers.Dense(width, gain=0.01)
        self.value_head = layers.Dense(1, gain=0.1)
        self.value_scale = ValueScale() if config.normalize_values else None
        self.log_deviation = None
        if actions.is_continuous(spec.action):
            self.log_deviation = tf.Variable(tf.fill([width], _FIRST_LOG_DEVIATION))

    def __call__(self, observation: Nest, is_first: tf.Tensor, state: Nest) -> Prediction:
        features, state = self.features(observation, is_first, state)
        outputs, value = self.policy_head(features), self.value_head(features)[..., 0]
        value = self.value_scale(value) if self.value_scale else value
        if self.log_deviation is None:
            return Prediction(Categorical(outputs), value, features, state)
        log_deviation = tf.broadcast_to(self.log_deviation, tf.shape(outputs))
        return Prediction(Gaussian(outputs, log_deviation), value, features, state)


class ActorCritic(ValueAgent):
    """Samples from a categorical or a Gaussian policy, and leaves `terms` to the algorithm."""

    VALUE_HEADS = ("value_head",)
    VALUE_EXTRAS = ("value",)
    config: ActorCriticConfig
    network: PolicyValueNetwork

    def make_network(self) -> PolicyValueNetwork:
        return PolicyValueNetwork(self.config, self.spec, self.compute)

    def act(self, step: Step, state: Nest, context: ActContext) -> tuple[Nest, Nest, Nest]:
        state = self.state_for(step, state)
        policy, value, _, state = self.network(step.observation, step.is_first, state)
        choice = policy.sample(context.seed)
        extras = {
            "log_probability": policy.log_probability(choice),
            "value": self.in_env_units(value),
        }
        if isinstance(policy, Gaussian):
            extras["unclipped"] = choice
            choice = policy.mode() if context.is_evaluation else choice
        action = actions.from_choice(self.spec.action, choice)
        return action, self.with_unit(extras, step), with_last_action(state, action)

    def prepare(self, batch: Batch) -> Batch:
        batch = super().prepare(batch)
        if self.network.value_scale:
            values = batch.steps.extras["value"]
            r_t, discount_t, is_real = transitions(batch.steps, values, self.config.discount)
            returns = lambda_returns(r_t, discount_t, values[1:], self.config.trace_decay)
            self.network.value_scale.update(returns, is_real)
        return batch

    def shrink_values(self, factor: tf.Tensor) -> None:
        super().shrink_values(factor)
        if self.network.value_scale:
            self.network.value_scale.shrink(factor)

    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss:
        config, steps = self.config, minibatch.steps
        prediction = self.network(steps.observation, steps.is_first, minibatch.state)
        if isinstance(prediction.policy, Categorical):
            choice = actions.to_index(self.spec.action, steps.action)
        else:
            choice = steps.extras["unclipped"]
        terms = self.terms(steps, prediction, prediction.policy.log_probability(choice))
        if scale := self.network.value_scale:
            terms["value_loss"] /= tf.square(scale.spread)
            terms["policy_loss"] /= 1.0 if config.normalize_advantages else scale.spread
        pull_share = (1 - context.progress) ** config.uniform_kl_decay
        total = (
            terms["policy_loss"]
            + config.value_weight * terms["value_loss"]
            - config.entropy_weight * terms["entropy"]
            + config.uniform_kl_weight * pull_share * terms["uniform_kl"]
        )
        return Loss(total, terms, prediction.features)

    @abc.abstractmethod
    def terms(self, steps: Step, prediction: Prediction, log_pi: tf.Tensor) -> Metrics:
        """Gives `policy_loss`, `value_loss`, `entropy`, `uniform_kl` and what else to log.

        Args:
            log_pi: [T, B] log-probabilities that the network now gives the rows' actions.
        """
