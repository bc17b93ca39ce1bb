"""Reads a run's files, also while it trains, and writes those that are the launcher's.

The learner writes the rest, through `volley.rl.storage`. Nothing here imports TensorFlow.
"""

import contextlib
import functools
import importlib.metadata
import itertools
import json
import math
import os
import platform
import secrets
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from volley.common import buckets, files, run_files
from volley.common.errors import InputError, check_format, parsing
from volley.common.settings import LIST_SETTINGS
from volley.launch.rundir import plugin_copies
from volley.launch.system.display import say
from volley.rl.storage import checkpoints, records, saved_replay, starts

FORMAT = 1

# A new run would cut these back or replace them.
_OVERWRITTEN = (
    run_files.EPISODES,
    run_files.EVALUATIONS,
    run_files.METRICS,
    run_files.SUMMARY,
    run_files.NON_FINITE_BATCH,
    run_files.CHECKPOINTS,
    run_files.PLUGINS,
    run_files.REPLAY,
    run_files.STARTS,
    run_files.ROLES,
)
# Cloud Storage FUSE may show a file as it was a minute ago, and roles.json changes every 4 s.
_HEARTBEAT_SECONDS = 75.0
_PROVENANCE = ("versions", "git_commit")
_PACKAGES = ("volley-rl", "tensorflow", "dm-reverb", "ale-py", "gymnasium", "numpy")
_TAIL_BYTES = 65_536
_NUMBER, _ABSENT = int | float, type(None)
# The types of the fields that readers rely on.
_SUMMARY = dict.fromkeys(("frames", "episodes", "wall_seconds"), _NUMBER) | dict.fromkeys(
    ("steps", "learner_steps", "frames_per_second", "mean_score"), _NUMBER | _ABSENT
)
_ROLE = {
    "role": str,
    "index": int,
    "pid": int | _ABSENT,
    "silent_seconds": _NUMBER | _ABSENT,
}


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = files.typed_path(path)

    def stored_config(self) -> dict[str, Any] | None:
        """Gives the run's settings, flattened, or None if this is no run."""
        if not (self.path / run_files.CONFIG).is_file():
            return None
        document = self.document(run_files.CONFIG)
        if not (isinstance(document, dict) and "format" in document):
            raise InputError(f"{self.path / run_files.CONFIG} was not written by Volley")
        stored = flatten(document)
        with parsing(self.path / run_files.CONFIG):
            types = dict.fromkeys(stored, str | _NUMBER | _ABSENT)
            check_fields(stored, types | dict.fromkeys(LIST_SETTINGS, tuple | str | _ABSENT))
        return stored

    def require_config(self) -> dict[str, Any]:
        stored = self.stored_config()
        if stored is None:
            raise InputError(f"{self.path} is not a run directory: it has no {run_files.CONFIG}")
        return stored

    def document(self, name: str) -> Any:
        """Gives a JSON file's content, or None if there is none."""
        try:
            data = (self.path / name).read_bytes()
        except FileNotFoundError:
            return None
        with parsing(self.path / name):
            document = json.loads(data)
            if name == run_files.SUMMARY:
                check_fields(document, _SUMMARY)
            for role in document if name == run_files.ROLES else []:
                check_fields(role, _ROLE)
        return document

    def written_at(self, name: str) -> float | None:
        try:
            return (self.path / name).stat().st_mtime
        except FileNotFoundError:
            return None

    def last_lines(self, name: str) -> list[bytes]:
        try:
            with (self.path / name).open("rb") as file:
                start = file.seek(max(file.seek(0, 2) - _TAIL_BYTES, 0))
                # The first line may be cut by us, and the last may be half written.
                return file.read().split(b"\n")[bool(start) : -1]
        except FileNotFoundError:
            return []

    def recent_metrics(self, most_lines: int) -> list[dict[str, float]]:
        lines = reversed(self.last_lines(run_files.METRICS))
        newest_first = records.read_metrics(self.path / run_files.METRICS, lines)
        return list(itertools.islice(newest_first, most_lines))[::-1]

    def checkpoint_frames(self) -> int | None:
        """Gives the frames of the newest checkpoint whose header can be read."""
        return max((s.frames for s in checkpoints.own(self.path) if s.header), default=None)

    def games(self, name: str) -> Iterator[records.GameRow]:
        """Yields the frames, wall seconds and score of each whole row of a table of games."""
        if (self.path / name).exists():
            yield from records.read_games(self.path / name)

    def check_unused(self) -> None:
        in_the_way = [
            n for n in (run_files.LOGS, run_files.TENSORBOARD) if not (self.path / n).is_dir()
        ]
        for name in (*_OVERWRITTEN, *in_the_way, *records.events_files(self.path)):
            if os.path.lexists(self.path / name):
                raise InputError(
                    f"{self.path} holds {name} but no {run_files.CONFIG}, "
                    "and a new run would overwrite it"
                )

    def check_resumable(self) -> None:
        """A run that has lost its checkpoints would start over, and its records with it."""
        if checkpoints.own(self.path):
            return
        games = self.path / run_files.EPISODES
        has_games = games.exists() and games.read_bytes().count(b"\n") > 1
        if has_games or (self.path / run_files.METRICS).exists():
            raise InputError(
                f"{self.path} has records but no checkpoints/frames-N.npz of its own to resume "
                "from, and starting over would erase them"
            )

    @contextlib.contextmanager
    def locked(self, expected_config: Mapping[str, Any] | None) -> Iterator[None]:
        with files.locked(self.path, "run"):
            if buckets.holds(self.path):
                self._wait_for_other_hosts()
            if self.stored_config() != expected_config:
                raise InputError(f"another run has just written to {self.path}")
            (self.path / run_files.LOGS).mkdir(exist_ok=True)
            try:
                yield
            finally:
                (self.path / run_files.ROLES).unlink(missing_ok=True)

    def _wait_for_other_hosts(self) -> None:
        """A lock in a bucket holds on one host at most. A run on another shows in roles.json."""
        with contextlib.suppress(FileNotFoundError):
            written_at = (self.path / run_files.ROLES).stat().st_mtime
            seconds = min(written_at + _HEARTBEAT_SECONDS - time.time(), _HEARTBEAT_SECONDS)
            if seconds > 0:
                say(f"Watching {self.path} for {seconds:.0f} s, in case another host writes to it.")
            for _ in range(math.ceil(seconds)):
                time.sleep(1)
                if (self.path / run_files.ROLES).stat().st_mtime != written_at:
                    raise InputError(f"{self.path} is in use by a run on another host")

    def write_config(
        self, settings: Mapping[str, Any], sources: plugin_copies.Sources | None = None
    ) -> None:
        """Also copies the plug-ins. The versions and commit stay those that the run began with."""
        first = self.document(run_files.CONFIG) or {}
        kept = {key: first[key] for key in _PROVENANCE if key in first}
        files.write_json(self.path / run_files.CONFIG, config_document(settings) | kept)
        # Last, since a folder that a kill left with copies alone would be refused.
        plugin_copies.write(self.path, sources or {})

    def write_roles(self, roles: list[dict[str, Any]]) -> None:
        files.write_json(self.path / run_files.ROLES, roles)

    @functools.cached_property
    def run_id(self) -> str:
        """It is kept over resumes, because checkpoints and a saved replay buffer hold it."""
        stored = checkpoints.run_id_of(self.path) or saved_replay.run_id_of(self.path)
        return stored or secrets.token_hex(8)

    def next_generation(self) -> int:
        """Numbers a start of the learner. No number comes twice, even from the same checkpoint."""
        path, earlier = self.path / run_files.STARTS, starts.read(self.path)
        if earlier is None:
            renamed = files.set_aside(path, run_files.DAMAGED)
            say(f"Warning: {path} is damaged, and is now {renamed.name}.")
            earlier = []
        generation = 1 + max([-1, *(s["generation"] for s in earlier), *self._recorded_starts()])
        start = {"generation": generation, "time": time.strftime("%Y-%m-%dT%H:%M:%S%z")}
        files.write_json(path, [*earlier, start | {"run_id": self.run_id} | _provenance()])
        return generation

    def _recorded_starts(self) -> list[int]:
        """Each start names a file of events, which checkpoints list. Both outlive starts.json."""
        headers = [saved.header for saved in checkpoints.own(self.path) if saved.header]
        listed = [name for header in headers for name in header.record_lengths]
        names = [*records.events_files(self.path), *listed]
        generations = (run_files.number_in(name, run_files.events) for name in names)
        return [each for each in generations if each is not None]

    def log_path(self, name: str) -> Path:
        return self.path / run_files.log(name)


def config_document(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, **settings, **_provenance()}


def flatten(document: Mapping[str, Any]) -> dict[str, Any]:
    """Turns the sections of a config into dotted keys, and its lists into tuples."""
    values: dict[str, Any] = {}
    for name, value in document.items():
        if isinstance(value, dict):
            values |= {f"{name}.{key}": each for key, each in value.items()}
        else:
            values[name] = value
    if isinstance(kwargs := values.get("env.kwargs"), dict):  # as `--set` takes it
        values["env.kwargs"] = json.dumps(kwargs, sort_keys=True)
    return values | {k: tuple(values[k]) for k in LIST_SETTINGS if isinstance(values.get(k), list)}


def strip_header(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the settings alone of a flattened `config.json`."""
    check_format("the config", stored["format"], FORMAT)
    header = ("format", *_PROVENANCE)
    return {key: value for key, value in stored.items() if key.split(".")[0] not in header}


def check_fields(document: Mapping[str, Any], types: Mapping[str, Any]) -> None:
    for name, allowed in types.items():
        if not isinstance(document.get(name), allowed):
            raise TypeError(f"{name} is {document[name]!r}" if name in document else f"no {name}")


def package_versions() -> dict[str, str]:
    installed = [name for name in _PACKAGES if any(importlib.metadata.distributions(name=name))]
    return {name: importlib.metadata.version(name) for name in installed}


@functools.cache
def _provenance() -> dict[str, Any]:
    versions = package_versions() | {"python": platform.python_version()}
    return {"versions": versions, "git_commit": _git_commit()}


def _git_commit() -> str | None:
    """Gives the commit of the folder that the user is in, marked if files have changed since."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return result.stdout.strip()
