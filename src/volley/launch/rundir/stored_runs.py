"""Finds the runs in run directories, sweeps' folders and folders of either."""

import dataclasses
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from volley.common import files, run_files
from volley.common.errors import InputError, parsing
from volley.launch.rundir import search_folder, sweep_folder
from volley.launch.rundir.run_directory import RunDirectory, check_fields, strip_header
from volley.rl.storage import checkpoints, starts

_MAX_DEPTH = 4
# The types of the settings that readers rely on.
_SETTINGS = {"agent.name": str, "env.name": str, "seed": int, "frames": int | float}


@dataclasses.dataclass
class StoredRun(RunDirectory):
    """A run directory, with the settings that it had when it was found."""

    path: Path
    env: str
    seed: int
    settings: dict[str, Any]  # flattened; empty for a planned run that has not begun
    variant: str | None = None  # a sweep's name for it
    damage: str | None = None  # why its settings cannot be read
    is_pruned: bool = False  # with its trial, in a search


def find(folders: Sequence[str], allows_damage: bool = False) -> list[StoredRun]:
    """Lists each run in these folders once.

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
        planned, is_pruned = sweep_folder.read(folder), {}
        if search_folder.is_search(folder):
            is_pruned = search_folder.listed_runs(folder)
            planned = list(is_pruned)
    except (InputError, OSError) as error:  # its runs may still be found below
        planned = None
        yield StoredRun(folder, "", 0, {}, damage=str(error))
    if planned is not None:
        for each in planned:
            run = StoredRun(folder / each.path, each.env, each.seed, {}, each.variant)
            yield _open(dataclasses.replace(run, is_pruned=is_pruned.get(each, False)))
        return
    run = _open(StoredRun(folder, "", 0, {}))
    if run.settings or (run.damage and _was_run(folder)):
        yield run
    elif depth < _MAX_DEPTH:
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
    has_run_files = any(
        os.path.lexists(folder / name) for name in (run_files.STARTS, run_files.LOCK)
    )
    return has_run_files or (os.access(folder, os.X_OK) and bool(checkpoints.named(folder)))


def _settings(folder: Path) -> dict[str, Any]:
    stored = RunDirectory(folder).stored_config()
    if stored is None:
        if starts.run_id(folder):
            raise InputError(f"{folder} has lost its {run_files.CONFIG}")
        return {}
    try:
        settings = strip_header(stored)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from error
    with parsing(folder / run_files.CONFIG):
        check_fields(settings, _SETTINGS)
    return settings
