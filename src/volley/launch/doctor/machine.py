"""The checks that need only the standard library."""

import os
import platform
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from volley.launch.doctor import Finding
from volley.launch.system import control_groups, cores

_LOW_MEMORY_BYTES = 2e9
_LOW_DISK_BYTES = 1e9


def findings(root: Path = Path("/")) -> Iterator[Finding]:
    yield _python()
    yield _cores(root)
    yield _memory(root)
    yield _disk()


def _python() -> Finding:
    system = (platform.system(), platform.machine())
    detail = f"{platform.python_version()} on {' '.join(system)}, at {sys.executable}"
    if system != ("Linux", "x86_64"):
        fix = "Volley is tested only on Linux x86-64; please report whatever fails here"
        return Finding("python", "warning", detail, fix)
    return Finding("python", "ok", detail)


def _cores(root: Path) -> Finding:
    allowed, present = cores.allowed_cores(root), os.cpu_count() or 1
    detail = f"{allowed} allowed of {present}"
    if allowed == 1 < present:
        fix = "allow more, with taskset, the container's --cpus or Slurm's --cpus-per-task"
        return Finding("cores", "warning", f"{detail}, which actors and learner must share", fix)
    return Finding("cores", "ok", detail)


def _memory(root: Path) -> Finding:
    present, allowed = control_groups.present_bytes(), control_groups.allowed_bytes(root)
    detail = f"{allowed / 1e9:.1f} GB allowed of {present / 1e9:.1f} GB"
    if allowed < _LOW_MEMORY_BYTES:
        fix = "allow 2 GB plus the replay buffer, with the container's --memory or Slurm's --mem"
        return Finding("memory", "warning", detail, fix)
    return Finding("memory", "ok", detail)


def _disk() -> Finding:
    free_bytes = shutil.disk_usage(".").free
    detail = f"{free_bytes / 1e9:.1f} GB free in the current folder"
    fix = "give --run_dir a folder that you can write to, with some gigabytes free"
    if not os.access(".", os.W_OK):
        return Finding("disk", "warning", "the current folder cannot be written to", fix)
    if free_bytes < _LOW_DISK_BYTES:
        return Finding("disk", "warning", detail, fix)
    return Finding("disk", "ok", detail)
