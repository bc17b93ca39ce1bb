"""Sorts the time steps of a batch of environments into whole episodes, and writes them."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from volley.envs.games import Game, games_owed
from volley.envs.step import FLAGS, TimeStep
from volley.rl.data import columns
from volley.rl.data.outputs import Write
from volley.rl.data.schema import Header

_BATCH_BYTES = 8 * 2**20  # before compression
_MOST_PIECE_ROWS = 256


class Recorder:
    """An episode's rows lie together, and episodes in the order in which they ended."""

    def __init__(self, header: Header, write: Write, is_live: bool) -> None:
        """If `is_live`, each episode is written as it ends. Otherwise batches are filled first."""
        self._header, self._write, self._is_live = header, write, is_live
        self._schema = header.schema()
        self._unnumbered = self._schema.remove(self._schema.get_field_index("episode"))
        row_bytes = sum(math.prod(s.shape) * s.dtype.itemsize for s in header.column_specs.values())
        self._batch_rows = max(_BATCH_BYTES // row_bytes, 1)
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_rows = 0

    def record(self, timesteps: Iterator[TimeStep], slots: int, episodes: int) -> Iterator[Game]:
        """Yields each game as it ends. They are the games that an evaluation would count."""
        owed = games_owed(slots, episodes)
        piece_rows = min(max(self._batch_rows // 4, 1), _MOST_PIECE_ROWS)
        playing = [_OpenEpisode(self._unnumbered, piece_rows) for _ in range(slots)]
        while owed.any():
            timestep = next(timesteps)
            arrays = self._columns(timestep)
            for slot in np.flatnonzero(owed):
                playing[slot].add([arrays[name][slot].copy() for name in self._unnumbered.names])
                if timestep.step.is_last[slot]:
                    self._add_episode(playing[slot].take(), number=episodes - owed.sum())
                    owed[slot] -= 1
                    frames = int(timestep.episode_steps[slot]) * self._header.spec.frames_per_step
                    is_truncated = not timestep.step.is_terminal[slot]
                    yield Game(float(timestep.episode_return[slot]), frames, is_truncated)
        self._flush()

    def _columns(self, timestep: TimeStep) -> dict[str, np.ndarray]:
        step = timestep.step
        is_stack = self._header.spec.is_frame_stack
        return {
            "step": timestep.episode_steps,
            "actor": np.arange(len(step.reward), dtype=np.int64),
            **columns.named(
                "observation", step.observation[:, -1] if is_stack else step.observation
            ),
            **columns.named("action", step.action),
            "reward": step.reward,
            "episode_return": timestep.episode_return,
            **{name: getattr(step, name) for name in FLAGS},
            **columns.named("extras", step.extras),
        }

    def _add_episode(self, pieces: Iterator[pa.RecordBatch], number: int) -> None:
        for piece in pieces:
            numbers = pa.array(np.full(piece.num_rows, number, np.int64))
            self._waiting.append(pa.record_batch([numbers, *piece.columns], schema=self._schema))
            self._waiting_rows += piece.num_rows
            # A piece's own overhead would dwarf the rows of very short episodes.
            if self._waiting_rows >= self._batch_rows or len(self._waiting) >= 2000:
                self._flush()
        if self._is_live:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            (batch,) = pa.Table.from_batches(self._waiting).combine_chunks().to_batches()
            self._write(batch)
        self._waiting, self._waiting_rows = [], 0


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
