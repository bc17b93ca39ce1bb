"""Splits data among the clients of federated learning: by file, or by a column such as `actor`."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from volley.common.errors import InputError, unknown
from volley.rl.data import columns
from volley.rl.data.inputs import Location, Part, open_parts

ClientId: TypeAlias = Any  # a file's name, or a column's value


class Clients:
    """Gives each client's rows, and all rows, as a location that any reader takes."""

    def __init__(self, location: Location, by: str = "actor") -> None:
        self.pooled = open_parts(location)
        for part in self.pooled:
            if part.is_stream or (by == "file" and part.path is None):
                raise InputError(f"{part.name} cannot be split by {by}: write it to a file first")
        self._parts = _by_file(self.pooled) if by == "file" else _by_column(self.pooled, by)
        self.ids: list[ClientId] = sorted(self._parts, key=lambda id_: (str(type(id_)), id_))

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[ClientId]:
        return iter(self.ids)

    def __getitem__(self, client: ClientId) -> list[Part]:
        if client not in self._parts:
            raise unknown("client", repr(client), map(repr, self.ids))
        return self._parts[client]


def _by_file(parts: Sequence[Part]) -> dict[ClientId, list[Part]]:
    folder = os.path.commonpath([os.path.dirname(part.name) for part in parts])  # noqa: PTH120
    return {os.path.relpath(part.name, folder): [part] for part in parts}


def _by_column(parts: Sequence[Part], name: str) -> dict[ClientId, list[Part]]:
    found: dict[ClientId, list[Part]] = {}
    for part in parts:
        kind = columns.require(part.schema, name, part.name).type
        if pa.types.is_nested(kind) or pa.types.is_floating(kind):
            raise InputError(f"{part.name}, column {name!r}: {kind} cannot name a client")
        ids = {id_ for batch in part.batches([name]) for id_ in batch[name].unique().to_pylist()}
        if None in ids:
            raise InputError(f"{part.name}, column {name!r}: a null names no client")
        for id_ in ids:
            found.setdefault(id_, []).append(_filtered(part, name, id_))
    return found


def _filtered(whole: Part, column: str, value: ClientId) -> Part:
    """Gives the rows in which the column has this value."""
    scalar = pa.scalar(value, columns.value_type(whole.schema.field(column).type))

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        for batch in whole.batches([*names, column]):
            yield batch.filter(pc.equal(batch[column], scalar))

    return Part(f"{whole.name} (where {column} is {value!r})", whole.schema, read)
