"""`volley sweep --launcher=slurm`: a job array, with an element for each unfinished run."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path

from volley.common import run_files
from volley.launch.config.cluster import Cluster
from volley.launch.launchers import sbatch
from volley.launch.launchers.role_command import volley_command
from volley.launch.sweep import run_process
from volley.launch.sweep.checks import CheckedRun
from volley.launch.sweep.sweep_file import Options

MAX_ELEMENTS = 1000  # Slurm's default MaxArraySize allows one more

_DEFAULT_PARALLEL = 16
_DEFAULT_CORES = 2
_MEMORY_MARGIN = 1.5  # Slurm kills a job that outgrows its share


def share(options: Options) -> tuple[int, int]:
    """Gives how many runs go on at once, and the cores of each."""
    return options.parallel or _DEFAULT_PARALLEL, options.cores_per_run or _DEFAULT_CORES


def script(runs: Sequence[CheckedRun], options: Options, cluster: Cluster, folder: Path) -> str:
    runs, (parallel, cores) = runs[:MAX_ELEMENTS], share(options)
    gpus = math.ceil(options.gpus_per_run or 0)
    estimate_gib = _MEMORY_MARGIN * max(run.memory_bytes for run in runs) / 2**30
    node = sbatch.Nodes(
        1,
        cores,
        cluster.learner.memory_gib or estimate_gib,
        (cluster.learner.accelerator or "gpu") if gpus else None,
        gpus,
        cluster.slurm.partition,
    )
    paths = [f"    {shlex.quote(str(run.path))}" for run in runs]
    arguments = " ".join(f'"{each}"' for each in run_process.arguments("$run"))
    arguments += " --drop_replay" if options.drop_replay else ""
    command = sbatch.wrapped(cluster.slurm, volley_command(cluster, "learner"))
    return sbatch.script(
        cluster.slurm,
        folder.name,
        [node],
        [f"--array=0-{len(runs) - 1}%{parallel}", f"--output={run_files.SLURM_ARRAY_LOG}"],
        ["runs=(", *paths, ")", 'run="${runs[$SLURM_ARRAY_TASK_ID]}"'],
        f'{command} {arguments} >>"$run/{run_files.TRAIN_LOG}" 2>&1',
    )
