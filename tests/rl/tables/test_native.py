"""What is particular to the native engine: its socket, its messages, and what it shares."""

import contextlib
import dataclasses
import os
import socket
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from tests.rl.tables.test_tables import NUMBER, round_of, send
from tests.support.tables import (
    WINDOW,
    connected,
    free_endpoint,
    numbers_in,
    packed,
    serving,
    window_table,
)
from volley.common.errors import RunError
from volley.envs.specs import ArraySpec
from volley.rl.tables import engines, packing
from volley.rl.tables.native import client as native_client
from volley.rl.tables.native import messages
from volley.rl.tables.native.sum_tree import SumTree
from volley.rl.tables.native.window_table import WindowTable
from volley.rl.tables.packing import WindowPacker
from volley.rl.tables.table_spec import TableSpec

QUEUE = TableSpec("queue", NUMBER, 100, "fifo")
NOBODY = 65534


@given(
    st_numpy.arrays(float, st.integers(1, 9), elements=st.sampled_from([0, 1e-9, 1, 1e9])),
    st.data(),
)
def test_a_sum_tree_never_draws_a_weight_of_zero(weights, data):
    weights[0] = 1
    size = data.draw(st.sampled_from([9, 64, 65, 64 * 64 + 1]))
    places = np.array(data.draw(st.permutations(range(size - 9, size)))[: len(weights)])
    sums = SumTree(np.full(size, 1e30))
    sums.set(np.arange(size), np.zeros(size))
    sums.set(places, weights)
    drawn, probabilities = sums.sample(100, np.random.default_rng(0))
    assert set(drawn) <= set(places[weights > 0])
    by_place = dict(zip(places, weights / weights.sum(), strict=True))
    np.testing.assert_allclose(probabilities, [by_place[place] for place in drawn])


def test_a_deep_sum_tree_draws_in_proportion():
    weights = np.zeros(64**2 + 70)
    places = [0, 63, 64, 64**2 - 1, 64**2, 64**2 + 69]
    weights[places] = [1, 2, 3, 4, 5, 5]
    drawn, _ = SumTree(weights).sample(20_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, weights / 20, atol=0.015)


def test_a_seed_repeats_the_samples_and_a_huge_capacity_costs_nothing():
    def sampled(seed):
        table = WindowTable(window_table(10**12), seed)
        table.insert(packed(range(50)))
        return numbers_in(table.sample(20).windows).tolist()

    assert sampled(1) == sampled(1) != sampled(2)


def test_a_row_is_held_once_though_several_messages_carry_it():
    table = window_table(99)
    with serving("native", table) as (server, endpoint), connected(endpoint, table) as client:
        stream = client.window_stream(table, slots=1, round_rows=4, stride_rows=1)
        stream.write(*round_of(0))
        rows, windows = round_of(4)
        stream.write(
            rows, windows._replace(last_rows=np.arange(2), states={"number": np.arange(4, 6)})
        )
        client.flush()
        _, held = server._windows["replay"].oldest_in(range(99), 99)
    assert numbers_in(WindowPacker(WINDOW).unpack(held.cells)).tolist() == [2, 3, 4, 5]
    assert len(set(map(id, held.cells[:, :-1].flat))) == 6


class Lossy:
    """A socket that loses the messages, in either direction, whose turn has come."""

    def __init__(self, real, losses):
        self.real, self.losses = real, iter(losses)

    def send(self, message, **options):
        if not next(self.losses, False):
            self.real.send(message, **options)

    def poll(self, _milliseconds):
        while self.real.poll(5):
            if not next(self.losses, False):
                return True
            self.real.recv()
        return False

    def __getattr__(self, name):
        return getattr(self.real, name)


@given(st.lists(st.booleans(), max_size=40))
def test_each_write_counts_once_and_in_order_whichever_messages_are_lost(losses):
    with serving("native", QUEUE) as (server, endpoint), connected(endpoint, QUEUE) as client:
        client._socket = Lossy(client._socket, losses)
        for first in (0, 3, 6):
            send(client, QUEUE, range(first, first + 3))
        assert server.take(QUEUE) == list(range(9))


def test_a_writer_that_was_frozen_for_long_is_not_forgotten():
    with serving("native", QUEUE, contact_seconds=0) as (server, endpoint):
        patient = dataclasses.replace(endpoint, contact_seconds=60)
        with connected(patient, QUEUE) as frozen, connected(patient, QUEUE) as other:
            frozen.write(QUEUE, np.int64(1))
            assert server.take(QUEUE, wait_seconds=60) == [1]
            send(other, QUEUE, [2])
            frozen.flush()
        assert server.take(QUEUE) == [2]


@pytest.mark.parametrize("uses_tcp", [False, True])
def test_a_client_goes_on_with_the_next_server(uses_tcp):
    with free_endpoint("native", uses_tcp=uses_tcp) as endpoint:
        first = engines.serve(endpoint, [QUEUE])
        with connected(endpoint, QUEUE) as client:
            send(client, QUEUE, [0, 1])
            first.stop()
            client.write(QUEUE, np.int64(2))
            second = engines.serve(endpoint, [QUEUE])
            send(client, QUEUE, [3])
        assert second.take(QUEUE) == [2, 3]
        second.stop()


KNOCK = """
import os, socket, sys
os.setuid(int(sys.argv[2]))
try:
    socket.socket(socket.AF_UNIX).connect(sys.argv[1])
except PermissionError:
    sys.exit(13)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_cannot_reach_the_socket_whatever_the_umask():
    earlier = os.umask(0)
    try:
        with serving("native", QUEUE) as (_, endpoint):
            knock = [sys.executable, "-c", KNOCK, endpoint.socket_path]
            assert [subprocess.call([*knock, str(user)]) for user in (0, NOBODY)] == [0, 13]
    finally:
        os.umask(earlier)


def test_a_temporary_folder_with_a_long_path_is_no_obstacle(tmp_path, monkeypatch):
    (long := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    with serving("native", QUEUE) as (server, endpoint), connected(endpoint, QUEUE) as client:
        send(client, QUEUE, [1])
        assert server.take(QUEUE) == [1]


def test_a_message_past_the_limit_is_dropped_when_its_length_is_announced():
    """This speaks ZeroMQ's wire protocol, ZMTP 3.0, since its library would send the content."""
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
    ready = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER"

    def is_dropped(length):
        with socket.socket(socket.AF_UNIX) as wire:
            wire.connect(endpoint.socket_path)
            wire.sendall(greeting + b"\x04" + bytes([len(ready)]) + ready)
            received = b""
            while b"ROUTER" not in received:
                received += wire.recv(1024)
            wire.sendall(b"\x02" + length.to_bytes(8, "big"))
            wire.settimeout(60 if length > messages.MAX_BYTES else 0.5)
            with contextlib.suppress(TimeoutError):
                while wire.recv(1024):
                    pass
                return True
            return False

    with serving("native", QUEUE) as (_, endpoint):
        assert is_dropped(messages.MAX_BYTES + 1) and not is_dropped(1000)


def test_an_item_past_the_limit_is_refused_by_its_writer(monkeypatch):
    table = TableSpec("t", ArraySpec((1000,), np.float32), 1, "fifo")
    with serving("native", table) as (_, endpoint), connected(endpoint, table) as client:
        monkeypatch.setattr(messages, "MAX_BYTES", 4000)
        with pytest.raises(RunError, match="too large for a table, which takes 4,000"):
            client.write(table, np.zeros(1000, np.float32))


def test_a_batch_may_be_larger_than_a_message_and_a_sample_than_an_lz4_block(monkeypatch):
    monkeypatch.setattr(messages, "MAX_BYTES", 5000)
    monkeypatch.setattr(native_client, "_BATCH_BYTES", 4000)
    monkeypatch.setattr(packing, "_MAX_BLOCK_BYTES", 4000)
    table = TableSpec("t", ArraySpec((1000,), np.uint8), 99, "fifo")
    noise = np.random.default_rng(0).integers(256, size=(20, 1000), dtype=np.uint8)
    with serving("native", table) as (server, endpoint), connected(endpoint, table) as writer:
        writer.write_batch(table, noise, len(noise))
        writer.flush()
        np.testing.assert_array_equal(server.take_batch(table, 99, wait_seconds=0), noise)


def mutations(original):
    def mutate(start, length, inserted):
        return original[:start] + inserted + original[start + length :]

    return st.builds(
        mutate, st.integers(0, len(original)), st.integers(0, 3), st.binary(max_size=3)
    )


WRITE = {"id": 0, "kind": "write", "table": "replay@run", "number": 1, "confirmed": 0}
PARTS = packed(range(3)).to_parts()
json_values = st.recursive(
    st.none()
    | st.integers()
    | st.floats()
    | st.sampled_from(["write", "read", "flush", "queue@run"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("id"), inner),
    max_leaves=3,
)
odd_messages = (
    st.binary(max_size=40)
    | mutations(messages.encode(WRITE, PARTS))
    | st.builds(
        messages.encode,
        st.dictionaries(st.sampled_from(list(WRITE)), json_values, max_size=3).map(WRITE.__or__),
        st.lists(st.sampled_from([*PARTS, b""]), max_size=5),
    )
)


@settings(max_examples=500)
@given(st.integers(0, 3).flatmap(lambda part: st.tuples(st.just(part), mutations(PARTS[part]))))
def test_changed_windows_are_refused_with_a_value_error_or_keep_their_signature(change):
    packer, (part, content) = WindowPacker(WINDOW), change
    with contextlib.suppress(ValueError):
        windows = packer.from_parts([*PARTS[:part], content, *PARTS[part + 1 :]], {})
        assert packer.unpack(windows.cells).steps["screen"].shape == (3, 3, 32, 16)


@settings(max_examples=40)
@given(st.lists(odd_messages, min_size=10, max_size=20))
def test_no_message_stops_the_server(sent):
    with serving("native", QUEUE, window_table(9), contact_seconds=20) as (server, endpoint):
        for message in sent:
            with zmq.Context.instance().socket(zmq.DEALER) as stranger:
                stranger.connect(f"ipc://{endpoint.socket_path}")
                stranger.send(message)
                stranger.send(messages.encode({"id": "last", "kind": "ping"}))
                while stranger.poll(20_000) and b'"last"' not in stranger.recv():
                    pass
            server.take(QUEUE)  # raises whatever has ended the server's thread
        with connected(endpoint, QUEUE) as client:
            send(client, QUEUE, [7])
        assert server.take(QUEUE) == [7]
