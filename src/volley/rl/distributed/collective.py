"""How a run's learners synchronize between updates, and stop at the same point."""

import concurrent.futures
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tree

from volley.envs.specs import Nest
from volley.rl.core.monitor import Monitor, Stopped

_GROUP_KEY = 2**30  # far from the keys that strategies count up
_HEARTBEAT_SECONDS = 0.2
_STOP_SECONDS = 2.0  # a learner that is asked to stop waits no longer for the others


class Collective:
    """All learners must make the same calls in the same order, with arrays of the same shapes.

    A learner sends heartbeats while it waits here for another. A single learner never waits.
    """

    def __init__(
        self, monitor: Monitor, size: int = 1, index: int = 0, contact_seconds: float = 60.0
    ) -> None:
        self.size, self.index = size, index
        self._monitor = monitor
        self._contact_seconds = contact_seconds
        self._stop_asked_at: float | None = None
        self._keys: dict[tuple[Callable, int], int] = {}
        self._executor = concurrent.futures.ThreadPoolExecutor(1, "collective")

    def poll(self, *numbers: float) -> np.ndarray:
        """Gives a row of each learner's numbers. Raises `Stopped` in all if one is to stop."""
        if self.size == 1:
            self._monitor.heartbeat()
            return np.array([numbers], np.float64)
        self._heartbeat()
        rows = np.stack(self.gather(np.array([self._stop_asked_at is not None, *numbers], float)))
        if rows[:, 0].any():
            raise Stopped
        return rows[:, 1:]

    def gather(self, nest: Nest) -> list[Nest]:
        """Gives every learner's arrays."""
        if self.size == 1:
            return [nest]
        words = self._await(self._start(tf.raw_ops.CollectiveGatherV2, _to_words(nest)))
        return [_from_words(each, nest) for each in np.split(words, self.size)]

    def gather_texts(self, texts: np.ndarray) -> np.ndarray:
        """Joins every learner's equal number of byte strings, of which none ends in a NUL."""
        longest = int(np.max(self.gather(np.array(max(map(len, texts))))))
        # Each size of an exchange takes a key for good, so there must be few.
        padded = np.array(texts.tolist(), f"S{2 ** longest.bit_length()}")
        return np.concatenate(self.gather(padded)).astype(object)

    def from_chief(self, nest: Nest) -> Nest:
        """Gives the first learner's arrays, bit for bit."""
        if self.size == 1:
            return nest
        words = _to_words(nest) * (self.index == 0)
        summed = self._start(tf.raw_ops.CollectiveReduceV2, words, merge_op="Add", final_op="Id")
        return _from_words(self._await(summed), nest)

    def shutdown_barrier(self, seconds: float) -> None:
        """Waits at most `seconds` for the other learners to come here. A lost one is no error."""
        if self.size == 1:
            return
        barrier = self._start(tf.raw_ops.CollectiveGatherV2, np.zeros(1, np.int64), is_last=True)
        deadline = time.monotonic() + seconds
        if self.index == 0:  # the others are asked to stop whenever the chief closes
            self._stop_asked_at = None
        while time.monotonic() < deadline and not _is_done(barrier):
            self._heartbeat()
            if self.index == 0 and self._is_stop_overdue:
                return

    @property
    def _is_stop_overdue(self) -> bool:
        asked_at = self._stop_asked_at
        return asked_at is not None and time.monotonic() - asked_at > _STOP_SECONDS

    def _heartbeat(self) -> None:
        try:
            self._monitor.heartbeat()
        except Stopped:
            self._stop_asked_at = self._stop_asked_at or time.monotonic()

    def _start(
        self, exchange: Callable, words: np.ndarray, is_last: bool = False, **options: str
    ) -> concurrent.futures.Future:
        # A key stands for one kind and size of exchange.
        key = 0 if is_last else self._keys.setdefault((exchange, len(words)), len(self._keys) + 1)

        def call() -> np.ndarray:
            with tf.device("CPU:0"):
                return exchange(
                    input=words,
                    group_size=self.size,
                    group_key=_GROUP_KEY,
                    instance_key=_GROUP_KEY + key,
                    ordering_token=[],
                    timeout_seconds=self._contact_seconds,
                    **options,
                ).numpy()

        return self._executor.submit(call)

    def _await(self, exchange: concurrent.futures.Future) -> np.ndarray:
        while not _is_done(exchange):
            self._heartbeat()
            if self._is_stop_overdue:
                raise Stopped
        try:
            return exchange.result()
        except tf.errors.OpError as error:
            self._heartbeat()
            if self._stop_asked_at:
                raise Stopped from error
            raise ConnectionError(f"lost another learner ({type(error).__name__})") from error


def _is_done(exchange: concurrent.futures.Future) -> bool:
    return bool(concurrent.futures.wait([exchange], _HEARTBEAT_SECONDS).done)


def _to_words(nest: Nest) -> np.ndarray:
    """TensorFlow exchanges only a few dtypes, so all travel as their bytes."""
    data = b"".join(leaf.tobytes() for leaf in tree.flatten(nest))
    return np.frombuffer(data + bytes(-len(data) % 8), np.int64)


def _from_words(words: np.ndarray, like: Nest) -> Nest:
    leaves, start = [], 0
    for leaf in tree.flatten(like):
        leaves.append(np.frombuffer(words, leaf.dtype, leaf.size, start).reshape(leaf.shape))
        start += leaf.nbytes
    return tree.unflatten_as(like, leaves)
