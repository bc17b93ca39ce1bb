"""A report's numbers, unrounded, as CSV files. A missing value is an empty cell."""

import csv
import io
from collections.abc import Iterator, Sequence

import numpy as np

from volley.envs.scores import human_normalized
from volley.launch.report.atari100k import Atari100k
from volley.launch.report.comparison import Comparison, EnvResult, cell, mean_curve
from volley.launch.report.results import Results
from volley.launch.report.search_results import SearchResults
from volley.launch.report.study import Study
from volley.launch.report.variants import budget_frames

Rows = Iterator[Sequence[object]]


def render(results: Results) -> dict[str, str]:
    """Gives each file's text by its name."""
    study, comparison = results.study, results.comparison
    rows = {"runs.csv": _runs(study), "curves.csv": _curves(study)}
    if study.pools:
        rows["scores.csv"] = _scores(study)
    if comparison:
        rows |= {"aggregates.csv": _aggregates(comparison), "profiles.csv": _profiles(comparison)}
        if comparison.improvements:
            rows["improvement.csv"] = _improvements(comparison)
    if results.atari100k:
        rows["atari100k.csv"] = _atari100k(results.atari100k)
    if results.by_environment:
        rows["environments.csv"] = _environments(results.by_environment)
    if results.metrics:
        rows["metrics.csv"] = _metrics(results)
    if search := results.search:
        rows |= {"trials.csv": _trials(search), "best_settings.csv": _best_settings(search)}
        rows["confirmation.csv"] = _environments(search.confirmation)
    texts = {}
    for name, each in rows.items():
        text = io.StringIO()
        csv.writer(text).writerows(map(_cell, row) for row in each)
        texts[name] = text.getvalue()
    return texts


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.12g}"
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value  # so that a spreadsheet shows it as text


def _runs(study: Study) -> Rows:
    yield (
        *("path", "variant", "env", "protocol", "seed", "state", "frames", "budget_frames"),
        *("score_kind", "score", "human_normalized", "score_frames", "missing"),
        *("goal_frames", "goal_seconds"),
    )
    for run, path, variant, _, protocol, outcome in study.entries:
        yield (
            *(path, variant, run.env, protocol, run.seed, outcome.state, outcome.frames),
            *(budget_frames(run) if run.settings else None, study.rule.name, outcome.score),
            *(human_normalized(run.env, outcome.score), outcome.score_frames, outcome.why_missing),
            *(outcome.goal_frames, outcome.goal_seconds),
        )


def _scores(study: Study) -> Rows:
    yield "variant", "env", "score_kind", "mean", "std", "human_normalized", "runs", "planned_runs"
    for entries in study.tasks.values():
        env = entries[0].run.env
        for variant in study.variants:
            each = cell(entries, variant)
            yield (
                *(variant, env, study.rule.name, each.mean, each.std),
                *(human_normalized(env, each.mean), each.runs, each.planned_runs),
            )


def _curves(study: Study) -> Rows:
    yield "variant", "env", "protocol", "frames", "score", "score_min", "score_max", "runs"
    for (variant, _), pool in study.scored_by_variant_and_task.items():
        run = pool[0].run
        protocol = pool[0].protocol if "env.protocol" in run.settings else ""
        if curve := mean_curve(pool, "frames"):
            for point in zip(*curve, strict=True):
                yield variant, run.env, protocol, *point, len(pool)


def _metrics(results: Results) -> Rows:
    yield "metric", "variant", "env", "frames", "value", "value_min", "value_max", "runs"
    for name, study in results.metrics.values():
        for (variant, _), pool in study.scored_by_variant_and_task.items():
            for point in zip(*mean_curve(pool, "frames") or [], strict=True):
                yield name, variant, pool[0].run.env, *point, len(pool)


def _environments(env_results: Sequence[EnvResult]) -> Rows:
    yield (
        *("env", "variant", "runs", "mean", "low", "high"),
        *("rival", "probability", "probability_low", "probability_high"),
    )
    for env, _, variant, runs, mean, rival, chance in env_results:
        yield env, variant, runs, *mean, *((rival, *chance) if chance else [None] * 4)


def _trials(results: SearchResults) -> Rows:
    progress, keys = results.progress, results.progress.search.keys
    yield "trial", "state", "score", "scale", *keys, "cause"
    for trial in progress.trials.values():
        score = progress.score(trial) if trial.state in ("complete", "pruned") else None
        values = (trial.values[key] for key in keys)
        yield trial.number, trial.state, score, progress.scale.name, *values, trial.cause


def _best_settings(results: SearchResults) -> Rows:
    yield "setting", "baseline", "best", "importance"
    for key, value in results.progress.best.values.items() if results.progress.best else []:
        yield key, results.baseline[key], value, results.importances.get(key)


def _aggregates(comparison: Comparison) -> Rows:
    yield "variant", "statistic", "value", "low", "high", "games", "runs", "scale"
    for variant, statistics in comparison.aggregates.items():
        sizes = len(comparison.tasks), sum(comparison.run_counts[variant])
        for name, estimate in statistics.items():
            yield variant, _key(name), *estimate, *sizes, comparison.scale


def _atari100k(benchmark: Atari100k) -> Rows:
    yield "variant", "source", *map(_key, benchmark.standings[0].statistics), *benchmark.games
    for name, source, scores, statistics in benchmark.standings:
        yield name, source, *statistics.values(), *scores


def _key(statistic: str) -> str:
    return statistic.lower().replace(" ", "_").replace("-", "")


def _profiles(comparison: Comparison) -> Rows:
    yield "variant", "threshold", "share_above", "low", "high"
    for variant, estimate in comparison.profiles.items():
        for point in np.broadcast(comparison.thresholds, *estimate):
            yield variant, *point


def _improvements(comparison: Comparison) -> Rows:
    yield "variant", "rival", "probability", "low", "high"
    for pair, estimate in comparison.improvements.items():
        yield *pair, *estimate
