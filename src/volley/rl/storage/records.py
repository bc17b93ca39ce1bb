"""The files that a run appends to: games, metrics and TensorBoard events."""

import codecs
import io
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from volley.common import buckets, run_files
from volley.rl.storage import record_files
from volley.rl.storage.aside import set_aside
from volley.rl.storage.counters import Ending

_GAMES_HEADER = ",".join(record_files.GAME_COLUMNS).encode() + b"\n"
_FIRST_BYTES = {
    run_files.EPISODES: _GAMES_HEADER,
    run_files.EVALUATIONS: _GAMES_HEADER,
    run_files.METRICS: record_files.METRICS_START,
}
# A bucket takes one write a second to a file, and each is an upload.
_BUCKET_PAUSE_SECONDS = 10.0


class Records:
    """Opening takes each file back to a checkpoint, which had these `lengths` and `frames`."""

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
        (directory / run_files.TENSORBOARD).mkdir(exist_ok=True)
        for name in _FIRST_BYTES:
            self._cut_lines(name, lengths.get(name, 0), frames, warn)
        for name in record_files.events_names(directory):
            _cut(directory / name, lengths.get(name, 0))
        # A new file for each start, because a running TensorBoard does not see a file shrink.
        # The START event makes it forget the points past this one.
        self._events = record_files.events_name(generation)
        self._add_event(Event(file_version="brain.Event:2"))
        self._add_event(Event(step=frames + 1, session_log=SessionLog(status=SessionLog.START)))
        self.add_games(run_files.EPISODES, [], 0)

    def add_games(self, name: str, endings: Iterable[Ending], wall_seconds: float) -> None:
        rows = "".join(
            f"{frames},{wall_seconds:.3f},{actor},{score!r},{length_frames},{truncated:d}\n"
            for frames, actor, (score, length_frames, truncated, _) in endings
        )
        has_header = name in self._unwritten or (self._directory / name).exists()
        self._append(name, (b"" if has_header else _GAMES_HEADER) + rows.encode())

    def add_metrics(self, frames: int, metrics: Mapping[str, float]) -> None:
        self._append(run_files.METRICS, json.dumps({"frames": frames, **metrics}).encode() + b"\n")
        event = Event(step=frames)
        for name, value in metrics.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._add_event(event)

    def sync(self) -> dict[str, int]:
        """Makes sure that the files are on disk, and gives their lengths."""
        self._flush()
        lengths = {}
        for path in self._paths():
            with path.open("ab") as file:
                os.fsync(file.fileno())
                lengths[str(path.relative_to(self._directory))] = file.tell()
        return lengths

    def _paths(self) -> list[Path]:
        names = (*_FIRST_BYTES, *record_files.events_names(self._directory))
        return [path for name in names if (path := self._directory / name).exists()]

    def _cut_lines(self, name: str, length: int, frames: int, warn: Callable[[str], None]) -> None:
        path = self._directory / name
        data = path.read_bytes() if path.exists() else b""
        lines = data.splitlines(keepends=True)
        if lines and not _can_go_on(name, lines[0], is_counted=length > 0):
            aside = set_aside(path, f".other{path.suffix}")
            warn(f"Warning: {path} is not as a run writes it, and is now {aside.name}.")
            return
        kept = lines[: _count_kept(lines, frames)]
        end = sum(map(len, kept))
        if end < length:
            warn(f"Warning: {path} has lost lines since the checkpoint, or was edited.")
        if path.exists():
            _cut(path, end)
        if kept and not kept[-1].endswith(record_files.LINE_ENDS):
            self._append(name, b"\n")

    def _add_event(self, event: Event) -> None:
        event.wall_time = time.time()
        framed = io.BytesIO()
        RecordWriter(framed).write(event.SerializeToString())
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


def _can_go_on(name: str, first_line: bytes, is_counted: bool) -> bool:
    """Whether new lines fit the file, which a spreadsheet may have saved in its own way."""
    ours, line = (
        each.removeprefix(codecs.BOM_UTF8).replace(b'"', b"").rstrip()
        for each in (_FIRST_BYTES[name], first_line)
    )
    is_torn = not record_files.is_whole(first_line) and ours.startswith(line.partition(b"\0")[0])
    is_glued = is_counted and line.endswith((b",0", b",1", b"}"))  # by 0.2.0, behind a torn one
    return line.startswith(ours) or is_torn or is_glued


def _count_kept(lines: Sequence[bytes], frames: int) -> int:
    """Leaves out the last lines that are torn, or from after the checkpoint.

    The checkpoint's length will not do: in a file that was cut short or edited, it lies anywhere.
    """
    count = len(lines)
    for index in reversed(range(count)):
        line_frames = record_files.frames_of(lines[index])
        if not record_files.is_whole(lines[index]) or (line_frames or 0) > frames:
            count = index
        elif line_frames is not None:
            break
    return count


def _cut(path: Path, length: int) -> None:
    if length == 0:
        path.unlink()
    elif path.stat().st_size > length:
        os.truncate(path, length)
