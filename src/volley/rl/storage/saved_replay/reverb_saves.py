"""Format 1 of a saved replay buffer: Reverb's checkpoints, each in a numbered folder.

Reverb would pick one by a name in local time, and could not fall back from a damaged one, so the
folders are numbered and checked here.
"""

import contextlib
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tree

from volley.common import files, run_files
from volley.common.errors import InputError, check_format
from volley.envs import specs
from volley.rl.tables.packing import PackedWindows, WindowPacker
from volley.rl.tables.table_spec import TableSpec

FORMAT = 1

_SAVE = re.compile(r"[0-9]{6}")
_DAMAGED_SAVE = re.compile(rf"{_SAVE.pattern}(\.[0-9]+)?{re.escape(run_files.DAMAGED)}")
_REVERB_FILE = re.compile(r"DONE|(tables|items|chunks)\.(tfrecord|ckpt)")
_KEPT = 2
_GENERATION_OF_0_2_0 = -1  # which wrote none
_READ_BYTES = 2**26  # of unpacked windows at a time


class ReverbSaves:
    def __init__(self, folder: Path, run_id: str) -> None:
        self.folder, self._run_id = folder, run_id
        self.unfinished = folder / run_files.REPLAY_UNFINISHED

    @staticmethod
    def run_ids(folder: Path) -> list[str]:
        ids = (_manifest(save).get("run_id") for save in _children(folder, _SAVE))
        return [each for each in ids if isinstance(each, str)]

    def generation(self) -> int | None:
        """Gives the start of the learner that last saved here, or None if none has."""
        saved = (_manifest(save).get("generation", _GENERATION_OF_0_2_0) for save in self._saves())
        return max(saved, default=None)

    def newest(self, warn: Callable[[str], None], sets_aside: bool = False) -> Path | None:
        """Gives the newest whole save. Damaged ones that are set aside never push it out."""
        for save in reversed(_children(self.folder, _SAVE)):
            if not _is_own(save, self._run_id):
                warn(f"{save} is no save of this run's replay buffer; passing over it")
            elif fault := _fault(save):
                warn(f"The replay buffer in {save} is damaged ({fault}).")
                if sets_aside:
                    files.set_aside(save, run_files.DAMAGED)
            else:
                return save
        return None

    def read(self, table: TableSpec, warn: Callable[[str], None]) -> Iterator[PackedWindows]:
        """Yields the windows of the newest whole save. It needs TensorFlow, but not Reverb."""
        from volley.rl.tables.reverb.checkpoint import read_items

        if not (save := self.newest(warn)):
            return
        packer, signature = WindowPacker(table.signature), specs.by_path(table.signature)
        count = max(_READ_BYTES // (packer.span * packer.rows.unpacked_bytes), 1)
        batches = read_items(save, table.name_in(self._run_id), signature, min(count, 2**12))
        try:
            for columns, priorities in batches:
                windows = tree.unflatten_as(table.signature, list(columns.values()))
                yield packer.pack(windows, priorities)
        except ValueError as error:
            raise InputError(f"{error}\nTo go on without it, delete {self.folder}") from error

    def add(self, write: Callable[[], Path], generation: int) -> None:
        """Has Reverb write to `unfinished`. If the disk takes no more, the earlier saves stay."""
        self.clear_unfinished()
        try:
            written = write()
            for path in written.iterdir():
                files.sync(path)
            number = max((int(save.name) for save in self._saves()), default=0) + 1
            while os.path.lexists(save := self.folder / f"{number:06d}"):
                number += 1
            manifest = {"format": FORMAT, "run_id": self._run_id, "name": save.name}
            manifest |= {"generation": generation, "crc32": _checksums(written)}
            files.write_json(written / run_files.REPLAY_MANIFEST, manifest)
            files.rename_folder(written, save)
            files.sync(self.folder)
        finally:
            _delete_unfinished(self.unfinished)
        for old in self._saves()[:-_KEPT]:
            _delete(old)

    def clear_unfinished(self) -> None:
        """Reverb would load or delete whatever it found there."""
        _delete_unfinished(self.unfinished)
        if any(self.unfinished.glob("*")):
            files.set_aside(self.unfinished, run_files.OTHER)

    def delete(self) -> None:
        with contextlib.suppress(OSError):  # another learner may be doing the same
            for save in (*_children(self.folder, _SAVE), *_children(self.folder, _DAMAGED_SAVE)):
                if _is_own(save, self._run_id):
                    _delete(save)
        _delete_unfinished(self.unfinished)

    def _saves(self) -> list[Path]:
        return [save for save in _children(self.folder, _SAVE) if _is_own(save, self._run_id)]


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


def _is_own(save: Path, run_id: str) -> bool:
    """A copy under another number is the user's. A save without its manifest is only damaged."""
    manifest = _manifest(save)
    if "run_id" not in manifest:
        return any(_REVERB_FILE.fullmatch(path.name) for path in save.glob("*"))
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
