"""A study's results: mean curves, scores by environment, and statistics over games."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volley.envs.scores import baselines, human_normalized
from volley.launch.report import estimates
from volley.launch.report.estimates import Estimate
from volley.launch.report.study import Entry, Study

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
    """Human-normalised statistics over the games on which every variant has a score."""

    games: list[str]
    left_out: list[str]
    run_counts: dict[str, list[int]]  # by variant, for each game
    aggregates: dict[str, dict[str, Estimate]]  # by variant, then by statistic
    thresholds: np.ndarray
    profiles: dict[str, Estimate]
    improvements: dict[tuple[str, str], Estimate]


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
    normalized: dict[str, dict[str, np.ndarray]] = {}
    for (variant, _), pool in study.scored_by_variant_and_task.items():
        if (game := pool[0].run.env) in baselines():
            values = np.array([human_normalized(game, entry.outcome.score) for entry in pool])
            # Sorted, so that the order in which runs are named does not move an interval.
            normalized.setdefault(variant, {})[game] = np.sort(values)
    tried = sorted({entry.run.env for entry in study.entries} & baselines().keys())
    games = [game for game in tried if all(game in each for each in normalized.values())]
    if not (study.pools and normalized and games):
        return None
    scores = {v: [normalized[v][game] for game in games] for v in study.variants if v in normalized}
    thresholds = _thresholds(np.concatenate([game for each in scores.values() for game in each]))
    profile = functools.partial(estimates.profile, thresholds=thresholds)
    pairs = list(itertools.combinations(scores, 2))
    if len(scores) > _MAX_VARIANTS_FOR_ALL_PAIRS:
        pairs = pairs[: len(scores) - 1]  # each against the first
    return Comparison(
        games=games,
        left_out=[game for game in tried if game not in games],
        run_counts={variant: [len(game) for game in each] for variant, each in scores.items()},
        aggregates={
            variant: {name: estimates.bootstrap(how, each) for name, how in AGGREGATES.items()}
            for variant, each in scores.items()
        },
        thresholds=thresholds,
        profiles={variant: estimates.bootstrap(profile, each) for variant, each in scores.items()},
        improvements={
            (x, y): estimates.bootstrap(estimates.improvement, scores[x], scores[y])
            for y, x in pairs
        },
    )


def _thresholds(scores: np.ndarray) -> np.ndarray:
    """Spans the scores, but stops short of the few games that reach hundreds of times human."""
    low, high = min(scores.min(), 0), min(scores.max(), max(np.quantile(scores, 0.75), 8))
    margin = 0.04 * (high - low) or 0.04
    return np.linspace(low - margin, high + margin, _THRESHOLDS)
