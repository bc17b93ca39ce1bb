"""Ctrl-C, SIGTERM and a closed terminal: ending at once, or when the run has been saved."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator

_DUPLICATE_SECONDS = 3.0

_received: list[int] = []
_deferrals: list[None] = []
_raised_at: list[float] = []
os.register_at_fork(after_in_child=_deferrals.clear)  # a fork does not watch for its parent


def install() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, _handle)
    sys.unraisablehook = _repeat_if_dropped


def received() -> int | None:
    return _received[0] if _received else None


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Inside, a signal raises nothing, and the caller watches `received`."""
    _deferrals.append(None)
    try:
        yield
    finally:
        _deferrals.pop()


def _handle(number: int, _frame: object) -> None:
    _received.append(number)
    # Ctrl-C reaches a watched child twice, the second time from its parent, as it cleans up.
    is_duplicate = any(time.monotonic() - at < _DUPLICATE_SECONDS for at in _raised_at)
    if not (_deferrals or is_duplicate):
        _raised_at.append(time.monotonic())
        raise KeyboardInterrupt


def _repeat_if_dropped(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops an interrupt that strikes a destructor or a callback, as every import has."""
    if unraisable.exc_type is KeyboardInterrupt and _received:
        _raised_at.clear()
        threading.Timer(0.01, os.kill, [os.getpid(), _received[0]]).start()
    else:
        sys.__unraisablehook__(unraisable)
