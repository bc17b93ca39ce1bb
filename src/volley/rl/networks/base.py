"""The trunk under an agent's heads: the encoder, and optionally an LSTM."""

import abc
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from volley.envs import specs
from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.rl.core.agent import Compute
from volley.rl.networks import last_action, layers
from volley.rl.networks.encoder import Encoder, EncoderConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class LstmConfig:
    """How an LSTM is wired in, where there is one."""

    last_action_and_reward: bool = False
    lstm_skip_connection: bool = True


DEFAULT_LSTM = LstmConfig()


class Network(tf.Module, abc.ABC):
    """Attributes name the weights. Those that end in `_head` are kept out of SOAP's rotation."""

    def __init__(
        self,
        config: EncoderConfig,
        spec: EnvSpec,
        compute: Compute,
        lstm_units: int = 0,
        noise_scale: float = 0.0,
        lstm_config: LstmConfig = DEFAULT_LSTM,
    ) -> None:
        super().__init__()
        self._observation_spec, self._action_spec = spec.observation, spec.action
        self._sees_last_action = lstm_config.last_action_and_reward
        self._skips_lstm = lstm_config.lstm_skip_connection or not lstm_units
        self.encoder = Encoder(config, spec, compute, noise_scale)
        extra_inputs = last_action.width(spec.action) if self._sees_last_action else 0
        self.lstm = (
            layers.Lstm(lstm_units, self.encoder.size + extra_inputs) if lstm_units else None
        )
        self.size = lstm_units + (self.encoder.size if self._skips_lstm else 0)

    @abc.abstractmethod
    def __call__(self, observation: Nest, is_first: tf.Tensor, state: Nest) -> Any:
        """Takes [B, ...] or [T, B, ...] rows, and the recurrent state before the first."""

    def build(self) -> None:
        """Layers make their variables at the first call."""
        blank = specs.zeros(specs.with_leading(self._observation_spec, 1))
        self(blank, np.ones(1, bool), self.initial_state(1))

    def initial_state(self, batch_size: int) -> Nest:
        if not self.lstm:
            return ()
        lstm_state = self.lstm.initial_state(batch_size)
        if not self._sees_last_action:
            return lstm_state
        action = tree.map_structure(
            lambda leaf: tf.zeros([batch_size, *leaf.shape], leaf.dtype), self._action_spec
        )
        return {"lstm": lstm_state, last_action.LAST_ACTION: action}

    def features(
        self, observation: Nest, is_first: tf.Tensor, state: Nest, seed: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, Nest]:
        """Gives each row's [size] features, and the state after the last row."""
        features = self.encoder(observation, seed=seed)
        if not self.lstm:
            return features, state
        if self._sees_last_action:
            inputs, state = last_action.join_inputs(features, state, self._action_spec)
            outputs, lstm_state = self.lstm(inputs, is_first, state["lstm"])
            state = {**state, "lstm": lstm_state}
        else:
            outputs, state = self.lstm(features, is_first, state)
        return tf.concat([features, outputs], -1) if self._skips_lstm else outputs, state
