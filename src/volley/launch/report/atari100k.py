"""A study's scores on Atari 100k, beside those of published agents on the same games.

`atari100k_scores.csv` holds each game's mean score. Each row names the file that it was computed
from: BBF's are its authors' runs, and SPR's and DrQ's the 100 runs of Agarwal et al., 2021.
"""

import collections
import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from volley.envs.scores import human_normalized
from volley.envs.suites import SUITES
from volley.launch.report.comparison import AGGREGATES, Comparison, cell
from volley.launch.report.study import Study
from volley.launch.report.variants import budget_frames

FRAMES = 400_000
EVALUATION_GAMES = 100

_PUBLISHED = Path(__file__).with_name("atari100k_scores.csv")


class Standing(NamedTuple):
    name: str
    source: str  # empty for a variant of the study
    scores: list[float]  # each game's mean
    statistics: dict[str, float]  # of those means, human-normalised


class Atari100k(NamedTuple):
    games: list[str]
    standings: list[Standing]


def compute(study: Study, comparison: Comparison | None) -> Atari100k | None:
    """Gives None unless the runs are scored at 100k steps of the classic protocol."""
    tasks = comparison.tasks if comparison else []
    games = [task for task in tasks if task in SUITES["atari100k"]]
    entries = [entry for entry in study.scored if entry.task in games]
    terms = {(entry.protocol, study.rule.frames or budget_frames(entry.run)) for entry in entries}
    if not comparison or terms != {("classic", FRAMES)}:
        return None

    def standing(name: str, source: str, scores: list) -> Standing:
        # Only means are published, so a variant's runs are averaged first too.
        normalized = [np.array([each]) for each in map(human_normalized, games, scores)]
        statistics = {title: float(how(normalized)) for title, how in AGGREGATES.items()}
        return Standing(name, source, scores, statistics)

    own = [
        standing(variant, "", [cell(study.tasks[game], variant).mean for game in games])
        for variant in comparison.aggregates
    ]
    published = [
        standing(*agent, [scores[game] for game in games])
        for agent, scores in published_scores().items()
    ]
    return Atari100k(games, own + published)


def published_scores() -> dict[tuple[str, str], dict[str, float]]:
    """Gives the scores by agent and source, and then by game."""
    scores: dict[tuple[str, str], dict[str, float]] = collections.defaultdict(dict)
    for row in csv.DictReader(_PUBLISHED.read_text().splitlines()):
        scores[row["agent"], row["source"].split(":")[0]][row["game"]] = float(row["score_mean"])
    return scores
