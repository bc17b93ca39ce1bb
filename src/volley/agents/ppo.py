"""Proximal policy optimisation (Schulman et al., 2017)."""

import dataclasses
from typing import Any

import tensorflow as tf

from volley.agents.base.actor_critic import ActorCritic, ActorCriticConfig, Prediction
from volley.agents.base.network_agent import Loss
from volley.common.settings import on_atari, setting
from volley.rl.core.agent import Metrics, UpdateContext
from volley.rl.core.experience import Unrolls
from volley.rl.core.step import Batch, Step, transitions, without_last_row
from volley.rl.distributed.replicas import mean_share, standardize
from volley.rl.losses.motion import cell_count, coming_motion
from volley.rl.losses.policy import clipped_surrogate_loss
from volley.rl.losses.returns import generalized_advantages
from volley.rl.networks.layers import Dense


@dataclasses.dataclass(frozen=True)
class PpoConfig(ActorCriticConfig):
    discount: float = on_atari(0.98, otherwise=setting(0.99, 0, 1))
    learning_rate: float = on_atari(3e-3, otherwise=setting(2e-3, 0, 1e6))
    rate_decay_power: float = on_atari(1.0, otherwise=setting(2.0, 0, 100))
    average_updates: int = on_atari(64, otherwise=setting(1, 1, 100_000))
    adam_beta2: float = setting(0.995, 0, 0.99999)
    trace_decay: float = setting(0.95, 0, 1)
    value_weight: float = setting(1.0, 0, 1000)
    entropy_weight: float = setting(0.001, 0, 1000)
    uniform_kl_weight: float = setting(0.01, 0, 1000)

    # Wide, so that a rare success counts for more than the noise of an ordinary step.
    clip: float = setting(0.6, 0, 1000)
    clip_value: bool = False
    least_advantage_spread: float = setting(0.2, 0, 1e9)
    motion_forecast_weight: float = setting(2.0, 0, 1000)
    motion_forecast_decay: float = setting(0.85, 0, 1)

    @property
    def experience(self) -> Unrolls:
        return self.unrolls(self.envs, shuffles_steps=not self.lstm_units)


# CleanRL's ppo_atari_envpool.py.
_PUBLISHED = {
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
}


class Ppo(ActorCritic):
    Config = PpoConfig
    PRESETS = {"fast": {}, "published": _PUBLISHED}
    OUTSIDE_ATARI = {
        "fast": {
            "scale_rewards": True,
            "normalize_values": True,
            "clip": 0.3,
            "uniform_kl_decay": 0,
        }
    }
    config: PpoConfig

    def make_extensions(self) -> dict[str, Any]:
        extensions = super().make_extensions()
        if self.config.motion_forecast_weight and self.spec.is_frame_stack:
            head = Dense(cell_count(self.spec.observation), gain=0.1)
            head(tf.zeros([1, self.network.size]))
            return extensions | {"motion_head": head}
        return extensions

    def prepare(self, batch: Batch) -> Batch:
        batch = super().prepare(batch)
        steps = batch.steps
        values = steps.extras["value"]
        r_t, discount_t, _ = transitions(steps, values, self.config.discount)
        advantage = generalized_advantages(r_t, discount_t, values, self.config.trace_decay)
        targets = {"advantage": advantage}
        if "motion_head" in self.extensions:
            targets["coming_motion"] = coming_motion(steps, self.config.motion_forecast_decay)
        return without_last_row(batch, **targets)

    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss:
        loss, steps = super().loss(minibatch, context), minibatch.steps
        if "coming_motion" not in steps.extras:
            return loss
        log_shares = tf.nn.log_softmax(self.extensions["motion_head"](loss.features))
        surprise = -tf.reduce_sum(steps.extras["coming_motion"] * log_shares, -1)
        return loss.plus("motion_loss", mean_share(surprise), self.config.motion_forecast_weight)

    def terms(self, steps: Step, prediction: Prediction, log_pi: tf.Tensor) -> Metrics:
        clip = self.config.clip
        is_real = tf.cast(~steps.is_last, tf.float32)
        advantage, old_value = steps.extras["advantage"], steps.extras["value"]

        target = old_value + advantage
        value_loss = tf.square(prediction.value - target)
        if self.config.clip_value:
            clipped = old_value + tf.clip_by_value(prediction.value - old_value, -clip, clip)
            value_loss = tf.maximum(value_loss, tf.square(clipped - target))

        if self.config.normalize_advantages:
            # Only Atari's rewards are known to be whole points. Others may all be tiny.
            least_spread = self.config.least_advantage_spread if self.spec.is_frame_stack else 0
            advantage = standardize(advantage, is_real, least_spread)
        log_ratio = log_pi - steps.extras["log_probability"]
        ratio = tf.exp(log_ratio)

        terms = {
            "value_loss": value_loss,
            "policy_loss": clipped_surrogate_loss(ratio, advantage, clip),
            "entropy": prediction.policy.entropy(),
            "uniform_kl": prediction.policy.uniform_kl(),
            "kl": ratio - 1 - log_ratio,
            "clipped_share": tf.cast(tf.abs(ratio - 1) > clip, tf.float32),
        }
        return {name: mean_share(term, is_real) for name, term in terms.items()}
