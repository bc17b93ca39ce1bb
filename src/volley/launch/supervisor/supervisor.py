"""Starts a run's roles, restarts those that die or hang, and leaves none behind."""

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
from volley.launch.supervisor.role_list import RoleList
from volley.launch.supervisor.supervised_worker import SupervisedWorker
from volley.launch.supervisor.workers import Start
from volley.launch.system import forking, signals
from volley.launch.system.display import Display
from volley.launch.system.watchdog import Watchdog

_TICK_SECONDS = 0.1
_LEARNER_STOP_SECONDS = 7.0  # with the next, inside the 10 s in which a signal ends a run
_OTHERS_STOP_SECONDS = 1.0
# Actors fall silent when their learner does, and the learner must take the blame. So their
# silence stops counting once a learner's has lasted this long.
_ACTOR_GRACE_SECONDS = 2.0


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
        """The coordinator's roles run on whichever hosts call it, and all others on this one."""
        self._job = job
        self._directory = directory
        self._coordinator = coordinator
        self._display = display
        self._is_debug = is_debug
        self._config = job.config.launcher
        starts = dict.fromkeys(roles_of(job.config, job.placement), start_here)
        starts |= dict.fromkeys(coordinator.roles, coordinator.start) if coordinator else {}
        self._workers = [
            SupervisedWorker(role, start, directory.log_path(str(role)))
            for role, start in starts.items()
        ]
        self._chief = self._workers[0]
        self._learners = [supervised for supervised in self._workers if supervised.role.is_learner]
        self._role_list = RoleList(directory)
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
                    with watchdog.patience():
                        self._start_waiting()
                        self._role_list.update(self._workers, self._ports())
                        self._listen()
                        self._tend()
            finally:
                self._stop_all()
                forking.kill_descendants()
        if self._final_failure:
            raise RunError(self._final_failure)
        return self._summary

    @property
    def _running(self) -> list[SupervisedWorker]:
        return [supervised for supervised in self._workers if supervised.is_running]

    def _is_away(self, supervised: SupervisedWorker) -> bool:
        return bool(
            self._coordinator
            and supervised.role in self._coordinator.roles
            and not self._coordinator.has(supervised.role)
        )

    def _pause(self, *_: object) -> None:
        """Passes Ctrl-Z on to the roles."""
        for supervised in self._running:
            supervised.worker.set_paused(True)
        signal.raise_signal(signal.SIGSTOP)
        for supervised in self._running:
            supervised.worker.set_paused(False)

    def _start_waiting(self) -> None:
        """The learners start together, and every other role once they have."""
        if not self._chief.is_running:
            if any(map(self._is_away, self._learners)):
                return
            self._summary, self._is_closing = None, False
            job = self._coordinator.with_learners(self._job) if self._coordinator else self._job
            self._job = dataclasses.replace(job, generation=self._directory.next_generation())
        for supervised in self._workers:
            if not (supervised.is_running or self._is_away(supervised) or self._is_closing):
                supervised.start(self._job)

    def _ports(self) -> dict[Role, dict[str, int]]:
        ports = {
            Role("learner", i): {"port": each.port} for i, each in enumerate(self._job.replays)
        }
        ports[CHIEF]["control_port"] = self._job.control.port
        if self._coordinator and (served := self._coordinator.ports_of(Role("tensorboard"))):
            ports[Role("tensorboard")] = {"port": served[0]}
        return ports

    def _listen(self) -> None:
        start = time.monotonic()
        channels: list[Any] = [
            each for supervised in self._running for each in supervised.worker.channels
        ]
        channels += self._coordinator.sockets if self._coordinator else []
        has_dead = any(supervised.worker.exit_code is not None for supervised in self._running)
        connection.wait(channels, 0.01 if has_dead else _TICK_SECONDS)
        # Time in which this process did not run either, as after Ctrl-Z, is no silence.
        seconds = min(time.monotonic() - start, 5 * _TICK_SECONDS)
        self._stuck_seconds += seconds
        for notice in self._coordinator.serve() if self._coordinator else []:
            self._display.say(notice)
        is_learner_silent = any(
            supervised.is_running and supervised.silent_seconds > _ACTOR_GRACE_SECONDS
            for supervised in self._learners
        )
        for supervised in self._running:
            if supervised.role.is_learner or not is_learner_silent:
                supervised.silent_seconds += seconds
            self._read(supervised)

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
                for other in self._running:
                    if not other.role.is_learner:
                        other.worker.ask_to_stop()

    def _tend(self) -> None:
        # A role that died without a word may be why another one failed, so it is looked at first.
        for supervised in sorted(
            self._running, key=lambda supervised: supervised.failure is not None
        ):
            if not supervised.is_running:  # it went down with a learner
                continue
            is_dead = supervised.worker.exit_code is not None
            # Its last words may have come since, and the learner's may explain its leaving.
            self._read(supervised)
            self._read(self._chief)
            if self._final_failure:
                raise RunError(self._final_failure)
            if self._is_finished or signals.received():
                return
            if supervised is not self._chief and self._is_closing:
                continue
            if is_dead:
                self._recover(supervised, supervised.explain_death(), can_restart=True)
            elif not self._is_debug and supervised.silent_seconds > self._allowance_seconds(
                supervised
            ):
                self._recover(
                    supervised, supervised.explain_hang(), supervised.worker.can_be_killed
                )
            elif not self._is_debug and supervised.is_newly_slow(self._config.hang_seconds):
                self._display.say(
                    f"Still waiting for {supervised.role} to start, compile or save; "
                    f"it may take {self._allowance_seconds(supervised):.0f} s."
                )
        self._check_absences()

    def _check_absences(self) -> None:
        away = [str(p.role) for p in self._workers if p.role.is_essential and self._is_away(p)]
        if not away:
            self._stuck_seconds = 0.0
        elif self._coordinator and self._stuck_seconds > self._coordinator.wait_seconds:
            raise RunError(
                f"the run has stood still for {self._coordinator.wait_seconds:g} s (wait_seconds) "
                f"without {', '.join(away)}"
            )

    def _allowance_seconds(self, supervised: SupervisedWorker) -> float:
        seconds = self._config.hang_seconds
        if supervised.needs_patience:
            seconds = max(seconds, supervised.patience_seconds)
        return seconds if supervised.role.is_learner else seconds + _ACTOR_GRACE_SECONDS

    def _recover(self, supervised: SupervisedWorker, cause: str, can_restart: bool) -> None:
        is_learner = supervised.role.is_learner
        failures = supervised.count_failure(self._checkpoint_frames if is_learner else self._frames)
        supervised.end()
        if self._is_debug or not can_restart:
            raise RunError(f"{supervised.role} {cause}")
        first, *rest = cause.splitlines()
        brief = " ".join([first, *rest[-1:]])
        if failures <= self._config.max_restarts:
            verb = "Waiting for" if self._is_away(supervised) else "Restarting"
            self._display.say(f"{verb} {supervised.role}, which {brief}")
        elif supervised.role.is_essential:
            raise RunError(
                f"giving up after {failures} failures in a row: {supervised.role} {cause}"
            )
        else:
            self._display.say(f"Warning: going on without {supervised.role}, which {brief}")
            self._workers.remove(supervised)
        if is_learner:
            self._stop(self._workers, self._workers, _OTHERS_STOP_SECONDS)
            self._job = dataclasses.replace(self._job, started_at=time.monotonic())

    def _stop_all(self) -> None:
        self._stop([self._chief], self._learners, _LEARNER_STOP_SECONDS)  # it stops the others
        self._stop(self._workers, self._workers, _OTHERS_STOP_SECONDS)

    def _stop(
        self,
        asked: Sequence[SupervisedWorker],
        ended: Sequence[SupervisedWorker],
        grace_seconds: float,
    ) -> None:
        for supervised in asked:
            if supervised.is_running:
                supervised.worker.ask_to_stop()
        workers = [supervised for supervised in ended if supervised.is_running]
        deadline = time.monotonic() + grace_seconds
        while time.monotonic() < deadline and any(p.worker.exit_code is None for p in workers):
            self._listen()
        for supervised in workers:
            supervised.end()
            self._read(supervised)
