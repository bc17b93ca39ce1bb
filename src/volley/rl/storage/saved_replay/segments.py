"""Format 2 of a saved replay buffer: a log of segments, and an index with the latest priorities.

A segment holds consecutive windows with all their rows, and is written once. The index names the
segments that the buffer still held at the last save. Later segments count too, and without an
index all do, with the priorities that their windows had when they were written.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from volley.common import files, run_files
from volley.common.errors import InputError
from volley.envs import specs
from volley.rl.storage import archives
from volley.rl.storage.archives import DamagedError, Header
from volley.rl.tables.packing import PackedWindows, WindowPacker, check_priorities
from volley.rl.tables.table_spec import TableSpec

FORMAT = 2

_PARTS = ("values", "lengths", "places", "priorities")  # those of `PackedWindows.to_parts`
UNINDEXED = -2  # counts as older than any save, even one of 0.2.0
# What `files` makes of our names, for a damaged file and for one whose writer was killed.
_STEM = "(segment-[0-9]{8}|index)"
_LEFTOVER = re.compile(rf"{_STEM}(\.[0-9]+)?\.damaged|\.{_STEM}\.npz\.partial")

Warn = Callable[[str], None]


class SegmentLog:
    def __init__(self, folder: Path, run_id: str) -> None:
        self.folder, self._run_id = folder, run_id
        self._index = folder / run_files.REPLAY_INDEX

    @staticmethod
    def run_ids(folder: Path) -> list[str]:
        ids = (archives.header_of(path).get("run_id") for path in _named(folder).values())
        return [each for each in ids if isinstance(each, str)]

    def generation(self) -> int | None:
        """Gives the start of the learner that last saved here, or None if none has."""
        header = archives.header_of(self._index)
        if self._is_own(header, self._index):
            return header["generation"]
        written = [
            h["generation"] for path in _named(self.folder).values() if (h := self._own(path))
        ]
        is_index_damaged = self._index.exists() and not header
        return (max(written) if is_index_damaged else UNINDEXED) if written else None

    def read(self, table: TableSpec, warn: Warn) -> Iterator[PackedWindows]:
        return (windows for _, windows in self.read_segments(table, warn))

    def read_segments(
        self, table: TableSpec, warn: Warn, sets_aside: bool = False
    ) -> Iterator[tuple[int, PackedWindows]]:
        """Yields each whole segment's number, and those of its windows that the buffer held."""
        packer, earlier = WindowPacker(table.signature), dict[bytes, bytes]()
        latest, named = self._read_index(warn), _named(self.folder)
        later = [number for number in sorted(named) if number > max(latest, default=0)]
        for number in [*latest, *later]:
            path = self.folder / run_files.replay_segment(number)
            try:
                with archives.reading(path, FORMAT) as (header, arrays):
                    if not self._is_own(header, path):
                        warn(f"{path} is a copy, or another run's; passing over it")
                        continue
                    _check_signature(path, header, table)
                    windows = packer.from_parts([arrays[name].data for name in _PARTS], earlier)
            except (DamagedError, FileNotFoundError) as error:
                fault = error if path.exists() else f"{path} is missing"
                warn(f"Warning: {fault}. The replay buffer comes back without that segment.")
                if sets_aside and path.exists():
                    files.set_aside(path, run_files.DAMAGED)
                continue
            count, priorities = len(windows.cells), latest.get(number, windows.priorities)
            yield number, PackedWindows(windows.cells[count - len(priorities) :], priorities)

    def append(self, parts: Sequence[bytes], table: TableSpec, generation: int) -> int:
        """Writes a segment from `PackedWindows.to_parts`, and gives its number."""
        self._last_number += 1
        path = self.folder / run_files.replay_segment(self._last_number)
        signature = specs.layouts_to_json(table.signature)
        arrays = (np.frombuffer(part, np.uint8) for part in parts)
        header = self._header(path, generation) | {"signature": signature}
        archives.write(path, header, dict(zip(_PARTS, arrays, strict=True)))
        return self._last_number

    def write_index(self, by_segment: Mapping[int, np.ndarray], generation: int) -> None:
        """Takes the priorities of those windows that the buffer holds: each segment's last."""
        if self._index.exists() and not self._own(self._index):
            files.set_aside(self._index, run_files.OTHER)
        counts = [(number, len(priorities)) for number, priorities in by_segment.items()]
        header = self._header(self._index, generation) | {"segments": counts}
        archives.write(self._index, header, {"priorities": np.concatenate([*by_segment.values()])})

    def indexed(self) -> list[int]:
        header = archives.header_of(self._index)
        is_own = self._is_own(header, self._index)
        return [number for number, _ in header["segments"]] if is_own else []

    def prune(self, kept: Collection[int]) -> None:
        for number, path in _named(self.folder).items():
            if number not in kept and self._own(path):
                path.unlink(missing_ok=True)

    def delete(self) -> None:
        """The index goes first, so that a crash leaves nothing that passes for a newer save."""
        with contextlib.suppress(OSError):
            if self._own(self._index):
                self._index.unlink(missing_ok=True)
            self.prune(kept=())
            for path in list(self.folder.glob("*")):
                if _LEFTOVER.fullmatch(path.name):
                    path.unlink(missing_ok=True)

    @functools.cached_property
    def _last_number(self) -> int:
        return max([0, *_named(self.folder), *self.indexed()])

    def _read_index(self, warn: Warn) -> dict[int, np.ndarray]:
        """Gives the priorities of the windows held, by segment."""
        try:
            with archives.reading(self._index, FORMAT) as (header, arrays):
                if not self._is_own(header, self._index):
                    return {}
                check_priorities(arrays["priorities"])
                counts = dict(header["segments"])
                ends = np.cumsum(list(counts.values()), dtype=np.int64)
                return dict(zip(counts, np.split(arrays["priorities"], ends), strict=False))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except DamagedError as error:
            warn(f"Warning: {error}. The replay buffer comes back with earlier priorities.")
            return {}

    def _header(self, path: Path, generation: int) -> Header:
        return {
            "format": FORMAT,
            "run_id": self._run_id,
            "name": path.name,
            "generation": generation,
        }

    def _own(self, path: Path) -> Header | None:
        return header if self._is_own(header := archives.header_of(path), path) else None

    def _is_own(self, header: Header, path: Path) -> bool:
        return (header.get("run_id"), header.get("name")) == (self._run_id, path.name)


def _named(folder: Path) -> dict[int, Path]:
    return {
        number: path
        for path in folder.glob("*")
        if (number := run_files.number_in(path.name, run_files.replay_segment)) is not None
        and path.is_file()
    }


def _check_signature(path: Path, header: Header, table: TableSpec) -> None:
    stored = specs.layouts_from_json(header["signature"])
    try:
        specs.check_paths(table.leaves, stored, f"{path} holds other windows")
    except specs.SpecMismatchError as error:
        raise InputError(f"{error}\nTo go on without them, delete {path.parent}") from error
