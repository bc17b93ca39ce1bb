"""Reads record batches from files, folders, standard input, a socket or memory, a few at a time.

It does not use `pyarrow.dataset`, whose scanner holds several times as many batches in memory,
and refuses a file in which even unused columns share a name.
"""

import contextlib
import dataclasses
import itertools
import os
import socket
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

import pyarrow as pa
from pyarrow import parquet

from volley.common import files
from volley.common.errors import InputError

# A path, "-", "host:port", a table, a record batch, an iterator of batches, or a list of these.
Location: TypeAlias = Any

SUFFIXES = (".parquet", ".feather", ".arrow", ".arrows")
_STREAM_MARK = b"\xff" * 4  # starts each message; the last has length 0
_CONNECT_SECONDS = 10
_MAX_BATCH_BYTES = 64 * 2**20  # other tools write Parquet row groups of any size


@dataclasses.dataclass
class Part:
    """One file, stream or table. Any fault in it raises an InputError that gives its name."""

    name: str
    schema: pa.Schema
    read: Callable[[list[str]], Iterable[pa.RecordBatch]]  # gives at least the named columns
    path: Path | None = None
    is_stream: bool = False  # it can be read only once

    def batches(self, columns: Collection[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yields each non-empty batch as it arrives, with those of the columns that exist."""
        names = [name for name in self.schema.names if columns is None or name in columns]
        with _reading(self.name):
            for batch in self.read(names):
                batch.validate(full=True)
                if batch.num_rows:
                    yield batch if batch.schema.names == names else batch.select(names)

    def first_batch(self) -> pa.RecordBatch | None:
        """Peeks at the first batch. A stream gives it again when it is read."""
        return next(self.batches(), None)


class _Stream(Part):
    def __init__(self, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        super().__init__(name, schema, self._read_once, is_stream=True)
        self._batches = (batch for batch in batches if batch.num_rows)
        self._peeked: list[pa.RecordBatch] = []
        self._was_read = False

    def first_batch(self) -> pa.RecordBatch | None:
        with _reading(self.name):
            self._peeked = self._peeked or list(itertools.islice(self._batches, 1))
        return self._peeked[0] if self._peeked else None

    def _read_once(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        if self._was_read:
            raise InputError(f"{self.name} is a stream, which can be read only once")
        self._was_read = True
        return itertools.chain(self._peeked, self._batches)


def open_parts(location: Location) -> list[Part]:
    """Reads only schemas. A folder gives its data files, at any depth, in the order of names."""
    if isinstance(location, Part):
        return [location]
    if isinstance(location, str | os.PathLike):
        return _open_named(os.fspath(location))
    if isinstance(location, pa.Table):
        return [_in_memory(location.schema, location.to_batches())]
    if isinstance(location, pa.RecordBatch):
        location = [location]
    if isinstance(location, list | tuple) and location:
        if all(isinstance(each, pa.RecordBatch) for each in location):
            return [_in_memory(location[0].schema, location)]
        return [part for each in location for part in open_parts(each)]
    if isinstance(location, Iterator | pa.RecordBatchReader):
        rest = iter(location)
        if isinstance(first := next(rest, None), pa.RecordBatch):
            return [_Stream("the record batches", first.schema, itertools.chain([first], rest))]
    raise InputError(
        f"found no data in a {type(location).__name__}. Give a path, '-', 'host:port', "
        "an Arrow table or record batches"
    )


def _in_memory(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Part:
    return Part("the table in memory", schema, lambda _: batches)


def _open_named(text: str) -> list[Part]:
    if text == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("'-' reads an Arrow stream from standard input, but nothing is piped")
        return [_open_stream("standard input", sys.stdin.buffer)]
    path = files.typed_path(text)
    with _reading(str(path)):
        if path.is_dir():
            return [_open_file(each) for each in _data_files(path)]
        if path.is_file():
            return [_open_file(path)]
        if path.exists():  # a named pipe
            return [_open_stream(str(path), path.open("rb"))]
    if address := files.typed_address(text):
        try:
            peer = socket.create_connection(address, _CONNECT_SECONDS)
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot connect to {text}: {error}") from error
        with peer:  # the file keeps the connection open
            peer.settimeout(None)
            return [_open_stream(text, peer.makefile("rb"))]
    raise InputError(f"{path} does not exist")


def _data_files(folder: Path) -> list[Path]:
    found = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not path.is_dir()
        and not any(name.startswith(".") for name in path.relative_to(folder).parts)
    )
    if not found:
        raise InputError(f"{folder} holds no file that ends in {', '.join(SUFFIXES)}")
    return found


def _open_file(path: Path) -> Part:
    """The first four bytes tell the format."""
    name = str(path)
    with _reading(name), path.open("rb") as file:
        magic = file.peek(4)[:4]
        if magic == b"PAR1":
            schema = parquet.ParquetFile(file).schema_arrow
            return Part(name, schema, partial(_read_parquet, name), path)
        if magic == b"ARRO":
            schema = pa.ipc.open_file(file).schema
            return Part(name, schema, partial(_read_feather, name, schema), path)
        if magic == _STREAM_MARK:
            schema = _open_stream(name, file).schema
            file.seek(-8, os.SEEK_END)
            if file.read() != _STREAM_MARK + bytes(4):
                raise InputError(f"{path} is cut short: it lacks its end-of-stream mark")
            return Part(name, schema, partial(_read_stream_file, path), path)
    raise InputError(f"{path} is {'neither Arrow nor Parquet' if magic else 'empty'}")


def _read_parquet(path: str, names: list[str]) -> Iterator[pa.RecordBatch]:
    with parquet.ParquetFile(
        path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
    ) as file:
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            values = sum(group.column(i).num_values for i in range(group.num_columns))
            pieces = 1 + (group.total_byte_size + 8 * values) // _MAX_BATCH_BYTES
            rows = max(-(-group.num_rows // pieces), 1)
            yield from file.iter_batches(rows, [index], names, use_threads=False)


def _read_feather(path: str, schema: pa.Schema, names: list[str]) -> Iterator[pa.RecordBatch]:
    wanted = [index for index, name in enumerate(schema.names) if name in names]
    options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
    # With a memory map, all that has been read would count towards the process's memory.
    with pa.OSFile(path) as file:
        reader = pa.ipc.open_file(file, options=options)
        yield from map(reader.get_batch, range(reader.num_record_batches))


def _read_stream_file(path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
    with path.open("rb") as file:
        yield from pa.ipc.open_stream(_StrictFile(str(path), file))


def _open_stream(name: str, file: IO[bytes]) -> Part:
    with _reading(name):
        reader = pa.ipc.open_stream(_StrictFile(name, file))
    return _Stream(name, reader.schema, reader)


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None):
            raise InputError(f"cannot read {name}: {error}") from error
        raise InputError(f"{name} is cut short or damaged: {error}") from error


class _StrictFile:
    """Raises if a stream stops between two batches, which Arrow would take for its end."""

    closed = False

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self._name = name
        self._file = file
        self._has_begun = False

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        if not self._has_begun and data != _STREAM_MARK:
            cause = "is no Arrow IPC stream. Give Parquet and Feather by their paths"
            raise InputError(f"{self._name} {cause if data else 'is empty'}")
        self._has_begun = True
        if len(data) < size:
            raise InputError(f"{self._name} is cut short: it stops before its end-of-stream mark")
        return data
