"""Statistics of scores.

The table of human and random scores comes from `dqn_zoo/atari_data.py`
(google-deepmind/dqn_zoo, Apache-2.0). Its figures were measured with no-op starts.
"""

import csv
import functools
import math
from collections.abc import Sequence
from importlib import resources

import numpy as np

SCORE_WINDOW_GAMES = 20


@functools.cache
def baselines() -> dict[str, tuple[float, float]]:
    """Gives each of the 57 games' random and human score."""
    table = resources.files("volley.envs").joinpath("atari57_scores.csv").read_text()
    rows = csv.DictReader(table.splitlines())
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


def human_normalized(game: str, score: float | None) -> float | None:
    """Gives 0 for random play and 1 for human play, or None outside the 57 games."""
    if score is None or game not in baselines():
        return None
    random, human = baselines()[game]
    return (score - random) / (human - random)


def confidence_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Gives the 95% Student's t interval of the mean, or None for a single score."""
    if len(scores) < 2:
        return None
    standard_error = np.std(scores, ddof=1) / math.sqrt(len(scores))
    margin = _t_quantile(len(scores) - 1) * standard_error
    return float(np.mean(scores) - margin), float(np.mean(scores) + margin)


def _t_quantile(freedom: int) -> float:
    """Gives the 97.5% quantile, by integrating the density.

    NumPy and TensorFlow have no such quantile. SciPy takes 140 MB, and TensorFlow imports a part of
    it wherever it is installed, which slows every start.
    """
    t, width = np.linspace(0, 13, 130_001, retstep=True)
    log_peak = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
    density = np.exp(log_peak - (freedom + 1) / 2 * np.log1p((t + width / 2) ** 2 / freedom))
    mass = np.cumsum(density) * width / math.sqrt(freedom * math.pi)
    return float(np.interp(0.475, mass, t + width))
