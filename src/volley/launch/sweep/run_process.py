"""One run of a sweep, as a `volley train` that never outlives its parent."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from volley.common import linux, run_files
from volley.launch.launchers.command import Command
from volley.launch.system import exit_report, subcommand


def arguments(run: Path | str) -> list[str]:
    exit_file = f"{exit_report.FILE_OPTION}{run}/{run_files.EXIT}"
    # A host that cannot see the folder then fails, and does not begin a default run there.
    return [exit_file, "train", f"--run_dir={run}", f"--config={run}/{run_files.CONFIG}"]


def start(run: Path, env: Mapping[str, str], cores: Sequence[int] = ()) -> Command:
    with (run / run_files.TRAIN_LOG).open("ab") as log:
        return Command(
            [*subcommand.COMMAND, *arguments(run)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=subcommand.child_environment() | dict(env),
            preexec_fn=(lambda: linux.set_cpu_affinity(cores)) if cores else None,
        )
