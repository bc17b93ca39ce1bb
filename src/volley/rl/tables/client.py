"""Checked reading and writing of another role's tables."""

import concurrent.futures
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import reverb
import tree

from volley.envs import specs
from volley.envs.specs import ArraySpec, Nest
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.table_spec import TableSpec
from volley.rl.tables.writer import Stream

_CONNECT_POLL_SECONDS = 0.02
_HEARTBEAT_SECONDS = 0.2


class TableClient:
    """A client that has made sure of the server's run and of every table's signature.

    Reverb itself compares fields by position, so it would put a renamed one in the wrong column.
    """

    def __init__(self, endpoint: Endpoint, tables: Sequence[TableSpec], monitor: Monitor) -> None:
        self._endpoint = endpoint
        self._monitor = monitor
        self._streams: dict[str, Stream] = {}
        self._await_listener()
        self._client = reverb.Client(endpoint.address)
        served = self._await_answer()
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
    ) -> Stream:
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
                self._await_answer()

    def sample(self, table: TableSpec, count: int = 1) -> list[Nest]:
        """Gives items, and waits for them if need be."""
        paths = list(specs.by_path(table.signature))
        name = table.name_in(self._endpoint.run_id)
        items = []
        for sample in self._await(
            lambda: list(self._client.sample(name, count, emit_timesteps=False))
        ):
            leaves = dict(zip(sorted(paths), sample.data, strict=True))
            items.append(tree.unflatten_as(table.signature, [leaves[path] for path in paths]))
        return items

    def set_priorities(self, table: TableSpec, by_key: dict[int, float]) -> None:
        """Passes over items that have left the table."""
        self._client.mutate_priorities(table.name_in(self._endpoint.run_id), by_key)

    def encoded_infos(self) -> list[bytes]:
        """Gives every table's TableInfo message. It is for a server in this process."""
        return self._client._client.ServerInfo(0)

    def save(self) -> str:
        """Has the server write all its tables, which stand still meanwhile. Gives the folder."""
        return self._client.checkpoint()

    def close(self) -> None:
        for stream in self._streams.values():
            stream.close()
        self._streams.clear()

    def _await(self, call: Callable[[], list]) -> list:
        """Reverb's sampling has no time limit, and another host may be cut off or gone."""
        if self._endpoint.host == Endpoint.host:
            return call()
        answer: concurrent.futures.Future[list] = concurrent.futures.Future()

        def work() -> None:
            try:
                answer.set_result(call())
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        deadline = time.monotonic() + self._endpoint.contact_seconds
        while not concurrent.futures.wait([answer], _HEARTBEAT_SECONDS).done:
            self._give_up_after(deadline)
        return answer.result()

    def _await_listener(self) -> None:
        # gRPC would wait too, but it backs off for a second or more after a refusal.
        deadline = time.monotonic() + self._endpoint.contact_seconds
        while not _is_listening(self._endpoint):
            self._give_up_after(deadline)
            time.sleep(_CONNECT_POLL_SECONDS)

    def _await_answer(self) -> dict[str, Any]:
        deadline = time.monotonic() + self._endpoint.contact_seconds
        while True:
            self._give_up_after(deadline)
            try:
                return self._client.server_info(timeout=1)
            except reverb.DeadlineExceededError:
                continue

    def _give_up_after(self, deadline: float) -> None:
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
