"""Unrolls as table items: their signature, and packing them with every screen stored once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from volley.envs import specs
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec, Nest
from volley.envs.statistics import Statistics
from volley.rl.core.experience import Experience
from volley.rl.core.step import Batch, Decision, Step
from volley.rl.tables.screens import lead_rows, restack
from volley.rl.tables.table_spec import RateLimit, TableSpec

_TIMED = ("steps", "episode_return", "episode_steps")


class Origin(NamedTuple):
    generation: Any
    round: Any
    slot: Any
    actor: Any
    weights_version: Any


class Unroll(NamedTuple):
    """One slot's rows. The last row comes again as the first of the slot's next unroll.

    Several side by side (see `stack`) have a batch axis, after time where there is time.
    """

    origin: Origin
    state: Nest
    steps: Step  # a frame stack's observation holds single screens here: see `unpack`
    episode_return: Any
    episode_steps: Any
    statistics: Statistics = ()  # of what the slot's wrappers normalised on the way


def unroll_table(
    experience: Experience, spec: EnvSpec, step: Step, state: Nest, shards: int
) -> TableSpec:
    rows = experience.length_steps + 1
    steps = specs.with_leading(step, rows)
    if spec.is_frame_stack and step.observation:
        screens = (rows + lead_rows(spec), *step.observation.shape[1:])
        steps = steps._replace(observation=ArraySpec(screens, step.observation.dtype))
    signature = Unroll(
        origin=Origin(*[ArraySpec((), np.int64)] * len(Origin._fields)),
        state=state,
        steps=steps,
        episode_return=ArraySpec((rows,), np.float64),
        episode_steps=ArraySpec((rows,), np.int64),
        statistics=specs.spec_of(spec.statistics),
    )
    capacity = max(experience.slots, experience.batch_unrolls) // shards
    return TableSpec(
        "unrolls",
        signature,
        max_items=capacity,
        sampler="fifo",
        rate_limit=RateLimit.queue(capacity),
        max_times_sampled=1,
    )


def pack(
    decisions: Sequence[Decision],
    origins: Sequence[Origin],
    spec: EnvSpec,
    statistics: Statistics = (),
) -> list[Unroll]:
    """Cuts a batch of environments' consecutive moves into one unroll for each slot."""
    observations = [decision.step.observation for decision in decisions]
    if spec.is_frame_stack:
        first, *later = observations
        observation = np.concatenate([first, *[each[:, -1:] for each in later]], axis=1)
    else:
        observation = join(observations, axis=1)
    steps = join([decision.step._replace(observation=()) for decision in decisions], axis=1)
    state = tree.map_structure(np.asarray, decisions[0].state)
    return _by_slot(decisions, origins, state, steps._replace(observation=observation), statistics)


def pack_bare(
    decisions: Sequence[Decision], origins: Sequence[Origin], statistics: Statistics = ()
) -> list[Unroll]:
    """Like `pack`, with only what the records need."""
    steps = join([bare(decision.step) for decision in decisions], axis=1)
    return _by_slot(decisions, origins, (), steps, statistics)


def bare(step: Step) -> Step:
    return step._replace(observation=(), action=(), extras=())


def _by_slot(
    decisions: Sequence[Decision],
    origins: Sequence[Origin],
    state: Nest,
    steps: Step,
    statistics: Statistics,
) -> list[Unroll]:
    returns, lengths = join(
        [(decision.episode_return, decision.episode_steps) for decision in decisions], axis=1
    )
    origin = Origin(*np.array(origins, np.int64).T)
    all_slots = Unroll(origin, state, steps, returns, lengths, statistics)
    leaves = tree.flatten(all_slots)
    return [
        tree.unflatten_as(all_slots, [leaf[slot, ...] for leaf in leaves])
        for slot in range(len(origins))
    ]


def stack(unrolls: Sequence[Unroll]) -> Unroll:
    """Puts unrolls side by side, time-major."""
    return _along_batch_axis(np.stack, unrolls)


def side_by_side(batches: Sequence[Unroll]) -> Unroll:
    """Makes one batch of several."""
    return _along_batch_axis(np.concatenate, batches)


def _along_batch_axis(combine: Callable[..., np.ndarray], unrolls: Sequence[Unroll]) -> Unroll:
    axes = [int(name in _TIMED) for name in Unroll._fields]
    return Unroll(
        *(join(parts, axis, combine) for axis, *parts in zip(axes, *unrolls, strict=True))
    )


def unpack(packed: Batch, spec: EnvSpec) -> Batch:
    """Rebuilds the frame stacks of stacked unrolls, on whichever device runs it."""
    if not spec.is_frame_stack:
        return packed
    is_first, lead = packed.steps.is_first, lead_rows(spec)
    # The first stack is stored as it was seen, with its blanks.
    is_first = tf.pad(is_first[1:], [[lead + 1, 0], [0, 0]])
    observation = restack(packed.steps.observation, is_first, lead)
    return packed._replace(steps=packed.steps._replace(observation=observation))


def join(nests: Sequence[Nest], axis: int, combine: Callable[..., np.ndarray] = np.stack) -> Nest:
    """Combines the leaves of like nests, by default along a new axis."""
    columns = zip(*map(tree.flatten, nests), strict=True)
    return tree.unflatten_as(nests[0], [combine(column, axis) for column in columns])
