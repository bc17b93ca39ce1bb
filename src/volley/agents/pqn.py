"""PQN: Q(lambda) with LayerNorm, and no replay buffer or target network (Gallici et al., 2025)."""

import dataclasses

import tensorflow as tf

from volley.agents.base.configs import Hyperparameters, UnrollConfig
from volley.agents.base.network_agent import Loss, NetworkAgent
from volley.agents.base.q_learning import (
    QConfig,
    QNetwork,
    epsilon_greedy_action,
    q_reward_scaler,
)
from volley.agents.base.reward_scale import RewardScaler
from volley.common.settings import setting
from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, UpdateContext
from volley.rl.core.batch import Batch, transitions, without_last_row
from volley.rl.distributed.replicas import mean_share
from volley.rl.losses.returns import lambda_returns
from volley.rl.losses.value import of_action


@dataclasses.dataclass(frozen=True)
class PqnConfig(QConfig, UnrollConfig):
    trace_decay: float = setting(0.65, 0, 1)


class Pqn(NetworkAgent):
    Config = PqnConfig
    HYPERPARAMETERS = Hyperparameters(
        fast={"unroll_steps": 32, "epochs": 2, "minibatch_size": 128, "trace_decay": 0.8},
        fast_outside_atari={
            "scale_rewards": True,
            "reward_unit_steps": 10,
            "bound_deviations": 2.0,
            "unroll_steps": 64,
            "minibatch_size": 256,
            "epochs": 5,
            "discount": 0.995,
            "trace_decay": 0.9,
            "learning_rate": 2e-3,
            "epsilon": 0.1,
            "epsilon_steps": 30_000,
        },
        # CleanRL's pqn_atari_envpool.py.
        published={
            "envs": 8,
            "unroll_steps": 128,
            "epochs": 4,
            "lag_rounds": 0,
            "network": "nature",
            "padding": "valid",
            "centre_images": False,
            "norm_convolutions": True,
            "dueling": False,
            "epsilon_steps": 1_000_000,
            "optimizer": "adam",
            "learning_rate": 2.5e-4,
            "final_rate_share": 0.0,
            "adam_beta2": 0.999,
            "max_gradient_norm": 10.0,
        },
    )
    config: PqnConfig

    def make_network(self) -> QNetwork:
        return QNetwork(self.config, self.spec, self.compute)

    def make_reward_scaler(self) -> RewardScaler:
        return q_reward_scaler(self.config)

    def act(self, step: Step, state: Nest, context: ActContext) -> tuple[Nest, Nest, Nest]:
        scaler = self._reward_scaler
        noise_seed = None if context.is_evaluation else context.seed
        q, _, _, state = self.network(step.observation, step.is_first, state, noise_seed)
        action, extras = epsilon_greedy_action(
            scaler.to_env_units(q), self.config, self.spec, context, step.action_mask
        )
        return action, scaler.with_unit(extras, step), state

    def prepare(self, batch: Batch) -> Batch:
        batch = self._reward_scaler.update_and_scale(batch, self.policy | self.state)
        batch = super().prepare(batch)
        values = batch.steps.extras["best_q"]
        r_t, discount_t, _ = transitions(batch.steps, values, self.config.discount)
        target = lambda_returns(r_t, discount_t, values[1:], self.config.trace_decay)
        return without_last_row(batch, target=target)

    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss:
        steps = minibatch.steps
        estimate = self.network(steps.observation, steps.is_first, ())
        q = of_action(estimate.q, actions.to_index(self.spec.action, steps.action))
        is_real = tf.cast(~steps.is_last, tf.float32)
        q_loss = mean_share(tf.square(steps.extras["target"] - q), is_real)
        terms = {"q_loss": q_loss, "q": mean_share(self._reward_scaler.to_env_units(q), is_real)}
        return Loss(q_loss, terms, estimate.features)
