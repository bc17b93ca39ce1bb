"""Every use that Volley makes of a library's private interfaces, each with what it gains.

One stays only if no public call does its job within 2% of the throughput, and each has a test in
`tests/common/test_private_apis.py` that fails when the library changes. Costs are CPU time with
TensorFlow 2.15, Reverb 0.14 and Ray 2.61. Libraries are imported late, because some callers run
before TensorFlow may be imported.
"""

import contextlib
import ctypes
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_TP_NEW_OFFSET_BYTES = 312  # in CPython 3.11's PyTypeObject


def direct_call(function: Any) -> Callable[[Sequence[Any]], list[Any]]:
    """Gives `function(*leaves)` for a concrete function that returns a list of tensors.

    It neither matches the leaves to the signature nor records gradients. They may be arrays, which
    it treats as `tensor_over` does.
    """
    # Gain: the public call and `tf.constant` cost more than a small network's operations.
    # `tf.raw_ops.StatefulPartitionedCall` ignores `jit_compile`, and gathers all results on one
    # device.
    from tensorflow.python.eager import context, execute
    from tensorflow.python.eager.polymorphic_function import atomic_function
    from tensorflow.python.framework import errors, ops

    eager, name, captured = context.context(), function.name.decode(), function.captured_inputs
    options = tuple(itertools.chain(*eager.function_call_options.as_attrs().items()))
    count, tensor = len(function.outputs), ops.EagerTensor

    def call(leaves: Sequence[Any]) -> list[Any]:
        device = eager.device_name
        inputs = [leaf if type(leaf) is tensor else tensor(leaf, device) for leaf in leaves]
        try:
            return execute.execute(name, count, inputs + captured, options, eager) or []
        except errors.OpError:
            # Adds the line of Python that made the operation.
            with atomic_function.InterpolateRuntimeError(function._inference_function):
                raise

    return call


def call_on_copies(function: Any, leaves: Sequence[Any]) -> None:
    """Calls a concrete function on copies of the variables that it has captured."""
    # Gain: XLA compiles at a function's first call, which can so be abandoned at any moment.
    import tensorflow as tf

    def copy(handle: Any) -> Any:
        dtype = tf.as_dtype(handle._handle_data.shape_and_type[0].dtype)
        return tf.Variable(tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype))

    captured = [copy(x) if x.dtype == tf.resource else x for x in function.captured_inputs]
    function._call_flat(leaves, [x.handle if isinstance(x, tf.Variable) else x for x in captured])


def tensor_over(array: Any) -> Any:
    """Gives a tensor in an array's own memory if that is aligned, so the array must not change."""
    # Gain: `tf.constant` copies a batch's screens, and then again to align them.
    from tensorflow.python.eager import context
    from tensorflow.python.framework import ops

    context.ensure_initialized()
    return ops.EagerTensor(array, context.context().device_name)


@contextlib.contextmanager
def keras_left_lazy() -> Iterator[None]:
    """Inside, `import tensorflow` leaves Keras to be imported at the first use of `tf.keras`."""
    # Gain: a quarter of the import's time. Only users' networks need Keras.
    eager_import = "keras.src.optimizers"  # which TensorFlow lets fail
    sys.modules.setdefault(eager_import, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[eager_import] is None:
            del sys.modules[eager_import]


def stop_tensor_leak() -> None:
    """Stops every eager tensor from leaking memory on Python 3.11 (tensorflow#62551).

    `object.__new__` there sets aside room for attributes, which TensorFlow's destructor never
    frees. The constructor of built-in types makes that room only once an attribute is set.
    """
    # Gain: 16 bytes or more for each tensor, about 2 GB in 200M frames. No public call does it.
    from tensorflow.python.framework.ops import EagerTensor

    if sys.version_info[:2] == (3, 11):
        constructor, inherited = (
            ctypes.c_void_p.from_address(id(type_) + _TP_NEW_OFFSET_BYTES)
            for type_ in (EagerTensor, object)
        )
        if constructor.value == inherited.value:
            lazy = ctypes.cast(ctypes.pythonapi.PyType_GenericNew, ctypes.c_void_p)
            constructor.value = lazy.value


def reuse_collective_keys() -> None:
    """Gives each all-reduce of a graph one instance key, and not a new one at every call.

    That is safe as long as all learners trace the same graphs in the same order.
    """
    # Gain: an all-reduce between two learners takes 0.6 ms and not 1.0, and does not keep 1.3 kB
    # of memory for good.
    from tensorflow.python.distribute.cross_device_utils import CollectiveReplicaLauncher

    _replace(CollectiveReplicaLauncher, "_prefer_unique_instance_key", False)


def configure_multi_worker_strategy(device_names: Sequence[str], device_kind: str) -> None:
    """Makes the next `MultiWorkerMirroredStrategy` take these devices, and not watch its peers."""
    from tensorflow.python.distribute.collective_all_reduce_strategy import (
        CollectiveAllReduceExtended,
    )
    from tensorflow.python.eager import context

    # Gain: with the coordination service or with the health check, a learner's pause of a minute
    # ends the run. Either also blocks the constructor until the last learner has come, and until
    # then its port cannot be confined to one interface.
    context.context().configure_coordination_service(service_type="")
    _replace(CollectiveAllReduceExtended, "_enable_check_health", False)

    # Gain: several CPU devices for each learner. TensorFlow takes one, however many there are.
    def local_devices(_self: Any, _resolver: Any, worker: str) -> tuple[tuple[str, ...], str]:
        return tuple(worker + name for name in device_names), device_kind

    _replace(CollectiveAllReduceExtended, "_initialize_local_devices", local_devices)


def distributed_save(dataset: Any, path: str, dispatcher: str, compression: str | None) -> None:
    """Asks the workers of a tf.data service to write a snapshot, and returns at once."""
    # Gain: snapshots by workers at all. TensorFlow 2.15 exports neither this function nor the
    # metadata message that its raw operation takes.
    from tensorflow.python.data.experimental.ops import distributed_save_op

    distributed_save_op.distributed_save(dataset, path, dispatcher, compression)


def flat_writer_methods(
    writer: Any, chunk_lengths: Sequence[int], keep_alive_refs: int
) -> tuple[Callable[..., list[Any]], Callable[..., None]]:
    """Configures the columns of a `reverb.TrajectoryWriter`, and gives two of its C++ methods.

    Returns:
        `append(row)`, which gives a reference to each column's new cell, and
        `create_item(table, priority, references_by_column, is_squeezed_by_column)`.
    """
    # Gain: the public methods walk a nest for every row and item. Playing and storing a round of
    # Pong then takes 6% longer for DQN and 11% for Ape-X.
    from reverb import pybind

    native = writer._writer
    for column, length in enumerate(chunk_lengths):
        native.ConfigureChunker(column, pybind.ConstantChunkerOptions(length, keep_alive_refs))
    return native.Append, native.CreateItem


def table_info(source: Any, name: str) -> Any:
    """Gives a table's `TableInfo` message, from its `reverb.Table` or from a `reverb.Client`."""
    # Gain: the public `info` and `server_info` also decode the signature. At the rate at which
    # the learner polls, that adds 5% to a PPO run on one core.
    import reverb
    from reverb.cc import schema_pb2

    is_table = isinstance(source, reverb.Table)
    encoded = [source.internal_table.info()] if is_table else source._client.ServerInfo(0)
    return next(info for info in map(schema_pb2.TableInfo.FromString, encoded) if info.name == name)


@contextlib.contextmanager
def ray_kept_local() -> Iterator[None]:
    """Inside, `ray.init` starts an instance that neither listens to nor contacts other hosts."""
    import ray
    from ray._private import node, ray_constants

    # Ray reads its environment variables at import, which may have come before they were set.
    # Gain: if token authentication was off at that time, the servers would refuse this process.
    ray._raylet.Config.initialize("")
    with contextlib.ExitStack() as stack:
        for owner, name, value in [
            # Gain: after such an import, the servers would listen on every interface.
            (ray_constants, "ENABLE_RAY_CLUSTER", False),
            # Gain: even with the dashboard and the statistics off, this process would connect to
            # the clouds' metadata address.
            (node.Node, "start_api_server", lambda *_, **__: None),
        ]:
            stack.callback(setattr, owner, name, _replace(owner, name, value))
        yield


def _replace(owner: Any, name: str, value: Any) -> Any:
    """Gives the old value. Unlike an assignment, it fails if the library has dropped the name."""
    old = getattr(owner, name)
    setattr(owner, name, value)
    return old
