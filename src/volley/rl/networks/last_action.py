"""The last action and reward as inputs of an LSTM. They reach it in the recurrent state.

Between calls, such a state holds the last action. For a call it also holds the inputs of the rows
to come, so that every network takes the same arguments. Any other state passes unchanged.
"""

from collections.abc import Mapping

import tensorflow as tf
import tree

from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core import actions
from volley.rl.core.batch import Batch
from volley.rl.networks.layers import lengths

LAST_ACTION = "last_action"
_INPUTS = "inputs"  # [B, T, width]


def width(spec: Nest) -> int:
    return actions.width(spec) + 1


def has_last_action(state: Nest) -> bool:
    return isinstance(state, Mapping) and LAST_ACTION in state


def with_last_action(state: Nest, action: Nest) -> Nest:
    """Gives the state for the step after the one at which this action is played."""
    if not has_last_action(state):
        return state
    return {key: part for key, part in state.items() if key != _INPUTS} | {LAST_ACTION: action}


def with_inputs(state: Nest, steps: Step, spec: Nest) -> Nest:
    """Adds the inputs of [B] or [T, B] rows to their state. An episode's first row gets zeros."""
    if not has_last_action(state):
        return state
    action = tree.map_structure(lambda leaf: leaf[None], state[LAST_ACTION])
    reward, is_first = steps.reward, steps.is_first
    if len(reward.shape) == 1:
        reward, is_first = reward[None], is_first[None]
    else:
        action = tree.map_structure(lambda a, b: tf.concat([a, b[:-1]], 0), action, steps.action)
    coded = tf.reshape(actions.one_hot(spec, action), [*lengths(reward), actions.width(spec)])
    inputs = tf.concat([coded, tf.tanh(reward)[..., None]], -1)
    return {**state, _INPUTS: tf.transpose(tf.where(is_first[..., None], 0.0, inputs), [1, 0, 2])}


def with_batch_inputs(batch: Batch, spec: Nest) -> Batch:
    return batch._replace(state=with_inputs(batch.state, batch.steps, spec))


def join_inputs(features: tf.Tensor, state: Nest, spec: Nest) -> tuple[tf.Tensor, Nest]:
    """Moves the inputs of these [B] or [T, B] rows from the state to their features."""
    if _INPUTS not in state:
        return tf.concat([features, tf.zeros([*lengths(features)[:-1], width(spec)])], -1), state
    inputs = state[_INPUTS]
    if features.shape.rank == 2:
        rows, taken = 1, inputs[:, 0]
    else:
        rows = features.shape[0]
        taken = tf.transpose(inputs[:, :rows], [1, 0, 2])
    return tf.concat([features, taken], -1), {**state, _INPUTS: inputs[:, rows:]}
