"""A study's results: mean curves, scores by environment, and statistics over them."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volley.envs.scores import baselines
from volley.envs.suites import ATARI5_WEIGHTS
from volley.launch.report import estimates
from volley.launch.report.estimates import Estimate
from volley.launch.report.study import Entry, Study
from volley.launch.rundir.scale import human_scale, scale_for

ATARI5 = "Atari-5"
AGGREGATES = {
    "Median": estimates.median,
    "Interquartile mean": estimates.interquartile_mean,
    "Mean": estimates.mean,
}
_CURVE_POINTS = 200
_THRESHOLDS = 101
_MAX_VARIANTS_FOR_ALL_PAIRS = 5


class MeanCurve(NamedTuple):
    x: np.ndarray  # frames or wall seconds
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Cell(NamedTuple):
    """The scores of one variant on one environment."""

    mean: float | None
    std: float | None
    runs: int
    planned_runs: int
    has_early_run: bool


class Comparison(NamedTuple):
    """Statistics over the environments on which every variant has a score."""

    scale: str
    tasks: list[str]
    left_out: list[str]
    run_counts: dict[str, list[int]]  # by variant, for each environment
    aggregates: dict[str, dict[str, Estimate]]  # by variant, then by statistic
    thresholds: np.ndarray
    profiles: dict[str, Estimate]
    improvements: dict[tuple[str, str], Estimate]

    @property
    def noun(self) -> str:
        return "game" if self.scale == "human-normalised" else "environment"

    @property
    def statistics(self) -> list[str]:
        return list(next(iter(self.aggregates.values())))


class EnvResult(NamedTuple):
    env: str
    task: str
    variant: str
    runs: int
    mean: Estimate
    rival: str  # the first variant that has a score
    improvement: Estimate | None  # over that one


def mean_curve(entries: Sequence[Entry], axis: str) -> MeanCurve | None:
    """Averages the scored runs over the span that all cover, so that none joins or leaves."""
    curves = [entry.outcome.curve for entry in entries if entry.outcome.score is not None]
    spans = [getattr(curve, axis) for curve in curves]
    if not spans:
        return None
    start, end = max(span[0] for span in spans), min(span[-1] for span in spans)
    if start > end:
        return None
    x = np.unique(np.linspace(start, end, _CURVE_POINTS))
    scores = np.array([np.interp(x, s, c.scores) for s, c in zip(spans, curves, strict=True)])
    return MeanCurve(x, scores.mean(0), scores.min(0), scores.max(0))


def cell(entries: Sequence[Entry], variant: str) -> Cell:
    outcomes = [entry.outcome for entry in entries if entry.variant == variant]
    scores = [outcome.score for outcome in outcomes if outcome.score is not None]
    mean = float(np.mean(scores)) if scores else None
    std = float(np.std(scores, ddof=1)) if len(scores) > 1 else None
    return Cell(mean, std, len(scores), len(outcomes), any(each.is_early for each in outcomes))


def compare(study: Study) -> Comparison | None:
    """Pools the standard Atari games if any has a score, and otherwise all environments."""
    has_games = any(entry.run.env in baselines() for entry in study.scored)
    tasks = {entries[0].run.env: task for task, entries in study.tasks.items()}
    tried = [env for env in tasks if env in baselines() or not has_games]
    raw = {v: {env: _scores(study, v, tasks[env]) for env in tried} for v in study.variants}
    raw = {variant: each for variant, each in raw.items() if any(each.values())}
    envs = [env for env in tried if all(each[env] for each in raw.values())]
    if not (study.pools and raw and envs and (has_games or len(study.scored) > 1)):
        return None
    pooled = {env: [score for each in raw.values() for score in each[env]] for env in envs}
    scale = human_scale() if has_games else scale_for(pooled)
    scores = {v: [scale.apply(env, np.array(each[env])) for env in envs] for v, each in raw.items()}
    everything = np.concatenate([env for each in scores.values() for env in each])
    thresholds = _thresholds(everything, has_games)
    profile = functools.partial(estimates.profile, thresholds=thresholds)
    # The median is over environments, so that of one would only repeat its mean.
    statistics = {n: how for n, how in AGGREGATES.items() if (n, scale.name) != ("Median", "raw")}
    if ATARI5_WEIGHTS.keys() <= set(envs):
        statistics[ATARI5] = functools.partial(estimates.atari5, games=envs)
    aggregates = {
        variant: {
            name: estimates.student_mean(each[0])
            if (name, scale.name) == ("Mean", "raw")
            else estimates.bootstrap(how, each)
            for name, how in statistics.items()
        }
        for variant, each in scores.items()
    }
    pairs = list(itertools.combinations(scores, 2))
    if len(scores) > _MAX_VARIANTS_FOR_ALL_PAIRS:
        pairs = pairs[: len(scores) - 1]  # each against the first
    return Comparison(
        scale=scale.name,
        tasks=[tasks[env] for env in envs],
        left_out=[tasks[env] for env in tried if env not in envs],
        run_counts={variant: [len(env) for env in each] for variant, each in scores.items()},
        aggregates=aggregates,
        thresholds=thresholds,
        profiles={variant: estimates.bootstrap(profile, each) for variant, each in scores.items()},
        improvements={
            (x, y): estimates.bootstrap(estimates.improvement, scores[x], scores[y])
            for y, x in pairs
        },
    )


def by_environment(study: Study) -> list[EnvResult]:
    """Gives the statistics of each environment, in its own units."""
    results = []
    for task, (first, *_) in study.tasks.items():
        scores = {v: [np.array(each)] for v in study.variants if (each := _scores(study, v, task))}
        rival = next(iter(scores), "")
        for variant, own in scores.items():
            mean, chance = estimates.student_mean(own[0]), None
            if variant != rival:
                chance = estimates.bootstrap(estimates.improvement, own, scores[rival])
            results.append(
                EnvResult(first.run.env, task, variant, len(own[0]), mean, rival, chance)
            )
    return results


def _scores(study: Study, variant: str, task: str) -> list[float]:
    """Sorts them, so that the order in which runs are named does not move an interval."""
    pool = study.scored_by_variant_and_task.get((variant, task), [])
    return sorted(entry.outcome.score or 0.0 for entry in pool)


def _thresholds(scores: np.ndarray, is_human_normalized: bool) -> np.ndarray:
    """Spans the scores, but stops short of the few games that reach hundreds of times human."""
    low, high = scores.min(), scores.max()
    if is_human_normalized:
        low, high = min(low, 0), min(high, max(np.quantile(scores, 0.75), 8))
    margin = 0.04 * (high - low) or 0.04
    return np.linspace(low - margin, high + margin, _THRESHOLDS)
