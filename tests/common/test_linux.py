"""What macOS gets in place of Linux's own calls, tried on a Linux that is denied them."""

import os
import re
from pathlib import Path

import psutil
import pytest

from tests.support.made_up_runs import STORED
from tests.support.runs import is_gone, sets, wait_for
from volley.common import linux
from volley.common.errors import InputError
from volley.launch.system import reaper
from volley.rl.data import service

LINUX_ONLY = re.compile(
    r"""prctl|["'/]proc\b|/cgroup|sched_[gs]etaffinity|memfd|pidfd|eventfd|waitid|sigtimedwait"""
    r"|O_PATH|O_TMPFILE|SO_BINDTODEVICE|SO_PEERCRED|fdatasync|posix_f(allocate|advise)|pipe2"
)
WITHOUT_LINUX = """
import os
from volley.common import linux
linux.IS_LINUX = False
del os.sched_getaffinity, os.sched_setaffinity, os.memfd_create, os.O_PATH
"""
GAME_WITH_A_CHILD = """
import subprocess, gymnasium
def make():
    subprocess.Popen(["sleep", "600"])
    return gymnasium.make("CartPole-v1")
"""


@pytest.fixture
def elsewhere(tmp_path):
    """Gives the variables under which every Python process lacks those calls."""
    (folder := tmp_path / "site").mkdir()
    (folder / "sitecustomize.py").write_text(WITHOUT_LINUX)
    paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(paths)}


def test_no_other_module_makes_a_call_that_only_linux_has():
    allowed = Path(linux.__file__), Path(reaper.__file__)
    modules = set(allowed[0].parents[1].rglob("*.py")) - set(allowed)
    lines = [(path.name, line) for path in modules for line in path.read_text().splitlines()]
    assert [(name, line) for name, line in lines if LINUX_ONLY.search(line)] == []


def test_a_killed_run_leaves_nothing_behind_and_resumes(volley, elsewhere):
    (volley.folder / "game.py").write_text(GAME_WITH_A_CHILD)
    flags = "--env=game.py:make", "--frames=1B", *sets(checkpoint__every_seconds=1)
    launcher = volley.start_training(*flags, env=elsewhere)
    volley.run.await_progress()
    below = psutil.Process(launcher.pid).children(recursive=True)
    names = {process.name() for process in below}
    assert "sleep" in names and "volley learner 0"[:15] not in names
    launcher.kill()
    wait_for(lambda: all(is_gone(process.pid) for process in below), seconds=10)

    goal = volley.run.saved_frames + 1000
    volley.train(f"--frames={goal}", env=elsewhere)
    assert volley.run.summary["frames"] >= goal


@pytest.mark.slow
def test_an_export_opens_under_a_name_like_a_pattern(volley, elsewhere):
    volley("export", STORED, "--out=policy[1]", env=elsewhere)
    volley("eval", "policy[1]", "--episodes=1", env=elsewhere)


def test_a_server_that_could_not_be_confined_is_not_started(monkeypatch):
    monkeypatch.setattr(linux, "IS_LINUX", False)
    with pytest.raises(InputError, match="service needs Linux"):
        service.start_server(lambda _: pytest.fail("it was started"), None)
