"""A `volley` command that runs as a child process."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

from volley.common.errors import InputError
from volley.launch.system import exit_report


class CommandState(NamedTuple):
    status: int | None = None  # None while it runs, and -N if signal N ended it
    lines: Sequence[str] = ()  # printed since the last poll, if its output comes through a pipe
    error: str | None = None  # from its exit report, if that comes through a pipe


class Command:
    def __init__(self, words: Sequence[str], **popen_options: Any) -> None:
        # In a session of its own, Ctrl-C misses it, and the parent stops its commands in order.
        self._process = subprocess.Popen(words, start_new_session=True, **popen_options)

    def poll(self) -> CommandState:
        """Never blocks."""
        return CommandState(self._process.poll())

    def stop(self) -> None:
        """Asks it to save and end."""
        self._process.terminate()

    def kill(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class PipedCommand(Command):
    """Runs `volley role --launch_spec=-`, which may be on another host and out of signals' reach.

    Its standard input takes the launch spec and then a heartbeat with each poll, and it stops when
    that is closed. Its standard output carries the exit report, and its standard error the rest.
    """

    def __init__(self, words: Sequence[str], launch_spec_text: str) -> None:
        pipe = subprocess.PIPE
        super().__init__(words, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._pipes = self._process.stdin, self._process.stdout, self._process.stderr
        self._stdin, self._stdout, self._stderr = self._pipes
        for each in self._pipes:
            os.set_blocking(each.fileno(), False)
        self._unsent = launch_spec_text.encode() + b"\n"
        self._unread = {self._stdout: b"", self._stderr: b""}
        self._error: str | None = None

    def poll(self) -> CommandState:
        status = self._process.poll()
        with contextlib.suppress(OSError, ValueError):  # it is gone, or has been stopped
            self._unsent = self._unsent[self._stdin.write(self._unsent) or 0 :] or b"\n"
        lines = []
        for line in filter(None, self._read_lines(self._stdout, status is not None)):
            try:
                self._error = exit_report.parse(line).error
            except InputError:  # from a login script or a set-up line
                lines.append(line)
        lines += self._read_lines(self._stderr, status is not None)
        return CommandState(status, lines, self._error)

    def stop(self) -> None:
        self._stdin.close()

    def kill(self) -> None:
        super().kill()
        for pipe in self._pipes:
            pipe.close()

    def _read_lines(self, pipe: IO[bytes], has_ended: bool) -> list[str]:
        *lines, rest = (self._unread[pipe] + (pipe.read() or b"")).split(b"\n")
        if has_ended and rest:
            lines, rest = [*lines, rest], b""
        self._unread[pipe] = rest
        return [line.removesuffix(b"\r").decode(errors="replace") for line in lines]
