"""Behaviour cloning: a policy that makes recorded actions likely (Pomerleau, 1988)."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from volley.agents.base import action_spaces
from volley.agents.base.configs import Hyperparameters, ReplayConfig
from volley.agents.base.network_agent import Loss, NetworkAgent
from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, Compute, UpdateContext
from volley.rl.core.batch import Batch, first_row
from volley.rl.distributed.replicas import mean_share
from volley.rl.networks import layers
from volley.rl.networks.base import Network
from volley.rl.networks.distributions import (
    Categorical,
    Factored,
    PolicyDistribution,
    policy_of,
    with_mask,
)

# Without a floor, the loss on a deterministic expert would have no minimum.
_MIN_LOG_DEVIATION = -4.0


@dataclasses.dataclass(frozen=True)
class BcConfig(ReplayConfig):
    needs_dataset = True
    greedy: bool = True

    def check(self, spec: EnvSpec) -> None:
        action_spaces.check_for_policy(self.name, spec.action)
        super().check(spec)


class BcOutput(NamedTuple):
    policy: PolicyDistribution
    features: tf.Tensor
    state: Nest


class BcNetwork(Network):
    def __init__(self, config: BcConfig, spec: EnvSpec, compute: Compute) -> None:
        super().__init__(config, spec, compute)
        self.policy_head = layers.Dense(actions.width(spec.action), gain=0.01)
        self.deviation_head = None
        if width := actions.continuous_width(spec.action):
            self.deviation_head = layers.Dense(width, gain=0.01)

    def __call__(self, observation: Nest, is_first: tf.Tensor, state: Nest) -> BcOutput:
        features, state = self.features(observation, is_first, state)
        outputs, log_deviation = self.policy_head(features), None
        if self.deviation_head is not None:
            above_floor = tf.nn.softplus(self.deviation_head(features) - _MIN_LOG_DEVIATION)
            log_deviation = _MIN_LOG_DEVIATION + above_floor
        return BcOutput(policy_of(self._action_spec, outputs, log_deviation), features, state)


class Bc(NetworkAgent):
    Config = BcConfig
    HYPERPARAMETERS = Hyperparameters(
        fast={"unroll_steps": 16, "minibatch_size": 128, "samples_per_insert": 1},
        fast_outside_atari={"warmup_steps": 1000, "samples_per_insert": 8},
        # The batch size and the learning rate of d3rlpy's algos/qlearning/bc.py.
        published={
            "unroll_steps": 16,
            "samples_per_insert": 1,
            "minibatch_size": 100,
            "network": "nature",
            "padding": "valid",
            "centre_images": False,
            "normalize_observations": False,
            "layer_norm": False,
            "optimizer": "adam",
            "final_rate_share": 1.0,
            "warmup_updates": 0,
            "adam_beta2": 0.999,
            "max_gradient_norm": 1e9,
        },
    )
    config: BcConfig
    network: BcNetwork

    def make_network(self) -> BcNetwork:
        return BcNetwork(self.config, self.spec, self.compute)

    def act(self, step: Step, state: Nest, context: ActContext) -> tuple[Nest, Nest, Nest]:
        policy = self.network(step.observation, step.is_first, state).policy
        policy = with_mask(policy, step.action_mask)
        if context.is_evaluation and self.config.greedy:
            choice = policy.mode()
        elif context.is_evaluation and isinstance(policy, Factored):
            choice = policy.sample_discrete(context.seed)
        else:
            choice = policy.sample(context.seed)
        return actions.from_choice(self.spec.action, choice), (), state

    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss:
        start = first_row(minibatch.steps)
        policy, features, _ = self.network(start.observation, start.is_first, ())
        policy = with_mask(policy, start.action_mask)
        if isinstance(policy, Categorical):
            recorded = actions.to_index(self.spec.action, start.action)
            terms = {"accuracy": tf.cast(policy.mode() == recorded, tf.float32)}
        else:
            recorded = actions.to_vector(self.spec.action, start.action)
            errors, terms = policy.mode() - recorded, {}
            if indices := len(policy.counts) if isinstance(policy, Factored) else 0:
                terms["accuracy"] = tf.reduce_mean(
                    tf.cast(errors[:, :indices] == 0, tf.float32), -1
                )
            if policy.mean is not None:
                terms["squared_error"] = tf.reduce_mean(tf.square(errors[:, indices:]), -1)
        terms["policy_loss"] = -minibatch.importance * policy.log_probability(recorded)
        terms["entropy"] = policy.entropy()
        terms = {name: mean_share(term) for name, term in terms.items()}
        return Loss(terms["policy_loss"], terms, features[None])
