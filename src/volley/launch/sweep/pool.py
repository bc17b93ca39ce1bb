"""Trains a sweep's runs, a few at a time. One that fails does not stop the others."""

import collections
import contextlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from volley.common import run_files
from volley.common.errors import InputError, RunError
from volley.launch.launchers.command import CommandState
from volley.launch.launchers.process_manager import Handle, ProcessManager
from volley.launch.sweep.configured_run import ConfiguredRun
from volley.launch.system import exit_report, signals
from volley.launch.system.display import describe_score, say
from volley.launch.system.restart_policy import RestartPolicy
from volley.rl.storage import saved_replay

_STOP_SECONDS = 9.0
_MAX_RESTARTS = 2  # of a run that keeps being killed


class Schedule(Protocol):
    """Says which runs to train. It may decide that as others end."""

    def next_run(self) -> ConfiguredRun | None:
        """Gives None if there is none for now. It is asked again whenever a run has ended."""

    def is_wanted(self, run: ConfiguredRun) -> bool:
        """It is asked several times a second. A run that is no longer wanted is stopped."""

    def record(self, run: ConfiguredRun, failure: str | None) -> None: ...

    def describe_rest(self) -> str: ...


class InOrder:
    """The schedule of a sweep whose runs are all known at the start."""

    def __init__(self, runs: Sequence[ConfiguredRun]) -> None:
        self._waiting, self._count, self._left = collections.deque(runs), len(runs), len(runs)
        self._failed: list[str] = []

    def next_run(self) -> ConfiguredRun | None:
        return self._waiting.popleft() if self._waiting else None

    def is_wanted(self, run: ConfiguredRun) -> bool:
        return True

    def record(self, run: ConfiguredRun, failure: str | None) -> None:
        self._left -= 1
        self._failed += [run.planned.path] if failure else []

    def describe_rest(self) -> str:
        return f"{self._left - 1} left"

    def check_none_failed(self) -> None:
        if self._failed and not signals.received():
            raise RunError(
                f"{len(self._failed)} of {self._count} runs failed: {', '.join(self._failed)}. "
                "The same command tries them again"
            )


def train(
    schedule: Schedule,
    slots: int,
    start: Callable[[ConfiguredRun, int], Handle],
    drops_replay: bool,
) -> None:
    """`start` is given a run and the index of a free slot."""
    running: dict[int, ConfiguredRun] = {}
    wanted: dict[int, Handle] = {}

    def start_in(slot: int) -> Handle:
        say(f"Started  {running[slot].planned.path}")
        with contextlib.suppress(OSError):  # or an earlier attempt's cause could be shown
            (running[slot].path / run_files.EXIT).unlink()
        wanted[slot] = start(running[slot], slot)
        return wanted[slot]

    def watch(slot: int, state: CommandState) -> None:
        if state.status is None and slot in wanted and not schedule.is_wanted(running[slot]):
            wanted.pop(slot).stop()

    def fill() -> None:
        for slot in sorted(set(range(slots)) - running.keys()):
            if signals.received() or not (run := schedule.next_run()):
                return
            running[slot] = run
            manager.add(slot, RestartPolicy(max_restarts=_MAX_RESTARTS))

    manager = ProcessManager(start_in, watch)
    with signals.deferred():
        try:
            fill()
            for slot, (status, lines, _) in manager.exits():
                for line in lines:  # why Ray lost it
                    say(line)
                run, is_wanted = running[slot], slot in wanted
                if is_wanted and status and status < 0 and manager.restart(slot):
                    say(f"Killed   {run.planned.path}, which will resume")
                    continue
                del running[slot]
                failure = _describe_failure(run.path, status) if status and is_wanted else None
                if drops_replay and not failure:
                    saved_replay.drop(run.path)
                if failure:
                    say(f"Failed   {run.planned.path}: {failure}")
                elif status:
                    say(f"Stopped  {run.planned.path}")
                else:
                    say(f"Finished {run.planned.path}{_score(run)} ({schedule.describe_rest()})")
                schedule.record(run, failure)
                fill()
        finally:
            wanted.clear()
            manager.stop(running, _STOP_SECONDS)
    if signals.received():
        say("Stopped and saved. The same command resumes.")


def _score(run: ConfiguredRun) -> str:
    with contextlib.suppress(OSError):  # a network file system may not show it yet
        return f": {describe_score(json.loads((run.path / run_files.SUMMARY).read_bytes()))}"
    return ""


def _describe_failure(run: Path, status: int) -> str:
    cause = None
    with contextlib.suppress(OSError, InputError):
        cause = exit_report.parse((run / run_files.EXIT).read_bytes()).cause
    return f"{cause or f'status {status}'} (see {run / run_files.TRAIN_LOG})"
