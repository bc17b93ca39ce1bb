"""Hosts Reverb tables in this process."""

import concurrent.futures
import dataclasses
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import reverb
import tensorflow as tf
import tree

from volley.common import private_apis
from volley.envs.specs import Nest
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.engine import Sample, TableServer
from volley.rl.tables.packing import PackedWindows, check_priorities
from volley.rl.tables.reverb.client import ReverbClient
from volley.rl.tables.reverb.stream import write_packed
from volley.rl.tables.table_spec import TableSpec
from volley.rl.tables.unrolls import join

_STOP_SECONDS = 2.0
_POLL_SECONDS = 0.005


class ReverbServer(TableServer):
    def __init__(
        self,
        endpoint: Endpoint,
        tables: Sequence[TableSpec],
        saves_to: Path = Path(os.devnull),  # Reverb's default would make a temporary folder
        restores: Path | None = None,
    ) -> None:
        # Reverb skips gRPC only for a client that it sees coming over the loopback.
        self._endpoint = endpoint = dataclasses.replace(endpoint, host="127.0.0.1")
        self._is_restored = restores is not None
        self._tables = {table.name: _build(table, endpoint.run_id) for table in tables}
        ports.check_unserved(endpoint.port)
        saver = reverb.checkpointers.DefaultCheckpointer(
            str(saves_to), fallback_checkpoint_path=restores and str(restores)
        )
        self._server = reverb.Server(list(self._tables.values()), endpoint.port, saver)
        ports.confine(endpoint.port, endpoint.interface)
        self._client = ReverbClient(endpoint, tables, Monitor())
        self._batches: dict[str, Iterator[tuple]] = {}
        self._sender = concurrent.futures.ThreadPoolExecutor(1, "priorities")
        self._sent = self._sender.submit(lambda: None)

    def size(self, table: TableSpec) -> int:
        return self._info(table).current_size

    def traffic(self, table: TableSpec) -> tuple[int, int]:
        counts = self._info(table).rate_limiter_info
        return counts.insert_stats.completed, counts.sample_stats.completed

    def write(self, table: TableSpec, item: Nest) -> None:
        self._client.write(table, item)
        self._client.flush()

    def take_batch(self, table: TableSpec, most: int, wait_seconds: float) -> Nest | None:
        # Nothing would wake a blocked sampler at shutdown.
        deadline = time.monotonic() + wait_seconds
        while not (count := min(self.size(table), most)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return join(self._client.sample(table, count), axis=0) if count else None

    def insert(self, table: TableSpec, windows: PackedWindows) -> None:
        write_packed(table, windows, self._client.open_writer)
        self._client.flush()

    def sample(self, table: TableSpec, count: int) -> Sample:
        """TensorFlow's own threads draw a few samples ahead."""
        if table.name not in self._batches:
            self._batches[table.name] = self._sample_batches(table, count)
        return Sample(*next(self._batches[table.name]))

    def set_priorities(self, table: TableSpec, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Sends them in the background."""
        check_priorities(priorities)
        by_key = dict(zip(keys.tolist(), priorities.tolist(), strict=True))
        name = table.name_in(self._endpoint.run_id)
        self._sent.result()
        self._sent = self._sender.submit(self._client.reverb.mutate_priorities, name, by_key)

    def checkpoint(self) -> Path:
        """Writes all tables, which stand still meanwhile. Gives the folder, or raises OSError."""
        self._sent.result()
        try:
            return Path(self._client.reverb.checkpoint())
        except RuntimeError as error:
            raise OSError(str(error)) from error

    def stop(self) -> None:
        self._sender.shutdown()
        self._batches.clear()
        self._client.close()
        # Reverb waits for its clients to leave, which one that is frozen or cut off never does.
        stopper = threading.Thread(target=self._server.stop, daemon=True)
        stopper.start()
        stopper.join(_STOP_SECONDS)

    def _sample_batches(self, table: TableSpec, count: int) -> Iterator[tuple]:
        leaves = table.leaves

        @tf.autograph.experimental.do_not_convert
        def nest(sample: reverb.ReplaySample) -> tuple:
            items = tree.unflatten_as(table.signature, [sample.data[path] for path in leaves])
            return sample.info.key, sample.info.probability, items

        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        with tf.device("CPU"):
            dataset = reverb.TrajectoryDataset(
                self._endpoint.address,
                table.name_in(self._endpoint.run_id),
                shapes={path: tf.TensorShape(spec.shape) for path, spec in leaves.items()},
                dtypes={path: tf.as_dtype(spec.dtype) for path, spec in leaves.items()},
                max_in_flight_samples_per_worker=count,
                num_workers_per_iterator=1,
            )
            batches = dataset.batch(count, drop_remainder=True).map(nest)
            return iter(batches.prefetch(1).with_options(options))

    def _info(self, table: TableSpec) -> Any:
        # After a restore, other tables have taken the place of ours.
        source = self._client.reverb if self._is_restored else self._tables[table.name]
        return private_apis.table_info(source, table.name_in(self._endpoint.run_id))


def _build(table: TableSpec, run_id: str) -> reverb.Table:
    samplers = {
        "fifo": reverb.selectors.Fifo,
        "newest": reverb.selectors.Lifo,
        "uniform": reverb.selectors.Uniform,
        "prioritized": lambda: reverb.selectors.Prioritized(table.priority_exponent),
    }
    limiters = reverb.rate_limiters
    limiter = limiters.Queue(table.max_items) if table.blocks_when_full else limiters.MinSize(1)
    return reverb.Table(
        name=table.name_in(run_id),
        sampler=samplers[table.sampler](),
        remover=reverb.selectors.Fifo(),
        max_size=table.max_items,
        max_times_sampled=int(table.sampler == "fifo"),
        rate_limiter=limiter,
        signature={
            path: tf.TensorSpec(spec.shape, tf.as_dtype(spec.dtype))
            for path, spec in table.leaves.items()
        },
    )
