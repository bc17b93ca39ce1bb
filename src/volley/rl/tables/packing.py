"""Items and windows as bytes. Saved replay buffers hold these, so the layout must not change.

A packed value is its screens, which are the uint8 arrays of 512 bytes or more, and then its other
arrays. Each group is in the order of the paths, and little-endian. A value that has screens is
compressed as one LZ4 block, with no size in front.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cramjam
import numpy as np
import tree

from volley.envs import specs
from volley.envs.specs import ArraySpec, Nest

Bytes = bytes | memoryview

_MIN_SCREEN_BYTES = 512
_PLACE, _PRIORITY = np.dtype("<u4"), np.dtype("<f8")

# An LZ4 block ends where the offset of a 4-byte match would follow. With an offset between them,
# many blocks are one, whose values lie 4 bytes apart. A call for each would take twice as long.
_MATCH_OFFSET, _MATCH_BYTES = b"\1\0", 4
_MAX_BLOCK_BYTES = 2**30


class Packer:
    """Packs many values at a time. They come as columns, in the order of `tree.flatten`."""

    def __init__(self, leaves: dict[str, ArraySpec]) -> None:
        self._specs, paths = list(leaves.values()), list(leaves)
        sizes = [math.prod(spec.shape) * spec.dtype.itemsize for spec in self._specs]
        self._is_screen = [
            spec.dtype == np.uint8 and size >= _MIN_SCREEN_BYTES
            for spec, size in zip(self._specs, sizes, strict=True)
        ]
        order = sorted(range(len(paths)), key=lambda i: (not self._is_screen[i], paths[i]))
        ends = dict(zip(order, itertools.accumulate(sizes[i] for i in order), strict=True))
        self._places = [slice(ends[i] - size, ends[i]) for i, size in enumerate(sizes)]
        self._is_compressed = any(self._is_screen)
        self.unpacked_bytes = sum(sizes)

    def pack(self, columns: Sequence[np.ndarray], count: int) -> list[bytes]:
        rows = np.empty((count, self.unpacked_bytes), np.uint8)
        for column, spec, place in zip(columns, self._specs, self._places, strict=True):
            part = rows[:, place].view(spec.dtype)
            part[:] = column.reshape(part.shape)
        if self._is_compressed:
            return [bytes(cramjam.lz4.compress_block(row, store_size=False)) for row in rows]
        return [row.tobytes() for row in rows]

    def check(self, packed: Iterable[Bytes]) -> None:
        """Raises ValueError for a value whose length is impossible."""
        lengths = set(map(len, packed))
        if 0 in lengths if self._is_compressed else lengths - {self.unpacked_bytes}:
            raise ValueError("a packed value has the wrong length for its signature")

    def unpack(self, packed: Sequence[Bytes]) -> list[np.ndarray]:
        """Screens stay where they were decompressed, so their columns are not contiguous."""
        count, size = len(packed), self.unpacked_bytes
        if self._is_compressed:
            rows = _decompress(packed, size)
        else:
            joined = packed[0] if count == 1 else b"".join(packed)
            rows = np.frombuffer(joined, np.uint8).reshape(count, size)
        columns = []
        for spec, place, is_screen in zip(self._specs, self._places, self._is_screen, strict=True):
            column = rows[:, place].view(spec.dtype)
            column = column if is_screen else np.require(column, requirements=["C", "ALIGNED"])
            columns.append(column.reshape(count, *spec.shape))
        return columns


def _decompress(blocks: Sequence[Bytes], size_bytes: int) -> np.ndarray:
    rows = np.empty((len(blocks), size_bytes + _MATCH_BYTES), np.uint8)
    step = max(_MAX_BLOCK_BYTES // rows.shape[1], 1)
    for start in range(0, len(blocks), step):
        block = _MATCH_OFFSET.join(blocks[start : start + step])
        output = rows[start : start + step].reshape(-1)[:-_MATCH_BYTES]
        try:
            written_bytes = cramjam.lz4.decompress_block_into(block, output.data, len(output))
        except cramjam.DecompressionError as error:
            raise ValueError(f"a packed screen is damaged: {error}") from error
        if written_bytes != len(output):
            raise ValueError("a packed screen has the wrong size for its signature")
    return rows


class ItemPacker:
    """An item's parts are one packed value, and then each of its texts, which are of any length."""

    def __init__(self, signature: Nest) -> None:
        self._signature, leaves = signature, specs.by_path(signature)
        self._is_text = [spec.dtype.hasobject for spec in leaves.values()]
        self._arrays = Packer({p: spec for p, spec in leaves.items() if not spec.dtype.hasobject})

    def pack(self, columns: Sequence[np.ndarray]) -> list[Sequence[bytes]]:
        """Takes the [N, ...] leaves of N items."""
        arrays = [leaf for leaf, is_text in zip(columns, self._is_text, strict=True) if not is_text]
        texts = itertools.compress(columns, self._is_text)
        return list(zip(self._arrays.pack(arrays, len(columns[0])), *texts, strict=True))

    def from_parts(self, parts: Sequence[Bytes]) -> list[Sequence[Bytes]]:
        """Cuts the parts of consecutive items apart, or raises ValueError."""
        step = 1 + sum(self._is_text)
        if not parts or len(parts) % step:
            raise ValueError("a packed item has the wrong number of texts for its signature")
        self._arrays.check(parts[::step])
        return [parts[start : start + step] for start in range(0, len(parts), step)]

    def unpack(self, items: Sequence[Sequence[Bytes]]) -> Nest:
        """Gives one nest of [N, ...] leaves."""
        values, *texts = zip(*items, strict=True)
        arrays = iter(self._arrays.unpack(values))
        columns = [
            as_objects(list(map(bytes, texts.pop(0)))) if is_text else next(arrays)
            for is_text in self._is_text
        ]
        return tree.unflatten_as(self._signature, columns)


class PackedWindows(NamedTuple):
    """Windows that overlap refer to the same `bytes` objects, so a row is held only once."""

    cells: np.ndarray  # [W, rows + 1] objects: each window's packed rows, and its packed state
    priorities: np.ndarray

    def select(self, which: Any) -> "PackedWindows":
        return PackedWindows(self.cells[which], self.priorities[which])

    def to_parts(self) -> list[bytes]:
        """Gives the distinct cells, their lengths, every cell's place there, and the priorities."""
        cells = self.cells.ravel().tolist()
        places = dict(zip(dict.fromkeys(cells), itertools.count()))
        return [
            b"".join(places),
            np.fromiter(map(len, places), _PLACE).tobytes(),
            np.fromiter(map(places.__getitem__, cells), _PLACE).tobytes(),
            self.priorities.astype(_PRIORITY).tobytes(),
        ]


class WindowPacker:
    def __init__(self, signature: Nest) -> None:
        self._signature = signature
        self.rows = Packer(specs.by_path(row_spec(signature)))
        self.states = Packer(specs.by_path(signature.state))
        self.spans = [spec.shape[0] for spec in tree.flatten(signature.steps)]
        self.span = max(self.spans)

    def pack(self, windows: Nest, priorities: np.ndarray) -> PackedWindows:
        """Packs whole [W, ...] windows. Rows that a field does not reach back to hold zeros."""
        count, columns = len(priorities), []
        for leaf, span in zip(tree.flatten(windows.steps), self.spans, strict=True):
            columns.append(
                np.pad(leaf, [(0, 0), (self.span - span, 0)] + [(0, 0)] * (leaf.ndim - 2))
            )
        rows = self.rows.pack(columns, count * self.span)
        shared: dict[bytes, bytes] = {}
        cells = as_objects([shared.setdefault(row, row) for row in rows]).reshape(count, self.span)
        states = as_objects(self.states.pack(tree.flatten(windows.state), count))
        return PackedWindows(np.column_stack([cells, states]), priorities)

    def unpack(self, cells: np.ndarray) -> Nest:
        columns = self.rows.unpack(cells[:, :-1].ravel().tolist())
        steps = [
            column.reshape(len(cells), self.span, *column.shape[1:])[:, -span:]
            for column, span in zip(columns, self.spans, strict=True)
        ]
        return self._signature._replace(
            steps=tree.unflatten_as(self._signature.steps, steps),
            state=tree.unflatten_as(
                self._signature.state, self.states.unpack(cells[:, -1].tolist())
            ),
        )

    def from_parts(self, parts: Sequence[Bytes], earlier: dict[bytes, bytes]) -> PackedWindows:
        """Inverts `to_parts`, or raises ValueError.

        Args:
            earlier: the cells of the windows just before, which these share. It is updated.
        """
        joined, lengths, packed_places, packed_priorities = parts
        content, ends = bytes(joined), np.frombuffer(lengths, _PLACE).cumsum().tolist()
        priorities = np.frombuffer(packed_priorities, _PRIORITY)
        places = np.frombuffer(packed_places, _PLACE).reshape(len(priorities), self.span + 1)
        if [0, *ends][-1] != len(content) or (places >= len(ends)).any():
            raise ValueError("the windows refer to rows that are not there")
        check_priorities(priorities)
        distinct = [content[start:end] for start, end in itertools.pairwise([0, *ends])]
        distinct = list(map(earlier.get, distinct, distinct))
        cells = as_objects(distinct)[places]
        self.rows.check(cells[:, :-1].flat)
        self.states.check(cells[:, -1].flat)
        earlier.clear()
        earlier.update(zip(distinct, distinct, strict=True))
        return PackedWindows(cells, priorities)


def row_spec(signature: Nest) -> Nest:
    """Gives the spec of one row of a table's windows."""
    return tree.map_structure(lambda spec: ArraySpec(spec.shape[1:], spec.dtype), signature.steps)


def as_objects(packed: Sequence[bytes]) -> np.ndarray:
    return np.fromiter(packed, object, len(packed))


def check_priorities(priorities: np.ndarray) -> None:
    is_valid = (priorities > 0) & np.isfinite(priorities)
    if not is_valid.all():
        raise ValueError(f"a priority must be finite and positive, got {priorities[~is_valid][0]}")
