"""Windows as table items: their signature, and unpacking a sample of them for the loss."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec
from volley.envs.step import FLAGS, Step
from volley.rl.core.agent import Agent, step_spec
from volley.rl.core.batch import Batch
from volley.rl.core.frame_stacks import restack
from volley.rl.tables.table_spec import TableSpec
from volley.rl.tables.unrolls import lead_rows, packed_spec

MIN_PRIORITY = 1e-6  # a window of priority 0 would never be sampled again


def stored_columns(step: Step, flags: Any) -> Any:
    """In Reverb each column costs every window some 400 bytes, so the four flags share one."""
    others = {name: field for name, field in step._asdict().items() if name not in FLAGS}
    return others | {"flags": flags}


def window_table(agent: Agent, shards: int = 1) -> TableSpec:
    """Saved replay buffers have this signature, so it must not change."""
    experience, spec = agent.config.experience, agent.spec
    step, state = step_spec(agent)
    flags = ArraySpec((lead_rows(spec) + experience.rows, len(FLAGS)), bool)
    return TableSpec(
        "replay",
        Batch(stored_columns(packed_spec(step, experience.rows, spec), flags), state),
        max_items=math.ceil(experience.capacity_windows / shards),
        sampler="prioritized" if experience.is_prioritized else "uniform",
        priority_exponent=experience.priority_exponent,
    )


def unpack_windows(sampled: Batch, spec: EnvSpec) -> Batch:
    """Makes [B, T, ...] windows time-major, and rebuilds their frame stacks."""
    stored: Any = sampled.steps
    fields = tree.map_structure(_time_major, stored)
    flags, lead = fields.pop("flags"), lead_rows(spec)
    if spec.is_frame_stack:
        is_first = flags[..., FLAGS.index("is_first")]
        fields["observation"] = restack(stored["observation"], is_first, lead, time_axis=1)
    fields.update(zip(FLAGS, tf.unstack(flags[lead:], axis=-1), strict=True))
    return sampled._replace(steps=Step(**fields))


def _time_major(rows: tf.Tensor) -> tf.Tensor:
    # A gather copies whole screens, where a transpose would move each pixel alone.
    windows, length, *shape = rows.shape
    return tf.gather(
        tf.reshape(rows, [-1, *shape]), np.arange(windows * length).reshape(-1, length).T
    )
