"""Writes and reads the files that a run appends to: games, metrics and TensorBoard events.

A kill or a power cut can tear a line, or fill it with NULs. 0.2.0 appended behind such a line, so
stored runs have them in their middle too, each with a whole line glued to its end.
"""

import codecs
import csv
import io
import itertools
import json
import os
import re
import string
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from volley.common import buckets, files, run_files
from volley.common.errors import InputError, parsing
from volley.envs.episode_info import MAX_NAMES
from volley.rl.storage.counters import Ending

INFO_PREFIX = "info/"  # of the columns and metrics that come from an episode's `info`

_GAME_COLUMNS = ("frames", "wall_seconds", "actor", "score", "length_frames", "truncated")
_METRICS_START = b'{"frames": '
_LINE_ENDS = (b"\n", b"\r")
_EMPTY = ""
_ROW_ENDS = ("0", "1")
_FRAMES = re.compile(rb'(?:%b|")?([0-9]{1,18})[",}]' % re.escape(_METRICS_START))
_ALL_FIELDS = re.compile(rb'(?:[^,]+,){%d}"?[01]' % (len(_GAME_COLUMNS) - 1))
_GAMES_HEADER = ",".join(_GAME_COLUMNS).encode() + b"\n"
_FIRST_BYTES = {
    run_files.EPISODES: _GAMES_HEADER,
    run_files.EVALUATIONS: _GAMES_HEADER,
    run_files.METRICS: _METRICS_START,
}
# A bucket takes one write a second to a file, and each is an upload.
_BUCKET_PAUSE_SECONDS = 10.0


class GameRow(NamedTuple):
    frames: float
    wall_seconds: float
    score: float


class Records:
    """Appends to the files, after cutting each back to a checkpoint's `lengths` and `frames`."""

    def __init__(
        self,
        directory: Path,
        lengths: Mapping[str, int],
        generation: int,
        frames: int,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._directory = directory
        self._pause_seconds = _BUCKET_PAUSE_SECONDS if buckets.holds(directory) else 0.0
        self._unwritten: dict[str, bytes] = {}
        self._written_at = time.monotonic()
        self._further_columns: dict[str, list[str]] = {}
        (directory / run_files.TENSORBOARD).mkdir(exist_ok=True)
        for name in _FIRST_BYTES:
            self._cut_lines(name, lengths.get(name, 0), frames, warn)
        for name in events_files(directory):
            _cut(directory / name, lengths.get(name, 0))
        # A new file for each start, because a running TensorBoard does not see a file shrink.
        # The START event makes it forget the points past this one.
        self._events = run_files.events(generation)
        self._add_event(file_version="brain.Event:2")
        self._add_event(step=frames + 1, session_log={"status": "START"})
        self.add_games(run_files.EPISODES, [], 0)

    def add_games(self, name: str, endings: Sequence[Ending], wall_seconds: float) -> None:
        if not (name in self._unwritten or (self._directory / name).exists()):
            self._append(name, _GAMES_HEADER)
        infos = [{INFO_PREFIX + key: x for key, x in end.game.info.items()} for end in endings]
        columns = self._columns_for(name, {key for info in infos for key in info})
        rows = "".join(
            f"{frames},{wall_seconds:.3f},{actor},{game.score!r},{game.length_frames},"
            f"{game.truncated:d}{''.join(f',{info.get(key, _EMPTY)}' for key in columns)}\n"
            for (frames, actor, game), info in zip(endings, infos, strict=True)
        )
        self._append(name, rows.encode())

    def with_columns(self, name: str, info: Mapping[str, float]) -> dict[str, float]:
        """Gives those numbers of an added game that are within the table's limit of names."""
        columns = self._further_columns[name]
        return {key: value for key, value in info.items() if INFO_PREFIX + key in columns}

    def add_metrics(self, frames: int, metrics: Mapping[str, float]) -> None:
        self._append(run_files.METRICS, json.dumps({"frames": frames, **metrics}).encode() + b"\n")
        values = [{"tag": name, "simple_value": value} for name, value in metrics.items()]
        self._add_event(step=frames, summary={"value": values})

    def sync(self) -> dict[str, int]:
        """Makes sure that the files are on disk, and gives their lengths."""
        self._flush()
        lengths = {}
        for name in (*_FIRST_BYTES, *events_files(self._directory)):
            if (self._directory / name).exists():
                with (self._directory / name).open("ab") as file:
                    os.fsync(file.fileno())
                    lengths[name] = file.tell()
        return lengths

    def _columns_for(self, name: str, wanted: set[str]) -> list[str]:
        """Gives a table's columns after the standard ones. Adding some rewrites the file."""
        path = self._directory / name
        if name not in self._further_columns:
            self._flush()
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                header = next(csv.reader([file.readline()]))
            is_header = header[: len(_GAME_COLUMNS)] == list(_GAME_COLUMNS)
            self._further_columns[name] = header[len(_GAME_COLUMNS) :] if is_header else []
        columns = self._further_columns[name]
        if new := sorted(wanted.difference(columns))[: max(MAX_NAMES - len(columns), 0)]:
            self._flush()
            widened = _widened(path.read_bytes(), [*_GAME_COLUMNS, *columns], new)
            with files.replacing(path) as file:
                file.write(widened)
            columns += new
        return columns

    def _cut_lines(self, name: str, length: int, frames: int, warn: Callable[[str], None]) -> None:
        path = self._directory / name
        data = path.read_bytes() if path.exists() else b""
        lines = data.splitlines(keepends=True)
        if lines and not _can_append(name, lines[0], is_counted=length > 0):
            aside = files.set_aside(path, run_files.OTHER + path.suffix)
            warn(f"Warning: {path} is not as a run writes it, and is now {aside.name}.")
            return
        kept = lines[: _count_kept(lines, frames)]
        end = sum(map(len, kept))
        if end < length:
            warn(f"Warning: {path} has lost lines since the checkpoint, or was edited.")
        if path.exists():
            _cut(path, end)
        if kept and not kept[-1].endswith(_LINE_ENDS):
            self._append(name, b"\n")

    def _add_event(self, **fields: Any) -> None:
        # Imported here, because TensorBoard would slow the start of every command that only reads.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        framed = io.BytesIO()
        RecordWriter(framed).write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._append(self._events, framed.getvalue())

    def _append(self, name: str, data: bytes) -> None:
        if data:
            self._unwritten[name] = self._unwritten.get(name, b"") + data
        if time.monotonic() - self._written_at >= self._pause_seconds:
            self._flush()

    def _flush(self) -> None:
        while self._unwritten:
            self._write(*self._unwritten.popitem())
        self._written_at = time.monotonic()

    def _write(self, name: str, data: bytes) -> None:
        path = self._directory / name
        with path.open("ab", buffering=0) as file:
            length = file.tell()
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError as error:
                file.truncate(length)  # a full disk must not leave half a row
                error.filename = str(path)
                raise


def events_files(run: Path) -> list[str]:
    """Lists the TensorBoard files that the run wrote, relative to its directory."""
    paths = (run / run_files.TENSORBOARD).glob("*")
    names = (str(path.relative_to(run)) for path in paths if path.is_file())
    return sorted(name for name in names if run_files.number_in(name, run_files.events) is not None)


def read_metrics(path: Path, lines: Iterable[bytes]) -> Iterator[dict[str, float]]:
    for line in lines:
        glued = line[max(line.rfind(_METRICS_START), 0) :]
        if b"\0" in glued or not glued.strip():
            continue
        with parsing(path):
            metrics = json.loads(glued)
            for name in {"frames", "wall_seconds", *metrics}:
                if not isinstance(metrics[name], int | float):
                    raise TypeError(f"{name} is no number")
        yield metrics


def read_games(path: Path) -> list[GameRow]:
    """Gives the games in the order in which they ended, however a spreadsheet has sorted them.

    It passes over torn rows, and the one row that was glued to each.
    """
    pairs = itertools.pairwise(itertools.chain(_rows(path), [None]))
    rows = [row for row, following in pairs if row and not _has_extra_digits(row, following)]
    return sorted(rows, key=lambda row: row.frames)


def _has_extra_digits(row: GameRow, following: GameRow | None) -> bool:
    """A row that was torn within its frames has lent those digits to the next."""
    if following is None:
        return False
    return row.wall_seconds <= following.wall_seconds and row.frames > 2 * following.frames


def _rows(path: Path) -> Iterator[GameRow]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        columns = list(_GAME_COLUMNS)  # a file that was emptied has no header
        for number, line in enumerate(file, start=1):
            if not _is_whole(line.encode()) or not line.strip(string.whitespace + ","):
                continue
            try:
                (fields,) = csv.reader([line])
                may_be_glued = fields[-1] in _ROW_ENDS
                if number == 1 and not line[0].isdigit():
                    columns = columns if may_be_glued else fields
                elif not (may_be_glued and len(fields) > len(columns)):
                    row = dict(zip(columns, fields, strict=False))
                    yield GameRow(*(float(row[name]) for name in GameRow._fields))
            except (ValueError, KeyError, csv.Error) as error:
                raise InputError(f"{path} is damaged at line {number}") from error


def _is_whole(line: bytes) -> bool:
    """A spreadsheet may save the last game without a line end."""
    return b"\0" not in line and (line.endswith(_LINE_ENDS) or bool(_ALL_FIELDS.match(line)))


def _widened(table: bytes, columns: list[str], new: list[str]) -> bytes:
    """Adds columns, with an empty cell in every row. Rows that were torn are left out."""
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(columns + new)
    rows = [line for line in table.splitlines() if _FRAMES.match(line) and b"\0" not in line]
    commas = b"," * len(new) + b"\n"
    return header.getvalue().encode() + b"".join(row + commas for row in rows)


def _can_append(name: str, first_line: bytes, is_counted: bool) -> bool:
    """Whether new lines fit the file, which a spreadsheet may have saved in its own way."""
    ours, line = (
        each.removeprefix(codecs.BOM_UTF8).replace(b'"', b"").rstrip()
        for each in (_FIRST_BYTES[name], first_line)
    )
    is_torn = not _is_whole(first_line) and ours.startswith(line.partition(b"\0")[0])
    is_glued = is_counted and line.endswith((b",0", b",1", b"}"))  # by 0.2.0, behind a torn one
    return line.startswith(ours) or is_torn or is_glued


def _count_kept(lines: Sequence[bytes], frames: int) -> int:
    """Leaves out the last lines that are torn, or from after the checkpoint.

    The checkpoint's length will not do: in a file that was cut short or edited, it lies anywhere.
    """
    count = len(lines)
    for index in reversed(range(count)):
        frames_match = _FRAMES.match(lines[index])
        if not _is_whole(lines[index]) or (frames_match and int(frames_match[1]) > frames):
            count = index
        elif frames_match:
            break
    return count


def _cut(path: Path, length: int) -> None:
    if length == 0:
        path.unlink()
    elif path.stat().st_size > length:
        os.truncate(path, length)
