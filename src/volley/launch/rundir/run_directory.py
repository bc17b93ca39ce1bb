"""A run's folder: its lock, its config and its list of roles. The learner writes the rest."""

import contextlib
import functools
import importlib.metadata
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
from volley.common.errors import InputError, check_format
from volley.launch.config import config_files
from volley.launch.system.display import say
from volley.rl.storage import checkpoint_files, record_files, saved_replay, starts
from volley.rl.storage.aside import DAMAGED, set_aside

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
_SILENCE_SECONDS = 75.0
_PROVENANCE = ("versions", "git_commit")
_PACKAGES = ("volley-rl", "tensorflow", "dm-reverb", "ale-py", "gymnasium", "numpy")


def strip_header(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the settings alone of a flattened `config.json`."""
    check_format("the config", stored["format"], FORMAT)
    header = ("format", *_PROVENANCE)
    return {key: value for key, value in stored.items() if key.split(".")[0] not in header}


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = files.typed_path(path)

    def stored_config(self) -> dict[str, Any] | None:
        """Gives the run's settings, flattened, or None if this is no run."""
        if not (self.path / run_files.CONFIG).is_file():
            return None
        stored = config_files.read(self.path / run_files.CONFIG)
        if "format" not in stored:
            fault = "was not written by Volley" if stored else "is empty"
            raise InputError(f"{self.path / run_files.CONFIG} {fault}")
        return stored

    def require_config(self) -> dict[str, Any]:
        stored = self.stored_config()
        if stored is None:
            raise InputError(f"{self.path} is not a run directory: it has no {run_files.CONFIG}")
        return stored

    def check_unused(self) -> None:
        in_the_way = [
            n for n in (run_files.LOGS, run_files.TENSORBOARD) if not (self.path / n).is_dir()
        ]
        for name in (*_OVERWRITTEN, *in_the_way, *record_files.events_names(self.path)):
            if os.path.lexists(self.path / name):
                raise InputError(
                    f"{self.path} holds {name} but no {run_files.CONFIG}, "
                    "and a new run would overwrite it"
                )

    def check_resumable(self) -> None:
        """A run that has lost its checkpoints would start over, and its records with it."""
        if checkpoint_files.own(self.path):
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
                self._await_silence()
            if self.stored_config() != expected_config:
                raise InputError(f"another run has just written to {self.path}")
            (self.path / run_files.LOGS).mkdir(exist_ok=True)
            try:
                yield
            finally:
                (self.path / run_files.ROLES).unlink(missing_ok=True)

    def _await_silence(self) -> None:
        """A lock in a bucket holds on one host at most. A run on another shows in roles.json."""
        with contextlib.suppress(FileNotFoundError):
            written_at = (self.path / run_files.ROLES).stat().st_mtime
            seconds = min(written_at + _SILENCE_SECONDS - time.time(), _SILENCE_SECONDS)
            if seconds > 0:
                say(f"Watching {self.path} for {seconds:.0f} s, in case another host writes to it.")
            for _ in range(math.ceil(seconds)):
                time.sleep(1)
                if (self.path / run_files.ROLES).stat().st_mtime != written_at:
                    raise InputError(f"{self.path} is in use by a run on another host")

    def write_config(self, settings: Mapping[str, Any]) -> None:
        """The versions and the commit stay those that the run began with."""
        first = self.stored_config() or {}
        kept = {"git_commit": first["git_commit"]} if "git_commit" in first else {}
        versions = {
            key.removeprefix("versions."): version
            for key, version in first.items()
            if key.startswith("versions.")
        }
        kept |= {"versions": versions} if versions else {}
        files.write_json(self.path / run_files.CONFIG, config_document(settings) | kept)

    def write_roles(self, roles: list[dict[str, Any]]) -> None:
        files.write_json(self.path / run_files.ROLES, roles)

    @functools.cached_property
    def run_id(self) -> str:
        """It stays over resumes, because checkpoints and a saved replay's tables bear it."""
        stored = checkpoint_files.run_id(self.path) or saved_replay.run_id_of(self.path)
        return stored or secrets.token_hex(8)

    def next_generation(self) -> int:
        """Numbers a start of the learner. No number comes twice, even from the same checkpoint."""
        path, earlier = self.path / run_files.STARTS, starts.read(self.path)
        if earlier is None:
            say(f"Warning: {path} is damaged, and is now {set_aside(path, DAMAGED).name}.")
            earlier = []
        generation = 1 + max([-1, *(s["generation"] for s in earlier), *self._recorded_starts()])
        start = {"generation": generation, "time": time.strftime("%Y-%m-%dT%H:%M:%S%z")}
        files.write_json(path, [*earlier, start | {"run_id": self.run_id} | _provenance()])
        return generation

    def _recorded_starts(self) -> list[int]:
        """Each start names a file of events, which checkpoints list. Both outlive starts.json."""
        headers = [saved.header for saved in checkpoint_files.own(self.path) if saved.header]
        listed = [name for header in headers for name in header.record_lengths]
        names = [*record_files.events_names(self.path), *listed]
        return [each for each in map(record_files.generation_in, names) if each is not None]

    def log_path(self, name: str) -> Path:
        return self.path / run_files.LOGS / f"{name.replace(' ', '-')}.log"


def config_document(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, **settings, **_provenance()}


def package_versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in _PACKAGES}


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
