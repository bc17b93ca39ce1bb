"""Statistics over games and runs, as in Agarwal et al. (2021, arXiv:2108.13264).

Scores are a list with an array for each game, whose last axis is the runs. Every game weighs the
same. With as many runs in each, the values are rliable's, which takes no other case.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from volley.envs.scores import confidence_interval
from volley.envs.suites import ATARI5_WEIGHTS

Scores = Sequence[np.ndarray]

RESAMPLES = 10_000


class Estimate(NamedTuple):
    """A statistic with its 95% confidence interval, if it has one. A profile's are arrays."""

    value: Any
    low: Any = None
    high: Any = None


def mean(scores: Scores) -> np.ndarray:
    return np.mean([game.mean(-1) for game in scores], axis=0)


def median(scores: Scores) -> np.ndarray:
    return np.median([game.mean(-1) for game in scores], axis=0)


def interquartile_mean(scores: Scores) -> np.ndarray:
    """Averages all runs but the lowest and the highest quarter, rounded down to whole runs."""
    pooled = np.concatenate(list(scores), axis=-1)
    counts = np.array([game.shape[-1] for game in scores])
    order = np.argsort(pooled, axis=-1)
    weights = np.repeat(1 / (counts * len(counts)), counts)[order]
    cut = counts.sum() // 4 / counts.sum()
    kept = np.diff(np.clip(weights.cumsum(-1), cut, 1 - cut), prepend=cut)
    return (np.take_along_axis(pooled, order, -1) * kept).sum(-1) / (1 - 2 * cut)


def atari5(scores: Scores, games: Sequence[str]) -> np.ndarray:
    """Predicts the 57-game median from five of these games' human-normalised means.

    The regression is on log10(1 + percent), and counts a score below random play as 0.
    """
    percents = [100 * scores[games.index(game)].mean(-1) for game in ATARI5_WEIGHTS]
    exponent = np.array([*ATARI5_WEIGHTS.values()]) @ np.log10(1 + np.maximum(percents, 0))
    return (10**exponent - 1) / 100


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """Gives the share of runs above each threshold, on a new last axis."""
    shares = sum((game[..., None] > thresholds).mean(-2) for game in scores)
    return np.asarray(shares) / len(scores)


def improvement(scores: Scores, rivals: Scores) -> np.ndarray:
    """Gives the chance that a run beats a rival's run on a random game. A tie counts half."""
    chances = [
        np.mean([np.sign(ours - theirs[..., [run]]) for run in range(theirs.shape[-1])], (0, -1))
        for ours, theirs in zip(scores, rivals, strict=True)
    ]
    return (np.mean(chances, axis=0) + 1) / 2


def student_mean(runs: np.ndarray) -> Estimate:
    """Gives one game's mean with Student's t interval, which keeps its level from a few runs."""
    return Estimate(runs.mean(), *confidence_interval(runs.tolist()) or ())


def bootstrap(statistic: Callable[..., np.ndarray], *samples: Scores) -> Estimate:
    """Adds a percentile interval from a stratified bootstrap, which resamples each game's runs.

    A sample with one run of each game has no spread to resample, and gets no interval.
    """
    value = statistic(*samples)
    if any(all(len(game) == 1 for game in sample) for sample in samples):
        return Estimate(value)
    generator = np.random.default_rng(0)
    resampled = [
        [generator.choice(game, (RESAMPLES, len(game))) for game in sample] for sample in samples
    ]
    return Estimate(value, *np.percentile(statistic(*resampled), [2.5, 97.5], axis=0))
