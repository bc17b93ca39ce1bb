"""What Volley needs of an experiment tracker."""

import abc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

Outcome = Literal["finished", "stopped", "failed"]

DEFAULT_PROJECT = "volley"


class TrackedRun(NamedTuple):
    directory: Path
    run_id: str  # stays the same over resumes
    name: str
    project: str | None  # None leaves it to the library's environment variable
    group: str | None
    variant: str | None  # within a sweep
    config: Mapping[str, Any]  # config.json


class Tracker(abc.ABC):
    """Making one opens the tracked run with this id, or begins it, and sends the config.

    The tracker itself says what it has. A note of that in the run directory could be wrong after a
    kill, or for another server.
    """

    location: str  # where the user finds the run
    last_frames: int  # of the newest metrics that it had when it was opened, or -1
    video_names: set[str]  # that it has

    @abc.abstractmethod
    def send_metrics(self, lines: Sequence[Mapping[str, float]]) -> None:
        """Takes lines of `metrics.jsonl`, in order."""

    @abc.abstractmethod
    def send_video(self, path: Path) -> None: ...

    @abc.abstractmethod
    def finish(self, outcome: Outcome, summary: Mapping[str, Any]) -> None: ...
