"""Curves from elsewhere, drawn beside the runs' own.

`published_curves.csv` holds training scores from google/dopamine and ray-project/rl-experiments
(both Apache-2.0). Each row names its source.
"""

import collections
import csv
from pathlib import Path
from typing import NamedTuple

from volley.common.errors import InputError, unknown
from volley.common.settings import LARGEST, parse_number
from volley.envs.config import PROTOCOLS, identify

_MAX_BYTES = 16 * 2**20
_PUBLISHED = Path(__file__).with_name("published_curves.csv")
_PROTOCOLS = {"sticky_0.25": "sticky", "no_sticky": "classic"}
_COLUMNS = {"agent": "variant", "game": "env", "score_mean": "score"}


class Reference(NamedTuple):
    name: str
    env: str
    protocol: str | None  # None goes with any
    source: str
    points: list[tuple[float, float]]  # frames and score


def published(wanted: str) -> list[Reference]:
    """Gives the published curves whose names hold one of the comma-separated words, or `all`."""
    references = read(_PUBLISHED)
    parts = [part.strip().lower() for part in wanted.split(",") if part.strip()]
    if parts == ["all"]:
        return references
    for part in parts:
        if not any(part in each.name.lower() for each in references):
            raise unknown("published agent", part, {r.name.split(" [")[0] for r in references})
    return [each for each in references if any(part in each.name.lower() for part in parts)]


def read(path: Path) -> list[Reference]:
    curves = collections.defaultdict(list)
    rows = csv.DictReader(_lines(path), restval="")
    try:
        headings = [name.strip().lower() for name in rows.fieldnames or []]
        rows.fieldnames = [_COLUMNS.get(name, name) for name in headings]
        for row in rows:
            source = row.get("source", "").split(":")[0] if path == _PUBLISHED else path.name
            key = *_identity(row), source
            curves[key].append(_point(row))
    except KeyError as error:
        needed = "variant, env, frames and score"
        raise InputError(f"{path} needs the columns {needed}, and lacks {error}") from error
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}, line {rows.line_num}: {error}") from error
    if not curves:
        raise InputError(f"{path} has no rows")
    return [Reference(*key, sorted(points)) for key, points in curves.items()]


def _lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InputError(f"{path} is larger than {_MAX_BYTES // 2**20} MiB")
        return data.decode("utf-8-sig").splitlines(keepends=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from error


def _identity(row: dict[str, str]) -> tuple[str, str, str | None]:
    try:
        env, implied = identify(row["env"])
    except InputError:  # the short name of a user's own environment
        env, implied = row["env"].strip(), None
    protocol = row.get("protocol", "").strip()
    protocol = _PROTOCOLS.get(protocol, protocol)
    if protocol and protocol.split()[0] not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    return row["variant"].strip(), env, protocol or implied


def _point(row: dict[str, str]) -> tuple[float, float]:
    column, unit = ("million_frames", 1e6) if "million_frames" in row else ("frames", 1)
    frames = parse_number(column, row[column], float, 0) * unit
    return frames, parse_number("score", row["score"], float, -LARGEST)
