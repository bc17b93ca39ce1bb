"""NumPy archives with a JSON header: the files of checkpoints and of saved replay buffers."""

import contextlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from volley.common import files
from volley.common.errors import InputError, check_format

Header = dict[str, Any]

# Whatever zipfile and NumPy raise when bytes are missing or changed, or a header has another shape.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    ValueError,
    LookupError,
    TypeError,
    RuntimeError,
    SyntaxError,
)


class DamagedError(InputError):
    """A file is not whole."""


def write(path: Path, header: Header, arrays: Mapping[str, Any]) -> None:
    with files.replacing(path) as file:
        np.savez(file, header=np.array(json.dumps(header)), **arrays)


@contextlib.contextmanager
def reading(path: Path, newest_format: int) -> Iterator[tuple[Header, dict[str, np.ndarray]]]:
    """Gives the header and the arrays. What fails on their content counts as damage too."""
    with path.open("rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False))  # reading checks each array's CRC
            # Damage to the zip's directory, which has no CRC, can hide arrays that its end counts.
            file.seek(-12, os.SEEK_END)
            if len(arrays) < int.from_bytes(file.read(2), "little"):
                raise ValueError("arrays are missing")
            header = json.loads(arrays.pop("header").item())
            check_format(path, header["format"], newest_format)
            yield header, arrays
        except InputError:
            raise
        except DAMAGE as error:
            raise DamagedError(f"{path} is damaged ({error})") from error


def header_of(path: Path) -> Header:
    """Gives an empty header if it cannot be read."""
    try:
        with path.open("rb") as file:
            return {**json.loads(np.load(file, allow_pickle=False)["header"].item())}
    except DAMAGE:
        return {}
