"""Divides this machine among the runs that go on at once."""

import math
import os
import subprocess
from typing import NamedTuple

from volley.common import linux
from volley.common.errors import InputError
from volley.launch.sweep.sweep_file import Options
from volley.launch.system import control_groups, cores


class Slot(NamedTuple):
    core_count: int
    cores: list[int]  # to keep to; none where a quota allows fewer cores than can be seen
    gpus: list[str]

    @property
    def env(self) -> dict[str, str]:
        gpus = ",".join(self.gpus) or "-1"
        return {cores.CORES_VARIABLE: str(self.core_count), "CUDA_VISIBLE_DEVICES": gpus}


def of_this_machine(options: Options, runs: int, run_bytes: float) -> list[Slot]:
    seen, allowed = linux.cpu_affinity(), cores.allowed_cores()
    fitting = max(int(control_groups.allowed_bytes() // run_bytes), 1)
    slots = divide(options, min(runs, fitting), allowed, _gpus())
    pinnable = seen if len(seen) == allowed else []
    return [slot._replace(cores=[pinnable[i] for i in slot.cores if pinnable]) for slot in slots]


def divide(options: Options, most: int, core_count: int, gpus: list[str]) -> list[Slot]:
    gpu_share = float(bool(gpus)) if options.gpus_per_run is None else options.gpus_per_run
    if (options.cores_per_run or 1) > core_count or gpu_share > len(gpus):
        raise InputError(
            f"a run asks for {options.cores_per_run or 1} cores and {gpu_share:g} GPUs, and this "
            f"machine allows {core_count} and {len(gpus)}"
        )
    width = math.ceil(gpu_share)
    groups = [gpus[i : i + width] for i in range(0, len(gpus) - width + 1, width)] if width else []
    # Each GPU gets a run before any gets its second.
    places = groups * min(max(int(1 / gpu_share), 1), most) if groups else [[]] * most
    count = min(
        most, len(places), options.parallel or most, core_count // (options.cores_per_run or 1)
    )
    each = options.cores_per_run or core_count // count
    return [Slot(each, [*range(i * each, (i + 1) * each)], places[i]) for i in range(count)]


def _gpus() -> list[str]:
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(listing.stdout.split()))
    return [name for name in visible.split(",") if name not in ("", "-1")]
