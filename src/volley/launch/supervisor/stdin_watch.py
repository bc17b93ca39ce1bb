"""Ties a role to its launcher through standard input, so that it never outlives that line."""

import os
import select
import signal
import threading
import time

_STOP_SECONDS = 12.0  # a role that is sound saves and ends within 10


def first_line() -> bytes:
    line = b""
    while b"\n" not in line and (data := os.read(0, 2**16)):
        line += data
    return line.partition(b"\n")[0]


def hold(silence_seconds: float) -> None:
    """Stops this process as SIGTERM does, once its input has ended or fallen silent."""

    def watch() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while select.select([0], [], [], silence_seconds)[0] and os.read(0, 2**16):
            pass
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_STOP_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="tether", daemon=True).start()
