"""Whom the chief admits, over real sockets on the loopback."""

import concurrent.futures
import contextlib
import dataclasses
import socket
import subprocess
import sys

import pytest

from tests.support.runs import wait_for
from volley.common import keys
from volley.common.errors import InputError, RunError
from volley.launch.config.cluster import Cluster
from volley.launch.roles.job import Job
from volley.launch.roles.role import Role
from volley.launch.supervisor import connection as connections
from volley.launch.supervisor import node_agent
from volley.launch.supervisor.connection import Client, HandshakeError
from volley.launch.supervisor.coordinator import Coordinator, JoinRequest, identity
from volley.launch.system import network
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint

OURS = identity("launch-1") | {"run id": "run-1"}
ACTOR = Role("actor", 0)
KEY = keys.generate()


@pytest.fixture
def coordinator():
    with ports.reserve() as holder:
        port = holder.getsockname()[1]
        interface = network.of_chief("localhost", None)
        with Coordinator(
            interface, port, KEY, [ACTOR], OURS, {}, hang_seconds=600, wait_seconds=1
        ) as opened:
            opened.address = interface.address, port
            yield opened


def join(coordinator, index=0, beside=None, **changes):
    connection = Client(*coordinator.address, KEY)
    request = JoinRequest(
        "actor", index, "there", 7, ("lo", "127.0.0.1"), [], identity(None) | changes
    )
    connection.send(greeting=dataclasses.asdict(request))

    def replies():
        coordinator.serve()
        if beside:
            beside.exchange()
        return connection.exchange()

    return connection, wait_for(replies)[0]


@pytest.mark.parametrize("key", ["run id", "launch id", "volley-rl version", "protocol"])
def test_a_peer_that_differs_is_refused_with_both_values(coordinator, key):
    _, reply = join(coordinator, **{key: "other"})
    assert reply == {"refusal": f"its {key} is other, and the chief's is {OURS[key]}"}
    assert not coordinator.has(ACTOR)


def test_a_role_is_admitted_once_and_again_when_its_holder_has_gone(coordinator):
    assert "the run has 1 of this kind" in join(coordinator, index=1)[1]["refusal"]
    first, reply = join(coordinator)
    assert reply["identity"] == OURS and coordinator.has(ACTOR)
    assert "runs on there already (pid 7)" in join(coordinator, beside=first)[1]["refusal"]
    assert "identity" in join(coordinator)[1]  # while the first is silent
    wait_for(lambda: first.exchange() or not first.is_open)


def test_a_learner_is_known_by_its_own_address_whatever_has_forwarded_its_connection(
    coordinator, monkeypatch
):
    monkeypatch.setenv("no_grpc_proxy", "")
    coordinator.roles = [learner := Role("learner", 1)]
    request = JoinRequest("learner", 1, "there", 7, ("ib0", "10.77.0.2"), [11, 12], OURS)
    connection = Client(*coordinator.address, KEY)
    connection.send(greeting=dataclasses.asdict(request))
    wait_for(lambda: coordinator.serve() and coordinator.has(learner))
    chief = Endpoint("run-1", 1)
    job = coordinator.with_learners(Job(None, None, None, None, chief, (chief,), (chief,), 0))
    found = [(each.address, each.interface) for each in (job.replays[1], job.collectives[1])]
    assert found == [("10.77.0.2:11", "ib0"), ("10.77.0.2:12", "ib0")]
    assert job.replays[1].key == chief.key


@pytest.mark.parametrize("noise", [b"GET / HTTP/1.1\r\n\r\n", b'{"greeting": {}}\n'])
def test_what_is_no_node_agent_is_disconnected(coordinator, noise):
    with socket.create_connection(coordinator.address, 20) as scanner:
        scanner.sendall(noise)
        with contextlib.suppress(ConnectionResetError):
            while scanner.recv(1024):
                pass
    assert "identity" in join(coordinator)[1]


@pytest.mark.parametrize("noise", [b"[1]", b"\xff", b"7"])
def test_a_holder_of_the_key_that_sends_no_message_is_disconnected(coordinator, noise):
    connection, _ = join(coordinator)
    connection.socket.send(noise)
    wait_for(lambda: coordinator.serve() or connection.exchange() or not connection.is_open, 20)
    assert not coordinator.has(ACTOR)


def test_a_peer_that_is_killed_is_lost_at_once(coordinator):
    script = f"""
import sys
from volley.launch.supervisor.connection import Client
client = Client(*{coordinator.address}, input())
client.send(greeting=dict(
    kind="actor", index=0, host="there", pid=7, interface=[], ports=[], identity=dict()
))
input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, text=True) as peer:
        print(KEY, file=peer.stdin, flush=True)
        wait_for(lambda: coordinator.serve() and coordinator.has(ACTOR))
        peer.kill()
    wait_for(lambda: coordinator.serve() or not coordinator.has(ACTOR), 20)  # not hang_seconds


def test_a_chief_that_ends_is_lost_at_once_but_after_its_last_message():
    with ports.reserve() as holder:
        address = "127.0.0.1", holder.getsockname()[1]
        with contextlib.closing(connections.Server(*address, KEY)) as server:
            client = Client(*address, KEY)
            client.send()
            wait_for(server.accept)[0].send(end=None)
            assert client.socket.poll(20_000)
    heard = []
    wait_for(lambda: heard.extend(client.exchange()) or not client.is_open, 20)
    assert heard == [{"end": None}]


def test_a_message_past_the_limit_is_refused_by_its_sender(coordinator, monkeypatch):
    connection, _ = join(coordinator)
    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"too large .* takes 1,000"):
        patch.setattr(connections, "MAX_BYTES", 1000)
        connection.send(output="x" * 1000)


def run_agent(address, key, monkeypatch):
    monkeypatch.setattr(node_agent, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(node_agent.forking, "kill_descendants", lambda: None)  # pytest's
    cluster = Cluster(address=address[0], port=address[1], wait_seconds=0.3)
    node_agent.NodeAgent(ACTOR, cluster, key, None, []).run()


def test_a_node_agent_with_another_key_is_told_so(coordinator, monkeypatch):
    with pytest.raises(HandshakeError):
        Client(*coordinator.address, keys.generate())
    with pytest.raises(InputError, match=r"127.0.0.1:\d+ has another key than actor 0.*--key_file"):
        run_agent(coordinator.address, keys.generate(), monkeypatch)
    assert coordinator.serve() == [] and not coordinator.has(ACTOR)


def test_a_port_that_is_closed_or_forwarded_to_nothing_is_no_wrong_key(monkeypatch):
    def accept_and_close():
        with contextlib.suppress(OSError):
            while True:
                forwarder.accept()[0].close()

    with ports.reserve() as forwarder, concurrent.futures.ThreadPoolExecutor(1) as thread:
        address = "127.0.0.1", forwarder.getsockname()[1]
        with pytest.raises(RunError, match=r"no answer from the chief .*: Connection refused"):
            run_agent(address, KEY, monkeypatch)
        forwarder.listen()
        thread.submit(accept_and_close)
        try:
            with pytest.raises(RunError, match="what listens there is no chief learner"):
                run_agent(address, KEY, monkeypatch)
        finally:
            forwarder.shutdown(socket.SHUT_RDWR)


def test_a_port_that_is_taken_is_named(coordinator):
    interface, port = coordinator.interface, coordinator.address[1]
    with pytest.raises(InputError, match=f"cannot listen on 127.0.0.1:{port}: Address already"):
        Coordinator(interface, port, KEY, [], OURS, {}, hang_seconds=1, wait_seconds=1)


def test_an_interface_that_this_host_lacks_is_named():
    with pytest.raises(InputError, match=r"no IPv4 interface ib77. It has .*lo"):
        network.named("ib77")
