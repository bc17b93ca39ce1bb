"""The machines that Vertex AI trains on, and the accelerators that each can have.

From Google's page "Configure compute resources" (vertex-ai/docs/training/configure-compute).
"""

import re
from collections.abc import Mapping
from typing import Any

from volley.common.errors import InputError, unknown
from volley.launch.config.cluster import Group

_CORES = {
    "c2-standard": (4, 8, 16, 30, 60),
    "e2-standard": (4, 8, 16, 32),
    "e2-highmem": (2, 4, 8, 16),
    "e2-highcpu": (16, 32),
    "m1-ultramem": (40, 80, 160),
    "m1-megamem": (96,),
    "n1-standard": (4, 8, 16, 32, 64, 96),
    "n1-highmem": (2, 4, 8, 16, 32, 64, 96),
    "n1-highcpu": (16, 32, 64, 96),
    "n2-standard": (4, 8, 16, 32, 48, 64, 80),
    "n2-highmem": (2, 4, 8, 16, 32, 48, 64, 80),
    "n2-highcpu": (16, 32, 48, 64, 80),
    **{f"n4-{kind}": (2, 4, 8, 16, 32, 48, 64, 80) for kind in ("standard", "highmem", "highcpu")},
}
# What an N1 machine takes: by the GPU's type and their count, the most cores that they serve.
_N1_MOST_CORES = {
    "NVIDIA_TESLA_P4": {1: 16, 2: 32, 4: 96},
    "NVIDIA_TESLA_T4": {1: 16, 2: 32, 4: 96},
    "NVIDIA_TESLA_V100": {1: 8, 2: 16, 4: 32, 8: 96},
}
# These must be asked for with the accelerators that they have. Pods of TPUs are left out.
_BUILT_IN = {
    **{f"a2-highgpu-{n}g": {"NVIDIA_TESLA_A100": [n]} for n in (1, 2, 4, 8)},
    "a2-megagpu-16g": {"NVIDIA_TESLA_A100": [16]},
    **{f"a2-ultragpu-{n}g": {"NVIDIA_A100_80GB": [n]} for n in (1, 2, 4, 8)},
    **{f"a3-highgpu-{n}g": {"NVIDIA_H100_80GB": [n]} for n in (1, 2, 4, 8)},
    "a3-megagpu-8g": {"NVIDIA_H100_MEGA_80GB": [8]},
    "a3-ultragpu-8g": {"NVIDIA_H200_141GB": [8]},
    "a4-highgpu-8g": {"NVIDIA_B200": [8]},
    **{f"g2-standard-{cores}": {"NVIDIA_L4": [1]} for cores in (4, 8, 12, 16, 32)},
    **{f"g2-standard-{12 * n}": {"NVIDIA_L4": [n]} for n in (2, 4, 8)},
    **{f"g4-standard-{48 * n}": {"NVIDIA_RTX_PRO_6000": [n]} for n in (1, 2, 4, 8)},
    "cloud-tpu": {"TPU_V2": [8], "TPU_V3": [8]},
    **{f"ct5lp-hightpu-{n}t": {"TPU_V5_LITEPOD": [n]} for n in (1, 4, 8)},
}
_V5_TOPOLOGIES = {1: "1x1", 4: "2x2", 8: "2x4"}
# These have no Persistent Disk, which is the service's default. Newer series have none either.
_HYPERDISK_ONLY = re.compile(r"[a-z][4-9][a-z]*-|a3-ultragpu-|ct6e-")
_BLACKWELL = re.compile(r"NVIDIA_(G?B\d00|RTX_PRO_6000)")

# By machine type and accelerator, the counts that it may have.
MACHINES: dict[str, dict[str, list[int]]] = {
    f"{series}-{cores}": {
        gpu: [count for count, most in limits.items() if cores <= most]
        for gpu, limits in _N1_MOST_CORES.items()
        if series.startswith("n1-")
    }
    for series, sizes in _CORES.items()
    for cores in sizes
} | _BUILT_IN


def machine_spec(kind: str, group: Group) -> dict[str, Any]:
    machine, count = group.machine_type or "", group.accelerator_count
    if machine not in MACHINES:
        return _unlisted_spec(kind, group)
    if not group.accelerator and machine not in _BUILT_IN:
        return {"machineType": machine}
    offers = MACHINES[machine]
    fitting = [name for name in offers if _is_meant(name, group.accelerator or "")]
    if len(fitting) != 1 or count not in offers[fitting[0]]:
        choices = [f"{name} (accelerator_count {_either(offers[name])})" for name in offers]
        raise InputError(
            f"{kind}.accelerator on {machine} must be {_either(choices) or 'left out'}, not "
            + (f"{count} of {group.accelerator!r}" if group.accelerator else "left out")
        )
    if machine.startswith("ct5lp-"):
        return {"machineType": machine, "tpuTopology": _V5_TOPOLOGIES[count]}
    return {"machineType": machine, "acceleratorType": fitting[0], "acceleratorCount": count}


def disk_spec(group: Group, size_gb: int) -> dict[str, Any]:
    needs_hyperdisk = _HYPERDISK_ONLY.match(group.machine_type or "")
    kind = {"bootDiskType": "hyperdisk-balanced"} if needs_hyperdisk else {}
    return {**kind, "bootDiskSizeGb": size_gb}


def has_blackwell(spec: Mapping[str, Any]) -> bool:
    return bool(_BLACKWELL.fullmatch(spec.get("acceleratorType", "")))


def _unlisted_spec(kind: str, group: Group) -> dict[str, Any]:
    """A family of machines that is newer than the table is left to the service to judge."""
    machine = group.machine_type or ""
    match = re.fullmatch(r"([a-z]+\d[a-z]*-)[a-z]+-[a-z0-9-]+", machine)
    if not match or any(known.startswith(match[1]) for known in MACHINES):
        raise unknown(f"{kind}.machine_type", machine, MACHINES)
    if not group.accelerator:
        return {"machineType": machine}
    name, count = _spelled(group.accelerator), group.accelerator_count
    return {"machineType": machine, "acceleratorType": name, "acceleratorCount": count}


def _is_meant(name: str, typed: str) -> bool:
    """NVIDIA_TESLA_T4 may be typed as nvidia-tesla-t4, t4 or gpu."""
    word = "NVIDIA" if typed.lower() == "gpu" else _spelled(typed)
    is_same_kind = name.startswith("TPU") == word.startswith("TPU")
    return is_same_kind and f"_{word}_" in f"_{name}_"


def _spelled(typed: str) -> str:
    return typed.upper().replace("-", "_")


def _either(choices: list[Any]) -> str:
    return " or ".join(map(str, choices))
