"""Windows as table items. They refer to rows, so each row is stored once however they overlap."""

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from volley.common.errors import RunError
from volley.envs import specs
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec, Nest
from volley.rl.core.agent import Agent
from volley.rl.core.experience import Windows
from volley.rl.core.finite import fields_not_finite
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor
from volley.rl.core.step import FLAGS, Batch, Decision, Step
from volley.rl.tables.client import TableClient
from volley.rl.tables.screens import lead_rows, restack
from volley.rl.tables.table_spec import TableSpec
from volley.rl.tables.unrolls import join

LEAST_PRIORITY = 1e-6  # a window of priority 0 would never be sampled again
# Rows are compressed in chunks, and a sample unpacks every chunk that it touches.
CHUNK_ROWS = 8


class Rows(NamedTuple):
    """Steps as stored. Each column costs every window some 400 bytes, so the flags share one."""

    observation: Nest
    action: Nest
    reward: Any
    flags: Any
    extras: Nest


def window_table(
    experience: Windows, spec: EnvSpec, step: Step, state: Nest, shards: int
) -> TableSpec:
    steps = specs.with_leading(step, experience.rows)
    observation, rows = steps.observation, lead_rows(spec) + experience.rows
    if spec.is_frame_stack:
        observation = ArraySpec((rows, *step.observation.shape[1:]), step.observation.dtype)
    flags = ArraySpec((rows, len(FLAGS)), bool)
    stored: Nest = Rows(observation, steps.action, steps.reward, flags, steps.extras)
    return TableSpec(
        "replay",
        Batch(stored, state),
        max_items=math.ceil(experience.capacity_windows / shards),
        sampler="prioritized" if experience.is_prioritized else "uniform",
        priority_exponent=experience.priority_exponent,
    )


def unpack_windows(sampled: Batch, spec: EnvSpec) -> Batch:
    """Makes [B, T, ...] windows time-major, and rebuilds their frame stacks."""
    observation, action, reward, flags, extras = tree.map_structure(_time_major, sampled.steps)
    lead = lead_rows(spec)
    if spec.is_frame_stack:
        observation = restack(observation, flags[..., FLAGS.index("is_first")], lead)
    named = dict(zip(FLAGS, tf.unstack(flags[lead:], axis=-1), strict=True))
    return sampled._replace(steps=Step(observation, action, reward, extras=extras, **named))


def _time_major(rows: tf.Tensor) -> tf.Tensor:
    # A gather copies whole screens, where a transpose would move each pixel alone.
    windows, length, *shape = rows.shape
    return tf.gather(
        tf.reshape(rows, [-1, *shape]), np.arange(windows * length).reshape(-1, length).T
    )


class WindowWriter:
    """Streams an actor's rows to the replay, with an item for each window that they complete."""

    def __init__(
        self,
        agent: Agent,
        table: TableSpec,
        shards: Sequence[TableClient],
        monitor: Monitor,
    ) -> None:
        """`shards` has the one that each slot writes to."""
        self._spec, self._experience = agent.spec, agent.config.experience
        self._priority = Traced(agent.priority, monitor)
        self._recent: collections.deque[Batch] = collections.deque(maxlen=self._experience.rows)
        self._time = 0
        # How many rows of each column a window takes. A state's is that of its first row alone.
        self._spans = [spec.shape[0] for spec in tree.flatten(table.signature.steps)]
        self._state_columns = len(tree.flatten(table.signature.state))
        self._cells: list[collections.deque[Sequence[Any]]] = [
            collections.deque(maxlen=max(self._spans)) for _ in shards
        ]
        length = self._experience.length_steps
        # Reverb takes an item's cells in one chunk for neighbours, so slots must not share a chunk.
        short = _largest_divisor(length, max(CHUNK_ROWS, self._experience.stride_steps))
        long = 2 * short if length % (2 * short) == 0 else short  # for columns of a few bytes
        chunk_rows = [long] * len(self._spans)
        observed = len(tree.flatten(self._spec.observation))
        chunk_rows[:observed] = [short] * observed
        self._filler_rows = math.ceil(lead_rows(self._spec) / long) * long
        streams = {
            shard: shard.stream(
                table,
                chunk_cells=[*chunk_rows, *[None] * self._state_columns],
                live_cells=slots * (max(self._spans) + 2 * length + self._filler_rows),
            )
            for shard, slots in collections.Counter(shards).items()
        }
        self._streams = [streams[shard] for shard in shards]

    def write(self, decisions: Sequence[Decision]) -> None:
        """Takes one round. Each slot's rows are sent together, so that they share chunks."""
        rows = [self._row(decision, self._time + index) for index, decision in enumerate(decisions)]
        priorities = [self._enter(decision) for decision in decisions]
        for slot, cells in enumerate(self._cells):
            # The first row also stands in for the screens before it, which `restack` blanks.
            for _ in range(0 if cells else self._filler_rows):
                cells.append(self._append(rows[0], slot))
            for row, by_slot in zip(rows, priorities, strict=True):
                cells.append(self._append(row, slot))
                if by_slot[slot]:
                    self._streams[slot].insert(self._window(cells), by_slot[slot])

    def _append(self, row: Sequence[np.ndarray | None], slot: int) -> Sequence[Any]:
        cells = [None if column is None else column[slot] for column in row]
        return self._streams[slot].append(cells)

    def _row(self, decision: Decision, time: int) -> list[np.ndarray | None]:
        step = decision.step
        observation = step.observation[:, -1] if self._spec.is_frame_stack else step.observation
        flags = np.stack([getattr(step, name) for name in FLAGS], axis=-1)
        row = Rows(observation, step.action, step.reward, flags, step.extras)
        starts_window = time % self._experience.stride_steps == 0
        state = [np.asarray(x) if starts_window else None for x in tree.flatten(decision.state)]
        return [*tree.flatten(row), *state]

    def _enter(self, decision: Decision) -> list[float]:
        """Gives each slot's priority for the window that this move completes, or 0 for none."""
        experience, slots = self._experience, len(self._cells)
        self._recent.append(Batch(decision.step._replace(observation=()), decision.state))
        self._time += 1
        start = self._time - experience.rows
        if start < 0 or start % experience.stride_steps:
            return [0.0] * slots
        priority = np.ones(slots)
        if experience.is_prioritized:
            windows = Batch(join([row.steps for row in self._recent], 0), self._recent[0].state)
            priority = np.maximum(self._priority(windows).numpy(), LEAST_PRIORITY)
            _check_finite(priority, windows)
        first_row = self._recent[0].steps
        priority[first_row.is_last if experience.skips_last_rows else first_row.is_filler] = 0
        return priority.tolist()

    def _window(self, cells: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
        columns = list(zip(*cells, strict=True))
        steps = [column[-span:] for column, span in zip(columns, self._spans, strict=False)]
        return steps + [[column[-self._experience.rows]] for column in columns[len(steps) :]]


def _largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, most + 1) if number % divisor == 0)


def _check_finite(priority: np.ndarray, windows: Batch) -> None:
    if not np.isfinite(priority).all():
        fields = fields_not_finite(windows)
        raise RunError(
            f"a new window's priority is not finite, with such values in "
            f"{fields or 'none of its fields'}; the last good checkpoint stays"
        )
