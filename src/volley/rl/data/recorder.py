"""Sorts the time steps of a batch of environments into whole episodes, and writes them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from volley.envs import specs
from volley.envs.games import Game, games_owed
from volley.envs.step import TimeStep
from volley.rl.data import columns
from volley.rl.data.outputs import BATCH_BYTES, Write
from volley.rl.data.schema import Header

_MAX_PIECE_ROWS = 256


def record_games(
    timesteps: Iterator[TimeStep], slots: int, episodes: int, header: Header, write: Write
) -> Iterator[Game]:
    """Writes and yields each game as it ends. They are the games that an evaluation would count."""
    schema, owed = header.schema(), games_owed(slots, episodes)
    unnumbered = schema.remove(schema.get_field_index("episode"))
    row_bytes = columns.row_bytes(header.column_specs)
    piece_rows = min(max(BATCH_BYTES // 4 // row_bytes, 1), _MAX_PIECE_ROWS)
    playing = [_OpenEpisode(unnumbered, piece_rows) for _ in range(slots)]
    while owed.any():
        timestep = next(timesteps)
        arrays = _columns(timestep, header.spec.is_frame_stack)
        for slot in np.flatnonzero(owed):
            playing[slot].add([arrays[name][slot].copy() for name in unnumbered.names])
            if timestep.step.is_last[slot]:
                for piece in playing[slot].take():
                    numbers = pa.array(np.full(piece.num_rows, episodes - owed.sum(), np.int64))
                    write(pa.record_batch([numbers, *piece.columns], schema=schema))
                owed[slot] -= 1
                frames = int(timestep.episode_steps[slot]) * header.spec.frames_per_step
                is_truncated = not timestep.step.is_terminal[slot]
                yield Game(float(timestep.episode_return[slot]), frames, is_truncated)


def _columns(timestep: TimeStep, is_frame_stack: bool) -> dict[str, np.ndarray]:
    step = timestep.step
    if is_frame_stack:
        step = step._replace(observation=step.observation[:, -1])
    return specs.by_path(step) | {
        "step": timestep.episode_steps,
        "actor": np.arange(len(step.reward), dtype=np.int64),
        "episode_return": timestep.episode_return,
    }


class _OpenEpisode:
    """The rows so far, compressed: sixteen long games of raw screens would take gigabytes."""

    def __init__(self, schema: pa.Schema, piece_rows: int) -> None:
        self._schema, self._piece_rows = schema, piece_rows
        self._rows: list[list[np.ndarray]] = []
        self._pieces: list[tuple[bytes, int]] = []

    def add(self, row: list[np.ndarray]) -> None:
        if len(self._rows) == self._piece_rows:
            raw = self._take_rows().serialize()
            self._pieces.append((pa.compress(raw, "zstd", asbytes=True), raw.size))
        self._rows.append(row)

    def take(self) -> Iterator[pa.RecordBatch]:
        pieces, self._pieces = self._pieces, []
        for piece, size in pieces:
            yield pa.ipc.read_record_batch(pa.decompress(piece, size, "zstd"), self._schema)
        yield self._take_rows()

    def _take_rows(self) -> pa.RecordBatch:
        arrays = map(np.array, zip(*self._rows, strict=True))
        self._rows = []
        return columns.to_batch(dict(zip(self._schema.names, arrays, strict=True)), self._schema)
