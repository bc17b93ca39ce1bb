"""Reads and writes Reverb tables."""

import concurrent.futures
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import reverb
import tree

from volley.envs.specs import ArraySpec, Nest
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.engine import TableClient, WindowStream
from volley.rl.tables.reverb.stream import CellWriter, ReverbWindowStream
from volley.rl.tables.table_spec import TableSpec

_CONNECT_POLL_SECONDS = 0.02
_HEARTBEAT_SECONDS = 0.2


class ReverbClient(TableClient):
    """Reverb itself compares fields by position, and would put a renamed one in a wrong column."""

    def __init__(self, endpoint: Endpoint, tables: Sequence[TableSpec], monitor: Monitor) -> None:
        self._writers: dict[str, CellWriter] = {}
        super().__init__(endpoint, tables, monitor)

    def window_stream(
        self, table: TableSpec, slots: int, round_rows: int, stride_rows: int
    ) -> WindowStream:
        return ReverbWindowStream(table, slots, round_rows, stride_rows, self.open_writer)

    def open_writer(
        self, table: TableSpec, chunk_cells: Sequence[int | None], live_cells: int
    ) -> CellWriter:
        """Opens a writer in place of any earlier one to this table."""
        if earlier := self._writers.pop(table.name, None):
            earlier.close()
        name = table.name_in(self._endpoint.run_id)
        paths = list(table.leaves)
        self._writers[table.name] = CellWriter(self.reverb, name, paths, chunk_cells, live_cells)
        return self._writers[table.name]

    def flush(self) -> None:
        for writer in self._writers.values():
            while not writer.has_flushed():
                self._await_server_info()

    def newest(self, table: TableSpec) -> Nest:
        return self.sample(table, 1)[0]

    def sample(self, table: TableSpec, count: int) -> list[Nest]:
        """Gives items, and waits for them if need be."""
        paths = list(table.leaves)
        name = table.name_in(self._endpoint.run_id)
        samples = self._with_deadline(
            lambda: list(self.reverb.sample(name, count, emit_timesteps=False))
        )
        items = [dict(zip(sorted(paths), sample.data, strict=True)) for sample in samples]
        return [tree.unflatten_as(table.signature, [item[p] for p in paths]) for item in items]

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()
        self._writers.clear()

    def _connect(self) -> dict[str, dict[str, ArraySpec]]:
        # gRPC would wait too, but it backs off for a second or more after a refusal.
        start = time.monotonic()
        while not _is_listening(self._endpoint):
            self._check_contact(start)
            time.sleep(_CONNECT_POLL_SECONDS)
        self.reverb = reverb.Client(self._endpoint.address)
        return {
            name: {
                path: ArraySpec(spec.shape, spec.dtype.as_numpy_dtype)
                for path, spec in info.signature.items()
            }
            for name, info in self._await_server_info().items()
        }

    def _write(self, table: TableSpec, columns: list[np.ndarray]) -> None:
        writer = self._writers.get(table.name) or self.open_writer(table, [None] * len(columns), 1)
        for index in range(len(columns[0])):
            cells = writer.append([column[index, ...] for column in columns])
            writer.insert([[cell] for cell in cells], priority=1.0)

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
        start = time.monotonic()
        while not concurrent.futures.wait([future], _HEARTBEAT_SECONDS).done:
            self._check_contact(start)
        return future.result()

    def _await_server_info(self) -> dict[str, Any]:
        start = time.monotonic()
        while True:
            self._check_contact(start)
            try:
                return self.reverb.server_info(timeout=1)
            except reverb.DeadlineExceededError:
                continue


def _is_listening(endpoint: Endpoint) -> bool:
    try:
        socket.create_connection((endpoint.host, endpoint.port), timeout=1).close()
    except OSError:
        return False
    return True
