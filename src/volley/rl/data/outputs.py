"""Writes record batches to a file, atomically, or to standard output."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import IO, Any

import pyarrow as pa
from pyarrow import parquet

from volley.common import files
from volley.common.errors import InputError, RunError
from volley.rl.data.inputs import SUFFIXES

Write = Callable[[pa.RecordBatch], None]

BATCH_BYTES = 8 * 2**20  # of a file's batches, before compression
_MAX_PENDING_BATCHES = 2000  # the overhead of each would dwarf a few short rows
_STANDARD_OUTPUT = 1


class Output:
    """A path whose extension gives the format, or "-". It is checked when it is made.

    Make it before any long work, and before standard output is redirected.
    """

    def __init__(self, location: str | os.PathLike[str], overwrite: bool = False) -> None:
        self._overwrite = overwrite
        self.path = None if location == "-" else files.typed_path(os.fspath(location))
        if self.path is None:
            if os.isatty(_STANDARD_OUTPUT):
                raise InputError("'-' writes binary Arrow data: pipe it somewhere, or give a path")
            self._descriptor = os.dup(_STANDARD_OUTPUT)
        elif self.path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{self.path} must end in one of {', '.join(SUFFIXES)}")
        else:
            files.check_output(self.path, overwrite)

    @contextlib.contextmanager
    def writing(self, schema: pa.Schema) -> Iterator[Write]:
        """Gives a function that writes one batch. Standard output gets each batch at once."""
        if self.path:
            with (
                files.creating(self.path, self._overwrite) as file,
                _file_writer(file, self.path.suffix.lower(), schema) as writer,
            ):
                yield from _coalescing(writer.write_batch)
            return
        try:
            with os.fdopen(self._descriptor, "wb") as pipe:
                stream = pa.ipc.new_stream(pipe, schema)

                def write(batch: pa.RecordBatch) -> None:
                    stream.write_batch(batch)
                    pipe.flush()

                yield write
                stream.close()  # not after a failure: the end mark says that the stream is whole
        except BrokenPipeError as error:
            raise RunError("the reader of standard output left before the last row") from error


def _coalescing(write: Write) -> Iterator[Write]:
    """Joins small batches, since a file's writer holds metadata for each in memory to the end."""
    pending, size_bytes = [], 0

    def add(batch: pa.RecordBatch) -> None:
        nonlocal pending, size_bytes
        pending.append(batch)
        size_bytes += batch.get_total_buffer_size()
        if size_bytes >= BATCH_BYTES or len(pending) >= _MAX_PENDING_BATCHES:
            write(pa.concat_batches(pending))
            pending, size_bytes = [], 0

    yield add
    if pending:
        write(pa.concat_batches(pending))


def _file_writer(file: IO[bytes], suffix: str, schema: pa.Schema) -> Any:
    if suffix != ".parquet":
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        new_writer = pa.ipc.new_stream if suffix == ".arrows" else pa.ipc.new_file
        return new_writer(file, schema, options=options)
    # Dictionary encoding or statistics of whole screens would only cost time and space.
    plain = [field.name for field in schema if not pa.types.is_fixed_size_binary(field.type)]
    return parquet.ParquetWriter(
        file,
        schema,
        compression="zstd",
        use_dictionary=plain,
        write_statistics=plain,
        write_page_checksum=True,
    )
