"""Reads the results of updates back from a device, while the learner goes on."""

import collections
import concurrent.futures
from collections.abc import Callable

from volley.rl.learning.trainers import ReadBack, Updates

CountUpdate = Callable[[dict[str, float]], None]

_MAX_PENDING = 16  # each holds its batch, and delays its priorities


class Results:
    """Metrics are counted in order, and in the thread that trains."""

    def __init__(self, in_background: bool) -> None:
        self._thread = (
            concurrent.futures.ThreadPoolExecutor(1, "results") if in_background else None
        )
        self._pending: collections.deque[tuple[concurrent.futures.Future[Updates], CountUpdate]]
        self._pending = collections.deque()

    def add(self, read_back: ReadBack, count_update: CountUpdate) -> None:
        if self._thread:
            self._pending.append((self._thread.submit(read_back), count_update))
            self.count()
        else:
            for metrics in read_back():
                count_update(metrics)

    def count(self, most_pending: int = _MAX_PENDING) -> None:
        """Counts those that have come, and waits until no more than so many are left."""
        while self._pending and (len(self._pending) > most_pending or self._pending[0][0].done()):
            future, count_update = self._pending.popleft()
            for metrics in future.result():
                count_update(metrics)

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
