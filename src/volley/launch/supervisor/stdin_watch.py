"""Reads a launcher's heartbeats on standard input, so that a role never outlives its launcher."""

import os
import select
import signal
import threading
import time

_STOP_SECONDS = 12.0  # a healthy role saves and ends within 10


def start(silence_seconds: float) -> None:
    """Stops this process as SIGTERM does, once its input has ended or fallen silent."""

    def watch() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while select.select([0], [], [], silence_seconds)[0] and os.read(0, 2**16):
            pass
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_STOP_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="stdin watch", daemon=True).start()
