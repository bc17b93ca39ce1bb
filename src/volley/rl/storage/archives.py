"""NumPy archives with a JSON header: the files of checkpoints and of saved replay buffers."""

import contextlib
import io
import json
import os
import tokenize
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
    tokenize.TokenError,
)


class DamagedError(InputError):
    """A file is not whole."""


def write(path: Path, header: Header, arrays: Mapping[str, Any]) -> None:
    # In memory first, since NumPy 1 leaves its zip file open after a write that fails.
    np.savez(content := io.BytesIO(), header=np.array(json.dumps(header)), **arrays)
    with files.replacing(path) as file:
        file.write(content.getbuffer())


@contextlib.contextmanager
def reading(path: Path, newest_format: int) -> Iterator[tuple[Header, dict[str, np.ndarray]]]:
    """Gives the header and the arrays. What fails on their content counts as damage too."""
    with path.open("rb") as file:
        try:
            # NumPy would trust an array's own header, and might stop reading before its CRC.
            if name := zipfile.ZipFile(file).testzip():
                raise ValueError(f"the checksum of {name} is wrong")
            file.seek(0)
            arrays = dict(np.load(file, allow_pickle=False))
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
