"""Converts between an environment's action and a network's choice.

A choice is an index among all combinations of the discrete parts, or else a vector: the index of
each discrete number, and then each continuous one, scaled so that its bounds are -1 and 1.
"""

import math

import numpy as np
import tensorflow as tf
import tree

from volley.envs.masks import choice_counts
from volley.envs.specs import ArraySpec, Nest


def is_discrete(spec: Nest) -> bool:
    return isinstance(spec, ArraySpec) and not spec.shape and spec.dtype.kind == "i"


def is_continuous(spec: Nest) -> bool:
    return isinstance(spec, ArraySpec) and spec.dtype.kind == "f"


def continuous_width(spec: Nest) -> int:
    return sum(math.prod(leaf.shape) for leaf in tree.flatten(spec) if is_continuous(leaf))


def width(spec: Nest) -> int:
    """How many choices a discrete action has, or how many numbers a continuous one. Parts add."""
    return sum(choice_counts(spec)) + continuous_width(spec)


def combinations(spec: Nest) -> int:
    return math.prod(choice_counts(spec))


def from_index(spec: Nest, index: tf.Tensor) -> Nest:
    if is_discrete(spec):
        return tf.cast(index + int(spec.minimum), spec.dtype)
    return _from_vector(spec, tf.gather(_index_table(spec).astype(np.float32), index))


def to_index(spec: Nest, action: Nest) -> tf.Tensor:
    if is_discrete(spec):
        return tf.cast(action, tf.int32) - int(spec.minimum)
    counts = choice_counts(spec)
    strides = [math.prod(counts[number + 1 :]) for number in range(len(counts))]
    index = tf.reduce_sum(tf.cast(to_vector(spec, action), tf.int32) * strides, -1)
    first, first_spec = tree.flatten(action)[0], tree.flatten(spec)[0]
    leading = tf.shape(first)[: len(first.shape) - len(first_spec.shape)]
    return tf.reshape(index, leading)


def mask_of_combinations(spec: Nest, mask: Nest) -> Nest:
    """Turns a step's mask, which goes by each discrete number, into one that goes by index."""
    if isinstance(mask, tuple) or is_discrete(spec):
        return mask
    flags = _index_table(spec) + np.cumsum([0, *choice_counts(spec)[:-1]])
    return tf.reduce_all(tf.gather(mask, flags, axis=-1), -1)


def from_unit(spec: ArraySpec, unit: tf.Tensor) -> tf.Tensor:
    """Scales [B, width] numbers so that -1 and 1 become the bounds, and clips to those."""
    centre, half_range = spec.centre_and_half_range()
    action = tf.cast(tf.reshape(unit, [-1, *spec.shape]) * half_range + centre, spec.dtype)
    return tf.clip_by_value(action, spec.minimum, spec.maximum)


def to_unit(spec: ArraySpec, values: tf.Tensor) -> tf.Tensor:
    """Undoes `from_unit`. It serves for observations too."""
    centre, half_range = spec.centre_and_half_range()
    unit = (tf.cast(values, tf.float32) - centre) * np.reciprocal(half_range)
    return tf.reshape(unit, [-1, math.prod(spec.shape)])


def from_choice(spec: Nest, choice: tf.Tensor) -> Nest:
    """Converts [B] samples of any policy."""
    if choice.dtype.is_integer:
        return from_index(spec, choice)
    return from_unit(spec, choice) if is_continuous(spec) else _from_vector(spec, choice)


def to_vector(spec: Nest, action: Nest) -> tf.Tensor:
    """Gives a row for each action, whatever axes lead."""
    indices, units = _parts(spec, action)
    return tf.concat([*(tf.cast(index, tf.float32) for index in indices), *units], -1)


def one_hot(spec: Nest, action: Nest) -> tf.Tensor:
    """Gives [N, width] inputs for a network. Continuous numbers stay numbers."""
    indices, units = _parts(spec, action)
    if not indices:
        return tf.concat(units, -1)
    counts = choice_counts(spec)
    repeated = tf.gather(tf.concat(indices, -1), np.repeat(range(len(counts)), counts), axis=-1)
    is_chosen = repeated == np.concatenate([np.arange(n, dtype=np.int32) for n in counts])
    return tf.concat([tf.cast(is_chosen, tf.float32), *units], -1)


def _parts(spec: Nest, action: Nest) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """Gives the [N, numbers] indices of each discrete leaf, and the units of each other one."""
    indices, units = [], []
    for leaf, values in zip(tree.flatten(spec), tree.flatten(action), strict=True):
        if is_continuous(leaf):
            units.append(to_unit(leaf, values))
        else:
            index = tf.cast(values, tf.int32) - leaf.minimum.astype(np.int32)
            indices.append(tf.reshape(index, [-1, math.prod(leaf.shape)]))
    return indices, units


def _from_vector(spec: Nest, vector: tf.Tensor) -> Nest:
    leaves = []
    starts = {False: 0, True: len(choice_counts(spec))}  # by whether a leaf is continuous
    for leaf in tree.flatten(spec):
        start = starts[is_continuous(leaf)]
        stop = starts[is_continuous(leaf)] = start + math.prod(leaf.shape)
        if is_continuous(leaf):
            leaves.append(from_unit(leaf, vector[:, start:stop]))
        else:
            index = tf.reshape(tf.cast(vector[:, start:stop], tf.int32), [-1, *leaf.shape])
            leaves.append(tf.cast(index + leaf.minimum.astype(np.int32), leaf.dtype))
    return tree.unflatten_as(spec, leaves)


def _index_table(spec: Nest) -> np.ndarray:
    """Gives each combination's index in each discrete number. The last number counts fastest."""
    return np.array(list(np.ndindex(*choice_counts(spec))), np.int32)
