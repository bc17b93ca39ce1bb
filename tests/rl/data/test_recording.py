"""Reading recorded steps: as episodes, as tf.data and by client, and what is refused."""

import json
import tracemalloc
import zlib
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import tree
from pyarrow import feather, parquet

from tests.support.agents import assert_same
from tests.support.recordings import record_random
from volley import data
from volley.common.errors import InputError
from volley.envs import specs
from volley.rl.data.outputs import Output

STORED = Path(__file__).parents[2] / "data/steps-format-1"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return record_random(tmp_path_factory.mktemp("recorded") / "a.parquet", episodes=20)


@pytest.fixture
def table(recorded):
    return parquet.read_table(recorded)


def episodes(location, spec=None):
    return list(data.Recording(location, spec).episodes())


def replaced(table, name, column):
    return table.set_column(table.schema.get_field_index(name), name, pa.array(column))


def with_header(table, **changes):
    header = json.loads(table.schema.metadata[b"volley.steps"])
    return table.replace_schema_metadata({"volley.steps": json.dumps(header | changes)})


def test_harmless_differences_give_the_same_result(recorded, table, tmp_path):
    changed = table.select(table.column_names[::-1]).append_column("note", [["a"] * len(table)])
    for name in ("action", "observation/a%2Fb", "observation/parts/1", "reward"):
        changed = replaced(changed, name, table[name].to_pylist())  # 64 bits, in plain lists
    changed = replaced(
        changed, "observation/view", [list(x.as_py()) for x in table["observation/view"]]
    )
    feather.write_feather(changed, tmp_path / "a.feather", "lz4", chunksize=3)
    parquet.write_table(changed, tmp_path / "a.parquet", compression="gzip", row_group_size=7)
    (expected,) = data.dataset(recorded, batch_size=1000)
    for path in tmp_path.iterdir():
        assert_same(episodes(path), episodes(recorded))
        assert_same(next(iter(data.dataset(path, table.column_names, 1000))), expected)


def test_data_that_lost_its_header_needs_a_spec_or_a_neighbour(recorded, tmp_path):
    path = tmp_path / "a.parquet"
    duckdb.sql(f"copy (select * exclude (life_lost, episode_return) from '{recorded}') to '{path}'")
    with pytest.raises(InputError, match=r"a\.parquet has no header"):
        data.Recording(path)
    assert_same(episodes(path, data.Recording(recorded).spec), episodes(recorded))
    assert isinstance(data.Recording(recorded).spec, data.EnvSpec)
    assert_same(episodes([path, recorded])[:20], episodes(recorded))


def without_row(table, flags):
    row = np.flatnonzero(flags)[1]
    return pa.concat_tables([table[:row], table[row + 1 :]])


def is_inner(table):
    return ~(table["is_first"].to_numpy() | table["is_last"].to_numpy())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: with_header(t, format=2), "has format 2, and this Volley reads 1"),
        (lambda t: with_header(t, action=3), "damaged header"),
        (lambda t: t.drop_columns("life_lost"), "lacks a column.*'life_lost'"),
        (lambda t: t[:-1], "is cut short"),
        (lambda t: t[1:], "'is_first', row 0: an episode lacks its first row"),
        (lambda t: without_row(t, t["is_last"]), "lacks its last row"),
        (lambda t: without_row(t, is_inner(t)), "'step', row .*: rows are missing"),
        (lambda t: replaced(t, "is_terminal", is_inner(t)), "'is_terminal', row"),
        (
            lambda t: replaced(t, "action", [3] * len(t)),
            "'action': expected 0 to 2, got the value 3",
        ),
        (lambda t: replaced(t, "reward", [np.nan] * len(t)), "'reward': nan is not a finite"),
        (
            lambda t: replaced(t, "observation/view", [b"ab"] * len(t)),
            "'observation/view': expected",
        ),
    ],
)
def test_bad_data_is_refused_with_file_column_and_cause(table, tmp_path, spoil, message):
    parquet.write_table(spoil(table), tmp_path / "bad.parquet", row_group_size=5)
    with pytest.raises(InputError, match=f"bad.parquet.*{message}"):
        episodes(tmp_path)


def test_another_environments_file_is_refused_on_opening(recorded, tmp_path):
    other = record_random(tmp_path / "other.feather", "NestedAim")
    with pytest.raises(InputError, match=r"other\.feather, column 'action': expected int32"):
        data.Recording([recorded, other])
    clipped = record_random(tmp_path / "clipped.feather", clip_rewards=True)
    with pytest.raises(InputError, match=r"clipped\.feather has env\.clip_rewards=True"):
        data.Recording([recorded, clipped])


def test_shards_share_out_whole_episodes(recorded, table):
    recording = data.Recording([recorded, table.to_batches(4)])
    everything = list(recording.episodes())
    assert [episode.number for episode in everything] == list(range(40))
    assert_same(list(recording.episodes(1, 3)), everything[1::3])
    assert_same(list(recording.episodes(1, 3, first=20)), everything[22::3])
    count = recording.count()
    assert (count.rows, count.episodes, count.steps) == (2 * len(table), 40, 2 * len(table) - 40)
    assert data.Recording(iter(table.to_batches())).count() is None


@pytest.mark.parametrize("suffix", [".parquet", ".feather", ".arrows"])
def test_reading_ten_times_the_data_takes_no_more_memory(table, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("volley.rl.data.outputs.BATCH_BYTES", 1)  # a batch for each copy

    def peak_bytes(copies):
        path = tmp_path / f"{copies}{suffix}"
        with Output(path).writing(table.schema) as write:
            for batch in table.to_batches() * copies:
                write(batch)
        recording, before = data.Recording(path), pa.total_allocated_bytes()
        tracemalloc.start()
        arrow_bytes = max(pa.total_allocated_bytes() for _ in recording.episodes()) - before
        python_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return arrow_bytes + python_bytes

    assert peak_bytes(20) < peak_bytes(2) + 9 * table.nbytes  # half of the 18 further copies


@pytest.mark.parametrize("name", ["pong.parquet", "nested.feather"])
def test_format_1_still_opens(name):
    """Never regenerate this data. The checksums are of the arrays as they were played."""
    games = [episode[1:] for episode in episodes(STORED / name)]
    checksums = {
        path: f"{array.dtype}{list(array.shape)} {zlib.crc32(array.tobytes())}"
        for path, array in specs.by_path(games).items()
    }
    assert checksums == json.loads((STORED / "checksums.json").read_text())[name]


def test_steps_come_as_a_dataset_with_whole_frame_stacks(tmp_path):
    recording = data.Recording(
        record_random(tmp_path / "a.arrow", "pong", 2, max_episode_frames=1200)
    )
    whole = [episode.steps for episode in recording.episodes()]
    assert_same(list(recording.dataset(batch_mode="auto")), whole)
    batches = list(recording.dataset(batch_size=100))
    assert recording.dataset().element_spec.observation == tf.TensorSpec([4, 84, 84], tf.uint8)
    assert_same(*(tree.map_structure(lambda *x: np.concatenate(x), *b) for b in (batches, whole)))


BATCHES = [
    pa.record_batch({"n": rows, "pair": [[n, -n] for n in rows], "name": [f"é{n}" for n in rows]})
    for rows in ([0, 1, 2], [3], [4, 5, 6])
]


@pytest.mark.parametrize(
    ("options", "expected", "leading"),
    [
        ({}, [0, 1, 2, 3, 4, 5, 6], []),
        ({"batch_size": 2}, [[0, 1], [2, 3], [4, 5], [6]], [None]),
        ({"batch_size": 2, "batch_mode": "drop_remainder"}, [[0, 1], [2, 3], [4, 5]], [2]),
        ({"batch_mode": "auto"}, [[0, 1, 2], [3], [4, 5, 6]], [None]),
    ],
)
def test_batch_modes(options, expected, leading):
    dataset = data.dataset(BATCHES, ["pair", "n"], **options)
    assert dataset.element_spec == {
        "n": tf.TensorSpec(leading, tf.int64),
        "pair": tf.TensorSpec([*leading, 2], tf.int64),
    }
    for _ in range(2):
        assert [each["n"].numpy().tolist() for each in dataset] == expected


def test_a_dataset_reads_a_stream_only_as_far_as_it_is_asked():
    def endless():
        while True:
            yield from BATCHES

    (row,) = data.dataset(endless()).skip(8).take(1).as_numpy_iterator()
    assert (row["name"].decode(), row["pair"].tolist()) == ("é1", [1, -1])


def test_a_datasets_bad_options_and_data_are_refused(table):
    for location, options, message in [
        (BATCHES, {"columns": ["nmae"]}, "Did you mean 'name'"),
        (BATCHES, {"batch_size": 0}, "batch_size"),
        (BATCHES, {"batch_mode": "drop"}, "drop_remainder"),
        (BATCHES, {"batch_mode": "auto", "batch_size": 2}, "takes no batch_size"),
        (pa.table({"s": [{"a": 1}]}), {}, "column 's': struct"),
        (with_header(table, format=2), {}, "format 2"),
    ]:
        with pytest.raises(InputError, match=message):
            data.dataset(location, **options)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"column 'n'.* a null"):
        list(data.dataset(pa.table({"n": [1, None]})))


def test_clients_by_actor_hold_whole_episodes_and_add_up_to_the_pool(recorded, table):
    clients = data.Clients(recorded)
    assert clients.ids == list(range(10))
    everything = episodes(clients.pooled)
    actors = table.filter(table["is_last"])["actor"].to_numpy()
    for actor in clients:
        expected = [everything[number].steps for number in np.flatnonzero(actors == actor)]
        assert_same([episode.steps for episode in episodes(clients[actor])], expected)
    with pytest.raises(InputError, match="unknown client"):
        clients[10]


def test_clients_by_file_or_by_any_column(tmp_path):
    for name, rows in {"x/a": [1, 2, 3], "y/a": [4]}.items():
        (tmp_path / name).parent.mkdir()
        city = pa.array(["Oslo" if n % 2 else "Lima" for n in rows]).dictionary_encode()
        parquet.write_table(pa.table({"n": rows, "city": city}), tmp_path / f"{name}.parquet")

    def shares(by):
        clients = data.Clients(tmp_path, by)
        return {c: [int(row["n"]) for row in data.dataset(clients[c])] for c in clients}

    assert shares("file") == {"x/a.parquet": [1, 2, 3], "y/a.parquet": [4]}
    assert shares("city") == {"Lima": [2, 4], "Oslo": [1, 3]}
    with pytest.raises(InputError, match="write it to a file first"):
        data.Clients(iter(BATCHES), "n")
