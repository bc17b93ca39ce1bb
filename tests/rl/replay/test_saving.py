"""Saving and restoring replay buffers. Window n has the priority n + 1 unless a test changes it."""

import contextlib
import dataclasses
import itertools
import shutil
import threading
import types
from pathlib import Path

import numpy as np
import pytest

from tests.support.runs import wait_for
from tests.support.tables import (
    ENGINES,
    NEEDS_REVERB,
    WINDOW,
    Listener,
    free_endpoint,
    numbers_in,
    packed,
    window_table,
)
from volley.common.errors import InputError
from volley.envs.specs import ArraySpec
from volley.rl.replay import saving
from volley.rl.storage import archives, saved_replay
from volley.rl.storage.saved_replay import SavedShard
from volley.rl.tables.table_spec import TableSpec

QUEUE = TableSpec("unrolls", ArraySpec((), np.int64), 1, "fifo", blocks_when_full=True)
SEGMENT_WINDOWS = 4
GENERATIONS = itertools.count()


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(saving, "_MAX_SEGMENT_STEPS", SEGMENT_WINDOWS)


class Shard(Listener):
    """One start of a learner. Leaving it is like a kill: nothing more is saved."""

    def __init__(
        self,
        run,
        engine="native",
        shard=0,
        shards=1,
        capacity=99,
        run_id="run",
        table=None,
        generation=None,
    ):
        super().__init__()
        self.table = table or window_table(capacity)
        kind, generation = saving.SAVERS[engine], generation or next(GENERATIONS)
        saved = SavedShard(kind.FORMAT, run, run_id, shard, shards)
        self.saver = kind(saved, self.table, 1, generation, self)
        with contextlib.ExitStack() as stack:
            endpoint = dataclasses.replace(
                stack.enter_context(free_endpoint(engine)), run_id=run_id
            )
            self.server = self.saver.restore(endpoint, QUEUE, seed=0)
            stack.callback(self.server.stop)
            stack.callback(self.saver.close)
            self._stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add(self, numbers):
        self.server.insert(self.table, packed(numbers))

    def save(self, numbers=()):
        if numbers:
            self.add(numbers)
        self.saver.save_at_end(is_stopping=False)

    def sample(self):
        """Gives every window's key and probability, by its number."""
        samples = [self.server.sample(self.table, 1000) for _ in range(8)][-3:]  # Reverb is ahead
        found = {}
        for keys, probabilities, windows in samples:
            pairs = zip(np.asarray(keys), np.asarray(probabilities), strict=True)
            found |= dict(zip(numbers_in(windows).tolist(), pairs, strict=True))
        assert len(found) == self.server.size(self.table)
        return dict(sorted(found.items()))

    def set_priority(self, number, priority):
        key = self.sample()[number][0]
        self.server.set_priorities(self.table, np.array([key]), np.array([priority], float))

    def holds(self, numbers=None, changed=None):
        found = self.sample() if self.server.size(self.table) else {}
        assert numbers is None or list(found) == list(numbers)
        priorities = np.array([(changed or {}).get(number, number + 1) for number in found])
        np.testing.assert_allclose([p for _, p in found.values()], priorities / priorities.sum())
        return list(found)


def names(run):
    return sorted(str(path.relative_to(run / "replay")) for path in (run / "replay").rglob("*.npz"))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_buffer_comes_back_with_its_latest_priorities_and_goes_on_evicting_in_order(
    tmp_path, engine
):
    with Shard(tmp_path, engine, capacity=10) as shard:
        shard.save(range(7))
        shard.set_priority(5, 20)
        shard.save(range(7, 13))
    with Shard(tmp_path, engine, capacity=10) as shard:
        assert "is back from" in shard.heard and "with 10 steps" in shard.heard
        shard.holds(range(3, 13), {5: 20})
        shard.set_priority(12, 30)
        shard.save(range(13, 15))
    with Shard(tmp_path, engine, capacity=10) as shard:
        shard.holds(range(5, 15), {5: 20, 12: 30})


def test_a_save_writes_only_new_windows_and_deletes_segments_that_were_evicted(tmp_path):
    with Shard(tmp_path, capacity=8) as shard:
        shard.save(range(8))
    second = (tmp_path / "replay/segment-00000002.npz").stat()
    with Shard(tmp_path, capacity=8) as shard:
        shard.save(range(8, 12))
        assert names(tmp_path) == ["index.npz", "segment-00000002.npz", "segment-00000003.npz"]
        assert (tmp_path / "replay/segment-00000002.npz").stat().st_ino == second.st_ino
        shard.save(range(12, 40))
    with Shard(tmp_path, capacity=99) as shard:
        shard.holds(range(32, 40))


def test_training_goes_on_during_a_save_even_past_the_windows_being_saved(tmp_path, monkeypatch):
    is_writing, may_go_on, write = threading.Event(), threading.Event(), archives.write

    def slow_write(*arguments):
        is_writing.set()
        assert may_go_on.wait(60)
        write(*arguments)

    monkeypatch.setattr(archives, "write", slow_write)
    with Shard(tmp_path, capacity=12) as shard:
        shard.add(range(12))
        wait_for(lambda: shard.saver.save() or is_writing.is_set())
        shard.add(range(12, 18))
        shard.holds(range(6, 18))
        may_go_on.set()
    with Shard(tmp_path, capacity=12) as shard:
        shard.holds(range(6, 12))


def test_full_segments_outlive_a_kill_before_the_next_checkpoint(tmp_path):
    with Shard(tmp_path) as shard:
        shard.save(range(2))
        shard.add(range(2, 11))
        shard.saver.save_backlog()
    with Shard(tmp_path) as shard:
        shard.holds(range(10))


@pytest.mark.parametrize(
    ("harm", "words"), [(cut_short, "is damaged"), (lambda path: path.unlink(), "is missing")]
)
def test_a_lost_segment_costs_that_segment_alone_and_says_so_until_the_next_save(
    tmp_path, harm, words
):
    with Shard(tmp_path) as shard:
        shard.add(range(12))
        shard.set_priority(9, 2)
        shard.save()
    harm(segment := tmp_path / "replay/segment-00000002.npz")
    with Shard(tmp_path) as shard:
        assert f"{segment} {words}" in shard.heard
        shard.holds([0, 1, 2, 3, 8, 9, 10, 11], {9: 2})
        shard.save([12])
    with Shard(tmp_path) as shard:
        assert "Warning" not in shard.heard
        shard.holds([0, 1, 2, 3, 8, 9, 10, 11, 12], {9: 2})
    saved_replay.drop(tmp_path)
    assert not (tmp_path / "replay").exists()


def test_a_damaged_index_costs_only_the_latest_priorities(tmp_path):
    with Shard(tmp_path) as shard:
        shard.save(range(6))
        shard.set_priority(1, 9)
        shard.save([6])
    cut_short(tmp_path / "replay/index.npz")
    with Shard(tmp_path) as shard:
        assert "index.npz is damaged" in shard.heard
        shard.holds(range(7))


def test_no_changed_bit_of_a_save_gives_wrong_windows_or_priorities(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_MAX_SEGMENT_STEPS", 600)  # arrays that are not read at one go
    with Shard(tmp_path, capacity=600) as shard:
        shard.save(range(600))
    log, table = shard.saver._log, shard.table
    (whole,) = log.read(table, pytest.fail)
    for path in sorted(log.folder.iterdir()):
        original = path.read_bytes()
        last_header = original.rindex(b"\x93NUMPY")
        places = (
            *range(last_header, last_header + 80),
            *range(0, len(original), len(original) // 60),
        )
        for place, bit in itertools.product(places, (2, 16)):
            changed = bytes([original[place] ^ bit])
            path.write_bytes(original[:place] + changed + original[place + 1 :])
            warnings = []
            read = [each.to_parts() for each in log.read(table, warnings.append)]
            assert read == [whole.to_parts()] or (warnings and not read)
        path.write_bytes(original)


def test_saves_leave_room_for_checkpoints_and_go_on_once_there_is_more(tmp_path, monkeypatch):
    disk = types.SimpleNamespace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    (tmp_path / "checkpoints").mkdir()
    with Shard(tmp_path) as shard, (tmp_path / "checkpoints/best.npz").open("wb") as checkpoint:
        shard.save([0])
        checkpoint.truncate(disk.free // 4)
        shard.save([1])
        assert "kept for checkpoints" in shard.heard and len(names(tmp_path)) == 2
        disk.free *= 2
        shard.save([2])
    with Shard(tmp_path) as shard:
        shard.holds(range(3))


@NEEDS_REVERB
def test_a_damaged_save_of_reverb_falls_back_to_the_one_before(tmp_path):
    with Shard(tmp_path, "reverb") as shard:
        for number in range(3):
            shard.save([number])
    older, newer = sorted((tmp_path / "replay").iterdir())
    for save, numbers in [(newer, [0, 1]), (older, [])]:
        cut_short(max(save.iterdir(), key=lambda path: path.stat().st_size))
        with Shard(tmp_path, "reverb") as shard:
            shard.holds(numbers)
            assert f"{save} is damaged" in shard.heard


@pytest.mark.parametrize("engine", ENGINES)
def test_no_window_is_lost_when_the_count_of_learners_or_the_engine_changes(tmp_path, engine):
    with Shard(tmp_path, engine, capacity=18) as shard:
        shard.save(range(18))
    for kind, shards in [("native", 3), (engine, 2), ("native", 2), (engine, 1), ("native", 3)]:
        with contextlib.ExitStack() as stack:
            options = {"shards": shards, "capacity": 18 // shards, "generation": next(GENERATIONS)}
            opened = [
                stack.enter_context(Shard(tmp_path, kind, i, **options)) for i in range(shards)
            ]
            assert sorted(number for shard in opened for number in shard.holds()) == list(range(18))
            for shard in opened:
                shard.save()
    assert sorted(path.name for path in (tmp_path / "replay").iterdir()) == [
        f"shard-{index}-of-3" for index in range(3)
    ]


def test_a_layout_that_only_some_learners_have_saved_replaces_nothing(tmp_path):
    with Shard(tmp_path) as shard:
        shard.save(range(8))
    with Shard(tmp_path, shard=0, shards=2) as first:
        first.save([8])
    with Shard(tmp_path) as alone:
        alone.holds(range(8))
        assert "2 learners saved later lacks a shard" in alone.heard
    with Shard(tmp_path, shard=0, shards=2) as first, Shard(tmp_path, shard=1, shards=2) as second:
        assert sorted([*first.holds(), *second.holds()]) == list(range(9))


def test_a_layout_that_lacks_a_shard_is_better_than_nothing_and_says_so(tmp_path):
    with Shard(tmp_path, shard=0, shards=2) as first:
        first.save(range(3))
    with Shard(tmp_path) as alone:
        alone.holds(range(3))
        assert "shard-1-of-2 was never saved" in alone.heard


def test_a_kill_while_another_layout_is_taken_over_loses_nothing(tmp_path):
    with Shard(tmp_path, shard=0, shards=2) as first:
        first.save(range(6))
    with Shard(tmp_path) as alone:
        alone.saver.save_backlog()
    assert "segment-00000001.npz" in names(tmp_path)
    with Shard(tmp_path) as alone:
        alone.holds(range(6))


def test_a_users_file_with_the_name_of_the_index_is_kept(tmp_path):
    (tmp_path / "replay").mkdir()
    np.savez(tmp_path / "replay/index.npz", mine=7)
    with Shard(tmp_path) as shard:
        shard.save([0])
    saved_replay.drop(tmp_path)
    assert np.load(tmp_path / "replay/index.other")["mine"] == 7


@pytest.mark.parametrize("engine", ENGINES)
def test_a_save_that_fails_is_a_warning_and_the_next_one_has_everything(tmp_path, engine):
    (tmp_path / "replay").write_text("in the way")
    with Shard(tmp_path, engine) as shard:
        shard.save(range(5))
        assert shard.heard.count("the replay buffer was not saved") == 1
        (tmp_path / "replay").unlink()
        shard.save([5])
    with Shard(tmp_path, engine) as shard:
        shard.holds(range(6))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_newer_format_and_other_windows_are_refused(tmp_path, engine):
    with Shard(tmp_path, engine) as shard:
        shard.save([0])
    other = WINDOW._replace(state={"number": ArraySpec((2,), np.int64)})
    with pytest.raises(InputError, match=r"(?s)state/number: expected int64\[2\].*delete"):
        Shard(tmp_path, table=dataclasses.replace(shard.table, signature=other))
    if engine == "native":
        index = tmp_path / "replay/index.npz"
        archives.write(index, archives.header_of(index) | {"format": 9}, {})
    else:
        (tmp_path / "replay/000001/manifest.json").write_text('{"format": 9}')
    with pytest.raises(InputError, match="has format 9"):
        Shard(tmp_path, engine)


def test_a_stored_save_of_format_2_opens_whole(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "data/replay-format-2", tmp_path / "replay")
    with Shard(tmp_path) as shard:
        shard.holds(range(1, 7), {5: 20})
        assert "Warning" not in shard.heard


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("engine", ENGINES)
def test_only_the_runs_own_saves_are_resumed_from_pruned_and_dropped(tmp_path, engine):
    run, replay = tmp_path / "run", tmp_path / "run/replay"
    with Shard(tmp_path / "other", engine, run_id="other") as shard:
        shard.save([50])
    with Shard(run, engine, capacity=2) as shard:
        shard.save([0])
    ours = contents(replay)
    name = "segment-{:08d}.npz" if engine == "native" else "{:06d}"
    copy = shutil.copy if engine == "native" else shutil.copytree
    copy(replay / name.format(1), replay / name.format(2))
    for number in (0, 99):
        copy(tmp_path / "other/replay" / name.format(1), replay / name.format(number))
    for mine in ("202401/a", "000001.damaged/a", "000001/a.tfrecord", "a", "segment-1.npz"):
        (replay / mine).parent.mkdir(exist_ok=True)
        (replay / mine).write_text("mine")
    users = {path: data for path, data in contents(replay).items() if path not in ours}
    (replay / "unfinished").mkdir()
    (replay / "unfinished/a").write_text("mine")
    users[replay / ("unfinished/a" if engine == "native" else "unfinished.other/a")] = b"mine"
    (run / "starts.json").write_text('[{"run_id": "run"}]')

    with Shard(run, engine, capacity=2) as shard:
        shard.holds([0])
        for number in (1, 2, 3):
            shard.save([number])
    with Shard(run, engine, capacity=2) as shard:
        shard.holds([2, 3])
    saved_replay.drop(run)
    assert contents(replay) == users


@NEEDS_REVERB
def test_slow_saves_by_reverb_come_seldom_and_not_on_a_signal(tmp_path, monkeypatch):
    clock = [0.0]
    with Shard(tmp_path, "reverb") as shard:
        shard.add([0])
        monkeypatch.setattr(saving, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
        monkeypatch.setattr(shard.saver._saved.own, "add", lambda *_: clock.append(clock.pop() + 6))
        shard.saver.save()
        clock[0] = 6 / 0.05
        assert not shard.saver.is_due(every_seconds=10)
        clock[0] = 6 / 0.02
        assert shard.saver.is_due(every_seconds=10)
        shard.add([1])
        shard.saver.save_at_end(is_stopping=True)
        assert "no time to save" in shard.heard and clock == [6 / 0.02]
