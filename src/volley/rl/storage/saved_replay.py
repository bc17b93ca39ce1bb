"""Saves the replay buffer beside a run's checkpoints, and finds the newest save that is whole.

Reverb writes the tables. It would pick a save by a name in local time, and could not fall back
from a damaged one, so the folders are numbered and checked here. Only what a run has written
itself is ever renamed or deleted.
"""

import contextlib
import json
import os
import re
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from volley.common import files, run_files
from volley.common.errors import InputError, check_format
from volley.rl.storage import starts

if TYPE_CHECKING:  # finding and deleting saves needs no TensorFlow
    from volley.rl.tables.server import TableServer

FORMAT = 1

_SAVE = re.compile(r"[0-9]{6}")
_DAMAGED_SAVE = re.compile(rf"{_SAVE.pattern}(\.[0-9]+)?{re.escape(run_files.DAMAGED)}")
_SHARD = re.compile(run_files.REPLAY_SHARD.format("[0-9]+", "[0-9]+"))
_REVERB_FILE = re.compile(r"DONE|(tables|items|chunks)\.(tfrecord|ckpt)")
_KEPT = 2
_MOST_STALL_SHARE = 0.03
_GUESSED_SECONDS_PER_STEP = 1e-4  # until a save has been timed


def folder_of(run: Path, shard: int, shards: int) -> Path:
    return (
        run
        / run_files.REPLAY
        / (run_files.REPLAY_SHARD.format(shard, shards) if shards > 1 else "")
    )


def run_id_of(run: Path) -> str | None:
    """Gives the id that most of the saves name."""
    saves = [save for folder in _folders(run) for save in _children(folder, _SAVE)]
    ids = [each for save in saves if isinstance(each := _manifest(save).get("run_id"), str)]
    return max(ids, key=ids.count, default=None)


def drop(run: Path) -> None:
    """Deletes a run's saved replay buffer, and nothing else that lies in its folder."""
    run_id = starts.run_id(run) or run_id_of(run)
    for folder in _folders(run):
        for save in (*_children(folder, _SAVE), *_children(folder, _DAMAGED_SAVE)):
            if _is_own(save, run_id):
                _delete(save)
        _delete_unfinished(folder / run_files.REPLAY_UNFINISHED)
        _delete_if_empty(folder)


class ReplaySaver:
    """The numbered saves of one learner's replay buffer."""

    def __init__(self, folder: Path, run_id: str, every_seconds: float) -> None:
        self._folder = folder
        self._run_id = run_id
        self._every_seconds = every_seconds
        self._saved_at = time.monotonic()
        self._stall_seconds = 0.0
        self._seconds_per_step = _GUESSED_SECONDS_PER_STEP
        self.unfinished = self._folder / run_files.REPLAY_UNFINISHED
        self._clear_unfinished()

    def newest(self, warn: Callable[[str], None]) -> Path | None:
        """Sets damaged saves aside, so that they never push a whole one out."""
        for save in reversed(_children(self._folder, _SAVE)):
            if not _is_own(save, self._run_id):
                warn(f"{save} is no save of this run's replay buffer; passing over it")
            elif fault := _fault(save):
                warn(f"The replay buffer in {save} is damaged ({fault}).")
                files.set_aside(save, run_files.DAMAGED)
            else:
                return save
        return None

    @property
    def is_due(self) -> bool:
        pause_seconds = max(self._every_seconds, self._stall_seconds / _MOST_STALL_SHARE)
        return time.monotonic() - self._saved_at >= pause_seconds

    def expected_seconds(self, steps: int) -> float:
        return steps * self._seconds_per_step

    def save(self, server: "TableServer", steps: int) -> None:
        """Raises OSError if the disk takes no more. The earlier saves then stay."""
        start = time.monotonic()
        try:
            self._write(server)
        finally:
            _delete_unfinished(self.unfinished)
            self._saved_at = time.monotonic()
            self._stall_seconds = self._saved_at - start
        self._seconds_per_step = self._stall_seconds / max(steps, 1)
        for old in self._saves()[:-_KEPT]:
            _delete(old)

    def _write(self, server: "TableServer") -> None:
        self._clear_unfinished()
        try:
            written = Path(server.connection.save())
        except RuntimeError as error:  # how Reverb reports a failed write
            raise OSError(str(error)) from error
        for path in written.iterdir():
            files.sync(path)
        number = max((int(save.name) for save in self._saves()), default=0) + 1
        while os.path.lexists(save := self._folder / f"{number:06d}"):
            number += 1
        checksums = _checksums(written)
        manifest = {"format": FORMAT, "run_id": self._run_id, "name": save.name, "crc32": checksums}
        files.write_json(written / run_files.REPLAY_MANIFEST, manifest)
        files.rename_folder(written, save)
        files.sync(self._folder)

    def _clear_unfinished(self) -> None:
        """Reverb would load or delete whatever it found there."""
        _delete_unfinished(self.unfinished)
        if any(self.unfinished.glob("*")):
            files.set_aside(self.unfinished, run_files.OTHER)

    def _saves(self) -> list[Path]:
        return [save for save in _children(self._folder, _SAVE) if _is_own(save, self._run_id)]


def _folders(run: Path) -> list[Path]:
    return [*_children(run / run_files.REPLAY, _SHARD), run / run_files.REPLAY]


def _children(folder: Path, name: re.Pattern[str]) -> list[Path]:
    named = (path for path in folder.glob("*") if name.fullmatch(path.name))
    return sorted(path for path in named if path.is_dir() and not path.is_symlink())


def _manifest(save: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if isinstance(
            manifest := json.loads((save / run_files.REPLAY_MANIFEST).read_bytes()), dict
        ):
            return manifest
    return {}


def _is_own(save: Path, run_id: str | None) -> bool:
    """A copy under another number is the user's. A save without its manifest is only damaged."""
    manifest = _manifest(save)
    if "run_id" not in manifest:
        return any(_REVERB_FILE.fullmatch(path.name) for path in save.iterdir())
    name = save.name.partition(".")[0]
    return manifest["run_id"] == run_id and manifest.get("name", name) == name  # 0.2.0 has none


def _fault(save: Path) -> str | None:
    try:
        manifest = json.loads((save / run_files.REPLAY_MANIFEST).read_bytes())
        check_format(save, manifest["format"], FORMAT)
        if manifest["crc32"] != _checksums(save):
            return "its files have changed"
    except InputError:
        raise
    except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError) as error:
        return f"{run_files.REPLAY_MANIFEST}: {error}"
    return None


def _checksums(save: Path) -> dict[str, int]:
    checksums = {}
    for path in save.iterdir():
        if _REVERB_FILE.fullmatch(path.name):
            checksums[path.name] = 0
            with path.open("rb") as file:
                while block := file.read(2**22):
                    checksums[path.name] = zlib.crc32(block, checksums[path.name])
    return checksums


def _delete(save: Path) -> None:
    """The manifest goes last, so that whatever a crash leaves is still known as ours."""
    with contextlib.suppress(OSError):
        for path in list(save.iterdir()):
            if _REVERB_FILE.fullmatch(path.name):
                path.unlink()
        for name in (files.partial_name(run_files.REPLAY_MANIFEST), run_files.REPLAY_MANIFEST):
            (save / name).unlink(missing_ok=True)
    _delete_if_empty(save)


def _delete_unfinished(folder: Path) -> None:
    for save in _children(folder, re.compile(".*")):
        _delete(save)
    _delete_if_empty(folder)


def _delete_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
