"""Estimates the memory that a replay buffer will take."""

import itertools
import math
import zlib

import numpy as np
import tree

from volley.envs.base import BatchedEnv
from volley.envs.games import random_play
from volley.rl.core.agent import Agent
from volley.rl.replay.windows import window_table
from volley.rl.replay.writer import CHUNK_ROWS

_SAMPLED_STEPS = 8 * CHUNK_ROWS

# Fitted to what benchmarks/replay.py measures on Pong.
_ITEM_COLUMN_BYTES = 430
_CHUNK_BYTES = 400
_SNAPPY_OVER_ZLIB = 3.0


def bytes_per_step(agent: Agent, envs: BatchedEnv) -> float:
    """Plays one environment at random, to see how well its observations compress."""
    experience = agent.config.experience
    timesteps = itertools.islice(random_play(envs, 0), _SAMPLED_STEPS)
    observations = [each.step.observation for each in timesteps]
    observed_bytes = 0.0
    for column in zip(*map(tree.flatten, observations), strict=True):
        rows = np.concatenate(column)
        rows = rows[:, -1] if agent.spec.is_frame_stack else rows
        chunks = np.array_split(rows, len(rows) // CHUNK_ROWS)
        packed = sum(len(zlib.compress(chunk.tobytes(), 1)) for chunk in chunks)
        observed_bytes += min(packed * _SNAPPY_OVER_ZLIB, rows.nbytes) / len(rows)
    signature = window_table(agent).signature
    states = tree.flatten(signature.state)
    state_bytes = sum(math.prod(leaf.shape) * leaf.dtype.itemsize + _CHUNK_BYTES for leaf in states)
    columns = len(tree.flatten(signature.steps))
    item_bytes = columns * _ITEM_COLUMN_BYTES * max(experience.rows / (2 * CHUNK_ROWS), 1)
    per_window = (item_bytes + state_bytes) / experience.stride_steps
    return observed_bytes + columns * _CHUNK_BYTES / CHUNK_ROWS + per_window
