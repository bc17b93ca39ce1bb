"""A writer to one table: cells go out column by column, and items refer to them."""

import math
from collections.abc import Sequence
from typing import Any

import reverb
from reverb import pybind

_FLUSH_POLL_MS = 300  # a blocked call runs no signal handler, so none blocks for longer


class Stream:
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
        # Reverb's Python wrapper walks a nest for every row and item, at thrice the cost.
        self._native = self._writer._writer
        for column, cells in enumerate(chunk_cells):
            options = pybind.ConstantChunkerOptions(cells or 1, live_cells)
            self._native.ConfigureChunker(column, options)
        self._order = sorted(range(len(paths)), key=paths.__getitem__)  # the table's is by path
        self._is_single = [chunk_cells[column] is None for column in self._order]

    def append(self, row: Sequence[Any]) -> list[Any]:
        """Gives a reference to each column's new cell. None leaves a column out."""
        return self._native.Append(row)

    def insert(self, cells_by_column: Sequence[Sequence[Any]], priority: float) -> None:
        if not 0 <= priority < math.inf:
            raise ValueError(f"a priority must be finite and not negative, got {priority}")
        columns = [cells_by_column[column] for column in self._order]
        self._native.CreateItem(self._table_name, priority, columns, self._is_single)

    def has_flushed(self) -> bool:
        try:
            self._writer.flush(timeout_ms=_FLUSH_POLL_MS)
        except reverb.DeadlineExceededError:
            return False
        return True

    def close(self) -> None:
        self._writer.close()
