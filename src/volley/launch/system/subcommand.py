"""Runs the `volley` command as a child of another Python process."""

import json
import os
import signal
import sys

from volley.launch.system import signals

# With `-m`, a file in the current folder could shadow a package.
COMMAND = (
    sys.executable,
    "-c",
    "import sys; sys.path = [p for p in sys.path if p]; import volley.__main__",
)
CALLER_VARIABLE = "VOLLEY_CALLER"


def callee_environment() -> dict[str, str]:
    """With this, a command finds the modules that this process finds, and ends when it dies."""
    caller = {"pid": os.getpid(), "path": list(map(str, sys.path))}
    return os.environ | {CALLER_VARIABLE: json.dumps(caller)}


def follow_caller() -> None:
    """Under the Python API, finds the modules that the caller finds, and stops when it dies."""
    caller = json.loads(os.environ.get(CALLER_VARIABLE, "{}"))
    if caller.get("pid") == os.getppid():
        signals.at_parents_death(signal.SIGTERM)
        sys.path += [folder for folder in caller["path"] if folder not in sys.path]
