"""Starts a run's roles, restarts those that die or hang, and leaves none behind."""

import contextlib
import dataclasses
import signal
import time
from collections.abc import Sequence
from multiprocessing import connection
from typing import Any

from volley.common.errors import RunError
from volley.launch.roles.job import Job
from volley.launch.roles.role import CHIEF, Role, roles_of
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.supervisor.coordinator import Coordinator
from volley.launch.supervisor.supervised_worker import SupervisedWorker
from volley.launch.supervisor.workers import Start
from volley.launch.system import forking, signals
from volley.launch.system.display import Display
from volley.launch.system.watchdog import Watchdog

_TICK_SECONDS = 0.1
_PAUSE_SECONDS_PER_ROLE = 0.005
_LEARNER_STOP_SECONDS = 7.0  # with the next, inside the 10 s in which a signal ends a run
_OTHERS_STOP_SECONDS = 1.0
_ROLES_FILE_SECONDS = 4.0
# Actors fall silent when their learner does, and the learner must take the blame. So their
# silence stops counting once a learner's has lasted this long.
_ACTOR_MARGIN_SECONDS = 2.0


class Supervisor:
    def __init__(
        self,
        job: Job,
        directory: RunDirectory,
        start_here: Start,
        coordinator: Coordinator | None,
        display: Display,
        is_debug: bool,
    ) -> None:
        """The coordinator's roles run on the hosts that connect to it, and all others here."""
        self._job = job
        self._directory = directory
        self._coordinator = coordinator
        self._display = display
        self._is_debug = is_debug
        self._config = job.config.launcher
        starts = dict.fromkeys(roles_of(job.config, job.placement), start_here)
        starts |= dict.fromkeys(coordinator.roles, coordinator.start) if coordinator else {}
        self._workers = [
            SupervisedWorker(role, start, directory.log_path(str(role)), self._config.max_restarts)
            for role, start in starts.items()
        ]
        self._chief = self._workers[0]
        self._learners = [each for each in self._workers if each.role.is_learner]
        self._written_roles: list[dict[str, Any]] = []
        self._roles_written_at = 0.0
        self._frames = 0
        self._checkpoint_frames = 0
        self._stuck_seconds = 0.0  # in which a role was away and the run did not advance
        self._final_failure: str | None = None
        self._is_finished = False
        self._is_closing = False
        self._summary: dict[str, Any] | None = None

    def run(self) -> dict[str, Any] | None:
        """Gives the summary. After a signal there may be none."""
        signal.signal(signal.SIGTSTP, self._pause)
        # A role that is a thread may hang with the GIL, which only the watching parent can see.
        seconds = max(self._config.hang_seconds, self._job.control.contact_seconds)
        watchdog = Watchdog(compile_seconds=seconds)
        with signals.deferred():
            try:
                while not (self._is_finished or signals.received()):
                    with watchdog.grace_period():
                        self._start_waiting()
                        self._write_roles()
                        self._poll()
                        self._check_workers()
            finally:
                self._stop_all()
                forking.kill_descendants()
        if self._final_failure:
            raise RunError(self._final_failure)
        return self._summary

    @property
    def _running(self) -> list[SupervisedWorker]:
        return [each for each in self._workers if each.is_running]

    def _is_away(self, role: Role) -> bool:
        """Whether it belongs on another host, whose node agent is not connected."""
        coordinator = self._coordinator
        return bool(coordinator and role in coordinator.roles and not coordinator.has(role))

    def _pause(self, *_: object) -> None:
        """Passes Ctrl-Z on to the roles."""
        for each in self._running:
            each.worker.send_signal(signal.SIGSTOP)
        if self._coordinator:
            time.sleep(_TICK_SECONDS)  # ZeroMQ sends from a thread, which is about to stop too
        signal.raise_signal(signal.SIGSTOP)
        for each in self._running:
            each.worker.send_signal(signal.SIGCONT)

    def _start_waiting(self) -> None:
        """The learners start together, and every other role once they have."""
        if not self._chief.is_running:
            if any(self._is_away(each.role) for each in self._learners):
                return
            self._summary, self._is_closing = None, False
            job = self._coordinator.with_learners(self._job) if self._coordinator else self._job
            self._job = dataclasses.replace(job, generation=self._directory.next_generation())
        for each in self._workers:
            if not (each.is_running or self._is_away(each.role) or self._is_closing):
                each.start(self._job)

    def _write_roles(self) -> None:
        """Keeps `roles.json` up to date. That it is rewritten also shows that the run lives."""
        ports, now = self._ports(), time.monotonic()
        entries = [each.describe() | ports.get(each.role, {}) for each in self._workers]
        if entries == self._written_roles and now - self._roles_written_at < _ROLES_FILE_SECONDS:
            return
        self._written_roles, self._roles_written_at = entries, now
        roles = [
            entry | {"silent_seconds": round(each.silent_seconds, 1) if each.is_running else None}
            for entry, each in zip(entries, self._workers, strict=True)
        ]
        with contextlib.suppress(OSError):  # the learner finds a full disk, and explains it
            self._directory.write_roles(roles)

    def _ports(self) -> dict[Role, dict[str, int]]:
        job, ports = self._job, dict[Role, dict[str, int]]()
        if not job.control.socket_path:
            ports = {Role("learner", i): {"port": each.port} for i, each in enumerate(job.replays)}
            ports[CHIEF]["control_port"] = job.control.port
        if self._coordinator and (served := self._coordinator.ports_of(Role("tensorboard"))):
            ports[Role("tensorboard")] = {"port": served[0]}
        return ports

    def _poll(self) -> None:
        start = time.monotonic()
        # Each turn looks at every role, so a turn for each heartbeat would cost their square.
        time.sleep(min(len(self._workers) * _PAUSE_SECONDS_PER_ROLE, _TICK_SECONDS))
        channels: list[Any] = [pipe for each in self._running for pipe in each.worker.channels]
        channels += self._coordinator.sockets if self._coordinator else []
        has_dead = any(each.worker.exit_code is not None for each in self._running)
        connection.wait(channels, 0.01 if has_dead else _TICK_SECONDS)
        # Time in which this process did not run either, as after Ctrl-Z, is no silence.
        seconds = min(time.monotonic() - start, 5 * _TICK_SECONDS)
        self._stuck_seconds += seconds
        for notice in self._coordinator.serve() if self._coordinator else []:
            self._display.say(notice)
        is_learner_silent = any(
            each.is_running and each.silent_seconds > _ACTOR_MARGIN_SECONDS
            for each in self._learners
        )
        for each in self._running:
            if each.role.is_learner or not is_learner_silent:
                each.silent_seconds += seconds
            self._read(each)

    def _read(self, supervised: SupervisedWorker) -> None:
        for message in supervised.messages():
            if "say" in message:
                self._display.say(message["say"])
            if "progress" in message:
                self._stuck_seconds = 0.0
                self._frames = message["progress"]["frames"]
                self._checkpoint_frames = message["progress"]["checkpoint_frames"]
                self._display.show(message["progress"])
            if "summary" in message:
                self._summary, self._is_finished = message["summary"], message["is_finished"]
            if message.get("is_final") and supervised.role.is_essential:
                self._final_failure = f"the {supervised.role} stopped: {message['failure']}"
            if "is_closing" in message:
                self._is_closing = True
                for each in self._running:
                    if not each.role.is_learner:
                        each.worker.send_signal(signal.SIGTERM)

    def _check_workers(self) -> None:
        # A role that died without a message may be why another one failed, so it comes first.
        for each in sorted(self._running, key=lambda each: each.failure is not None):
            if not each.is_running:  # it went down with a learner
                continue
            is_dead = each.worker.exit_code is not None
            # Its last messages may have come since, and the learner's may explain its exit.
            self._read(each)
            self._read(self._chief)
            if self._final_failure:
                raise RunError(self._final_failure)
            if self._is_finished or signals.received():
                return
            if each is not self._chief and self._is_closing:
                continue
            if is_dead:
                self._recover(each, each.describe_exit(), can_restart=True)
            elif not self._is_debug:
                self._check_heartbeat(each)
        self._check_absences()

    def _check_absences(self) -> None:
        roles = [each.role for each in self._workers if each.role.is_essential]
        away = [str(role) for role in roles if self._is_away(role)]
        if not away:
            self._stuck_seconds = 0.0
        elif self._coordinator and self._stuck_seconds > self._coordinator.wait_seconds:
            raise RunError(
                f"the run has stood still for {self._coordinator.wait_seconds:g} s (wait_seconds) "
                f"without {', '.join(away)}"
            )

    def _check_heartbeat(self, supervised: SupervisedWorker) -> None:
        timeout_seconds = self._config.hang_seconds
        if supervised.in_grace_period:
            timeout_seconds = max(timeout_seconds, supervised.grace_seconds)
        if not supervised.role.is_learner:
            timeout_seconds += _ACTOR_MARGIN_SECONDS
        if supervised.silent_seconds > timeout_seconds:
            self._recover(supervised, supervised.describe_hang(), supervised.worker.can_be_killed)
        elif supervised.is_newly_slow(self._config.hang_seconds):
            self._display.say(
                f"Still waiting for {supervised.role} to start, compile or save; "
                f"it may take {timeout_seconds:.0f} s."
            )

    def _recover(self, supervised: SupervisedWorker, cause: str, can_restart: bool) -> None:
        role = supervised.role
        frames = self._checkpoint_frames if role.is_learner else self._frames
        may_restart = supervised.record_failure(frames)
        supervised.end()
        if self._is_debug or not can_restart:
            raise RunError(f"{role} {cause}")
        first, *rest = cause.splitlines()
        brief = " ".join([first, *rest[-1:]])
        if may_restart:
            verb = "Waiting for" if self._is_away(role) else "Restarting"
            self._display.say(f"{verb} {role}, which {brief}")
        elif role.is_essential:
            failures = supervised.policy.failures
            raise RunError(f"giving up after {failures} failures in a row: {role} {cause}")
        else:
            self._display.say(f"Warning: going on without {role}, which {brief}")
            self._workers.remove(supervised)
        if role.is_learner:
            self._stop(self._workers, self._workers, _OTHERS_STOP_SECONDS)
            self._job = dataclasses.replace(self._job, started_at=time.monotonic())

    def _stop_all(self) -> None:
        self._stop([self._chief], self._learners, _LEARNER_STOP_SECONDS)  # it stops the others
        self._stop(self._workers, self._workers, _OTHERS_STOP_SECONDS)

    def _stop(
        self, asked: Sequence[SupervisedWorker], ended: Sequence[SupervisedWorker], seconds: float
    ) -> None:
        """Asks some roles to stop, and kills those of `ended` that take longer than this."""
        for each in asked:
            if each.is_running:
                each.worker.send_signal(signal.SIGTERM)
        alive = [each for each in ended if each.is_running]
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and None in (each.worker.exit_code for each in alive):
            self._poll()
        for each in alive:
            each.end()
            self._read(each)
