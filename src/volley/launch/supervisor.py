"""Starts a run's roles, restarts those that die or hang, and leaves none behind."""

import dataclasses
import signal
import time
from collections.abc import Sequence
from multiprocessing import connection
from typing import Any

from volley.errors import RunError
from volley.launch import forking, signals
from volley.launch.cluster.desk import Desk
from volley.launch.display import Display
from volley.launch.job import Job
from volley.launch.post import Post
from volley.launch.roles import CHIEF, Role, roles_of
from volley.launch.roster import Roster
from volley.launch.run_directory import RunDirectory
from volley.launch.watchdog import Watchdog
from volley.launch.workers import Start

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
        desk: Desk | None,
        display: Display,
        is_debug: bool,
    ) -> None:
        """The desk's roles run on whichever hosts call it, and all others on this one."""
        self._job = job
        self._directory = directory
        self._desk = desk
        self._display = display
        self._is_debug = is_debug
        self._config = job.config.launcher
        starts = dict.fromkeys(roles_of(job.config, job.placement), start_here)
        starts |= dict.fromkeys(desk.roles, desk.start) if desk else {}
        self._posts = [
            Post(role, start, directory.log_path(str(role))) for role, start in starts.items()
        ]
        self._chief = self._posts[0]
        self._learners = [post for post in self._posts if post.role.is_learner]
        self._roster = Roster(directory)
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
                        self._roster.update(self._posts, self._ports())
                        self._listen()
                        self._tend()
            finally:
                self._stop_all()
                forking.kill_descendants()
        if self._final_failure:
            raise RunError(self._final_failure)
        return self._summary

    @property
    def _running(self) -> list[Post]:
        return [post for post in self._posts if post.is_running]

    def _is_away(self, post: Post) -> bool:
        return bool(self._desk and post.role in self._desk.roles and not self._desk.has(post.role))

    def _pause(self, *_: object) -> None:
        """Passes Ctrl-Z on to the roles."""
        for post in self._running:
            post.worker.set_paused(True)
        signal.raise_signal(signal.SIGSTOP)
        for post in self._running:
            post.worker.set_paused(False)

    def _start_waiting(self) -> None:
        """The learners start together, and every other role once they have."""
        if not self._chief.is_running:
            if any(map(self._is_away, self._learners)):
                return
            self._summary, self._is_closing = None, False
            job = self._desk.with_learners(self._job) if self._desk else self._job
            self._job = dataclasses.replace(job, generation=self._directory.next_generation())
        for post in self._posts:
            if not (post.is_running or self._is_away(post) or self._is_closing):
                post.start(self._job)

    def _ports(self) -> dict[Role, dict[str, int]]:
        ports = {
            Role("learner", i): {"port": each.port} for i, each in enumerate(self._job.replays)
        }
        ports[CHIEF]["control_port"] = self._job.control.port
        if self._desk and (served := self._desk.ports_of(Role("tensorboard"))):
            ports[Role("tensorboard")] = {"port": served[0]}
        return ports

    def _listen(self) -> None:
        start = time.monotonic()
        channels: list[Any] = [each for post in self._running for each in post.worker.channels]
        channels += self._desk.sockets if self._desk else []
        has_dead = any(post.worker.exit_code is not None for post in self._running)
        connection.wait(channels, 0.01 if has_dead else _TICK_SECONDS)
        # Time in which this process did not run either, as after Ctrl-Z, is no silence.
        seconds = min(time.monotonic() - start, 5 * _TICK_SECONDS)
        self._stuck_seconds += seconds
        for notice in self._desk.serve() if self._desk else []:
            self._display.say(notice)
        is_learner_silent = any(
            post.is_running and post.silent_seconds > _ACTOR_GRACE_SECONDS
            for post in self._learners
        )
        for post in self._running:
            if post.role.is_learner or not is_learner_silent:
                post.silent_seconds += seconds
            self._read(post)

    def _read(self, post: Post) -> None:
        for message in post.messages():
            if "say" in message:
                self._display.say(message["say"])
            if "progress" in message:
                self._stuck_seconds = 0.0
                self._frames = message["progress"]["frames"]
                self._checkpoint_frames = message["progress"]["checkpoint_frames"]
                self._display.show(message["progress"])
            if "summary" in message:
                self._summary, self._is_finished = message["summary"], message["is_finished"]
            if message.get("is_final") and post.role.is_essential:
                self._final_failure = f"the {post.role} stopped: {message['failure']}"
            if "is_closing" in message:
                self._is_closing = True
                for other in self._running:
                    if not other.role.is_learner:
                        other.worker.ask_to_stop()

    def _tend(self) -> None:
        # A role that died without a word may be why another one failed, so it is looked at first.
        for post in sorted(self._running, key=lambda post: post.failure is not None):
            if not post.is_running:  # it went down with a learner
                continue
            is_dead = post.worker.exit_code is not None
            # Its last words may have come since, and the learner's may explain its leaving.
            self._read(post)
            self._read(self._chief)
            if self._final_failure:
                raise RunError(self._final_failure)
            if self._is_finished or signals.received():
                return
            if post is not self._chief and self._is_closing:
                continue
            if is_dead:
                self._recover(post, post.explain_death(), can_restart=True)
            elif not self._is_debug and post.silent_seconds > self._allowance_seconds(post):
                self._recover(post, post.explain_hang(), post.worker.can_be_killed)
            elif not self._is_debug and post.is_newly_slow(self._config.hang_seconds):
                self._display.say(
                    f"Still waiting for {post.role} to start, compile or save; "
                    f"it may take {self._allowance_seconds(post):.0f} s."
                )
        self._check_absences()

    def _check_absences(self) -> None:
        away = [str(p.role) for p in self._posts if p.role.is_essential and self._is_away(p)]
        if not away:
            self._stuck_seconds = 0.0
        elif self._desk and self._stuck_seconds > self._desk.wait_seconds:
            raise RunError(
                f"the run has stood still for {self._desk.wait_seconds:g} s (wait_seconds) "
                f"without {', '.join(away)}"
            )

    def _allowance_seconds(self, post: Post) -> float:
        seconds = self._config.hang_seconds
        if post.needs_patience:
            seconds = max(seconds, post.patience_seconds)
        return seconds if post.role.is_learner else seconds + _ACTOR_GRACE_SECONDS

    def _recover(self, post: Post, cause: str, can_restart: bool) -> None:
        is_learner = post.role.is_learner
        failures = post.count_failure(self._checkpoint_frames if is_learner else self._frames)
        post.end()
        if self._is_debug or not can_restart:
            raise RunError(f"{post.role} {cause}")
        first, *rest = cause.splitlines()
        brief = " ".join([first, *rest[-1:]])
        if failures <= self._config.max_restarts:
            verb = "Waiting for" if self._is_away(post) else "Restarting"
            self._display.say(f"{verb} {post.role}, which {brief}")
        elif post.role.is_essential:
            raise RunError(f"giving up after {failures} failures in a row: {post.role} {cause}")
        else:
            self._display.say(f"Warning: going on without {post.role}, which {brief}")
            self._posts.remove(post)
        if is_learner:
            self._stop(self._posts, self._posts, _OTHERS_STOP_SECONDS)
            self._job = dataclasses.replace(self._job, started_at=time.monotonic())

    def _stop_all(self) -> None:
        self._stop([self._chief], self._learners, _LEARNER_STOP_SECONDS)  # it stops the others
        self._stop(self._posts, self._posts, _OTHERS_STOP_SECONDS)

    def _stop(self, asked: Sequence[Post], ended: Sequence[Post], grace_seconds: float) -> None:
        for post in asked:
            if post.is_running:
                post.worker.ask_to_stop()
        posts = [post for post in ended if post.is_running]
        deadline = time.monotonic() + grace_seconds
        while time.monotonic() < deadline and any(p.worker.exit_code is None for p in posts):
            self._listen()
        for post in posts:
            post.end()
            self._read(post)
