"""Arrow columns as NumPy arrays and back, by spec. Only differences that lose nothing pass."""

import json
import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tree

from volley.common.errors import InputError, unknown
from volley.envs import specs
from volley.envs.specs import ArraySpec, Nest

TEXT = ArraySpec((), object)  # a string, or bytes of any length

_SHAPE_KEY = b"shape"
# For each kind of dtype, the kinds that may stand for it. Each value is then checked.
_ACCEPTED_KINDS = {"b": "biu", "i": "biu", "u": "biu", "f": "iuf"}
# Arrow's own way back, `to_pandas_dtype`, needs pandas.
_DTYPES = {pa.from_numpy_dtype(dtype): dtype for dtype in map(np.dtype, "?bhilBHILefd")}


def named(prefix: str, nest: Nest) -> dict[str, Nest]:
    """Gives each leaf under its column's name: `observation`, or `observation/position`."""
    return {f"{prefix}/{path}" if path else prefix: x for path, x in specs.by_path(nest).items()}


def field_of(name: str, spec: ArraySpec) -> pa.Field:
    """An image is its bytes, which Parquet reads far faster. Other arrays are nested lists."""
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


def require(schema: pa.Schema, name: str, where: str) -> None:
    """Refuses a schema without exactly one such column. `where` names the file."""
    if name not in schema.names:
        raise InputError(f"{where} lacks a column: {unknown('column', name, schema.names)}")
    if schema.names.count(name) > 1:
        raise InputError(f"{where} has several columns named {name!r}")


def check_schema(schema: pa.Schema, column_specs: Mapping[str, ArraySpec], where: str) -> None:
    """Refuses missing columns, and types that cannot fit, before any row is read."""
    for name, spec in column_specs.items():
        require(schema, name, where)
        _check_type(schema.field(name), spec, where)


def to_nest(batch: pa.RecordBatch, prefix: str, nest_specs: Nest, where: str) -> Nest:
    """Reads the columns that `named` gives for a nest of specs."""
    leaves = [to_array(batch, *column, where) for column in named(prefix, nest_specs).items()]
    return tree.unflatten_as(nest_specs, leaves)


def to_array(batch: pa.RecordBatch, name: str, spec: ArraySpec, where: str) -> np.ndarray:
    """Gives a column as [rows, *spec.shape]. It may share the batch's memory, and be read-only."""
    check_schema(batch.schema, {name: spec}, where)
    if spec.dtype == TEXT.dtype:
        if batch.column(name).null_count:
            raise _misfit(where, name, spec, "a null")
        return batch.column(name).cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    try:
        values, shape = _flatten(batch.column(name))
    except _UnevenError as error:
        raise _misfit(where, name, spec, str(error)) from None
    if batch.num_rows and not _is_same_shape(shape, spec.shape):
        raise _misfit(where, name, spec, f"rows of shape {list(shape)}")
    with np.errstate(over="ignore"):
        cast = values.astype(spec.dtype, copy=False)
    if cast is not values:
        is_lost = np.isinf(cast) & ~np.isinf(values) if spec.dtype.kind == "f" else cast != values
        if is_lost.any():
            raise _misfit(where, name, spec, f"the value {values[is_lost][0]}")
    return cast.reshape(batch.num_rows, *spec.shape)


def check_finite(array: np.ndarray, name: str, where: str) -> None:
    if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
        raise InputError(f"{where}, column {name!r}: {array[~is_finite][0]} is not a finite number")


def is_text(field: pa.Field) -> bool:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.binary(),
        pa.large_binary(),
    )


def has_fixed_shape(field: pa.Field) -> bool:
    return None not in _layout(field)[1]


def infer_spec(field: pa.Field, sample: pa.RecordBatch | None, where: str) -> ArraySpec:
    """Gives the spec of a column of numbers. A list of no fixed size is measured in `sample`."""
    dtype, shape = _layout(field)
    if dtype is None:
        raise InputError(f"{where}, column {field.name!r}: {field.type} makes no array of numbers")
    if None not in shape:
        return ArraySpec(tuple(size or 0 for size in shape), dtype)
    try:
        measured = _flatten(sample.column(field.name))[1] if sample else (0,) * len(shape)
    except _UnevenError as error:
        raise InputError(f"{where}, column {field.name!r} has {error}") from None
    return ArraySpec(measured, dtype)


class _UnevenError(Exception):
    """A column's rows make no array."""


def _misfit(where: str, name: str, spec: ArraySpec, came: str) -> InputError:
    expected = "text" if spec.dtype == TEXT.dtype else spec
    return InputError(f"{where}, column {name!r}: expected {expected}, got {came}")


def _check_type(field: pa.Field, spec: ArraySpec, where: str) -> None:
    if spec.dtype == TEXT.dtype and is_text(field):
        return
    dtype, shape = _layout(field)
    if dtype is None or dtype.kind not in _ACCEPTED_KINDS.get(spec.dtype.kind, ""):
        raise _misfit(where, field.name, spec, str(field.type))
    if _is_bytes(field.type) and spec.dtype != np.uint8:
        raise _misfit(where, field.name, spec, "bytes")
    if None not in shape and not _is_same_shape(shape, spec.shape):
        raise _misfit(where, field.name, spec, f"{dtype}{list(shape)}")


def _is_same_shape(came: tuple, expected: tuple[int, ...]) -> bool:
    """A flat row will do too. Other axes will not, because they may be in another order."""
    size = math.prod(expected)
    return came in (expected, (size,)) or (size in (0, 1) and math.prod(came) == size)


def _layout(field: pa.Field) -> tuple[np.dtype | None, tuple[int | None, ...]]:
    """Gives the dtype, if there is one, and the shape, with None where the type does not say."""
    kind, shape = field.type, list[int | None]()
    if isinstance(kind, pa.FixedShapeTensorType) and not _is_permuted(kind):
        kind, shape = kind.value_type, list(kind.shape)
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    while _is_list(kind):
        shape.append(getattr(kind, "list_size", None))
        kind = kind.value_type
    if _is_bytes(kind) and not shape:
        return np.dtype(np.uint8), _shape_of_bytes(field)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()
    return _DTYPES[kind] if is_number else None, tuple(shape)


def _shape_of_bytes(field: pa.Field) -> tuple[int | None, ...]:
    if not pa.types.is_fixed_size_binary(field.type):
        return (None,)
    try:
        shape = tuple(map(int, json.loads((field.metadata or {})[_SHAPE_KEY])))
    except (KeyError, TypeError, ValueError):
        shape = ()
    return (
        shape if shape and math.prod(shape) == field.type.byte_width else (field.type.byte_width,)
    )


def _flatten(column: pa.Array) -> tuple[np.ndarray, tuple[int, ...]]:
    """Gives all the values in one line, and the shape of a row."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        return _flatten(column.storage)[0], tuple(column.type.shape)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.null_count:
        raise _UnevenError("a null")
    if _is_list(column.type):
        size = _common_length(pc.list_value_length(column))
        values, shape = _flatten(column.flatten())
        return values, (size, *shape)
    if _is_bytes(column.type):
        size = _common_length(pc.binary_length(column))
        if not size:
            return np.zeros(0, np.uint8), (0,)
        column = column.cast(pa.binary(size))
        values = np.frombuffer(column.buffers()[1], np.uint8)
        return values[column.offset * size :][: len(column) * size], (size,)
    return column.to_numpy(zero_copy_only=False), ()


def _common_length(lengths: pa.Array) -> int:
    extremes = pc.min_max(lengths).as_py()
    if extremes["min"] != extremes["max"]:
        raise _UnevenError(f"rows of {extremes['min']} to {extremes['max']} values")
    return extremes["max"] or 0


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_fixed_size_binary(kind) or kind in (pa.binary(), pa.large_binary())


def _is_permuted(kind: pa.FixedShapeTensorType) -> bool:
    return bool(kind.permutation) and kind.permutation != sorted(kind.permutation)
