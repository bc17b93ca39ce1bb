"""A replay buffer's windows: a ring of references to packed rows, with their priorities."""

import threading

import numpy as np

from volley.rl.tables.engine import Sample
from volley.rl.tables.native.sum_tree import SumTree
from volley.rl.tables.packing import PackedWindows, WindowPacker, check_priorities
from volley.rl.tables.table_spec import TableSpec


class WindowTable:
    """A window's key is the number of windows before it, and its place that modulo the capacity.

    Rows never change, so they are unpacked and saved outside the lock, even if their windows are
    removed meanwhile.
    """

    def __init__(self, spec: TableSpec, seed: int | None = None) -> None:
        self.spec, self.packer = spec, WindowPacker(spec.signature)
        self.inserts = self.samples = 0
        self._generator = np.random.default_rng(seed)
        self._lock = threading.Lock()
        # The ring grows as it fills, since a run may end long before it is full.
        self._ring = PackedWindows(np.empty((0, self.packer.span + 1), object), np.zeros(0))
        self._tree: SumTree | None = None

    @property
    def keys(self) -> range:
        inserts = self.inserts
        return range(max(inserts - self.spec.max_items, 0), inserts)

    def insert(self, windows: PackedWindows) -> None:
        with self._lock:
            inserts = self.inserts + len(windows.cells)
            kept = windows.select(slice(-self.spec.max_items, None))
            self._grow(min(inserts, self.spec.max_items))
            places = self._places(range(inserts - len(kept.cells), inserts))
            self._ring.cells[places] = kept.cells
            self._set_priorities(places, kept.priorities)
            self.inserts = inserts

    def sample(self, count: int) -> Sample:
        with self._lock:
            held = self.keys
            if self._tree:
                places, probabilities = self._tree.sample(count, self._generator)
            else:
                places = self._generator.integers(len(held), size=count)
                probabilities = np.full(count, 1 / len(held))
            cells = self._ring.cells[places]
            self.samples += count
        keys = held.start + (places - held.start) % self.spec.max_items
        return Sample(keys, probabilities, self.packer.unpack(cells))

    def set_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        check_priorities(priorities)
        keys, last = np.unique(keys[::-1], return_index=True)
        with self._lock:
            is_held = keys >= self.keys.start
            places = keys[is_held] % self.spec.max_items
            self._set_priorities(places, priorities[::-1][last[is_held]])

    def oldest_in(self, keys: range, most: int) -> tuple[range, PackedWindows]:
        """Gives the first of these keys that the table still holds, and their windows."""
        with self._lock:
            keys = range(max(keys.start, self.keys.start), min(keys.stop, self.inserts))[:most]
            return keys, self._ring.select(self._places(keys))

    def priorities(self) -> tuple[range, np.ndarray]:
        """Gives the keys of all windows, and their priorities."""
        with self._lock:
            keys = self.keys
            return keys, np.roll(self._ring.priorities[: len(keys)], -keys.start)

    def _places(self, keys: range) -> np.ndarray:
        return np.arange(keys.start, keys.stop) % self.spec.max_items

    def _set_priorities(self, places: np.ndarray, priorities: np.ndarray) -> None:
        self._ring.priorities[places] = priorities
        if self._tree:
            self._tree.set(places, self._ring.priorities[places] ** self.spec.priority_exponent)

    def _grow(self, size: int) -> None:
        cells, priorities = self._ring
        if size <= len(cells):
            return
        added = min(max(size, 2 * len(cells)), self.spec.max_items) - len(cells)
        self._ring = PackedWindows(
            np.concatenate([cells, np.empty((added, cells.shape[1]), object)]),
            np.pad(priorities, (0, added)),
        )
        if self.spec.sampler == "prioritized":
            self._tree = SumTree(np.pad(priorities**self.spec.priority_exponent, (0, added)))
