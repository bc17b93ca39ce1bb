"""Trains a sweep's runs, a few at a time. One that fails does not stop the others."""

import collections
import contextlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from volley.common import run_files
from volley.common.errors import InputError, RunError
from volley.launch.launchers.process_manager import Handle, ProcessManager
from volley.launch.sweep.checks import CheckedRun
from volley.launch.system import exit_report, signals
from volley.launch.system.display import describe_score, say
from volley.launch.system.restart_policy import RestartPolicy
from volley.rl.storage import saved_replay

_STOP_SECONDS = 9.0
_MAX_RESTARTS = 2  # of a run that keeps being killed


def train_all(
    runs: Sequence[CheckedRun],
    slots: int,
    start: Callable[[CheckedRun, int], Handle],
    drops_replay: bool,
) -> None:
    """`start` is given a run and the index of a free slot."""
    waiting, failed = collections.deque(runs), []
    running: dict[int, CheckedRun] = {}

    def start_in(slot: int) -> Handle:
        say(f"Started  {running[slot].planned.path}")
        with contextlib.suppress(OSError):  # or an earlier attempt's cause could be shown
            (running[slot].path / run_files.EXIT).unlink()
        return start(running[slot], slot)

    def fill(slot: int) -> None:
        if waiting:
            running[slot] = waiting.popleft()
            manager.add(slot, RestartPolicy(max_restarts=_MAX_RESTARTS))

    manager = ProcessManager(start_in)
    for slot in range(slots):
        fill(slot)
    with signals.deferred():
        try:
            for slot, (status, lines, _) in manager.exits():
                for line in lines:  # why Ray lost it
                    say(line)
                if status and status < 0 and manager.restart(slot):
                    say(f"Killed   {running[slot].planned.path}, which will resume")
                    continue
                run = running.pop(slot)
                if status:
                    say(f"Failed   {run.planned.path}: {_describe_failure(run.path, status)}")
                    failed.append(run.planned.path)
                else:
                    _finish(run, drops_replay, left=len(waiting) + len(running))
                fill(slot)
        finally:
            manager.stop(running, _STOP_SECONDS)
    if signals.received():
        say("Stopped and saved. The same command resumes.")
    elif failed:
        raise RunError(
            f"{len(failed)} of {len(runs)} runs failed: {', '.join(failed)}. "
            "The same command tries them again"
        )


def _finish(run: CheckedRun, drops_replay: bool, left: int) -> None:
    score = ""
    with contextlib.suppress(OSError):  # a network file system may not show it yet
        score = f": {describe_score(json.loads((run.path / run_files.SUMMARY).read_bytes()))}"
    if drops_replay:
        saved_replay.drop(run.path)
    say(f"Finished {run.planned.path}{score} ({left} left)")


def _describe_failure(run: Path, status: int) -> str:
    cause = None
    with contextlib.suppress(OSError, InputError):
        cause = exit_report.parse((run / run_files.EXIT).read_bytes()).cause
    return f"{cause or f'status {status}'} (see {run / run_files.TRAIN_LOG})"
