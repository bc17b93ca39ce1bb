"""Reads a table of observations, checks it, and cuts it into blocks of a policy's inputs."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import tree

from volley.envs import masks, specs
from volley.envs.specs import Nest
from volley.rl.core.variables import Arrays
from volley.rl.data import checks, columns
from volley.rl.data.inputs import Part
from volley.rl.data.schema import Header, read_header
from volley.rl.export.episodes import EpisodeTracker, RowsByEpisode, stack_frames
from volley.rl.export.manifest import SEED, Manifest, by_name
from volley.rl.export.policy import all_legal
from volley.rl.networks.last_action import has_last_action

_BLOCK_BYTES = 2 * 2**20
_MAX_BLOCK_ROWS = 8192


class Block(NamedTuple):
    """As many rows as the policy takes at once."""

    batch: pa.RecordBatch
    inputs: Arrays  # all but the state and the seed
    rows_by_episode: RowsByEpisode  # empty if the policy does not depend on earlier rows
    played: Nest | None  # the rows' own actions, for a policy that sees the last one


class Observations:
    """One file or stream. Its schema is checked at once, and its rows as they are read."""

    def __init__(
        self, part: Part, manifest: Manifest, kept: Sequence[str], episode_column: str | None
    ) -> None:
        self.part, self.kept, self._manifest = part, kept, manifest
        header = read_header(part.schema, part.name)
        for name in [*kept, *filter(None, [episode_column])]:
            columns.require(part.schema, name, part.name)
        observation, state = manifest.spec.observation, manifest.initial_state
        rows = _BLOCK_BYTES // columns.row_bytes(observation)
        self._block_rows = min(max(rows, 1), _MAX_BLOCK_ROWS)
        self._has_screens = manifest.spec.is_frame_stack and _holds_screens(part, observation.shape)
        stored = Header(manifest.spec).stored_observation if self._has_screens else observation
        self._fields = {"observation": stored}
        for path, spec in manifest.inputs.values():
            if path[0] not in ("observation", "state", SEED, "is_first"):
                self._fields[str(path[0])] = spec
        if masks.KEY not in part.schema.names:
            self._fields.pop(masks.KEY, None)
        played = columns.named("action", manifest.spec.action)
        if has_last_action(state) and not played.keys().isdisjoint(part.schema.names):
            self._fields["action"] = manifest.spec.action
        self._column_specs = specs.by_path(self._fields)
        columns.check_schema(part.schema, self._column_specs, part.name)
        self._columns = [*self._column_specs, *kept]
        self._tracker = None
        if self._has_screens or tree.flatten(state) or "is_first" in manifest.inputs:
            self._tracker = EpisodeTracker(
                part,
                episode_column or "episode",
                is_recording=header is not None or self._has_screens,
                episode_bytes=columns.row_bytes([state, observation if self._has_screens else ()]),
            )
            self._columns += self._tracker.columns

    def batches(self) -> Iterator[pa.RecordBatch]:
        """A file is rebatched, so that its own batch sizes cannot change the rounding."""
        batches = self.part.batches(self._columns)
        return batches if self.part.is_stream else _rebatch(batches, self._block_rows)

    def blocks(self, batch: pa.RecordBatch) -> Iterator[Block]:
        for start in range(0, batch.num_rows, self._block_rows):
            yield self._block(batch.slice(start, self._block_rows))

    def _block(self, batch: pa.RecordBatch) -> Block:
        wanted = self._column_specs
        arrays = checks.checked_arrays(batch, wanted, finite=wanted, where=self.part.name)
        fields = tree.unflatten_as(self._fields, list(arrays.values()))
        if masks.KEY in fields:
            where = f"{self.part.name}, column {masks.KEY!r}"
            masks.checked(self._manifest.spec.action, fields[masks.KEY], False, where)
        elif masks.KEY in self._manifest.inputs:
            fields[masks.KEY] = all_legal(self._manifest, batch.num_rows)
        episodes: RowsByEpisode = {}
        if self._tracker:
            episodes, fields["is_first"] = self._tracker.assign(batch)
        if self._has_screens:
            depth = self._manifest.spec.observation.shape[0]
            fields["observation"] = stack_frames(fields["observation"], episodes, depth)
        return Block(batch, by_name(self._manifest.inputs, fields), episodes, fields.get("action"))


def _holds_screens(part: Part, stack_shape: tuple[int, ...]) -> bool:
    """Whether a row holds one screen. Its size decides, because other tools drop the header."""
    shape = columns.infer_spec([part], "observation").shape
    if stack_shape[0] == 1:  # a stack of one has the size of a screen
        return shape == stack_shape[1:]
    return math.prod(shape) == math.prod(stack_shape[1:])


def _rebatch(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    pieces: list[pa.RecordBatch] = []
    room = rows
    for batch in batches:
        while batch.num_rows >= room:
            head = batch.slice(0, room)
            yield pa.concat_batches([*pieces, head]) if pieces else head  # which needs no copy
            batch, pieces, room = batch.slice(room), [], rows
        if batch.num_rows:
            pieces.append(batch)
            room -= batch.num_rows
    if pieces:
        yield pa.concat_batches(pieces)
