"""Says which files are a run's checkpoints, by name and header. It needs no TensorFlow.

Users keep copies in the same folder, under any name and from any run. Those are never resumed
from, pruned or written over.
"""

import collections
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from volley.common import files, run_files
from volley.rl.storage import starts

BEST, BEST_TRAINING = "best.npz", "best-training.npz"

# Whatever zipfile and NumPy raise when bytes are missing or changed, or a header has another shape.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    ValueError,
    KeyError,
    TypeError,
    RuntimeError,
    SyntaxError,
)


class Header(NamedTuple):
    frames: int
    run_id: str | None  # 0.2.0 wrote none
    record_lengths: dict[str, int]
    is_resumable: bool


class Saved(NamedTuple):
    """A file that has the name of a checkpoint to resume from."""

    frames: int  # by its name
    path: Path
    header: Header | None  # None if it cannot be read


def name_of(frames: int, kind: str = "frames") -> str:
    return f"{kind}-{frames:013d}.npz"


def frames_in(name: str, kind: str = "frames") -> int | None:
    """Gives None for any name that `name_of` would not give."""
    digits = re.search(r"[0-9]+", name)
    return int(digits[0]) if digits and name == name_of(int(digits[0]), kind) else None


def is_partial(name: str) -> bool:
    """Whether a save that was cut short has left this file."""
    whole = name.removeprefix(".").removesuffix(files.PARTIAL_SUFFIX)
    is_numbered = any(frames_in(whole, kind) is not None for kind in ("frames", "milestone"))
    is_ours = is_numbered or whole in (BEST, BEST_TRAINING)
    return is_ours and name == f".{whole}{files.PARTIAL_SUFFIX}"


def header_of(path: Path) -> Header | None:
    try:
        with path.open("rb") as file:
            header = json.loads(np.load(file, allow_pickle=False)["header"].item())
        return Header(
            int(header["tally"]["frames"]),
            header.get("run_id") and str(header["run_id"]),
            dict(header["record_lengths"]),
            is_resumable=header.get("evaluation_score") is None,
        )
    except (*DAMAGE, IndexError):
        return None


def named(run: Path) -> list[Saved]:
    """Gives the oldest first, whoever wrote them."""
    return sorted(
        Saved(frames, path, header_of(path))
        for path in (run / run_files.CHECKPOINTS).glob("*")
        if (frames := frames_in(path.name)) is not None and path.is_file()
    )


def run_id(run: Path) -> str | None:
    """Without `starts.json`, a run is the one that has written most of its checkpoints."""
    if started := starts.run_id(run):
        return started
    ids = collections.Counter(s.header.run_id for s in named(run) if s.header and s.header.run_id)
    return max(ids, key=ids.__getitem__, default=None)


def own(run: Path) -> list[Saved]:
    """Gives the run's checkpoints to resume from, the damaged too, and the oldest first."""
    own_id, found = run_id(run), []
    allowed_ids = {None, own_id}
    for saved in named(run):
        if (header := saved.header) is None:
            found.append(saved)
        elif header.frames == saved.frames and header.is_resumable and header.run_id in allowed_ids:
            found.append(saved)
            if header.run_id:  # once a run has written its id, it always does
                allowed_ids = {own_id}
    return found
