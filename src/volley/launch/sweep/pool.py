"""Takes a sweep's runs through a number of places, whatever becomes of each."""

import collections
import contextlib
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from volley.common import plugins
from volley.common.errors import RunError
from volley.launch.rundir.sweep_folder import RUN_LOG
from volley.launch.sweep.checks import CheckedRun
from volley.launch.system import signals
from volley.launch.system.display import describe_score, say
from volley.rl.storage import saved_replay

_TICK_SECONDS = 0.2
_STOP_SECONDS = 9.0
_MOST_STARTS = 3  # of a run that keeps being killed


class Started(Protocol):
    def poll(self) -> int | None:
        """Gives its exit status once it has one."""

    def stop(self) -> None: ...


class Pool:
    def __init__(
        self,
        runs: Sequence[CheckedRun],
        places: int,
        start: Callable[[CheckedRun, int], Started],
        drops_replay: bool,
    ) -> None:
        self._waiting = collections.deque(runs)
        self._total, self._places = len(runs), places
        self._start, self._drops_replay = start, drops_replay
        self._running: dict[int, tuple[CheckedRun, Started]] = {}
        self._starts: collections.Counter[Path] = collections.Counter()
        self._failed: list[str] = []

    def run(self) -> None:
        with signals.deferred():
            try:
                while (self._waiting or self._running) and not signals.received():
                    self._fill()
                    time.sleep(_TICK_SECONDS)
                    self._collect()
            finally:
                self._stop()
        if signals.received():
            say("Stopped and saved. The same command resumes.")
        elif self._failed:
            raise RunError(
                f"{len(self._failed)} of {self._total} runs failed: {', '.join(self._failed)}. "
                "The same command tries them again"
            )

    def _fill(self) -> None:
        for place in range(self._places):
            if place not in self._running and self._waiting:
                run = self._waiting.popleft()
                self._starts[run.path] += 1
                self._running[place] = run, self._start(run, place)
                say(f"Started  {run.planned.path}")

    def _collect(self) -> None:
        for place, (run, started) in list(self._running.items()):
            if (status := started.poll()) is None:
                continue
            del self._running[place]
            if status == 0:
                self._finish(run)
            elif status < 0 and self._starts[run.path] < _MOST_STARTS:
                say(f"Killed   {run.planned.path}, which will resume")
                self._waiting.appendleft(run)
            else:
                say(f"Failed   {run.planned.path}: {_last_words(run.path, status)}")
                self._failed.append(run.planned.path)

    def _finish(self, run: CheckedRun) -> None:
        score = ""
        with contextlib.suppress(OSError):  # a network file system may not show it yet
            score = f": {describe_score(json.loads((run.path / 'summary.json').read_bytes()))}"
        if self._drops_replay:
            saved_replay.drop(run.path)
        say(f"Finished {run.planned.path}{score} ({len(self._waiting) + len(self._running)} left)")

    def _stop(self) -> None:
        alive = [started for _, started in self._running.values()]
        for started in alive:
            started.stop()
        deadline = time.monotonic() + _STOP_SECONDS
        while alive and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS)
            alive = [started for started in alive if started.poll() is None]


def _last_words(run: Path, status: int) -> str:
    lines = []
    with contextlib.suppress(OSError):
        lines = (run / RUN_LOG).read_text(errors="replace").strip().splitlines()
    lines = [line for line in lines if plugins.EDITED not in line]
    return f"{lines[-1] if lines and status > 0 else f'status {status}'} (see {run / RUN_LOG})"
