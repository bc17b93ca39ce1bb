"""Tracks the episodes in a table's rows, which may be interleaved and span batches."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from volley.common.errors import InputError
from volley.envs.specs import ArraySpec
from volley.rl.core.variables import Arrays
from volley.rl.data import columns
from volley.rl.data.inputs import Part

_MAX_OPEN_BYTES = 2**30
_EPISODE_OVERHEAD_BYTES = 1000


@dataclasses.dataclass(eq=False)
class OpenEpisode:
    """What an episode's next row needs from those before it."""

    rows: int = 0
    screens: np.ndarray | None = None
    state: Arrays | None = None


RowsByEpisode = dict[OpenEpisode, list[int]]


class EpisodeTracker:
    def __init__(self, part: Part, id_column: str, is_recording: bool, episode_bytes: int) -> None:
        """A recording's `step` column shows where rows have been dropped or moved."""
        self._where, self._id_column, names = part.name, id_column, part.schema.names
        if id_column not in names and "is_first" not in names:
            raise InputError(
                f"{part.name} has no column {id_column!r} or 'is_first', and this policy must know "
                "where episodes begin. --episode_column names a column of ids"
            )
        self._markers = {n: ArraySpec((), bool) for n in ("is_first", "is_last") if n in names}
        if is_recording and "step" in names:
            self._markers["step"] = ArraySpec((), np.int64)
        columns.check_schema(part.schema, self._markers, part.name)
        if id_column in names:
            kind = columns.require(part.schema, id_column, part.name).type
            if pa.types.is_nested(kind):
                raise InputError(f"{part.name}, column {id_column!r}: {kind} is no id")
        self.columns = [*self._markers, id_column]  # to read, where they exist
        self._open: dict[Any, OpenEpisode] = {}
        self._max_open = _MAX_OPEN_BYTES // (episode_bytes + _EPISODE_OVERHEAD_BYTES)

    def assign(self, batch: pa.RecordBatch) -> tuple[RowsByEpisode, np.ndarray]:
        """Gives each episode's rows in the next batch, and whether each row begins an episode."""
        arrays = columns.to_arrays(batch, self._markers, self._where)
        markers = {name: array.tolist() for name, array in arrays.items()}
        firsts, lasts, steps = map(markers.get, ("is_first", "is_last", "step"))
        rows_by_episode: RowsByEpisode = {}
        is_first = np.zeros(batch.num_rows, bool)
        for row, key in enumerate(self._ids(batch)):
            if firsts[row] if firsts else key not in self._open:
                self._open[key], is_first[row] = OpenEpisode(), True
            if (episode := self._open.get(key)) is None:
                raise self._error("is_first", key, "does not begin with its first row")
            if steps and steps[row] != episode.rows:
                raise self._error("step", key, f"has step {steps[row]} where {episode.rows} is due")
            episode.rows += 1
            rows_by_episode.setdefault(episode, []).append(row)
            if lasts and lasts[row]:
                del self._open[key]
        if len(self._open) > self._max_open:
            raise InputError(
                f"{self._where} has more than {self._max_open:,} episodes open at once. "
                "Mark the end of each in a column 'is_last'"
            )
        return rows_by_episode, is_first

    def _ids(self, batch: pa.RecordBatch) -> list[Any]:
        if self._id_column not in batch.schema.names:
            return [None] * batch.num_rows
        ids = batch.column(self._id_column).to_pylist()
        if any(key is None or key != key for key in ids):
            raise InputError(f"{self._where}, column {self._id_column!r}: a row has no id")
        return ids

    def _error(self, column: str, key: Any, cause: str) -> InputError:
        episode = "an episode" if key is None else f"episode {key!r}"
        return InputError(
            f"{self._where}, column {column!r}: {episode} {cause}. This policy's predictions "
            "depend on all the rows before"
        )


def stack_frames(screens: np.ndarray, rows_by_episode: RowsByEpisode, depth: int) -> np.ndarray:
    """Gives each row its episode's newest screens, with zeros for the time before it began."""
    # Arrow's memory is pooled, and aligned so that TensorFlow need not copy it.
    memory = np.frombuffer(pa.allocate_buffer(depth * screens.nbytes), screens.dtype)
    stacks = memory.reshape(len(screens), depth, *screens.shape[1:])
    for episode, rows in rows_by_episode.items():
        if episode.screens is None:
            episode.screens = np.zeros_like(stacks[0, 1:])
        is_contiguous = rows[-1] - rows[0] < len(rows)  # a slice saves a copy
        index = slice(rows[0], rows[-1] + 1) if is_contiguous else rows
        history = np.concatenate([episode.screens, screens[index]])
        stacks[index] = np.moveaxis(sliding_window_view(history, depth, axis=0), -1, 1)
        episode.screens = history[len(rows) :].copy()
    return stacks
