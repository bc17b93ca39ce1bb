"""Where a sweep's runs train, by launcher."""

import math
from collections.abc import Sequence

from volley.launch.config.cluster import Cluster
from volley.launch.launchers import tracker_checks
from volley.launch.launchers.command import Command
from volley.launch.sweep import checks, on_slurm, pool, run_process, slots
from volley.launch.sweep.checks import CheckedRun
from volley.launch.sweep.configured_run import ConfiguredRun
from volley.launch.sweep.slots import Slot
from volley.launch.sweep.sweep_file import Options
from volley.launch.system import cores


def slots_for(launcher: str, options: Options, runs: Sequence[CheckedRun], most: int) -> list[Slot]:
    """On a cluster, these only stand in for its nodes in the estimate."""
    if launcher == "local":
        return slots.of_this_machine(options, most, max(run.memory_bytes for run in runs))
    if launcher == "slurm":
        parallel, each = on_slurm.share(options)
    else:
        each = options.cores_per_run or 1
        parallel = options.parallel or max(cores.allowed_cores() // each, 1)
    return [Slot(each, [], [])] * min(parallel, most)


def check_gpus(
    launcher: str, options: Options, runs: Sequence[CheckedRun], places: Sequence[Slot]
) -> None:
    if launcher == "local":
        checks.check_gpus(runs, len(places[0].gpus))
    elif launcher == "slurm":
        checks.check_gpus(runs, math.ceil(options.gpus_per_run or 0))


def check_trackers(launcher: str, cluster: Cluster, runs: Sequence[CheckedRun]) -> None:
    for tracker in {run.setup.config.tracker.name for run in runs}:
        tracker_checks.check(tracker, launcher, cluster)


def describe(launcher: str, places: Sequence[Slot]) -> str:
    """Ray's nodes are not known until it is connected."""
    sharing = f" At once: {len(places)}. Cores each: {places[0].core_count}."
    return "" if launcher == "ray" else sharing


def train(
    schedule: pool.Schedule,
    launcher: str,
    options: Options,
    cluster: Cluster,
    runs: Sequence[CheckedRun],
    places: Sequence[Slot],
    most: int,
) -> None:
    """Trains here or on Ray. Each of the schedule's runs gets what the largest of `runs` needs."""
    if launcher == "ray":
        from volley.launch.sweep import on_ray

        on_ray.train(schedule, runs, options, cluster, most)
        return

    def start(run: ConfiguredRun, place: int) -> Command:
        return run_process.start(run.path, places[place].env, places[place].cores)

    pool.train(schedule, len(places), start, options.drop_replay)
