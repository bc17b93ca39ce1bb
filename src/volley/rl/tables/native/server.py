"""Hosts native tables, and answers their clients in a thread.

A request has an `id`, which its reply repeats, and a `kind`:

| Kind | Fields | Reply |
|---|---|---|
| describe | | The signature of each table |
| write | table, number, confirmed | None. A client numbers its writes, so that each counts once |
| flush | confirmed | The number of the last write `received`, and whether any `is_waiting` |
| read | table | The newest item, as parts |
| ping | | Empty |

A client that was told to wait gets a message with the id 0 once the queue has room.
"""

import contextlib
import dataclasses
import socket
import threading
import time
from collections.abc import Sequence

import numpy as np
import zmq

from volley.envs import specs
from volley.envs.specs import Nest
from volley.rl.distributed import sockets
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.engine import Sample, TableServer, checked_columns
from volley.rl.tables.native import messages
from volley.rl.tables.native.item_table import ItemTable
from volley.rl.tables.native.messages import Header
from volley.rl.tables.native.window_table import WindowTable
from volley.rl.tables.packing import Bytes, PackedWindows
from volley.rl.tables.table_spec import TableSpec


@dataclasses.dataclass
class _Writer:
    """What the server remembers of a client that writes."""

    received: int
    seen_at: float = 0.0
    last_keys: dict[ItemTable, int] = dataclasses.field(default_factory=dict)
    last_cells: dict[bytes, bytes] = dataclasses.field(default_factory=dict)

    @property
    def is_waiting(self) -> bool:
        return not all(table.has_admitted(key) for table, key in self.last_keys.items())


class NativeServer(TableServer):
    def __init__(
        self, endpoint: Endpoint, tables: Sequence[TableSpec], filled: Sequence[WindowTable] = ()
    ) -> None:
        """Serves empty `tables`, and beside them those that the caller has `filled`."""
        self._endpoint = endpoint
        windows = [*filled, *(WindowTable(table) for table in tables if table.holds_windows)]
        self._windows = {table.spec.name: table for table in windows}
        self._items = {table.name: ItemTable(table) for table in tables if not table.holds_windows}
        served = [*tables, *(table.spec for table in filled)]
        self._specs = {table.name_in(endpoint.run_id): table for table in served}
        self._writers: dict[bytes, _Writer] = {}
        self._waiting: dict[bytes, _Writer] = {}
        self._failure: Exception | None = None
        self._is_stopping = False
        self._listener = sockets.listen(endpoint, messages.MAX_BYTES)
        self._socket = self._listener.socket
        # Only the serving thread may touch a ZeroMQ socket, so others wake it through this pair.
        self._wake_receiver, self._wake_sender = socket.socketpair()
        self._wake_sender.setblocking(False)
        self._thread = threading.Thread(target=self._serve, name="tables", daemon=True)
        self._thread.start()

    def size(self, table: TableSpec) -> int:
        if table.holds_windows:
            return len(self._windows[table.name].keys)
        return self._items[table.name].size

    def traffic(self, table: TableSpec) -> tuple[int, int]:
        return self._windows[table.name].inserts, self._windows[table.name].samples

    def write(self, table: TableSpec, item: Nest) -> None:
        store = self._items[table.name]
        store.insert(store.packer.pack(checked_columns(table, item)))

    def take_batch(self, table: TableSpec, most: int, wait_seconds: float) -> Nest | None:
        if self._failure:
            raise self._failure
        queue = self._items[table.name]
        if not (items := queue.take(most, wait_seconds)):
            return None
        if table.blocks_when_full:
            self._wake()
        return queue.packer.unpack(items)

    def insert(self, table: TableSpec, windows: PackedWindows) -> None:
        self._windows[table.name].insert(windows)

    def sample(self, table: TableSpec, count: int) -> Sample:
        return self._windows[table.name].sample(count)

    def set_priorities(self, table: TableSpec, keys: np.ndarray, priorities: np.ndarray) -> None:
        self._windows[table.name].set_priorities(keys, priorities)

    def stop(self) -> None:
        self._is_stopping = True
        self._wake()
        self._thread.join()
        self._listener.close()
        self._wake_receiver.close()
        self._wake_sender.close()

    def _wake(self) -> None:
        with contextlib.suppress(OSError):  # it has been woken already, or has stopped
            self._wake_sender.send(b"\0")

    def _serve(self) -> None:
        poller, wake = zmq.Poller(), self._wake_receiver.fileno()
        poller.register(self._socket, zmq.POLLIN)
        poller.register(wake, zmq.POLLIN)
        try:
            while not self._is_stopping:
                ready = dict(poller.poll())
                if wake in ready:
                    self._wake_receiver.recv(4096)
                    self._release_writers()
                if self._socket in ready:
                    client, *_, message = self._socket.recv_multipart(copy=False)
                    self._answer(client.bytes, message.buffer)
        except Exception as error:  # such as a MemoryError, which must end the learner
            self._failure = error

    def _release_writers(self) -> None:
        for client in [client for client, each in self._waiting.items() if not each.is_waiting]:
            del self._waiting[client]
            self._send(client, {"id": 0})

    def _answer(self, client: bytes, message: Bytes) -> None:
        try:
            request, parts = messages.decode(message)
            reply = {"id": request["id"]}
            match request["kind"]:
                case "write":
                    self._write(self._writer(client, request), request, parts)
                case "flush":
                    self._send(client, reply | self._flush(client, self._writer(client, request)))
                case "read":
                    name = self._specs[request["table"]].name
                    self._send(client, reply, self._items[name].newest())
                case "describe":
                    self._send(client, reply | {"signatures": self._signatures()})
                case "ping":
                    self._send(client, reply)
                case kind:
                    raise ValueError(f"{kind!r} is no kind of request")
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            self._send(client, {"id": 0, "error": repr(error)[:500]})

    def _write(self, writer: _Writer, request: Header, parts: Sequence[Bytes]) -> None:
        if request["number"] != writer.received + 1:  # a repeat, or one before it was lost
            return
        table = self._specs[request["table"]]
        if table.holds_windows:
            windows = self._windows[table.name]
            windows.insert(windows.packer.from_parts(parts, writer.last_cells))
        else:
            items = self._items[table.name]
            writer.last_keys[items] = items.insert(items.packer.from_parts(parts))
        writer.received += 1

    def _flush(self, client: bytes, writer: _Writer) -> Header:
        if is_waiting := writer.is_waiting:
            self._waiting[client] = writer
        return {"received": writer.received, "is_waiting": is_waiting}

    def _writer(self, client: bytes, request: Header) -> _Writer:
        now = time.monotonic()
        if client not in self._writers:
            for writer in self._writers.values():
                if now - writer.seen_at > self._endpoint.contact_seconds:  # it is probably gone
                    writer.last_cells.clear()
            self._writers[client] = _Writer(received=int(request["confirmed"]))
        self._writers[client].seen_at = now
        return self._writers[client]

    def _signatures(self) -> Header:
        return {name: specs.layouts_to_json(table.signature) for name, table in self._specs.items()}

    def _send(self, client: bytes, header: Header, parts: Sequence[Bytes] = ()) -> None:
        """Never blocks: ZeroMQ drops what a client that is gone or frozen cannot take."""
        self._socket.send_multipart([client, messages.encode(header, parts)], copy=False)
