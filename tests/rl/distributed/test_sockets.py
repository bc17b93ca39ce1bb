"""Who gets through to a run's sockets. All of them are the tests' own, on the loopback."""

import contextlib
import dataclasses
import os
import select
import socket
import subprocess
import sys

import numpy as np
import pytest
import zmq

from tests.support.runs import wait_for
from tests.support.tables import connected, free_endpoint, serving
from volley.common import keys
from volley.envs.specs import ArraySpec
from volley.rl.distributed import sockets
from volley.rl.tables.native import messages
from volley.rl.tables.table_spec import TableSpec

KEY = keys.generate()
LIMIT_BYTES = 1000
NOBODY = 65534
QUEUE = TableSpec("queue", ArraySpec((), np.int64), 9, "fifo")


def bound(server):
    return f"tcp://127.0.0.1:{server.bind_to_random_port('tcp://127.0.0.1')}"


def is_delivered(client, server, message=b"hello"):
    """Waits for the message or for the end of the connection, and closes the client."""
    with client, client.get_monitor_socket(zmq.EVENT_DISCONNECTED) as ended:
        client.connect(bound(server))
        client.send(message)
        ready, *_ = zmq.select([server, ended], [], [], 60)
        client.disable_monitor()
    assert ready
    return server in ready and server.recv_multipart()[-1] == message


@pytest.fixture
def server():
    with contextlib.closing(sockets.Listener(KEY, LIMIT_BYTES)) as listener:
        yield listener.socket


@pytest.mark.parametrize(
    ("key", "is_admitted"),
    [(KEY, True), (keys.generate(), False), (None, False)],
    ids=["the key", "another key", "no key"],
)
def test_only_a_client_with_the_key_is_heard(server, key, is_admitted):
    assert is_delivered(sockets.dealer(key, LIMIT_BYTES), server) == is_admitted


def test_the_servers_public_key_admits_nobody(server):
    client = sockets.dealer(KEY, LIMIT_BYTES)
    client.curve_publickey, client.curve_secretkey = zmq.curve_keypair()
    assert not is_delivered(client, server)


@pytest.mark.parametrize("speaks_curve", [True, False])
def test_a_client_says_nothing_to_a_server_that_admits_all_but_lacks_the_key(speaks_curve):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as other:
        if speaks_curve:
            other.curve_server, other.curve_secretkey = True, zmq.curve_keypair()[1]
        assert not is_delivered(sockets.dealer(KEY, LIMIT_BYTES), other)


@pytest.mark.parametrize(("size", "fits"), [(LIMIT_BYTES, True), (LIMIT_BYTES + 1, False)])
def test_the_limit_counts_a_message_before_its_encryption(server, size, fits):
    assert is_delivered(sockets.dealer(KEY, LIMIT_BYTES), server, bytes(size)) == fits


def test_the_wire_shows_no_message(server):
    message, seen = b"the weights" * 9, b""
    port = int(bound(server).rpartition(":")[2])
    with socket.create_server(("127.0.0.1", 0)) as relay, sockets.dealer(KEY, 1000) as client:
        client.connect(f"tcp://127.0.0.1:{relay.getsockname()[1]}")
        client.send(message)
        with relay.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            while not server.poll(0):
                for source in select.select([near, far], [], [], 0.05)[0]:
                    data = source.recv(4096)
                    assert data
                    (far if source is near else near).sendall(data)
                    seen += data
    assert server.recv_multipart()[-1] == message and b"weights" not in seen


def test_tables_answer_no_client_with_another_key():
    with serving("native", QUEUE, uses_tcp=True) as (_, endpoint):
        other = dataclasses.replace(endpoint, key=keys.generate(), contact_seconds=0.5)
        with pytest.raises(ConnectionError, match="no answer"):
            connected(other, QUEUE)
        assert endpoint.key not in repr(endpoint)


def test_a_client_of_tables_does_not_hang_on_a_foreign_server():
    with (
        free_endpoint("native", contact_seconds=2, uses_tcp=True) as endpoint,
        contextlib.closing(sockets.Listener(None, LIMIT_BYTES)) as foreign,
    ):
        foreign.socket.bind(f"tcp://{endpoint.address}")
        with pytest.raises(ConnectionError, match=r"not this run's server|no answer"):
            connected(endpoint, QUEUE)


WRITE_AS_NOBODY = f"""
import os, sys, zmq
from volley.rl.distributed import sockets
os.setgid({NOBODY}), os.setuid({NOBODY})
client = sockets.dealer(input() or None, 1000)
ended = client.get_monitor_socket(zmq.EVENT_DISCONNECTED)
client.connect(sys.argv[1])
for message in sys.argv[2:]:
    client.send(bytes.fromhex(message))
print(client in zmq.select([client, ended], [], [], 60)[0], flush=True)
os._exit(0)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_reaches_tables_over_tcp_only_when_given_the_key():
    write = {"id": 0, "kind": "write", "table": "queue@run", "number": 1, "confirmed": 0}
    sent = [(write, [np.int64(7).tobytes()]), ({"id": 1, "kind": "ping"}, [])]
    with serving("native", QUEUE, uses_tcp=True) as (tables, endpoint):
        command = [sys.executable, "-c", WRITE_AS_NOBODY, f"tcp://{endpoint.address}"]
        command += [messages.encode(*message).hex() for message in sent]
        assert subprocess.check_output(command, input="\n", text=True) == "False\n"
        assert tables.size(QUEUE) == 0
        assert subprocess.check_output(command, input=endpoint.key, text=True) == "True\n"
        assert wait_for(lambda: tables.take(QUEUE), 20) == [7]
