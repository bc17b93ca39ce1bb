"""Ctrl-C, SIGTERM and a closed terminal: ending at once, or when the run has been saved."""

import contextlib
import ctypes
import signal
import time
from collections.abc import Iterator

_PR_SET_PDEATHSIG = 1
_REPEAT_SECONDS = 1.0

_received: list[tuple[int, float]] = []  # each with its time
_deferrals: list[None] = []


def install() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, _handle)


def received() -> int | None:
    return _received[0][0] if _received else None


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Inside, a signal raises nothing, and the caller watches `received`."""
    _deferrals.append(None)
    try:
        yield
    finally:
        _deferrals.pop()


def _handle(number: int, _frame: object) -> None:
    # Ctrl-C reaches a watched child twice, the second time from its parent, as it cleans up.
    is_repeat = bool(_received) and time.monotonic() - _received[0][1] < _REPEAT_SECONDS
    _received.append((number, time.monotonic()))
    if not (_deferrals or is_repeat):
        raise KeyboardInterrupt


def at_parents_death(number: int) -> None:
    """Has the kernel send this process a signal then."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))
