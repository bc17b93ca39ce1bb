"""A whole new agent: advantage actor-critic (Mnih et al., 2016).

volley train --agent=examples/a2c.py:A2c --env=examples/catch.py:Catch --frames=50k
"""

import dataclasses
from typing import Any

import tensorflow as tf

from volley import InputError
from volley import extend as vx


@dataclasses.dataclass(frozen=True)
class A2cConfig(vx.UnrollConfig):
    entropy_weight: float = vx.setting(0.01, 0, 10)  # so --set=agent.entropy_weight works

    def check(self, spec: Any) -> None:
        if not vx.actions.is_discrete(spec.action):
            raise InputError("A2C needs a Discrete action")
        super().check(spec)


class A2cNetwork(vx.Network):
    def __init__(self, config: A2cConfig, spec: Any, compute: Any) -> None:
        super().__init__(config, spec, compute)
        self.policy_head = vx.Dense(vx.actions.width(spec.action), gain=0.01)
        self.value_head = vx.Dense(1, gain=0.1)

    def __call__(self, observation: Any, is_first: tf.Tensor, state: Any) -> tuple:
        features, _ = self.features(observation, is_first, state)
        return vx.Categorical(self.policy_head(features)), self.value_head(features)[..., 0]


class A2c(vx.NetworkAgent):
    Config = A2cConfig
    PRESETS = {
        "fast": {"unroll_steps": 8, "minibatch_size": 128, "epochs": 1, "learning_rate": 5e-3}
    }

    def make_network(self) -> A2cNetwork:
        return A2cNetwork(self.config, self.spec, self.compute)

    def act(self, step: vx.Step, state: Any, context: vx.ActContext) -> tuple:
        """Runs in the actors. The extras come back with the steps."""
        policy, value = self.network(step.observation, step.is_first, state)
        policy = vx.Categorical(policy.logits, step.action_mask)
        action = vx.actions.from_index(self.spec.action, policy.sample(context.seed))
        return action, {"value": value}, state

    def prepare(self, batch: vx.Batch) -> vx.Batch:
        """Runs once on a round's unrolls, before their steps are shuffled into minibatches."""
        steps = super().prepare(batch).steps
        values = steps.extras["value"]
        r_t, discount_t, _ = vx.transitions(steps, values, self.config.discount)
        return vx.without_last_row(batch, target=vx.lambda_returns(r_t, discount_t, values[1:], 1))

    def loss(self, minibatch: vx.Batch, context: vx.UpdateContext) -> vx.Loss:
        steps = minibatch.steps
        policy, value = self.network(steps.observation, steps.is_first, ())
        policy = vx.Categorical(policy.logits, steps.action_mask)
        advantage = steps.extras["target"] - value
        log_pi = policy.log_probability(vx.actions.to_index(self.spec.action, steps.action))
        is_real = tf.cast(~steps.is_last, tf.float32)  # an episode's last row is no step
        policy_loss = vx.mean_share(-tf.stop_gradient(advantage) * log_pi, is_real)
        return (
            vx.Loss(policy_loss, {"policy_loss": policy_loss})
            .plus("value_loss", vx.mean_share(tf.square(advantage), is_real), 0.5)
            .plus("entropy", vx.mean_share(policy.entropy(), is_real), -self.config.entropy_weight)
        )
