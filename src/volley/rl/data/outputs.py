"""Record batches to a file, whole or not at all, or to standard output."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import IO

import pyarrow as pa
from pyarrow import parquet

from volley.common import files
from volley.common.errors import InputError
from volley.rl.data.inputs import SUFFIXES

Write = Callable[[pa.RecordBatch], None]

_STANDARD_OUTPUT = 1


class Output:
    """A checked place to write to: a path, whose extension gives the format, or "-".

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
        if self.path is None:
            with os.fdopen(self._descriptor, "wb") as pipe:
                yield from _write_arrow(pipe, schema, pa.ipc.new_stream, None)
            return
        suffix = self.path.suffix.lower()
        with files.creating(self.path, self._overwrite) as file:
            if suffix == ".parquet":
                yield from _write_parquet(file, schema)
            else:
                new = pa.ipc.new_stream if suffix == ".arrows" else pa.ipc.new_file
                yield from _write_arrow(file, schema, new, "zstd")


def _write_arrow(
    file: IO[bytes], schema: pa.Schema, new: Callable, compression: str | None
) -> Iterator[Write]:
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    writer = new(file, schema, options=options)

    def write(batch: pa.RecordBatch) -> None:
        writer.write_batch(batch)
        file.flush()

    yield write
    writer.close()  # not after a failure: the end mark tells a reader that the stream is whole


def _write_parquet(file: IO[bytes], schema: pa.Schema) -> Iterator[Write]:
    # A dictionary or the extremes of whole screens would only cost time and space.
    plain = [field.name for field in schema if not pa.types.is_fixed_size_binary(field.type)]
    with parquet.ParquetWriter(
        file,
        schema,
        compression="zstd",
        use_dictionary=plain,
        write_statistics=plain,
        write_page_checksum=True,
    ) as writer:
        yield writer.write_batch
