"""Bad input, and what the command prints."""

import json
import os
import pty
import subprocess

import pytest

from tests.support.runs import sets, task
from volley.common.linux import has_nvidia_driver


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--help"], 0, "usage: volley COMMAND"),
        (["train", "--help"], 0, "--stop_at_score"),
        (["eval", "-h"], 0, "--episodes"),
        ([], 2, "which command"),
        (["trian"], 2, "Did you mean 'train'"),
        (["train", "--frame=2M"], 2, "Did you mean '--frames'"),
        (["train", "--frames=lots"], 2, "--frames must be a number"),
        (["train", "--frames=0"], 2, "--frames must be from 1"),
        (["train", "--set=agent.epochs"], 2, "KEY=VALUE"),
        (["train", "--run_dir="], 2, "--run_dir needs a value"),
        (["train", "pong"], 2, "takes only flags"),
        (["train", "--config=broken.yaml"], 2, "broken.yaml: while parsing"),
        (["train", "--config=absent.yaml"], 2, "absent.yaml: No such file"),
        (["train", "--config=~nobody-at-all/a.yaml"], 2, "No such file"),
        (["eval"], 2, "takes one RUN"),
    ],
)
def test_help_and_syntax_errors_need_no_tensorflow(volley, arguments, status, message):
    (volley.folder / "broken.yaml").write_text("agent: [ppo")
    result = volley(*arguments, status=status, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert message in result.stdout + result.stderr
    assert "tensorflow" not in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (sets(agent__envs=2, agent__unroll_steps=8), "(256) must divide a batch"),
        (["--env=Pendulum-v1", "--agent=dqn"], "needs one Discrete action"),
        ([task("Nested"), *sets(agent__network="nature")], "at least 36x36, but view is 20x22"),
        (sets(agent__envs=65536, agent__unroll_steps=65536), "GB for observations"),
        (["--init_from=nowhere"], "has no checkpoint"),
        pytest.param(
            sets(learner__device="gpu"),
            "no NVIDIA GPU was found",
            marks=pytest.mark.skipif(has_nvidia_driver(), reason="this machine has a GPU"),
        ),
    ],
)
def test_impossible_settings_are_refused_and_nothing_is_written(volley, arguments, message):
    result = volley.train(*arguments, status=2)
    assert message in result.stderr and len(result.stderr.splitlines()) == 1
    assert list(volley.folder.iterdir()) == []


def test_a_folder_of_other_results_is_left_alone(volley):
    volley.run.path.mkdir()
    (volley.run.path / "episodes.csv").write_text("mine")
    assert "would overwrite" in volley.train(status=2).stderr
    assert [path.read_text() for path in volley.run.path.iterdir()] == ["mine"]


def test_a_dry_run_prints_the_config_and_writes_nothing(volley):
    config = json.loads(volley.train("--dry_run", "--env=SpaceInvaders", "--frames=1.5M").stdout)
    assert (config["env"]["name"], config["frames"]) == ("space_invaders", 1_500_000)
    assert list(volley.folder.iterdir()) == []


def test_a_terminal_gets_a_live_display(volley):
    ours, theirs = pty.openpty()
    process = volley.start_training(
        "--env=CartPole-v1",
        "--frames=10k",
        stdout=theirs,
        stderr=theirs,
        env={"TERM": "xterm-256color", "COLUMNS": "100"},
    )
    os.close(theirs)
    shown = subprocess.run(["cat"], stdin=ours, capture_output=True).stdout.decode()
    assert process.wait() == 0
    assert all(part in shown for part in ("━", "/10,000 frames", "frames/s", "left", "Finished"))
    assert "tensorflow" not in shown.lower() and "reverb" not in shown.lower()


@pytest.mark.slow
def test_a_reader_that_leaves_does_not_end_the_run(volley):
    (volley.folder / "raise.once").touch()
    process = volley.start_training(task("Faulty"), "--frames=3k", env={"PYTHONUNBUFFERED": ""})
    process.stdout.close()
    assert process.wait(200) == 0 and volley.run.summary["frames"] >= 3000
