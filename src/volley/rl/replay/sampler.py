"""The learner's end of the replay: samples come ahead of time, and priorities go back behind."""

import concurrent.futures
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from volley.rl.core.step import Batch
from volley.rl.replay.windows import LEAST_PRIORITY
from volley.rl.tables.server import TableServer
from volley.rl.tables.table_spec import TableSpec


class Sample(NamedTuple):
    keys: Any
    probabilities: Any
    windows: Batch  # [B, T, ...], still packed


class Sampler:
    def __init__(self, server: TableServer, table: TableSpec, batch_windows: int) -> None:
        self.table = table
        self._server = server
        self._batch_windows = batch_windows
        self._samples: Any = None
        self._sender = concurrent.futures.ThreadPoolExecutor(1, "priorities")
        self._sent = self._sender.submit(lambda: None)

    @property
    def size(self) -> int:
        return self._server.size(self.table)

    def figures(self) -> dict[str, float]:
        inserts, samples = self._server.traffic(self.table)
        return {"replay_size": self.size, "replay_inserts": inserts, "replay_samples": samples}

    def take(self) -> Sample:
        """Would wait for ever on an empty table."""
        if self._samples is None:
            options = tf.data.Options()
            options.autotune.enabled = False
            options.experimental_optimization.apply_default_optimizations = False
            with tf.device("CPU"):
                dataset = self._server.dataset(self.table, self._batch_windows)
                self._samples = iter(dataset.prefetch(1).with_options(options))
        return Sample(*next(self._samples))

    def set_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        floored = np.maximum(priorities, LEAST_PRIORITY)
        by_key = dict(zip(keys.tolist(), floored.tolist(), strict=True))
        self.flush()
        self._sent = self._sender.submit(self._server.connection.set_priorities, self.table, by_key)

    def flush(self) -> None:
        self._sent.result()

    def stop(self) -> None:
        self._sender.shutdown()
        self._samples = None
