import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from volley.common import run_files
from volley.common.errors import InputError
from volley.envs.games import Game
from volley.rl.storage import checkpoints
from volley.rl.storage.checkpoints import (
    Checkpoint,
    CheckpointConfig,
    CheckpointManager,
    DamagedError,
)
from volley.rl.storage.counters import Counters, Ending
from volley.rl.storage.records import Records


def checkpoint(frames, scores=()):
    counters = Counters(frames=frames, recent_scores=list(scores))
    return Checkpoint(counters, {}, {"w": np.arange(50.0) + frames}, {"m": np.ones(2)})


def names(run):
    return sorted(path.name.replace("0000000000", "") for path in (run / "checkpoints").iterdir())


def test_keeps_the_newest_the_best_and_milestones(tmp_path):
    manager = CheckpointManager(tmp_path, CheckpointConfig(keep=2, milestone_frames=250), 0)
    for frames, scores in [(100, [99]), (200, [5] * 20), (300, [4] * 20), (400, [3] * 20)]:
        manager.save(checkpoint(frames, scores))
    assert names(tmp_path) == ["best.npz", "frames-300.npz", "frames-400.npz", "milestone-300.npz"]
    CheckpointManager(tmp_path, CheckpointConfig(), 400).save(checkpoint(500, [4.5] * 20))
    assert checkpoints.read(tmp_path / "checkpoints/best.npz").counters.frames == 200


@given(st.data())
def test_no_damage_goes_unnoticed(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("damage") / "one.npz"
    checkpoints.write(path, checkpoint(7))
    content = bytearray(path.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content[: data.draw(st.sampled_from([place, None]))])
    try:
        back = checkpoints.read(path)
    except DamagedError:
        return
    # The byte was padding or a date.
    assert back.counters.frames == 7 and back.state["m"].tolist() == [1, 1]
    np.testing.assert_array_equal(back.policy["w"], np.arange(50.0) + 7)


def test_damage_that_hides_an_array_is_noticed(tmp_path):
    checkpoints.write(tmp_path / "one.npz", checkpoint(7))
    content = bytearray((tmp_path / "one.npz").read_bytes())
    content[content.index(b"PK\1\2") + 32] = 255  # the length of the first entry's comment
    (tmp_path / "one.npz").write_bytes(content)
    with pytest.raises(DamagedError, match="arrays are missing"):
        checkpoints.read(tmp_path / "one.npz")


def test_a_damaged_checkpoint_falls_back_and_is_set_aside(tmp_path):
    manager = CheckpointManager(tmp_path, CheckpointConfig(), 0)
    manager.save(checkpoint(100))
    manager.save(checkpoint(200))
    older, newest = sorted(tmp_path.glob("checkpoints/frames-*"))
    newest.write_bytes(newest.read_bytes()[:500])
    (tmp_path / "checkpoints/.frames-0000000000300.npz.partial").write_bytes(b"cut short")
    warnings = []
    assert checkpoints.read_newest(tmp_path, warnings.append).counters.frames == 100
    assert newest.name in warnings[0]
    CheckpointManager(tmp_path, CheckpointConfig(), 100)
    assert names(tmp_path) == ["frames-100.npz", "frames-200.damaged"]
    older.write_bytes(b"")
    with pytest.raises(DamagedError, match="every checkpoint"):
        checkpoints.read_newest(tmp_path, warnings.append)


def test_a_newer_format_is_refused_and_not_taken_for_damage(tmp_path, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(checkpoints, "FORMAT", 2)
        CheckpointManager(tmp_path, CheckpointConfig(), 0).save(checkpoint(1))
    with pytest.raises(InputError, match="has format 2"):
        checkpoints.read_newest(tmp_path, print)


def test_records_are_cut_back_to_the_checkpoint(tmp_path):
    def add(records, frames):
        records.add_games(run_files.EPISODES, [Ending(frames, 1, Game(-2.5, 40, True))], 3)
        records.add_metrics(frames, {"loss": frames})

    first = Records(tmp_path, {}, generation=0, frames=0)
    add(first, 10)
    lengths = first.sync()
    add(first, 20)
    with (tmp_path / run_files.EPISODES).open("a") as file:
        file.write("30,4.")
    add(Records(tmp_path, lengths, generation=1, frames=10), 15)

    assert (tmp_path / run_files.EPISODES).read_text().splitlines() == [
        "frames,wall_seconds,actor,score,length_frames,truncated",
        "10,3.000,1,-2.5,40,1",
        "15,3.000,1,-2.5,40,1",
    ]
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 2
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [(e.step, e.value) for e in events.Scalars("loss")] == [(10, 10), (15, 15)]


def test_a_stop_score_needs_twenty_games():
    assert not Counters(recent_scores=[21] * 19).reached(18)
    assert Counters(recent_scores=[18] * 20).reached(18)
    assert not Counters(recent_scores=[18] * 20).reached(None)
