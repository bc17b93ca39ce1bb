"""A role's messages to its supervisor, as JSON through a pipe."""

import contextlib
import faulthandler
import json
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from volley.common.errors import InputError, RunError
from volley.rl.core.monitor import Monitor, Stopped

HANDLED_SIGNALS = {signal.SIGTERM, signal.SIGUSR1}

_HEARTBEAT_SECONDS = 0.25


class Channel(Monitor):
    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe
        self.check_threads: Callable[[], None] = lambda: None  # raises if one has failed or hangs
        self._last_heartbeat = 0.0
        self.is_stopping = False

    def handle_signals(self) -> None:
        """In a role's own process, signals are how the supervisor asks for a stop or a stack."""
        faulthandler.enable(2)
        faulthandler.register(signal.SIGUSR1, 2)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "is_stopping", True))

    def serve(self, run_role: Callable[[], None]) -> None:
        """Runs a role, and reports how it failed if it does."""
        try:
            run_role()
        except Stopped:
            pass
        except BaseException as error:
            trace = "".join(traceback.format_exception(error))
            is_final = isinstance(error, InputError | RunError)  # no restart would mend it
            self.send(failure=str(error) if is_final else trace, is_final=is_final, log=trace)

    def send(self, **message: Any) -> None:
        with contextlib.suppress(OSError):  # the supervisor has given up on this role
            self.pipe.send_bytes(json.dumps(message).encode())

    def heartbeat(self) -> None:
        if self.is_stopping:
            raise Stopped
        if time.monotonic() - self._last_heartbeat > _HEARTBEAT_SECONDS:
            self._last_heartbeat = time.monotonic()
            self.check_threads()
            self.send()

    @contextlib.contextmanager
    def grace_period(self) -> Iterator[None]:
        self.send(in_grace_period=True)
        yield  # no `finally`: after a failure, the grace period lasts while the role closes
        self.send(in_grace_period=False)

    def say(self, message: str) -> None:
        self.send(say=message, log=message)

    def show(self, progress: dict[str, Any]) -> None:
        self.send(progress=progress)
