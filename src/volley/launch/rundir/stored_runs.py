"""Finds runs and reads their files, also while they train, and without TensorFlow."""

import dataclasses
import itertools
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from volley.common import files, run_files
from volley.common.errors import InputError, parsing
from volley.launch.rundir import sweep_folder
from volley.launch.rundir.run_directory import RunDirectory, strip_header
from volley.rl.storage import checkpoint_files, record_files, starts

_MOST_DEPTH = 4
_TAIL_BYTES = 65_536
_NUMBER, _ABSENT = int | float, type(None)
# The types of the fields that readers rely on.
_SETTINGS = {"agent.name": str, "env.name": str, "seed": int, "frames": _NUMBER}
_SUMMARY = dict.fromkeys(("frames", "episodes", "wall_seconds"), _NUMBER) | dict.fromkeys(
    ("steps", "learner_steps", "frames_per_second", "mean_score"), _NUMBER | _ABSENT
)
_ROLE = {
    "role": str,
    "index": int,
    "pid": int | _ABSENT,
    "silent_seconds": _NUMBER | _ABSENT,
}


@dataclasses.dataclass(frozen=True)
class StoredRun:
    path: Path
    env: str
    seed: int
    settings: dict[str, Any]  # flattened; empty for a planned run that has not begun
    variant: str | None = None  # a sweep's name for it
    damage: str | None = None  # why its settings cannot be read

    def document(self, name: str) -> Any:
        """Gives a JSON file's content, or None if there is none."""
        try:
            data = (self.path / name).read_bytes()
        except FileNotFoundError:
            return None
        with parsing(self.path / name):
            document = json.loads(data)
            if name == run_files.SUMMARY:
                _check_fields(document, _SUMMARY)
            for role in document if name == run_files.ROLES else []:
                _check_fields(role, _ROLE)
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
        newest_first = record_files.read_metrics(self.path / run_files.METRICS, lines)
        return list(itertools.islice(newest_first, most_lines))[::-1]

    def checkpoint_frames(self) -> int | None:
        """Gives the frames of the newest checkpoint whose header can be read."""
        return max((s.frames for s in checkpoint_files.own(self.path) if s.header), default=None)

    def games(self, name: str) -> Iterator[record_files.GameRow]:
        """Yields the frames, wall seconds and score of each whole row of a table of games."""
        if (self.path / name).exists():
            yield from record_files.read_games(self.path / name)


def find(folders: Sequence[str], allows_damage: bool = False) -> list[StoredRun]:
    """Takes run directories, sweeps' folders and folders of either. No run comes twice.

    A run whose settings cannot be read is an error, or with `allows_damage` is listed as such.
    """
    runs: dict[Path, StoredRun] = {}
    for folder in map(files.typed_path, folders):
        if folder.is_file() and len(folders) > 1:  # as from `runs/*`
            continue
        if not folder.is_dir():
            raise InputError(f"{folder} is no folder")
        found = list(_search(folder, 0))
        if not found and len(folders) == 1:
            _settings(folder)
            RunDirectory(folder).require_config()
        elif not found:
            print(f"Warning: there is no run in {folder}.", file=sys.stderr)
        for run in found:
            if run.damage and not allows_damage:
                raise InputError(run.damage)
            if run.variant or run.path.resolve() not in runs:
                runs[run.path.resolve()] = run
    if not runs:
        raise InputError(f"there is no run in {', '.join(folders)}")
    return list(runs.values())


def short_paths(paths: Sequence[Path]) -> list[str]:
    """Leaves out the folders that all share."""
    shared = os.path.commonpath([path.parent for path in paths])
    return [str(path.relative_to(shared)) for path in paths]


def _search(folder: Path, depth: int) -> Iterator[StoredRun]:
    try:
        planned = sweep_folder.read(folder)
    except (InputError, OSError) as error:  # its runs may still be found below
        planned = None
        yield StoredRun(folder, "", 0, {}, damage=str(error))
    if planned is not None:
        for variant, env, seed, path in planned:
            yield _open(StoredRun(folder / path, env, seed, {}, variant))
        return
    run = _open(StoredRun(folder, "", 0, {}))
    if run.settings or (run.damage and _was_run(folder)):
        yield run
    elif depth < _MOST_DEPTH:
        for child in sorted(folder.glob("[!.]*")):
            if os.path.isdir(child):  # noqa: PTH112 - this never raises
                yield from _search(child, depth + 1)


def _open(run: StoredRun) -> StoredRun:
    try:
        settings = _settings(run.path)
    except (InputError, OSError) as error:
        return dataclasses.replace(run, damage=str(error))
    env, seed = settings.get("env.name", run.env), settings.get("seed", run.seed)
    return dataclasses.replace(run, env=env, seed=seed, settings=settings)


def _was_run(folder: Path) -> bool:
    """Other programs have a config.json too."""
    has_marks = any(os.path.lexists(folder / name) for name in (run_files.STARTS, files.LOCK))
    return has_marks or (os.access(folder, os.X_OK) and bool(checkpoint_files.named(folder)))


def _settings(folder: Path) -> dict[str, Any]:
    stored = RunDirectory(folder).stored_config()
    if stored is None:
        if starts.run_id(folder):
            raise InputError(f"{folder} has lost its config.json")
        return {}
    try:
        settings = strip_header(stored)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from error
    with parsing(folder / run_files.CONFIG):
        _check_fields(settings, _SETTINGS)
    return settings


def _check_fields(document: Mapping[str, Any], types: Mapping[str, Any]) -> None:
    for name, allowed in types.items():
        if not isinstance(document.get(name), allowed):
            raise TypeError(f"{name} is {document[name]!r}" if name in document else f"no {name}")
