"""Clears a name that a run needs, and loses nothing."""

import itertools
import os
from pathlib import Path

from volley.common import files

DAMAGED = ".damaged"


def set_aside(path: Path, suffix: str) -> Path:
    """Gives a file or folder another suffix, and a number if that name is taken."""
    numbers = (f".{number}" if number > 1 else "" for number in itertools.count(1))
    names = (path.with_suffix(number + suffix) for number in numbers)
    free = next(name for name in names if not os.path.lexists(name))
    (files.rename_folder if path.is_dir() else Path.rename)(path, free)
    return free
