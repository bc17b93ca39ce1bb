"""tests/launch/train/test_own_code.py has a tracked run that fails and resumes."""

import json
import subprocess
import sys

import pytest

from tests.support.runs import Run
from tests.support.trackers import MlflowRun, send, tracked_copy, wandb_records
from volley.launch.rundir import sweep_folder
from volley.launch.trackers.sender import MetricsTail, describe


def test_the_tail_waits_for_whole_lines_and_notices_a_cut(tmp_path):
    path = tmp_path / "metrics.jsonl"
    tail = MetricsTail(path)

    def read_after(*frames, torn=""):
        lines = [json.dumps({"frames": each, "wall_seconds": 0}) + "\n" for each in frames]
        path.write_text("".join(lines) + torn)
        return [line["frames"] for line in tail.read()]

    assert tail.read() == []
    assert read_after(1, 2, torn='{"frames": 3') == [1, 2]
    assert read_after(1, 2, 3) == [3]
    assert read_after(1, 2, 3) == []
    assert read_after(1, 20, 30, 40) == [1, 20, 30, 40]


def test_secrets_in_the_config_are_not_sent(tmp_path):
    directory = tracked_copy(tmp_path / "run", "wandb")
    config = directory.document("config.json")
    assert describe(directory, "id", config).config == config

    def holding(secret):
        kwargs = dict.fromkeys(["api_key", "accessToken", "DB_PASSWORD", "client-secret"], secret)
        kwargs |= {"keyframes": 3, "has_key": True, "hosts": [{"Authorization": secret}]}
        kwargs["url"] = f"wss://{secret}@sim.invalid/a?level=2&token={secret}&b=1"
        return config | {"env": {"kwargs": kwargs}, "init_from": f"https://{secret}@a.invalid/b"}

    assert describe(directory, "id", holding("me:p@ss/1")).config == holding("REDACTED")


def test_the_launcher_imports_no_tracker_and_the_sender_no_tensorflow():
    code = "import sys, volley.launch.trackers.process, volley.launch.trackers.sender; "
    code += "print({'wandb', 'mlflow', 'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.fixture
def in_a_sweep(tmp_path):
    def make(name):
        planned = sweep_folder.plan("fast rate", "pong", 1)
        directory = tracked_copy(tmp_path / "study é" / planned.path, name)
        sweep_folder.write(tmp_path / "study é", [planned])
        (directory.path / "videos").mkdir()
        (directory.path / "videos/game.mp4").write_bytes(b"pictures")
        return directory, Run(directory.path)

    return make


@pytest.mark.slow
def test_wandb_gets_the_whole_run_under_its_id(in_a_sweep, tmp_path):
    def values(items):
        return {i.get("key") or ".".join(i["nestedKey"]): json.loads(i["valueJson"]) for i in items}

    directory, run = in_a_sweep("wandb")
    assert send(directory, tmp_path).returncode == 0
    records = wandb_records(*run.path.glob("wandb/offline-*/*.wandb"))
    opened = next(record["run"] for record in records if "run" in record)
    names = [opened[key] for key in ("runId", "project", "runGroup", "jobType", "displayName")]
    assert names == [directory.run_id, "volley", "study é", "fast rate", "fast-rate/pong/seed-1"]
    assert values(opened["config"]["update"])["agent"] == run.json("config.json")["agent"]
    *lines, video = [values(each["history"]["item"]) for each in records if "history" in each]
    for sent, line in zip(lines, run.metrics, strict=True):
        assert line.items() <= sent.items() and sent["_step"] == line["frames"]
    assert "game.mp4" in json.dumps(video)
    assert [p.read_bytes() for p in run.path.glob("wandb/offline-*/**/*.mp4")] == [b"pictures"]
    summary = values(i for each in records for i in each.get("summary", {}).get("update", []))
    assert run.summary.items() <= summary.items()


@pytest.mark.slow
def test_mlflow_gets_later_what_it_missed_while_it_was_down(in_a_sweep, tmp_path):
    directory, run = in_a_sweep("mlflow")
    down = send(directory, tmp_path, {"MLFLOW_TRACKING_URI": "http://127.0.0.1:5000"})
    assert down.returncode == 1 and not down.stderr
    assert down.stdout.startswith("Warning: mlflow failed") and down.stdout.count("\n") == 1

    with (run.path / "metrics.jsonl").open("a") as file:
        print(json.dumps({"frames": 10**9, "wall_seconds": 0, "hooks/../50%": 7}), file=file)
    assert send(directory, tmp_path).returncode == 0
    tracked = MlflowRun(tmp_path / "mlruns")
    assert (tracked.text("tags/group"), tracked.text("tags/variant")) == ("study é", "fast rate")
    assert tracked.text("artifacts/videos/game.mp4") == "pictures"
    assert tracked.metric("loss") == [(line["frames"], line["loss"]) for line in run.metrics[:-1]]
    assert tracked.metric("hooks/_./50_") == [(10**9, 7)]
