"""The interface of a table engine: a server in the learner's process, and its clients."""

import abc
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from volley.envs import specs
from volley.envs.specs import ArraySpec, Nest
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.packing import PackedWindows, check_priorities, row_spec
from volley.rl.tables.table_spec import TableSpec


class Sample(NamedTuple):
    keys: Any
    probabilities: Any
    windows: Any  # [B, ...], with the table's signature


class NewWindows(NamedTuple):
    """The [W] windows that some new rows complete."""

    slots: np.ndarray
    last_rows: np.ndarray  # among the new rows
    states: Nest
    priorities: np.ndarray


def checked_columns(table: TableSpec, items: Nest, count: int | None = None) -> list[np.ndarray]:
    """Gives the [N, ...] leaves of `count` items or of a lone one, if they fit the table."""
    expected, leaves = table.leaves, specs.by_path(items)
    if count is not None:
        expected = {path: ArraySpec((count, *s.shape), s.dtype) for path, s in expected.items()}
    specs.check_paths(expected, leaves, f"an item does not fit the table {table.name}")
    return [np.asarray(leaves[path])[None] if count is None else leaves[path] for path in expected]


def unstack(batch: Nest) -> list[Nest]:
    columns = tree.flatten(batch)
    return [
        tree.unflatten_as(batch, [column[index, ...] for column in columns])
        for index in range(len(columns[0]))
    ]


class TableServer(abc.ABC):
    """Hosts tables in this process. Any thread may call it."""

    @abc.abstractmethod
    def size(self, table: TableSpec) -> int: ...

    @abc.abstractmethod
    def traffic(self, table: TableSpec) -> tuple[int, int]:
        """Gives the counts of windows inserted and of windows sampled."""

    @abc.abstractmethod
    def write(self, table: TableSpec, item: Nest) -> None:
        """Puts an item into a table that does not block."""

    @abc.abstractmethod
    def take_batch(self, table: TableSpec, most: int, wait_seconds: float) -> Nest | None:
        """Removes a queue's oldest items, as [N, ...]. It waits for one at most this long."""

    def take(self, table: TableSpec, most: int = sys.maxsize, wait_seconds: float = 0) -> list:
        batch = self.take_batch(table, most, wait_seconds)
        return [] if batch is None else unstack(batch)

    @abc.abstractmethod
    def insert(self, table: TableSpec, windows: PackedWindows) -> None: ...

    @abc.abstractmethod
    def sample(self, table: TableSpec, count: int) -> Sample:
        """Draws windows with replacement from a table that is not empty, always as many."""

    @abc.abstractmethod
    def set_priorities(self, table: TableSpec, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Ignores windows that have left the table. A repeated key gets its last priority."""

    @abc.abstractmethod
    def stop(self) -> None: ...


class WindowStream(abc.ABC):
    """Writes the rows of some slots, and the windows that are made of them."""

    def __init__(self, table: TableSpec, slots: int, round_rows: int) -> None:
        self._table = table
        rows = specs.with_leading(row_spec(table.signature), round_rows, slots)
        self._expected = specs.by_path({"steps": rows})

    def write(self, rows: Nest, windows: NewWindows) -> None:
        """Sends a round's [T, slots, ...] rows. A slot's first row stands in for any before it."""
        what = f"a window does not fit the table {self._table.name}"
        specs.check_paths(self._expected, specs.by_path({"steps": rows}), what)
        states = specs.with_leading(self._table.signature.state, len(windows.slots))
        specs.check({"state": states}, {"state": windows.states}, what)
        check_priorities(windows.priorities)
        self._write(tree.flatten(rows), windows._replace(states=tree.flatten(windows.states)))

    @abc.abstractmethod
    def _write(self, columns: list[np.ndarray], windows: NewWindows) -> None: ...


class TableClient(abc.ABC):
    """One thread's connection to a server, whose run and signatures it checks on connecting.

    Whenever it waits it sends heartbeats, and it raises `ConnectionError` once the server has been
    silent for the endpoint's `contact_seconds`.
    """

    def __init__(self, endpoint: Endpoint, tables: Sequence[TableSpec], monitor: Monitor) -> None:
        self._endpoint, self._monitor = endpoint, monitor
        try:
            served = self._connect()
            for table in tables:
                self._verify(table, served)
        except BaseException:
            self.close()
            raise

    def write(self, table: TableSpec, item: Nest) -> None:
        """Sends one item, without waiting for room. Only `flush` does that."""
        self._write(table, checked_columns(table, item))

    def write_batch(self, table: TableSpec, items: Nest, count: int) -> None:
        """Sends [count, ...] items, for little more than the cost of one."""
        self._write(table, checked_columns(table, items, count))

    @abc.abstractmethod
    def window_stream(
        self, table: TableSpec, slots: int, round_rows: int, stride_rows: int
    ) -> WindowStream:
        """Opens a stream in place of any earlier one to this table."""

    @abc.abstractmethod
    def flush(self) -> None:
        """Waits until the tables hold all that was written."""

    @abc.abstractmethod
    def newest(self, table: TableSpec) -> Nest:
        """Gives a store's item, and waits for the first if need be."""

    @abc.abstractmethod
    def close(self) -> None:
        """What was not flushed may be lost."""

    @abc.abstractmethod
    def _connect(self) -> Mapping[str, Mapping[str, ArraySpec]]:
        """Gives the signature of each of the server's tables, by path."""

    @abc.abstractmethod
    def _write(self, table: TableSpec, columns: list[np.ndarray]) -> None: ...

    def _check_contact(self, silent_since: float) -> None:
        self._monitor.heartbeat()
        if time.monotonic() - silent_since > self._endpoint.contact_seconds:
            raise ConnectionError(
                f"no answer from {self._endpoint.address} "
                f"for {self._endpoint.contact_seconds:g} seconds"
            )

    def _verify(self, table: TableSpec, served: Mapping[str, Mapping[str, ArraySpec]]) -> None:
        name = table.name_in(self._endpoint.run_id)
        if name not in served:
            raise ConnectionError(
                f"{self._endpoint.address} is not this run's server: expected the table {name}, "
                f"found {', '.join(sorted(served))}"
            )
        what = f"items would not fit the table {table.name}"
        specs.check_paths(served[name], table.leaves, what)
