"""The connection between a node agent and the coordinator: JSON messages, with heartbeats.

Nothing here blocks once a connection stands. Both ends fork roles, which inherit its descriptors
and never use them. So closing a socket may tell the other end nothing, and a message does.
"""

import abc
import contextlib
import json
import math
import socket
import time
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from volley.common.errors import RunError
from volley.rl.distributed import sockets

PROTOCOL = 5
MAX_BYTES = 2**26

_HEARTBEAT_SECONDS = 0.5
_CONNECT_SECONDS = 3.0
_HANDSHAKE_SECONDS = 20.0
_NEVER_MS = 2**30
_ZEROMQ_FIRST_BYTE = b"\xff"
_HANDSHAKE_FAILED = (
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)


class HandshakeError(ConnectionError):
    """The other end has another key, or has ended just then."""


class Connection(abc.ABC):
    def __init__(self) -> None:
        self.is_open = True
        self.silent_seconds = 0.0
        self.unread: list[bytes] = []
        self._is_broken = False
        self._sent_at, self._checked_at = -math.inf, time.monotonic()

    def send(self, **message: Any) -> None:
        data = json.dumps(message).encode()
        if len(data) > MAX_BYTES:
            raise RunError(
                f"a message of {len(data):,} bytes is too large for the connection to the chief "
                f"learner, which takes {MAX_BYTES:,}. Install large plug-ins on every host"
            )
        self._sent_at = time.monotonic()
        try:
            if self.is_open:
                self._write(data)
        except zmq.ZMQError:
            self._is_broken = True

    def exchange(self) -> list[dict[str, Any]]:
        """Sends what is due and gives what has come. Call it several times a second."""
        if not self.is_open:
            return []
        now = time.monotonic()
        # Time in which this process did not run either, as after Ctrl-Z, is no silence.
        self.silent_seconds += min(now - self._checked_at, 2 * _HEARTBEAT_SECONDS)
        self._checked_at = now
        if now - self._sent_at > _HEARTBEAT_SECONDS:
            self.send()
        self._read()  # also if it is broken, for the other end's last messages
        unread, self.unread = self.unread, []
        if unread:
            self.silent_seconds = 0.0
        try:
            messages = [message for data in unread if (message := {**json.loads(data)})]
        except (ValueError, TypeError, RecursionError):
            messages, self._is_broken = [], True
        if self._is_broken or any("close" in message for message in messages):
            self.close()
        return [message for message in messages if "close" not in message]

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def _write(self, data: bytes) -> None: ...

    @abc.abstractmethod
    def _read(self) -> None: ...


class Server:
    """The coordinator's end of all its connections. Only holders of the key get one."""

    def __init__(self, host: str, port: int, key: str) -> None:
        self._listener = sockets.Listener(key, MAX_BYTES)
        self.socket = self._listener.socket
        self.socket.set(zmq.ROUTER_MANDATORY, 1)  # sending to a peer that has gone is an error
        self.socket.set(zmq.SNDHWM, 0)
        self.connections: dict[bytes, Connection] = {}
        self._new: list[Connection] = []
        try:
            self.socket.bind(f"tcp://{host}:{port}")
        except zmq.ZMQError as error:
            self.close()
            raise OSError(error.errno, zmq.strerror(error.errno or 0)) from error

    def accept(self) -> list[Connection]:
        self.read()
        new, self._new = self._new, []
        return new

    def read(self) -> None:
        with contextlib.suppress(zmq.Again):
            while True:
                peer, *_, data = self.socket.recv_multipart(zmq.NOBLOCK)
                if peer not in self.connections:
                    self.connections[peer] = _Accepted(self, peer)
                    self._new.append(self.connections[peer])
                self.connections[peer].unread.append(data)

    def close(self) -> None:
        self._listener.close()


class _Accepted(Connection):
    """It learns that the other end has gone only by sending."""

    def __init__(self, server: Server, peer: bytes) -> None:
        super().__init__()
        self._server, self._peer = server, peer

    def close(self) -> None:
        if self.is_open:
            self.send(close=True)
            self.is_open = False
            del self._server.connections[self._peer]

    def _write(self, data: bytes) -> None:
        self._server.socket.send_multipart([self._peer, data], zmq.NOBLOCK)

    def _read(self) -> None:
        self._server.read()


class Client(Connection):
    """A node agent's end. It stands for one TCP connection, and never reconnects."""

    def __init__(self, host: str, port: int, key: str) -> None:
        """Raises OSError unless both ends have proved that they hold the key."""
        super().__init__()
        self.own_address, address = _probe(host, port)
        self.socket = sockets.dealer(key, MAX_BYTES)
        self.socket.set(zmq.SNDHWM, 0)
        self.socket.set(zmq.RECONNECT_IVL, _NEVER_MS)  # with -1, a break discards what is unread
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | _HANDSHAKE_FAILED | zmq.EVENT_DISCONNECTED
        self._monitor = self.socket.get_monitor_socket(events | zmq.EVENT_CLOSED)
        try:
            self.socket.connect(f"tcp://{address}:{port}")
            self._await_handshake()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.socket.disable_monitor()
            self._monitor.close(linger=0)
            self.socket.close()

    def _await_handshake(self) -> None:
        if not self._monitor.poll(round(1000 * _HANDSHAKE_SECONDS)):
            raise TimeoutError("the handshake timed out")
        event = recv_monitor_message(self._monitor)["event"]
        if event & _HANDSHAKE_FAILED:
            raise HandshakeError("the handshake failed")
        if event != zmq.EVENT_HANDSHAKE_SUCCEEDED:
            raise ConnectionError("the connection was closed")

    def _write(self, data: bytes) -> None:
        self.socket.send(data, zmq.NOBLOCK)

    def _read(self) -> None:
        self._is_broken |= bool(self._monitor.poll(0))  # after the handshake, any event is its end
        with contextlib.suppress(zmq.Again):
            while True:
                self.unread.append(self.socket.recv(zmq.NOBLOCK))


def _probe(host: str, port: int) -> tuple[str, str]:
    """Gives this end's address and the other's. ZeroMQ tells neither, nor why it cannot connect."""
    with socket.socket() as probe:
        probe.settimeout(_CONNECT_SECONDS)
        probe.connect((host, port))
        # A forwarded port may accept and close before the chief is up, as if it refused the key.
        if probe.recv(1) != _ZEROMQ_FIRST_BYTE:
            raise ConnectionError("what listens there is no chief learner of this version")
        return probe.getsockname()[0], probe.getpeername()[0]
