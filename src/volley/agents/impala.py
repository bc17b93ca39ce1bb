"""IMPALA: an actor-critic that corrects for stale actors with V-trace (Espeholt et al., 2018)."""

import dataclasses

import tensorflow as tf

from volley.agents.base import actor_critic
from volley.agents.base.actor_critic import ActorCriticConfig, PolicyValueNetwork
from volley.agents.base.configs import Hyperparameters
from volley.agents.base.network_agent import Loss, NetworkAgent
from volley.agents.base.reward_scale import RewardScaler
from volley.common.settings import setting
from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core.agent import ActContext, UpdateContext
from volley.rl.core.batch import Batch, transitions
from volley.rl.core.experience import Unrolls
from volley.rl.distributed.replicas import mean_share, standardize
from volley.rl.losses.returns import vtrace
from volley.rl.networks.distributions import with_mask
from volley.rl.networks.last_action import with_batch_inputs, with_inputs, with_last_action


@dataclasses.dataclass(frozen=True)
class ImpalaConfig(ActorCriticConfig):
    clip_rho: float = setting(1.0, 0, 1e9)

    @property
    def experience(self) -> Unrolls:
        # A lockstep round is one unroll from every slot. A free learner need not wait for that.
        minibatch_unrolls = max(self.minibatch_size // self.unroll_steps, 1)
        batch_unrolls = self.envs if self.schedule == "lockstep" else minibatch_unrolls
        return self.unrolls(batch_unrolls, shuffles_steps=False)


class Impala(NetworkAgent):
    Config = ImpalaConfig
    HYPERPARAMETERS = Hyperparameters(
        fast={
            "unroll_steps": 16,
            "epochs": 1,
            "minibatch_size": 128,
            "schedule": "free",
            "trace_decay": 0.95,
            "value_weight": 0.25,
            "uniform_kl_weight": 0.003,
            "uniform_kl_decay": 0.0,
            # With no clip to hold it, a policy follows the noise that normalising blows up.
            "normalize_advantages": False,
            "learning_rate": 8e-4,
        },
        fast_outside_atari={
            "scale_rewards": True,
            "normalize_values": True,
            "normalize_advantages": True,
            "bound_deviations": 2.0,
            "unroll_steps": 32,
            "minibatch_size": 256,
            "epochs": 2,
            "discount": 0.995,
            "learning_rate": 1e-3,
            "value_weight": 1.0,
            "entropy_weight": 0.001,
            "uniform_kl_weight": 0.02,
            "uniform_kl_decay": 2.0,
        },
        # Acme's JAX IMPALA, with the paper's network: an LSTM for its GRU, and no LayerNorm.
        published={
            "env.full_action_set": True,
            "envs": 256,
            "unroll_steps": 20,
            "epochs": 1,
            "minibatch_size": 640,
            "schedule": "free",
            "network": "resnet",
            "centre_images": False,
            "layer_norm": False,
            "lstm_units": 256,
            "last_action_and_reward": True,
            "lstm_skip_connection": False,
            "trace_decay": 1.0,
            "value_weight": 0.5,
            "entropy_weight": 0.005,
            "uniform_kl_weight": 0.0,
            "uniform_kl_decay": 0.0,
            "normalize_advantages": False,
            "optimizer": "adam",
            "learning_rate": 2e-4,
            "final_rate_share": 0.0,
            "warmup_updates": 0,
            "adam_beta1": 0.0,
            "max_gradient_norm": 40.0,
        },
    )
    config: ImpalaConfig
    network: PolicyValueNetwork

    def make_network(self) -> PolicyValueNetwork:
        return PolicyValueNetwork(self.config, self.spec, self.compute)

    def make_reward_scaler(self) -> RewardScaler:
        return RewardScaler(self.config.has_reward_scale, heads=["value_head"], extras=["value"])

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
        return batch

    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss:
        config, steps, state = self.config, minibatch.steps, minibatch.state
        policy, values, features, _ = self.network(steps.observation, steps.is_first, state)
        policy = with_mask(policy, steps.action_mask)
        log_pi = actor_critic.action_log_probability(policy, steps, self.spec.action)

        r_t, discount_t, is_real = transitions(steps, values, config.discount)
        log_rho = (log_pi - steps.extras["log_probability"])[:-1]
        errors, advantage, _ = vtrace(
            v_tm1=values[:-1],
            v_t=values[1:],
            r_t=r_t,
            discount_t=discount_t,
            rho_tm1=tf.exp(log_rho),
            lambda_=config.trace_decay,
            clip_rho=config.clip_rho,
            clip_pg_rho=config.clip_rho,
        )
        target = tf.stop_gradient(values[:-1]) + errors
        if config.normalize_advantages:
            advantage = standardize(advantage, is_real)

        terms = {
            "value_loss": tf.square(values[:-1] - target),
            "policy_loss": -advantage * log_pi[:-1],
            "entropy": policy.entropy()[:-1],
            "uniform_kl": policy.uniform_kl()[:-1],
            "kl": tf.exp(log_rho) - 1 - log_rho,
        }
        terms = {name: mean_share(term, is_real) for name, term in terms.items()}
        total, terms = actor_critic.total_loss(
            terms, config, self.network.value_scale, context.progress
        )
        return Loss(total, terms, features)
