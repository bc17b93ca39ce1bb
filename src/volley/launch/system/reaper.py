"""The parent of a forked child. When the child or the launcher ends, it kills all that is left.

On Linux it is a subreaper, so the kernel hands it every orphan below it, whatever the orphan's
session or process group. Elsewhere it reaches the child's process group. It runs as a script with
the standard library alone, and all signals blocked.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

_POLL_SECONDS = 0.02


def reap(launcher: int, child: int, report: int) -> None:
    """Writes the child's exit code to the descriptor `report`."""
    is_ending = False
    with contextlib.suppress(ChildProcessError):  # none is left
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == child:
                is_ending = True
                _report(report, status)
            elif not pid:
                if is_ending or os.getppid() != launcher:
                    _kill_children()  # whose own children are ours in the next round
                signal.sigwait({signal.SIGCHLD})


def reap_group(launcher: int, child: int, report: int) -> None:
    """Like `reap`, on a system that has no subreapers and no signal for a parent's death."""
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if os.getppid() != launcher:
            os.kill(child, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)
    with contextlib.suppress(OSError):  # none is left, or the child had no group of its own
        os.killpg(child, signal.SIGKILL)
    _report(report, ended[1])


def _report(descriptor: int, status: int) -> None:
    with contextlib.suppress(OSError):
        os.write(descriptor, b"%d" % os.waitstatus_to_exitcode(status))


def _kill_children() -> None:
    for pid in _children():
        with contextlib.suppress(OSError):
            # This fails for any but our own child, whose id is nobody else's until we reap it.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            os.kill(pid, signal.SIGKILL)


def _children() -> Iterator[int]:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):  # it has ended meanwhile
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(process.name)


if __name__ == "__main__":
    is_subreaper, *arguments = map(int, sys.argv[1:])
    (reap if is_subreaper else reap_group)(*arguments)
