"""Runs a TPU's learner in a new interpreter, the only one that may load the TPU's library.

TensorFlow loads that library as it is imported, which locks the TPU for one process. The launcher
imported it without, and a fork cannot import it again.
"""

import contextlib
import dataclasses
import json
import os
import signal
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from volley.launch.roles.channel import HANDLED_SIGNALS, Channel
from volley.launch.rundir import plugin_copies
from volley.launch.system import runtime
from volley.launch.system.cores import Placement

if TYPE_CHECKING:
    from volley.launch.roles.job import Job

_MAIN = f"import sys; sys.path = sys.argv[2:]; import {__name__} as m; m.main(int(sys.argv[1]))"


def exec_learner(job: "Job", restarts: int, pipe: Connection) -> NoReturn:
    """Replaces this process, which keeps its id, its log and its pipe to the supervisor."""
    state = {
        "job": job.to_json(),
        "placement": vars(job.placement),
        "started_at": job.started_at,
        "restarts": restarts,
        "pipe": pipe.fileno(),
    }
    with tempfile.TemporaryFile("w+") as file:
        json.dump(state, file)
        file.seek(0)
        for descriptor in (file.fileno(), pipe.fileno()):
            os.set_inheritable(descriptor, True)
        signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)  # until they have handlers again
        # Not 1, which would load the library without asking for its lock.
        os.environ.pop(runtime.TPU_VARIABLE, None)
        os.execv(sys.executable, [sys.executable, "-c", _MAIN, str(file.fileno()), *sys.path])


def main(descriptor: int) -> NoReturn:
    with os.fdopen(descriptor) as file:
        state = json.load(file)
    os.set_inheritable(state["pipe"], False)
    channel = Channel(Connection(state["pipe"], readable=False))
    channel.handle_signals()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
    sys.stdout = sys.stderr
    channel.serve(lambda: _learn(state, channel))
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    os._exit(0)  # without waiting for threads that the work has left behind


def _learn(state: dict[str, Any], channel: Channel) -> None:
    # What the import says of the TPU belongs in the log.
    from volley.launch.roles.job import Job
    from volley.launch.roles.role import CHIEF

    # A TPU has one learner, which is thus the chief and sees the run's folder.
    plugin_copies.use(Path(state["job"]["directory"]))
    job = dataclasses.replace(
        Job.from_json(state["job"], own_cores=1),
        placement=Placement(**state["placement"]),
        started_at=state["started_at"],
    )
    CHIEF.start_tensorflow(job)
    CHIEF.run(job, state["restarts"], channel)
