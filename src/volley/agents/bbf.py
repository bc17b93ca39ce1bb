"""BBF (Schwarzer et al., 2023): DQN with resets, annealing, augmentation and self-prediction."""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from volley.agents.base.configs import Hyperparameters
from volley.agents.base.network_agent import Loss
from volley.agents.dqn import Dqn, DqnConfig
from volley.common.settings import setting
from volley.envs import specs
from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core import actions
from volley.rl.core.agent import Precision, UpdateContext
from volley.rl.core.batch import Batch, first_row, is_unbroken
from volley.rl.core.experience import Windows
from volley.rl.core.frame_stacks import select
from volley.rl.distributed import replicas
from volley.rl.networks import layers


@dataclasses.dataclass(frozen=True)
class BbfConfig(DqnConfig):
    spr_weight: float = setting(0.0, 0, 1e6)
    spr_steps: int = setting(5, 1, 100)

    @property
    def experience(self) -> Windows:
        windows = super().experience
        rows = max(windows.rows, self.spr_steps + 1 if self.spr_weight else 0)
        return dataclasses.replace(windows, rows=rows)


class TransitionModel(tf.Module):
    """Predicts the next latent: with convolutions where that is a grid, else with dense layers."""

    def __init__(
        self,
        shape: tuple[int, ...],
        action_count: int,
        dense_units: int,
        rescales: bool,
        precision: Precision,
    ) -> None:
        super().__init__()
        self._shape, self._action_count, self._rescales = shape, action_count, rescales
        self.layers = [
            layers.Convolution(shape[-1], 3, 1, precision, "same")
            if len(shape) > 1
            else layers.Dense(units, precision=precision)
            for units in (dense_units, shape[-1])
        ]

    def __call__(self, latent: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """Takes [B, size] latents and [B] indices of actions."""
        x, cells = tf.reshape(latent, [-1, *self._shape]), self._shape[:-1]
        one_hot = tf.one_hot(action, self._action_count, dtype=x.dtype)
        planes = tf.reshape(one_hot, [-1, *(1 for _ in cells), self._action_count])
        x = tf.concat([x, tf.tile(planes, [1, *cells, 1])], -1)
        for layer in self.layers:
            x = tf.nn.relu(layer(x))
        x = tf.cast(layers.flatten(x), latent.dtype)
        return layers.rescale(x) if self._rescales else x


def spr_loss(predictions: tf.Tensor, targets: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
    """Gives [B] squared distances between [K, B, size] directions, averaged over all K steps."""
    error = tf.math.l2_normalize(predictions, -1) - tf.math.l2_normalize(targets, -1)
    return tf.reduce_mean(tf.where(is_real, tf.reduce_sum(tf.square(error), -1), 0.0), 0)


class Bbf(Dqn):
    Config = BbfConfig
    HYPERPARAMETERS = Hyperparameters(
        fast={
            "envs": 4,
            "unroll_steps": 16,
            "minibatch_size": 64,
            "samples_per_insert": 16,
            "warmup_steps": 2000,
            "epsilon_steps": 2000,
            "head": "categorical",
            "split_features": False,
            "learning_rate": 5e-4,
            "final_rate_share": 1.0,
            "max_gradient_norm": 10.0,
            "adam_weight_decay": 0.1,
            "average_updates": 25,
            "target_updates": 1,
            "target_share": 0.04,
            "shift_pixels": 4,
            "reset_updates": 8000,
            "annealing_updates": 2000,
            "first_return_steps": 10,
            "return_steps": 3,
            "first_discount": 0.97,
            "discount": 0.997,
        },
        # Returns have no known range there, and an image's meaning may not survive a shift.
        fast_outside_atari={"scale_rewards": True, "head": "quantile", "shift_pixels": 0},
        # BBF.gin in google-research's bigger_better_faster, which has replay ratio 2.
        published={
            "envs": 1,
            "unroll_steps": 4,
            "minibatch_size": 32,
            "samples_per_insert": 64,
            "updates_per_call": 2,
            "replay_steps": 200_000,
            "warmup_steps": 2000,
            "priority_exponent": 0.5,
            "importance_exponent": 0.5,
            "final_importance_exponent": 0.5,
            "network": "resnet_x4",
            "centre_images": False,
            "layer_norm": False,
            "rescale_latent": True,
            "head": "categorical",
            "split_features": False,
            "epsilon": 0.0,
            "epsilon_steps": 2001,
            "optimizer": "adam",
            "learning_rate": 1e-4,
            "final_rate_share": 1.0,
            "warmup_updates": 0,
            "adam_beta2": 0.999,
            "adam_epsilon": 1.5e-4,
            "adam_weight_decay": 0.1,
            "max_gradient_norm": 1e9,
            "average_updates": 200,  # the target network's average, so that is what acts
            "target_updates": 1,
            "target_share": 0.005,
            "shift_pixels": 4,
            "intensity_noise": 0.05,
            "reset_updates": 40_000,
            "annealing_updates": 10_000,
            "first_return_steps": 10,
            "return_steps": 3,
            "first_discount": 0.97,
            "discount": 0.997,
            "spr_weight": 5.0,
        },
    )
    config: BbfConfig

    def make_extensions(self) -> dict[str, Any]:
        if not self.config.spr_weight:
            return super().make_extensions()
        encoder = self.network.encoder
        latent = encoder.latent(specs.zeros(specs.with_leading(self.spec.observation, 1)))
        grids = [image.torso.grid_shape for image in encoder.images.values()]
        # An image's grid may be only a part of the latent.
        is_grid = len(grids) == 1 and grids[0] and math.prod(grids[0]) == latent.shape[-1]
        transition = TransitionModel(
            grids[0] if is_grid else (latent.shape[-1],),
            actions.combinations(self.spec.action),
            encoder.size,
            self.config.rescale_latent,
            self.compute.precision if encoder.images else "float32",
        )
        predictor = layers.Dense(encoder.size, gain=1)
        predictor(encoder.project(transition(latent, tf.zeros(1, tf.int32))))
        return super().make_extensions() | {"transition": transition, "predictor": predictor}

    def kept_share(self, weights_name: str) -> float:
        if weights_name.startswith("extensions/transition/"):
            return self.config.reset_kept_share
        return super().kept_share(weights_name)

    def loss(self, minibatch: Batch, context: UpdateContext) -> Loss:
        if not self.config.spr_weight:
            return super().loss(minibatch, context)
        seeds = tf.random.experimental.stateless_split(context.seed, 4)
        steps, encoder = minibatch.steps, self.network.encoder
        # Both losses start from one pass through the torso.
        latent = encoder.latent(self.augmented(first_row(steps).observation, seeds[0]))
        online_tm1 = self.network.from_latent(latent, seeds[1])
        loss = self.q_loss(minibatch, context._replace(seed=seeds[2]), online_tm1)
        losses = minibatch.importance * self._prediction_losses(steps, latent, seeds[3])
        return loss.plus("spr_loss", replicas.mean_share(losses), self.config.spr_weight)

    def _prediction_losses(self, steps: Step, latent: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        count, latents = self.config.spr_steps, []
        for action in tf.unstack(actions.to_index(self.spec.action, steps.action)[:count]):
            latent = self.extensions["transition"](latent, action)
            latents.append(latent)
        predictions = self.extensions["predictor"](self.network.encoder.project(tf.stack(latents)))
        coming: Nest = select(steps.observation, lambda rows: rows[1 : count + 1])
        encoder = self.target.network.encoder
        targets = encoder.project(encoder.latent(self.augmented(coming, seed)))
        return spr_loss(predictions, tf.stop_gradient(targets), is_unbroken(steps)[:count])
