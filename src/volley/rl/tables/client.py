"""Reads and writes Reverb tables, and checks their signatures."""

import concurrent.futures
import math
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import reverb
import tree

from volley.common import private_apis
from volley.envs import specs
from volley.envs.specs import ArraySpec, Nest
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.table_spec import TableSpec

_CONNECT_POLL_SECONDS = 0.02
_HEARTBEAT_SECONDS = 0.2
_FLUSH_POLL_MS = 300  # a blocked call runs no signal handler, so none blocks for longer


class TableClient:
    """On connecting, it checks the server's run and every table's signature.

    Reverb itself compares fields by position, so it would put a renamed one in the wrong column.
    """

    def __init__(self, endpoint: Endpoint, tables: Sequence[TableSpec], monitor: Monitor) -> None:
        self._endpoint = endpoint
        self._monitor = monitor
        self._streams: dict[str, Stream] = {}
        self._await_listener()
        self._client = reverb.Client(endpoint.address)
        served = self._await_server_info()
        for table in tables:
            self._verify(table, served)

    def write(self, table: TableSpec, item: Nest, priority: float = 1.0) -> None:
        """Sends one item, without waiting for room. Only `flush` does that."""
        specs.check(table.signature, item, f"an item does not fit the table {table.name}")
        leaves = tree.flatten(item)
        stream = self._streams.get(table.name) or self.stream(table, [None] * len(leaves), 1)
        stream.insert([[cell] for cell in stream.append(leaves)], priority)

    def stream(
        self, table: TableSpec, chunk_cells: Sequence[int | None], live_cells: int
    ) -> "Stream":
        """Opens a stream in place of any earlier one to this table."""
        if earlier := self._streams.pop(table.name, None):
            earlier.close()
        name = table.name_in(self._endpoint.run_id)
        paths = list(specs.by_path(table.signature))
        self._streams[table.name] = Stream(self._client, name, paths, chunk_cells, live_cells)
        return self._streams[table.name]

    def flush(self) -> None:
        """Waits until the tables hold all that was written, for as long as the server answers."""
        for stream in self._streams.values():
            while not stream.has_flushed():
                self._await_server_info()

    def sample(self, table: TableSpec, count: int = 1) -> list[Nest]:
        """Gives items, and waits for them if need be."""
        paths = list(specs.by_path(table.signature))
        name = table.name_in(self._endpoint.run_id)
        samples = self._with_deadline(
            lambda: list(self._client.sample(name, count, emit_timesteps=False))
        )
        items = [dict(zip(sorted(paths), sample.data, strict=True)) for sample in samples]
        return [tree.unflatten_as(table.signature, [item[p] for p in paths]) for item in items]

    def set_priorities(self, table: TableSpec, by_key: dict[int, float]) -> None:
        """Ignores items that have left the table."""
        self._client.mutate_priorities(table.name_in(self._endpoint.run_id), by_key)

    def table_info(self, table: TableSpec) -> Any:
        """Gives the table's TableInfo message. It is for a server in this process."""
        return private_apis.table_info(self._client, table.name_in(self._endpoint.run_id))

    def save(self) -> str:
        """Has the server write all its tables, which stand still meanwhile. Gives the folder."""
        return self._client.checkpoint()

    def close(self) -> None:
        for stream in self._streams.values():
            stream.close()
        self._streams.clear()

    def _with_deadline(self, call: Callable[[], list]) -> list:
        """Reverb's sampling has no time limit, and another host may be cut off or gone."""
        if self._endpoint.host == Endpoint.host:
            return call()
        future: concurrent.futures.Future[list] = concurrent.futures.Future()

        def work() -> None:
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        deadline = time.monotonic() + self._endpoint.contact_seconds
        while not concurrent.futures.wait([future], _HEARTBEAT_SECONDS).done:
            self._check_deadline(deadline)
        return future.result()

    def _await_listener(self) -> None:
        # gRPC would wait too, but it backs off for a second or more after a refusal.
        deadline = time.monotonic() + self._endpoint.contact_seconds
        while not _is_listening(self._endpoint):
            self._check_deadline(deadline)
            time.sleep(_CONNECT_POLL_SECONDS)

    def _await_server_info(self) -> dict[str, Any]:
        deadline = time.monotonic() + self._endpoint.contact_seconds
        while True:
            self._check_deadline(deadline)
            try:
                return self._client.server_info(timeout=1)
            except reverb.DeadlineExceededError:
                continue

    def _check_deadline(self, deadline: float) -> None:
        self._monitor.heartbeat()
        if time.monotonic() > deadline:
            raise ConnectionError(
                f"no answer from {self._endpoint.address} "
                f"for {self._endpoint.contact_seconds:g} seconds"
            )

    def _verify(self, table: TableSpec, served: dict[str, Any]) -> None:
        name = table.name_in(self._endpoint.run_id)
        if name not in served:
            raise ConnectionError(
                f"{self._endpoint.address} is not this run's server: expected the table {name}, "
                f"found {', '.join(sorted(served))}"
            )
        signature = {
            path: ArraySpec(spec.shape, spec.dtype.as_numpy_dtype)
            for path, spec in served[name].signature.items()
        }
        specs.check_paths(
            signature, specs.by_path(table.signature), f"items would not fit the table {table.name}"
        )


def _is_listening(endpoint: Endpoint) -> bool:
    try:
        socket.create_connection((endpoint.host, endpoint.port), timeout=1).close()
    except OSError:
        return False
    return True


class Stream:
    """A writer to one table: cells go out column by column, and items refer to them.

    Columns are the leaves of the table's signature, in the order of `tree.flatten`.
    """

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
        if not 0 <= priority < math.inf:
            raise ValueError(f"a priority must be finite and not negative, got {priority}")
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
