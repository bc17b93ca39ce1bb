"""Writes and submits Slurm batch scripts that save, requeue and resume at the time limit."""

import dataclasses
import math
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from volley.common import files, run_files
from volley.common.errors import InputError
from volley.launch.config.cluster import SlurmSettings
from volley.launch.system.display import say

_SUBMIT_SECONDS = 120
# Of Slurm's variables, those that say how to reach it. Inside a job, the rest describe that job.
_CONTACT_VARIABLES = ("SLURM_CLUSTERS", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")

# Slurm sends USR1 ahead of the time limit, and TERM on scancel and on pre-emption.
_AWAIT_MAIN = """\
main=$!
trap 'is_warned=1; kill -TERM $main' USR1
trap 'kill -TERM $main' TERM
while kill -0 $main 2>/dev/null; do wait $main; done
wait $main
status=$?
job=$SLURM_JOB_ID
[ -z "$SLURM_ARRAY_JOB_ID" ] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
if [ $status -gt 128 ]; then
    if [ -n "$is_warned" ] || scontrol show job "$job" | grep -q 'PreemptTime=[0-9]'; then
        scontrol requeue "$job"
    fi
fi"""


@dataclasses.dataclass(frozen=True)
class Nodes:
    """Nodes of one kind, with what each must have."""

    count: int
    cpus: int
    memory_gib: float | None
    accelerator: str | None
    gpus: int
    partition: str | None

    def flags(self) -> list[str]:
        flags = [f"--nodes={self.count}", "--ntasks-per-node=1", f"--cpus-per-task={self.cpus}"]
        if self.memory_gib:
            flags.append(f"--mem={math.ceil(self.memory_gib * 1024)}M")
        if self.accelerator:
            kind = "" if self.accelerator.lower() == "gpu" else f"{self.accelerator}:"
            flags.append(f"--gres=gpu:{kind}{self.gpus}")
        return flags + ([f"--partition={self.partition}"] if self.partition else [])


def script(
    settings: SlurmSettings,
    name: str,
    components: Sequence[Nodes],
    own_flags: Sequence[str],
    lines: Sequence[str],
    main: str,
) -> str:
    """Gives a script that runs `lines`, and lasts as long as the command `main`.

    With several components it is a heterogeneous job, and runs on the first node of the first.
    """
    named = {"account": settings.account, "qos": settings.qos, "time": settings.time}
    shared = [f"--{flag}={value}" for flag, value in named.items() if value]
    leading = [
        f"--job-name=volley-{re.sub(r'[^A-Za-z0-9_.-]+', '-', name)[:60]}",
        "--open-mode=append",
        f"--signal=B:USR1@{settings.warning_seconds}",
        *own_flags,
    ]
    directives: list[str] = []
    for nodes in components:
        directives += ["hetjob"] if directives else leading
        directives += ["--requeue", *shared, *nodes.flags(), *settings.options]
    return "\n".join(
        [
            "#!/bin/bash",
            *(f"#SBATCH {directive}" for directive in directives),
            "",
            f"cd {shlex.quote(str(Path.cwd()))}",
            *(f"{{ {line}\n}} || exit" for line in settings.setup),
            "",
            *lines,
            f"{main} &",
            _AWAIT_MAIN,
            "exit $status\n",
        ]
    )


def wrapped(settings: SlurmSettings, command: Sequence[str]) -> str:
    return shlex.join([*shlex.split(settings.wrapper or ""), *command])


def check(text: str) -> None:
    """Has Slurm refuse an account, a partition or a size before anything is written."""
    if not shutil.which("sbatch"):
        raise InputError("--launcher=slurm needs the command sbatch. Run it on a login node")
    _sbatch(["--test-only"], text)


def check_not_queued(folder: Path) -> None:
    """A job that waits holds no lock on its folder."""
    if (folder / run_files.SLURM_JOB_ID).exists() and shutil.which("squeue"):
        job_id = (folder / run_files.SLURM_JOB_ID).read_text().strip()
        command = ["squeue", "--noheader", "--format=%Z", f"--jobs={job_id.replace(' ', ',')}"]
        if str(folder) in subprocess.run(command, capture_output=True, text=True).stdout:
            raise InputError(f"{folder} has a job in the queue. `scancel {job_id}` stops it")


def submit(text: str, folder: Path, *later: str) -> None:
    """The script's relative paths, such as its log's, start at `folder`.

    Each later script waits for the one before to succeed, and is cancelled if that does not.
    """
    (folder / run_files.SLURM_JOB_ID).parent.mkdir(exist_ok=True)
    ids: list[str] = []
    for each in (text, *later):
        flags = ["--parsable", f"--chdir={folder}"]
        flags += [f"--dependency=afterok:{ids[-1]}", "--kill-on-invalid-dep=yes"] if ids else []
        ids.append(_sbatch(flags, each).strip().partition(";")[0])
        with files.replacing(folder / run_files.SLURM_JOB_ID) as file:
            file.write(" ".join(ids).encode())
    say(
        f"Submitted job {' and '.join(ids)}, which will write to {folder}\n"
        f"Follow it: volley status {shlex.quote(str(folder))}\n"
        f"Stop it:   scancel {' '.join(ids)}"
    )


def _sbatch(flags: Sequence[str], text: str) -> str:
    try:
        result = subprocess.run(
            ["sbatch", *flags],
            input=text,
            env=_environment(),
            capture_output=True,
            text=True,
            timeout=_SUBMIT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise InputError(f"sbatch gave no answer within {_SUBMIT_SECONDS} s") from error
    if result.returncode:
        raise InputError(f"Slurm refuses the job: {result.stderr.strip()}")
    return result.stdout


def _environment() -> dict[str, str]:
    """A job that another submits would inherit its memory, its cores and its place in an array."""
    prefixes = ("SLURM_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ()
    return {
        name: value
        for name, value in os.environ.items()
        if name in _CONTACT_VARIABLES or not name.startswith(prefixes)
    }
