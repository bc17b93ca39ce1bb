"""The settings, the network and the epsilon-greedy exploration that Q-learning agents share."""

import dataclasses
import operator
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from volley.agents.base import action_spaces
from volley.agents.base.configs import NetworkConfig, ValueConfig
from volley.agents.base.reward_scale import RewardScaler
from volley.common.settings import setting
from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, Compute, Metrics
from volley.rl.networks import layers
from volley.rl.networks.base import DEFAULT_LSTM, LstmConfig, Network
from volley.rl.networks.distributions import EpsilonGreedy, masked


@dataclasses.dataclass(frozen=True)
class QConfig(ValueConfig, NetworkConfig):
    dueling: bool = True
    split_features: bool = True
    head_units: int = setting(0, 0, 65_536)
    epsilon: float = setting(0.01, 0, 1)
    epsilon_steps: int = setting(25_000, 0)
    epsilon_ladder: bool = False
    evaluation_epsilon: float = setting(0.001, 0, 1)
    reward_unit_steps: int = setting(0, 0, 10_000)

    def check(self, spec: EnvSpec) -> None:
        action_spaces.check_for_q_values(self.name, spec.action)
        super().check(spec)


class QOutput(NamedTuple):
    q: tf.Tensor  # [..., actions]
    outputs: tf.Tensor  # [..., actions, outputs]: the values again, or their logits or quantiles
    features: tf.Tensor
    state: Nest

    def masked(self, action_mask: Nest, spec: Nest) -> "QOutput":
        """Gives estimates in which no action that the steps' mask forbids is the best."""
        mask = actions.mask_of_combinations(spec, action_mask)
        if isinstance(mask, tuple):
            return self
        return self._replace(q=masked(self.q, mask), outputs=masked(self.outputs, mask[..., None]))


class QNetwork(Network):
    def __init__(
        self,
        config: QConfig,
        spec: EnvSpec,
        compute: Compute,
        *,
        outputs: int = 1,
        lstm_units: int = 0,
        noise_scale: float = 0.0,
        lstm_config: LstmConfig = DEFAULT_LSTM,
    ) -> None:
        super().__init__(config, spec, compute, lstm_units, noise_scale, lstm_config)
        self._splits_features = config.dueling and config.split_features
        self._shape = actions.combinations(spec.action), outputs
        self.action_head = layers.Dense(self._shape[0] * outputs, 0.01, noise_scale=noise_scale)
        self.value_head = None
        if config.dueling:
            self.value_head = layers.Dense(outputs, 0.01, noise_scale=noise_scale)
        self.head_layers = [
            layers.Dense(config.head_units, noise_scale=noise_scale)
            for head in (self.action_head, self.value_head)
            if head and config.head_units
        ]

    def __call__(
        self, observation: Nest, is_first: tf.Tensor, state: Nest, seed: tf.Tensor | None = None
    ) -> QOutput:
        seeds = _layer_seeds(seed)
        return self._estimate(*self.features(observation, is_first, state, seeds[0]), seeds)

    def from_latent(self, latent: tf.Tensor, seed: tf.Tensor | None = None) -> QOutput:
        """Goes on from `encoder.latent`, in a network without an LSTM."""
        seeds = _layer_seeds(seed)
        return self._estimate(tf.nn.relu(self.encoder.project(latent, seeds[0])), (), seeds)

    def _estimate(self, features: tf.Tensor, state: Nest, seeds: list[tf.Tensor | None]) -> QOutput:
        streams = [features, features]  # of the actions, and of the state's value
        if self._splits_features:
            streams = [features[..., ::2], features[..., 1::2]]
        for index, layer in enumerate(self.head_layers):
            streams[index] = tf.nn.relu(layer(streams[index], seeds[3 + index]))
        shape = [*layers.lengths(features)[:-1], *self._shape]
        outputs = tf.reshape(self.action_head(streams[0], seeds[1]), shape)
        if self.value_head is not None:
            value = self.value_head(streams[1], seeds[2])[..., None, :]
            outputs += value - tf.reduce_mean(outputs, -2, keepdims=True)
        return QOutput(self.expectation(outputs), outputs, features, state)

    def expectation(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(outputs, -1)


def q_reward_scaler(
    config: QConfig, multiply: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] = operator.mul
) -> RewardScaler:
    """Knows the heads of a `QNetwork`, and the extras of `epsilon_greedy_action`."""
    heads, extras = ("action_head", "value_head"), ("q", "best_q")
    return RewardScaler(config.has_reward_scale, heads, extras, multiply, config.reward_unit_steps)


def _layer_seeds(seed: tf.Tensor | None) -> list[tf.Tensor | None]:
    return [None if seed is None else tf.add(seed, [layer, 0]) for layer in range(1, 6)]


def epsilon_greedy_action(
    q: tf.Tensor, config: QConfig, spec: EnvSpec, context: ActContext, action_mask: Nest = ()
) -> tuple[Nest, Metrics]:
    """Gives an action, and as extras its value, `q`, and the best legal action's, `best_q`."""
    epsilon = tf.broadcast_to(epsilon_schedule(config, spec, context), layers.lengths(q)[:1])
    mask = actions.mask_of_combinations(spec.action, action_mask)
    choice = EpsilonGreedy(q, epsilon, mask).sample(context.seed)
    extras = {"q": tf.gather(q, choice, batch_dims=1), "best_q": tf.reduce_max(masked(q, mask), -1)}
    return actions.from_index(spec.action, choice), extras


def epsilon_schedule(config: QConfig, spec: EnvSpec, context: ActContext) -> tf.Tensor:
    """Falls linearly from 1, once learning has begun, to each environment's final epsilon."""
    if context.is_evaluation:
        return tf.convert_to_tensor(config.evaluation_epsilon, tf.float32)
    final = tf.convert_to_tensor(config.epsilon, tf.float32)
    if config.epsilon_ladder:  # Horgan et al., 2018
        final = 0.4 ** (1 + 7 * tf.cast(context.slot, tf.float32) / max(config.envs - 1, 1))
    if not config.epsilon_steps:
        return final
    steps = context.frames // spec.frames_per_step - getattr(config, "warmup_steps", 0)
    share = tf.clip_by_value(tf.cast(steps, tf.float32) / config.epsilon_steps, 0, 1)
    return 1 + share * (final - 1)
