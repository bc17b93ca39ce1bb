"""Reads and writes native tables. `server` describes the requests."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence

import numpy as np
import zmq

from volley.envs.specs import ArraySpec, Nest, layouts_from_json
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import sockets
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.engine import NewWindows, TableClient, WindowStream, unstack
from volley.rl.tables.native import messages
from volley.rl.tables.native.messages import Header
from volley.rl.tables.packing import Bytes, ItemPacker, PackedWindows, WindowPacker, as_objects
from volley.rl.tables.table_spec import TableSpec

_HEARTBEAT_MS = 200
_BATCH_BYTES = 2**24  # items share a message up to this size


class NativeClient(TableClient):
    """ZeroMQ reconnects by itself, but loses what was under way. That is then sent again."""

    def __init__(self, endpoint: Endpoint, tables: Sequence[TableSpec], monitor: Monitor) -> None:
        self._packers = {t.name: ItemPacker(t.signature) for t in tables if not t.holds_windows}
        self._ids = itertools.count(1)
        self._confirmed = 0  # the number of the last write that a table is known to hold
        self._unconfirmed: list[bytes] = []
        self._socket = sockets.connect(endpoint, messages.MAX_BYTES)
        super().__init__(endpoint, tables, monitor)

    def window_stream(
        self, table: TableSpec, slots: int, round_rows: int, stride_rows: int
    ) -> WindowStream:
        return _Stream(table, slots, round_rows, functools.partial(self._send_write, table))

    def flush(self) -> None:
        while self._unconfirmed:
            reply, _ = self._ask({"kind": "flush", "confirmed": self._confirmed})
            lost = self._unconfirmed[reply["received"] - self._confirmed :]
            for message in lost:
                self._socket.send(message, copy=False)
            if reply["is_waiting"]:
                self._monitor.heartbeat()
                self._socket.poll(_HEARTBEAT_MS)  # the server says when there is room
            elif not lost:
                self._confirmed += len(self._unconfirmed)
                self._unconfirmed.clear()

    def newest(self, table: TableSpec) -> Nest:
        request = {"kind": "read", "table": table.name_in(self._endpoint.run_id)}
        while not (parts := self._ask(request)[1]):
            self._monitor.heartbeat()
            time.sleep(sockets.RETRY_MS / 1000)
        return unstack(self._packers[table.name].unpack([parts]))[0]

    def close(self) -> None:
        self._socket.close()

    def _connect(self) -> dict[str, dict[str, ArraySpec]]:
        return {
            name: layouts_from_json(signature)
            for name, signature in self._ask({"kind": "describe"})[0]["signatures"].items()
        }

    def _write(self, table: TableSpec, columns: list[np.ndarray]) -> None:
        items = self._packers[table.name].pack(columns)
        step = max(_BATCH_BYTES // max(sum(map(len, parts)) + 1 for parts in items), 1)
        for start in range(0, len(items), step):
            self._send_write(table, list(itertools.chain(*items[start : start + step])))

    def _send_write(self, table: TableSpec, parts: Sequence[Bytes]) -> None:
        header = {
            "id": 0,
            "kind": "write",
            "table": table.name_in(self._endpoint.run_id),
            "number": self._confirmed + len(self._unconfirmed) + 1,
            "confirmed": self._confirmed,
        }
        self._unconfirmed.append(messages.encode(header, parts))
        self._socket.send(self._unconfirmed[-1], copy=False)

    def _ask(self, request: Header) -> tuple[Header, list[Bytes]]:
        awaited, silent_since = self._send(request), time.monotonic()
        while True:
            if not self._socket.poll(_HEARTBEAT_MS):
                self._check_contact(silent_since)
                self._send({"kind": "ping"})
                continue
            reply, parts = messages.decode(self._socket.recv(copy=False).buffer)
            if "error" in reply:
                raise ConnectionError(f"{self._endpoint.address} refused: {reply['error']}")
            if reply["id"] == awaited:
                return reply, parts
            if reply["id"] > awaited:  # replies come in order, so ours was lost
                awaited, silent_since = self._send(request), time.monotonic()

    def _send(self, request: Header) -> int:
        request_id = next(self._ids)
        try:
            self._socket.send(messages.encode(request | {"id": request_id}))
        except zmq.Again as error:
            raise ConnectionError(f"{self._endpoint.address} is not this run's server") from error
        return request_id


class _Stream(WindowStream):
    """Each message has all the rows of its windows, so that it needs no earlier message."""

    def __init__(
        self, table: TableSpec, slots: int, round_rows: int, send: Callable[[list[bytes]], None]
    ) -> None:
        super().__init__(table, slots, round_rows)
        self._packer, self._send = WindowPacker(table.signature), send
        self._shape = round_rows, slots
        self._earlier: np.ndarray | None = None  # [span - 1, slots] packed rows

    def _write(self, columns: list[np.ndarray], windows: NewWindows) -> None:
        (round_rows, slots), span = self._shape, self._packer.span
        rows = as_objects(self._packer.rows.pack(columns, round_rows * slots)).reshape(self._shape)
        if self._earlier is None:
            self._earlier = rows[:1].repeat(span - 1, axis=0)
        rows = np.concatenate([self._earlier, rows])
        self._earlier = rows[round_rows:]
        if count := len(windows.slots):
            cells = rows[windows.last_rows[:, None] + np.arange(span), windows.slots[:, None]]
            states = as_objects(self._packer.states.pack(windows.states, count))
            self._send(
                PackedWindows(np.column_stack([cells, states]), windows.priorities).to_parts()
            )
