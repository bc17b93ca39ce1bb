"""`volley sweep --launcher=slurm`: a job array, with an element for each run or trial."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path

from volley.common import run_files
from volley.common.errors import InputError
from volley.launch.config.cluster import Cluster
from volley.launch.launchers import sbatch
from volley.launch.launchers.role_command import volley_command
from volley.launch.rundir.search_folder import Search
from volley.launch.sweep import run_process
from volley.launch.sweep.checks import CheckedRun
from volley.launch.sweep.sweep_file import Options

MAX_ELEMENTS = 1000  # Slurm's default MaxArraySize allows one more

_DEFAULT_PARALLEL = 16
_DEFAULT_CORES = 2
_MEMORY_MARGIN = 1.5  # Slurm kills a job that outgrows its share
_SEARCH_GIB = 1  # for the process that watches a trial


def share(options: Options) -> tuple[int, int]:
    """Gives how many runs go on at once, and the cores of each."""
    return options.parallel or _DEFAULT_PARALLEL, options.cores_per_run or _DEFAULT_CORES


def script(runs: Sequence[CheckedRun], options: Options, cluster: Cluster, folder: Path) -> str:
    runs = runs[:MAX_ELEMENTS]
    paths = [f"    {shlex.quote(str(run.path))}" for run in runs]
    arguments = " ".join(f'"{each}"' for each in run_process.arguments("$run"))
    return _array(
        ["runs=(", *paths, ")", 'run="${runs[$SLURM_ARRAY_TASK_ID]}"'],
        f'{arguments}{_flags(options)} >>"$run/{run_files.TRAIN_LOG}" 2>&1',
        len(runs),
        _node(runs, options, cluster, other_gib=0),
        options,
        cluster,
        folder,
    )


def search_scripts(
    search: Search,
    trials: Sequence[int],
    runs: Sequence[CheckedRun],
    options: Options,
    cluster: Cluster,
    folder: Path,
) -> list[str]:
    """Gives an array with an element for each trial, if any, and one for the confirming runs."""
    count = 2 * len(search.envs) * len(search.fresh_seeds)
    if count > MAX_ELEMENTS:
        raise InputError(f"{count:,} runs would confirm, and an array may have {MAX_ELEMENTS:,}")
    first = search.options.trials + 1
    task = '--task="${tasks[$SLURM_ARRAY_TASK_ID]}"'
    return [
        _array(
            [f"tasks=({' '.join(map(str, tasks))})"],
            f"sweep {shlex.quote(str(folder))} {task}{_flags(options)}",
            len(tasks),
            _node(runs, options, cluster, other_gib=_SEARCH_GIB),
            options,
            cluster,
            folder,
        )
        for tasks in (trials, range(first, first + count))
        if tasks
    ]


def _flags(options: Options) -> str:
    return " --drop_replay" if options.drop_replay else ""


def _node(
    runs: Sequence[CheckedRun], options: Options, cluster: Cluster, other_gib: float
) -> sbatch.Nodes:
    gpus = math.ceil(options.gpus_per_run or 0)
    estimate_gib = _MEMORY_MARGIN * max(run.memory_bytes for run in runs) / 2**30 + other_gib
    return sbatch.Nodes(
        1,
        share(options)[1],
        cluster.learner.memory_gib or estimate_gib,
        (cluster.learner.accelerator or "gpu") if gpus else None,
        gpus,
        cluster.slurm.partition,
    )


def _array(
    lines: Sequence[str],
    arguments: str,
    count: int,
    node: sbatch.Nodes,
    options: Options,
    cluster: Cluster,
    folder: Path,
) -> str:
    """Each element runs `lines`, and then `volley` with `arguments`."""
    flags = [f"--array=0-{count - 1}%{share(options)[0]}", f"--output={run_files.SLURM_ARRAY_LOG}"]
    command = sbatch.wrapped(cluster.slurm, volley_command(cluster, "learner"))
    return sbatch.script(cluster.slurm, folder.name, [node], flags, lines, f"{command} {arguments}")
