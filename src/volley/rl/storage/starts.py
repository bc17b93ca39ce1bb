"""`starts.json`, which lists the learner's starts and gives a run its id."""

import json
import re
from pathlib import Path
from typing import Any

from volley.common import run_files


def read(run: Path) -> list[dict[str, Any]] | None:
    """Gives each start with its `run_id` and `generation`, or None if the file is damaged."""
    try:
        listed = json.loads((run / run_files.STARTS).read_bytes())
        starts = [{"generation": index} | start for index, start in enumerate(listed)]
        is_whole = isinstance(listed, list) and all(map(_is_start, starts))
    except FileNotFoundError:
        return []
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return starts if is_whole else None


def run_id(run: Path) -> str | None:
    return next((start["run_id"] for start in read(run) or []), None)


def _is_start(start: dict[str, Any]) -> bool:
    return isinstance(start["generation"], int) and bool(re.fullmatch(r"\w+", start["run_id"]))
