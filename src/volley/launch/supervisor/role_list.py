"""Keeps `roles.json` up to date. That it is rewritten also shows that the run lives."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from volley.launch.roles.role import Role
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.supervisor.supervised_worker import SupervisedWorker

_REWRITE_SECONDS = 4.0


class RoleList:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._written: list[dict[str, Any]] = []
        self._written_at = 0.0

    def update(
        self, workers: Sequence[SupervisedWorker], ports: Mapping[Role, Mapping[str, int]]
    ) -> None:
        entries = [
            {**supervised.describe(), **ports.get(supervised.role, {})} for supervised in workers
        ]
        if entries == self._written and time.monotonic() - self._written_at < _REWRITE_SECONDS:
            return
        self._written, self._written_at = entries, time.monotonic()
        silences = [
            round(supervised.silent_seconds, 1) if supervised.is_running else None
            for supervised in workers
        ]
        with contextlib.suppress(OSError):  # the learner finds a full disk, and explains it
            self._directory.write_roles(
                [e | {"silent_seconds": s} for e, s in zip(entries, silences, strict=True)]
            )
