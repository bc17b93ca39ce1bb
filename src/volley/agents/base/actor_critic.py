"""The settings, the network and the functions that PPO and IMPALA share."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from volley.agents.base import action_spaces
from volley.agents.base.configs import UnrollConfig, ValueConfig
from volley.common.settings import setting
from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, Compute, Metrics
from volley.rl.core.batch import transitions
from volley.rl.distributed import replicas
from volley.rl.losses.returns import lambda_returns
from volley.rl.networks import layers
from volley.rl.networks.base import LstmConfig, Network
from volley.rl.networks.distributions import (
    Categorical,
    Factored,
    Gaussian,
    PolicyDistribution,
    policy_of,
)

_MIN_VALUE_SCALE_RATE = 0.02  # of its moving average


@dataclasses.dataclass(frozen=True)
class ActorCriticConfig(LstmConfig, ValueConfig, UnrollConfig):
    lstm_units: int = setting(0, 0, 8192)
    trace_decay: float = setting(0.9, 0, 1)
    value_weight: float = setting(3.0, 0, 1000)
    entropy_weight: float = setting(0.005, 0, 1000)
    uniform_kl_weight: float = setting(0.025, 0, 1000)
    uniform_kl_decay: float = setting(2.0, 0, 100)
    noise_hold_steps: int = setting(1, 1, 10_000)
    normalize_advantages: bool = True
    normalize_values: bool = False
    initial_log_deviation: float = setting(-0.5, -20, 20)  # where the bounds are -1 and 1

    def check(self, spec: EnvSpec) -> None:
        action_spaces.check_for_policy(self.name, spec.action)
        super().check(spec)


class ValueScale(tf.Module):
    """Value normalisation: a value head learns in units of the returns' standard deviation."""

    def __init__(self) -> None:
        super().__init__()
        self.moments = tf.Variable([0.0, 0.0], trainable=False)  # the mean, and the mean square
        self.batches_seen = tf.Variable(0.0, trainable=False)

    @property
    def spread(self) -> tf.Tensor:
        """At least 1, so that noise is never magnified where all returns are alike."""
        return tf.sqrt(tf.maximum(self.moments[1] - tf.square(self.moments[0]), 1.0))

    def __call__(self, standard_values: tf.Tensor) -> tf.Tensor:
        return standard_values * self.spread + self.moments[0]

    def shrink(self, factor: tf.Tensor) -> None:
        self.moments.assign(self.moments * tf.stack([factor, factor**2]))

    def update(self, steps: Step, config: ActorCriticConfig) -> None:
        """Moves the moments towards those of the lambda returns of these unrolls."""
        values = steps.extras["value"]
        r_t, discount_t, is_real = transitions(steps, values, config.discount)
        returns = lambda_returns(r_t, discount_t, values[1:], config.trace_decay)
        shares = [replicas.mean_share(returns**power, is_real) for power in (1, 2)]
        seen = replicas.total(tf.stack(shares))
        rate = tf.maximum(1 / self.batches_seen.assign_add(1.0), _MIN_VALUE_SCALE_RATE)
        self.moments.assign_add(rate * (seen - self.moments))


class Prediction(NamedTuple):
    policy: PolicyDistribution
    value: tf.Tensor
    features: tf.Tensor
    state: Nest


class PolicyValueNetwork(Network):
    def __init__(self, config: ActorCriticConfig, spec: EnvSpec, compute: Compute) -> None:
        super().__init__(config, spec, compute, config.lstm_units, lstm_config=config)
        self.policy_head = layers.Dense(actions.width(spec.action), gain=0.01)
        self.value_head = layers.Dense(1, gain=0.1)
        self.value_scale = ValueScale() if config.normalize_values else None
        self.log_deviation = None
        if width := actions.continuous_width(spec.action):
            self.log_deviation = tf.Variable(tf.fill([width], float(config.initial_log_deviation)))

    def __call__(self, observation: Nest, is_first: tf.Tensor, state: Nest) -> Prediction:
        features, state = self.features(observation, is_first, state)
        outputs, value = self.policy_head(features), self.value_head(features)[..., 0]
        value = self.value_scale(value) if self.value_scale else value
        policy = policy_of(self._action_spec, outputs, self.log_deviation)
        return Prediction(policy, value, features, state)


def sample_action(
    policy: PolicyDistribution, spec: Nest, context: ActContext, noise_hold_steps: int
) -> tuple[Nest, Metrics]:
    """Gives an action, and the extras that a loss needs.

    Evaluation draws new noise at every step, and plays a Gaussian's mean.
    """
    if context.is_evaluation or noise_hold_steps == 1:
        choice = policy.sample(context.seed)
    else:
        sample = policy.sample if isinstance(policy, Gaussian) else policy.gumbel_sample
        choice = sample(context.held_seed(noise_hold_steps))
    extras = {"log_probability": policy.log_probability(choice)}
    if not isinstance(policy, Categorical):
        extras["unclipped"] = choice
    if context.is_evaluation and isinstance(policy, Gaussian):
        choice = policy.mode()
    elif context.is_evaluation and isinstance(policy, Factored):
        choice = policy.sample_discrete(context.seed)
    return actions.from_choice(spec, choice), extras


def action_log_probability(policy: PolicyDistribution, steps: Step, spec: Nest) -> tf.Tensor:
    """Gives the [T, B] log-probabilities of the actions that `sample_action` chose."""
    if isinstance(policy, Categorical):
        return policy.log_probability(actions.to_index(spec, steps.action))
    return policy.log_probability(steps.extras["unclipped"])


def total_loss(
    terms: Metrics, config: ActorCriticConfig, scale: ValueScale | None, progress: tf.Tensor
) -> tuple[tf.Tensor, Metrics]:
    """Gives the weighted sum of the four terms, and the terms after value normalisation."""
    terms = dict(terms)
    if scale:
        terms["value_loss"] /= tf.square(scale.spread)
        terms["policy_loss"] /= 1.0 if config.normalize_advantages else scale.spread
    annealing = (1 - progress) ** config.uniform_kl_decay
    total = (
        terms["policy_loss"]
        + config.value_weight * terms["value_loss"]
        - config.entropy_weight * terms["entropy"]
        + config.uniform_kl_weight * annealing * terms["uniform_kl"]
    )
    return total, terms
