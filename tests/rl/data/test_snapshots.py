"""Snapshots through real tf.data service servers."""

import json
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
import tensorflow as tf

from volley import data
from volley.common.errors import InputError, RunError
from volley.rl.data import service
from volley.rl.distributed import ports

Dataset = tf.data.Dataset


def numbers(path):
    return sorted(data.load_snapshot(path).as_numpy_iterator())


def test_each_compression_keeps_the_elements_and_their_spec(tmp_path):
    def element(n):
        return {"n": n, "parts": (tf.zeros([999]), tf.strings.as_string(n))}

    dataset, sizes = Dataset.range(20).map(element), {}
    for compression in ("AUTO", "GZIP", "SNAPPY", None):
        path = tmp_path / str(compression)
        data.save_snapshot(dataset, path, compression=compression)
        loaded = data.load_snapshot(path)
        assert loaded.element_spec == dataset.element_spec
        pairs = sorted((x["n"], int(x["parts"][1])) for x in loaded.as_numpy_iterator())
        assert pairs == [(n, n) for n in range(20)]
        sizes[compression] = sum(chunk.stat().st_size for chunk in path.glob("chunks/*"))
    assert sizes["GZIP"] < sizes["SNAPPY"] < sizes[None] / 5
    assert len(list(tmp_path.iterdir())) == 4


def test_only_a_pipeline_that_workers_cannot_share_is_run_here_first(tmp_path, monkeypatch):
    plain = Dataset.range(99).shuffle(9).map(tf.square, num_parallel_calls=2).prefetch(1)
    assert service.splittable(plain, tmp_path, print) is plain
    monkeypatch.setattr(service, "_STAGED_FILE_BYTES", 1000)
    data.save_snapshot(Dataset.range(1000).take(300), tmp_path / "a")
    assert numbers(tmp_path / "a") == list(range(300))  # each worker would take 300


def test_arrow_data_is_saved_through_a_given_dispatcher(tmp_path):
    dataset = data.dataset(pa.table({"n": range(5), "pair": [[1, 2]] * 5}), batch_size=2)
    with service.local_service(workers=1) as address:
        for overwrite in (False, True):
            data.save_snapshot(dataset, tmp_path / "a", dispatcher=address, overwrite=overwrite)
    loaded = data.load_snapshot(tmp_path / "a")
    assert loaded.element_spec == dataset.element_spec
    assert sorted(batch["n"].numpy().tolist() for batch in loaded) == [[0, 1], [2, 3], [4]]


def test_a_dispatcher_with_a_journal_restarts_after_a_save(tmp_path):
    servers = tf.data.experimental.service
    config = servers.DispatcherConfig(work_dir=str(tmp_path / "journal"), fault_tolerant_mode=True)
    dispatcher, port = service.start_server(servers.DispatchServer, config)
    address = f"127.0.0.1:{port}"
    worker_config = servers.WorkerConfig(address, heartbeat_interval_ms=50)
    worker, _ = service.start_server(servers.WorkerServer, worker_config)
    data.save_snapshot(Dataset.range(3), tmp_path / "a", dispatcher=address)
    worker.stop()
    dispatcher.stop()
    servers.DispatchServer(config).stop()  # raises if it finds no trace of the snapshot
    assert numbers(tmp_path / "a") == [0, 1, 2]


def test_embedded_servers_are_confined_and_stop(monkeypatch):
    def listeners():
        connections = psutil.Process().net_connections("tcp")
        return {each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN}

    confined, confine, before = set(), ports.confine, listeners()
    monkeypatch.setattr(ports, "confine", lambda port: (confine(port), confined.add(port)))
    with service.local_service(workers=2):
        assert listeners() - before == confined
    assert len(confined) == 3
    assert not listeners() & confined


def test_a_failed_save_leaves_the_old_snapshot(tmp_path):
    path = tmp_path / "a"
    data.save_snapshot(Dataset.range(3), path)
    with pytest.raises(InputError, match="exists"):
        data.save_snapshot(Dataset.range(5), path)
    with pytest.raises(RunError, match="division by zero"):
        data.save_snapshot(Dataset.range(5).map(lambda n: 1 // n), path, overwrite=True)
    with (
        service.local_service(workers=0) as address,
        pytest.raises(RunError, match="not whole after"),
    ):
        options = {"dispatcher": address, "overwrite": True, "timeout_seconds": 0.2}
        data.save_snapshot(Dataset.range(5), path, **options)
    assert numbers(path) == [0, 1, 2]


def test_what_cannot_be_saved_is_refused_at_once(tmp_path):
    (tmp_path / "notes.txt").touch()
    with ports.reserve() as holder:
        silent = f"127.0.0.1:{holder.getsockname()[1]}"
        for dataset, options, message in [
            (Dataset.range(3).repeat(), {}, "no end"),
            (Dataset.range(3), {"compression": "zip"}, "GZIP"),
            (Dataset.range(3), {"dispatcher": silent}, "cannot reach"),
        ]:
            with pytest.raises(InputError, match=message):
                data.save_snapshot(dataset, tmp_path / "a", **options)
    with pytest.raises(InputError, match="only a snapshot is overwritten"):
        data.save_snapshot(Dataset.range(3), tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_reverb_table_is_refused_as_a_source(tmp_path):
    reverb = pytest.importorskip("reverb")
    with ports.reserve() as holder, pytest.raises(InputError, match="Reverb"):
        silent = f"127.0.0.1:{holder.getsockname()[1]}"
        table = reverb.TrajectoryDataset(silent, "t", tf.int64, tf.TensorShape([]), 1)
        data.save_snapshot(table.take(3), tmp_path / "a")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["notes.txt", "chunks/notes.txt"])
def test_overwriting_spares_a_users_file(tmp_path, name):
    path = tmp_path / "a[1]*?\\b" / "c[2]"
    data.save_snapshot(Dataset.range(3), path)
    assert numbers(path) == [0, 1, 2]
    (path / name).write_text("mine")
    with pytest.raises(InputError, match=f"holds {name}"):
        data.save_snapshot(Dataset.range(5), path, overwrite=True)
    assert (path / name).read_text() == "mine"


def test_a_snapshot_that_is_not_whole_is_never_read(tmp_path):
    path = tmp_path / "a"
    data.save_snapshot(Dataset.range(9), path)
    for spoil, message in [
        (next(path.glob("chunks/*")).unlink, "has no bytes"),
        (lambda: (path / "volley.json").write_text(json.dumps({"format": 2})), "has format 2"),
        ((path / "DONE").unlink, "unfinished"),
        (lambda: (path / "ERROR").write_text("disk full"), "failed: disk full"),
    ]:
        spoil()
        with pytest.raises(InputError, match=message):
            data.load_snapshot(path)


def test_format_1_still_opens():
    assert numbers(Path(__file__).parents[2] / "data/snapshot-format-1") == [0, 1, 2]
