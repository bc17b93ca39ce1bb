"""`volley sweep`: checks every run, writes their folders, and has a launcher train them."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path

from volley.common import files, plugins, run_files
from volley.common.errors import InputError
from volley.launch.config.cluster import Cluster
from volley.launch.launchers import sbatch
from volley.launch.rundir import plugin_copies, search_folder, sweep_folder
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.sweep import checks, estimate, on_slurm, placement, pool
from volley.launch.sweep.checks import CheckedRun
from volley.launch.sweep.sweep_file import Sweep
from volley.launch.system import runtime
from volley.launch.system.display import say
from volley.rl.storage import saved_replay


def run_sweep(sweep: Sweep, folder: Path, launcher: str, cluster: Cluster, dry_run: bool) -> None:
    sweep = _with_gpus(sweep, cluster)
    options = sweep.options
    _check_folder(folder, is_search=bool(sweep.search))
    runtime.start_tensorflow(threads=1, uses_gpu=True)
    plugin_copies.use(folder)
    if sweep.search:
        from volley.launch.sweep.search_runner import run_search

        run_search(sweep.search, options, folder, launcher, cluster, dry_run)
        return
    runs = checks.check(sweep, folder, runs_here=launcher == "local")
    due = [run for run in runs if not run.is_finished()]
    places = placement.slots_for(launcher, options, due or runs, len(due or runs))
    placement.check_gpus(launcher, options, due, places)
    placement.check_trackers(launcher, cluster, due)
    summary = f"{len(runs)} runs in {folder}, {len(runs) - len(due)} of them finished."
    say(summary + placement.describe(launcher, places))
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
        elif due:
            schedule = pool.InOrder(due)
            placement.train(schedule, launcher, options, cluster, due, places, len(due))
            schedule.check_none_failed()
    if not script:
        say(f"To compare them: volley report {shlex.quote(str(folder))} --out=report")


def _check_folder(folder: Path, is_search: bool) -> None:
    if sweep_folder.read(folder) is not None:
        if search_folder.is_search(folder) != is_search:
            kind = "a sweep that is no search" if is_search else "a search, and this file has none"
            raise InputError(f"{folder} holds {kind}. Give another --out")
        return
    if RunDirectory(folder).stored_config():
        raise InputError(f"{folder} is a run's directory. A sweep needs a folder of its own")
    for name in (run_files.PLUGINS, run_files.SEARCH):
        if (folder / name).exists():
            raise InputError(
                f"{folder} holds {name} but no {run_files.SWEEP_INDEX}, and a new sweep would "
                "take it for its own"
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
        sweep.search and dataclasses.replace(sweep.search, layers=[devices, *sweep.search.layers]),
    )


def _write_folders(folder: Path, runs: Sequence[CheckedRun], due: Sequence[CheckedRun]) -> None:
    sources = plugin_copies.read(runs[0].user_modules)
    for edit in plugins.describe_edits():
        say(edit)
    planned = [run.planned for run in runs]
    sweep_folder.write(folder, [*planned, *sweep_folder.started_besides(folder, planned)])
    plugin_copies.write(folder, sources)
    for run in due:
        run.write_folder(sources)
