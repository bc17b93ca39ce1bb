"""Puts a report's files in a folder that may hold an earlier report's, and the user's own."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from volley.common import files
from volley.common.errors import InputError, check_format, parsing
from volley.launch.report import page

FORMAT = 1
PAGE = "report.html"

_CHECKSUMS = ".report.json"
# For a report without checksums: the files that come with each heading of its page.
_FILES_BY_HEADING = {
    "Learning curves by frames": ("tables.md", "tables.tex", "runs.csv", "curves.csv"),
    "Scores by environment": ("scores.csv",),
    "Human-normalised scores": ("aggregates.csv", "aggregates.png", "aggregates.pdf"),
    "Performance profiles": ("profiles.csv", "profiles.png", "profiles.pdf"),
    "Probability of improvement": ("improvement.csv", "improvement.png", "improvement.pdf"),
    "Learning curves by wall time": tuple(
        f"curves_{axis}.{suffix}" for axis in ("frames", "time") for suffix in ("png", "pdf")
    ),
}
_FIRST_WORDS = {
    "tables.md": b"A run's score is its ",
    "tables.tex": rb"% \usepackage{booktabs}",
    "runs.csv": b"path,variant,env,protocol,seed,state,",
    "curves.csv": b"variant,env,protocol,frames,score,score_min,",
    "scores.csv": b"variant,env,score_kind,mean,",
    "aggregates.csv": b"variant,statistic,value,low,",
    "profiles.csv": b"variant,threshold,share_above,",
    "improvement.csv": b"variant,rival,probability,",
}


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
    new = {name: _checksum(data) for name, data in contents.items()}
    _write_checksums(folder, earlier, new)  # both, in case this is cut short
    for name, data in contents.items():
        with files.replacing(folder / name) as file:
            file.write(data)
    for name in earlier.keys() - new.keys():
        (folder / name).unlink()  # it would pass for part of this report
    _write_checksums(folder, new)


def _earlier_report(folder: Path) -> dict[str, str]:
    """Gives the checksum of each of its files that is unchanged."""
    names = [PAGE, *(name for names in _FILES_BY_HEADING.values() for name in names)]
    held = {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}
    checksums = {name: _checksum(data) for name, data in held.items()}
    path = folder / _CHECKSUMS
    if not path.exists():
        return {name: checksums[name] for name in _named_by_page(held)}
    with parsing(path):
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], FORMAT)
        written = set(map(tuple, stored["sha256"]))
    return dict(checksums.items() & written)


def _named_by_page(held: Mapping[str, bytes]) -> list[str]:
    text = held.get(PAGE, b"").decode(errors="replace")
    if page.SIGNATURE not in text:
        return []
    return [PAGE] + [
        name
        for heading, names in _FILES_BY_HEADING.items()
        if f"<h2>{heading}</h2>" in text
        for name in names
        if name in held and held[name].startswith(_FIRST_WORDS.get(name, b""))
    ]


def _write_checksums(folder: Path, *reports: Mapping[str, str]) -> None:
    pairs = [pair for report in reports for pair in report.items()]
    files.write_json(folder / _CHECKSUMS, {"format": FORMAT, "sha256": pairs})


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
