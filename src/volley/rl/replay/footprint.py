"""Estimates the memory that a replay buffer will take."""

import itertools
import math
import zlib

import numpy as np
import tree

from volley.envs.base import BatchedEnv
from volley.envs.games import random_play
from volley.rl.core.agent import Agent
from volley.rl.distributed.endpoint import Engine
from volley.rl.replay.windows import window_table
from volley.rl.tables.packing import WindowPacker, row_spec
from volley.rl.tables.reverb import CHUNK_ROWS

_SAMPLED_STEPS = 8 * CHUNK_ROWS

_CELL_BYTES = 56  # of a `bytes` object beside its content, with the allocator's share
_REFERENCE_BYTES = 8
_PRIORITY_BYTES = 16  # with its weight in the sum tree

# Fitted to what Reverb takes on Pong.
_ITEM_COLUMN_BYTES = 430
_CHUNK_BYTES = 400
_SNAPPY_OVER_ZLIB = 3.0


def bytes_per_step(agent: Agent, envs: BatchedEnv, engine: Engine) -> float:
    """Plays one environment at random, to see how well its observations compress."""
    timesteps = itertools.islice(random_play(envs, 0), _SAMPLED_STEPS)
    observations = [each.step.observation for each in timesteps]
    columns = [np.concatenate(each) for each in zip(*map(tree.flatten, observations), strict=True)]
    columns = [rows[:, -1] if agent.spec.is_frame_stack else rows for rows in columns]
    return (_native_bytes if engine == "native" else _reverb_bytes)(agent, columns)


def _native_bytes(agent: Agent, observed: list[np.ndarray]) -> float:
    signature = window_table(agent).signature
    packer, row = WindowPacker(signature), row_spec(signature)
    rows = tree.map_structure(lambda spec: np.zeros((_SAMPLED_STEPS, *spec.shape), spec.dtype), row)
    packed = packer.rows.pack(tree.flatten(rows | {"observation": observed}), _SAMPLED_STEPS)
    state_bytes = packer.states.unpacked_bytes and packer.states.unpacked_bytes + _CELL_BYTES
    window_bytes = (packer.span + 1) * _REFERENCE_BYTES + _PRIORITY_BYTES + state_bytes
    row_bytes = sum(map(len, packed)) / _SAMPLED_STEPS + _CELL_BYTES
    return row_bytes + window_bytes / agent.config.experience.stride_steps


def _reverb_bytes(agent: Agent, observed: list[np.ndarray]) -> float:
    experience, observed_bytes = agent.config.experience, 0.0
    for rows in observed:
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
