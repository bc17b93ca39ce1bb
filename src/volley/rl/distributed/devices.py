"""Choosing where, and in what precision, a network runs."""

import contextlib
import ctypes
import dataclasses
import os
import socket
from pathlib import Path
from typing import Literal

import numpy as np
import tensorflow as tf

from volley.common import linux
from volley.common.errors import InputError
from volley.common.linux import has_nvidia_driver
from volley.rl.core.agent import Precision
from volley.rl.distributed.collective import Collective

DeviceChoice = Literal["auto", "cpu", "gpu", "tpu"]
PrecisionChoice = Literal["auto", "float32", "bfloat16"]

_FIRST_BFLOAT16_GPU = (8, 0)
_FIRST_BLACKWELL_GPU = (10, 0)
_FIRST_BLACKWELL_CUDA = (12, 8)
_UNSTATED_CUDA = "12.5"  # of TensorFlow 2.22, whose build information leaves it out
_GOOGLES_PCI_VENDOR = "0x1ae0"
_BUS_ID_BYTES = 16
_NAME_BYTES = 160  # for a bus id, a host's name and its boot id
_OWN_GPUS = "NCCL needs each learner to have GPUs of its own"


@dataclasses.dataclass(frozen=True)
class Device:
    """The first `count` devices of a kind."""

    kind: Literal["CPU", "GPU", "TPU"]
    precision: Precision
    description: str
    count: int = 1

    @property
    def name(self) -> str:
        return f"/{self.kind}:0"

    @property
    def is_accelerator(self) -> bool:
        return self.kind != "CPU"


def has_usable_gpu(choice: DeviceChoice) -> bool:
    """Starts CUDA."""
    return bool(_take_gpus(choice))


def has_tpu(root: Path = Path("/")) -> bool:
    """Looks only at files. TensorFlow's own search would ask Google's metadata server."""
    if any(root.glob("dev/accel[0-9]*")):
        return True
    vendors = (path.read_text().strip() for path in root.glob("sys/bus/pci/devices/*/vendor"))
    return any(root.glob("dev/vfio/[0-9]*")) and _GOOGLES_PCI_VENDOR in vendors


def is_too_new(gpu: tf.config.PhysicalDevice) -> bool:
    """A build for an older CUDA compiles itself for Hopper, but fails on Blackwell."""
    cuda = tf.sysconfig.get_build_info().get("cuda_version", _UNSTATED_CUDA)
    is_old_build = tuple(map(int, cuda.split(".")[:2])) < _FIRST_BLACKWELL_CUDA
    return is_old_build and compute_capability(gpu) >= _FIRST_BLACKWELL_GPU


def compute_capability(gpu: tf.config.PhysicalDevice) -> tuple[int, int]:
    return tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0))


def choose_device(choice: DeviceChoice, precision: PrecisionChoice, count: int = 1) -> Device:
    """Must come before the first operation, since it may hide GPUs or split the CPU."""
    gpus = _take_gpus(choice)
    kind: Literal["CPU", "GPU", "TPU"]
    if choice == "tpu":
        if not has_tpu():
            raise InputError("a TPU was asked for, but there is none in /dev/accel* or /dev/vfio")
        kind, remark, has_fast_bfloat16 = "TPU", "this host's", True
    elif gpus:
        if len(gpus) < count:
            raise InputError(f"learner.device_count is {count}, but the GPUs number {len(gpus)}")
        details = tf.config.experimental.get_device_details(gpus[0])
        kind, remark = "GPU", details.get("device_name", "unnamed")
        if any(map(is_too_new, gpus[:count])):
            remark += ", on which this TensorFlow is expected to fail"
        has_fast_bfloat16 = compute_capability(gpus[0]) >= _FIRST_BFLOAT16_GPU
    elif choice == "gpu":
        raise InputError(f"a GPU was asked for, but {_why_no_gpu()}")
    else:
        if count > 1:
            _split_cpu(choice, count)
        kind, remark = "CPU", "as asked" if choice == "cpu" else _why_no_gpu()
        has_fast_bfloat16 = not {"avx512_bf16", "amx_bf16"}.isdisjoint(linux.processor_flags())
    if precision == "auto":
        precision = "bfloat16" if has_fast_bfloat16 else "float32"
    which = f"the {kind}" if count == 1 else f"{count} {kind} devices"
    return Device(kind, precision, f"{which} ({remark}) in {precision}", count)


def acting_precision(learners: PrecisionChoice) -> PrecisionChoice:
    """bfloat16 is slow on a device without it, so actors follow only a choice of float32."""
    return "float32" if learners == "float32" else "auto"


def check_gpus_suffice(choice: DeviceChoice, count: int, learners: int) -> None:
    """For learners that will all see this process's GPUs, and take `count` each."""
    gpus = _take_gpus(choice)
    if gpus and len(gpus) < learners * count:
        raise InputError(
            f"learner.count is {learners} and learner.device_count is {count}, but the GPUs "
            f"number {len(gpus)}. {_OWN_GPUS}: lower a count, or set learner.device=cpu"
        )


def share_gpus(count: int, place: int, learners_on_host: int) -> None:
    """Gives each of a host's learners its own GPUs, unless a scheduler has done that."""
    gpus = tf.config.get_visible_devices("GPU")
    if learners_on_host > 1 and len(gpus) >= learners_on_host * count:
        tf.config.set_visible_devices(gpus[place * count : (place + 1) * count], "GPU")


def take_one_gpu(turn: int) -> None:
    """Takes this host's GPUs in turn, from the last, since learners take the first."""
    gpus = tf.config.get_visible_devices("GPU")
    with contextlib.suppress(RuntimeError):  # an inline run's devices are set
        tf.config.set_visible_devices(gpus[-1 - turn % len(gpus)], "GPU")


def check_gpus_unshared(device: Device, collective: Collective) -> None:
    """Learners compare their GPUs, since only they can see what a scheduler has given them."""
    if device.kind != "GPU" or collective.size == 1:
        return
    # NCCL tells GPUs apart by the same three things.
    host = f"{socket.gethostname()}\n{linux.boot_id()}"
    gpus = tf.config.get_visible_devices("GPU")[: device.count]
    own = [f"{_bus_id(gpu)} on {host}".encode() for gpu in gpus]
    owners: dict[bytes, int] = {}
    for learner, names in enumerate(collective.gather(np.array(own, f"S{_NAME_BYTES}"))):
        for name in names:
            if owners.setdefault(name, learner) != learner:
                raise InputError(
                    f"learners {owners[name]} and {learner} both have the GPU "
                    f"{name.decode().splitlines()[0]}. {_OWN_GPUS}: lower learner.count, or give "
                    "each another host or CUDA_VISIBLE_DEVICES"
                )


def _take_gpus(choice: DeviceChoice) -> list[tf.config.PhysicalDevice]:
    gpus = tf.config.list_physical_devices("GPU") if choice in ("auto", "gpu") else []
    if choice == "auto" and any(map(is_too_new, gpus)):
        gpus = [gpu for gpu in gpus if not is_too_new(gpu)]
        shown = [gpu for gpu in tf.config.get_visible_devices("GPU") if gpu in gpus]
        tf.config.set_visible_devices(shown, "GPU")  # or operations would still land there
    return gpus


def _bus_id(gpu: tf.config.PhysicalDevice) -> str:
    """Asks the driver, which TensorFlow has started. Under Slurm, every task's GPU is number 0."""
    driver = ctypes.CDLL("libcuda.so.1")
    handle, bus_id = ctypes.c_int(), ctypes.create_string_buffer(_BUS_ID_BYTES)
    status = driver.cuDeviceGet(ctypes.byref(handle), int(gpu.name.rpartition(":")[2]))
    if status := status or driver.cuDeviceGetPCIBusId(bus_id, _BUS_ID_BYTES, handle):
        raise OSError(f"the driver does not know {gpu.name} (CUDA error {status})")
    return bus_id.value.decode()


def _split_cpu(choice: DeviceChoice, count: int) -> None:
    if choice != "cpu":
        raise InputError(
            f"learner.device_count is {count}, but {_why_no_gpu()}. "
            "learner.device=cpu would split the CPU into logical devices"
        )
    (cpu,) = tf.config.list_physical_devices("CPU")
    parts = [tf.config.LogicalDeviceConfiguration()] * count
    tf.config.set_logical_device_configuration(cpu, parts)


def _why_no_gpu() -> str:
    if not has_nvidia_driver():
        return "no NVIDIA GPU was found"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    if any(map(is_too_new, tf.config.list_physical_devices("GPU"))):
        return "this TensorFlow fails on Blackwell GPUs; learner.device=gpu tries all the same"
    return "TensorFlow cannot use the GPU; pip install '.[gpu]' in Volley's folder adds CUDA"
