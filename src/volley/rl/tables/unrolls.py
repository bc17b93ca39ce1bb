"""Unrolls as table items. Each screen is stored once, and the learner rebuilds the frame stacks."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from volley.envs import specs
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec, Nest
from volley.envs.statistics import Statistics
from volley.envs.step import BARE_STEP_SPEC, Step, TimeStep
from volley.rl.core.agent import Agent, step_spec
from volley.rl.core.batch import Batch
from volley.rl.core.experience import Windows
from volley.rl.core.frame_stacks import restack
from volley.rl.tables.table_spec import TableSpec

_TIMED = ("steps", "episode_return", "episode_steps")


class Origin(NamedTuple):
    generation: Any
    round: Any
    slot: Any
    actor: Any
    weights_version: Any


class Unroll(NamedTuple):
    """One slot's rows. The last row comes again as the first of the slot's next unroll.

    A learner's batch of them is `time_major`. For an agent with a replay buffer, an unroll has
    `bare` steps and no state.
    """

    origin: Origin
    state: Nest
    steps: Step  # a frame stack's observation holds single screens here: see `unpack`
    episode_return: Any
    episode_steps: Any
    statistics: Statistics = ()  # of what the slot's wrappers normalised on the way
    episode_info: Any = ()  # JSON: the numbers of each episode that ended, by its last row


def unroll_table(agent: Agent, shards: int = 1) -> TableSpec:
    """Reverb saves this table with a replay buffer, so its signature must not change."""
    experience, spec = agent.config.experience, agent.spec
    step, state = (BARE_STEP_SPEC, ()) if isinstance(experience, Windows) else step_spec(agent)
    rows = experience.length_steps + 1
    signature = Unroll(
        origin=Origin(*[ArraySpec((), np.int64)] * len(Origin._fields)),
        state=state,
        steps=packed_spec(step, rows, spec),
        episode_return=ArraySpec((rows,), np.float64),
        episode_steps=ArraySpec((rows,), np.int64),
        statistics=specs.spec_of(spec.statistics),
        episode_info=ArraySpec((), object) if spec.has_episode_info else (),
    )
    capacity = max(experience.slots, experience.batch_unrolls) // shards
    return TableSpec("unrolls", signature, capacity, "fifo", blocks_when_full=True)


def packed_spec(step: Step, rows: int, spec: EnvSpec) -> Step:
    """Gives the spec of consecutive rows, with single screens in place of frame stacks."""
    steps = specs.with_leading(step, rows)
    if not (spec.is_frame_stack and step.observation):
        return steps
    shape = (lead_rows(spec) + rows, *step.observation.shape[1:])
    return steps._replace(observation=ArraySpec(shape, step.observation.dtype))


def with_newest_screen(timestep: TimeStep, spec: EnvSpec) -> TimeStep:
    """Keeps what is stored of any row but a round's first, so that the stack's memory is reused."""
    if not spec.is_frame_stack:
        return timestep
    return TimeStep(
        Step(timestep.step.observation[:, -1:].copy(), *timestep.step[1:]), *timestep[1:]
    )


def pack(
    timesteps: Sequence[TimeStep],
    origins: Sequence[Origin],
    spec: EnvSpec,
    statistics: Statistics = (),
) -> Unroll:
    """Makes [slots, ...] unrolls of consecutive time steps of a batch of environments."""
    first, *later = observations = [timestep.step.observation for timestep in timesteps]
    if spec.is_frame_stack and len(first):
        observation = np.concatenate([first, *[each[:, -1:] for each in later]], axis=1)
    else:
        observation = join(observations, axis=1)
    rows = [(step._replace(observation=()), score, count) for step, score, count, *_ in timesteps]
    steps, episode_return, episode_steps = join(rows, axis=1)
    return Unroll(
        Origin(*np.array(origins, np.int64).T),
        tree.map_structure(np.asarray, timesteps[0].state),
        steps._replace(observation=observation),
        episode_return,
        episode_steps,
        statistics,
        _encode_info(timesteps, len(origins)) if spec.has_episode_info else (),
    )


def _encode_info(timesteps: Sequence[TimeStep], slots: int) -> np.ndarray:
    by_slot: dict[int, dict[int, Any]] = {}
    for row, timestep in enumerate(timesteps):
        for slot, info in dict(timestep.episode_info).items():
            by_slot.setdefault(slot, {})[row] = info
    texts = [
        json.dumps(by_slot[slot]).encode() if slot in by_slot else b"" for slot in range(slots)
    ]
    return np.array(texts, object)


def bare(step: Step) -> Step:
    """Keeps only the reward and the flags, which is all that a run's counters need."""
    return step._replace(observation=(), action=(), extras=(), action_mask=())


def time_major(unrolls: Unroll) -> Unroll:
    """Turns [B, T, ...] rows into [T, B, ...], without a copy."""
    timed = {name: getattr(unrolls, name) for name in _TIMED}
    return unrolls._replace(**tree.map_structure(lambda rows: rows.swapaxes(0, 1), timed))


def concatenate(batches: Sequence[Unroll]) -> Unroll:
    """Makes one time-major batch of several."""
    axes = [int(name in _TIMED) for name in Unroll._fields]
    return Unroll(
        *(join(parts, axis, np.concatenate) for axis, *parts in zip(axes, *batches, strict=True))
    )


def unpack(packed: Batch, spec: EnvSpec) -> Batch:
    """Rebuilds the frame stacks of time-major unrolls, on whichever device runs it."""
    if not spec.is_frame_stack:
        return packed
    is_first, lead = packed.steps.is_first, lead_rows(spec)
    # The first stack is stored as it was seen, with its blanks.
    is_first = tf.pad(is_first[1:], [[lead + 1, 0], [0, 0]])
    return packed.with_observation(restack(packed.steps.observation, is_first, lead))


def join(nests: Sequence[Nest], axis: int, combine: Callable[..., np.ndarray] = np.stack) -> Nest:
    """Combines the leaves of like nests, by default along a new axis."""
    columns = zip(*map(tree.flatten, nests), strict=True)
    return tree.unflatten_as(nests[0], [combine(column, axis) for column in columns])


def take(nest: Nest, index: Any) -> Nest:
    return tree.unflatten_as(nest, [leaf[index] for leaf in tree.flatten(nest)])


def lead_rows(spec: EnvSpec) -> int:
    """How many screens from before a run of rows its first observation holds."""
    return spec.observation.shape[0] - 1 if spec.is_frame_stack else 0
