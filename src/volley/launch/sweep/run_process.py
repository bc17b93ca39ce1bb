"""One run of a sweep, as a `volley train` that never outlives its parent."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from volley.launch.rundir.sweep_folder import RUN_LOG
from volley.launch.system import subcommand


def arguments(run: Path | str) -> list[str]:
    # A host that cannot see the folder then fails, and does not begin a default run there.
    return ["train", f"--run_dir={run}", f"--config={run}/config.json"]


class Training:
    def __init__(self, run: Path, env: Mapping[str, str], cores: Sequence[int] = ()) -> None:
        with (run / RUN_LOG).open("ab") as log:
            self._process = subprocess.Popen(
                [*subcommand.COMMAND, *arguments(run)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=subcommand.callee_environment() | dict(env),
                start_new_session=True,
                preexec_fn=(lambda: os.sched_setaffinity(0, cores)) if cores else None,
            )

    def poll(self) -> int | None:
        return self._process.poll()

    def stop(self) -> None:
        """Has it save and end."""
        self._process.terminate()
