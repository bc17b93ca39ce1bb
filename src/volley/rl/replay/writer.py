"""An actor's end of the replay buffer. Windows refer to rows, so each row is stored only once."""

import collections
import math
from collections.abc import Sequence

import numpy as np
import tree

from volley.common.errors import RunError
from volley.envs.specs import Nest
from volley.envs.step import FLAGS, Step, TimeStep
from volley.rl.core.agent import Agent
from volley.rl.core.batch import Batch
from volley.rl.core.finite import fields_not_finite
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor
from volley.rl.replay.windows import MIN_PRIORITY, stored_columns
from volley.rl.tables.engine import NewWindows, TableClient
from volley.rl.tables.table_spec import TableSpec
from volley.rl.tables.unrolls import join, take


class WindowWriter:
    """Sends each round's rows to the table, with the windows that they complete."""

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
        length, stride = self._experience.length_steps, self._experience.stride_steps
        self._streams = [
            (own, shard.window_stream(table, len(own), length, stride))
            for index, shard in enumerate(shards)
            if len(own := np.flatnonzero(np.array(slots) % len(shards) == index))
        ]
        self._time = 0
        # The last round and the rows before it that its windows reach, without observations.
        self._recent: Step | None = None
        self._states: collections.deque[Nest] = collections.deque(
            maxlen=self._experience.rows - 1 + length
        )

    def write(self, timesteps: Sequence[TimeStep]) -> None:
        steps = join([self._with_one_screen(timestep.step) for timestep in timesteps], axis=0)
        _check_rows(steps)
        rows = stored_columns(steps, np.stack([getattr(steps, name) for name in FLAGS], axis=-1))
        self._remember(steps._replace(observation=()), [each.state for each in timesteps])
        last_rows, windows, priorities = self._completed_windows()
        for own, stream in self._streams:
            ends, slots = np.nonzero(priorities[:, own])
            chosen = ends * priorities.shape[1] + own[slots]
            new = NewWindows(
                slots, last_rows[ends], take(windows.state, chosen), priorities.ravel()[chosen]
            )
            stream.write(rows if len(self._streams) == 1 else take(rows, (slice(None), own)), new)

    def _with_one_screen(self, step: Step) -> Step:
        is_stack = self._spec.is_frame_stack
        return step._replace(observation=step.observation[:, -1]) if is_stack else step

    def _remember(self, steps: Step, states: Sequence[Nest]) -> None:
        if self._recent is None:  # no window starts in these rows
            self._recent = take(steps, np.zeros(self._experience.rows - 1, np.int64))
            self._states.extend([states[0]] * (self._experience.rows - 1))
        self._states.extend(states)
        joined = join([self._recent, steps], 0, np.concatenate)
        self._recent = take(joined, slice(-len(self._states), None))
        self._time += len(states)

    def _completed_windows(self) -> tuple[np.ndarray, Batch, np.ndarray]:
        """Gives the round's N rows that end a window, those windows, and [N, slots] priorities.

        The windows are [T, N x slots], and then padding. A priority of 0 marks one that is none.
        """
        experience = self._experience
        length, stride = experience.length_steps, experience.stride_steps
        starts = np.arange(self._time - length, self._time) - (experience.rows - 1)
        last_rows = np.flatnonzero((starts >= 0) & (starts % stride == 0))
        # A window that ends at row i of the round starts at row i of the recent ones.
        firsts = np.resize(last_rows, math.ceil(length / stride))  # `_priority` takes one shape
        steps = tree.map_structure(
            lambda rows: rows.reshape(
                experience.rows, len(firsts) * rows.shape[2], *rows.shape[3:]
            ),
            take(self._recent, firsts + np.arange(experience.rows)[:, None]),
        )
        windows = Batch(steps, join([self._states[first] for first in firsts], 0, np.concatenate))
        priorities = np.ones(steps.reward.shape[1])
        if experience.is_prioritized and len(last_rows):
            priorities = np.maximum(self._priority(windows).numpy(), MIN_PRIORITY)
            _check_finite(priorities, windows)
        priorities[(steps.is_last if experience.skips_last_rows else steps.is_filler)[0]] = 0
        return last_rows, windows, priorities.reshape(len(firsts), -1)[: len(last_rows)]


def _check_rows(steps: Step) -> None:
    """Once saved with the buffer, such a row would end every resume."""
    if fields := fields_not_finite({"observation": steps.observation, "reward": steps.reward}):
        raise RunError(
            f"the environment gave NaN or infinity in its {fields}, which a replay buffer refuses"
        )


def _check_finite(priority: np.ndarray, windows: Batch) -> None:
    if not np.isfinite(priority).all():
        fields = fields_not_finite(windows)
        raise RunError(
            f"a new window's priority is not finite, with such values in "
            f"{fields or 'none of its fields'}; the last good checkpoint stays"
        )
