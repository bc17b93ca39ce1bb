"""The parent of a forked child. When the child or the launcher ends, it kills all that is left.

It is a subreaper, so the kernel hands it every orphan below it, whatever the orphan's session or
process group. It runs as a script with the standard library alone, and all signals blocked.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path


def reap(launcher: int, child: int, report: int) -> None:
    """Writes the child's exit code to the descriptor `report`."""
    is_ending = False
    with contextlib.suppress(ChildProcessError):  # none is left
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == child:
                is_ending = True
                with contextlib.suppress(OSError):
                    os.write(report, b"%d" % os.waitstatus_to_exitcode(status))
            elif not pid:
                if is_ending or os.getppid() != launcher:
                    _kill_children()  # whose own children are ours in the next round
                signal.sigwait({signal.SIGCHLD})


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
    reap(*map(int, sys.argv[1:]))
