"""Writers to a Reverb table: cells go out column by column, and items refer to them."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import reverb
import tree

from volley.common import private_apis
from volley.rl.tables.engine import NewWindows, WindowStream
from volley.rl.tables.packing import PackedWindows, WindowPacker
from volley.rl.tables.reverb import CHUNK_ROWS
from volley.rl.tables.table_spec import TableSpec

_FLUSH_POLL_MS = 300  # a blocked call runs no signal handler, so none blocks for longer


class CellWriter:
    """Columns are the leaves of the table's signature, in the order of `tree.flatten`."""

    def __init__(
        self,
        client: reverb.Client,
        table_name: str,
        paths: Sequence[str],
        chunk_cells: Sequence[int | None],
        live_cells: int,
    ) -> None:
        """An item may refer to the newest `live_cells` of each column.

        Args:
            chunk_cells: how many cells of each column are compressed together. None is for a
                column of which an item takes one cell, with no time axis.
        """
        self._table_name = table_name
        self._writer = client.trajectory_writer(num_keep_alive_refs=1)
        self._append, self._create_item = private_apis.flat_writer_methods(
            self._writer, [cells or 1 for cells in chunk_cells], live_cells
        )
        self._order = sorted(range(len(paths)), key=paths.__getitem__)  # the table's is by path
        self._is_single = [chunk_cells[column] is None for column in self._order]

    def append(self, row: Sequence[Any]) -> list[Any]:
        """Gives a reference to each column's new cell. None leaves a column out."""
        return self._append(row)

    def insert(self, cells_by_column: Sequence[Sequence[Any]], priority: float) -> None:
        columns = [cells_by_column[column] for column in self._order]
        self._create_item(self._table_name, priority, columns, self._is_single)

    def has_flushed(self) -> bool:
        try:
            self._writer.flush(timeout_ms=_FLUSH_POLL_MS)
        except reverb.DeadlineExceededError:
            return False
        return True

    def close(self) -> None:
        self._writer.close()


OpenWriter = Callable[[TableSpec, Sequence[int | None], int], CellWriter]


class ReverbWindowStream(WindowStream):
    def __init__(
        self,
        table: TableSpec,
        slots: int,
        round_rows: int,
        stride_rows: int,
        open_writer: OpenWriter,
    ) -> None:
        super().__init__(table, slots, round_rows)
        self._spans = [spec.shape[0] for spec in tree.flatten(table.signature.steps)]
        self._no_state = [None] * len(tree.flatten(table.signature.state))
        span = max(self._spans)
        self._cells: list[collections.deque[Sequence[Any]]] = [
            collections.deque(maxlen=span) for _ in range(slots)
        ]
        # Reverb takes an item's cells in one chunk for neighbours, so slots must not share a chunk.
        short = _largest_divisor(round_rows, max(CHUNK_ROWS, stride_rows))
        long = 2 * short if round_rows % (2 * short) == 0 else short  # for columns of a few bytes
        columns = tree.flatten_with_path(table.signature.steps)
        chunk_rows = [short if path[0] == "observation" else long for path, _ in columns]
        self._filler_rows = math.ceil((span - min(self._spans)) / long) * long
        live_cells = slots * (span + 2 * round_rows + self._filler_rows)
        self._writer = open_writer(table, [*chunk_rows, *self._no_state], live_cells)

    def _write(self, columns: list[np.ndarray], windows: NewWindows) -> None:
        ends = zip(windows.slots.tolist(), windows.last_rows.tolist(), strict=True)
        window_at = {end: window for window, end in enumerate(ends)}
        for slot, cells in enumerate(self._cells):
            rows = list(zip(*(column[:, slot] for column in columns), strict=True))
            for _ in range(0 if cells else self._filler_rows):
                cells.append(self._writer.append([*rows[0], *self._no_state]))
            for time, row in enumerate(rows):
                window = window_at.get((slot, time))
                state = self._no_state if window is None else [x[window] for x in windows.states]
                cells.append(self._writer.append([*row, *state]))
                if window is not None:
                    by_column = _by_column(cells, cells[-1], self._spans)
                    self._writer.insert(by_column, float(windows.priorities[window]))


def write_packed(table: TableSpec, windows: PackedWindows, open_writer: OpenWriter) -> None:
    """Writes windows whose rows have no known order, so each cell is a chunk of its own."""
    packer = WindowPacker(table.signature)
    states = packer.states.unpack(windows.cells[:, -1].tolist())
    no_row, no_state = [None] * len(packer.spans), [None] * len(states)
    writer = open_writer(table, [*[1] * len(no_row), *no_state], windows.cells.size)
    written: dict[tuple[bytes, int], Sequence[Any]] = {}
    for window, (packed, priority) in enumerate(zip(*windows, strict=True)):
        cells, repeats, rows = [], 0, packed[:-1].tolist()
        for before, row in zip([None, *rows], rows, strict=False):
            # Reverb would take the same cell twice in a row for two neighbours in its chunk.
            repeats = repeats + 1 if row == before else 0
            if (row, repeats) not in written:
                values = [column[0] for column in packer.rows.unpack([row])]
                written[row, repeats] = writer.append([*values, *no_state])
            cells.append(written[row, repeats])
        state = writer.append([*no_row, *(each[window] for each in states)]) if states else no_row
        writer.insert(_by_column(cells, state, packer.spans), float(priority))


def _by_column(
    rows: Sequence[Sequence[Any]], state: Sequence[Any], spans: Sequence[int]
) -> list[Sequence[Any]]:
    columns = zip(*rows, strict=True)
    steps = [column[-span:] for column, span in zip(columns, spans, strict=False)]
    return [*steps, *([cell] for cell in state[len(spans) :])]


def _largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, most + 1) if number % divisor == 0)
