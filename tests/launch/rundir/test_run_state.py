"""A sweep's run that ends before it has started to train."""

import json
import os

import pytest

from tests.support import unruly
from tests.support.made_up_runs import make_run
from tests.support.runs import wait_for
from volley.launch.rundir import run_state, stored_runs
from volley.launch.sweep import run_process


def state(run):
    return run_state.state_of(*stored_runs.find([str(run)]))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = make_run(tmp_path / "run", env=f"{unruly.__file__}:Unruly")
    (run / "logs").mkdir()
    os.utime(run / "config.json", (1, 1))
    return run


def test_the_error_is_the_commands_and_never_what_an_environment_prints(run, tmp_path):
    for fault in ("print in __init__", "wait in __init__", "exit in close"):
        (tmp_path / fault).touch()
    command, log = run_process.start(run, {}), run / "logs/train.log"
    try:
        wait_for(lambda: "a line after it" in log.read_text() or command.poll().status)
        assert "volley: x" in log.read_text() and state(run).name == "queued"
        (tmp_path / "wait in __init__").unlink()
        assert wait_for(lambda: command.poll().status) == 2
    finally:
        command.kill()
    error = "the trial before the start exited with status 0"
    assert state(run) == ("dead", f"it could not start: {error}")
    report = {"format": 1, "status": 2, "error": error, "cause": error}
    assert json.loads((run / "exit.json").read_text()) == report
    assert f"volley: {error}" in log.read_text()

    os.utime(run / "exit.json", (0.5, 0.5))  # the run has been planned again since
    assert state(run).name == "queued"


def test_a_run_of_volley_0_2_has_its_error_in_the_log(run):
    (run / "logs/train.log").write_text("a warning\nvolley: there is no GPU\n")
    assert state(run) == ("dead", "it could not start: there is no GPU")


@pytest.mark.parametrize(
    ("text", "reason"), [('{"format": 2}', "has format 2"), ("[", "exit.json is damaged")]
)
def test_an_unreadable_exit_file_is_named(run, text, reason):
    (run / "exit.json").write_text(text)
    assert state(run).name == "damaged" and reason in state(run).reason
