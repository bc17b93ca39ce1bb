"""ZeroMQ sockets that only a run's own processes can use.

Over TCP they speak CURVE, which encrypts. The server's key pair and the clients' both follow from
the run's key, and each end accepts only the other's, so each proves that it holds the key. A Unix
socket needs none of this, because it lies in a private folder.
"""

import hmac
import math
import uuid
from typing import NamedTuple

import zmq
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils import z85

from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint

RETRY_MS = 20

_HEARTBEAT_MS = 1000
_LONGEST_TIMEOUT_SECONDS = 2**31 // 1000
_CURVE_OVERHEAD_BYTES = 33  # of each message


class KeyPair(NamedTuple):
    public: bytes
    secret: bytes

    @classmethod
    def derive(cls, key: str, side: str) -> "KeyPair":
        secret = z85.encode(hmac.digest(key.encode(), side.encode(), "sha256"))
        return cls(zmq.curve_public(secret), secret)


class Listener:
    """A ROUTER socket, which the caller binds. `key` is None only for a Unix socket."""

    def __init__(self, key: str | None, max_bytes: int) -> None:
        self._context = zmq.Context()  # its own, since a context has one authenticator
        self._authenticator = ThreadAuthenticator(self._context)
        self.socket = _socket(self._context, zmq.ROUTER, key, max_bytes)
        self.socket.set(zmq.BACKLOG, 1024)
        if key is not None:
            self._authenticator.configure_curve_callback(credentials_provider=_Clients(key))
            self._authenticator.start()
            self.socket.set(zmq.CURVE_SERVER, 1)
            self.socket.set(zmq.CURVE_SECRETKEY, KeyPair.derive(key, "server").secret)

    def close(self) -> None:
        self.socket.close()
        self._authenticator.stop()
        self._context.term()


def listen(endpoint: Endpoint, max_bytes: int, silence_seconds: float = math.inf) -> Listener:
    """It drops a client whose process or host has been silent for `silence_seconds`."""
    listener = Listener(endpoint.tcp_key, max_bytes)
    if silence_seconds < _LONGEST_TIMEOUT_SECONDS:
        listener.socket.set(zmq.HEARTBEAT_IVL, _HEARTBEAT_MS)
        listener.socket.set(zmq.HEARTBEAT_TIMEOUT, round(1000 * silence_seconds))
    # A client that connects anew replaces its old connection.
    listener.socket.set(zmq.ROUTER_HANDOVER, 1)
    try:
        if endpoint.socket_path:
            listener.socket.bind(f"ipc://{endpoint.socket_path}")
        else:
            ports.check_unserved(endpoint.port)
            is_local = endpoint.interface == "lo"
            listener.socket.bind(f"tcp://{'127.0.0.1' if is_local else '*'}:{endpoint.port}")
            if not is_local:
                ports.confine(endpoint.port, endpoint.interface)
    except BaseException:
        listener.close()
        raise
    return listener


def connect(endpoint: Endpoint, max_bytes: int, max_queued: int = 0) -> zmq.Socket:
    """Gives a socket that reconnects under the same name, and never blocks a sender."""
    socket = dealer(endpoint.tcp_key, max_bytes)
    socket.set(zmq.ROUTING_ID, uuid.uuid4().hex.encode())
    socket.set(zmq.SNDHWM, max_queued)  # 0 is no limit
    socket.set(zmq.SNDTIMEO, 0)
    socket.set(zmq.RECONNECT_IVL, RETRY_MS)
    socket.connect(f"{'ipc' if endpoint.socket_path else 'tcp'}://{endpoint.address}")
    return socket


def dealer(key: str | None, max_bytes: int) -> zmq.Socket:
    """Gives a DEALER socket, which the caller connects to a `Listener` with the same key."""
    socket = _socket(zmq.Context.instance(), zmq.DEALER, key, max_bytes)
    if key is not None:
        own = KeyPair.derive(key, "client")
        socket.set(zmq.CURVE_SERVERKEY, KeyPair.derive(key, "server").public)
        socket.set(zmq.CURVE_PUBLICKEY, own.public)
        socket.set(zmq.CURVE_SECRETKEY, own.secret)
    return socket


def _socket(context: zmq.Context, kind: int, key: str | None, max_bytes: int) -> zmq.Socket:
    socket: zmq.Socket = context.socket(kind)
    # ZeroMQ drops a connection that announces a larger message, before it allocates any of it.
    socket.set(zmq.MAXMSGSIZE, max_bytes + (0 if key is None else _CURVE_OVERHEAD_BYTES))
    socket.set(zmq.LINGER, 0)
    return socket


class _Clients:
    """Tells pyzmq's authenticator whom to admit. By itself, CURVE admits any client."""

    def __init__(self, key: str) -> None:
        self._public = KeyPair.derive(key, "client").public

    def callback(self, _domain: str, public: bytes) -> bool:
        return hmac.compare_digest(public, self._public)
