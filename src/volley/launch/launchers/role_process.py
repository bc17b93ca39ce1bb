"""A command that runs `volley role --launch_spec=-`, seen from the launcher's end of its tether."""

import codecs
import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import NamedTuple, Protocol


class News(NamedTuple):
    lines: list[str]
    exit_code: int | None


class Tethered(Protocol):
    def poll(self) -> News:
        """Shows the role that its launcher lives, and gives what it has printed. Never blocks."""

    def release(self) -> None:
        """Has the role save and end."""

    def kill(self) -> None: ...


class TetheredProcess:
    def __init__(self, command: Sequence[str], launch_spec_text: str) -> None:
        # In a session of its own, Ctrl-C misses it, and the launcher stops the roles in order.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        for pipe in (self._input, self._output):
            os.set_blocking(pipe.fileno(), False)
        self._unsent = launch_spec_text.encode() + b"\n"
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._open_line = ""

    def poll(self) -> News:
        exit_code = self._process.poll()
        with contextlib.suppress(OSError, ValueError):  # it is gone, or has been released
            self._unsent = self._unsent[self._input.write(self._unsent) or 0 :] or b"\n"
        text = self._open_line + self._decoder.decode(self._output.read() or b"")
        *lines, self._open_line = text.split("\n")
        if exit_code is not None and self._open_line:
            lines, self._open_line = [*lines, self._open_line], ""
        return News([line.removesuffix("\r") for line in lines], exit_code)

    def release(self) -> None:
        self._input.close()

    def kill(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._input.close()
        self._output.close()
