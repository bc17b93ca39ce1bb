"""A queue or a store of packed items."""

import collections
import threading
from collections.abc import Sequence

from volley.rl.tables.packing import Bytes, ItemPacker
from volley.rl.tables.table_spec import TableSpec


class ItemTable:
    """A full queue that blocks keeps further items in line, while their writers wait."""

    def __init__(self, spec: TableSpec) -> None:
        self.spec, self.packer = spec, ItemPacker(spec.signature)
        self.inserts = 0
        self._items: collections.deque[Sequence[Bytes]] = collections.deque(
            maxlen=None if spec.blocks_when_full else spec.max_items
        )
        self._changed = threading.Condition()

    @property
    def size(self) -> int:
        return min(len(self._items), self.spec.max_items)

    def insert(self, items: Sequence[Sequence[Bytes]]) -> int:
        """Gives the last item's key."""
        with self._changed:
            self._items.extend(items)
            self.inserts += len(items)
            self._changed.notify()
            return self.inserts - 1

    def has_admitted(self, key: int) -> bool:
        with self._changed:
            return key < self.inserts - len(self._items) + self.spec.max_items

    def take(self, most: int, wait_seconds: float) -> list[Sequence[Bytes]]:
        with self._changed:
            self._changed.wait_for(lambda: self._items, wait_seconds)
            return [self._items.popleft() for _ in range(min(most, self.size))]

    def newest(self) -> Sequence[Bytes]:
        """Gives no parts if there is no item."""
        with self._changed:
            return self._items[-1] if self._items else ()
