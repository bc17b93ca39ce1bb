"""What both engines must do alike."""

import concurrent.futures
import dataclasses
import importlib.util
import threading

import numpy as np
import pytest
import tree
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from tests.support.agents import assert_same
from tests.support.runs import wait_for
from tests.support.strategies import nests
from tests.support.tables import (
    ENGINES,
    connected,
    free_endpoint,
    numbers_in,
    packed,
    serving,
    window_table,
    windows_of,
)
from volley.common.errors import InputError
from volley.envs import specs
from volley.envs.specs import ArraySpec, SpecMismatchError
from volley.rl.core.monitor import Monitor, Stopped
from volley.rl.tables import engines
from volley.rl.tables.engine import NewWindows
from volley.rl.tables.table_spec import TableSpec

NUMBER = ArraySpec((), np.int64)
PAIR = {"reward": ArraySpec((), np.float32), "value": ArraySpec((), np.float32)}
SAMPLE_WINDOWS = 500


@pytest.fixture(params=ENGINES, scope="module")
def engine(request):
    return request.param


def send(client, table, numbers):
    for number in numbers:
        client.write(table, np.int64(number))
    client.flush()


arrays = st_numpy.arrays(
    st.sampled_from(["uint8", "int32", "int64", "float32", "float64", "bool"]),
    st_numpy.array_shapes(min_dims=0, max_side=3),
)
screens = st_numpy.arrays("uint8", st.sampled_from([(512,), (2, 20, 20)]))
texts = st.binary().map(lambda text: np.array(text, object))


@settings(max_examples=25)
@given(nests(arrays | screens))
def test_any_nest_comes_back_bit_for_bit(engine, item):
    table = TableSpec("items", specs.spec_of(item), 1, "newest")
    with serving(engine, table) as (_, endpoint), connected(endpoint, table) as client:
        client.write(table, item)
        client.flush()
        back = client.newest(table)
    assert_same(back, item)
    assert [x.tobytes() for x in tree.flatten(back)] == [x.tobytes() for x in tree.flatten(item)]


@settings(max_examples=15)
@given(nests(arrays | screens), st.integers(1, 4))
def test_a_batch_of_items_comes_back_in_order_and_in_any_pieces(engine, item, first):
    table = TableSpec("items", specs.spec_of(item), 9, "fifo")
    items = tree.map_structure(lambda x: np.stack([x, np.zeros_like(x), np.ones_like(x)] * 2), item)
    with serving(engine, table) as (server, endpoint), connected(endpoint, table) as client:
        client.write_batch(table, items, 6)
        client.flush()
        for piece in (slice(first), slice(first, 6)):
            back = server.take_batch(table, len(range(6)[piece]), wait_seconds=0)
            assert_same(back, tree.map_structure(lambda x, piece=piece: x[piece], items))
        assert server.take_batch(table, 1, wait_seconds=0) is None
        with pytest.raises(specs.SpecMismatchError, match="does not fit the table items"):
            client.write_batch(table, items, 5)


@settings(max_examples=10)
@given(st.lists(st.fixed_dictionaries({"a": texts, "b": st.just(np.int64(7)), "c": texts})))
def test_texts_of_any_length_come_back(engine, items):
    text = ArraySpec((), object)
    table = TableSpec("items", {"a": text, "b": NUMBER, "c": text}, 1000, "fifo")
    with serving(engine, table) as (server, _):
        for item in items:
            server.write(table, item)
        assert server.take(table) == items


def test_a_queue_gives_each_item_once_and_drops_the_oldest_when_full(engine):
    table = TableSpec("t", NUMBER, 3, "fifo")
    with serving(engine, table) as (server, endpoint), connected(endpoint, table) as client:
        send(client, table, range(5))
        assert server.size(table) == 3
        assert [server.take(table, most) for most in (2, 2, 2)] == [[2, 3], [4], []]
        threading.Timer(0.1, send, [client, table, [5]]).start()
        assert server.take(table, wait_seconds=60) == [5]
        wait_for(lambda: not any(type(each) is threading.Timer for each in threading.enumerate()))


def test_a_store_gives_its_newest_item_again_and_again_and_waits_for_the_first(engine):
    table = TableSpec("t", NUMBER, 1, "newest")
    with serving(engine, table) as (server, endpoint), connected(endpoint, table) as client:
        (first := threading.Timer(0.1, server.write, [table, np.int64(1)])).start()
        assert [client.newest(table), client.newest(table)] == [1, 1]
        first.join()
        server.write(table, np.int64(2))
        assert client.newest(table) == 2


class StopsAtThirdHeartbeat(Monitor):
    heartbeats = None

    def heartbeat(self):
        if self.heartbeats is not None and next(self.heartbeats) == 2:
            raise Stopped


def test_a_full_queue_makes_a_writer_wait_but_it_can_be_stopped(engine):
    table, monitor = (
        TableSpec("t", NUMBER, 1, "fifo", blocks_when_full=True),
        StopsAtThirdHeartbeat(),
    )
    with (
        serving(engine, table) as (server, endpoint),
        connected(endpoint, table, monitor=monitor) as writer,
    ):
        monitor.heartbeats = iter(range(1000))
        with pytest.raises(Stopped):
            send(writer, table, [0, 1])
        assert server.size(table) == 1
        threading.Timer(0.5, server.take, [table, 1]).start()
        writer.flush()
        assert server.take(table, 5) == [1]


def test_writers_that_wait_for_one_queue_lose_nothing_and_keep_their_order(engine):
    table = TableSpec("t", NUMBER, 2, "fifo", blocks_when_full=True)

    def write(first):
        with connected(endpoint, table) as client:
            for start in range(first, first + 60, 3):
                send(client, table, range(start, start + 3))

    with (
        serving(engine, table) as (server, endpoint),
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        writers, taken = [pool.submit(write, first) for first in (0, 100, 200)], []
        while not all(writer.done() for writer in writers) or server.size(table):
            taken += server.take(table, wait_seconds=0.05)
    for first in (0, 100, 200):
        assert [n for n in taken if first <= n < first + 100] == list(range(first, first + 60))


def fresh_sample(server, table):
    """Reverb draws a few samples ahead, and sends priorities in the background."""
    server.set_priorities(table, np.zeros(0, np.uint64), np.zeros(0))
    return [server.sample(table, SAMPLE_WINDOWS) for _ in range(6)][-1]


@pytest.mark.parametrize(
    ("sampler", "exponent", "weights"),
    [
        ("uniform", 1, [1, 1, 1, 1]),
        ("prioritized", 1, [1, 4, 9, 16]),
        ("prioritized", 0.5, [1, 2, 3, 4]),
    ],
)
def test_windows_are_drawn_as_often_as_their_probabilities_say(engine, sampler, exponent, weights):
    table, expected = window_table(4, sampler, exponent), np.divide(weights, sum(weights))
    with serving(engine, table) as (server, _):
        server.insert(table, packed([-1, 0, 1, 2, 3], [99, 1, 4, 9, 16]))
        samples = [server.sample(table, SAMPLE_WINDOWS) for _ in range(40)]
        assert server.traffic(table)[0] == 5
    numbers = np.concatenate([numbers_in(sample.windows) for sample in samples])
    np.testing.assert_allclose(np.bincount(numbers) / len(numbers), expected, atol=0.021)  # 6 sigma
    probabilities = np.concatenate([sample.probabilities for sample in samples])
    np.testing.assert_allclose(probabilities, expected[numbers])


operations = st.lists(
    st.tuples(
        st.integers(1, 9),  # windows to insert
        st.lists(st.tuples(st.integers(0, 99), st.integers(1, 4)), max_size=5),  # new priorities
    ),
    min_size=1,
    max_size=4,
)


@settings(max_examples=12)
@given(st.integers(1, 7), operations)
def test_a_replay_table_behaves_like_a_list(engine, capacity, operations):
    table, model, keys = window_table(capacity), [], {}
    with serving(engine, table) as (server, _):
        for count, changes in operations:
            numbers = range(len(model), len(model) + count)
            server.insert(table, packed(numbers, np.full(count, 2)))
            model += [2] * count
            # Some of these windows have been removed since they were sampled, and some come twice.
            changes = [(list(keys)[which % len(keys)], new) for which, new in changes if keys]
            changed = np.array([keys[number] for number, _ in changes], np.uint64)
            server.set_priorities(table, changed, np.float32([new for _, new in changes]))
            for number, new in changes:
                model[number] = new

            sample, held = fresh_sample(server, table), range(len(model))[-capacity:]
            drawn = numbers_in(sample.windows)
            assert server.size(table) == len(held) and set(drawn) == set(held)
            expected = np.take(model, drawn) / sum(model[-capacity:])
            np.testing.assert_allclose(sample.probabilities, expected)
            keys |= dict(zip(drawn.tolist(), np.asarray(sample.keys).tolist(), strict=True))
    assert len(set(keys.values())) == len(keys)


def round_of(first, priority=1.0):
    """Gives four rows of one slot, and the windows that end in the last two."""
    steps = windows_of(range(first, first + 4)).steps
    rows = {name: np.ascontiguousarray(column[:, -1:]) for name, column in steps.items()}
    ends = np.array([2, 3])
    return rows, NewWindows(np.zeros(2, int), ends, {"number": first + ends}, np.full(2, priority))


def test_a_stream_checks_its_rows_states_and_priorities(engine):
    table = window_table(9)
    with serving(engine, table) as (server, endpoint), connected(endpoint, table) as client:
        stream = client.window_stream(table, slots=1, round_rows=4, stride_rows=1)
        rows, windows = round_of(0)
        with pytest.raises(SpecMismatchError, match="steps/count: expected no such field"):
            stream.write({"screen": rows["screen"], "count": rows["number"]}, windows)
        with pytest.raises(SpecMismatchError, match="state/number: expected int64"):
            stream.write(rows, windows._replace(states={"number": np.zeros(2)}))
        for priority in (-1, 0, np.inf, np.nan):
            with pytest.raises(ValueError, match="priority"):
                stream.write(*round_of(0, priority))
            with pytest.raises(ValueError, match="priority"):
                server.set_priorities(table, np.zeros(1, np.uint64), np.array([priority]))
        stream.write(rows, windows)
        client.flush()
        assert set(numbers_in(fresh_sample(server, table).windows)) == {2, 3}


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
def test_a_misfit_is_refused_on_connecting_and_on_writing(engine, change, fault):
    table = TableSpec("t", PAIR, 1, "fifo")
    other = {name: spec for name, spec in (PAIR | change).items() if spec}
    with serving(engine, table) as (server, endpoint), connected(endpoint, table) as client:
        with pytest.raises(SpecMismatchError, match=fault):
            connected(endpoint, dataclasses.replace(table, signature=other))
        for writer in (client, server):
            with pytest.raises(SpecMismatchError, match=fault):
                writer.write(table, specs.zeros(other))
        assert server.size(table) == 0


def test_another_run_can_neither_share_the_port_nor_connect(engine):
    table = TableSpec("t", NUMBER, 1, "fifo")
    with serving(engine, table, uses_tcp=True) as (_, endpoint):
        theirs = dataclasses.replace(endpoint, run_id="theirs")
        with pytest.raises(ConnectionError, match="taken by another server"):
            engines.serve(theirs, [table])
        with pytest.raises(ConnectionError, match="expected the table t@theirs, found t@run"):
            connected(theirs, table)


def test_a_server_that_never_comes_is_an_error_and_no_silent_wait(engine):
    with free_endpoint(engine, 0.2) as endpoint, pytest.raises(ConnectionError, match="no answer"):
        connected(endpoint)


def test_reading_from_another_host_that_has_gone_has_a_deadline(engine):
    table = TableSpec("t", NUMBER, 1, "newest")
    with serving(engine, table, uses_tcp=True) as (server, endpoint):
        afar = dataclasses.replace(endpoint, host="localhost", contact_seconds=3)
        with connected(afar, table) as client:
            server.write(table, np.int64(7))
            assert client.newest(table) == 7
            server.stop()
            with pytest.raises(ConnectionError, match="no answer from localhost"):
                client.newest(table)


def test_asking_for_reverb_where_it_is_missing_says_what_to_use(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"^tables.engine=reverb needs dm-reverb.*=native$"):
        engines.load("reverb")
