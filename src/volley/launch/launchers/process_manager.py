"""Keeps a `volley role` running for each role, until the chief's has ended the run."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence

from volley.common import run_files
from volley.common.errors import InputError, RunError
from volley.launch.launchers.plan import Plan
from volley.launch.launchers.role_process import Tethered
from volley.launch.roles.role import Role
from volley.launch.supervisor.workers import append_to_log
from volley.launch.system import signals
from volley.launch.system.display import say

_TICK_SECONDS = 0.2
_CHIEF_STOP_SECONDS = 8.5
_OTHERS_STOP_SECONDS = 1.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2.0, 30.0
_LONG_LIFE_SECONDS = 120.0
_COMPLAINT = "volley: "


@dataclasses.dataclass
class _Member:
    role: Role
    command: Tethered | None = None
    starts: int = 0
    started_at: float = 0.0
    due_at: float = 0.0
    failing_since: float | None = None
    exit_code: int | None = None
    complaint: list[str] = dataclasses.field(default_factory=list)
    last_line: str = ""

    def explain(self) -> str:
        last_words = "\n".join(self.complaint).removeprefix(_COMPLAINT) or self.last_line
        return f"ended with status {self.exit_code}: {last_words}"

    def postpone(self) -> float:
        """Gives how long it has been failing. The longer that is, the longer the pause."""
        now = time.monotonic()
        if self.failing_since is None or now - self.started_at > _LONG_LIFE_SECONDS:
            self.failing_since = now
        seconds = now - self.failing_since
        self.due_at = now + min(max(seconds / 2, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        return seconds


class ProcessManager:
    """The chief's supervisor restarts roles. This restarts what it cannot: whole commands."""

    def __init__(self, plan: Plan, start: Callable[[Role], Tethered]) -> None:
        self._plan, self._start = plan, start
        self._members = [_Member(role) for role in plan.roles]
        self._chief, *self._others = self._members

    def run(self) -> None:
        with contextlib.suppress(OSError):  # the run directory may lie where only the chief can go
            (self._plan.directory / run_files.LOGS).mkdir(parents=True, exist_ok=True)
        with signals.deferred():
            try:
                while self._chief.exit_code != 0 and not signals.received():
                    self._start_due()
                    time.sleep(_TICK_SECONDS)
                    for member in self._members:
                        if self._has_just_ended(member):
                            self._recover(member)
            finally:
                self._stop([self._chief], _CHIEF_STOP_SECONDS)
                self._stop(self._others, _OTHERS_STOP_SECONDS)

    def _start_due(self) -> None:
        for member in self._members:
            has_chief = member is self._chief or self._chief.command
            is_due = member.exit_code != 0 and time.monotonic() >= member.due_at
            if member.command is None and has_chief and is_due:
                if member.exit_code is not None:
                    say(f"Restarting the command of {member.role}, which {member.explain()}")
                member.command = self._start(member.role)
                member.starts += 1
                member.started_at = time.monotonic()
                member.exit_code, member.complaint, member.last_line = None, [], ""

    def _has_just_ended(self, member: _Member) -> bool:
        if member.command is None:
            return False
        lines, member.exit_code = member.command.poll()
        name = f"{self._plan.config.launcher.name}-{str(member.role).replace(' ', '-')}.log"
        append_to_log(
            self._plan.directory / run_files.LOGS / name, "".join(f"{x}\n" for x in lines)
        )
        for line in lines:
            member.last_line = line
            if member.complaint or line.startswith(_COMPLAINT):
                member.complaint.append(line)
            elif member is self._chief:
                say(line)
        if member.exit_code is not None:
            member.command.kill()
            member.command = None
        return member.exit_code is not None

    def _recover(self, member: _Member) -> None:
        if member.exit_code == 0 or signals.received():
            return
        complaint = "\n".join(member.complaint).removeprefix(_COMPLAINT)
        # Later, it may only have met the lock or the port of its own predecessor.
        if member.exit_code == 2 and member.starts == 1 and complaint:
            raise InputError(f"{member.role}: {complaint}")
        failing_seconds = member.postpone()
        if member is not self._chief:
            return  # the chief decides how long the run can do without it
        if member.exit_code == 1 and complaint:
            raise RunError(complaint)
        if failing_seconds > self._plan.cluster.wait_seconds:
            raise RunError(f"giving up on the chief learner, whose command {member.explain()}")
        self._stop(self._others, _OTHERS_STOP_SECONDS)  # the chief may come back on another host
        for other in self._others:
            other.exit_code, other.due_at = None, 0.0

    def _stop(self, members: Sequence[_Member], grace_seconds: float) -> None:
        for member in members:
            if member.command:
                member.command.release()
        deadline = time.monotonic() + grace_seconds
        while time.monotonic() < deadline and any(member.command for member in members):
            time.sleep(_TICK_SECONDS / 4)
            for member in self._members:
                self._has_just_ended(member)
        for member in members:
            if member.command:
                member.command.kill()
                member.command = None
