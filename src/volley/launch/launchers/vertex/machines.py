"""A role's machine, accelerator and boot disk, as Vertex AI's API names them.

The service checks machine sizes and accelerator counts when the job is submitted. This module
knows only what the API wants spelled out, from Google's page "Configure compute resources".
"""

import re
from typing import Any

from volley.common.errors import InputError
from volley.launch.config.cluster import Group

BLACKWELL = re.compile(r"NVIDIA_(G?B\d00|RTX_PRO_6000)")
# By the start of a machine type's name, the accelerators that `t4` or `gpu` can stand for.
ACCELERATORS: dict[str, list[str]] = {
    **{series: [] for series in ("c2-", "e2-", "m1-", "n2-", "n4-")},
    "n1-": ["NVIDIA_TESLA_P4", "NVIDIA_TESLA_T4", "NVIDIA_TESLA_V100"],
    # The rest come with their accelerator, and the API must still be told of it.
    "a2-highgpu-": ["NVIDIA_TESLA_A100"],
    "a2-megagpu-": ["NVIDIA_TESLA_A100"],
    "a2-ultragpu-": ["NVIDIA_A100_80GB"],
    "a3-highgpu-": ["NVIDIA_H100_80GB"],
    "a3-megagpu-": ["NVIDIA_H100_MEGA_80GB"],
    "a3-ultragpu-": ["NVIDIA_H200_141GB"],
    "a4-": ["NVIDIA_B200"],
    "g2-": ["NVIDIA_L4"],
    "g4-": ["NVIDIA_RTX_PRO_6000"],
    "cloud-tpu": ["TPU_V2", "TPU_V3"],
    "ct5lp-": ["TPU_V5_LITEPOD"],
}

_TPU_TOPOLOGIES = {"ct5lp-hightpu-1t": "1x1", "ct5lp-hightpu-4t": "2x2", "ct5lp-hightpu-8t": "2x4"}
# The last group is the count of GPUs or TPU chips, in a name that has one.
_MACHINE_TYPE = re.compile(r"cloud-tpu|[a-z]+\d[a-z]*-[a-z]+-(?:(\d+)[gt]|[a-z0-9-]+)")
# These have no Persistent Disk, which is the service's default. Newer series have none either.
_HYPERDISK_ONLY = re.compile(r"[a-z][4-9][a-z]*-|a3-ultragpu-|ct6e-")


def machine_spec(kind: str, group: Group) -> dict[str, Any]:
    machine, count = group.machine_type or "", group.accelerator_count
    if not (parts := _MACHINE_TYPE.fullmatch(machine)):
        raise InputError(f"{kind}.machine_type must be such as n1-standard-8, not {machine!r}")
    if not (accelerator := _accelerator_type(kind, machine, group.accelerator or "")):
        return {"machineType": machine}
    if parts[1] and count != int(parts[1]):
        raise InputError(f"{kind}.accelerator_count on {machine} must be {parts[1]}, not {count}")
    if machine in _TPU_TOPOLOGIES:
        return {"machineType": machine, "tpuTopology": _TPU_TOPOLOGIES[machine]}
    return {"machineType": machine, "acceleratorType": accelerator, "acceleratorCount": count}


def disk_spec(group: Group, size_gb: int) -> dict[str, Any]:
    needs_hyperdisk = _HYPERDISK_ONLY.match(group.machine_type or "")
    kind = {"bootDiskType": "hyperdisk-balanced"} if needs_hyperdisk else {}
    return {**kind, "bootDiskSizeGb": size_gb}


def _accelerator_type(kind: str, machine: str, typed: str) -> str:
    """Gives the API's name, or "" for none. NVIDIA_TESLA_T4 may be typed as t4 or gpu, too."""
    name = typed.upper().replace("-", "_")
    series = next(filter(machine.startswith, ACCELERATORS), None)
    if series is None:
        return name  # Google's client checks it
    offered = ACCELERATORS[series]
    if not typed and (series == "n1-" or not offered):
        return ""
    word = "NVIDIA" if name == "GPU" else name
    same_kind = [each for each in offered if each.startswith("TPU") == word.startswith("TPU")]
    matches = [each for each in same_kind if f"_{word}_" in f"_{each}_"]
    if len(matches) != 1:
        raise InputError(
            f"{kind}.accelerator on {machine} must be {' or '.join(offered) or 'left out'}, "
            f"not {repr(typed) if typed else 'left out'}"
        )
    return matches[0]
