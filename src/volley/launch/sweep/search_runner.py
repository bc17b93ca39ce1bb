"""`volley sweep` on a file with a `search` section."""

import dataclasses
import shlex
import statistics
from pathlib import Path

from volley.common import files, plugins, run_files
from volley.common.errors import InputError, RunError
from volley.launch.config.cluster import Cluster
from volley.launch.launchers import sbatch
from volley.launch.rundir import plugin_copies, run_state, search_folder, stored_runs, sweep_folder
from volley.launch.rundir.scoring import Rule, outcome_of
from volley.launch.rundir.search_folder import BASELINE, Progress, Search
from volley.launch.sweep import (
    checks,
    estimate,
    grid,
    on_slurm,
    placement,
    pool,
    run_process,
    search_checks,
    sweep_file,
)
from volley.launch.sweep.search_schedule import SearchSchedule, describe_values
from volley.launch.sweep.sweep_file import Options, Sweep
from volley.launch.system import signals
from volley.launch.system.display import format_score, say
from volley.rl.storage import saved_replay


def run_search(
    search: Search, options: Options, folder: Path, launcher: str, cluster: Cluster, dry_run: bool
) -> None:
    search, samples = search_checks.settled(search)
    progress = Progress(search, {})
    if search_folder.is_search(folder):
        stored = search_folder.read(folder)
        search_checks.check_resume(stored, search)
        progress = Progress(search, stored.trials)
    variants = {BASELINE: search.layers} | {
        grid.name("", v): search.layers_with(v) for v in samples
    }
    layers = sweep_file.plan(search.envs, search.fresh_seeds[:1], variants)
    checked = checks.check(Sweep(options, layers), folder, runs_here=launcher == "local")
    search = dataclasses.replace(search, user_modules=checked[0].user_modules)
    baseline = [run for run in checked if run.planned.variant == BASELINE]
    due = progress.numbers_in("missing", "running", "failed")

    # Trials that run side by side learn nothing from each other.
    trials_at_once = search.options.startup_trials
    most = options.parallel or trials_at_once * len(search.envs) * len(search.seeds)
    if launcher == "slurm":
        options = dataclasses.replace(options, parallel=options.parallel or trials_at_once)
    places = placement.slots_for(launcher, options, checked, most)
    placement.check_gpus(launcher, options, checked, places)
    placement.check_trackers(launcher, cluster, checked)
    summary = f"{search.options.trials} trials in {folder}, {len(due)} of them to train."
    say(summary + placement.describe(launcher, places))
    scripts = []
    if launcher == "slurm":
        scripts = on_slurm.search_scripts(search, due, checked, options, cluster, folder)
    if dry_run:
        runs = baseline * (len(due) * len(search.seeds) + 2 * len(search.fresh_seeds))
        say("\n".join([*scripts, f"At most {len(runs)} runs. If all are like the baseline:"]))
        say(estimate.describe(runs, [0] * len(runs), places[0], len(places), options.drop_replay))
        return
    for script in scripts:
        sbatch.check(script)
    sbatch.check_not_queued(folder)
    with files.locked(folder, "sweep"):
        _write(folder, search)
        if options.drop_replay:
            _drop_replays(folder)
        if scripts:
            sbatch.submit(scripts[0], folder, *scripts[1:])
            return
        schedule = SearchSchedule(folder, due, confirmation=slice(None))
        placement.train(schedule, launcher, options, cluster, checked, places, most)
    if not signals.received():
        _check_outcome(folder, schedule)
        say("\n".join(_conclusion(folder)))


def run_task(folder: Path, task: int, drops_replay: bool) -> None:
    """Is an element of a job on Slurm. A trial that fails is an outcome, and no error."""
    if not search_folder.is_search(folder):
        raise InputError(f"--task takes the folder of a search, and {folder} is none")
    plugin_copies.use(folder)
    schedule = SearchSchedule.of_task(folder, task)
    pool.train(schedule, 1, lambda run, _: run_process.start(run.path, {}), drops_replay)
    if task > search_folder.read(folder).search.options.trials and not signals.received():
        _check_outcome(folder, schedule)


def _write(folder: Path, search: Search) -> None:
    sources = plugin_copies.read(search.user_modules)
    for edit in plugins.describe_edits():
        say(edit)
    search_folder.write(folder, search)
    sweep_folder.write(folder, search.runs([BASELINE], search.fresh_seeds))
    plugin_copies.write(folder, sources)


def _drop_replays(folder: Path) -> None:
    for run in stored_runs.find([str(folder)], allows_damage=True):
        if run_state.state_of(run).name in ("finished", "pruned"):
            saved_replay.drop(run.path)


def _check_outcome(folder: Path, schedule: SearchSchedule) -> None:
    progress, advice = search_folder.read(folder), "The same command tries them again"
    if not progress.best:
        cause = next((each.cause for each in progress.trials.values() if each.cause), "none ended")
        raise RunError(f"no trial is complete. {advice}. The first: {cause}")
    if schedule.failed:
        raise RunError(f"runs on fresh seeds failed: {', '.join(schedule.failed)}. {advice}")


def _conclusion(folder: Path) -> list[str]:
    progress = search_folder.read(folder)
    best, options = progress.best, progress.search.options
    assert best
    rule = Rule(options.scores, window_frames=options.window_frames)
    runs = stored_runs.find([str(folder)], allows_damage=True)
    fresh = [run for run in runs if run.seed in progress.search.fresh_seeds]
    lines = [
        f"{progress.describe()}. The best is trial {best.number}: {describe_values(best.values)}"
    ]
    for env in progress.search.envs:
        means = []
        for variant in (best.name, BASELINE):
            own = (outcome_of(r, rule).score for r in fresh if (r.env, r.variant) == (env, variant))
            scores = [score for score in own if score is not None]
            means.append(format_score(statistics.fmean(scores)) if scores else "no score")
        name = plugins.short_name(env)
        lines.append(f"On fresh seeds of {name}, it has {means[0]} and the baseline {means[1]}.")
    config = folder / progress.confirmation[1].path / run_files.CONFIG
    return [
        *lines,
        f"For the intervals:  volley report {shlex.quote(str(folder))} --out=report",
        f"To train with them: volley train --config={shlex.quote(str(config))}",
    ]
