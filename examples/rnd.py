"""PPO with an intrinsic reward: random network distillation (Burda et al., 2019).

A predictor learns to copy a fixed random network, and its error on an observation is a bonus.
Unlike in the paper, one value head learns the sum of both rewards.

volley train --agent=examples/rnd.py:Rnd --env=MountainCar-v0 --set=agent.bonus_weight=0.3
"""

import dataclasses
from typing import Any

import tensorflow as tf

from volley import extend as vx


class Embedding(vx.Network):
    def __init__(self, agent: vx.Agent) -> None:
        super().__init__(agent.config, agent.spec, agent.compute)
        self.head = vx.Dense(32, gain=1.0)
        self.build()

    def __call__(self, observation: Any, is_first: Any = (), state: Any = ()) -> tf.Tensor:
        return self.head(self.features(observation, is_first, state)[0])


class Rnd(vx.Ppo):
    @dataclasses.dataclass(frozen=True)
    class Config(vx.Ppo.Config):
        bonus_weight: float = vx.setting(0.1, 0, 100)

    def make_extensions(self) -> dict[str, Any]:
        return super().make_extensions() | {"predictor": Embedding(self)}

    def make_untrained(self) -> dict[str, Any]:
        own = {"random": Embedding(self), "mean_error": tf.Variable(0.0, trainable=False)}
        return super().make_untrained() | own

    def error(self, observation: Any) -> tf.Tensor:
        wanted = tf.stop_gradient(self.untrained["random"](observation))
        return tf.reduce_mean(tf.square(self.extensions["predictor"](observation) - wanted), -1)

    def prepare(self, batch: vx.Batch) -> vx.Batch:
        steps, mean = batch.steps, self.untrained["mean_error"]
        for network in (self.extensions["predictor"], self.untrained["random"]):
            network.encoder.update_statistics(steps.observation)
        error = self.error(steps.observation)
        seen = vx.replica_sum(vx.mean_share(error))
        mean.assign(tf.where(mean > 0, 0.9 * mean + 0.1 * seen, seen))
        # A row's reward came with its observation, so the bonus goes to the action before.
        reward = steps.reward + self.config.bonus_weight * error / (mean + 1e-8)
        return super().prepare(batch._replace(steps=steps._replace(reward=reward)))

    def loss(self, minibatch: vx.Batch, context: vx.UpdateContext) -> vx.Loss:
        error = vx.mean_share(self.error(minibatch.steps.observation))
        return super().loss(minibatch, context).plus("rnd_loss", error, 1.0)
