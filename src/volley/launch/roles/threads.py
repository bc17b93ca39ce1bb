"""Further threads of a role, whose failures and hangs become the role's."""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator

from volley.launch.roles.channel import Channel
from volley.rl.core.monitor import Monitor, Stopped

_LONGEST_TICK_SECONDS = 1.0  # a pause of the whole process, as after Ctrl-Z, is no silence
_STOP_SECONDS = 0.5


class _Thread(threading.Thread, Monitor):
    def __init__(self, name: str, work: Callable[[Monitor], None], channel: Channel) -> None:
        super().__init__(name=name, daemon=True)
        self._work, self._channel = work, channel
        self.silent_seconds, self.grace_periods = 0.0, 0
        self.is_stopping = False
        self.failure: BaseException | None = None

    def run(self) -> None:
        try:
            self._work(self)
        except Stopped:
            self.is_stopping = True
        except BaseException as error:
            self.failure = error

    def heartbeat(self) -> None:
        self.silent_seconds = 0.0
        if self.is_stopping:
            raise Stopped

    @contextlib.contextmanager
    def grace_period(self) -> Iterator[None]:
        self.grace_periods += 1
        yield
        self.silent_seconds, self.grace_periods = 0.0, self.grace_periods - 1

    def say(self, message: str) -> None:
        self._channel.say(message)


class WatchedThreads(contextlib.AbstractContextManager["WatchedThreads"]):
    """The channel checks them with each heartbeat that it sends."""

    def __init__(self, channel: Channel, hang_seconds: float, grace_seconds: float) -> None:
        self._channel, self._hang_seconds = channel, hang_seconds
        self._grace_seconds = max(grace_seconds, hang_seconds)
        self._threads: list[_Thread] = []
        self._checked_at = time.monotonic()
        channel.check_threads = self._check

    def start(self, name: str, work: Callable[[Monitor], None]) -> None:
        self._threads.append(_Thread(name, work, self._channel))
        self._threads[-1].start()

    def __exit__(self, *_: object) -> None:
        threads, self._threads = self._threads, []
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in threads:
            thread.is_stopping = True
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _check(self) -> None:
        seconds = min(time.monotonic() - self._checked_at, _LONGEST_TICK_SECONDS)
        self._checked_at = time.monotonic()
        for thread in self._threads:
            if thread.failure:
                raise thread.failure
            thread.silent_seconds += 0 if thread.is_stopping else seconds
            limit_seconds = self._grace_seconds if thread.grace_periods else self._hang_seconds
            if thread.silent_seconds > limit_seconds:
                stack = traceback.format_stack(sys._current_frames().get(thread.ident or 0))
                raise TimeoutError(
                    f"{''.join(stack)}{thread.name} hung: no sign of life for {limit_seconds:g} s"
                )
