"""A sweep's folder: `sweep.json` lists the planned runs, which lie at VARIANT/ENV/seed-N."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from volley.common import files, plugins, run_files
from volley.common.errors import InputError, check_format

FORMAT = 1
OWN_NAMES = (run_files.SWEEP_INDEX, run_files.LOGS, run_files.PLUGINS)  # not for variants


class PlannedRun(NamedTuple):
    variant: str
    env: str  # as `env.name` in the run's config
    seed: int
    path: str  # relative to the sweep's folder


def plan(variant: str, env: str, seed: int) -> PlannedRun:
    """Gives a run its place. Names that differ only in punctuation may get the same one."""
    folders = [re.sub(r"[^\w.=+-]|^\.", "-", name) for name in (variant, plugins.short_name(env))]
    return PlannedRun(variant, env, seed, "/".join([*folders, f"seed-{seed}"]))


def write(folder: Path, runs: Sequence[PlannedRun]) -> None:
    document = {"format": FORMAT, "runs": [run._asdict() for run in runs]}
    files.write_json(folder / run_files.SWEEP_INDEX, document)


def read(folder: Path) -> list[PlannedRun] | None:
    """Gives the planned runs, or None if this is no sweep. Unknown keys are ignored."""
    path = folder / run_files.SWEEP_INDEX
    if not path.is_file():
        return None
    try:
        document = json.loads(path.read_bytes())
        check_format(path, document["format"], FORMAT)
        return [_planned(entry) for entry in document["runs"]]
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} is no sweep's index: it lacks {error}") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is no sweep's index: {error}") from error


def started_besides(folder: Path, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
    """Lists the sweep's other runs that have started. They stay in it, and in its reports."""
    paths = {run.path for run in runs}
    others = (run for run in read(folder) or [] if run.path not in paths)
    return [run for run in others if (folder / run.path / run_files.STARTS).exists()]


def _planned(entry: dict[str, Any]) -> PlannedRun:
    for name, kind in PlannedRun.__annotations__.items():
        if not isinstance(entry[name], kind):
            raise TypeError(f"a run's {name} must be {kind.__name__}, not {entry[name]!r}")
    if Path(entry["path"]).is_absolute() or ".." in Path(entry["path"]).parts:
        raise ValueError(f"{entry['path']} is outside the sweep's folder")
    return PlannedRun(*(entry[name] for name in PlannedRun._fields))
