"""Starts, polls, restarts and stops `volley` commands: a run's roles, or a sweep's runs."""

import time
from collections.abc import Callable, Collection, Iterator
from typing import Generic, Protocol, TypeVar

from volley.launch.launchers.command import CommandState
from volley.launch.system import signals
from volley.launch.system.restart_policy import RestartPolicy

Key = TypeVar("Key")

_TICK_SECONDS = 0.2


class Handle(Protocol):
    """A `Command` or a `RayCommand`."""

    def poll(self) -> CommandState: ...
    def stop(self) -> None: ...
    def kill(self) -> None: ...


class ProcessManager(Generic[Key]):
    """Its user decides what each exit means. Use it inside `signals.deferred()`."""

    def __init__(
        self,
        start: Callable[[Key], Handle],
        on_poll: Callable[[Key, CommandState], None] = lambda *_: None,
    ) -> None:
        self._start, self._on_poll = start, on_poll
        self.policies: dict[Key, RestartPolicy] = {}
        self._start_at: dict[Key, float] = {}
        self._running: dict[Key, Handle] = {}
        self._exited: dict[Key, CommandState] = {}

    def add(self, key: Key, policy: RestartPolicy) -> None:
        self.policies[key] = policy
        self.schedule(key, 0.0)

    def schedule(self, key: Key, start_at: float) -> None:
        """Commands that are due together start in the order in which they were scheduled."""
        self._start_at[key] = start_at

    def restart(self, key: Key) -> bool:
        """Schedules a command that has exited, or gives False if its policy gives up."""
        may_restart = self.policies[key].record_failure()
        if may_restart:
            self.schedule(key, self.policies[key].restart_at)
        return may_restart

    def exits(self) -> Iterator[tuple[Key, CommandState]]:
        """Runs the commands and yields each exit, until none is left or a signal comes."""
        while (self._start_at or self._running or self._exited) and not signals.received():
            if self._exited:
                key = next(iter(self._exited))
                yield key, self._exited.pop(key)
                continue
            now = time.monotonic()
            for key in [key for key, start_at in self._start_at.items() if start_at <= now]:
                del self._start_at[key]
                self._running[key] = self._start(key)
                self.policies[key].record_start()
            time.sleep(_TICK_SECONDS)
            self._poll()

    def stop(self, keys: Collection[Key], timeout_seconds: float) -> None:
        """Asks these commands to end, and kills any that overrun. Their exits are not yielded."""
        for key in self._running.keys() & keys:
            self._running[key].stop()
        deadline = time.monotonic() + timeout_seconds
        while self._running.keys() & keys and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS / 4)
            self._poll()  # the others too, since they need their heartbeats
        for key in keys:
            self._start_at.pop(key, None)
            self._exited.pop(key, None)
            if key in self._running:
                self._running.pop(key).kill()

    def _poll(self) -> None:
        for key, command in list(self._running.items()):
            state = command.poll()
            self._on_poll(key, state)
            if state.status is not None:
                self._running.pop(key).kill()
                self._exited[key] = state
