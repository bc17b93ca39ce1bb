import contextlib
import dataclasses
import threading

import numpy as np
import pytest
import tree
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from tests.support.agents import assert_same
from tests.support.strategies import nests
from volley.envs import specs
from volley.envs.specs import ArraySpec, SpecMismatchError
from volley.rl.core.monitor import Monitor, Stopped
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.client import TableClient
from volley.rl.tables.server import TableServer
from volley.rl.tables.table_spec import TableSpec

NUMBER = ArraySpec((), np.int64)
PAIR = {"reward": ArraySpec((), np.float32), "value": ArraySpec((), np.float32)}


@contextlib.contextmanager
def serving(table):
    with ports.reserve() as holder:
        endpoint = Endpoint("ours", holder.getsockname()[1], contact_seconds=1)
        server = TableServer(endpoint, [table])
        try:
            yield server, endpoint
        finally:
            server.stop()


def fill(server, table, priorities):
    for number, priority in enumerate(priorities):
        server.connection.write(table, np.int64(number), priority)
    server.connection.flush()


arrays = st_numpy.arrays(
    st.sampled_from(["uint8", "int32", "int64", "float32", "float64", "bool"]),
    st_numpy.array_shapes(min_dims=0, max_side=3),
)


@settings(max_examples=25)
@given(nests(arrays))
def test_any_nest_comes_back_bit_for_bit(item):
    table = TableSpec("items", specs.spec_of(item), max_items=1)
    with serving(table) as (server, _):
        server.connection.write(table, item)
        server.connection.flush()
        (back,) = server.connection.sample(table)
    assert_same(back, item)
    assert [x.tobytes() for x in tree.flatten(back)] == [x.tobytes() for x in tree.flatten(item)]


@pytest.mark.parametrize(
    ("sampler", "remover", "expected"),
    [
        ("fifo", "fifo", [1, 2, 3]),
        ("lifo", "fifo", [3, 2, 1]),
        ("max_heap", "min_heap", [0, 3, 1]),
        ("min_heap", "max_heap", [2, 1, 3]),
    ],
)
def test_sampler_remover_and_size(sampler, remover, expected):
    table = TableSpec("t", NUMBER, 3, sampler, remover, max_times_sampled=1)
    with serving(table) as (server, _):
        fill(server, table, [9, 2, 1, 3])
        assert server.take_ready(table, 10) == expected
        assert server.take_ready(table, 10) == []


def test_prioritized_sampling_and_times_sampled():
    table = TableSpec("t", NUMBER, 9, "prioritized", max_times_sampled=30)
    with serving(table) as (server, _):
        fill(server, table, [0, 1])
        assert server.connection.sample(table, 30) == [1] * 30
        assert server.size(table) == 1


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"value": ArraySpec((2,), "float32")}, r"value: expected float32\[\], got float32\[2\]"),
        ({"value": ArraySpec((), "float64")}, r"value: expected float32\[\], got float64\[\]"),
        ({"value": None}, r"value: expected float32\[\], got no such field"),
        ({"extra": NUMBER}, r"extra: expected no such field, got int64\[\]"),
        ({"value": None, "worth": PAIR["value"]}, r"(?s)value: expected.*worth: expected no"),
    ],
)
def test_a_misfit_is_refused_on_connecting_and_on_writing(change, fault):
    table = TableSpec("t", PAIR, 1)
    other = {name: spec for name, spec in (PAIR | change).items() if spec}
    with serving(table) as (server, endpoint):
        with pytest.raises(SpecMismatchError, match=fault):
            TableClient(endpoint, [dataclasses.replace(table, signature=other)], Monitor())
        with pytest.raises(SpecMismatchError, match=fault):
            server.connection.write(table, specs.zeros(other))
        assert server.size(table) == 0


@pytest.mark.parametrize("priority", [-1, np.inf, np.nan])
def test_impossible_priorities_are_refused(priority):
    table = TableSpec("t", NUMBER, 1)
    with serving(table) as (server, _), pytest.raises(ValueError, match="priority"):
        server.connection.write(table, np.int64(0), priority)


def test_another_run_can_neither_share_the_port_nor_connect():
    table = TableSpec("t", NUMBER, 1)
    with serving(table) as (_, endpoint):
        theirs = dataclasses.replace(endpoint, run_id="theirs")
        with pytest.raises(ConnectionError, match="taken by another server"):
            TableServer(theirs, [table])
        with pytest.raises(ConnectionError, match="expected the table t@theirs, found t@ours"):
            TableClient(theirs, [table], Monitor())


def test_a_full_queue_makes_a_writer_wait_but_it_can_be_stopped():
    class StopsAtThirdHeartbeat(Monitor):
        heartbeats = None

        def heartbeat(self):
            if self.heartbeats is not None and next(self.heartbeats) == 2:
                raise Stopped

    table = TableSpec("t", NUMBER, 1, "fifo", max_times_sampled=1, blocks_when_full=True)
    with serving(table) as (server, endpoint):
        monitor = StopsAtThirdHeartbeat()
        with contextlib.closing(TableClient(endpoint, [table], monitor)) as writer:
            monitor.heartbeats = iter(range(1000))
            writer.write(table, np.int64(0))
            writer.write(table, np.int64(1))
            with pytest.raises(Stopped):
                writer.flush()
            threading.Timer(0.5, server.take_ready, [table, 1]).start()
            writer.flush()
        assert server.take_ready(table, 5) == [1]


def test_a_server_that_never_comes_is_an_error_and_no_silent_wait():
    with ports.reserve() as holder, pytest.raises(ConnectionError, match="no answer from"):
        TableClient(Endpoint("r", holder.getsockname()[1], contact_seconds=0.2), [], Monitor())
