"""How a `volley` command ended, as a line of JSON for the program that started it.

The report has a file or a descriptor of its own, so nothing that user code prints can pass for it.
"""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from volley.common import files
from volley.common.errors import check_format, parsing

FORMAT = 1
FILE_OPTION = "--exit_file="  # before the command's name

_path: Path | None = None
_descriptor: int | None = None


class Report(NamedTuple):
    status: int | None = None
    error: str | None = None  # the message of an expected error
    cause: str | None = None  # one line, of that error or of a crash


def store_at(path: Path) -> None:
    """Has the report stored, for a reader who comes later. Until then its status is null."""
    global _path
    _path = path
    publish(Report())


def send_to(descriptor: int) -> None:
    """Has the report sent to the parent process, which then shows any error itself."""
    global _descriptor
    os.set_inheritable(descriptor, False)
    _descriptor = descriptor


def publish(report: Report) -> None:
    content = {"format": FORMAT, **report._asdict()}
    with contextlib.suppress(OSError):  # the parent has gone, or the reader of the output
        if _descriptor is not None:
            with os.fdopen(_descriptor, "w") as stream:
                # A login script may have left a line unfinished.
                stream.write(f"\n{json.dumps(content)}\n")
        elif report.error:
            print(f"volley: {report.error}", file=sys.stderr)
    if _path:
        with contextlib.suppress(OSError):  # the disk is full, which may be the error
            files.write_json(_path, content)


def parse(report: str | bytes, source: object = "the exit report") -> Report:
    """Raises InputError if this is no report."""
    with parsing(source):
        content = json.loads(report)
        check_format(source, content["format"], FORMAT)
        texts = (str(content[key]) if content[key] else None for key in ("error", "cause"))
        return Report(content["status"], *texts)
