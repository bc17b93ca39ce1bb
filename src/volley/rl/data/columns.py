"""Converts between Arrow columns and NumPy arrays of a given spec. A lossy cast is refused.

In each function, `where` names the file or stream, for error messages.
"""

import contextlib
import json
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tree

from volley.common.errors import InputError, unknown
from volley.envs import specs
from volley.envs.specs import ArraySpec, Nest
from volley.rl.data.inputs import Part

TEXT = ArraySpec((), object)  # a string, or bytes of any length

_SHAPE_KEY = b"shape"
# For each kind of dtype, the kinds that may stand for it. Each value is then checked.
_ACCEPTED_KINDS = {"b": "biu", "i": "biu", "u": "biu", "f": "iuf"}
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


class _MismatchError(Exception):
    """Says what a column holds in place of the array that was expected."""


def named(prefix: str, nest: Nest) -> dict[str, Nest]:
    """Gives each leaf under its column's name: `observation`, or `observation/position`."""
    return {f"{prefix}/{path}" if path else prefix: x for path, x in specs.by_path(nest).items()}


def row_bytes(nest: Nest) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in tree.flatten(nest))


def field_of(name: str, spec: ArraySpec) -> pa.Field:
    """Stores an image as bytes, which Parquet reads far faster, and other arrays as lists."""
    if spec.dtype == np.uint8 and len(spec.shape) > 1:
        shape = {_SHAPE_KEY: json.dumps(spec.shape)}
        return pa.field(name, pa.binary(math.prod(spec.shape)), metadata=shape)
    kind = pa.from_numpy_dtype(spec.dtype)
    for size in reversed(spec.shape):
        kind = pa.list_(kind, size)
    return pa.field(name, kind)


def schema_of(column_specs: Mapping[str, ArraySpec]) -> pa.Schema:
    return pa.schema([field_of(name, spec) for name, spec in column_specs.items()])


def to_column(array: np.ndarray) -> pa.Array:
    """Turns [rows, ...] into a column of the type that `field_of` gives."""
    array = np.ascontiguousarray(array)
    kind = field_of("", ArraySpec(array.shape[1:], array.dtype)).type
    if pa.types.is_fixed_size_binary(kind):
        return pa.Array.from_buffers(kind, len(array), [None, pa.py_buffer(array.reshape(-1))])
    column = pa.array(array.reshape(-1))
    for axis in range(array.ndim - 1, 0, -1):
        kind, rows = pa.list_(column.type, array.shape[axis]), math.prod(array.shape[:axis])
        column = pa.Array.from_buffers(kind, rows, [None], children=[column])
    return column


def to_batch(arrays: Mapping[str, np.ndarray], schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([to_column(arrays[name]) for name in schema.names], schema=schema)


def require(schema: pa.Schema, name: str, where: str) -> pa.Field:
    """Gives the column's field, and refuses a schema without exactly one of that name."""
    if name not in schema.names:
        raise InputError(f"{where} lacks a column: {unknown('column', name, schema.names)}")
    if schema.names.count(name) > 1:
        raise InputError(f"{where} has several columns named {name!r}")
    return schema.field(name)


def check_schema(schema: pa.Schema, column_specs: Mapping[str, ArraySpec], where: str) -> None:
    """Refuses missing columns and wrong types before any row is read, by converting no rows."""
    fields = [require(schema, name, where) for name in column_specs]
    empty = pa.record_batch([pa.nulls(0, field.type) for field in fields], pa.schema(fields))
    to_arrays(empty, column_specs, where)


def to_arrays(
    batch: pa.RecordBatch, column_specs: Mapping[str, ArraySpec], where: str
) -> dict[str, np.ndarray]:
    """Gives each column as [rows, *spec.shape]. It may be a read-only view of the batch."""
    arrays = {}
    for name, spec in column_specs.items():
        try:
            arrays[name] = _to_array(require(batch.schema, name, where), batch.column(name), spec)
        except _MismatchError as error:
            wanted = "text" if spec.dtype == TEXT.dtype else spec
            raise InputError(f"{where}, column {name!r}: expected {wanted}, got {error}") from None
    return arrays


def infer_spec(parts: Sequence[Part], name: str) -> ArraySpec:
    """Gives the spec of a column of numbers. Lists of no fixed size are measured in a batch."""
    where = parts[0].name
    field = require(parts[0].schema, name, where)
    try:
        values, shape = _flatten(field, pa.nulls(0, field.type))
        if 0 in shape and (sample := next(filter(None, (p.first_batch() for p in parts)), None)):
            shape = _flatten(require(sample.schema, name, where), sample.column(name))[1]
    except _MismatchError as error:
        raise InputError(f"{where}, column {name!r}: {error} cannot be read as an array") from None
    return ArraySpec(shape, values.dtype)


def value_type(kind: pa.DataType) -> pa.DataType:
    """Gives the type without any dictionary encoding."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(field: pa.Field) -> bool:
    return value_type(field.type) in _TEXT_TYPES


def _to_array(field: pa.Field, column: pa.Array, spec: ArraySpec) -> np.ndarray:
    if column.null_count:
        raise _MismatchError("a null")
    if spec.dtype == TEXT.dtype and is_text(field):
        return column.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    values, shape = _flatten(field, column)
    if values.dtype.kind not in _ACCEPTED_KINDS.get(spec.dtype.kind, ""):
        raise _MismatchError(field.type)
    if _is_bytes(field.type) and spec.dtype != np.uint8:
        raise _MismatchError("bytes")
    is_shape_known = len(column) > 0 or 0 not in shape
    if is_shape_known and not _is_same_shape(shape, spec.shape):
        raise _MismatchError(f"rows of shape {list(shape)}")
    with np.errstate(over="ignore"):
        cast = values.astype(spec.dtype, copy=False)
    if cast is not values:
        is_lost = np.isinf(cast) & ~np.isinf(values) if spec.dtype.kind == "f" else cast != values
        if is_lost.any():
            raise _MismatchError(f"the value {values[is_lost][0]}")
    return cast.reshape(len(column), *spec.shape)


def _is_same_shape(found: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    """Accepts a flat row too, but no other axes, because they may be in another order."""
    size = math.prod(expected)
    return found in (expected, (size,)) or (size in (0, 1) and math.prod(found) == size)


def _flatten(field: pa.Field, column: pa.Array) -> tuple[np.ndarray, tuple[int, ...]]:
    """Gives a flat array of all values, and a row's shape, with 0 where no row shows a size."""
    kind, shape = field.type, []
    if isinstance(kind, pa.FixedShapeTensorType) and not _is_permuted(kind):
        return _flatten(field.with_type(kind.storage_type), column.storage)[0], tuple(kind.shape)
    if pa.types.is_dictionary(kind):
        column = column.dictionary_decode()
    while _is_list(column.type) and not column.null_count:
        fixed_size = getattr(column.type, "list_size", None)
        shape.append(fixed_size or _common_length(pc.list_value_length(column)))
        column = column.flatten()
    if column.null_count:
        raise _MismatchError("a null")
    if _is_bytes(column.type) and not shape:
        return _flatten_bytes(field, column)
    if not _is_number(column.type):
        raise _MismatchError(field.type)
    return column.to_numpy(zero_copy_only=False), tuple(shape)


def _flatten_bytes(field: pa.Field, column: pa.Array) -> tuple[np.ndarray, tuple[int, ...]]:
    shape: tuple[int, ...] = ()
    if pa.types.is_fixed_size_binary(column.type):
        size = column.type.byte_width
        with contextlib.suppress(KeyError, TypeError, ValueError):  # other tools write no shape
            shape = tuple(map(int, json.loads((field.metadata or {})[_SHAPE_KEY])))
    else:
        size = _common_length(pc.binary_length(column))
    data = column.cast(pa.binary(size))
    values = np.frombuffer(data.buffers()[1], np.uint8, len(data) * size, data.offset * size)
    return values, shape if shape and math.prod(shape) == size else (size,)


def _common_length(lengths: pa.Array) -> int:
    extremes = pc.min_max(lengths).as_py()
    if extremes["min"] != extremes["max"]:
        raise _MismatchError(f"rows of {extremes['min']} to {extremes['max']} values")
    return extremes["max"] or 0


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()


def _is_list(kind: pa.DataType) -> bool:
    return type(kind) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType)  # not a MapType


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_fixed_size_binary(kind) or kind in (pa.binary(), pa.large_binary())


def _is_permuted(kind: pa.FixedShapeTensorType) -> bool:
    return bool(kind.permutation) and kind.permutation != sorted(kind.permutation)
