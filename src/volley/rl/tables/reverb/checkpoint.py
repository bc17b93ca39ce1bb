"""Reads a table from a Reverb checkpoint, without Reverb.

A checkpoint is three files of protocol buffers. A chunk holds some rows of one column, compressed
with Snappy, and an item lists for each column the slices of chunks that make it up.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cramjam
import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from volley.envs.specs import ArraySpec, check_paths

# The fields that are read, as "type name number", from Reverb's schema.proto and checkpoint.proto
# and TensorFlow's tensor.proto and struct.proto. A star marks a repeated field.
_MESSAGES = {
    "Table": ["string name 1", "Limiter limiter 3", "Value signature 9"],
    "Limiter": ["int64 inserts 7", "int64 deletes 8"],
    "Value": ["Spec spec 33", "Dict dict 53"],
    "Dict": ["*Entry entries 1"],
    "Entry": ["string key 1", "Value value 2"],
    "Spec": ["Shape shape 2", "int32 dtype 3"],
    "Shape": ["*Axis axes 2"],
    "Axis": ["int64 size 1"],
    "Item": ["string table 2", "double priority 5", "Trajectory trajectory 8"],
    "Trajectory": ["*Column columns 1"],
    "Column": ["*Slice slices 1", "bool is_squeezed 2"],
    "Slice": ["uint64 chunk_key 1", "int32 offset 2", "int32 length 3", "int32 index 4"],
    "Chunk": ["uint64 key 1", "bool is_delta_encoded 4", "Data data 5"],
    "Data": ["*Tensor tensors 1"],
    "Tensor": ["int32 dtype 1", "Shape shape 2", "bytes content 4"],
}


def read_items(
    folder: Path, table: str, signature: Mapping[str, ArraySpec], batch_items: int = 1024
) -> Iterator[tuple[dict[str, np.ndarray], np.ndarray]]:
    """Yields a table's items in batches, oldest first. The chunks stay in memory, compressed.

    Args:
        table: the full name, such as "replay@RUNID".
        signature: the spec of each column, by its path.

    Yields:
        Each column by its path as [items, *spec.shape], and the [items] float64 priorities,
        before the exponent.

    Raises:
        ValueError: the files are damaged, lack the table or have another signature. Damage may
            show only after some batches.
    """
    if batch_items < 1:
        raise ValueError(f"batch_items must be at least 1, got {batch_items}")
    try:
        if not (folder / "DONE").exists():
            raise ValueError("it has no file DONE, so it was never finished")
        missing = _check_table(folder, table, signature)
        parse_chunk, parse_item = _parser("Chunk"), _parser("Item")
        chunks = {parse_chunk(record).key: record for record in _records(folder, "chunks")}
        # Reverb writes a table's items in the order of their insertion.
        items = (item for item in map(parse_item, _records(folder, "items")) if item.table == table)
        while batch := list(itertools.islice(items, batch_items)):
            by_column = zip(*(item.trajectory.columns[:] for item in batch), strict=True)
            columns = {
                path: _gather(cells, chunks, signature[path])
                for path, cells in zip(sorted(signature), by_column, strict=True)
            }
            missing -= len(batch)
            yield (
                {path: columns[path] for path in signature},
                np.array([item.priority for item in batch], np.float64),
            )
        if missing:  # a file that was cut short can end without an error
            raise ValueError(f"items.tfrecord is off by {missing} from the table's count of items")
    except (ValueError, TypeError, message.DecodeError, cramjam.DecompressionError) as error:
        raise ValueError(f"cannot read the Reverb checkpoint {folder}: {error}") from error


def _check_table(folder: Path, name: str, signature: Mapping[str, ArraySpec]) -> int:
    """Gives the number of items that the table held."""
    tables = {table.name: table for table in map(_parser("Table"), _records(folder, "tables"))}
    if name not in tables:
        raise ValueError(f"expected the table {name}, found {', '.join(sorted(tables)) or 'none'}")
    table = tables[name]
    stored = {entry.key: _spec(entry.value.spec) for entry in table.signature.dict.entries}
    check_paths(signature, stored, f"the table {name} has another signature")
    return table.limiter.inserts - table.limiter.deletes


def _gather(columns: Sequence[Any], chunks: Mapping[int, bytes], spec: ArraySpec) -> np.ndarray:
    """Builds one column of a batch. A squeezed one is a single row, without a time axis."""
    parse, dtype = _parser("Chunk"), tf.as_dtype(spec.dtype).as_datatype_enum
    is_squeezed = columns[0].is_squeezed
    length, *row_shape = (1, *spec.shape) if is_squeezed else spec.shape

    @functools.cache  # for this batch alone, which bounds it
    def rows_of(key: int, index: int) -> np.ndarray:
        if key not in chunks:
            raise ValueError(f"chunks.tfrecord lacks the chunk {key}")
        chunk = parse(chunks[key])
        if chunk.is_delta_encoded:
            raise ValueError(f"the chunk {key} is delta-encoded, which Volley never wrote")
        tensors = chunk.data.tensors
        if not 0 <= index < len(tensors) or (tensor := tensors[index]).dtype != dtype:
            raise ValueError(f"the chunk {key} does not hold rows of {spec}")
        content = bytes(cramjam.snappy.decompress_raw(tensor.content))
        return np.frombuffer(content, spec.dtype).reshape(tensor.shape.axes[0].size, *row_shape)

    parts = []
    for column in columns:
        count = 0
        for cut in column.slices[:]:  # a list is much faster to iterate over
            start = cut.offset
            parts.append(rows := rows_of(cut.chunk_key, cut.index)[start : start + cut.length])
            count += len(rows)
        if count != length:
            raise ValueError(f"an item has {count} rows in a column of {spec}")
    return np.concatenate(parts).reshape(len(columns), *spec.shape)


def _spec(stored: Any) -> ArraySpec:
    shape = tuple(axis.size for axis in stored.shape.axes)
    return ArraySpec(shape, tf.as_dtype(stored.dtype).as_numpy_dtype)


def _records(folder: Path, name: str) -> Iterator[bytes]:
    path = folder / f"{name}.tfrecord"
    try:
        for records in tf.data.TFRecordDataset(str(path), "ZLIB").batch(256):
            yield from records.numpy()
    except tf.errors.OpError as error:
        raise ValueError(f"{path.name}: {error.message}") from error


@functools.cache
def _parser(name: str) -> Any:
    """Gives the function that parses a message. Its own pool keeps it apart from Reverb's."""
    file = descriptor_pb2.FileDescriptorProto(name="checkpoint.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        described = file.message_type.add(name=message_name)
        for kind, field_name, number in map(str.split, fields):
            field = described.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if kind[0] == "*" else field.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name)).FromString
