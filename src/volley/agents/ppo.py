"""Proximal policy optimisation (Schulman et al., 2017), with an auxiliary motion loss."""

import dataclasses
from typing import Any

import tensorflow as tf

from volley.agents.base import actor_critic, motion
from volley.agents.base.actor_critic import ActorCriticConfig, PolicyValueNetwork
from volley.agents.base.configs import Hyperparameters
from volley.agents.base.network_agent import Loss, NetworkAgent
from volley.agents.base.reward_scale import RewardScaler
from volley.common.settings import setting
from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core.agent import ActContext, UpdateContext
from volley.rl.core.batch import Batch, transitions, without_last_row
from volley.rl.core.experience import Unrolls
from volley.rl.distributed.replicas import mean_share, standardize
from volley.rl.losses.returns import generalized_advantages
from volley.rl.networks.distributions import with_mask
from volley.rl.networks.last_action import with_batch_inputs, with_inputs, with_last_action


@dataclasses.dataclass(frozen=True)
class PpoConfig(motion.MotionConfig, ActorCriticConfig):
    # Wide, so that a rare success counts for more than the noise of an ordinary step.
    clip: float = setting(0.6, 0, 1000)
    clip_value: bool = False
    least_advantage_spread: float = setting(0.2, 0, 1e9)

    @property
    def experience(self) -> Unrolls:
        return self.unrolls(self.envs, shuffles_steps=not self.lstm_units)


class Ppo(NetworkAgent):
    Config = PpoConfig
    HYPERPARAMETERS = Hyperparameters(
        every_preset={
            "learning_rate": 2e-3,
            "rate_decay_power": 2.0,
            "adam_beta2": 0.995,
            "trace_decay": 0.95,
            "value_weight": 1.0,
            "entropy_weight": 0.001,
            "uniform_kl_weight": 0.01,
            "motion_forecast_weight": 2.0,
        },
        fast_on_atari={
            "trace_decay": 0.92,
            "normalize_values": True,
            "noise_hold_steps": 4,
            "learning_rate": 3e-3,
            "rate_decay_power": 1.0,
            "average_updates": 64,
        },
        fast_outside_atari={
            "scale_rewards": True,
            "normalize_values": True,
            "bound_deviations": 2.0,
            "epochs": 5,
            "trace_decay": 0.92,
            "uniform_kl_weight": 0.04,
            "clip": 0.3,
            "initial_log_deviation": -0.8,
        },
        # CleanRL's ppo_atari_envpool.py.
        published={
            "envs": 8,
            "unroll_steps": 128,
            "epochs": 4,
            "minibatch_size": 256,
            "lag_rounds": 0,
            "network": "nature",
            "padding": "valid",
            "centre_images": False,
            "layer_norm": False,
            "value_weight": 0.25,
            "entropy_weight": 0.01,
            "clip": 0.1,
            "clip_value": True,
            "uniform_kl_weight": 0.0,
            "least_advantage_spread": 0.0,
            "motion_forecast_weight": 0.0,
            "optimizer": "adam",
            "learning_rate": 2.5e-4,
            "rate_decay_power": 1.0,
            "final_rate_share": 0.0,
            "warmup_updates": 0,
            "adam_beta2": 0.999,
            "adam_epsilon": 1e-5,
        },
    )
    config: PpoConfig
    network: PolicyValueNetwork

    def make_network(self) -> PolicyValueNetwork:
        return PolicyValueNetwork(self.config, self.spec, self.compute)

    def make_reward_scaler(self) -> RewardScaler:
        return RewardScaler(self.config.has_reward_scale, heads=["value_head"], extras=["value"])

    def make_extensions(self) -> dict[str, Any]:
        head = motion.make_head(self.config, self.spec, self.network.size)
        return super().make_extensions() | head

    def act(self, step: Step, state: Nest, context: ActContext) -> tuple[Nest, Nest, Nest]:
        scaler = self._reward_scaler
        state = with_inputs(state, scaler.scale(step), self.spec.action)
        policy, value, _, state = self.network(step.observation, step.is_first, state)
        policy = with_mask(policy, step.action_mask)
        action, extras = actor_critic.sample_action(
            policy, self.spec.action, context, self.config.noise_hold_steps
        )
        extras["value"] = scaler.to_env_units(value)
        return action, scaler.with_unit(extras, step), with_last_action(state, action)

    def prepare(self, batch: Batch) -> Batch:
        config, value_scale = self.config, self.network.value_scale
        batch = self._reward_scaler.update_and_scale(batch, self.policy | self.state, value_scale)
        batch = super().prepare(with_batch_inputs(batch, self.spec.action))
        if value_scale:
            value_scale.update(batch.steps, config)

        values = batch.steps.extras["value"]
        r_t, discount_t, _ = transitions(batch.steps, values, config.discount)
        targets = {"advantage": generalized_advantages(r_t, discount_t, values, config.trace_decay)}
        if motion.HEAD in self.extensions:
            decay = config.motion_forecast_decay
            targets["coming_motion"] = motion.motion_target(batch.steps, decay)
        return without_last_row(batch, **targets)

    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss:
        config, steps, state = self.config, minibatch.steps, minibatch.state
        policy, value, features, _ = self.network(steps.observation, steps.is_first, state)
        policy = with_mask(policy, steps.action_mask)
        log_pi = actor_critic.action_log_probability(policy, steps, self.spec.action)
        advantage, old_value = steps.extras["advantage"], steps.extras["value"]
        is_real = tf.cast(~steps.is_last, tf.float32)

        target = old_value + advantage
        value_loss = tf.square(value - target)
        if config.clip_value:
            clipped = old_value + tf.clip_by_value(value - old_value, -config.clip, config.clip)
            value_loss = tf.maximum(value_loss, tf.square(clipped - target))

        if config.normalize_advantages:
            # Only Atari's rewards are known to be whole points. Others may all be tiny.
            least_spread = config.least_advantage_spread if self.spec.is_frame_stack else 0
            advantage = standardize(advantage, is_real, least_spread)
        log_ratio = log_pi - steps.extras["log_probability"]
        ratio = tf.exp(log_ratio)

        terms = {
            "value_loss": value_loss,
            "policy_loss": clipped_surrogate_loss(ratio, advantage, config.clip),
            "entropy": policy.entropy(),
            "uniform_kl": policy.uniform_kl(),
            "kl": ratio - 1 - log_ratio,
            "clipped_share": tf.cast(tf.abs(ratio - 1) > config.clip, tf.float32),
        }
        terms = {name: mean_share(term, is_real) for name, term in terms.items()}
        total, terms = actor_critic.total_loss(
            terms, config, self.network.value_scale, context.progress
        )
        loss = Loss(total, terms, features)
        if "coming_motion" not in steps.extras:
            return loss
        head = self.extensions[motion.HEAD]
        return motion.add_loss(loss, head, steps.extras["coming_motion"], config)


def clipped_surrogate_loss(ratio: tf.Tensor, advantage: tf.Tensor, epsilon: float) -> tf.Tensor:
    """PPO's loss, which gives nothing for moving a probability ratio past 1 +- epsilon."""
    ratio.shape.assert_is_compatible_with(advantage.shape)
    advantage = tf.stop_gradient(advantage)
    clipped_ratio = tf.clip_by_value(ratio, 1 - epsilon, 1 + epsilon)
    return -tf.minimum(ratio * advantage, clipped_ratio * advantage)
