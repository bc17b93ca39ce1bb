"""The secret that a run's processes share: 256 random bits, as hexadecimal digits."""

import os
import re
import secrets
import stat
import sys
from pathlib import Path

from volley.common import buckets, files
from volley.common.errors import InputError

STANDARD_INPUT = "-"
HOW_TO_MAKE = "(umask 077; openssl rand -hex 32 > FILE)"

_BYTES = 32
_MAX_FILE_BYTES = 1024


def generate() -> str:
    return secrets.token_hex(_BYTES)


def read(source: str) -> str:
    """Reads a key file, or standard input. No error shows what it holds."""
    if source == STANDARD_INPUT:
        name, content = "standard input", sys.stdin.buffer.readline(_MAX_FILE_BYTES)
    else:
        name, content = source, _read_private(files.typed_path(source))
    key = content.decode("utf-8-sig", "replace").strip().lower()
    # No passphrase, since whoever has seen a handshake could try guesses at leisure.
    if not re.fullmatch(f"[0-9a-f]{{{2 * _BYTES}}}", key):
        raise InputError(
            f"{name} holds no key, which is {2 * _BYTES} hexadecimal digits. "
            f"To make one: {HOW_TO_MAKE}"
        )
    return key


def write(path: Path, key: str) -> None:
    umask = os.umask(0o077)  # with a later chmod, another user could open it first
    try:
        with files.replacing(path) as file:
            file.write(f"{key}\n".encode())
    finally:
        os.umask(umask)


def _read_private(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            mode, content = os.fstat(file.fileno()).st_mode, file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise InputError(f"cannot read the key file {path}: {error.strerror}") from error
    # A bucket's mount makes its modes up.
    if mode & (stat.S_IRWXG | stat.S_IRWXO) and not buckets.holds(path):
        raise InputError(
            f"the key file {path} is open to other users (mode {stat.S_IMODE(mode):o}). "
            "Give it mode 600, and a new key if one of them may have read it"
        )
    return content
