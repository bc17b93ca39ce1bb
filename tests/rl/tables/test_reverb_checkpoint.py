"""Reading Reverb's checkpoints without Reverb: ones that it writes here, and the stored ones."""

import json
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from volley.envs.specs import ArraySpec
from volley.rl.distributed import ports
from volley.rl.tables.reverb.checkpoint import read_items

DATA = Path(__file__).parents[2] / "data"
SWEEP_SAVE = DATA / "0.2.0/sweep/dqn/CartPole-v1/seed-1/replay/000001"
RUN_SAVE = DATA / "replay-run-format-1/replay/000001"
TABLE = "replay@run"

CART_POLE = {
    "steps/observation": ArraySpec((4, 4), np.float32),
    "steps/action": ArraySpec((4,), np.int32),
    "steps/reward": ArraySpec((4,), np.float32),
    "steps/flags": ArraySpec((4, 4), bool),
}
PONG = {
    "steps/reward": ArraySpec((4,), np.float32),
    "steps/observation": ArraySpec((7, 84, 84), np.uint8),
    "steps/flags": ArraySpec((7, 4), bool),
}
R2D2 = {
    "steps/action": ArraySpec((12,), np.int32),
    "state/0": ArraySpec((3,), np.float32),
    "state/1": ArraySpec((), np.int64),
}
NESTED = {
    **{f"steps/observation/{i}": ArraySpec((2, 3), np.float64) for i in range(11)},  # 10 before 2
    "steps/observation/a%2Fb": ArraySpec((2, 1, 2), np.float16),
}


def write(folder, signature, items=30, capacity=100):
    """Saves overlapping windows, and a second table. Gives the save and the items that it keeps."""
    reverb = pytest.importorskip("reverb")
    stored = {path: tf.TensorSpec(spec.shape, spec.dtype) for path, spec in signature.items()}
    tables = [
        reverb.Table(
            name,
            reverb.selectors.Prioritized(0.5),
            reverb.selectors.Fifo(),
            capacity,
            reverb.rate_limiters.MinSize(1),
            signature=stored,
        )
        for name in ("queue@run", TABLE)
    ]
    saver = reverb.checkpointers.DefaultCheckpointer(str(folder))
    with ports.reserve() as holder:
        server = reverb.Server(tables, holder.getsockname()[1], saver)
        ports.confine(server.port)
    client, random, written = server.localhost_client(), np.random.default_rng(0), []
    spans = {path: spec.shape[0] for path, spec in signature.items() if path.startswith("steps")}
    cuts = {path: slice(-spans[path], None) if path in spans else -2 for path in signature}
    shapes = {path: spec.shape[path in spans :] for path, spec in signature.items()}
    streams = [(client.trajectory_writer(20), []) for _ in range(2)]
    try:
        while len(written) < items:
            for writer, rows in streams:
                row = {
                    path: np.asarray(random.integers(0, 3, shapes[path]), spec.dtype)
                    for path, spec in signature.items()
                }
                rows.append(row)
                writer.append(row)
                if len(rows) == 1:
                    for path in spans:
                        writer.configure((path,), num_keep_alive_refs=20, max_chunk_length=3)
                if len(rows) >= max(spans.values()):
                    item = {path: writer.history[path][cut] for path, cut in cuts.items()}
                    priority = random.random()
                    writer.create_item("queue@run", 1.0, item)
                    writer.create_item(TABLE, priority, item)
                    writer.flush()
                    arrays = {p: np.array([row[p] for row in rows])[cuts[p]] for p in signature}
                    written.append((arrays, priority))
        return Path(client.checkpoint()), written[-capacity:]
    finally:
        for writer, _ in streams:
            writer.close()
        server.stop()


@pytest.mark.parametrize(
    ("signature", "capacity"),
    [(PONG, 100), (R2D2, 100), (NESTED, 100), (R2D2, 11)],
    ids=["frames", "states", "nested", "evicted"],
)
def test_what_is_read_is_what_was_written(tmp_path, signature, capacity):
    save, written = write(tmp_path, signature, capacity=capacity)
    columns, priorities = zip(*read_items(save, TABLE, signature, batch_items=8), strict=True)

    assert [len(each) for each in priorities] == ([8, 3] if capacity == 11 else [8, 8, 8, 6])
    assert np.concatenate(priorities).tolist() == [priority for _, priority in written]
    for path in signature:
        read = np.concatenate([batch[path] for batch in columns])
        np.testing.assert_array_equal(read, np.array([x[path] for x, _ in written]), strict=True)


def test_an_empty_table_gives_no_batch(tmp_path):
    save, _ = write(tmp_path, PONG, items=0)
    assert list(read_items(save, TABLE, PONG)) == []


def table_of(save):
    return "replay@" + json.loads((save / "manifest.json").read_text())["run_id"]


@pytest.fixture
def save(tmp_path):
    return shutil.copytree(RUN_SAVE, tmp_path / "run[1]*")  # which must not be taken for a pattern


def read_all(save, signature=CART_POLE):
    return list(read_items(save, table_of(save), signature))


@pytest.mark.parametrize(
    ("stored", "items", "total_priority"), [(SWEEP_SAVE, 609, 609), (RUN_SAVE, 200, 966.492542)]
)
def test_the_stored_saves_hold_cart_pole_games(tmp_path, stored, items, total_priority):
    [(columns, priorities)] = read_all(shutil.copytree(stored, tmp_path / "run[1]*"))
    assert priorities.dtype == np.float64 and priorities.shape == (items,)
    assert priorities.sum() == pytest.approx(total_priority)
    # Within a game, the cart moves by its speed for 0.02 seconds.
    place, speed = columns["steps/observation"][..., 0], columns["steps/observation"][..., 1]
    goes_on = ~columns["steps/flags"][:, 1:, 0]
    np.testing.assert_allclose(np.diff(place)[goes_on], 0.02 * speed[:, :-1][goes_on], atol=1e-6)


def flip_a_byte(data):
    return data[:100] + bytes([data[100] ^ 0xFF]) + data[101:]


@pytest.mark.parametrize("name", ["tables", "items", "chunks"])
@pytest.mark.parametrize(
    "damage",
    [flip_a_byte, lambda data: data[: len(data) // 2], lambda _: b"", lambda _: zlib.compress(b"")],
    ids=["changed", "cut", "empty", "no records"],
)
def test_a_damaged_file_is_refused(save, name, damage):
    path = save / f"{name}.tfrecord"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"cannot read .*({name}.tfrecord|expected the table)"):
        read_all(save)


@pytest.mark.parametrize("name", ["DONE", "tables.tfrecord", "items.tfrecord", "chunks.tfrecord"])
def test_a_missing_file_is_named(save, name):
    (save / name).unlink()
    with pytest.raises(ValueError, match=name):
        read_all(save)


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda _: b"\xff", "pars"), (lambda record: record + b"\x20\x01", "delta-encoded")],
    ids=["no message", "field 4 set"],
)
def test_whole_records_that_are_not_volleys_are_refused(save, change, cause):
    path = str(save / "chunks.tfrecord")
    records = list(tf.data.TFRecordDataset(path, "ZLIB").as_numpy_iterator())
    with tf.io.TFRecordWriter(path, "ZLIB") as writer:
        for record in records:
            writer.write(change(record))
    with pytest.raises(ValueError, match=f"cannot read .*{cause}"):
        read_all(save)


def test_another_runs_table_is_refused():
    with pytest.raises(ValueError, match=f"the table {TABLE}, found {table_of(RUN_SAVE)}"):
        list(read_items(RUN_SAVE, TABLE, CART_POLE))


@pytest.mark.parametrize(
    ("path", "spec"),
    [
        ("steps/return", ArraySpec((4,), np.float32)),
        ("steps/reward", ArraySpec((4, 1), np.float32)),
        ("steps/reward", ArraySpec((4,), np.int32)),
    ],
    ids=["name", "shape", "dtype"],
)
def test_another_signature_is_refused(path, spec):
    others = {key: each for key, each in CART_POLE.items() if key != "steps/reward"}
    with pytest.raises(ValueError, match=f"another signature:\n  {path}: expected"):
        read_all(RUN_SAVE, {**others, path: spec})


def test_a_batch_must_hold_an_item():
    with pytest.raises(ValueError, match="batch_items must be at least 1"):
        list(read_items(RUN_SAVE, table_of(RUN_SAVE), CART_POLE, batch_items=0))


def test_reading_does_not_import_reverb():
    script = (
        "import sys; from tests.rl.tables.test_reverb_checkpoint import RUN_SAVE, read_all;"
        "assert read_all(RUN_SAVE) and 'reverb' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=DATA.parents[1])
