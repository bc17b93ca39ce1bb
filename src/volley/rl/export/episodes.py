"""Follows the episodes in a table's rows, which may take turns and span batches."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from volley.common.errors import InputError
from volley.envs.specs import ArraySpec
from volley.rl.core.variables import Arrays
from volley.rl.data import columns

_MOST_OPEN_BYTES = 2**30
_EPISODE_OVERHEAD_BYTES = 1000
_FLAG, _COUNT = ArraySpec((), bool), ArraySpec((), np.int64)


@dataclasses.dataclass(eq=False)
class Episode:
    """What an episode's next row needs from those before it."""

    rows: int = 0
    screens: np.ndarray | None = None
    state: Arrays | None = None


class Stretches(NamedTuple):
    rows_of: dict[Episode, list[int]]
    is_first: np.ndarray


class Tracker:
    def __init__(
        self, schema: pa.Schema, where: str, id_column: str, is_recording: bool, episode_bytes: int
    ) -> None:
        """A recording's `step` column shows where rows have been dropped or moved."""
        self._where, self._id_column = where, id_column
        self._marks = {
            name: spec
            for name, spec in {"is_first": _FLAG, "is_last": _FLAG, "step": _COUNT}.items()
            if name in schema.names and (name != "step" or is_recording)
        }
        self._has_ids = id_column in schema.names
        if not self._has_ids and "is_first" not in self._marks:
            raise InputError(
                f"{where} has no column {id_column!r} or 'is_first', and this policy must know "
                "where episodes begin. --episode_column names a column of ids"
            )
        columns.check_schema(schema, self._marks, where)
        self.columns = list(self._marks)
        if self._has_ids:
            columns.require(schema, id_column, where)
            if pa.types.is_nested(kind := schema.field(id_column).type):
                raise InputError(f"{where}, column {id_column!r}: {kind} is no id")
            self.columns.append(id_column)
        self._open: dict[Any, Episode] = {}
        self._most_open = _MOST_OPEN_BYTES // (episode_bytes + _EPISODE_OVERHEAD_BYTES)

    def follow(self, batch: pa.RecordBatch) -> Stretches:
        marks = {
            name: columns.to_array(batch, name, spec, self._where).tolist()
            for name, spec in self._marks.items()
        }
        firsts, lasts, steps = map(marks.get, ("is_first", "is_last", "step"))
        found = Stretches({}, np.zeros(batch.num_rows, bool))
        for row, key in enumerate(self._ids(batch)):
            if firsts[row] if firsts else key not in self._open:
                self._open[key], found.is_first[row] = Episode(), True
            if (episode := self._open.get(key)) is None:
                raise self._broken("is_first", key, "does not begin with its first row")
            if steps and steps[row] != episode.rows:
                raise self._broken(
                    "step", key, f"has step {steps[row]} where {episode.rows} is due"
                )
            episode.rows += 1
            found.rows_of.setdefault(episode, []).append(row)
            if lasts and lasts[row]:
                del self._open[key]
        if len(self._open) > self._most_open:
            raise InputError(
                f"{self._where} has more than {self._most_open:,} episodes open at once. "
                "Mark the end of each in a column 'is_last'"
            )
        return found

    def _ids(self, batch: pa.RecordBatch) -> list[Any]:
        if not self._has_ids:
            return [None] * batch.num_rows
        ids = batch.column(self._id_column).to_pylist()
        if any(key is None or key != key for key in ids):
            raise InputError(f"{self._where}, column {self._id_column!r}: a row has no id")
        return ids

    def _broken(self, column: str, key: Any, cause: str) -> InputError:
        episode = "an episode" if key is None else f"episode {key!r}"
        return InputError(
            f"{self._where}, column {column!r}: {episode} {cause}. This policy's answers depend "
            "on all the rows before"
        )


def stack_screens(screens: np.ndarray, stretches: Stretches, depth: int) -> np.ndarray:
    """Gives each row its episode's newest screens, with zeros for the time before it began."""
    # Arrow's memory is pooled, and aligned so that TensorFlow need not copy it.
    memory = np.frombuffer(pa.allocate_buffer(depth * screens.nbytes), screens.dtype)
    stacks = memory.reshape(len(screens), depth, *screens.shape[1:])
    for episode, rows in stretches.rows_of.items():
        if episode.screens is None:
            episode.screens = np.zeros_like(stacks[0, 1:])
        is_unbroken = rows[-1] - rows[0] < len(rows)  # a slice saves a copy
        where = slice(rows[0], rows[-1] + 1) if is_unbroken else rows
        line = np.concatenate([episode.screens, screens[where]])
        stacks[where] = np.moveaxis(sliding_window_view(line, depth, axis=0), -1, 1)
        episode.screens = line[len(rows) :].copy()
    return stacks
