"""Soft actor-critic, with a temperature that tunes itself (Haarnoja et al., 2018)."""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from volley.agents.base import action_spaces
from volley.agents.base.configs import Hyperparameters, ValueConfig
from volley.agents.base.horizon import AnnealingConfig
from volley.agents.base.network_agent import Loss, NetworkAgent
from volley.agents.base.reward_scale import RewardScaler
from volley.common.settings import setting
from volley.envs import specs
from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, Compute, UpdateContext
from volley.rl.core.batch import Batch, first_row, leap
from volley.rl.core.scheduled import first_value
from volley.rl.distributed.replicas import mean_share
from volley.rl.networks import layers
from volley.rl.networks.base import Network
from volley.rl.networks.distributions import Gaussian, SquashedGaussian
from volley.rl.networks.encoder import Encoder
from volley.rl.networks.targets import TargetNetwork

_LOG_DEVIATIONS = -5.0, 2.0


@dataclasses.dataclass(frozen=True)
class SacConfig(ValueConfig, AnnealingConfig):
    critic_rate_factor: float = setting(1.0, 0, 1000)
    target_share: float = setting(0.02, 0, 1)
    temperature: float = setting(0.2, 1e-9, 1000)
    tune_temperature: bool = True
    uniform_warmup: bool = True

    def check(self, spec: EnvSpec) -> None:
        action_spaces.check_for_squashing(self.name, spec.action)
        super().check(spec)


class PolicyNetwork(Network):
    def __init__(self, config: SacConfig, spec: EnvSpec, compute: Compute) -> None:
        super().__init__(config, spec, compute)
        self.policy_head = layers.Dense(2 * actions.width(spec.action), gain=0.01)

    def __call__(
        self, observation: Nest, is_first: Any = (), state: Nest = ()
    ) -> tuple[Gaussian, tf.Tensor]:
        """Gives the policy before its tanh, and the features."""
        features = self.encoder(observation)
        mean, spread = tf.split(self.policy_head(features), 2, -1)
        low, high = _LOG_DEVIATIONS
        return Gaussian(mean, low + (high - low) * (tf.tanh(spread) + 1) / 2), features


class Critics(tf.Module):
    def __init__(self, config: SacConfig, spec: EnvSpec, compute: Compute) -> None:
        super().__init__()
        self.encoders = [Encoder(config, spec, compute) for _ in range(2)]
        self.q_head = [layers.Dense(1, gain=0.1) for _ in range(2)]
        blank = specs.zeros(specs.with_leading(spec.observation, 1))
        self(blank, tf.zeros([1, actions.width(spec.action)]))

    def __call__(self, observation: Nest, unit_action: tf.Tensor) -> tf.Tensor:
        """Gives [2, B] values."""
        pairs = zip(self.encoders, self.q_head, strict=True)
        return tf.stack([head(encode(observation, unit_action))[:, 0] for encode, head in pairs])


class Sac(NetworkAgent):
    Config = SacConfig
    HYPERPARAMETERS = Hyperparameters(
        fast={
            "scale_rewards": True,
            "envs": 4,
            "unroll_steps": 32,
            "minibatch_size": 128,
            "vector_units": 128,
            "discount": 0.997,
            "first_discount": 0.98,
            "annealing_updates": 50_000,
            "return_steps": 3,
            "warmup_steps": 2000,
            "samples_per_insert": 32,
            "updates_per_call": 8,
            "learning_rate": 1.5e-3,
            "final_rate_share": 0.3,
            "replay_steps": 1_000_000,
            "max_gradient_norm": 1e9,
        },
        # CleanRL's sac_continuous_action.py.
        published={
            "envs": 1,
            "unroll_steps": 8,
            "vector_units": 256,
            "normalize_observations": False,
            "layer_norm": False,
            "samples_per_insert": 256,
            "updates_per_call": 8,
            "target_share": 0.005,
            "temperature": 1.0,
            "optimizer": "adam",
            "learning_rate": 3e-4,
            "critic_rate_factor": 10 / 3,
            "final_rate_share": 1.0,
            "warmup_updates": 0,
            "adam_beta2": 0.999,
            "replay_steps": 1_000_000,
            "max_gradient_norm": 1e9,
        },
    )
    config: SacConfig
    network: PolicyNetwork

    def make_network(self) -> PolicyNetwork:
        return PolicyNetwork(self.config, self.spec, self.compute)

    def make_extensions(self) -> dict[str, Any]:
        config, temperature = self.config, first_value(self.config.temperature)
        return {
            "critics": Critics(config, self.spec, self.compute),
            "log_temperature": tf.Variable(math.log(temperature), config.tune_temperature),
        }

    def make_target(self) -> TargetNetwork:
        return TargetNetwork(
            self.extensions["critics"],
            lambda: Critics(self.config, self.spec, self.compute),
            share=self.config.target_share,
        )

    def make_reward_scaler(self) -> RewardScaler:
        return RewardScaler(self.config.has_reward_scale, heads=["q_head"])

    def rate_factor(self, weights_name: str) -> float:
        return self.config.critic_rate_factor if weights_name.startswith("extensions/") else 1.0

    def act(self, step: Step, state: Nest, context: ActContext) -> tuple[Nest, Nest, Nest]:
        policy, _ = self.network(step.observation)
        unit = SquashedGaussian(*policy).mode()
        if not context.is_evaluation:
            uniform_steps = self.config.warmup_steps if self.config.uniform_warmup else 0
            unit = tf.where(
                context.frames < uniform_steps * self.spec.frames_per_step,
                tf.random.stateless_uniform(unit.shape, context.seed, -1, 1),
                policy.squashed_sample(context.seed)[0],
            )
        return actions.from_choice(self.spec.action, unit), (), state

    def prepare(self, batch: Batch) -> Batch:
        batch = self._reward_scaler.update_and_scale(batch, self.policy | self.state)
        for encoder in self.extensions["critics"].encoders:
            encoder.update_statistics(batch.steps.observation)
        return super().prepare(batch)

    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss:
        critics, log_temperature = self.extensions["critics"], self.extensions["log_temperature"]
        temperature = tf.stop_gradient(tf.exp(log_temperature))
        if not self.config.tune_temperature:  # the user has chosen it for these very rewards
            temperature = tf.convert_to_tensor(self.config.temperature) / self.reward_unit
        seeds = tf.random.experimental.stateless_split(context.seed, 2)
        start = first_row(minibatch.steps)

        n_step = leap(minibatch.steps, *self.config.horizon(self.optimizer.steps))
        observation_t = n_step.landing(minibatch.steps.observation)
        unit_t, log_pi_t = self.network(observation_t)[0].squashed_sample(seeds[0])
        v_t = tf.reduce_min(self.target.network(observation_t, unit_t), 0) - temperature * log_pi_t
        q_tm1 = critics(start.observation, actions.to_vector(self.spec.action, start.action))
        errors = tf.stop_gradient(n_step.r_t + n_step.discount_t * v_t) - q_tm1

        policy, features = self.network(start.observation)
        unit, log_pi = policy.squashed_sample(seeds[1])
        # The policy loss follows the critics' gradient in the action, and must not train them.
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(unit)
            q = tf.reduce_min(critics(start.observation, unit), 0)
        dq_da = tf.stop_gradient(tape.gradient(q, unit))
        q = tf.stop_gradient(q) + tf.reduce_sum(dq_da * (unit - tf.stop_gradient(unit)), -1)
        excess_entropy = tf.stop_gradient(unit.shape[-1] - log_pi)  # the target is -1 a dimension

        losses = {
            "q_loss": minibatch.importance * tf.reduce_sum(tf.square(errors), 0),
            "policy_loss": temperature * log_pi - q,
            "temperature_loss": tf.exp(log_temperature) * excess_entropy,
        }
        logged = {
            "q": self._reward_scaler.to_env_units(q_tm1[0]),
            "entropy": -log_pi,
            "temperature": tf.fill(q.shape, self._reward_scaler.to_env_units(temperature)),
        }
        terms = {name: mean_share(term) for name, term in (losses | logged).items()}
        total = tf.add_n([terms[name] for name in losses])
        return Loss(total, terms, features[None], tf.reduce_mean(tf.abs(errors), 0))
