"""Arrow and Parquet data as a `tf.data.Dataset` that streams."""

import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
import tensorflow as tf
import tree

from volley.common.errors import InputError, unknown
from volley.envs.specs import ArraySpec, Nest
from volley.rl.data import columns as arrow
from volley.rl.data.inputs import Location, Part, open_parts
from volley.rl.data.schema import read_header

BatchMode = Literal["keep_remainder", "drop_remainder", "auto"]


def dataset(
    location: Location,
    columns: Sequence[str] | None = None,
    batch_size: int | None = None,
    batch_mode: BatchMode = "keep_remainder",
) -> tf.data.Dataset:
    """Gives rows, or batches of them, as dicts by column. The first file sets the types."""
    parts = open_parts(location)
    if isinstance(columns, str):
        columns = [columns]
    names = list(parts[0].schema.names if columns is None else columns)
    if not names:
        raise InputError(f"no column of {parts[0].name} is selected")
    column_specs = {name: _column_spec(parts, name) for name in names}
    for part in parts:
        read_header(part.schema, part.name)  # refuses a newer format
        arrow.check_schema(part.schema, column_specs, part.name)

    def batches() -> Iterator[dict[str, np.ndarray]]:
        for part in parts:
            for batch in part.batches(names):
                yield arrow.to_arrays(batch, column_specs, part.name)

    return from_batches(batches, column_specs, batch_size, batch_mode)


def from_batches(
    batches: Callable[[], Iterator[Nest]],
    row_specs: Nest,
    batch_size: int | None,
    batch_mode: BatchMode,
) -> tf.data.Dataset:
    """Rebatches nests of [rows, ...] arrays. Without a size, it gives single rows."""
    if batch_mode not in typing.get_args(BatchMode):
        raise unknown("batch_mode", str(batch_mode), typing.get_args(BatchMode))
    if batch_size is not None and batch_mode == "auto":
        raise InputError("batch_mode 'auto' keeps the data's own batches, and takes no batch_size")
    if batch_size is not None and not (isinstance(batch_size, int | np.integer) and batch_size > 0):
        raise InputError(f"batch_size must be a whole number from 1, not {batch_size!r}")
    signature = tree.map_structure(lambda s: tf.TensorSpec([None, *s.shape], s.dtype), row_specs)
    stored = tf.data.Dataset.from_generator(batches, output_signature=signature)
    if batch_mode == "auto":
        return stored
    if batch_size is None:
        return stored.unbatch()
    return stored.rebatch(batch_size, drop_remainder=batch_mode == "drop_remainder")


def _column_spec(parts: Sequence[Part], name: str) -> ArraySpec:
    """Prefers the header to the schema, whose types another tool may have widened or flattened."""
    first = parts[0]
    field = arrow.require(first.schema, name, first.name)
    header = read_header(first.schema, first.name)
    if header and name in header.column_specs:
        return header.column_specs[name]
    return arrow.TEXT if arrow.is_text(field) else arrow.infer_spec(parts, name)
