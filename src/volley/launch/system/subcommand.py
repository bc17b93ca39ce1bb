"""Runs the `volley` command as a child of another Python process."""

import json
import os
import signal
import sys

from volley.common import linux
from volley.launch.system import exit_report

# With `-m`, a file in the current folder could shadow a package.
COMMAND = (
    sys.executable,
    "-c",
    "import sys; sys.path = [p for p in sys.path if p]; import volley.__main__",
)
PARENT_VARIABLE = "VOLLEY_PARENT"


def child_environment(report_descriptor: int | None = None) -> dict[str, str]:
    """With this, a command finds the modules that this process finds, and ends when it dies."""
    parent = {"pid": os.getpid(), "path": list(map(str, sys.path)), "report": report_descriptor}
    return os.environ | {PARENT_VARIABLE: json.dumps(parent)}


def attach_to_parent() -> None:
    """The command's side of `child_environment`."""
    parent = json.loads(os.environ.get(PARENT_VARIABLE, "{}"))
    if parent.get("pid") == os.getppid():
        linux.signal_at_parents_death(signal.SIGTERM)
        sys.path += [folder for folder in parent["path"] if folder not in sys.path]
        if parent["report"] is not None:
            exit_report.send_to(parent["report"])
