"""Puts a report's files in a folder that may hold an earlier report's, and the user's own."""

import hashlib
import json
import os
from collections.abc import Container, Mapping
from pathlib import Path

from volley.common import files
from volley.common.errors import InputError, check_format, parsing

FORMAT = 1
PAGE = "report.html"

_CHECKSUMS = ".report.json"
# Every file that a report of 0.2.0 can have, with its first bytes.
_OLDER_FILES = {
    PAGE: b"",
    "tables.md": b"A run's score is its ",
    "tables.tex": rb"% \usepackage{booktabs}",
    "runs.csv": b"path,variant,env,protocol,seed,state,",
    "curves.csv": b"variant,env,protocol,frames,score,score_min,",
    "scores.csv": b"variant,env,score_kind,mean,",
    "aggregates.csv": b"variant,statistic,value,low,",
    "profiles.csv": b"variant,threshold,share_above,",
    "improvement.csv": b"variant,rival,probability,",
} | {
    f"{figure}.{suffix}": b""
    for figure in ("curves_frames", "curves_time", "aggregates", "profiles", "improvement")
    for suffix in ("png", "pdf")
}
# What a report's page must hold for the files with this stem to be that report's.
_HEADINGS = {
    "scores": b"<h2>Scores by environment</h2>",
    "aggregates": b"<h2>Human-normalised scores</h2>",
    "profiles": b"<h2>Performance profiles</h2>",
    "improvement": b"<h2>Probability of improvement</h2>",
}
_GENERATOR_TAG = b'<meta name="generator" content="volley report'


def replace_report(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Replaces or deletes only files that are still as an earlier report wrote them."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        earlier = _earlier_report(folder)
    except OSError as error:
        raise InputError(f"cannot use {folder}: {error.strerror}") from error
    for name in contents:
        if name not in earlier and os.path.lexists(folder / name):
            raise InputError(
                f"{folder} holds {name}, which is not as a report wrote it and would be lost. "
                "Move it, or give another --out"
            )
    _write_checksums(folder, earlier, contents)  # both, in case this is cut short
    for name, data in contents.items():
        with files.replacing(folder / name) as file:
            file.write(data)
    for name in earlier.keys() - contents.keys():
        (folder / name).unlink()  # it would pass for part of this report
    _write_checksums(folder, contents)


def _earlier_report(folder: Path) -> dict[str, bytes]:
    """Gives those of its files that are unchanged."""
    path = folder / _CHECKSUMS
    if not path.exists():  # 0.2.0 wrote no checksums
        held = _read(folder, _OLDER_FILES)
        page = held.get(PAGE, b"")
        return {name: data for name, data in held.items() if _belongs_to(page, name, data)}
    with parsing(path):
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], FORMAT)
        written = set(map(tuple, stored["sha256"]))
        held = _read(folder, {name for name, _ in written})
    return {name: data for name, data in held.items() if (name, _checksum(data)) in written}


def _read(folder: Path, names: Container[str]) -> dict[str, bytes]:
    paths = (path for path in folder.iterdir() if path.name in names and path.is_file())
    return {path.name: path.read_bytes() for path in paths}


def _belongs_to(page: bytes, name: str, data: bytes) -> bool:
    heading = _HEADINGS.get(Path(name).stem, b"")
    return _GENERATOR_TAG in page and heading in page and data.startswith(_OLDER_FILES[name])


def _write_checksums(folder: Path, *reports: Mapping[str, bytes]) -> None:
    pairs = [(name, _checksum(data)) for report in reports for name, data in report.items()]
    files.write_json(folder / _CHECKSUMS, {"format": FORMAT, "sha256": pairs})


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
