"""Munchausen DQN (Vieillard et al., 2020): a soft target, and the log-policy added to the reward.

volley train --agent=examples/munchausen.py:Munchausen --env=CartPole-v1 --frames=50k
"""

import dataclasses
from typing import Any, Literal

import tensorflow as tf

from volley import extend as vx


class Munchausen(vx.Dqn):
    @dataclasses.dataclass(frozen=True)
    class Config(vx.Dqn.Config):
        policy_temperature: float = vx.setting(0.03, 1e-6, 100)
        log_policy_weight: float = vx.setting(0.9, 0, 1)
        # These may take no other value. Without double Q-learning, the target network selects.
        head: Literal["scalar"] = "scalar"
        double_q: Literal[False] = False

    PRESETS = {name: values | {"return_steps": 1} for name, values in vx.Dqn.PRESETS.items()}
    OUTSIDE_ATARI = {"fast": vx.Dqn.OUTSIDE_ATARI["fast"] | {"return_steps": 1}}

    def transition_losses(
        self,
        start: vx.Step,
        n_step: Any,
        online_tm1: vx.QOutput,
        target_t: vx.QOutput,
        selector: vx.QOutput,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        tau, taken = (
            self.config.policy_temperature,
            vx.actions.to_index(self.spec.action, start.action),
        )
        target_tm1 = self.target.network(start.observation, start.is_first, ())
        legal_q = target_tm1.masked(start.action_mask, self.spec.action).q
        log_policy = tau * vx.Categorical(legal_q / tau).log_probability(taken)
        bonus = self.config.log_policy_weight * tf.maximum(log_policy, -1.0)
        soft_value = tau * tf.reduce_logsumexp(selector.q / tau, -1)
        target = n_step.r_t + bonus + n_step.discount_t * soft_value
        error = tf.stop_gradient(target) - vx.of_action(online_tm1.q, taken)
        return vx.huber(error, 1.0), tf.abs(error)
