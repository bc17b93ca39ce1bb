"""`volley status`, and the folders that it reads."""

import collections
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from tests.support.made_up_runs import STORED, make_run
from tests.support.runs import is_gone, sets, wait_for
from volley.common.errors import InputError
from volley.launch.report import study
from volley.launch.rundir import stored_runs, sweep_folder
from volley.launch.rundir.scoring import Rule
from volley.launch.status import bottleneck
from volley.launch.status import text as status_text
from volley.launch.status.overview import status as print_status
from volley.launch.status.overview import status_of
from volley.launch.system.display import describe_score


def status(path):
    (run,) = stored_runs.find([str(path)])
    return status_of(run)


def write(path, text, seconds_ago=0):
    path.write_text(text)
    os.utime(path, (time.time() - seconds_ago,) * 2)


def beat(run, seconds_ago=0, **actor):
    learner = {"role": "learner", "index": 0, "host": "far.invalid", "pid": 7, "state": "running"}
    write(
        run / "roles.json", json.dumps([learner, learner | {"role": "actor"} | actor]), seconds_ago
    )


def log(run, seconds_ago=0):
    lines = [
        {"frames": 1000 * n, "learner_steps": 10 * n, "wall_seconds": 5.0 * n}
        | {"policy_lag_batches": n, "table_unrolls": 3, "replay_size": 50}
        for n in (1, 2, 3)
    ]
    text = "".join(json.dumps(line) + "\n" for line in lines)
    write(run / "metrics.jsonl", text + '{"frames": 40', seconds_ago)


@pytest.fixture
def run(tmp_path):
    """A run that began an hour ago."""
    path = make_run(tmp_path / "a run", agent__replay_steps=800, agent__stride_steps=4)
    write(path / "config.json", (path / "config.json").read_text(), 3600)
    write(path / "starts.json", "[]", 3600)
    return path


@pytest.mark.parametrize(
    ("settings", "state"),
    [
        ({}, "queued"),
        ({"scores": [1]}, "finished"),
        ({"scores": [18] * 20, "played": 500, "stop_at_score": 18}, "finished"),
        ({"scores": [18] * 19, "played": 500, "stop_at_score": 18}, "stopped"),
        ({"scores": [17] * 20, "played": 500, "stop_at_score": 18}, "stopped"),
    ],
)
def test_runs_that_do_not_run(tmp_path, settings, state):
    found = status(make_run(tmp_path / "run", **settings))
    assert found["state"] == state
    assert ("volley train --run_dir=" in status_text.of_run(found)) == (state == "stopped")


@pytest.mark.parametrize(
    ("score", "text"),
    [(0, "0.00"), (-20.456, "-20.46"), (0.5, "0.50"), (-0.004, "-0.004"), (1.234e-6, "1.23e-06")],
)
def test_a_score_shows_at_any_size(tmp_path, score, text):
    found = status(make_run(tmp_path / "run", [score]))
    assert f" {text} over the last" in status_text.of_run(found)
    assert f" {text} " in status_text.of_runs([found], collections.Counter())
    assert describe_score(found) == f"score {text}"


def test_a_run_that_was_refused_at_its_start_is_dead_until_it_is_planned_again(tmp_path):
    run = make_run(tmp_path / "run")
    (run / "logs").mkdir()
    write(run / "logs/train.log", "a library's warning\n", -1)
    assert status(run)["state"] == "queued"
    write(run / "logs/train.log", "a library's warning\nvolley: there is no GPU\n", -1)
    assert status(run)["state"] == "dead" and "there is no GPU" in status(run)["reason"]
    write(run / "config.json", (run / "config.json").read_text(), -2)
    assert status(run)["state"] == "queued"


def test_a_run_on_another_host_lives_by_its_heartbeat(run):
    assert status(run)["state"] == "dead"
    log(run)
    beat(run, silent_seconds=25, restarts=2)
    found = status(run)
    assert [found["state"], *(r["health"] for r in found["roles"])] == [
        "running",
        "running",
        "silent",
    ]
    assert (found["recent_frames_per_second"], found["recent_updates_per_second"]) == (200, 2)
    assert (found["seconds_left"], found["policy_lag_batches"]) == (997_000 / 200, 2)
    assert found["replay_fill"] == 0.25
    assert "silent for 25 s, pid 7 on far.invalid, restarts: 2" in status_text.of_run(found)

    log(run, seconds_ago=600)
    beat(run, state="away", host=None, pid=None)
    found = status(run)
    assert (found["state"], found["roles"][1]["health"]) == ("stalled", "away")
    beat(run, seconds_ago=600)
    found = status(run)
    assert (found["state"], found["roles"][0]["health"]) == ("dead", "gone")
    assert f"--run_dir='{run}'" in status_text.of_run(found)


def test_a_start_gets_time_to_compile_also_after_a_resume(run):
    beat(run)
    assert status(run)["state"] == "stalled"
    write(run / "starts.json", "[]", 200)
    assert status(run)["reason"] == "it is starting"
    (run / "checkpoints").mkdir()
    saved = shutil.copy(STORED / "checkpoints/frames-0000000020119.npz", run / "checkpoints")
    os.utime(saved, (time.time() - 1000,) * 2)
    log(run, seconds_ago=190)  # when it was cut back
    assert status(run)["reason"] == "it is starting"


def test_the_lock_shows_life_and_a_kill_shows_at_once(run):
    code = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'a'), fcntl.LOCK_EX); "
    code += "print(); input()"
    command = [sys.executable, "-u", "-c", code, run / ".lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        log(run)
        assert status(run)["state"] == "running"
        beat(run, seconds_ago=600)
        assert "launcher has been silent" in status(run)["reason"]
        holder.kill()
    role = {"role": "learner", "index": 0, "host": socket.gethostname(), "pid": holder.pid}
    write(run / "roles.json", json.dumps([role]))
    assert status(run)["state"] == "dead"


@pytest.mark.parametrize(
    ("learner", "actor", "lag", "expected"),
    [
        ({"waiting": 0.01, "training": 0.9}, {"waiting": 0.6}, 1, "learner learner.device"),
        ({"waiting": 0.0, "publishing": 0.7}, {"waiting": 0.0}, 1, "learner agent.unroll_steps"),
        ({"waiting": 0.7}, {"waiting": 0.0, "environment": 0.8}, 1, "actor actors.count"),
        ({"waiting": 0.1}, {"waiting": 0.1}, 1, "both actors.count"),
        ({"waiting": 0.5}, {"waiting": 0.5}, 0, "both agent.lag_rounds"),
    ],
)
def test_the_bottleneck_is_the_side_that_waits_less(learner, actor, lag, expected):
    settings = {"agent.schedule": "lockstep", "agent.lag_rounds": lag}
    found = bottleneck.find({"learner": learner, "actor": actor}, settings)
    assert f"{found.role} {found.setting}" == expected


@pytest.mark.parametrize(
    ("inference_share", "expected"),
    [(0.35, "inference actors.inference_workers"), (0.2, "actor actors.count")],
)
def test_central_inference_is_the_bottleneck_unless_it_mostly_waits_for_actors(
    inference_share, expected
):
    groups = {"waiting": 0.0, "writing": 0.25, "inference": inference_share}
    groups["environment"] = 0.75 - inference_share
    found = bottleneck.find({"learner": {"waiting": 0.7}, "inference": groups}, {})
    assert f"{found.role} {found.setting}" == expected


def test_a_sweep_shows_its_missing_runs_without_tensorflow(volley):
    planned = [sweep_folder.plan("../a b", "ALE/x.py:make", seed) for seed in (1, 2)]
    assert planned[0].path == "-.-a-b/make/seed-1"
    make_run(volley.folder / planned[0].path, [3.5])
    sweep_folder.write(volley.folder, planned)
    index = volley.folder / "sweep.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"later_key": 1}))
    result = volley("status", ".", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "tensorflow" not in result.stderr
    assert "3.50" in result.stdout and result.stdout.endswith("1 finished, 1 missing\n")
    assert json.loads(volley("status", ".", "--json").stdout)["runs"][1]["seed"] == 2
    assert json.loads(volley("status", STORED, "--json").stdout)["mean_score"] == 172.6


def test_a_stored_sweep_opens():
    assert sweep_folder.read(STORED.with_name("sweep-format-1"))[1] == sweep_folder.plan(
        "pqn", "pong", 1
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("other", "", "not a run directory"),
        ("config.json", '{"format": 2}', "has format 2"),
        ("sweep.json", '{"format": 2}', "has format 2"),
        ("sweep.json", "[", "no sweep's index"),
        ("sweep.json", '{"format": 1, "runs": [{}]}', "lacks 'variant'"),
        (
            "sweep.json",
            '{"format": 1, "runs": [{"variant": "a", "env": "b", "seed": 1, "path": "../c"}]}',
            "outside the sweep",
        ),
    ],
)
def test_other_folders_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        stored_runs.find([str(tmp_path)])


def test_a_search_passes_over_other_programs_files_and_finds_a_run_once(tmp_path):
    run = make_run(tmp_path / "deep/er/run")
    (tmp_path / "deep/config.json").write_text('{"layers": [1, 2]}')
    assert [each.path for each in stored_runs.find([str(tmp_path), str(run)])] == [run]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(
            (name, text)
            for name in ("config.json", "summary.json")
            for text in ("", '{"fra', "\0" * 9, "[]", "null", '{"format": 1, "frames": "many"}')
        ),
        ("config.json", None),
        ("metrics.jsonl", "[1]\n"),
        ("metrics.jsonl", '{"frames": "many", "wall_seconds": 1}\n'),
        ("sweep.json", ""),
    ],
)
def test_a_damaged_run_hides_no_other_and_is_never_left_out(tmp_path, capsys, name, text):
    make_run(tmp_path / "good", [1])
    bad = make_run(tmp_path / "bad", seed=2)
    shutil.copy(STORED / "starts.json", bad)
    (bad / name).unlink() if text is None else (bad / name).write_text(text)

    print_status([str(tmp_path)], as_json=True)
    listed = json.loads(capsys.readouterr().out)
    assert listed["counts"] == {"damaged": 1, "finished": 1}
    damaged, good = listed["runs"]
    assert name in damaged["reason"] and damaged.keys() == good.keys()
    for folder in (tmp_path, bad):
        print_status([str(folder)], as_json=False)
        assert damaged["reason"] in capsys.readouterr().out
    with pytest.raises(InputError, match=name):
        study.load([str(tmp_path)], Rule(), [], pools=True)


@pytest.mark.parametrize("text", ["", "[{", "[1]", "[{}]", "7"])
def test_a_damaged_list_of_roles_costs_nothing(run, text):
    write(run / "roles.json", text)
    assert (status(run)["state"], status(run)["roles"]) == ("dead", [])


@pytest.mark.parametrize("name", ["episodes.csv", "metrics.jsonl"])
def test_records_that_were_glued_at_any_byte_are_read(run, name):
    (stored,) = stored_runs.find([str(run)])

    def read(data):
        (run / name).write_bytes(data)
        return list(stored.games(name)) if name == "episodes.csv" else stored.recent_metrics(99)

    lines = (STORED / name).read_bytes().splitlines(keepends=True)
    if name == "metrics.jsonl":
        lines = [line.replace(b"}", b', "line": %d}' % i) for i, line in enumerate(lines * 3)]
    for torn in (0, len(lines) - 4):
        whole = read(b"".join(lines[: torn or 1] + lines[torn + 1 :]))
        without_glued = read(b"".join(lines[: torn or 1] + lines[torn + 2 :]))
        if name == "metrics.jsonl":
            whole = without_glued = read(b"".join(lines[:torn] + lines[torn + 1 :]))
        for length in range(len(lines[torn])):
            for nuls in (b"", b"\0" * 40):
                glued = [*lines[:torn], lines[torn][:length], nuls, *lines[torn + 1 :]]
                assert read(b"".join(glued)) in (whole, without_glued)


def test_copies_of_a_checkpoint_are_not_where_a_resume_begins(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    for name in ("frames-23000.npz", "frames-0000000099999.npz"):
        shutil.copy(run / "checkpoints/frames-0000000000000.npz", run / "checkpoints" / name)
    assert status(run)["checkpoint_frames"] == 20119


@pytest.mark.slow
def test_a_real_run_from_its_start_to_its_death(volley):
    path = volley.run.path
    process = volley.start_training(
        "--env=CartPole-v1", "--frames=1B", *sets(learner__log_seconds=0.2)
    )
    wait_for((path / "metrics.jsonl").exists)
    wait_for(lambda: "actor" in status(path)["time_shares"] and status(path)["state"] == "running")
    assert "Bottleneck" in volley("status", path).stdout
    pids = volley.run.pids
    os.kill(pids["learner 0"], signal.SIGSTOP)
    wait_for(lambda: "paused" in status(path)["reason"])
    process.kill()
    process.wait()
    wait_for(lambda: all(map(is_gone, pids.values())))
    wait_for(lambda: status(path)["state"] == "dead")
