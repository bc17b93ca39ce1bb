"""The connection between a node agent and the coordinator: JSON lines, with heartbeats."""

import contextlib
import json
import socket
import time
from typing import Any

PROTOCOL = 3

_HEARTBEAT_SECONDS = 0.5
_MAX_LINE_BYTES = 2**26


class Connection:
    """Never blocks and needs no thread, since both ends must stay safe to fork."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.is_open = True
        self.silent_seconds = 0.0
        self._unsent, self._unread = bytearray(), bytearray()
        self._sent_at = self._checked_at = time.monotonic()

    def send(self, **message: Any) -> None:
        self._unsent += json.dumps(message).encode() + b"\n"
        self._sent_at = time.monotonic()
        self._flush()

    def exchange(self) -> list[dict[str, Any]]:
        """Sends what is due and gives what has come. Call it several times a second."""
        now = time.monotonic()
        # Time in which this process did not run either, as after Ctrl-Z, is no silence.
        self.silent_seconds += min(now - self._checked_at, 2 * _HEARTBEAT_SECONDS)
        self._checked_at = now
        if now - self._sent_at > _HEARTBEAT_SECONDS:
            self.send()
        self._flush()
        self._read()
        *lines, self._unread = self._unread.split(b"\n")
        try:
            return [message for line in lines if (message := {**json.loads(line)})]
        except (ValueError, TypeError, RecursionError):  # from a port scanner, for example
            self.close()
            return []

    def close(self) -> None:
        self.is_open = False
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # a forked role holds it open too
        self.socket.close()

    def _flush(self) -> None:
        # Reading finds a broken connection, but only after the other end's last messages.
        with contextlib.suppress(OSError):
            while self._unsent:
                del self._unsent[: self.socket.send(self._unsent)]

    def _read(self) -> None:
        try:
            while len(self._unread) < _MAX_LINE_BYTES and (data := self.socket.recv(2**16)):
                self._unread += data
                self.silent_seconds = 0.0
        except BlockingIOError:
            return
        except OSError:
            pass
        self.close()
