"""DQN (Mnih et al., 2015), with the parts of Rainbow, QR-DQN, Ape-X and CQL as options."""

import dataclasses
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from volley.agents.base import motion
from volley.agents.base.configs import Hyperparameters
from volley.agents.base.horizon import AnnealingConfig
from volley.agents.base.network_agent import Loss, NetworkAgent
from volley.agents.base.q_learning import (
    QConfig,
    QNetwork,
    QOutput,
    epsilon_greedy_action,
    q_reward_scaler,
)
from volley.agents.base.reward_scale import RewardScaler
from volley.common.errors import InputError
from volley.common.settings import setting
from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, Compute, UpdateContext
from volley.rl.core.batch import Batch, Leap, first_row, leap
from volley.rl.distributed import replicas
from volley.rl.losses import value
from volley.rl.networks.augmentation import augment
from volley.rl.networks.targets import TargetNetwork

_LOSS_SEEDS = 5  # for the noise of three passes, and for augmenting two rows


@dataclasses.dataclass(frozen=True)
class DqnConfig(motion.MotionConfig, QConfig, AnnealingConfig):
    target_updates: int = setting(25, 1)
    target_share: float = setting(1.0, 0, 1)
    double_q: bool = True
    head: Literal["scalar", "categorical", "quantile"] = "scalar"
    atoms: int = setting(51, 2, 1024)
    max_value: float = setting(10.0, 1e-6, 1e9)
    noise_scale: float = setting(0.0, 0, 10)
    actor_priorities: bool = False
    cql_weight: float = setting(0.0, 0, 1e6)
    shift_pixels: int = setting(0, 0, 64)
    intensity_noise: float = setting(0.0, 0, 0.5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.actor_priorities and self.head != "scalar":
            raise InputError(
                f"agent.actor_priorities are errors of values, which do not compare with the "
                f"losses of agent.head={self.head}; they need agent.head=scalar"
            )

    @property
    def has_reward_scale(self) -> bool:
        """Atoms lie where the user has put them, in the environment's units."""
        return self.scale_rewards and self.head != "categorical"


class DqnNetwork(QNetwork):
    def __init__(self, config: DqnConfig, spec: EnvSpec, compute: Compute) -> None:
        outputs = 1 if config.head == "scalar" else config.atoms
        super().__init__(config, spec, compute, outputs=outputs, noise_scale=config.noise_scale)
        self._is_categorical = config.head == "categorical"
        self.atoms = np.linspace(-config.max_value, config.max_value, outputs, dtype=np.float32)
        # Here, so that it reaches the actors with the weights.
        self.highest_priority = tf.Variable(1.0, trainable=False)

    def expectation(self, outputs: tf.Tensor) -> tf.Tensor:
        if self._is_categorical:
            return tf.reduce_sum(tf.nn.softmax(outputs) * self.atoms, -1)
        return super().expectation(outputs)


class Dqn(NetworkAgent):
    Config = DqnConfig
    HYPERPARAMETERS = Hyperparameters(
        fast={
            "unroll_steps": 16,
            "minibatch_size": 128,
            "return_steps": 8,
            "max_gradient_norm": 10.0,
        },
        fast_outside_atari={
            "scale_rewards": True,
            "return_steps": 3,
            "envs": 8,
            "warmup_steps": 1000,
            "bound_deviations": 2.0,
            "vector_units": 128,
            "reward_unit_steps": 10,
            "discount": 0.995,
            "minibatch_size": 256,
            "samples_per_insert": 32,
            "updates_per_call": 4,
            "learning_rate": 2e-3,
            "final_rate_share": 0.02,
            "target_updates": 10,
            "epsilon": 0.1,
            "epsilon_steps": 10_000,
        },
        # dqn_zoo's dqn/run_atari.py.
        published={
            "envs": 4,
            "unroll_steps": 16,
            "minibatch_size": 32,
            "updates_per_call": 4,
            "network": "nature",
            "padding": "valid",
            "centre_images": False,
            "layer_norm": False,
            "dueling": False,
            "double_q": False,
            "replay_steps": 1_000_000,
            "warmup_steps": 50_000,
            "samples_per_insert": 8,
            "target_updates": 2500,
            "epsilon": 0.1,
            "epsilon_steps": 1_000_000,
            "evaluation_epsilon": 0.05,
            "optimizer": "rmsprop",
            "learning_rate": 2.5e-4,
            "final_rate_share": 1.0,
            "warmup_updates": 0,
            "adam_beta2": 0.95,
            "adam_epsilon": 0.01 / 32**2,
            "max_gradient_norm": 1e9,
        },
    )
    config: DqnConfig
    network: DqnNetwork

    def make_network(self) -> DqnNetwork:
        return DqnNetwork(self.config, self.spec, self.compute)

    def make_extensions(self) -> dict[str, Any]:
        head = motion.make_head(self.config, self.spec, self.network.size)
        return super().make_extensions() | head

    def make_target(self) -> TargetNetwork:
        every_updates, share = self.config.target_updates, self.config.target_share
        return TargetNetwork(self.network, self.make_built_network, every_updates, share)

    def make_reward_scaler(self) -> RewardScaler:
        return q_reward_scaler(self.config)

    def act(self, step: Step, state: Nest, context: ActContext) -> tuple[Nest, Nest, Nest]:
        scaler = self._reward_scaler
        noise_seed = None if context.is_evaluation else context.seed
        q, _, _, state = self.network(step.observation, step.is_first, state, noise_seed)
        action, extras = epsilon_greedy_action(
            scaler.to_env_units(q), self.config, self.spec, context, step.action_mask
        )
        return action, scaler.with_unit(extras, step) if self.config.actor_priorities else (), state

    def priority(self, windows: Batch) -> tf.Tensor:
        steps = self._reward_scaler.scale(windows.steps)
        if not self.config.actor_priorities:
            return tf.fill(steps.reward.shape[1:], self.network.highest_priority)
        n_step = leap(steps, self.config.discount, self.config.return_steps)
        target = n_step.r_t + n_step.discount_t * n_step.landing(steps.extras["best_q"])
        return tf.abs(target - steps.extras["q"][0])

    def prepare(self, batch: Batch) -> Batch:
        batch = self._reward_scaler.update_and_scale(batch, self.policy | self.state)
        return super().prepare(batch)

    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss:
        start = first_row(minibatch.steps)
        seeds = tf.random.experimental.stateless_split(context.seed, _LOSS_SEEDS)
        observation = self.augmented(start.observation, seeds[3])
        return self.q_loss(
            minibatch, context, self.network(observation, start.is_first, (), seeds[0])
        )

    def augmented(self, observation: Nest, seed: tf.Tensor) -> Nest:
        sizes = self.config.shift_pixels, self.config.intensity_noise
        return augment(observation, self.spec, seed, *sizes, self.network.encoder)

    def q_loss(self, minibatch: Batch, context: UpdateContext, online_tm1: QOutput) -> Loss:
        """Takes the network's estimates for the windows' first rows."""
        steps = minibatch.steps
        start, n_step = first_row(steps), leap(steps, *self.config.horizon(self.optimizer.steps))
        seeds = tf.random.experimental.stateless_split(context.seed, _LOSS_SEEDS)
        observation_t = self.augmented(n_step.landing(steps.observation), seeds[4])
        inputs_t = observation_t, n_step.landing(steps.is_first), ()
        target_t = self.target.network(*inputs_t, seeds[1])
        selector = self.network(*inputs_t, seeds[2]) if self.config.double_q else target_t
        selector = selector.masked(n_step.landing(steps.action_mask), self.spec.action)
        a_tm1 = actions.to_index(self.spec.action, start.action)
        losses, priorities = self.transition_losses(start, n_step, online_tm1, target_t, selector)

        highest = self.network.highest_priority
        highest.assign(tf.maximum(highest, replicas.largest(priorities)))
        q = self._reward_scaler.to_env_units(value.of_action(online_tm1.q, a_tm1))
        terms = {"q_loss": minibatch.importance * losses, "q": q}
        terms = {name: replicas.mean_share(term) for name, term in terms.items()}
        loss = Loss(terms["q_loss"], terms, online_tm1.features[None], priorities)
        if head := self.extensions.get(motion.HEAD):
            coming = motion.motion_target(steps, self.config.motion_forecast_decay)
            loss = motion.add_loss(loss, head, coming[:1], self.config)
        if not self.config.cql_weight:
            return loss
        legal_q = online_tm1.masked(start.action_mask, self.spec.action).q
        gaps = minibatch.importance * value.conservative_gap(legal_q, a_tm1)
        return loss.plus("cql_loss", replicas.mean_share(gaps), self.config.cql_weight)

    def transition_losses(
        self,
        start: Step,
        n_step: Leap,
        online_tm1: QOutput,
        target_t: QOutput,
        selector: QOutput,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Gives each transition's loss and its priority. Override it for another target."""
        a_tm1 = actions.to_index(self.spec.action, start.action)
        transition = a_tm1, n_step.r_t, n_step.discount_t
        if self.config.head == "scalar":
            error = value.double_q_error(online_tm1.q, *transition, target_t.q, selector.q)
            return value.huber(error, 1.0), tf.abs(error)
        if self.config.head == "categorical":
            atoms = tf.constant(self.network.atoms)
            losses = value.categorical_double_q_loss(
                atoms, online_tm1.outputs, *transition, atoms, target_t.outputs, selector.q
            )
        else:
            taus = (tf.range(self.config.atoms, dtype=tf.float32) + 0.5) / self.config.atoms
            losses = value.quantile_q_loss(
                online_tm1.outputs,
                taus,
                *transition,
                selector.outputs,
                target_t.outputs,
                huber_width=1.0,
            )
        return losses, losses


# The other agents of this module are DQN with other hyperparameters, given as changes to its own.
_DQN = Dqn.HYPERPARAMETERS


class Rainbow(Dqn):
    HYPERPARAMETERS = Hyperparameters(
        fast={
            **_DQN.fast,
            "head": "categorical",
            "dueling": True,
            "double_q": True,
            "noise_scale": 0.1,
            "epsilon": 0.0,
            "priority_exponent": 0.5,
        },
        # Returns have no known range there.
        fast_outside_atari={**_DQN.fast_outside_atari, "head": "quantile", "atoms": 16},
        # dqn_zoo's rainbow/run_atari.py.
        published={
            **_DQN.published,
            "head": "categorical",
            "dueling": True,
            "double_q": True,
            "noise_scale": 0.1,
            "hidden_units": 1024,
            "return_steps": 3,
            "warmup_steps": 20_000,
            "priority_exponent": 0.5,
            "target_updates": 2000,
            "epsilon": 0.0,
            "epsilon_steps": 0,
            "evaluation_epsilon": 0.0,
            "optimizer": "adam",
            "learning_rate": 6.25e-5,
            "adam_beta2": 0.999,
            "adam_epsilon": 1.5625e-4,
            "max_gradient_norm": 10,
        },
    )


class QrDqn(Dqn):
    HYPERPARAMETERS = Hyperparameters(
        fast={**_DQN.fast, "head": "quantile", "atoms": 32},
        fast_outside_atari=_DQN.fast_outside_atari,
        # dqn_zoo's qrdqn/run_atari.py.
        published={
            **_DQN.published,
            "head": "quantile",
            "atoms": 201,
            "epsilon": 0.01,
            "evaluation_epsilon": 0.001,
            "optimizer": "adam",
            "learning_rate": 5e-5,
            "adam_beta2": 0.999,
            "adam_epsilon": 3.125e-4,
            "max_gradient_norm": 10,
        },
    )


class Apex(Dqn):
    HYPERPARAMETERS = Hyperparameters(
        fast={
            **_DQN.fast,
            "epsilon_ladder": True,
            "actor_priorities": True,
            "priority_exponent": 0.6,
        },
        fast_outside_atari=_DQN.fast_outside_atari,
        # After Horgan et al., 2018.
        published={
            **_DQN.published,
            "envs": 360,
            "minibatch_size": 512,
            "updates_per_call": 1,
            "samples_per_insert": 0.8,
            "dueling": True,
            "double_q": True,
            "hidden_units": 1024,
            "return_steps": 3,
            "replay_steps": 2_000_000,
            "actor_priorities": True,
            "priority_exponent": 0.6,
            "final_importance_exponent": 0.4,
            "epsilon_ladder": True,
            "epsilon_steps": 0,
            "evaluation_epsilon": 0.001,
            "learning_rate": 6.25e-5,
            "adam_epsilon": 1.5e-7,
            "max_gradient_norm": 40,
        },
    )


class Der(Dqn):
    """Data-efficient Rainbow, given as changes to Rainbow."""

    HYPERPARAMETERS = Hyperparameters(
        fast={
            **Rainbow.HYPERPARAMETERS.fast,
            "envs": 4,
            "samples_per_insert": 16,
            "return_steps": 10,
            "warmup_steps": 1600,
            "importance_exponent": 0.5,
            "final_importance_exponent": 0.5,
            "epsilon": 0.01,
            "epsilon_steps": 2000,
        },
        fast_outside_atari={**Rainbow.HYPERPARAMETERS.fast_outside_atari, "return_steps": 10},
        # Dopamine's DER.gin and FullRainbowNetwork. Noisy layers turn that file's epsilon off.
        published={
            **Rainbow.HYPERPARAMETERS.published,
            "envs": 1,
            "samples_per_insert": 32,
            "padding": "same",
            "hidden_units": 512,
            "split_features": False,
            "return_steps": 10,
            "warmup_steps": 1600,
            "importance_exponent": 0.5,
            "final_importance_exponent": 0.5,
            "evaluation_epsilon": 0.001,
            "learning_rate": 1e-4,
            "adam_epsilon": 1.5e-4,
            "max_gradient_norm": 1e9,
        },
    )
