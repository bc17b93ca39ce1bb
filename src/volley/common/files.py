"""Reading paths, locking a folder, and writing a file so that nobody ever sees half of it."""

import contextlib
import fcntl
import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from volley.common import buckets, run_files
from volley.common.errors import InputError

_PARTIAL_SUFFIX = ".partial"
_WRITER = secrets.token_hex(4)  # marks the partial outputs of this process and its forks


def typed_path(text: str | Path) -> Path:
    """Reads a path as a user typed it. The shell leaves a `~` after `--flag=` alone."""
    if "\0" in str(text):
        raise InputError(f"{text!r} is no path")
    text = buckets.mounted(text)
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 - these never raise


def typed_address(text: str) -> tuple[str, int] | None:
    """Reads `host:port`, unless a file has that name."""
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", text)
    is_address = match and int(match[2]) < 2**16 and not os.path.lexists(text)
    return (match[1], int(match[2])) if match and is_address else None


@contextlib.contextmanager
def locked(folder: Path, user: str) -> Iterator[None]:
    """Creates and locks a folder. The system frees the lock however this process ends."""
    buckets.check_mounted(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / run_files.LOCK).open("ab")
    except OSError as error:
        raise InputError(f"cannot use {folder}: {error.strerror}") from error
    with lock:
        try:
            # Unlike flock, this kind of lock is not inherited by children.
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            raise InputError(f"{folder} is in use by another {user}") from error
        except OSError:
            if not buckets.holds(folder):
                raise
        yield


def replacing(path: Path) -> contextlib.AbstractContextManager[IO[bytes]]:
    """Gives a file that takes `path`'s place once it is whole and on disk."""
    return _whole_file(path, path.with_name(partial_name(path.name)), overwrite=True)


def partial_name(name: str) -> str:
    """Gives the name that `replacing` uses until the file is whole."""
    return f".{name}{_PARTIAL_SUFFIX}"


def check_output(path: Path, overwrite: bool, is_folder: bool = False) -> None:
    """Refuses, before any work is done, a place that a command's output cannot or may not take."""
    try:
        above = next(parent for parent in path.absolute().parents if parent.exists())
        is_taken = path.exists() or path.is_symlink()
    except (OSError, StopIteration) as error:
        raise InputError(f"cannot write {path}: {error}") from error
    if not above.is_dir() or not os.access(above, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: {above} is no folder that you may write to")
    if path.exists() and not (path.is_dir() if is_folder else path.is_file()):
        raise InputError(f"cannot write {path}: it is not a {'folder' if is_folder else 'file'}")
    if is_taken and not overwrite:
        raise _taken(path)


def creating(path: Path, overwrite: bool) -> contextlib.AbstractContextManager[IO[bytes]]:
    """Like `replacing`, for a command's output, which another command may be writing too."""
    check_output(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    return _whole_file(path, _hidden_beside(path), overwrite)


class FolderKind(NamedTuple):
    """Tells a folder that an earlier command wrote from the user's own files."""

    name: str  # such as "an export"
    is_one: Callable[[Path], bool]
    has_written: Callable[[Path, Path], bool]  # given the folder, and a path relative to it

    def check_replaceable(self, folder: Path) -> None:
        is_one = folder.is_dir() and self.is_one(folder)
        for path in folder.rglob("*"):
            if not (is_one and self.has_written(folder, path.relative_to(folder))):
                raise InputError(
                    f"{folder} holds {path.relative_to(folder)}, which would be lost: "
                    f"only {self.name} is overwritten, and only if it holds nothing else"
                )


@contextlib.contextmanager
def creating_folder(path: Path, overwrite: bool, kind: FolderKind | None = None) -> Iterator[Path]:
    """Gives an empty folder that takes `path`'s place once it is whole and on disk.

    It overwrites only a folder of that `kind`.
    """

    def check() -> None:
        check_output(path, overwrite and kind is not None, is_folder=True)
        if kind:
            kind.check_replaceable(path)

    check()
    partial = _hidden_beside(path)
    old = partial.with_suffix(".old")
    partial.mkdir(parents=True)
    try:
        yield partial
        for each in [*partial.rglob("*"), partial]:
            sync(each)
        check()
        if os.path.lexists(path):
            rename_folder(path, old)
        rename_folder(partial, path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    sync(path.parent)
    if old.is_symlink():
        old.unlink()
    shutil.rmtree(old, ignore_errors=True)


@contextlib.contextmanager
def removing_partial_files(output: Path | None) -> Iterator[None]:
    """Cleans up after a fork of this process that was killed while it wrote `output`."""
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            for path in output.parent.glob(f".*.{_WRITER}*{_PARTIAL_SUFFIX}") if output else []:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def rename_folder(old: Path, new: Path) -> None:
    """A bucket may rename only files. They then go one by one, so check a folder before use."""
    try:
        old.rename(new)
    except OSError:
        if not buckets.holds(old):
            raise
        new.mkdir()
        for each in list(old.iterdir()):
            (rename_folder if each.is_dir() else Path.rename)(each, new / each.name)
        old.rmdir()


def set_aside(path: Path, suffix: str) -> Path:
    """Renames a file or folder to another suffix, with a number if that name is taken."""
    numbers = (f".{number}" if number > 1 else "" for number in itertools.count(1))
    names = (path.with_suffix(number + suffix) for number in numbers)
    free = next(name for name in names if not os.path.lexists(name))
    (rename_folder if path.is_dir() else Path.rename)(path, free)
    return free


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:50]}.{_WRITER}{secrets.token_hex(4)}{_PARTIAL_SUFFIX}")


def _taken(path: Path) -> InputError:
    return InputError(f"{path} exists. Give another path, or --overwrite to replace it")


@contextlib.contextmanager
def _whole_file(path: Path, partial: Path, overwrite: bool) -> Iterator[IO[bytes]]:
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            partial.replace(path)
        else:
            _name_if_free(partial, path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)  # until its folder is on disk too, a power cut can undo the rename


def _name_if_free(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)  # unlike a rename, this fails if the name was taken meanwhile
    except OSError as error:
        if os.path.lexists(path):
            raise _taken(path) from error
        partial.replace(path)  # some file systems have no links


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    with contextlib.suppress(OSError):  # some network file systems refuse this for a folder
        os.fsync(descriptor)
    os.close(descriptor)


def write_json(path: Path, data: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(data, indent=2, allow_nan=False).encode() + b"\n")
