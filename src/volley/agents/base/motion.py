"""The motion loss: from an agent's features, predict where the screen is about to change."""

import dataclasses

import tensorflow as tf

from volley.agents.base.network_agent import Loss
from volley.common.settings import setting
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec
from volley.envs.step import Step
from volley.rl.core.frame_stacks import select
from volley.rl.core.graphs import compiled
from volley.rl.distributed.replicas import mean_share
from volley.rl.losses.returns import accumulate_backwards
from volley.rl.networks.layers import Dense

HEAD = "motion_head"  # its name among the extensions
_CELL_PIXELS = 4  # the side of a square cell of the screen


@dataclasses.dataclass(frozen=True, kw_only=True)
class MotionConfig:
    motion_forecast_weight: float = setting(0.0, 0, 1000)
    motion_forecast_decay: float = setting(0.85, 0, 1)


def make_head(config: MotionConfig, spec: EnvSpec, feature_count: int) -> dict[str, Dense]:
    """Gives the extension that the loss needs, or none where the loss does not apply."""
    if not (config.motion_forecast_weight and spec.is_frame_stack):
        return {}
    head = Dense(cell_count(spec.observation), gain=0.1)
    head.build(feature_count)
    return {HEAD: head}


def add_loss(loss: Loss, head: Dense, target: tf.Tensor, config: MotionConfig) -> Loss:
    """Takes a `motion_target` for each row of the loss's features."""
    cross_entropy = -tf.reduce_sum(target * tf.nn.log_softmax(head(loss.features)), -1)
    return loss.plus("motion_loss", mean_share(cross_entropy), config.motion_forecast_weight)


def cell_count(frame_stack: ArraySpec) -> int:
    _, height, width, *_ = frame_stack.shape
    return (height // _CELL_PIXELS) * (width // _CELL_PIXELS)


def motion_target(steps: Step, decay: float) -> tf.Tensor:
    """Gives each cell's share of the changes that follow a row, from T + 1 rows of frame stacks.

    Rewards are rare, but this target comes with every step. To predict it, a network must find the
    moving objects and follow their paths, and those are the features that a policy needs.

    A change counts less by `decay` for each step that it lies ahead, and not at all if it lies in
    a later episode. The [T, B, cells] shares sum to 1, or to 0 where nothing is going to change.
    """
    goes_on = tf.cast(~steps.is_last[:-1], tf.float32)[..., None]
    changes = _changed_cells(select(steps.observation, lambda stacks: stacks[:, :, -1])) * goes_on
    coming = accumulate_backwards(changes, tf.broadcast_to(decay * goes_on, changes.shape))
    # The floor keeps a sum that has decayed to nearly nothing from overflowing the shares.
    return coming / tf.maximum(tf.reduce_sum(coming, -1, keepdims=True), 1e-20)


@compiled
def _changed_cells(screens: tf.Tensor) -> tf.Tensor:
    length, slots, height, width, *_ = screens.shape
    rows, columns = height // _CELL_PIXELS, width // _CELL_PIXELS
    whole_cells = screens[:, :, : rows * _CELL_PIXELS, : columns * _CELL_PIXELS]
    # Four bytes compare faster as one word.
    shape = [length, slots, rows, _CELL_PIXELS, columns, -1, 4]
    words = tf.bitcast(tf.reshape(whole_cells, shape), tf.int32)
    is_changed = tf.reduce_any(words[1:] != words[:-1], axis=(3, 5))
    return tf.cast(tf.reshape(is_changed, [length - 1, slots, -1]), tf.float32)
