"""Starts and ends the tracker's process, on the chief learner's host."""

import contextlib
import math
import os
import signal
import sys
import time
from collections.abc import Iterator

from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.system import forking, signals
from volley.launch.system.display import say
from volley.launch.trackers.tracker import Outcome

_MAIN = (
    "import sys; sys.path = sys.argv[3:]; "
    "from volley.launch.trackers import sender; sender.main(*sys.argv[1:3])"
)
_STOP_SECONDS = 1.5  # what the roles leave of the 10 s in which a signal ends a run


def command(directory: RunDirectory) -> list[str]:
    return [sys.executable, "-c", _MAIN, str(directory.path), directory.run_id, *sys.path]


@contextlib.contextmanager
def tracking(directory: RunDirectory) -> Iterator[None]:
    """Tracks the run as its `config.json` says. Only leaving the block waits for the tracker."""
    reader, writer = os.pipe()
    arguments = command(directory)

    def start() -> None:
        os.dup2(reader, 0)
        os.execv(sys.executable, arguments)

    def outlast_the_run() -> None:
        """Slurm sends SIGTERM to all of a job's processes, and the run has yet to save."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    child = forking.Child("tracker", start, outlast_the_run)
    child.spare()
    outcome: Outcome = "failed"
    try:
        yield
        outcome = "stopped" if signals.received() else "finished"
    finally:
        os.write(writer, f"{outcome}\n".encode())
        deadline = math.inf
        with signals.deferred():
            while child.exit_code is None and time.monotonic() < deadline:
                if signals.received():
                    deadline = min(deadline, time.monotonic() + _STOP_SECONDS)
                time.sleep(0.05)
            child.kill()
        os.close(reader)
        os.close(writer)
        if child.exit_code:
            say(
                "Warning: the tracker may lack part of this run, which the next volley train on it "
                f"sends. See {directory.log_path('tracker')}"
            )
