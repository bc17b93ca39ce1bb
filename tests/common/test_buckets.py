"""Run directories in a bucket. A folder stands for the mount, with the limits that Google lists."""

import errno
import fcntl
import os
import time
from pathlib import Path

import pytest

from volley.common import buckets, files
from volley.common.errors import InputError
from volley.common.run_files import EPISODES
from volley.envs.games import Game
from volley.launch.config.configure import configure
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.rundir.stored_runs import find
from volley.rl.storage.counters import Ending
from volley.rl.storage.records import Records
from volley.rl.storage.saved_replay.reverb_saves import ReverbSaves


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))

    rename = Path.rename
    monkeypatch.setattr(Path, "rename", lambda a, b: refuse() if a.is_dir() else rename(a, b))
    monkeypatch.setattr(buckets, "MOUNT", tmp_path)
    monkeypatch.setattr(fcntl, "lockf", refuse)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bucket").mkdir()
    return tmp_path / "bucket"


def test_an_address_leads_to_the_mount(bucket):
    path = RunDirectory("gs://bucket//runs/é 1/").path
    assert (path, buckets.url(path)) == (bucket / "runs/é 1", "gs://bucket/runs/é 1")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("gs://other/run", "cannot see gs://other/run.*gcsfuse"),
        ("s3://bucket/run", "neither a path nor gs://"),
        ("gs://", "neither a path nor gs://"),
        ("gs://bucket/../run", "no `..`"),
        ("gs://bucket/a\nb", "no control character"),
        ("gs://bucket/" + "é" * 451, "at most 900 bytes"),
    ],
)
def test_what_cannot_be_reached_is_refused(bucket, address, message):
    with pytest.raises(InputError, match=message):
        configure([{}], address, None)
    with pytest.raises(InputError, match=message):
        configure([{"init_from": address}], None, None)
    with pytest.raises(InputError, match=message):
        find([address])


def test_a_bucket_that_is_not_mounted_is_not_made_a_folder(bucket):
    with pytest.raises(InputError, match="cannot see"), RunDirectory("other/run").locked(None):
        pass
    assert list(bucket.parent.iterdir()) == [bucket]


@pytest.mark.parametrize(("age_seconds", "waits"), [(1000, [0]), (30, range(1, 46)), (-1000, [75])])
def test_a_dead_runs_place_is_taken_once_it_has_been_silent(
    bucket, monkeypatch, age_seconds, waits
):
    directory, slept = RunDirectory(bucket), []
    directory.write_roles([])
    os.utime(bucket / "roles.json", (0, time.time() - age_seconds))
    monkeypatch.setattr(time, "sleep", slept.append)
    with directory.locked(None):
        assert sum(slept) in waits


def test_a_run_on_another_host_keeps_its_place(bucket, monkeypatch):
    directory, roles = RunDirectory(bucket), bucket / "roles.json"
    directory.write_roles([])
    monkeypatch.setattr(time, "sleep", lambda _: os.utime(roles, (0, time.time() + 4)))
    with pytest.raises(InputError, match="in use by a run on another host"), directory.locked(None):
        pass
    assert roles.exists()


def test_records_are_gathered_but_a_checkpoint_has_them_all(bucket, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    records, games, seen = Records(bucket, {}, generation=0, frames=0), bucket / EPISODES, set()
    for frames in range(100):
        clock[0] += 0.25
        records.add_games(EPISODES, [Ending(frames, 0, Game(1.0, 1, False))], clock[0])
        seen.add(games.exists() and games.stat().st_size)
    assert len(seen) == 3  # not yet, at 10 s and at 20 s
    assert records.sync()[EPISODES] == games.stat().st_size
    firsts = [line.split(",")[0] for line in games.read_text().splitlines()]
    assert firsts == ["frames", *map(str, range(100))]


def test_folders_take_their_names_file_by_file(bucket):
    saves, warnings = ReverbSaves(bucket, "run"), []

    def save():
        (saves.unfinished / "now").mkdir(parents=True)
        (saves.unfinished / "now/tables.ckpt").write_text("rows")
        return saves.unfinished / "now"

    for _ in range(2):
        saves.add(save, generation=0)
    (bucket / "000002/tables.ckpt").unlink()  # as after a crash in the middle
    assert (saves.newest(warnings.append, sets_aside=True), len(warnings)) == (bucket / "000001", 1)

    any_folder = files.FolderKind("a folder", Path.is_dir, lambda *_: True)
    for name in ("first", "second"):
        with files.creating_folder(bucket / "export", True, any_folder) as folder:
            (folder / "inner").mkdir()
            (folder / "inner" / name).touch()
    assert [path.name for path in (bucket / "export/inner").iterdir()] == ["second"]
    assert sorted(path.name for path in bucket.iterdir()) == ["000001", "000002.damaged", "export"]
