"""MLflow."""

import contextlib
import fcntl
import os
import re
import time
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, RunTag

from volley.common import run_files
from volley.launch.rundir.run_directory import flatten
from volley.launch.trackers.tracker import DEFAULT_PROJECT, Outcome, TrackedRun, Tracker

_ID_TAG = "volley_run_id"
_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_MAX_KEY_LENGTH = 250


class MlflowTracker(Tracker):
    def __init__(self, run: TrackedRun) -> None:
        # MLflow's own default is a database, for which mlflow-skinny has no driver.
        folder = Path(run_files.MLFLOW_STORE).absolute()
        uri = os.environ.get("MLFLOW_TRACKING_URI") or folder.as_uri()
        project = run.project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_PROJECT
        with _alone_in_local_store(uri):
            self._client = MlflowClient(uri)
            tracked = self._find_or_create(self._experiment_id(project), run)
        self._id = tracked.info.run_id
        self._client.update_run(self._id, status="RUNNING")
        self._send_config(run, tracked.data.params)
        self.location = f"the run {self._id} of the experiment {project}"
        self.location += f", in {folder}" if uri == folder.as_uri() else ""
        self.last_frames = int(tracked.data.metrics.get("frames", -1))
        videos = self._client.list_artifacts(self._id, run_files.VIDEOS)
        self.video_names = {Path(each.path).name for each in videos}

    def _experiment_id(self, name: str) -> str:
        if not self._client.get_experiment_by_name(name):
            try:
                self._client.create_experiment(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run has just made it
                    raise
        return self._client.get_experiment_by_name(name).experiment_id

    def _find_or_create(self, experiment_id: str, run: TrackedRun) -> Any:
        if found := self._client.search_runs([experiment_id], f"tags.{_ID_TAG} = '{run.run_id}'"):
            return found[0]
        return self._client.create_run(experiment_id, tags={_ID_TAG: run.run_id}, run_name=run.name)

    def _send_config(self, run: TrackedRun, sent: Mapping[str, str]) -> None:
        """A parameter can never change, so what a resume has changed becomes a tag."""
        values = {_key(key): str(value) for key, value in flatten(run.config).items()}
        params = [Param(key, value) for key, value in values.items() if key not in sent]
        tags = {key: value for key, value in values.items() if sent.get(key, value) != value}
        tags |= {k: v for k, v in (("group", run.group), ("variant", run.variant)) if v}
        self._client.log_batch(self._id, params=params, tags=[RunTag(*t) for t in tags.items()])

    def send_metrics(self, lines: Sequence[Mapping[str, float]]) -> None:
        now_ms = int(time.time() * 1000)
        metrics = [
            Metric(_key(name), line[name], now_ms, int(line["frames"]))
            for line in lines
            for name in reversed(list(line))  # `frames` comes last, and marks its line as sent
        ]
        self._client.log_batch(self._id, metrics)

    def send_video(self, path: Path) -> None:
        self._client.log_artifact(self._id, str(path), run_files.VIDEOS)

    def finish(self, outcome: Outcome, summary: Mapping[str, Any]) -> None:
        known = {_key(f"summary/{k}"): value for k, value in summary.items() if value is not None}
        now_ms, metrics, tags = int(time.time() * 1000), [], []
        for name, value in known.items():
            if isinstance(value, str | bool):
                tags.append(RunTag(name, str(value)))
            else:
                metrics.append(Metric(name, value, now_ms, summary["frames"]))
        self._client.log_batch(self._id, metrics, tags=tags)
        self._client.set_terminated(self._id, _STATUSES[outcome])


def _key(name: str) -> str:
    """MLflow refuses a whole batch for one name that would not do as a relative path."""
    parts = (re.sub(r"[^\w. -]|^\.", "_", part) for part in name[:_MAX_KEY_LENGTH].split("/"))
    return "/".join(part or "_" for part in parts)


@contextlib.contextmanager
def _alone_in_local_store(uri: str) -> Iterator[None]:
    """A folder has no transactions, so runs that start together would each make the experiment."""
    address = urllib.parse.urlparse(uri)
    if address.scheme not in ("", "file"):
        yield
        return
    folder = Path(urllib.parse.unquote(address.path) if address.scheme else uri).absolute()
    # Beside it, since MLflow sets up only a folder that it has made itself.
    folder.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder.parent, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # a file system without locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
