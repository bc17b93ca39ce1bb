"""How long a child may go without a sign of life, in memory that its parent reads.

The parent keeps the time, since a hang in native code may stop every thread of the child.
"""

import contextlib
import ctypes
import faulthandler
import math
import mmap
import os
import signal
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar

from volley.rl.core.monitor import Monitor

if TYPE_CHECKING:
    from volley.envs.base import BatchedEnv

Item = TypeVar("Item")

_MOST_STACK_BYTES = 2**20


class _Signs(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_uint64),
        ("allowance_seconds", ctypes.c_double),
        ("needs_patience", ctypes.c_bool),
    )


_signs = _Signs()  # read by nobody, until `Watch.enter` replaces it


class Watch:
    """The parent's side. Make it before the fork."""

    def __init__(self) -> None:
        self.signs = _Signs.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Signs)))
        self.signs.allowance_seconds = math.inf
        self.silent_seconds = 0.0
        self._count = 0
        self._stacks = os.memfd_create("stacks")
        self._taken_bytes = 0

    def enter(self) -> None:
        """Makes this process the watched one. A crash, or SIGUSR1, then leaves its stack."""
        global _signs
        _signs = self.signs
        faulthandler.enable(self._stacks)
        faulthandler.register(signal.SIGUSR1, self._stacks)

    @property
    def setting(self) -> str:
        """Names the allowance that is in force."""
        return "launcher.compile_seconds" if self.signs.needs_patience else "launcher.hang_seconds"

    def add_time(self, seconds: float) -> None:
        count = self.signs.count
        self.silent_seconds = self.silent_seconds + seconds if count == self._count else 0.0
        self._count = count

    def take_stack(self) -> str:
        """Gives what the child has written since the last call."""
        data = os.pread(self._stacks, _MOST_STACK_BYTES, self._taken_bytes)
        self._taken_bytes += len(data)
        return data.decode(errors="replace").partition("Extension modules:")[0]

    def close(self) -> None:
        os.close(self._stacks)


class Watchdog(Monitor):
    """The child's side. Outside its contexts the child may take any time, as to fill a pipe."""

    def __init__(self, hang_seconds: float = math.inf, compile_seconds: float = math.inf) -> None:
        self._hang_seconds = hang_seconds
        self._compile_seconds = compile_seconds

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return _allowing(self._hang_seconds, needs_patience=False)

    def patience(self) -> contextlib.AbstractContextManager[None]:
        return _allowing(self._compile_seconds, needs_patience=True)

    def watched(self, play: Iterator[Item]) -> Iterator[Item]:
        """Passes on play that has no end. The first item takes a reset, and so gets patience."""
        with self.patience():
            item = next(play)
        while True:
            yield item
            with self.watching():
                item = next(play)

    @contextlib.contextmanager
    def closing(self, envs: "BatchedEnv") -> Iterator[None]:
        try:
            yield
        finally:
            with self.watching():
                envs.close()


@contextlib.contextmanager
def _allowing(seconds: float, needs_patience: bool) -> Iterator[None]:
    before = _signs.allowance_seconds, _signs.needs_patience
    _signs.count += 1
    _signs.allowance_seconds, _signs.needs_patience = seconds, needs_patience
    try:
        yield
    finally:
        _signs.count += 1
        _signs.allowance_seconds, _signs.needs_patience = before
