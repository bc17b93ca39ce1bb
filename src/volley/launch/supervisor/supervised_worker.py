"""One role under supervision: what it has said, how long it has been silent, how it has failed."""

import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from volley.launch.roles.job import Job
from volley.launch.roles.role import Role
from volley.launch.supervisor.workers import Start, append_to_log, is_noise
from volley.launch.system import forking

_LOG_TAIL_BYTES = 65_536
_LOG_TAIL_LINES = 60  # a crash lists its innermost call first, so the whole stack must fit
_LONG_LIFE_SECONDS = 600


class SupervisedWorker:
    def __init__(self, role: Role, start: Start, log: Path) -> None:
        self.role = role
        self._start = start
        self._log = log
        self.is_running = False
        self._starts = 0
        self._failures = 0
        self._frames_at_failure = -1

    def start(self, job: Job) -> None:
        self.note(f"started at {time.strftime('%Y-%m-%d %H:%M:%S %z')}")
        self._log_start_bytes = self._log.stat().st_size if self._log.exists() else 0
        self.worker = self._start(self.role, job, self._starts, self._log)
        self.is_running = True
        self._has_begun = False
        self._starts += 1
        self._started_at = time.monotonic()
        self.silent_seconds = 0.0
        self.needs_patience = True
        self.patience_seconds = job.config.launcher.compile_seconds  # until it says what it needs
        self._was_slow = False
        self.failure: str | None = None

    def end(self) -> None:
        self.worker.kill()
        self.is_running = False

    def messages(self) -> Iterator[dict[str, Any]]:
        for message in self.worker.messages():
            self.silent_seconds = 0.0
            self.needs_patience = message.get("needs_patience", self.needs_patience)
            self.patience_seconds = message.get("patience_seconds", self.patience_seconds)
            self._has_begun |= not self.needs_patience
            self.failure = message.get("failure", self.failure)
            if "log" in message:
                self.note(message["log"])
            yield message

    def describe(self) -> dict[str, Any]:
        """Gives its entry in `roles.json`."""
        entry = {"role": self.role.kind, "index": self.role.index, "host": None, "pid": None}
        if not self.is_running:
            return entry | {"state": "away", "restarts": self._starts}
        return entry | {
            "host": self.worker.host,
            "pid": self.worker.pid,
            "state": "running" if self._has_begun else "starting",
            "restarts": self._starts - 1,
        }

    def is_newly_slow(self, seconds: float) -> bool:
        """True once for each long stretch that the role asked patience for."""
        was_slow = self._was_slow
        self._was_slow = self.needs_patience and self.silent_seconds > seconds
        return self._was_slow and not was_slow

    def note(self, text: str) -> None:
        append_to_log(self._log, f"{text}\n")

    def explain_death(self) -> str:
        if self.worker.is_lost:
            return f"was lost with its host, {self.worker.host}"
        if self.failure:
            return f"failed:\n{self.failure.rstrip()}"
        code = self.worker.exit_code or 0
        return forking.describe_exit(code) + ("" if code == -signal.SIGKILL else self._log_tail())

    def explain_hang(self) -> str:
        self.worker.log_stack()
        return f"hung: no sign of life for {self.silent_seconds:.0f} s{self._log_tail()}"

    def count_failure(self, frames: int) -> int:
        """Gives the failures in a row.

        The row starts anew if the run has advanced, and the role was killed from outside or had
        lasted long. A bug that strikes every few seconds thus ends the run, however far it gets.
        """
        was_killed = self.worker.exit_code == -signal.SIGKILL
        lasted = time.monotonic() - self._started_at > _LONG_LIFE_SECONDS
        if frames > self._frames_at_failure and (was_killed or lasted):
            self._failures = 0
        self._failures += 1
        self._frames_at_failure = frames
        return self._failures

    def _log_tail(self) -> str:
        try:
            with self._log.open("rb") as log:
                log.seek(max(log.seek(0, 2) - _LOG_TAIL_BYTES, self._log_start_bytes))
                lines = log.read().decode(errors="replace").splitlines()
        except OSError:
            return ""
        telling = [line for line in lines if not is_noise(line)]
        return "\n".join([". Its log ends:", *telling[-_LOG_TAIL_LINES:]]) if telling else ""
