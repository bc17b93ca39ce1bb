"""The replay buffers that a run has saved, and which of them a learner resumes from.

Each learner saves its shard in a folder of its own, as `segments` with the native engine and as
`reverb_saves` with Reverb. A *layout* is the folders of one engine and one number of learners.
Only what a run has written itself is ever renamed or deleted. None of this imports TensorFlow.
"""

import contextlib
import errno
import itertools
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from volley.common import run_files
from volley.rl.storage import starts
from volley.rl.storage.saved_replay.reverb_saves import ReverbSaves
from volley.rl.storage.saved_replay.segments import UNINDEXED, SegmentLog
from volley.rl.tables.packing import PackedWindows
from volley.rl.tables.table_spec import TableSpec

Saves = SegmentLog | ReverbSaves
Kind = TypeVar("Kind", SegmentLog, ReverbSaves)

_KINDS: tuple[type[Saves], ...] = (SegmentLog, ReverbSaves)
_SPARE_CHECKPOINTS = 5  # a young run has yet to write its newest three, its best, and one more
_SPARE_LOG_BYTES = 2**25
_SHARD = re.compile(run_files.REPLAY_SHARD.format("[0-9]+", "([0-9]{1,3})"))


class _Candidate(NamedTuple):
    """The first three fields rank it."""

    has_finished_a_save: bool
    has_every_shard: bool
    generation: int
    layout: Sequence[Saves]


class SavedShard(Generic[Kind]):
    """One learner's part of the saved replay buffer."""

    def __init__(self, kind: type[Kind], run: Path, run_id: str, shard: int, shards: int) -> None:
        self._run, self._run_id, self._shard = run, run_id, shard
        self._layout: Sequence[Kind] = [kind(each, run_id) for each in _folders_of(run, shards)]
        self.own: Kind = self._layout[shard]

    def newer_layout(self, warn: Callable[[str], None]) -> Sequence[Saves]:
        """Gives the layout to resume from, or nothing if that is this learner's own save."""
        layouts: list[Sequence[Saves]] = [[self.own], *self._other_layouts()]
        candidates = [
            _Candidate(max(saved) > UNINDEXED, len(saved) == len(layout), max(saved), layout)
            for layout in layouts
            if (saved := _generations(layout))
        ]
        if not candidates:
            return []
        chosen = max(candidates, key=lambda each: each[:3])
        for each in candidates:
            if each.generation > chosen.generation:
                warn(
                    f"Warning: the replay buffer that {len(each.layout)} learners saved later "
                    "lacks a shard. It is passed over, and deleted after the next save."
                )
        return [] if chosen.layout == [self.own] else chosen.layout

    def share_of(
        self, layout: Sequence[Saves], table: TableSpec, warn: Callable[[str], None]
    ) -> Iterator[PackedWindows]:
        """Yields this learner's equal share of another layout's windows, about oldest first."""
        for saves in layout:
            if saves.generation() is None:
                warn(f"Warning: the replay buffer's shard in {saves.folder} was never saved.")
        position = 0
        for windows in _in_turn([saves.read(table, warn) for saves in layout]):
            count = len(windows.cells)
            # Neighbours share rows, so they stay together.
            owners = np.sort(np.arange(position, position + count) % len(self._layout))
            position += count
            if self._shard in owners:
                yield windows.select(owners == self._shard)

    def check_room(self, needed_bytes: int) -> None:
        """Raises OSError rather than let the replay buffer take the room that checkpoints need."""
        sizes = [0]
        for path in (self._run / run_files.CHECKPOINTS).glob(f"*{run_files.CHECKPOINT_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):  # it has just been pruned
                sizes.append(path.stat().st_size)
        self.own.folder.mkdir(parents=True, exist_ok=True)
        spare_bytes = _SPARE_CHECKPOINTS * max(sizes) + _SPARE_LOG_BYTES
        if shutil.disk_usage(self.own.folder).free < needed_bytes + spare_bytes:
            raise OSError(errno.ENOSPC, "the rest of the disk is kept for checkpoints")

    def delete_superseded(self) -> None:
        """Deletes the other layouts, once every learner of this one has saved since."""
        for layout in self._other_layouts():
            if older := _generations(layout):
                saved = _generations(self._layout)
                if len(saved) == len(self._layout) and min(saved) > max(older):
                    _delete(layout)

    def _other_layouts(self) -> Iterator[list[Saves]]:
        counts: set[int] = {int(match[1]) for match, _ in _shard_folders(self._run)}
        for kind, shards in itertools.product(_KINDS, sorted({1, *counts})):
            if (kind, shards) != (type(self.own), len(self._layout)):
                yield [kind(folder, self._run_id) for folder in _folders_of(self._run, shards)]


def run_id_of(run: Path) -> str | None:
    """Gives the id that most of the saves name."""
    ids = [each for folder in _folders(run) for kind in _KINDS for each in kind.run_ids(folder)]
    return max(ids, key=ids.count, default=None)


def drop(run: Path) -> None:
    """Deletes a run's saved replay buffer, and nothing else that lies in its folder."""
    run_id = starts.run_id(run) or run_id_of(run) or ""
    _delete([kind(folder, run_id) for folder in _folders(run) for kind in _KINDS])


def _delete(all_saves: Sequence[Saves]) -> None:
    for saves in all_saves:
        saves.delete()
        with contextlib.suppress(OSError):
            saves.folder.rmdir()


def _in_turn(readers: Sequence[Iterator[PackedWindows]]) -> Iterator[PackedWindows]:
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*readers)))


def _generations(layout: Sequence[Saves]) -> list[int]:
    return [generation for saves in layout if (generation := saves.generation()) is not None]


def _folders_of(run: Path, shards: int) -> list[Path]:
    names = [run_files.REPLAY_SHARD.format(shard, shards) for shard in range(shards)]
    return [run / run_files.REPLAY / name for name in ([""] if shards == 1 else names)]


def _shard_folders(run: Path) -> list[tuple[re.Match[str], Path]]:
    return [
        (match, path)
        for path in (run / run_files.REPLAY).glob("*")
        if (match := _SHARD.fullmatch(path.name)) and path.is_dir() and not path.is_symlink()
    ]


def _folders(run: Path) -> list[Path]:
    return [*(path for _, path in _shard_folders(run)), run / run_files.REPLAY]
