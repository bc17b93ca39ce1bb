"""One role under supervision: its messages, the time since its last heartbeat, its failures."""

import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from volley.launch.roles.job import Job
from volley.launch.roles.role import Role
from volley.launch.supervisor.workers import Start, append_to_log, is_noise
from volley.launch.system import forking
from volley.launch.system.restart_policy import RestartPolicy

_LOG_TAIL_BYTES = 65_536
_LOG_TAIL_LINES = 60  # a crash lists its innermost call first, so the whole stack must fit
_STABLE_SECONDS = 600


class SupervisedWorker:
    def __init__(self, role: Role, start: Start, log: Path, max_restarts: int) -> None:
        self.role = role
        self._start = start
        self._log = log
        self.is_running = False
        self.policy = RestartPolicy(max_restarts=max_restarts, stable_seconds=_STABLE_SECONDS)
        self._frames_at_failure = -1

    def start(self, job: Job) -> None:
        append_to_log(self._log, time.strftime("started at %Y-%m-%d %H:%M:%S %z\n"))
        self._log_start_bytes = self._log.stat().st_size if self._log.exists() else 0
        self.worker = self._start(self.role, job, self.policy.starts, self._log)
        self.is_running = True
        self._has_begun = False
        self.policy.record_start()
        self.silent_seconds = 0.0
        self.in_grace_period = True
        self.grace_seconds = job.config.launcher.compile_seconds  # until it says what it needs
        self._was_slow = False
        self.failure: str | None = None

    def end(self) -> None:
        self.worker.kill()
        self.is_running = False

    def messages(self) -> Iterator[dict[str, Any]]:
        for message in self.worker.messages():
            self.silent_seconds = 0.0
            self.in_grace_period = message.get("in_grace_period", self.in_grace_period)
            self.grace_seconds = message.get("grace_seconds", self.grace_seconds)
            self._has_begun |= not self.in_grace_period
            self.failure = message.get("failure", self.failure)
            if "log" in message:
                append_to_log(self._log, f"{message['log']}\n")
            yield message

    def describe(self) -> dict[str, Any]:
        """Gives its entry in `roles.json`."""
        entry = {"role": self.role.kind, "index": self.role.index, "host": None, "pid": None}
        if not self.is_running:
            return entry | {"state": "away", "restarts": self.policy.starts}
        return entry | {
            "host": self.worker.host,
            "pid": self.worker.pid,
            "state": "running" if self._has_begun else "starting",
            "restarts": self.policy.starts - 1,
        }

    def is_newly_slow(self, seconds: float) -> bool:
        """True once in each grace period that lasts this long."""
        was_slow = self._was_slow
        self._was_slow = self.in_grace_period and self.silent_seconds > seconds
        return self._was_slow and not was_slow

    def describe_exit(self) -> str:
        if self.worker.is_lost:
            return f"was lost with its host, {self.worker.host}"
        if self.failure:
            return f"failed:\n{self.failure.rstrip()}"
        code = self.worker.exit_code or 0
        return forking.describe_exit(code) + ("" if code == -signal.SIGKILL else self._log_tail())

    def describe_hang(self) -> str:
        self.worker.log_stack()
        return f"hung: no sign of life for {self.silent_seconds:.0f} s{self._log_tail()}"

    def record_failure(self, frames: int) -> bool:
        """Gives whether it may be restarted. `frames` is how far the run has come."""
        has_advanced, self._frames_at_failure = frames > self._frames_at_failure, frames
        return self.policy.record_failure(has_advanced, self.worker.exit_code == -signal.SIGKILL)

    def _log_tail(self) -> str:
        try:
            with self._log.open("rb") as log:
                log.seek(max(log.seek(0, 2) - _LOG_TAIL_BYTES, self._log_start_bytes))
                lines = log.read().decode(errors="replace").splitlines()
        except OSError:
            return ""
        useful = [line for line in lines if not is_noise(line)]
        return "\n".join([". Its log ends:", *useful[-_LOG_TAIL_LINES:]]) if useful else ""
