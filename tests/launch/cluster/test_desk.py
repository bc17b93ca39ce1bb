"""Whom the chief admits, over real sockets on the loopback."""

import dataclasses
import socket

import pytest

from tests.runs import wait_for
from volley.errors import InputError
from volley.launch.cluster import network
from volley.launch.cluster.desk import Desk, Greeting, identity
from volley.launch.cluster.wire import Wire
from volley.launch.job import Job
from volley.launch.roles import Role
from volley.rl.replay import ports
from volley.rl.replay.client import Endpoint

OURS = identity("launch-1") | {"run id": "run-1"}
ACTOR = Role("actor", 0)


@pytest.fixture
def desk():
    with ports.reserve() as holder:
        port = holder.getsockname()[1]
        interface = network.of_chief("localhost", None)
        with Desk(interface, port, [ACTOR], OURS, {}, hang_seconds=600, wait_seconds=1) as opened:
            opened.address = interface.address, port
            yield opened


def call(desk, index=0, beside=None, **changes):
    wire = Wire(socket.create_connection(desk.address))
    greeting = Greeting(
        "actor", index, "there", 7, ("lo", "127.0.0.1"), [], identity(None) | changes
    )
    wire.send(greeting=dataclasses.asdict(greeting))

    def answers():
        desk.serve()
        if beside:
            beside.exchange()
        return wire.exchange()

    return wire, wait_for(answers)[0]


@pytest.mark.parametrize("key", ["run id", "launch id", "volley-rl version", "protocol"])
def test_a_peer_that_differs_is_refused_with_both_values(desk, key):
    _, answer = call(desk, **{key: "other"})
    assert answer == {"refusal": f"its {key} is other, and the chief's is {OURS[key]}"}
    assert not desk.has(ACTOR)


def test_a_role_is_admitted_once_and_again_when_its_holder_has_gone(desk):
    assert "the run has 1 of this kind" in call(desk, index=1)[1]["refusal"]
    first, answer = call(desk)
    assert answer["identity"] == OURS and desk.has(ACTOR)
    assert "runs on there already (pid 7)" in call(desk, beside=first)[1]["refusal"]
    assert "identity" in call(desk)[1]  # while the first is silent
    wait_for(lambda: first.exchange() or not first.is_open)


def test_a_learner_is_known_by_its_own_address_whatever_has_forwarded_its_call(desk, monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "")
    desk.roles = [learner := Role("learner", 1)]
    greeting = Greeting("learner", 1, "there", 7, ("ib0", "10.77.0.2"), [11, 12], OURS)
    wire = Wire(socket.create_connection(desk.address))
    wire.send(greeting=dataclasses.asdict(greeting))
    wait_for(lambda: desk.serve() and desk.has(learner))
    chief = Endpoint("run-1", 1)
    job = desk.with_learners(Job(None, None, None, None, chief, (chief,), (chief,), 0))
    found = [(each.address, each.interface) for each in (job.replays[1], job.collectives[1])]
    assert found == [("10.77.0.2:11", "ib0"), ("10.77.0.2:12", "ib0")]


@pytest.mark.parametrize("noise", [b"GET / HTTP/1.1\r\n\r\n", b"[1]\n", b"\xff\n", b"7\n"])
def test_a_stranger_is_sent_away(desk, noise):
    stranger = socket.create_connection(desk.address)
    stranger.sendall(noise)
    wire = Wire(stranger)
    wait_for(lambda: desk.serve() or wire.exchange() or not wire.is_open)
    assert "identity" in call(desk)[1]


def test_an_interface_that_this_host_lacks_is_named():
    with pytest.raises(InputError, match=r"no IPv4 interface ib77. It has .*lo"):
        network.named("ib77")
