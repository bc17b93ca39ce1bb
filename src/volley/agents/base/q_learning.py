"""What Q-learning agents share: the network, and acting greedily but for a share of epsilon."""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from volley.agents.base.configs import NetworkConfig
from volley.agents.base.value_agent import ValueAgent, ValueConfig
from volley.common.settings import setting
from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, Compute
from volley.rl.core.step import Step
from volley.rl.networks import layers
from volley.rl.networks.base import PLAIN_LSTM, LstmConfig, Network
from volley.rl.networks.distributions import EpsilonGreedy
from volley.rl.networks.last_action import with_last_action


@dataclasses.dataclass(frozen=True)
class QConfig(ValueConfig, NetworkConfig):
    dueling: bool = True
    split_features: bool = True
    head_units: int = setting(0, 0, 65_536)
    epsilon: float = setting(0.01, 0, 1)
    epsilon_steps: int = setting(25_000, 0)
    epsilon_ladder: bool = False
    evaluation_epsilon: float = setting(0.001, 0, 1)

    def check(self, spec: EnvSpec) -> None:
        if not actions.is_discrete(spec.action):
            raise actions.unfit(self.name, "one Discrete action", spec.action)
        super().check(spec)


class Estimate(NamedTuple):
    q: tf.Tensor  # [..., actions]
    outputs: tf.Tensor  # [..., actions, outputs]: the values again, or their logits or quantiles
    features: tf.Tensor
    state: Nest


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
        wiring: LstmConfig = PLAIN_LSTM,
    ) -> None:
        super().__init__(config, spec, compute, lstm_units, noise_scale, wiring)
        self._splits_features = config.dueling and config.split_features
        self._shape = actions.width(spec.action), outputs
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
    ) -> Estimate:
        seeds = [None if seed is None else tf.add(seed, [layer, 0]) for layer in range(1, 6)]
        features, state = self.features(observation, is_first, state, seeds[0])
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
        return Estimate(self.expectation(outputs), outputs, features, state)

    def expectation(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(outputs, -1)


class QAgent(ValueAgent):
    """A step's extras are the value of its action, `q`, and of the best one, `best_q`."""

    VALUE_HEADS = ("action_head", "value_head")
    VALUE_EXTRAS = ("q", "best_q")
    config: Any
    network: QNetwork

    def act(self, step: Step, state: Nest, context: ActContext) -> tuple[Nest, Nest, Nest]:
        noise_seed = None if context.is_evaluation else context.seed
        state = self.state_for(step, state)
        q, _, _, state = self.network(step.observation, step.is_first, state, noise_seed)
        q = self.in_env_units(q)
        epsilon = tf.broadcast_to(self.epsilon(context), layers.lengths(q)[:1])
        choice = EpsilonGreedy(q, epsilon).sample(context.seed)
        extras = {"q": tf.gather(q, choice, batch_dims=1), "best_q": tf.reduce_max(q, -1)}
        action = actions.from_index(self.spec.action, choice)
        return action, self.with_unit(extras, step), with_last_action(state, action)

    def epsilon(self, context: ActContext) -> tf.Tensor:
        """Falls from 1, once the replay has warmed up, to each environment's final share."""
        config = self.config
        if context.is_evaluation:
            return tf.constant(config.evaluation_epsilon)
        final = tf.constant(config.epsilon)
        if config.epsilon_ladder:  # Horgan et al., 2018
            final = 0.4 ** (1 + 7 * tf.cast(context.slot, tf.float32) / max(config.envs - 1, 1))
        if not config.epsilon_steps:
            return final
        steps = context.frames // self.spec.frames_per_step - getattr(config, "warmup_steps", 0)
        share = tf.clip_by_value(tf.cast(steps, tf.float32) / config.epsilon_steps, 0, 1)
        return 1 + share * (final - 1)
