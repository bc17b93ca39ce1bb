"""Builds frame stacks from single screens on the device, and only those that are used."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tree

from volley.envs.specs import Nest

_NAME = "volley_frame_stacks"


class Unbuilt(NamedTuple):
    """Frame stacks as the indices of their screens, in a quarter of the bytes."""

    screens: tf.Tensor
    index: tf.Tensor

    def build(self) -> tf.Tensor:
        return tf.gather(self.screens, self.index, name=_NAME)


def restack(screens: tf.Tensor, is_first: tf.Tensor, lead: int, time_axis: int = 0) -> tf.Tensor:
    """Turns screens and their [lead + T, B] flags into [T, B] stacks of lead + 1."""
    length, slots = is_first.shape
    # Row t's stack is screens t to t + lead, less those of an earlier episode.
    episode = tf.cumsum(tf.cast(is_first, tf.int32))
    times = np.arange(length - lead)[:, None] + np.arange(lead + 1)
    is_same_episode = tf.gather(episode, times) == episode[lead:, None]
    flat = tf.reshape(screens, [-1, *screens.shape[2:]])
    places = np.arange(length * slots).reshape(screens.shape[:2]).swapaxes(0, time_axis)
    index = tf.where(is_same_episode, places[times], flat.shape[0])
    with_blank = tf.concat([flat, tf.zeros_like(flat[:1])], axis=0)
    return Unbuilt(with_blank, tf.transpose(index, [0, 2, 1])).build()


def select(rows: Nest, pick: Callable[[tf.Tensor], tf.Tensor]) -> Nest:
    """Applies `pick`, which selects whole screens or rows, to every leaf.

    For stacks from `restack` it picks among the indices of their screens. A graph that uses them in
    no other way then never builds the rest: 28 of 36 screens in a window of DQN's.
    """

    def of_leaf(leaf: tf.Tensor) -> tf.Tensor:
        parts = unbuilt(leaf)
        return parts._replace(index=pick(parts.index)).build() if parts else pick(leaf)

    return tree.map_structure(of_leaf, rows)


def unbuilt(observation: Nest) -> Unbuilt | None:
    """Gives what stacks from `restack` or `select` are made of, to pass to another graph."""
    is_gather = tf.is_symbolic_tensor(observation) and observation.op.type == "GatherV2"
    if is_gather and observation.op.name.rpartition("/")[2].startswith(_NAME):
        return Unbuilt(*observation.op.inputs[:2])
    return None
