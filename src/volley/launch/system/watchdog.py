"""A child's heartbeat and its current timeout, in shared memory that its parent reads.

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

from volley.common import linux
from volley.rl.core.monitor import Monitor

if TYPE_CHECKING:
    from volley.envs.base import BatchedEnv

Item = TypeVar("Item")

_MAX_STACK_BYTES = 2**20


class _Heartbeat(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_uint64),
        ("timeout_seconds", ctypes.c_double),
        ("in_grace_period", ctypes.c_bool),
    )


_heartbeat = _Heartbeat()  # read by nobody, until `Watch.enter` replaces it


class Watch:
    """The parent's side. Make it before the fork."""

    def __init__(self) -> None:
        self.heartbeat = _Heartbeat.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Heartbeat)))
        self.heartbeat.timeout_seconds = math.inf
        self.silent_seconds = 0.0
        self._count = 0
        self._stacks = linux.anonymous_file("stacks")
        self._taken_bytes = 0

    def enter(self) -> None:
        """Makes this process the watched one. A crash, or SIGUSR1, then leaves its stack."""
        global _heartbeat
        _heartbeat = self.heartbeat
        faulthandler.enable(self._stacks)
        faulthandler.register(signal.SIGUSR1, self._stacks)

    @property
    def setting(self) -> str:
        """Names the timeout that is in force."""
        return f"launcher.{'compile' if self.heartbeat.in_grace_period else 'hang'}_seconds"

    def add_time(self, seconds: float) -> None:
        count = self.heartbeat.count
        self.silent_seconds = self.silent_seconds + seconds if count == self._count else 0.0
        self._count = count

    def take_stack(self) -> str:
        """Gives what the child has written since the last call."""
        data = os.pread(self._stacks, _MAX_STACK_BYTES, self._taken_bytes)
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
        return _timeout(self._hang_seconds, in_grace_period=False)

    def grace_period(self) -> contextlib.AbstractContextManager[None]:
        return _timeout(self._compile_seconds, in_grace_period=True)

    def watched(self, rollout: Iterator[Item]) -> Iterator[Item]:
        """Times each step of an endless rollout. The first has a reset, and so a grace period."""
        with self.grace_period():
            item = next(rollout)
        while True:
            yield item
            with self.watching():
                item = next(rollout)

    @contextlib.contextmanager
    def closing(self, envs: "BatchedEnv") -> Iterator[None]:
        try:
            yield
        finally:
            with self.watching():
                envs.close()


@contextlib.contextmanager
def _timeout(seconds: float, in_grace_period: bool) -> Iterator[None]:
    before = _heartbeat.timeout_seconds, _heartbeat.in_grace_period
    _heartbeat.count += 1
    _heartbeat.timeout_seconds, _heartbeat.in_grace_period = seconds, in_grace_period
    try:
        yield
    finally:
        _heartbeat.count += 1
        _heartbeat.timeout_seconds, _heartbeat.in_grace_period = before
