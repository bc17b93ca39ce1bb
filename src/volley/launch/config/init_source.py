"""Finds the checkpoint that `--init_from` names, and the settings that it was trained with."""

from pathlib import Path
from typing import Any

from volley.common import run_files
from volley.common.errors import InputError
from volley.launch.config.older_configs import ADDED_SETTINGS
from volley.launch.rundir.run_directory import RunDirectory
from volley.rl.storage import checkpoints


def checkpoint_of(source: str) -> checkpoints.Checkpoint:
    path, name = _split(source)
    if path.is_file() and not name:
        return checkpoints.read(path)
    if not path.is_dir():
        raise InputError(
            f"--init_from: {path} has no checkpoint. Give a run, RUN:best, RUN:FRAMES for a "
            "milestone, or a checkpoint's file"
        )
    return checkpoints.read_named(path, name or "newest")


def settings_of(source: str) -> dict[str, Any]:
    """Unresolved, so that a run with another agent needs none of the source's code.

    A file outside its own run has only what the names of its weights show.
    """
    run, _ = _split(source)
    if run.is_file():
        file, run = run, run.parent.parent
        if file.parent.name != run_files.CHECKPOINTS or not checkpoints.is_from(run, file):
            weights = checkpoints.read(file).policy
            return {"agent.normalize_values": "value_scale/moments" in weights}
    stored = RunDirectory(run).stored_config()
    return {**ADDED_SETTINGS, **stored} if stored else {}


def _split(source: str) -> tuple[Path, str | None]:
    run, colon, name = source.rpartition(":")
    is_named = colon and "/" not in name and not Path(source).exists()
    return (Path(run), name) if is_named else (Path(source), None)
