"""Hosts tables in this process."""

import dataclasses
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import reverb
import tensorflow as tf
import tree
from reverb.cc import schema_pb2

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
        self._tables = {table.name: table.build(endpoint.run_id) for table in tables}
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

    def dataset(self, table: TableSpec, batch_items: int) -> tf.data.Dataset:
        """Samples without end, as (keys, probabilities, items), in TensorFlow's own threads."""
        leaves = by_path(table.signature)
        dataset = reverb.TrajectoryDataset(
            self._endpoint.address,
            table.name_in(self._endpoint.run_id),
            shapes={path: tf.TensorShape(spec.shape) for path, spec in leaves.items()},
            dtypes={path: tf.as_dtype(spec.dtype) for path, spec in leaves.items()},
            max_in_flight_samples_per_worker=batch_items,
            num_workers_per_iterator=1,
        )
        return dataset.batch(batch_items, drop_remainder=True).map(
            tf.autograph.experimental.do_not_convert(
                lambda sample: (
                    sample.info.key,
                    sample.info.probability,
                    tree.unflatten_as(table.signature, [sample.data[path] for path in leaves]),
                )
            )
        )

    def take_ready(self, table: TableSpec, most: int) -> list:
        """Samples what can be had at once. Nothing wakes a blocked sampler at shutdown."""
        info = self._info(table)
        limit = info.rate_limiter_info
        earned = limit.insert_stats.completed * limit.samples_per_insert
        allowed = earned - limit.sample_stats.completed - limit.min_diff
        count = int(min(allowed, info.current_size, most))
        if count < 1 or info.current_size < limit.min_size_to_sample:
            return []
        return self.connection.sample(table, count)

    def _info(self, table: TableSpec) -> Any:
        # Reverb's own `info` also decodes the signature, which at our rate of asking would take a
        # quarter of a core.
        if self._is_restored:  # other tables have taken the place of ours
            encoded = self.connection.encoded_infos()
        else:
            encoded = [self._tables[table.name].internal_table.info()]
        name = table.name_in(self._endpoint.run_id)
        infos = map(schema_pb2.TableInfo.FromString, encoded)
        return next(info for info in infos if info.name == name)

    def stop(self) -> None:
        self.connection.close()
        # Reverb waits for its clients to leave, which one that is frozen or cut off never does.
        stopper = threading.Thread(target=self._server.stop, daemon=True)
        stopper.start()
        stopper.join(_STOP_SECONDS)
