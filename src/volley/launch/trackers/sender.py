"""The tracker's process. It follows the run's files, and imports no TensorFlow."""

import contextlib
import os
import select
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from volley.common import run_files
from volley.common.errors import RunError
from volley.launch.rundir import search_folder, sweep_folder
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.trackers import videos
from volley.launch.trackers.redaction import redacted
from volley.launch.trackers.tracker import Outcome, TrackedRun, Tracker
from volley.rl.storage import records

_POLL_SECONDS = 2.0
_LONGEST_RETRY_SECONDS = 120.0
_CHUNK_LINES = 25
# What the user has set stays.
_ENVIRONMENT = {
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    # Its own retries would take minutes to show that a server is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


class MetricsTail:
    """Reads the new lines of `metrics.jsonl`, which a restarted learner cuts back at any time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset_bytes, self._last_line = 0, b""

    def read(self) -> list[dict[str, float]]:
        """After a cut, it gives the whole file again."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset_bytes - len(self._last_line))
                if file.read(len(self._last_line)) != self._last_line:
                    self._offset_bytes, self._last_line = file.seek(0), b""
                lines = [line for line in file.read().splitlines(True) if line.endswith(b"\n")]
        except FileNotFoundError:
            return []
        metrics = list(records.read_metrics(self._path, lines))
        self._offset_bytes += sum(map(len, lines))
        self._last_line = lines[-1] if lines else self._last_line
        return metrics


class Sender(threading.Thread):
    """Sends what is new, and tries again after a failure, until the run has ended."""

    def __init__(self, name: str, run: TrackedRun, say: Callable[[str], None]) -> None:
        super().__init__(name=name, daemon=True)
        self._run, self._say = run, say
        self._tail = MetricsTail(run.directory / run_files.METRICS)
        self._tracker: Tracker | None = None
        self._unsent: list[dict[str, float]] = []
        self._ended = threading.Event()
        self.has_sent_all = False

    def end(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._ended.set()

    def run(self) -> None:
        pause_seconds = _POLL_SECONDS
        while True:
            is_last = self._ended.is_set()
            try:
                tracker = self._send_news()
                if is_last:
                    summary = RunDirectory(self._run.directory).document(run_files.SUMMARY)
                    tracker.finish(self._outcome, summary or {})
                    self.has_sent_all = True
                    return
                pause_seconds = _POLL_SECONDS
            except Exception as error:  # whatever a library makes of a server that is down
                traceback.print_exc()
                if pause_seconds == _POLL_SECONDS:
                    cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
                    self._say(f"Warning: {self.name} failed, which does not harm the run: {cause}")
                if self._ended.is_set():
                    return
                pause_seconds = min(2 * pause_seconds, _LONGEST_RETRY_SECONDS)
            self._ended.wait(pause_seconds)

    def _send_news(self) -> Tracker:
        if not (tracker := self._tracker):
            tracker = self._tracker = _open(self.name, self._run)
            self._say(f"Tracking with {self.name}, in {tracker.location}")
        for line in self._tail.read():
            if line["frames"] > tracker.last_frames:
                self._unsent.append(line)
                tracker.last_frames = int(line["frames"])
        while self._unsent:
            tracker.send_metrics(self._unsent[:_CHUNK_LINES])
            del self._unsent[:_CHUNK_LINES]
        for path in sorted((self._run.directory / run_files.VIDEOS).glob("[!.]*")):
            if path.suffix.lower() in (".mp4", ".gif") and path.name not in tracker.video_names:
                tracker.send_video(path)
                tracker.video_names.add(path.name)
        return tracker


def _open(name: str, run: TrackedRun) -> Tracker:
    if name == "wandb":
        from volley.launch.trackers.wandb import WandbTracker

        return WandbTracker(run)
    from volley.launch.trackers.mlflow import MlflowTracker

    return MlflowTracker(run)


def describe(directory: RunDirectory, run_id: str, config: dict[str, Any]) -> TrackedRun:
    """A run below a sweep's folder is named by its path there, and the folder names its group."""
    path, name, group, variant = directory.path, directory.path.name, None, None
    if sweep := next((p for p in path.parents if (p / run_files.SWEEP_INDEX).is_file()), None):
        name, group = str(path.relative_to(sweep)), sweep.name
        with contextlib.suppress(ValueError, OSError):  # a damaged index costs only the variant
            variant = {run.path: run.variant for run in sweep_folder.read(sweep) or []}.get(name)
        if search_folder.is_search(sweep):  # its index lists no trial
            variant = name.partition("/")[0]
    own, sent = config["tracker"], redacted(config)
    return TrackedRun(path, run_id, name, own["project"], own["group"] or group, variant, sent)


def main(run: str, run_id: str) -> NoReturn:
    """A line on standard input gives the run's outcome. Standard output is the user's."""
    directory, terminal = RunDirectory(run), os.dup(1)
    with directory.log_path("tracker").open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)

    def say(message: str) -> None:
        with contextlib.suppress(OSError):
            os.write(terminal, f"{message}\n".encode(errors="backslashreplace"))

    for variable, value in _ENVIRONMENT.items():
        os.environ.setdefault(variable, value)
    config = directory.document(run_files.CONFIG)
    own = config["tracker"]
    sender = Sender(own["name"], describe(directory, run_id, config), say)
    sender.start()
    outcome: Any = None
    every_frames = own["video_every_frames"]
    while outcome is None:
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            outcome = sys.stdin.readline().strip() or "failed"
        try:
            videos.record_if_due(directory, every_frames if outcome in (None, "finished") else None)
        except (RunError, OSError) as error:
            say(f"Warning: no more videos are recorded. {error}")
            every_frames = None
    sender.end(outcome)
    sender.join(own["wait_seconds"])
    sys.stdout.flush()
    os._exit(0 if sender.has_sent_all else 1)  # without waiting for a library's threads
