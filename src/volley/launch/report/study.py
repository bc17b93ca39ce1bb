"""The runs of a report, sorted into variants and environments, and checked to be comparable."""

import collections
import dataclasses
import functools
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from volley.common import plugins, run_files
from volley.common.errors import InputError
from volley.envs.config import GAMES, AtariConfig, EnvConfig
from volley.launch.report import variants
from volley.launch.report.overlays import Reference
from volley.launch.rundir import search_folder, stored_runs
from volley.launch.rundir.scoring import Outcome, Rule, outcome_of, short_count
from volley.launch.rundir.search_folder import Progress
from volley.launch.rundir.stored_runs import StoredRun

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

_ADVICE = "Report them apart, or draw them side by side with --curves_only."
_PER_GAME_SETTINGS = ("init_from", "dataset")


class Entry(NamedTuple):
    run: StoredRun
    short_path: str
    variant: str
    task: str  # the environment, with its protocol where a report has several
    protocol: str
    outcome: Outcome


@dataclasses.dataclass(frozen=True)
class Study:
    entries: list[Entry]
    rule: Rule
    references: list[Reference]
    pools: bool  # whether a variant's runs are averaged. If not, each run is its own variant
    search: Progress | None = None

    @functools.cached_property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(entry.variant for entry in self.entries))

    @functools.cached_property
    def tasks(self) -> dict[str, list[Entry]]:
        return dict(sorted(grouped(self.entries, lambda entry: entry.task).items()))

    @functools.cached_property
    def scored(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.outcome.score is not None]

    @functools.cached_property
    def scored_by_variant_and_task(self) -> dict[tuple[str, str], list[Entry]]:
        return grouped(self.scored, lambda entry: (entry.variant, entry.task))

    def references_for(self, task: str) -> list[Reference]:
        """Gives those of the same protocol, cut to the frames that the runs span."""
        entries = [entry for entry in self.tasks[task] if entry.run.settings]
        if not entries:
            return []
        last_frames = self.rule.frames or max(variants.budget_frames(e.run) for e in entries)
        env, protocol = entries[0].run.env, entries[0].protocol
        return [
            reference._replace(points=points)
            for reference in self.references
            if reference.env in (env, plugins.short_name(env))
            and reference.protocol in (None, protocol)
            and (points := [point for point in reference.points if point[0] <= last_frames])
        ]


def load(
    folders: Sequence[str],
    rule: Rule,
    references: list[Reference],
    pools: bool,
    follows_search: bool = False,
) -> Study:
    """With `follows_search`, runs are scored as a search among them scored its trials."""
    runs, search = stored_runs.find(folders), None
    if pools:
        runs, search = _without_trials(runs)
    if search and follows_search:
        options = search.search.options
        rule = dataclasses.replace(rule, scores=options.scores, window_frames=options.window_frames)
    if pools:
        _check_comparable([run for run in runs if run.settings], rule)
    paths = stored_runs.short_paths([run.path for run in runs])
    tasks = _task_names(runs, with_protocol=not pools)
    names = _variant_names(runs, paths, tasks, pools)
    entries = [
        Entry(run, path, name, task, _protocol(run), outcome_of(run, rule))
        for run, path, name, task in zip(runs, paths, names, tasks, strict=True)
    ]
    study = Study(entries, rule, references, pools, search)
    _check_variants(study)
    has_evaluations = any(run.written_at(run_files.EVALUATIONS) for run in runs)
    if rule.scores == "evaluation" and not (has_evaluations or search):
        raise InputError(
            f"no run has {run_files.EVALUATIONS}; train with --set=evaluator.every_frames=N"
        )
    return study


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def family(run: StoredRun) -> str:
    """All Atari games are pooled, and share their defaults. Any other stands alone."""
    return "Atari" if run.env in GAMES else run.env


def started_by_family(study: Study) -> dict[str, list[Entry]]:
    """Leaves out the runs that a sweep has only planned, which have no settings yet."""
    started = [entry for entry in study.entries if entry.run.settings]
    return grouped(started, lambda entry: family(entry.run))


def _without_trials(runs: list[StoredRun]) -> tuple[list[StoredRun], Progress | None]:
    """Of a search, keeps the runs on fresh seeds, or until then those of the best trial."""
    sweeps = grouped((run for run in runs if run.variant), lambda run: run.path.parents[2])
    searches = list(filter(search_folder.is_search, sweeps))
    if not searches:
        return runs, None
    if len(searches) > 1:
        raise InputError(f"{searches[0]} and {searches[1]} are both searches. {_ADVICE}")
    folder, progress = searches[0], search_folder.read(searches[0])
    kept = progress.confirmation
    if progress.best and not kept:
        kept = progress.search.runs([progress.best.name], progress.search.seeds)
    left_out = {run.path for run in sweeps[folder] if kept} - {folder / run.path for run in kept}
    return [run for run in runs if run.path not in left_out], progress


def _protocol(run: StoredRun) -> str:
    """Names the evaluation protocol, with every change to it that bears on scores."""
    if "env.protocol" not in run.settings:
        cap = run.settings.get("env.max_episode_frames", EnvConfig.max_episode_frames)
        return "" if cap == EnvConfig.max_episode_frames else f"max_episode_frames={cap}"
    keys = {field.name: f"env.{field.name}" for field in dataclasses.fields(AtariConfig)}
    values = {name: run.settings[key] for name, key in keys.items() if key in run.settings}
    config = AtariConfig(**values | {"kwargs": json.loads(values.get("kwargs", "{}"))})
    changes = [f"{k}={variants.show(v)}" for k, v in config.changes_to_protocol().items()]
    return " ".join([config.protocol, *changes])


def _check_comparable(runs: Sequence[StoredRun], rule: Rule) -> None:
    cut = "Compare them at a count of frames that all have reached, with --frames=N. "
    for group in grouped(runs, family).values():
        _refuse_mix("protocols", group, lambda run: _protocol(run) or "the default", "")
        if not rule.frames:
            _refuse_mix("budgets", group, lambda run: short_count(variants.budget_frames(run)), cut)
    if not rule.frames:
        for group in grouped(runs, lambda run: run.env).values():
            _refuse_mix(
                "stop scores", group, lambda r: variants.show(r.settings.get("stop_at_score")), cut
            )


def _refuse_mix(
    what: str, runs: Sequence[StoredRun], key: Callable[[StoredRun], str], advice: str
) -> None:
    if len(kinds := grouped(runs, key)) > 1:
        lines = [
            f"  {kind}: {first.path}" + (f" and {len(rest)} more" if rest else "")
            for kind, (first, *rest) in kinds.items()
        ]
        heading = f"runs with different {what} cannot be pooled or compared:"
        raise InputError("\n".join([heading, *lines, advice + _ADVICE]))


def _check_variants(study: Study) -> None:
    """Refuses a variant whose runs repeat a seed, or differ in a hyperparameter."""
    for (variant, task), pool in study.scored_by_variant_and_task.items():
        for seed, (first, *again) in grouped(pool, lambda entry: entry.run.seed).items():
            if again:
                raise InputError(
                    f"{first.run.path} and {again[0].run.path} are both seed {seed} of {variant} "
                    f"on {task}, and would count as independent runs. {_ADVICE}"
                )
        _refuse_differences(f"{variant} on {task}", pool, ignored=())
    # The statistics pool a variant's games.
    for (variant, _), pool in grouped(study.scored, lambda e: (e.variant, family(e.run))).items():
        _refuse_differences(variant, pool if study.pools else [], ignored=_PER_GAME_SETTINGS)


def _refuse_differences(what: str, pool: Sequence[Entry], ignored: tuple[str, ...]) -> None:
    keys = variants.differences([variants.hyperparameters(entry.run) for entry in pool])
    if keys := [key for key in keys if not key.startswith(ignored)]:
        raise InputError(f"the runs of {what} differ in {keys[0]}. {_ADVICE}")


def _task_names(runs: Sequence[StoredRun], with_protocol: bool) -> list[str]:
    names = variants.short_names([run.env for run in runs])
    protocols = [_protocol(run) if with_protocol else "" for run in runs]
    return [", ".join(filter(None, pair)) for pair in zip(names, protocols, strict=True)]


def _variant_names(
    runs: Sequence[StoredRun], paths: Sequence[str], tasks: Sequence[str], pools: bool
) -> list[str]:
    names = [run.variant or "" for run in runs]
    unnamed = [index for index, run in enumerate(runs) if not run.variant]
    for group in grouped(unnamed, lambda i: family(runs[i]) if pools else tasks[i]).values():
        found = variants.names([runs[i] for i in group], ignored=() if pools else ["frames"])
        for index, name in zip(group, found, strict=True):
            names[index] = name
    if pools:
        return names
    names = [f"{name}, seed {run.seed}" for name, run in zip(names, runs, strict=True)]
    uses = collections.Counter(zip(names, tasks, strict=True))
    return [
        name if uses[name, task] == 1 else f"{name} ({path})"
        for name, task, path in zip(names, tasks, paths, strict=True)
    ]
