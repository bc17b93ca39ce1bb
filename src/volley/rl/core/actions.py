"""Converts between an environment's action and a network's: an index, or numbers from -1 to 1."""

import math

import numpy as np
import tensorflow as tf
import tree

from volley.common.errors import InputError
from volley.envs.specs import ArraySpec, Nest


def is_discrete(spec: Nest) -> bool:
    return isinstance(spec, ArraySpec) and not spec.shape and spec.dtype.kind == "i"


def is_continuous(spec: Nest) -> bool:
    return isinstance(spec, ArraySpec) and spec.dtype.kind == "f"


def unsupported_action_error(agent_name: str, needed: str, spec: Nest) -> InputError:
    shown = tree.map_structure(str, spec)
    return InputError(f"{agent_name} needs {needed}, but the action is {shown}")


def width(spec: ArraySpec) -> int:
    """How many choices a discrete action has, or how many numbers a continuous one."""
    return int(spec.maximum) - int(spec.minimum) + 1 if is_discrete(spec) else math.prod(spec.shape)


def from_index(spec: ArraySpec, index: tf.Tensor) -> tf.Tensor:
    return tf.cast(index + int(spec.minimum), spec.dtype)


def to_index(spec: ArraySpec, action: tf.Tensor) -> tf.Tensor:
    return tf.cast(action, tf.int32) - int(spec.minimum)


def from_unit(spec: ArraySpec, unit: tf.Tensor) -> tf.Tensor:
    """Scales [B, width] numbers so that -1 and 1 become the bounds, and clips to those."""
    centre, half_range = spec.centre_and_half_range()
    action = tf.cast(tf.reshape(unit, [-1, *spec.shape]) * half_range + centre, spec.dtype)
    return tf.clip_by_value(action, spec.minimum, spec.maximum)


def from_choice(spec: ArraySpec, choice: tf.Tensor) -> tf.Tensor:
    """Converts a sample of either a categorical or a Gaussian policy."""
    return from_index(spec, choice) if is_discrete(spec) else from_unit(spec, choice)


def to_unit(spec: ArraySpec, values: tf.Tensor) -> tf.Tensor:
    """Undoes `from_unit`. It serves for observations too."""
    centre, half_range = spec.centre_and_half_range()
    unit = (tf.cast(values, tf.float32) - centre) * np.reciprocal(half_range)
    return tf.reshape(unit, [-1, math.prod(spec.shape)])
