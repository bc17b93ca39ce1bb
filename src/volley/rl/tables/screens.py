"""Frame stacks are stored as single screens, and rebuilt on the learner's device."""

import numpy as np
import tensorflow as tf

from volley.envs.base import EnvSpec


def lead_rows(spec: EnvSpec) -> int:
    """How many screens from before a run of rows its first observation holds."""
    return spec.observation.shape[0] - 1 if spec.is_frame_stack else 0


def restack(screens: tf.Tensor, is_first: tf.Tensor, lead: int) -> tf.Tensor:
    """Turns [lead + T, B] screens and their flags into [T, B] stacks of lead + 1."""
    length, slots = is_first.shape
    # Row t's stack is screens t to t + lead, less those of an earlier episode.
    episode = tf.cumsum(tf.cast(is_first, tf.int32))
    times = np.arange(length - lead)[:, None] + np.arange(lead + 1)
    is_same_episode = tf.gather(episode, times) == episode[lead:, None]
    flat = tf.reshape(screens, [-1, *screens.shape[2:]])
    index = tf.where(is_same_episode, times[..., None] * slots + np.arange(slots), flat.shape[0])
    with_blank = tf.concat([flat, tf.zeros_like(flat[:1])], axis=0)
    return tf.gather(with_blank, tf.transpose(index, [0, 2, 1]))
