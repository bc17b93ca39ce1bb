"""What a command and all its descendants take of the processor and of memory."""

import contextlib
import dataclasses
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from volley.common.errors import RunError

ROLES = ("actor", "inference", "learner")

_POLL_SECONDS = 0.5
_PROCESS_NAME_LENGTH = 15  # Linux cuts it there


class Reading(NamedTuple):
    seconds: float  # since the command began
    core_seconds: float
    resident_bytes: int
    actor_private_bytes: int = 0  # what the first actor shares with no other process
    core_seconds_by_role: Mapping[str, float] = {}


@dataclasses.dataclass(frozen=True)
class Usage:
    readings: Sequence[Reading]

    @property
    def peak_resident_bytes(self) -> int:
        return max(reading.resident_bytes for reading in self.readings)

    @property
    def actor_private_bytes(self) -> int:
        return max(reading.actor_private_bytes for reading in self.readings)

    def busy_cores(self, from_seconds: float, to_seconds: float, role: str | None = None) -> float:
        """Gives the mean number of cores at work between two moments, for one role or in all."""
        seconds = [reading.seconds for reading in self.readings]
        core_seconds = [
            reading.core_seconds_by_role.get(role, 0) if role else reading.core_seconds
            for reading in self.readings
        ]
        # A reading misses a process that ends while it is taken.
        spent = np.maximum.accumulate(core_seconds)
        before, after = np.interp([from_seconds, to_seconds], seconds, spent)
        return float(after - before) / (to_seconds - from_seconds)


def run(command: Sequence[str], folder: Path) -> Usage:
    """Runs a command in `folder` to its end. Its output is shown only if it fails."""
    readings, log, start = [Reading(0, 0, 0)], folder / "output", time.monotonic()
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process,
    ):
        try:
            while process.poll() is None:
                time.sleep(_POLL_SECONDS)
                readings.append(_read(process.pid, time.monotonic() - start))
        finally:
            process.terminate()
    if process.returncode:
        raise RunError(f"the run failed:\n{log.read_text(errors='replace')}")
    return Usage(readings)


def _read(pid: int, seconds: float) -> Reading:
    root, core_seconds, resident_bytes = psutil.Process(pid), 0.0, 0
    private_bytes, by_role = 0, dict.fromkeys(ROLES, 0.0)
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            times = process.cpu_times()
            core_seconds += times.user + times.system + times.children_user + times.children_system
            resident_bytes += process.memory_info().rss
            for role in ROLES:
                if process.name().startswith(f"volley {role}"[:_PROCESS_NAME_LENGTH]):
                    by_role[role] += times.user + times.system
            if process.name() == "volley actor 0":
                private_bytes = process.memory_full_info().uss
    return Reading(seconds, core_seconds, resident_bytes, private_bytes, by_role)
