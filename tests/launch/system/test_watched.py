"""An environment that hangs, crashes or starts processes, under every command that opens it."""

import os
import signal
import subprocess
import sys
import time

import pyarrow as pa
import pytest

from tests.support import unruly
from tests.support.exports import make_run
from tests.support.runs import EXECUTABLE, is_gone, sets, wait_for

UNRULY = f"{unruly.__file__}:Unruly"
RANDOM = ["random", f"--env={UNRULY}", "--episodes=2"]
SHORT_TIMEOUT = sets(launcher__hang_seconds=1)
SHORT_GRACE = sets(launcher__compile_seconds=5)
slow = pytest.mark.slow


def inject(folder, *faults):
    for fault in faults:
        (folder / fault).touch()


def assert_shows(place, stderr):
    assert any("unruly.py" in line and line.endswith(f" in {place}") for line in stderr.split("\n"))


@slow
@pytest.mark.parametrize(
    ("arguments", "fault", "cause"),
    [
        (["eval", *RANDOM, "--video=a.gif", *SHORT_TIMEOUT], "hang in render", "hang_seconds"),
        (["eval", *RANDOM, *SHORT_GRACE], "hang in reset", "compile_seconds"),
        (["record", *RANDOM, "--out=a.parquet", *SHORT_TIMEOUT], "hang in step", "hang_seconds"),
        (["record", *RANDOM, "--out=a.parquet"], "crash in step", "died (Segmentation fault)"),
    ],
)
def test_a_fault_shows_the_environments_line_and_leaves_nothing(volley, arguments, fault, cause):
    inject(volley.folder, fault, "stray in __init__")
    stderr = volley(*arguments, status=1).stderr
    assert cause in stderr
    assert_shows(fault.split()[-1], stderr)
    assert {path.name for path in volley.folder.iterdir()} == {fault, "strays"}
    assert all(map(is_gone, unruly.strays(volley.folder)))


@slow
def test_export_and_predict_wait_as_long_as_the_run_would(volley):
    make_run(volley.run.path, UNRULY, launcher__compile_seconds=1)
    inject(volley.folder, "hang in close")
    assert "no sign of life for 1 s" in volley("export", "run é", "--out=a", status=1).stderr
    inject(volley.folder, "crash in __init__")
    flags = "--input=a.arrow", "--output=b.arrow", *sets(launcher__compile_seconds=600)
    assert_shows("__init__", volley("predict", "run é", *flags, status=1).stderr)


@slow
def test_an_environment_that_exits_is_no_success(volley):
    inject(volley.folder, "exit in step")
    assert "eval exited with status 0" in volley("eval", *RANDOM, status=1).stderr


@slow
def test_the_trial_before_training_shows_the_environments_line(volley):
    inject(volley.folder, "stray in __init__", "crash in close")
    assert_shows("close", volley.train(f"--env={UNRULY}", status=2).stderr)
    assert all(map(is_gone, unruly.strays(volley.folder)))


@slow
def test_the_checks_before_a_sweep_show_the_environments_line(volley):
    inject(volley.folder, "crash in __init__")
    (volley.folder / "a.yaml").write_text(f"envs: ['{UNRULY}']\nvariants: {{a: {{}}}}")
    assert_shows("__init__", volley("sweep", "a.yaml", status=2).stderr)


@slow
def test_ctrl_c_closes_the_environment(volley):
    inject(volley.folder, "stray in step", "wait in step")
    process = volley.start("eval", *RANDOM)
    wait_for(lambda: unruly.strays(volley.folder))
    inject(volley.folder, "stray in close")
    os.killpg(process.pid, signal.SIGINT)
    assert volley.finish(process, 128 + signal.SIGINT).stderr == ""
    strays = unruly.strays(volley.folder)
    assert len(strays) == 4 and all(map(is_gone, strays))


@slow
def test_a_pause_and_a_slow_reader_are_no_hang(volley):
    inject(volley.folder, "stray in step", "wait in step")
    flags = "--episodes=300", "--out=-", *sets(launcher__hang_seconds=3)
    process = volley.start("record", *RANDOM, *flags)
    wait_for(lambda: not (volley.folder / "stray in step").exists())
    os.killpg(process.pid, signal.SIGSTOP)
    (volley.folder / "wait in step").unlink()
    time.sleep(4)
    os.killpg(process.pid, signal.SIGCONT)
    time.sleep(5)  # in which the pipe fills
    assert pa.ipc.open_stream(process.stdout.buffer).read_all().num_rows == 300 * 11
    assert "mean score 1e-05" in volley.finish(process).stderr


@slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["eval", *RANDOM],
        ["train", f"--env={UNRULY}"],
        ["train", f"--env={UNRULY}", "--launcher=inline"],
    ],
    ids=["eval", "local", "inline"],
)
def test_nothing_outlives_a_kill_of_the_commands_group(volley, arguments):
    inject(volley.folder, "stray in step", "wait in step")
    process = volley.start(*arguments)
    strays = wait_for(lambda: unruly.strays(volley.folder))
    assert not any(map(is_gone, strays))
    os.killpg(process.pid, signal.SIGKILL)
    wait_for(lambda: all(map(is_gone, strays)))


_TWO_CHILDREN = """
import os, signal, sys, time
from pathlib import Path
from tests.support import unruly
from tests.support.runs import EXECUTABLE, is_gone, wait_for
from volley.launch.system import forking

def work():
    unruly.start_strays()
    time.sleep(600)

def strays_once(count):
    wait_for(lambda: len(unruly.strays(Path())) == count)
    return unruly.strays(Path())[-2:]

first, of_first = forking.Child("first", work), strays_once(2)
second, of_second = forking.Child("second", work), strays_once(4)
os.kill(first.pid, signal.SIGKILL)
assert wait_for(lambda: first.exit_code) == -signal.SIGKILL
wait_for(lambda: all(map(is_gone, of_first)))
assert not any(map(is_gone, [second.pid, *of_second]))
second.kill()
assert all(map(is_gone, [second.pid, *of_second]))
forking.kill_descendants()
time.sleep(0.1)
assert not is_gone(int(sys.argv[1]))
os.kill(int(sys.argv[1]), signal.SIGKILL)
"""


def test_a_killed_child_takes_its_own_processes_along_and_no_others(tmp_path, pytestconfig):
    """The shell's `sleep` is the launcher's child, but none of the run's."""
    command = ["sh", "-c", 'sleep 60 & exec "$@" $!', "-", sys.executable, "-c", _TWO_CHILDREN]
    environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)


def test_a_command_that_ends_sends_no_hangup_to_its_callers_group():
    """The kernel does that to a group with a stopped process, if the group becomes orphaned."""
    script = """
    sleep 600 & kill -STOP $!
    "$0" eval random --env=CartPole-v1 --episodes=1 >&2
    kill -KILL $!; wait $!; echo $?
    """
    command = ["sh", "-c", script, EXECUTABLE]
    result = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    assert result.stdout == f"{128 + signal.SIGKILL}\n", result.stderr
