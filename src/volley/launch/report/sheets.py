"""A report's numbers, unrounded, as the rows of its CSV files. What is missing is empty."""

from collections.abc import Iterator, Sequence

import numpy as np

from volley.envs.scores import human_normalized
from volley.launch.report.comparison import Comparison, band, cell
from volley.launch.report.estimates import Estimate
from volley.launch.report.study import Study, grouped
from volley.launch.report.variants import budget_frames
from volley.launch.rundir import stored_runs

Rows = Iterator[Sequence[object]]


def runs(study: Study) -> Rows:
    yield (
        *("path", "variant", "env", "protocol", "seed", "state", "frames", "budget_frames"),
        *("score_kind", "score", "human_normalized", "score_frames", "missing"),
        *("goal_frames", "goal_seconds"),
    )
    paths = stored_runs.short_paths([entry.run.path for entry in study.entries])
    for path, (run, variant, _, protocol, outcome) in zip(paths, study.entries, strict=True):
        yield (
            *(path, variant, run.env, protocol, run.seed, outcome.state, outcome.frames),
            *(budget_frames(run) if run.settings else None, study.rule.name, outcome.score),
            *(_normalized(run.env, outcome.score), outcome.score_frames, outcome.absence),
            *(outcome.goal_frames, outcome.goal_seconds),
        )


def scores(study: Study) -> Rows:
    yield "variant", "env", "score_kind", "mean", "std", "human_normalized", "runs", "planned_runs"
    for entries in study.tasks.values():
        env = entries[0].run.env
        for variant in study.variants:
            each = cell(entries, variant)
            yield (
                *(variant, env, study.rule.name, each.mean, each.deviation),
                *(_normalized(env, each.mean), len(each.scores), each.planned_runs),
            )


def curves(study: Study) -> Rows:
    yield "variant", "env", "protocol", "frames", "score", "score_min", "score_max", "runs"
    for (variant, _), pool in grouped(study.scored, lambda e: (e.variant, e.task)).items():
        run, protocol = (
            pool[0].run,
            pool[0].protocol if "env.protocol" in pool[0].run.settings else "",
        )
        if mean := band(pool, "frames"):
            for point in zip(mean.marks, mean.mean, mean.low, mean.high, strict=True):
                yield variant, run.env, protocol, *point, mean.runs


def aggregates(comparison: Comparison) -> Rows:
    yield "variant", "statistic", "value", "low", "high", "games", "runs"
    for variant, statistics in comparison.aggregates.items():
        sizes = len(comparison.games), sum(comparison.run_counts[variant])
        for name, estimate in statistics.items():
            yield variant, name.lower().replace(" ", "_"), *next(_points(estimate)), *sizes


def profiles(comparison: Comparison) -> Rows:
    yield "variant", "threshold", "share_above", "low", "high"
    for variant, estimate in comparison.profiles.items():
        for threshold, point in zip(comparison.thresholds, _points(estimate), strict=True):
            yield variant, threshold, *point


def improvements(comparison: Comparison) -> Rows:
    yield "variant", "rival", "probability", "low", "high"
    for pair, estimate in comparison.improvements.items():
        yield *pair, *next(_points(estimate))


def _points(estimate: Estimate) -> Rows:
    values = np.atleast_1d(estimate.value)
    ends = np.full((2, len(values)), None) if estimate.interval is None else estimate.interval
    return zip(values, *ends.reshape(2, -1), strict=True)


def _normalized(env: str, score: float | None) -> float | None:
    return None if score is None else human_normalized(env, score)
