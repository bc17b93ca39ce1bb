"""Where a role runs: in a process of its own (`local`) or in a thread (`inline`)."""

import abc
import contextlib
import functools
import json
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from volley.launch.roles.channel import Channel
from volley.launch.roles.role import Role
from volley.launch.system import forking

if TYPE_CHECKING:  # a node agent may run without TensorFlow
    from volley.launch.roles.job import Job

Work = Callable[[Channel], None]


def append_to_log(log: Path, text: str) -> None:
    # A full disk must not hide the message that says so.
    if text:
        with contextlib.suppress(OSError), log.open("a", errors="backslashreplace") as file:
            file.write(text)


def is_noise(line: str) -> bool:
    return line.startswith(("[reverb/", "Extension mod"))


class Worker(abc.ABC):
    """One start of a role."""

    host: str
    pid: int | None
    can_be_killed = True

    @property
    def channels(self) -> list[Connection]:
        """Gives what to wait on for its next message."""
        return []

    @property
    def is_lost(self) -> bool:
        """Whether its host is out of reach."""
        return False

    @abc.abstractmethod
    def messages(self) -> Iterator[dict[str, Any]]:
        """Yields what the role has sent through its `Channel`, without waiting."""

    @property
    @abc.abstractmethod
    def exit_code(self) -> int | None:
        """None while the role runs, and -N if signal N ended it."""

    @abc.abstractmethod
    def send_signal(self, number: int) -> None:
        """SIGTERM asks it to stop, and SIGSTOP and SIGCONT pause and resume it."""

    @abc.abstractmethod
    def log_stack(self) -> None:
        """Writes where the role is to its log."""

    @abc.abstractmethod
    def kill(self) -> None: ...


# Starts a role, given the job, how often it has been started before, and its log.
Start = Callable[[Role, "Job", int, Path], Worker]


class _LocalWorker(Worker):
    def __init__(self) -> None:
        self.host = socket.gethostname()
        self._pipe, self._sender = multiprocessing.Pipe(duplex=False)
        self._channel = Channel(self._sender)

    @property
    def channels(self) -> list[Connection]:
        return [self._pipe] if self.exit_code is None else []

    def messages(self) -> Iterator[dict[str, Any]]:
        with contextlib.suppress(EOFError, OSError):
            while self._pipe.poll():
                yield json.loads(self._pipe.recv_bytes())


class ProcessWorker(forking.Child, _LocalWorker):
    pid: int

    def __init__(self, role: Role, work: Work, log: Path) -> None:
        _LocalWorker.__init__(self)

        def work_with_log() -> None:
            with log.open("ab") as file:
                os.dup2(file.fileno(), 1)
                os.dup2(file.fileno(), 2)
            sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace")
            work(self._channel)

        serve = functools.partial(self._channel.serve, work_with_log)
        super().__init__(str(role), serve, self._channel.handle_signals)
        self._sender.close()

    def log_stack(self) -> None:
        self.send_signal(signal.SIGUSR1)
        time.sleep(0.3)


class ThreadWorker(_LocalWorker):
    can_be_killed = False

    def __init__(self, work: Work, log: Path) -> None:
        super().__init__()
        self.pid = os.getpid()
        self._log = log
        run = functools.partial(work, self._channel)
        self._thread = threading.Thread(target=self._channel.serve, args=[run], daemon=True)
        self._thread.start()

    @property
    def exit_code(self) -> int | None:
        return None if self._thread.is_alive() else 0

    def send_signal(self, number: int) -> None:
        if number == signal.SIGTERM:  # a thread pauses with its process
            self._channel.is_stopping = True

    def log_stack(self) -> None:
        frame = sys._current_frames().get(self._thread.ident or 0)
        append_to_log(self._log, "".join(traceback.format_stack(frame)))

    def kill(self) -> None:
        """A thread ends with its process."""
