"""Whom the chief admits, over real sockets on the loopback."""

import dataclasses
import socket

import pytest

from tests.support.runs import wait_for
from volley.common.errors import InputError
from volley.launch.roles.job import Job
from volley.launch.roles.role import Role
from volley.launch.supervisor.connection import Connection
from volley.launch.supervisor.coordinator import Coordinator, JoinRequest, identity
from volley.launch.system import network
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint

OURS = identity("launch-1") | {"run id": "run-1"}
ACTOR = Role("actor", 0)


@pytest.fixture
def coordinator():
    with ports.reserve() as holder:
        port = holder.getsockname()[1]
        interface = network.of_chief("localhost", None)
        with Coordinator(
            interface, port, [ACTOR], OURS, {}, hang_seconds=600, wait_seconds=1
        ) as opened:
            opened.address = interface.address, port
            yield opened


def join(coordinator, index=0, beside=None, **changes):
    connection = Connection(socket.create_connection(coordinator.address))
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
    connection = Connection(socket.create_connection(coordinator.address))
    connection.send(greeting=dataclasses.asdict(request))
    wait_for(lambda: coordinator.serve() and coordinator.has(learner))
    chief = Endpoint("run-1", 1)
    job = coordinator.with_learners(Job(None, None, None, None, chief, (chief,), (chief,), 0))
    found = [(each.address, each.interface) for each in (job.replays[1], job.collectives[1])]
    assert found == [("10.77.0.2:11", "ib0"), ("10.77.0.2:12", "ib0")]


@pytest.mark.parametrize("noise", [b"GET / HTTP/1.1\r\n\r\n", b"[1]\n", b"\xff\n", b"7\n"])
def test_what_is_no_node_agent_is_disconnected(coordinator, noise):
    scanner = socket.create_connection(coordinator.address)
    scanner.sendall(noise)
    connection = Connection(scanner)
    wait_for(lambda: coordinator.serve() or connection.exchange() or not connection.is_open)
    assert "identity" in join(coordinator)[1]


def test_an_interface_that_this_host_lacks_is_named():
    with pytest.raises(InputError, match=r"no IPv4 interface ib77. It has .*lo"):
        network.named("ib77")
