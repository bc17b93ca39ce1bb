"""The `tf.distribute` strategy for a learner's devices and peers, and running a step under it."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from volley.common import linux, nests, private_apis
from volley.common.errors import InputError
from volley.envs.specs import Nest
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import ports
from volley.rl.distributed.devices import Device
from volley.rl.distributed.endpoint import Endpoint

_NCCL_INTERFACE = "NCCL_SOCKET_IFNAME"
_ALIGNMENT_BYTES = 64


class Strategy:
    """One learner's replicas, each of which takes an equal share of every batch."""

    def __init__(self, strategy: tf.distribute.Strategy, xla: bool = False) -> None:
        self.tf_strategy = strategy
        self._devices = strategy.extended.worker_devices
        self.count = len(self._devices)
        first = tf.DeviceSpec.from_string(self._devices[0])
        self.host = first.replace(device_type="CPU", device_index=0).to_string()
        self.is_on_host = self.count == 1 and "CPU" in self._devices[0]
        self.learners = strategy.num_replicas_in_sync // self.count
        # XLA compiles for one device at a time.
        self._compiles_whole = xla and strategy.num_replicas_in_sync == 1
        self._compiles_each = xla and not self._compiles_whole

    @classmethod
    def over(cls, device: Device, peers: Sequence[Endpoint] = (), index: int = 0) -> "Strategy":
        """A learner with `peers` must call this before their first TensorFlow operation."""
        if device.kind == "TPU":
            return cls(_tpu_strategy(device.count))  # which compiles by itself
        if device.count == 1 and len(peers) <= 1:
            strategy = tf.distribute.OneDeviceStrategy(device.name)
        else:
            os.environ.pop("TF_CONFIG", None)  # a cloud's counts the actors as workers too
            set_nccl_interface(peers[index].interface if peers else "lo")
            private_apis.reuse_collective_keys()
            names = [f"/device:{device.kind}:{number}" for number in range(device.count)]
            if len(peers) > 1:
                strategy = _multi_worker_strategy(names, device.kind, peers, index)
            else:
                strategy = tf.distribute.MirroredStrategy(names)
        return cls(strategy, xla=device.is_accelerator)

    def split(self, nest: Nest, axis: int) -> list[Nest]:
        """Cuts arrays into one share for each device, and copies it there."""
        if self.is_on_host:
            return [nests.map_structure(_to_tensor, nest)]
        shares = []
        for number, device in enumerate(self._devices):

            def share(leaf: Any, number: int = number) -> tf.Tensor:
                length = leaf.shape[axis] // self.count
                part = (*[slice(None)] * axis, slice(number * length, (number + 1) * length))
                with tf.device("CPU"):
                    return _to_tensor(leaf[part])

            own = tree.map_structure(share, nest)
            with tf.device(device):
                shares.append(tree.map_structure(tf.identity, own))
        return shares

    def run(self, step: Callable[..., Nest], shares: Sequence[Nest], *common: Nest) -> list[Nest]:
        """Gives each device's `step(share, *common)`."""
        if self._compiles_each:
            step = tf.function(step, autograph=False, jit_compile=True)
        if self.count == 1:
            (share,) = shares
        else:
            share = self.tf_strategy.experimental_distribute_values_from_function(
                lambda place: shares[place.replica_id_in_sync_group % self.count]
            )
        results = self.tf_strategy.run(step, (share, *common))
        local = [self.tf_strategy.experimental_local_results(x) for x in tree.flatten(results)]
        # What all replicas have in common comes only once.
        return [
            tree.unflatten_as(results, [copies[number % len(copies)] for copies in local])
            for number in range(self.count)
        ]

    def traced(self, function: Callable[..., Nest], monitor: Monitor) -> Traced:
        """Makes one graph of a function that calls `run`."""
        return Traced(function, monitor, self._compiles_whole)


def _to_tensor(array: Any) -> tf.Tensor:
    """Copies an array once, where TensorFlow would do so to join its rows and to align them."""
    if not isinstance(array, np.ndarray):
        return tf.convert_to_tensor(array)
    memory = np.empty(array.nbytes + _ALIGNMENT_BYTES, np.uint8)
    aligned = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % _ALIGNMENT_BYTES)
    aligned[...] = array
    return private_apis.tensor_over(aligned)


def set_nccl_interface(name: str) -> None:
    """Tells NCCL which network interface to use, unless the user or the site has chosen one.

    By itself NCCL takes ib0 or any other, which the peers may not reach. It must be told before
    its first all-reduce.
    """
    for file in ("~/.nccl.conf", "/etc/nccl.conf"):  # which the environment would override
        with contextlib.suppress(OSError, RuntimeError):  # the latter for a user with no home
            lines = Path(file).expanduser().read_text(errors="replace").splitlines()
            if any(line.startswith(f"{_NCCL_INTERFACE}=") for line in lines):
                return
    os.environ.setdefault(_NCCL_INTERFACE, f"={name}")  # a bare eth1 matches eth10 too


def _multi_worker_strategy(
    names: Sequence[str], kind: str, peers: Sequence[Endpoint], index: int
) -> tf.distribute.Strategy:
    linux.check_can_confine("a run with several learners")
    private_apis.configure_multi_worker_strategy(names, kind)
    cluster = tf.train.ClusterSpec({"worker": [peer.address for peer in peers]})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        cluster, task_type="worker", task_id=index, rpc_layer="grpc"
    )
    own = peers[index]
    ports.check_unserved(own.port)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
    ports.confine(own.port, own.interface)
    return strategy


def _tpu_strategy(cores: int) -> tf.distribute.Strategy:
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver("local")
    try:
        topology = tf.tpu.experimental.initialize_tpu_system(resolver)
    except tf.errors.OpError as error:
        raise InputError(
            f"TensorFlow cannot use the TPU ({error.message}). A TPU needs Google's own build of "
            "TensorFlow, and is locked by any other process that has imported that build"
        ) from error
    if cores > topology.num_tpus_per_task:
        raise InputError(
            f"learner.device_count is {cores}, but the TPU's cores number "
            f"{topology.num_tpus_per_task}"
        )
    assignment = tf.tpu.experimental.DeviceAssignment.build(topology, num_replicas=cores)
    return tf.distribute.TPUStrategy(resolver, experimental_device_assignment=assignment)
