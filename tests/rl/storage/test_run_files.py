"""A run's directory after users, crashes and power cuts have been at it."""

import json
import re
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.made_up_runs import STORED
from volley.common import run_files
from volley.common.errors import InputError
from volley.envs.games import Game
from volley.launch.rundir.run_directory import RunDirectory
from volley.rl.storage import checkpoints
from volley.rl.storage.checkpoints import Checkpoint, CheckpointConfig, CheckpointManager
from volley.rl.storage.counters import Counters, Ending
from volley.rl.storage.records import Records, read_games

STORED_REPLAY = STORED.with_name("replay-run-format-1")
KEEP_TWO = CheckpointConfig(keep=2, milestone_frames=500)


def checkpoint(frames, score=1.0):
    return Checkpoint(Counters(frames=frames, recent_scores=[score]), {}, {"w": np.ones(3)}, {})


def start_run(path, *saves):
    path.mkdir()
    RunDirectory(path).next_generation()
    manager = CheckpointManager(path, KEEP_TWO, 0)
    for frames in saves:
        manager.save(checkpoint(frames))
    return path / "checkpoints"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_users_files_are_never_resumed_from_renamed_or_pruned(tmp_path):
    run = tmp_path / "run"
    folder, others = start_run(run, 100, 200), start_run(tmp_path / "other", 50, 900)
    ours = contents(folder)
    for name in (
        "frames-23000.npz",
        "frames-keep.npz",
        "frames-0.npz",
        "frames-0000000000200 (1).npz",
        "frames-00000000000300.npz",
        "frames-0000000000001.npz",
        "frames-0000000099999.npz",
        "frames-0000000000200.damaged",
        ".mine.partial",
    ):
        shutil.copy(folder / "frames-0000000000100.npz", folder / name)
    for path in (*others.glob("frames-*"), *STORED.glob("checkpoints/frames-*")):
        shutil.copy(path, folder)
    (folder / "frames-0000000000777.npz").mkdir()
    users = {path: data for path, data in contents(folder).items() if path not in ours}

    for frames in (200, 400):
        warnings = []
        assert checkpoints.read_newest(run, warnings.append).counters.frames == frames
        assert any("frames-0000000000900.npz" in warning for warning in warnings)
        manager = CheckpointManager(run, KEEP_TWO, frames)
        manager.save(checkpoint(frames + 100))
        manager.save(checkpoint(frames + 200))
    assert users.items() <= contents(folder).items()
    assert sorted(path.name for path in contents(folder).keys() - users) == [
        "best.npz",
        "frames-0000000000500.npz",
        "frames-0000000000600.npz",
        "milestone-0000000000500.npz",
    ]


def test_a_file_in_the_way_of_a_save_is_set_aside(tmp_path):
    run = tmp_path / "run"
    folder, others = start_run(run, 100), start_run(tmp_path / "other", 500)
    shutil.copytree(others, folder, dirs_exist_ok=True)
    (folder / "frames-0000000000300.npz").write_text("torn")
    (folder / "frames-0000000000300.damaged").write_text("torn before")
    before = contents(folder)
    CheckpointManager(run, KEEP_TWO, 100).save(checkpoint(500, score=0.5))
    assert len(contents(folder)) == len(before) + 3
    assert set(before.values()) <= set(contents(folder).values())
    assert checkpoints.read(folder / "best.npz").counters.mean_score == 0.5


def test_checkpoints_that_name_no_run_are_resumed_from_and_pruned(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    for frames in (20119, 20120):
        assert checkpoints.read_newest(run, pytest.fail).counters.frames == frames
        CheckpointManager(run, KEEP_TWO, frames).save(checkpoint(frames + 1))
    assert [path.stem[-5:] for path in sorted(run.glob("checkpoints/frames-*"))] == [
        "20120",
        "20121",
    ]


def test_copies_alone_do_not_let_a_run_start_over(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    for index, path in enumerate(list(run.glob("checkpoints/frames-*"))):
        path.rename(path.with_stem(f"frames-{index}"))
    with pytest.raises(InputError, match="starting over would erase"):
        RunDirectory(run).check_resumable()


@pytest.mark.parametrize(
    "name", ["starts.json", "non_finite_batch.npz", "logs", run_files.events(0)]
)
def test_a_new_run_refuses_a_folder_in_which_it_would_lose_a_file(tmp_path, name):
    (tmp_path / "tensorboard").mkdir()
    (tmp_path / "tensorboard/events.out.tfevents.1.mine.volley").write_text("mine")
    RunDirectory(tmp_path).check_unused()
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        RunDirectory(tmp_path).check_unused()


def test_users_files_among_the_records_stay(tmp_path):
    events = tmp_path / "tensorboard/events.out.tfevents.000000.copy.volley"
    events.parent.mkdir()
    for path in (events, tmp_path / run_files.EVALUATIONS):
        path.write_text("my,own\n1,2\n")
    Records(tmp_path, {}, generation=0, frames=0)
    assert events.read_text() == (tmp_path / "evaluations.other.csv").read_text() == "my,own\n1,2\n"


def add(records, *counts):
    for frames in counts:
        for name in (run_files.EPISODES, run_files.EVALUATIONS):
            records.add_games(name, [Ending(frames, 1, Game(2.5, 40, False))], 3)
        records.add_metrics(frames, {"loss": frames})


@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        (lambda data: data[:-5], [10]),
        (lambda data: data[:-5] + b"\0" * 5, [10]),
        (lambda data: data + b"\0" * 500, [10, 20]),
        (lambda data: data[:7], []),
        (lambda data: b"", []),
        (lambda data: b"\0" * len(data), []),
    ],
)
def test_resumes_from_damaged_records_leave_only_whole_lines(tmp_path, damage, kept):
    first = Records(tmp_path, {}, generation=0, frames=0)
    add(first, 10, 20)
    lengths = first.sync()
    for name in lengths:
        (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    warnings = []
    # The first resume is killed before its next checkpoint, and grows past the old lengths.
    add(Records(tmp_path, lengths, 1, 20, warnings.append), 300, 400, 500)
    add(Records(tmp_path, lengths, 2, 20), 30)

    assert len(warnings) == (0 if len(kept) == 2 else 3)
    for name in (run_files.EPISODES, run_files.EVALUATIONS):
        assert (tmp_path / name).read_text().splitlines() == [
            "frames,wall_seconds,actor,score,length_frames,truncated",
            *(f"{frames},3.000,1,2.5,40,0" for frames in (*kept, 30)),
        ]
    lines = (tmp_path / run_files.METRICS).read_text().splitlines()
    assert [json.loads(line)["frames"] for line in lines] == [*kept, 30]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("loss")] == [*kept, 30]


def resume_from_saved_games(folder, save):
    """The checkpoint is at 20 frames, and the game at 25 came after it."""
    first = Records(folder, {}, generation=0, frames=0)
    add(first, 10, 20)
    lengths = first.sync()
    add(first, 25)
    saved = save((folder / run_files.EPISODES).read_text())
    (folder / run_files.EPISODES).write_bytes(saved)
    add(Records(folder, lengths, 1, 20), 30)
    return saved, [row.frames for row in read_games(folder / run_files.EPISODES)]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).encode("utf-8-sig"),
        lambda text: text.replace("\n", ",note\n").encode() + b",,,,,,\n\n",
        lambda text: text[: text.index("\n25,")].encode(),
    ],
    ids=["windows", "mac", "quotes", "notes", "no last line end"],
)
def test_a_resume_keeps_the_games_that_a_spreadsheet_has_saved(tmp_path, save):
    assert resume_from_saved_games(tmp_path, save)[1] == [10, 20, 30]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(",", ";").encode(),
        lambda text: re.sub(r",\w+\n", "\n", text).encode(),
        lambda text: re.sub(r"(?m)^(\w+),(.*)", r"\2,\1", text).encode(),
    ],
    ids=["utf-16", "semicolons", "a column less", "another order"],
)
def test_games_that_new_rows_would_not_fit_are_set_aside(tmp_path, save):
    saved, frames = resume_from_saved_games(tmp_path, save)
    assert (tmp_path / "episodes.other.csv").read_bytes() == saved and frames == [30]


def test_games_that_were_sorted_by_score_are_read_in_their_order(tmp_path):
    header, *rows = (STORED / run_files.EPISODES).read_text().splitlines(keepends=True)
    by_score = sorted(rows, key=lambda row: -float(row.split(",")[3]))
    (tmp_path / run_files.EPISODES).write_text("".join([header, *by_score]))
    assert (
        read_games(tmp_path / run_files.EPISODES)[-100:]
        == read_games(STORED / run_files.EPISODES)[-100:]
    )


@pytest.mark.parametrize("text", [None, "", "[{", "\0" * 9, "[]", "{}", "[1]", '[{"run_id": 5}]'])
def test_a_run_outlives_its_list_of_starts(tmp_path, text):
    run = shutil.copytree(STORED_REPLAY, tmp_path / "run")
    run_id = RunDirectory(run).run_id

    def lose_starts():
        (run / "starts.json").unlink() if text is None else (run / "starts.json").write_text(text)
        return RunDirectory(run)

    directory = lose_starts()
    assert (directory.next_generation(), directory.run_id) == (1, run_id)  # from the replay
    assert directory.next_generation() == 2
    lengths = Records(run, {}, generation=2, frames=492).sync()
    CheckpointManager(run, KEEP_TWO, 492).save(Checkpoint(Counters(frames=600), lengths, {}, {}))
    for folder in ("replay", "tensorboard"):
        shutil.rmtree(run / folder)
    directory = lose_starts()
    assert (directory.next_generation(), directory.run_id) == (3, run_id)  # from the checkpoint
    assert checkpoints.read_newest(run, pytest.fail).counters.frames == 600


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_that_an_editor_has_saved_keeps_its_versions(tmp_path, encoding):
    text = (STORED / "config.json").read_text()
    (tmp_path / "config.json").write_text(text, encoding)
    assert RunDirectory(tmp_path).require_config() == RunDirectory(STORED).require_config()
    RunDirectory(tmp_path).write_config({})
    assert (
        RunDirectory(tmp_path).document("config.json")["versions"] == json.loads(text)["versions"]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 1}\n# my note', "line 2"), ('{"format": 1, "seed": [1]}', r"seed is \[1\]")],
)
def test_a_config_that_was_edited_wrongly_is_refused_with_the_place(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=f"config.json is damaged .*{message}"):
        RunDirectory(tmp_path).stored_config()
