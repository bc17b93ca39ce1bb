"""Fetches the next item in a thread while the current one is in use."""

import concurrent.futures
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")

_HEARTBEAT_SECONDS = 0.2


class Prefetcher(Generic[Item]):
    def __init__(self, fetch: Callable[[], Item]) -> None:
        self._fetch = fetch
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "prefetcher")
        self._next = self._thread.submit(fetch)

    def is_ready(self, timeout_seconds: float = _HEARTBEAT_SECONDS) -> bool:
        return bool(concurrent.futures.wait([self._next], timeout_seconds).done)

    def take(self) -> Item:
        item = self._next.result()
        self._next = self._thread.submit(self._fetch)
        return item

    def close(self, wait: bool = True) -> None:
        self._thread.shutdown(wait)
