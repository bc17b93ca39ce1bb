"""Faults that strike real processes."""

import json
import os
import re
import resource
import signal
import time
from pathlib import Path

import psutil
import pytest

from tests.support.runs import Run, is_gone, sets, task, wait_for
from volley.rl.storage import checkpoints

ENDLESS = [task("Faulty"), "--frames=1B", "--actors=2", *sets(checkpoint__every_seconds=0.3)]
SHORT_TIMEOUT = sets(launcher__hang_seconds=3)
slow = pytest.mark.slow


def start(volley, *arguments, **options):
    process = volley.start_training(*ENDLESS, *arguments, **options)
    volley.run.await_progress()
    return process


def stop(volley, process):
    process.terminate()
    output = volley.finish(process, 128 + signal.SIGTERM).stdout
    volley.run.assert_whole_records()
    return output


def await_restart(run, role, pid):
    wait_for(lambda: run.pids[role] != pid)
    run.await_progress(5000)


def seedings(volley):
    return [json.loads(line) for line in whole_lines(volley.folder / "seeds.jsonl")]


def whole_lines(path):
    """A reader can see the start of a write before its end."""
    return path.read_text().split("\n")[:-1] if path.exists() else []


def handles(pid, number):
    caught = re.search(r"SigCgt:\s+(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(caught, 16) >> (number - 1) & 1


@pytest.mark.parametrize(
    ("number", "send", "launcher"),
    [
        (signal.SIGINT, os.killpg, "local"),  # Ctrl-C reaches the whole group
        (signal.SIGTERM, os.kill, "local"),
        pytest.param(signal.SIGTERM, os.killpg, "local", marks=slow),
        pytest.param(signal.SIGHUP, os.killpg, "local", marks=slow),
        pytest.param(signal.SIGINT, os.killpg, "inline", marks=slow),
    ],
)
def test_a_signal_saves_and_leaves_nothing(volley, number, send, launcher):
    run = volley.run
    (volley.folder / "spawn.once").touch()
    process = volley.start_training(task("Faulty"), "--frames=1B", f"--launcher={launcher}")
    wait_for(lambda: len(whole_lines(run.path / "episodes.csv")) > 100)
    pids = [*run.pids.values(), int((volley.folder / "child.pid").read_text())]
    send(process.pid, number)
    result = volley.finish(process, 128 + number, seconds=10)
    assert result.stderr == "" and "Restarting" not in result.stdout
    assert all(map(is_gone, pids))
    assert run.saved_frames == run.summary["frames"] > 0
    saved = checkpoints.read(run.checkpoints[-1])
    assert saved.state["optimizer/steps"] == run.summary["learner_steps"]
    run.assert_whole_records()


@slow
@pytest.mark.parametrize("delay_seconds", [0, 1.5, 3, 4])
def test_a_signal_during_start_up(volley, delay_seconds):
    process = volley.start_training("--env=pong")
    wait_for(lambda: handles(process.pid, signal.SIGTERM))  # until then, Python itself is starting
    time.sleep(delay_seconds)
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    assert volley.finish(process, 128 + signal.SIGINT, seconds=10).stderr == ""
    assert all(is_gone(child.pid) for child in children)


@slow
def test_a_signal_ends_even_frozen_roles(volley):
    process = start(volley)
    pids = volley.run.pids.values()
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    process.terminate()
    volley.finish(process, 128 + signal.SIGTERM, seconds=10)
    assert all(map(is_gone, pids))


def test_killing_the_launcher_leaves_no_orphan_and_the_same_command_resumes(volley):
    run = volley.run
    process = start(volley, task("WithSimulator"))
    pids = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    assert len(pids) >= 3 + 16
    process.kill()
    wait_for(lambda: all(map(is_gone, pids)), seconds=10)
    saved = run.saved_frames
    output = stop(volley, start(volley, task("WithSimulator")))
    assert f"Resuming from the checkpoint at {saved:,} frames" in output
    seeds = [seeding["seed"] for seeding in seedings(volley)]
    assert len(set(seeds)) == len(seeds) == 2 * 16


@pytest.mark.parametrize("agent", ["ppo", pytest.param("impala", marks=slow)])
def test_killed_roles_are_restarted(volley, agent):
    run = volley.run
    process = start(volley, f"--agent={agent}", task("WithSimulator"))
    for role, seeded in (("actor 1", 16), ("learner 0", 16 + 8), ("actor 0", 16 + 8 + 16)):
        # Out of lockstep, the run can advance while one actor is still starting.
        wait_for(lambda seeded=seeded: len(seedings(volley)) >= seeded)
        before = run.pids
        os.kill(before[role], signal.SIGKILL)
        await_restart(run, role, before[role])
        replaced = {name for name, pid in run.pids.items() if pid != before[name]}
        assert replaced == (set(before) if role == "learner 0" else {role})
    wait_for(lambda: len(seedings(volley)) >= 16 + 8 + 16 + 8)
    simulators = map(int, (volley.folder / "simulators").read_text().split())
    assert sum(not is_gone(pid) for pid in simulators) == 16
    assert stop(volley, process).count("Restarting") == 3
    seeds = [seeding["seed"] for seeding in seedings(volley)]
    assert len(set(seeds)) == len(seeds)
    assert {seeding["gpus"] for seeding in seedings(volley)} == {"-1"}


@pytest.mark.parametrize(
    ("fault", "launcher", "cause"),
    [
        ("raise", "local", "ZeroDivisionError: the simulator broke"),
        pytest.param("raise", "inline", "ZeroDivisionError: the simulator broke", marks=slow),
        pytest.param("abort", "local", "died (Aborted)", marks=slow),
        pytest.param("hang", "local", "hung: no sign of life", marks=slow),
        pytest.param("hang", "inline", "hung: no sign of life", marks=slow),
    ],
)
def test_an_actor_that_keeps_failing_ends_the_run_with_its_traceback(
    volley, fault, launcher, cause
):
    process = start(
        volley, f"--launcher={launcher}", *SHORT_TIMEOUT, *sets(launcher__max_restarts=1)
    )
    (volley.folder / fault).touch()
    result = volley.finish(process, status=1)
    assert cause in result.stderr and "tasks.py" in result.stderr
    volley.run.assert_whole_records()


@slow
@pytest.mark.parametrize("role", ["learner 0", "actor 1"])
def test_a_frozen_role_is_restarted(volley, role):
    run = volley.run
    # A learner that freezes in the middle of a save is given this long.
    process = start(volley, *SHORT_TIMEOUT, *sets(launcher__compile_seconds=45))
    pid = run.pids[role]
    os.kill(pid, signal.SIGSTOP)
    await_restart(run, role, pid)
    assert is_gone(pid)
    (restart,) = [line for line in stop(volley, process).splitlines() if "Restarting" in line]
    assert role.removesuffix(" 0") in restart and "hung" in restart


@slow
def test_no_role_is_blamed_for_a_learner_that_stalls_in_a_save(volley):
    run = volley.run
    # An idle evaluator always waits for an answer of the learner's, and an actor only at times.
    process = start(volley, *SHORT_TIMEOUT, *sets(evaluator__every_frames="1B"))
    wait_for(lambda: {role["state"] for role in run.json("roles.json")} == {"running"})
    learner = psutil.Process(run.pids["learner 0"])

    def freeze_in_a_save():
        learner.suspend()
        wait_for(lambda: learner.status() == psutil.STATUS_STOPPED)
        return any(run.path.glob("checkpoints/.*.partial")) or learner.resume()

    wait_for(freeze_in_a_save)
    wait_for(lambda: run.json("roles.json")[0]["silent_seconds"] > 7)
    learner.resume()
    run.await_progress()
    assert "Restarting" not in stop(volley, process)


def test_a_signal_that_strikes_a_destructor_is_not_lost(volley):
    (volley.folder / "mine.py").write_text(
        "import signal, time\n"
        "class Struck:\n"
        "    __del__ = lambda _: signal.raise_signal(signal.SIGTERM)\n"
        "make = lambda: [bool(Struck()), time.sleep(60)]\n"
    )
    assert volley("eval", "random", "--env=mine.py:make", status=128 + signal.SIGTERM).stderr == ""


def test_a_learner_that_keeps_dying_ends_the_run(volley):
    run = volley.run
    process = start(volley, *sets(launcher__max_restarts=1))
    first = run.pids["learner 0"]
    os.kill(first, signal.SIGSEGV)
    wait_for(lambda: run.pids["learner 0"] != first)
    pids = run.pids
    os.kill(pids["learner 0"], signal.SIGSEGV)
    assert (
        "2 failures in a row: learner died (Segmentation fault)" in volley.finish(process, 1).stderr
    )
    assert all(map(is_gone, pids.values()))


@slow
def test_ctrl_z_pauses_every_role_and_is_no_hang(volley):
    process = start(volley, *SHORT_TIMEOUT)
    os.killpg(process.pid, signal.SIGTSTP)
    time.sleep(7)
    statuses = {psutil.Process(pid).status() for pid in [process.pid, *volley.run.pids.values()]}
    assert statuses == {psutil.STATUS_STOPPED}
    os.killpg(process.pid, signal.SIGCONT)
    volley.run.await_progress()
    assert "Restarting" not in stop(volley, process)


@slow
def test_a_save_that_cannot_finish_ends_the_run_and_loses_nothing(volley):
    run = volley.run
    process = start(volley, *sets(agent__lstm_units=128))
    # Writes past this size now fail halfway, as on a full disk.
    half = run.checkpoints[-1].stat().st_size // 2
    psutil.Process(run.pids["learner 0"]).rlimit(resource.RLIMIT_FSIZE, (half, half))
    assert "File too large; the last checkpoint stays" in volley.finish(process, 1).stderr
    saved = checkpoints.read(run.checkpoints[-1]).counters.frames
    assert not list(run.path.rglob("*.partial"))
    assert f"checkpoint at {saved:,} frames" in stop(volley, start(volley))


@slow
def test_a_damaged_newest_checkpoint_falls_back(volley):
    run = volley.run
    stop(volley, start(volley))
    *_, older, newest = run.checkpoints
    os.truncate(newest, 1000)
    output = stop(volley, start(volley))
    assert f"{newest.name} is damaged" in output
    assert f"checkpoint at {int(older.stem[7:]):,} frames" in output


@slow
def test_two_runs_share_a_machine_but_not_a_directory(volley):
    process = start(volley)
    assert "in use by another run" in volley.train(status=2).stderr
    volley("train", "--run_dir=other", task("Recall"), "--frames=3k")
    assert {row["length_frames"] for row in Run(volley.folder / "other").rows()} == {5}
    assert "Restarting" not in stop(volley, process)
    assert {row["length_frames"] for row in volley.run.rows()} == {10}


def test_threads_follow_taskset(volley):
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    output = volley.train(task("Faulty"), "--frames=1k", prefix=one_core).stdout
    assert "Actors: 1. Threads: 1 per actor, 1 to learn." in output
