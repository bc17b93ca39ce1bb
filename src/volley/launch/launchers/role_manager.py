"""Keeps a `volley role` running for each role, until the chief's has ended the run."""

import contextlib
from collections.abc import Callable

from volley.common import run_files
from volley.common.errors import InputError, RunError
from volley.launch.launchers.command import CommandState
from volley.launch.launchers.plan import Plan
from volley.launch.launchers.process_manager import Handle, ProcessManager
from volley.launch.roles.role import CHIEF, Role
from volley.launch.supervisor.workers import append_to_log
from volley.launch.system import signals
from volley.launch.system.display import say
from volley.launch.system.restart_policy import RestartPolicy

_CHIEF_STOP_SECONDS = 8.5
_OTHERS_STOP_SECONDS = 1.0


class RoleManager:
    """The chief's supervisor restarts roles. This restarts what it cannot: whole commands."""

    def __init__(self, plan: Plan, start: Callable[[Role], Handle]) -> None:
        self._plan, self._start_command = plan, start
        self._others = plan.roles[1:]
        self._manager = ProcessManager(self._start, self._show)
        self._last_lines: dict[Role, str] = {}
        self._exit_causes: dict[Role, str] = {}

    def run(self) -> None:
        with contextlib.suppress(OSError):  # the run directory may lie where only the chief can go
            (self._plan.directory / run_files.LOGS).mkdir(parents=True, exist_ok=True)
        self._manager.add(CHIEF, RestartPolicy.with_backoff(self._plan.cluster.wait_seconds))
        for role in self._others:  # the chief decides how long the run can do without them
            self._manager.add(role, RestartPolicy.with_backoff())
        with signals.deferred():
            try:
                for role, state in self._manager.exits():
                    if state.status:
                        self._recover(role, state)
                    elif role == CHIEF:
                        return
            finally:
                self._manager.stop([CHIEF], _CHIEF_STOP_SECONDS)
                self._manager.stop(self._others, _OTHERS_STOP_SECONDS)

    def _start(self, role: Role) -> Handle:
        # Said only now, since the others also exit just before a chief that ends the run.
        if cause := self._exit_causes.pop(role, None):
            say(f"Restarting the command of {role}, which {cause}")
        self._last_lines[role] = ""
        return self._start_command(role)

    def _show(self, role: Role, state: CommandState) -> None:
        name = run_files.log(f"{self._plan.config.launcher.name} {role}")
        for line in state.lines:
            self._last_lines[role] = line
            append_to_log(self._plan.directory / name, f"{line}\n")
            if role == CHIEF:
                say(line)
        if state.status and state.error:
            append_to_log(self._plan.directory / name, f"volley: {state.error}\n")

    def _recover(self, role: Role, state: CommandState) -> None:
        policy, detail = self._manager.policies[role], state.error or self._last_lines[role]
        # Later, it may only have met the lock or the port of its own predecessor.
        if state.status == InputError.status and policy.starts == 1:
            raise InputError(f"{role}: {detail}")
        if role == CHIEF and state.status == RunError.status and state.error:
            raise RunError(state.error)
        self._exit_causes[role] = cause = f"ended with status {state.status}: {detail}"
        if not self._manager.restart(role):
            raise RunError(f"giving up on the chief learner, whose command {cause}")
        if role == CHIEF:  # it may come back on another host
            self._manager.stop(self._others, _OTHERS_STOP_SECONDS)
            self._exit_causes = {CHIEF: cause}
            for other in self._others:
                self._manager.schedule(other, policy.restart_at)
