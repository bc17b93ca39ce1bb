"""A file or stream of observations, checked and cut into blocks of a policy's inputs."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tree

from volley.envs.specs import ArraySpec, Nest, check_categories
from volley.rl.core.variables import Arrays
from volley.rl.data import columns
from volley.rl.data.inputs import Part
from volley.rl.data.schema import read_header
from volley.rl.export.episodes import Stretches, Tracker, stack_screens
from volley.rl.export.manifest import Manifest, by_name
from volley.rl.networks.last_action import has_last_action

_BLOCK_BYTES = 2 * 2**20
_MOST_BLOCK_ROWS = 8192


class Block(NamedTuple):
    batch: pa.RecordBatch
    inputs: Arrays  # all but the state and the seed
    stretches: Stretches | None
    played: np.ndarray | None  # the rows' own actions, for a policy that sees the last one


def block_rows(manifest: Manifest) -> int:
    """How many rows the policy answers at once."""
    return min(max(_BLOCK_BYTES // _row_bytes(manifest.spec.observation), 1), _MOST_BLOCK_ROWS)


class Observations:
    """Making one checks the schema. The rows are checked as they are read."""

    def __init__(
        self, part: Part, manifest: Manifest, kept: Sequence[str], episode_column: str | None
    ) -> None:
        self.part, self._manifest = part, manifest
        header = read_header(part.schema, part.name)
        for name in [*kept, *filter(None, [episode_column])]:
            columns.require(part.schema, name, part.name)
        self._has_screens = self._holds_single_screens()
        observation = manifest.spec.observation
        self._fields = {
            "observation": _screen_of(observation) if self._has_screens else observation,
            **{
                str(path[0]): spec
                for path, spec in manifest.inputs.values()
                if path[0] not in ("observation", "state", "seed", "is_first")
            },
        }
        if has_last_action(manifest.initial_state) and "action" in part.schema.names:
            self._fields["action"] = manifest.spec.action
        self._column_specs = {
            name: spec
            for field in self._fields.items()
            for name, spec in columns.named(*field).items()
        }
        columns.check_schema(part.schema, self._column_specs, part.name)
        self._columns = [*self._column_specs, *kept]
        self._tracker = None
        state = manifest.initial_state
        if self._has_screens or tree.flatten(state) or "is_first" in manifest.inputs:
            self._tracker = Tracker(
                part.schema,
                part.name,
                episode_column or "episode",
                is_recording=header is not None or self._has_screens,
                episode_bytes=_row_bytes([state, observation if self._has_screens else ()]),
            )
            self._columns += self._tracker.columns

    def batches(self) -> Iterator[pa.RecordBatch]:
        """A file is cut anew, so that its own chunks cannot change an answer's last bit."""
        batches = self.part.batches(self._columns)
        return batches if self.part.is_stream else _evenly(batches, block_rows(self._manifest))

    def blocks(self, batch: pa.RecordBatch) -> Iterator[Block]:
        rows = block_rows(self._manifest)
        return (self._block(batch.slice(start, rows)) for start in range(0, batch.num_rows, rows))

    def _block(self, batch: pa.RecordBatch) -> Block:
        where = self.part.name
        fields = {name: columns.to_nest(batch, name, s, where) for name, s in self._fields.items()}
        for column, array in zip(
            self._column_specs.items(), tree.flatten(list(fields.values())), strict=True
        ):
            _check_values(array, *column, where)
        stretches = self._tracker.follow(batch) if self._tracker else None
        if stretches:
            fields["is_first"] = stretches.is_first
            if self._has_screens:
                depth = self._manifest.spec.observation.shape[0]
                fields["observation"] = stack_screens(fields["observation"], stretches, depth)
        return Block(batch, by_name(self._manifest.inputs, fields), stretches, fields.get("action"))

    def _holds_single_screens(self) -> bool:
        """As in a recording. The size decides, because other tools drop its header."""
        spec, part = self._manifest.spec, self.part
        if not spec.is_frame_stack:
            return False
        columns.require(part.schema, "observation", part.name)
        field = part.schema.field("observation")
        stored = columns.infer_spec(field, None, part.name)
        if 0 in stored.shape:  # the type does not say
            stored = columns.infer_spec(field, part.first_batch(), part.name)
        if spec.observation.shape[0] == 1:  # a stack of one has the size of a screen
            return stored.shape == spec.observation.shape[1:]
        return math.prod(stored.shape) == math.prod(spec.observation.shape[1:])


def joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    arrays = map(pa.concat_arrays, zip(*(batch.columns for batch in batches), strict=True))
    return pa.record_batch(list(arrays), schema=batches[0].schema)


def _evenly(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    pieces: list[pa.RecordBatch] = []
    room = rows
    for batch in batches:
        while batch.num_rows >= room:
            yield joined([*pieces, batch.slice(0, room)])
            batch, pieces, room = batch.slice(room), [], rows
        if batch.num_rows:
            pieces.append(batch)
            room -= batch.num_rows
    if pieces:
        yield joined(pieces)


def _check_values(array: np.ndarray, name: str, spec: ArraySpec, where: str) -> None:
    columns.check_finite(array, name, where)
    check_categories(spec, array, f"{where}, column {name!r}")


def _screen_of(stack: ArraySpec) -> ArraySpec:
    return ArraySpec(stack.shape[1:], stack.dtype)


def _row_bytes(nest: Nest) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in tree.flatten(nest))
