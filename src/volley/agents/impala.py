"""IMPALA: an actor-critic that corrects for stale actors with V-trace (Espeholt et al., 2018)."""

import dataclasses

import tensorflow as tf

from volley.agents.base.actor_critic import ActorCritic, ActorCriticConfig, Prediction
from volley.common.settings import setting
from volley.rl.core.agent import Metrics
from volley.rl.core.experience import Unrolls
from volley.rl.core.step import Step, transitions
from volley.rl.distributed.replicas import mean_share, standardize
from volley.rl.losses.returns import vtrace


@dataclasses.dataclass(frozen=True)
class ImpalaConfig(ActorCriticConfig):
    clip_rho: float = setting(1.0, 0, 1e9)

    @property
    def experience(self) -> Unrolls:
        # A lockstep round is one unroll from every slot. A free learner need not wait for that.
        minibatch_unrolls = max(self.minibatch_size // self.unroll_steps, 1)
        batch_unrolls = self.envs if self.schedule == "lockstep" else minibatch_unrolls
        return self.unrolls(batch_unrolls, shuffles_steps=False)


_FAST = {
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
}
# Acme's JAX IMPALA, with the paper's network: an LSTM in place of its GRU, and no LayerNorm.
_PUBLISHED = _FAST | {
    "env.full_action_set": True,
    "envs": 256,
    "unroll_steps": 20,
    "minibatch_size": 640,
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
    "optimizer": "adam",
    "learning_rate": 2e-4,
    "final_rate_share": 0.0,
    "warmup_updates": 0,
    "adam_beta1": 0.0,
    "max_gradient_norm": 40.0,
}


class Impala(ActorCritic):
    Config = ImpalaConfig
    PRESETS = {"fast": _FAST, "published": _PUBLISHED}
    OUTSIDE_ATARI = {"fast": {"scale_rewards": True, "normalize_values": True}}
    config: ImpalaConfig

    def terms(self, steps: Step, prediction: Prediction, log_pi: tf.Tensor) -> Metrics:
        values = prediction.value
        r_t, discount_t, is_real = transitions(steps, values, self.config.discount)
        log_rho = (log_pi - steps.extras["log_probability"])[:-1]
        errors, advantage, _ = vtrace(
            v_tm1=values[:-1],
            v_t=values[1:],
            r_t=r_t,
            discount_t=discount_t,
            rho_tm1=tf.exp(log_rho),
            lambda_=self.config.trace_decay,
            clip_rho=self.config.clip_rho,
            clip_pg_rho=self.config.clip_rho,
        )
        target = tf.stop_gradient(values[:-1]) + errors
        if self.config.normalize_advantages:
            advantage = standardize(advantage, is_real)

        terms = {
            "value_loss": tf.square(values[:-1] - target),
            "policy_loss": -advantage * log_pi[:-1],
            "entropy": prediction.policy.entropy()[:-1],
            "uniform_kl": prediction.policy.uniform_kl()[:-1],
            "kl": tf.exp(log_rho) - 1 - log_rho,
        }
        return {name: mean_share(term, is_real) for name, term in terms.items()}
