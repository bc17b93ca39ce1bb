"""`volley sweep`: checks every run, writes their folders, and has a launcher train them."""

import dataclasses
import math
import shlex
from collections.abc import Sequence
from pathlib import Path

from volley.common import files, plugins, run_files
from volley.common.errors import InputError
from volley.launch.config.cluster import Cluster
from volley.launch.launchers import sbatch
from volley.launch.launchers.command import Command
from volley.launch.rundir import plugin_copies, run_state, sweep_folder
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.rundir.stored_runs import StoredRun
from volley.launch.sweep import checks, estimate, on_slurm, pool, run_process, slots
from volley.launch.sweep.checks import CheckedRun
from volley.launch.sweep.sweep_file import Options, Sweep
from volley.launch.system import cores, runtime
from volley.launch.system.display import say
from volley.rl.storage import saved_replay


def run_sweep(sweep: Sweep, folder: Path, launcher: str, cluster: Cluster, dry_run: bool) -> None:
    sweep = _with_gpus(sweep, cluster)
    options = sweep.options
    if sweep_folder.read(folder) is None:
        _check_unused(folder)
    runtime.start_tensorflow(threads=1, uses_gpu=True)
    plugin_copies.use(folder)
    runs = checks.check(sweep, folder, runs_here=launcher == "local")
    due = [run for run in runs if not _is_finished(run)]
    places = _slots(launcher, options, due or runs)
    if launcher == "local":
        checks.check_gpus(due, len(places[0].gpus))
    elif launcher == "slurm":
        checks.check_gpus(due, math.ceil(options.gpus_per_run or 0))
    sharing = f" At once: {len(places)}. Cores each: {places[0].core_count}."
    summary = f"{len(runs)} runs in {folder}, {len(runs) - len(due)} of them finished."
    say(summary if launcher == "ray" else summary + sharing)
    script = on_slurm.script(due, options, cluster, folder) if due and launcher == "slurm" else ""
    if dry_run:
        say("\n".join(filter(None, [script, *(f"  {run.planned.path}" for run in due)])))
        if due:
            done = [run.setup.directory.checkpoint_frames() or 0 for run in due]
            say(estimate.describe(due, done, places[0], len(places), options.drop_replay))
        return
    if script:
        sbatch.check(script)
        sbatch.check_not_queued(folder)
    with files.locked(folder, "sweep"):
        _write_folders(folder, runs, due)
        for run in runs if options.drop_replay else []:
            if run not in due:
                saved_replay.drop(run.path)
        if script:
            sbatch.submit(script, folder)
            if len(due) > on_slurm.MAX_ELEMENTS:
                say(f"That is {on_slurm.MAX_ELEMENTS:,} runs. Then repeat this for the others.")
        elif due and launcher == "ray":
            from volley.launch.sweep import on_ray

            on_ray.run(due, options, cluster)
        elif due:

            def start(run: CheckedRun, place: int) -> Command:
                return run_process.start(run.path, places[place].env, places[place].cores)

            pool.train_all(due, len(places), start, options.drop_replay)
    if not script:
        say(f"To compare them: volley report {shlex.quote(str(folder))} --out=report")


def _check_unused(folder: Path) -> None:
    if RunDirectory(folder).stored_config():
        raise InputError(f"{folder} is a run's directory. A sweep needs a folder of its own")
    if (folder / run_files.PLUGINS).exists():
        raise InputError(
            f"{folder} holds {run_files.PLUGINS} but no {run_files.SWEEP_INDEX}, and a new sweep "
            "would write into it"
        )


def _with_gpus(sweep: Sweep, cluster: Cluster) -> Sweep:
    """A cluster's accelerator is each run's, unless the sweep file says otherwise."""
    if not cluster.learner.accelerator or sweep.options.gpus_per_run is not None:
        return sweep
    count = cluster.learner.accelerator_count
    devices = {"learner.device": cluster.learner.device, "learner.device_count": count}
    return Sweep(
        dataclasses.replace(sweep.options, gpus_per_run=count),
        {run: [devices, *layers] for run, layers in sweep.layers.items()},
    )


def _as_stored(run: CheckedRun) -> StoredRun:
    return StoredRun(run.path, run.planned.env, run.planned.seed, run.setup.config.flat())


def _is_finished(run: CheckedRun) -> bool:
    """Judges by the settings in the file now, which may raise the budget."""
    setup = run.setup
    if setup.config.dataset.path and setup.config.frames > setup.before.frames:
        return False
    return bool(setup.stored) and run_state.state_of(_as_stored(run)).name == "finished"


def _slots(launcher: str, options: Options, runs: Sequence[CheckedRun]) -> list[slots.Slot]:
    """On a cluster, these only stand in for its nodes in the estimate."""
    if launcher == "local":
        return slots.of_this_machine(options, len(runs), max(run.memory_bytes for run in runs))
    if launcher == "slurm":
        parallel, each = on_slurm.share(options)
    else:
        each = options.cores_per_run or 1
        parallel = options.parallel or max(cores.allowed_cores() // each, 1)
    return [slots.Slot(each, [], [])] * min(parallel, len(runs))


def _write_folders(folder: Path, runs: Sequence[CheckedRun], due: Sequence[CheckedRun]) -> None:
    """Stores each run's settings and plug-ins in its folder, so that it starts with no flags."""
    sources = plugin_copies.read(runs[0].user_modules)
    for edit in plugins.describe_edits():
        say(edit)
    planned = [run.planned for run in runs]
    sweep_folder.write(folder, [*planned, *sweep_folder.started_besides(folder, planned)])
    plugin_copies.write(folder, sources)
    for run in due:
        with run.setup.directory.locked(run.setup.stored):
            if not run.setup.stored:
                plugin_copies.write(run.path, sources)
            run.setup.directory.write_config(dataclasses.asdict(run.setup.config))
