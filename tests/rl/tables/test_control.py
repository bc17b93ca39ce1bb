import contextlib
import threading

import pytest

from tests.support.agents import assert_same, configure, make_agent
from tests.support.tables import free_endpoint
from volley.rl.core import variables
from volley.rl.core.monitor import Monitor
from volley.rl.tables.control import ControlClient, ControlServer, WeightsVersion


@pytest.fixture
def ends():
    config = configure("CartPole-v1")
    learner, actor = make_agent(config), make_agent(config)
    with free_endpoint("native") as endpoint:
        server = ControlServer(endpoint, learner, in_background=True)
        server.publish(WeightsVersion(0, 0, 0))
        with contextlib.closing(ControlClient(endpoint, actor, Monitor())) as client:
            yield learner, server, actor, client
        server.stop()


def test_the_learner_trains_on_while_its_weights_are_sent_as_they_were(ends, monkeypatch):
    learner, server, actor, client = ends
    may_write, write = threading.Event(), server._server.write
    monkeypatch.setattr(server._server, "write", lambda *item: may_write.wait(30) and write(*item))
    bias = learner.network.value_head.bias
    bias.assign_add([1.0])
    published = variables.read(learner.policy)
    server.publish(WeightsVersion(0, 1, 0))
    bias.assign_add([1.0])
    assert client.await_newest().version == 0
    may_write.set()
    client.await_newest(lambda newest: newest.version == 1)
    assert client.load(0, 1).version == 1
    assert_same(variables.read(actor.policy), published)


def test_a_failure_to_send_ends_the_learner_and_holds_up_no_actor(ends, monkeypatch):
    _, server, _, client = ends
    write = server._server.write

    def refuse_weights(table, item):
        if "policy" in item:
            raise MemoryError
        write(table, item)

    monkeypatch.setattr(server._server, "write", refuse_weights)
    server.publish(WeightsVersion(0, 1, 0))
    client.await_newest(lambda newest: newest.version == 1)
    with pytest.raises(MemoryError):
        server.publish(WeightsVersion(0, 2, 0))
