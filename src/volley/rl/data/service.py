"""The tf.data service: servers inside this process, and a dataset that its workers can split."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from volley.common import linux
from volley.common.errors import InputError
from volley.envs.specs import Nest
from volley.rl.distributed import ports

_HEARTBEAT_MS = 50  # work is handed out and reported only at heartbeats
_STAGED_FILE_BYTES = 16 * 2**20
# Each worker runs the whole pipeline on its split of the source. These steps give the same
# elements that way. Others do not: two workers make 20 elements of `take(10)`.
_SPLITTABLE_OPS = {
    *("Const", "_Retval", "RangeDataset", "TensorDataset", "TensorSliceDataset"),
    *("MapDataset", "ParallelMapDatasetV2", "FilterDataset", "FlatMapDataset", "UnbatchDataset"),
    *("InterleaveDataset", "ParallelInterleaveDatasetV4", "ShuffleDatasetV3"),
    *("PrefetchDataset", "OptionsDataset"),
}


@contextlib.contextmanager
def local_service(workers: int) -> Iterator[str]:
    """Runs a dispatcher and workers that only this host can reach, and gives the address."""
    service = tf.data.experimental.service
    ports.bypass_proxy(["127.0.0.1"])
    with contextlib.ExitStack() as stack:
        # TensorFlow 2.22 writes snapshots only through a dispatcher with a journal.
        journal = stack.enter_context(tempfile.TemporaryDirectory(prefix="volley-"))
        config = service.DispatcherConfig(work_dir=journal, fault_tolerant_mode=True)
        dispatcher, port = start_server(service.DispatchServer, config)
        stack.callback(dispatcher.stop)
        address = f"127.0.0.1:{port}"
        config = service.WorkerConfig(address, heartbeat_interval_ms=_HEARTBEAT_MS)
        for _ in range(workers):
            worker, _port = start_server(service.WorkerServer, config)
            stack.callback(worker.stop)
        yield address


def start_server(server_type: type, config: Any) -> tuple[Any, int]:
    """Starts a dispatcher or a worker on a free port of the loopback. Gives it and the port."""
    linux.check_can_confine("a tf.data service")
    with ports.reserve() as holder:
        port = holder.getsockname()[1]
        server = server_type(config._replace(port=port))
    ports.confine(port)
    return server, port


def check_source(dataset: tf.data.Dataset) -> None:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("this dataset has no end, so it cannot be saved. Use take()")
    if any(op.startswith("Reverb") for ops in _operations(dataset) for op in ops):
        raise InputError("a Reverb table cannot be the source of a snapshot. Record episodes first")


def splittable(
    dataset: tf.data.Dataset, folder: Path, check_timeout: Callable[[], None]
) -> tf.data.Dataset:
    """Gives the dataset if workers can split it, or else a copy of it in TFRecord files."""
    steps, inner = _operations(dataset)
    if steps <= _SPLITTABLE_OPS and not any("PyFunc" in op for op in inner):
        return dataset
    element_spec = dataset.element_spec
    leaf_specs = tf.nest.flatten(element_spec, expand_composites=True)

    def encode(*element: Nest) -> tf.Tensor:
        leaves = tf.nest.flatten(element, expand_composites=True)
        return tf.io.serialize_tensor([tf.io.serialize_tensor(leaf) for leaf in leaves])

    def decode(record: tf.Tensor) -> Nest:
        encoded = tf.io.parse_tensor(record, tf.string)
        leaves = [
            tf.ensure_shape(tf.io.parse_tensor(encoded[index], spec.dtype), spec.shape)
            for index, spec in enumerate(leaf_specs)
        ]
        return tf.nest.pack_sequence_as(element_spec, leaves, expand_composites=True)

    paths = _stage(dataset.map(encode), folder, check_timeout)
    staged = tf.data.Dataset.from_tensor_slices(paths)
    return staged.flat_map(lambda path: tf.data.TFRecordDataset(path, "ZLIB")).map(decode)


def _stage(records: tf.data.Dataset, folder: Path, check_timeout: Callable[[], None]) -> list[str]:
    options = tf.io.TFRecordOptions("ZLIB", compression_level=1)
    remaining, paths, size = records.as_numpy_iterator(), list[str](), _STAGED_FILE_BYTES
    while size >= _STAGED_FILE_BYTES:
        paths.append(os.fspath(folder / f"{len(paths)}.tfrecord"))
        with tf.io.TFRecordWriter(paths[-1], options) as writer:
            size = 0
            while size < _STAGED_FILE_BYTES and (record := next(remaining, None)) is not None:
                writer.write(record)
                size += len(record)
                check_timeout()
    return paths


def _operations(dataset: tf.data.Dataset) -> tuple[set[str], set[str]]:
    """Gives the pipeline's own steps, and the operations of the functions that those call."""
    handle = tf.data.experimental.to_variant(dataset)
    try:
        encoded = tf.raw_ops.DatasetToGraphV2(input_dataset=handle)
    except tf.errors.OpError:
        return {"a step that cannot be sent"}, set()
    graph = tf.compat.v1.GraphDef.FromString(encoded.numpy())
    inner = {node.op for function in graph.library.function for node in function.node_def}
    return {node.op for node in graph.node}, inner
