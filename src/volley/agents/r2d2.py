"""R2D2: recurrent Q-learning from replayed sequences (Kapturowski et al., 2019)."""

import dataclasses

import tensorflow as tf
import tree

from volley.agents.base.configs import Hyperparameters, ReplayConfig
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
from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, UpdateContext
from volley.rl.core.batch import Batch, transitions
from volley.rl.core.experience import Windows
from volley.rl.distributed.replicas import mean_share
from volley.rl.losses.returns import n_step_returns
from volley.rl.losses.value import (
    of_action,
    signed_hyperbolic,
    signed_parabolic,
    transformed_n_step_q_error,
)
from volley.rl.networks.base import LstmConfig
from volley.rl.networks.last_action import with_batch_inputs, with_inputs, with_last_action
from volley.rl.networks.targets import TargetNetwork


@dataclasses.dataclass(frozen=True)
class R2d2Config(LstmConfig, QConfig, ReplayConfig):
    lstm_units: int = setting(64, 0, 8192)
    burn_in_steps: int = setting(2, 0, 1000)
    sequence_steps: int = setting(16, 1, 1000)
    stride_steps: int = setting(8, 1, 1000)
    target_updates: int = setting(25, 1)
    priority_max_share: float = setting(0.9, 0, 1)
    sum_over_time: bool = False

    @property
    def experience(self) -> Windows:
        if self.stride_steps > self.sequence_steps:
            raise InputError(
                f"agent.stride_steps ({self.stride_steps}) is more than agent.sequence_steps "
                f"({self.sequence_steps}), so some steps would never be learned from"
            )
        rows = self.burn_in_steps + self.sequence_steps + 1
        return self.windows(rows, self.stride_steps, are_transitions=False)


class R2d2(NetworkAgent):
    """The network's values are rescaled by `signed_hyperbolic`."""

    Config = R2d2Config
    HYPERPARAMETERS = Hyperparameters(
        fast={
            "unroll_steps": 16,
            "minibatch_size": 12,
            "samples_per_insert": 1,
            "return_steps": 8,
            "max_gradient_norm": 40,
            "epsilon_ladder": True,
            "priority_exponent": 0.9,
            "importance_exponent": 0.6,
            "final_importance_exponent": 0.6,
        },
        fast_outside_atari={
            "scale_rewards": True,
            "envs": 8,
            "warmup_steps": 1000,
            "epsilon_steps": 5000,
            "samples_per_insert": 8,
        },
        # SEED RL's agents/r2d2/learner.py, atari/networks.py and gcp/train_atari.sh.
        published={
            "env.full_action_set": True,
            "env.clip_rewards": False,
            "env.life_loss": False,
            "envs": 256,
            "unroll_steps": 80,
            "minibatch_size": 64,
            "network": "nature",
            "padding": "valid",
            "centre_images": False,
            "layer_norm": False,
            "lstm_units": 512,
            "last_action_and_reward": True,
            "lstm_skip_connection": False,
            "split_features": False,
            "head_units": 512,
            "sum_over_time": True,
            "burn_in_steps": 40,
            "sequence_steps": 80,
            "stride_steps": 80,
            "replay_steps": 8_000_000,
            "warmup_steps": 400_000,
            "samples_per_insert": 0.75,
            "target_updates": 2500,
            "discount": 0.997,
            "return_steps": 5,
            "epsilon_ladder": True,
            "priority_exponent": 0.9,
            "importance_exponent": 0.6,
            "final_importance_exponent": 0.6,
            "epsilon_steps": 0,
            "optimizer": "adam",
            "learning_rate": 1e-4,
            "final_rate_share": 1.0,
            "warmup_updates": 0,
            "adam_beta2": 0.999,
            "adam_epsilon": 1e-3,
            "max_gradient_norm": 80,
        },
    )
    config: R2d2Config

    def make_network(self) -> QNetwork:
        config = self.config
        return QNetwork(
            config, self.spec, self.compute, lstm_units=config.lstm_units, lstm_config=config
        )

    def make_target(self) -> TargetNetwork:
        return TargetNetwork(self.network, self.make_built_network, self.config.target_updates)

    def make_reward_scaler(self) -> RewardScaler:
        def multiply(values: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
            return signed_hyperbolic(signed_parabolic(values) * factor)

        return q_reward_scaler(self.config, multiply)

    def act(self, step: Step, state: Nest, context: ActContext) -> tuple[Nest, Nest, Nest]:
        scaler = self._reward_scaler
        state = with_inputs(state, scaler.scale(step), self.spec.action)
        noise_seed = None if context.is_evaluation else context.seed
        q, _, _, state = self.network(step.observation, step.is_first, state, noise_seed)
        action, extras = epsilon_greedy_action(
            scaler.to_env_units(q), self.config, self.spec, context, step.action_mask
        )
        return action, scaler.with_unit(extras, step), with_last_action(state, action)

    def priority(self, windows: Batch) -> tf.Tensor:
        steps = self._after_burn_in(self._reward_scaler.scale(windows.steps))
        values = signed_parabolic(steps.extras["best_q"])
        r_t, discount_t, is_real = transitions(steps, values, self.config.discount)
        returns = n_step_returns(r_t, discount_t, values[1:], self.config.return_steps)
        return self._sequence_priority(signed_hyperbolic(returns) - steps.extras["q"][:-1], is_real)

    def prepare(self, batch: Batch) -> Batch:
        batch = self._reward_scaler.update_and_scale(batch, self.policy | self.state)
        return super().prepare(with_batch_inputs(batch, self.spec.action))

    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss:
        online, features = self._unroll(self.network, minibatch)
        target, _ = self._unroll(self.target.network, minibatch)
        steps = self._after_burn_in(minibatch.steps)
        a_tm1 = actions.to_index(self.spec.action, steps.action)[:-1]
        best = tf.argmax(online.masked(steps.action_mask, self.spec.action).q, -1)
        values = signed_parabolic(of_action(target.q, best))
        r_t, discount_t, is_real = transitions(steps, values, self.config.discount)
        errors = transformed_n_step_q_error(
            online.q[:-1],
            a_tm1,
            target.q[1:],
            best[1:],
            r_t,
            discount_t,
            self.config.return_steps,
            signed_hyperbolic,
            signed_parabolic,
        )
        losses = minibatch.importance * tf.square(errors) / 2
        if self.config.sum_over_time:
            q_loss = mean_share(tf.reduce_sum(losses * is_real, 0))
        else:
            q_loss = mean_share(losses, is_real)
        q = self.reward_unit * signed_parabolic(of_action(online.q[:-1], a_tm1))
        terms = {"q_loss": q_loss, "q": mean_share(q, is_real)}
        return Loss(q_loss, terms, features, self._sequence_priority(errors, is_real))

    def _unroll(self, network: QNetwork, batch: Batch) -> tuple[QOutput, tf.Tensor]:
        """Gives the estimates after the burn-in, and every row's features."""
        state, features = batch.state, []
        if count := self.config.burn_in_steps:
            early = tree.map_structure(lambda rows: rows[:count], batch.steps)
            burn_in = network(early.observation, early.is_first, state)
            state = tree.map_structure(tf.stop_gradient, burn_in.state)
            features.append(tf.stop_gradient(burn_in.features))
        late = self._after_burn_in(batch.steps)
        estimate = network(late.observation, late.is_first, state)
        return estimate, tf.concat([*features, estimate.features], 0)

    def _after_burn_in(self, steps: Step) -> Step:
        return tree.map_structure(lambda rows: rows[self.config.burn_in_steps :], steps)

    def _sequence_priority(self, errors: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
        """Gives each sequence's priority, between its largest error and its mean one."""
        sizes, share = tf.abs(errors) * is_real, self.config.priority_max_share
        mean = tf.reduce_sum(sizes, 0) / tf.maximum(tf.reduce_sum(is_real, 0), 1.0)
        return share * tf.reduce_max(sizes, 0) + (1 - share) * mean
