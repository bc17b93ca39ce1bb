"""An actor's end of the replay buffer. Windows refer to rows, so each row is stored only once."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tree

from volley.common.errors import RunError
from volley.envs.step import FLAGS, TimeStep
from volley.rl.core.agent import Agent
from volley.rl.core.batch import Batch
from volley.rl.core.finite import fields_not_finite
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor
from volley.rl.replay.windows import LEAST_PRIORITY, stored_columns
from volley.rl.tables.client import TableClient
from volley.rl.tables.table_spec import TableSpec
from volley.rl.tables.unrolls import join, lead_rows

# Rows are compressed in chunks, and a sample unpacks every chunk that it touches.
CHUNK_ROWS = 8


class WindowWriter:
    """Streams rows to the table, with an item for each window that they complete."""

    def __init__(
        self,
        agent: Agent,
        table: TableSpec,
        shards: Sequence[TableClient],
        slots: Sequence[int],
        monitor: Monitor,
    ) -> None:
        self._spec, self._experience = agent.spec, agent.config.experience
        self._priority = Traced(agent.priority, monitor)
        self._recent: collections.deque[Batch] = collections.deque(maxlen=self._experience.rows)
        self._time = 0
        # How many rows of each column a window takes. A state's is that of its first row alone.
        self._spans = [spec.shape[0] for spec in tree.flatten(table.signature.steps)]
        self._state_columns = len(tree.flatten(table.signature.state))
        self._cells: list[collections.deque[Sequence[Any]]] = [
            collections.deque(maxlen=max(self._spans)) for _ in slots
        ]
        length = self._experience.length_steps
        # Reverb takes an item's cells in one chunk for neighbours, so slots must not share a chunk.
        short = _largest_divisor(length, max(CHUNK_ROWS, self._experience.stride_steps))
        long = 2 * short if length % (2 * short) == 0 else short  # for columns of a few bytes
        columns = tree.flatten_with_path(table.signature.steps)
        chunk_rows = [short if path[0] == "observation" else long for path, _ in columns]
        self._filler_rows = math.ceil(lead_rows(self._spec) / long) * long
        shard_by_slot = [shards[slot % len(shards)] for slot in slots]
        streams = {
            shard: shard.stream(
                table,
                chunk_cells=[*chunk_rows, *[None] * self._state_columns],
                live_cells=count * (max(self._spans) + 2 * length + self._filler_rows),
            )
            for shard, count in collections.Counter(shard_by_slot).items()
        }
        self._streams = [streams[shard] for shard in shard_by_slot]

    def write(self, timesteps: Sequence[TimeStep]) -> None:
        """Takes one round. Each slot's rows are sent together, so that they share chunks."""
        rows = [self._row(timestep, self._time + index) for index, timestep in enumerate(timesteps)]
        priorities = [self._priorities(timestep) for timestep in timesteps]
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

    def _row(self, timestep: TimeStep, time: int) -> list[np.ndarray | None]:
        step = timestep.step
        if self._spec.is_frame_stack:
            step = step._replace(observation=step.observation[:, -1])
        row = stored_columns(step, np.stack([getattr(step, name) for name in FLAGS], axis=-1))
        starts_window = time % self._experience.stride_steps == 0
        state = [np.asarray(x) if starts_window else None for x in tree.flatten(timestep.state)]
        return [*tree.flatten(row), *state]

    def _priorities(self, timestep: TimeStep) -> list[float]:
        """Gives each slot's priority for the window that this row completes, or 0 for none."""
        experience, slots = self._experience, len(self._cells)
        self._recent.append(Batch(timestep.step._replace(observation=()), timestep.state))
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
