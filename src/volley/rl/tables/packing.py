"""Items and windows as bytes. Saved replay buffers hold these, so the layout must not change.

A packed value is its plain arrays, little-endian and in the order of their paths, and then one LZ4
block with its screens: the uint8 arrays of 512 bytes or more.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cramjam
import numpy as np
import tree

from volley.envs import specs
from volley.envs.specs import ArraySpec, Nest

Bytes = bytes | memoryview

_MIN_SCREEN_BYTES = 512
_PLACE, _PRIORITY = np.dtype("<u4"), np.dtype("<f8")


class Packer:
    """Packs many values at a time. They come as columns, in the order of `tree.flatten`."""

    def __init__(self, leaves: dict[str, ArraySpec]) -> None:
        self._specs = list(leaves.values())
        self._sizes = [math.prod(spec.shape) * spec.dtype.itemsize for spec in self._specs]
        order = sorted(range(len(leaves)), key=list(leaves).__getitem__)
        self._screens = [
            column
            for column in order
            if self._specs[column].dtype == np.uint8 and self._sizes[column] >= _MIN_SCREEN_BYTES
        ]
        self._plain = [column for column in order if column not in self._screens]
        self._plain_bytes = sum(self._sizes[column] for column in self._plain)
        self._screen_bytes = sum(self._sizes[column] for column in self._screens)
        self.unpacked_bytes = self._plain_bytes + self._screen_bytes

    def pack(self, columns: Sequence[np.ndarray], count: int) -> list[bytes]:
        size, plain = self._plain_bytes, self._join(columns, self._plain, count).tobytes()
        packed = [plain[index * size : (index + 1) * size] for index in range(count)]
        if not self._screens:
            return packed
        screens, compress = self._join(columns, self._screens, count), cramjam.lz4.compress_block
        return [b"".join(pair) for pair in zip(packed, map(compress, screens), strict=True)]

    def check(self, packed: Sequence[Bytes]) -> None:
        """Raises ValueError for a value whose length is impossible."""
        lengths, size = set(map(len, packed)), self._plain_bytes
        if any(length <= size if self._screens else length != size for length in lengths):
            raise ValueError("a packed value has the wrong length for its signature")

    def unpack(self, packed: Sequence[Bytes]) -> list[np.ndarray]:
        count, size = len(packed), self._plain_bytes
        screens = np.empty((count, self._screen_bytes), np.uint8)
        if self._screens:
            _decompress([each[size:] for each in packed], screens)
            packed = [each[:size] for each in packed]
        plain = np.frombuffer(b"".join(packed), np.uint8).reshape(count, size)
        columns = self._split(plain, self._plain) | self._split(screens, self._screens)
        return [columns[column] for column in range(len(columns))]

    def _join(self, columns: Sequence[np.ndarray], chosen: list[int], count: int) -> np.ndarray:
        parts = [
            np.ascontiguousarray(columns[column])
            .reshape(-1)
            .view(np.uint8)
            .reshape(count, self._sizes[column])
            for column in chosen
        ]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate([np.empty((count, 0), np.uint8), *parts], axis=1)

    def _split(self, joined: np.ndarray, chosen: list[int]) -> dict[int, np.ndarray]:
        columns, start = {}, 0
        for column in chosen:
            spec, stop = self._specs[column], start + self._sizes[column]
            flat = np.ascontiguousarray(joined[:, start:stop]).reshape(-1)
            columns[column], start = flat.view(spec.dtype).reshape(len(joined), *spec.shape), stop
        return columns


def _decompress(blocks: Sequence[Bytes], rows: np.ndarray) -> None:
    try:
        lengths = set(map(cramjam.lz4.decompress_block_into, blocks, rows))
    except cramjam.DecompressionError as error:
        raise ValueError(f"a packed screen is damaged: {error}") from error
    if lengths - {rows.shape[1]}:
        raise ValueError("a packed screen has the wrong size for its signature")


class ItemPacker:
    """An item is one packed value, and then each of its texts, which are of any length."""

    def __init__(self, signature: Nest) -> None:
        self._signature, leaves = signature, specs.by_path(signature)
        self._is_text = [spec.dtype.hasobject for spec in leaves.values()]
        self._arrays = Packer({p: spec for p, spec in leaves.items() if not spec.dtype.hasobject})

    def pack(self, leaves: Sequence[np.ndarray]) -> list[bytes]:
        arrays = [leaf for leaf, is_text in zip(leaves, self._is_text, strict=True) if not is_text]
        texts = [leaf.item() for leaf in itertools.compress(leaves, self._is_text)]
        return [*self._arrays.pack(arrays, 1), *texts]

    def check(self, parts: Sequence[Bytes]) -> None:
        if len(parts) != 1 + sum(self._is_text):
            raise ValueError("a packed item has the wrong number of texts for its signature")
        self._arrays.check(parts[:1])

    def unpack(self, items: Sequence[Sequence[Bytes]]) -> list[Nest]:
        columns, unpacked = self._arrays.unpack([parts[0] for parts in items]), []
        for index, (_, *texts) in enumerate(items):
            arrays = (column[index, ...] for column in columns)
            leaves = [
                np.array(bytes(texts.pop(0)), object) if is_text else next(arrays)
                for is_text in self._is_text
            ]
            unpacked.append(tree.unflatten_as(self._signature, leaves))
        return unpacked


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
        self.rows.check(cells[:, :-1].ravel().tolist())
        self.states.check(cells[:, -1].tolist())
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
