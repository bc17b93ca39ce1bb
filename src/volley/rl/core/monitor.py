"""How a loop shows that it is alive, and accounts for its time."""

import collections
import contextlib
import time
from typing import Any


class Stopped(BaseException):
    """The run asked this role to stop. Like Ctrl-C, it passes through `except Exception`."""


class Monitor:
    """How a loop reports to whatever supervises it. This base class ignores everything."""

    def heartbeat(self) -> None:
        """Reports that the loop is working, or waiting for another role. May raise `Stopped`."""

    def grace_period(self) -> contextlib.AbstractContextManager[None]:
        """Marks work that may take long without a heartbeat: a compilation or a save."""
        return contextlib.nullcontext()

    def say(self, message: str) -> None:
        """Tells the user something."""

    def show(self, progress: dict[str, Any]) -> None:
        """Offers the run's latest figures for display."""


class Stopwatch:
    """Splits a role's wall time among named activities."""

    def __init__(self) -> None:
        self._seconds: collections.defaultdict[str, float] = collections.defaultdict(float)
        self._start = time.monotonic()

    @property
    def lap_seconds(self) -> float:
        return time.monotonic() - self._start

    def timing(self, activity: str) -> contextlib.AbstractContextManager[None]:
        return _Timing(self._seconds, activity)

    def lap(self) -> dict[str, float]:
        """Gives each activity's share of the time since the last lap."""
        shares = {name: seconds / self.lap_seconds for name, seconds in self._seconds.items()}
        self._seconds.clear()
        self._start = time.monotonic()
        return shares


class _Timing(contextlib.AbstractContextManager[None]):
    """A class, to spare each of an actor's steps the making of two generators."""

    def __init__(self, seconds: dict[str, float], activity: str) -> None:
        self._seconds, self._activity = seconds, activity

    def __enter__(self) -> None:
        self._start = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._seconds[self._activity] += time.monotonic() - self._start
