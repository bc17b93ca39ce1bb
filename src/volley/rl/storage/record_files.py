"""The names and lines of a run's records, for their writer and their readers. No TensorFlow.

A kill or a power cut can tear a line, or fill it with NULs. 0.2.0 went on writing behind that, so
stored runs have such lines in their middle too, each with a whole one glued to its end.
"""

import csv
import itertools
import json
import re
import string
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from volley.common import run_files
from volley.common.errors import InputError, parsing

GAME_COLUMNS = ("frames", "wall_seconds", "actor", "score", "length_frames", "truncated")
METRICS_START = b'{"frames": '
LINE_ENDS = (b"\n", b"\r")

_ROW_ENDS = ("0", "1")
_FRAMES = re.compile(rb'(?:%b|")?([0-9]{1,18})[",}]' % re.escape(METRICS_START))
_ALL_FIELDS = re.compile(rb'(?:[^,]+,){%d}"?[01]' % (len(GAME_COLUMNS) - 1))


class GameRow(NamedTuple):
    frames: float
    wall_seconds: float
    score: float


def events_name(generation: int) -> str:
    return f"{run_files.TENSORBOARD}/events.out.tfevents.{generation:06d}.volley"


def generation_in(name: str) -> int | None:
    """Gives None for any name that `events_name` would not give."""
    digits = re.search(r"[0-9]+", name)
    return int(digits[0]) if digits and name == events_name(int(digits[0])) else None


def events_names(run: Path) -> list[str]:
    names = (
        f"{run_files.TENSORBOARD}/{path.name}"
        for path in (run / run_files.TENSORBOARD).glob("*")
        if path.is_file()
    )
    return sorted(name for name in names if generation_in(name) is not None)


def frames_of(line: bytes) -> int | None:
    """Gives the count that a game or a line of metrics starts with."""
    match = _FRAMES.match(line)
    return int(match[1]) if match else None


def is_whole(line: bytes) -> bool:
    """A spreadsheet may save the last game without a line end."""
    return b"\0" not in line and (line.endswith(LINE_ENDS) or bool(_ALL_FIELDS.match(line)))


def read_metrics(path: Path, lines: Iterable[bytes]) -> Iterator[dict[str, float]]:
    for line in lines:
        glued = line[max(line.rfind(METRICS_START), 0) :]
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
        columns = list(GAME_COLUMNS)  # a file that was emptied has no header
        for number, line in enumerate(file, start=1):
            if not is_whole(line.encode()) or not line.strip(string.whitespace + ","):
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
