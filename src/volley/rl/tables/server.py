"""Hosts Reverb tables in this process."""

import dataclasses
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import reverb
import tensorflow as tf
import tree

from volley.common import private_apis
from volley.envs.specs import by_path
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.client import TableClient
from volley.rl.tables.table_spec import TableSpec

_STOP_SECONDS = 2.0


class TableServer:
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
        self.connection = TableClient(endpoint, tables, Monitor())

    def size(self, table: TableSpec) -> int:
        return self._info(table).current_size

    def traffic(self, table: TableSpec) -> tuple[int, int]:
        """Gives Reverb's own counts of inserts and of samples."""
        counts = self._info(table).rate_limiter_info
        return counts.insert_stats.completed, counts.sample_stats.completed

    def sample_batches(self, table: TableSpec, batch_items: int) -> Iterator[tuple]:
        """Samples without end, as (keys, probabilities, items), in TensorFlow's own threads."""
        leaves = by_path(table.signature)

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
                max_in_flight_samples_per_worker=batch_items,
                num_workers_per_iterator=1,
            )
            batches = dataset.batch(batch_items, drop_remainder=True).map(nest)
            return iter(batches.prefetch(1).with_options(options))

    def take_ready(self, table: TableSpec, most: int = sys.maxsize) -> list:
        """Samples what can be had at once. Nothing wakes a blocked sampler at shutdown."""
        count = min(self.size(table), most)
        return self.connection.sample(table, count) if count else []

    def _info(self, table: TableSpec) -> Any:
        if self._is_restored:  # other tables have taken the place of ours
            return self.connection.table_info(table)
        name = table.name_in(self._endpoint.run_id)
        return private_apis.table_info(self._tables[table.name], name)

    def stop(self) -> None:
        self.connection.close()
        # Reverb waits for its clients to leave, which one that is frozen or cut off never does.
        stopper = threading.Thread(target=self._server.stop, daemon=True)
        stopper.start()
        stopper.join(_STOP_SECONDS)


def _build(table: TableSpec, run_id: str) -> reverb.Table:
    selectors = {
        "fifo": reverb.selectors.Fifo,
        "lifo": reverb.selectors.Lifo,
        "uniform": reverb.selectors.Uniform,
        "prioritized": lambda: reverb.selectors.Prioritized(table.priority_exponent),
        "min_heap": reverb.selectors.MinHeap,
        "max_heap": reverb.selectors.MaxHeap,
    }
    limiters = reverb.rate_limiters
    limiter = limiters.Queue(table.max_items) if table.blocks_when_full else limiters.MinSize(1)
    return reverb.Table(
        name=table.name_in(run_id),
        sampler=selectors[table.sampler](),
        remover=selectors[table.remover](),
        max_size=table.max_items,
        max_times_sampled=table.max_times_sampled,
        rate_limiter=limiter,
        signature={
            path: tf.TensorSpec(spec.shape, tf.as_dtype(spec.dtype))
            for path, spec in by_path(table.signature).items()
        },
    )
