"""An auxiliary target: where on the screen things are about to move.

Rewards are rare, but this comes with every step. To foresee it, a network must find the moving
objects and follow their paths, and those are the features that a policy needs.
"""

import tensorflow as tf

from volley.envs.specs import ArraySpec
from volley.rl.core.graphs import compiled
from volley.rl.core.step import Step
from volley.rl.losses.returns import accumulate_backwards

_CELL_PIXELS = 4  # a side


def cell_count(frame_stack: ArraySpec) -> int:
    _, height, width, *_ = frame_stack.shape
    return (height // _CELL_PIXELS) * (width // _CELL_PIXELS)


def coming_motion(steps: Step, decay: float) -> tf.Tensor:
    """Gives each cell's share of the changes that follow a row, from T + 1 rows of frame stacks.

    A change counts less by `decay` for each step that it lies ahead, and not at all if it lies in
    a later episode. The [T, B, cells] shares sum to 1, or to 0 where nothing is going to change.
    """
    goes_on = tf.cast(~steps.is_last[:-1], tf.float32)[..., None]
    changes = _changed_cells(steps.observation[:, :, -1]) * goes_on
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
