"""From a run's games to its curve and its one score."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np

from volley.common import run_files
from volley.envs.scores import SCORE_WINDOW_GAMES
from volley.launch.rundir import run_state
from volley.launch.rundir.stored_runs import StoredRun

_MAX_POINTS = 400
# An evaluation that is due at N frames uses the weights of the first batch past N.
_EVALUATION_SLACK = 1.02


@dataclasses.dataclass(frozen=True)
class Rule:
    """How a run's score is computed. The fields are the command's flags."""

    scores: Literal["training", "evaluation"] = "training"
    pick: Literal["final", "best"] = "final"
    frames: int | None = None
    window_frames: int | None = None
    goal: float | None = None

    @property
    def name(self) -> str:
        return f"{self.pick} {self.scores} score"

    @property
    def average(self) -> str:
        if self.scores == "evaluation":
            return "mean of the evaluator's games"
        if self.window_frames:
            return f"mean of the games in the last {short_count(self.window_frames)} frames"
        return f"mean of the last {SCORE_WINDOW_GAMES} games"

    def describe(self) -> str:
        end = f"{short_count(self.frames)} frames" if self.frames else "the end of the run"
        if self.pick == "best":
            when = f"at its highest up to {end}, which overstates what an agent can do"
        else:
            when = f"at {'its last evaluation by ' if self.scores == 'evaluation' else ''}{end}"
        return f"A run's score is its {self.name}: the {self.average}, {when}."


class Curve(NamedTuple):
    frames: np.ndarray
    wall_seconds: np.ndarray
    scores: np.ndarray


@dataclasses.dataclass
class Outcome:
    state: str
    frames: int
    curve: Curve
    has_rollovers: bool
    score: float | None = None
    score_frames: int | None = None
    why_missing: str | None = None  # if there is no score
    is_early: bool = False  # scored where it reached its stop score, or its dataset ended
    goal_frames: int | None = None
    goal_seconds: float | None = None


def short_count(count: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:.12g}{suffix}"
    return f"{count:.12g}"


def awaits_evaluation(run: StoredRun, rule: Rule) -> bool:
    """Whether the last evaluation that counts for `rule.frames` is missing from the records."""
    every_frames = run.settings.get("evaluator.every_frames")
    if not (rule.scores == "evaluation" and rule.frames and every_frames):
        return False
    mark_frames = rule.frames * _EVALUATION_SLACK // every_frames * every_frames
    return max((row[0] for row in run.games(run_files.EVALUATIONS)), default=0) < mark_frames


def outcome_of(run: StoredRun, rule: Rule) -> Outcome:
    state = run_state.state_of(run)
    summary = None if state.is_live else run.document(run_files.SUMMARY)
    metrics = summary or next(iter(run.recent_metrics(1)), {})
    frames, budget_frames = int(metrics.get("frames", 0)), run.settings.get("frames", 0)
    is_finished = state.name == "finished"
    is_early = is_finished and frames < (rule.frames or budget_frames) <= budget_frames
    end_frames = frames if is_early else rule.frames or frames

    games = _games(run, rule)
    if rule.scores == "training":
        curve, is_full = _running_means(games, rule.window_frames)
    else:
        curve = _evaluation_means(games)
        is_full = np.ones(len(curve.scores), bool)
    outcome = Outcome(state.name, frames, downsample(curve), bool(metrics.get("score_rollovers")))
    if rule.goal is not None and (reached := is_full & (curve.scores >= rule.goal)).any():
        outcome.goal_frames = int(curve.frames[reached][0])
        outcome.goal_seconds = float(curve.wall_seconds[reached][0])

    is_due = is_finished or (rule.frames and not awaits_evaluation(run, rule))
    if frames < end_frames or not is_due:
        outcome.why_missing = "ended too soon" if is_finished else state.name
    elif not (candidates := _candidates(games, curve, is_full, rule, end_frames)):
        outcome.why_missing = f"no {rule.scores} game"
    elif not np.isfinite(games.scores).all():
        outcome.why_missing = "a score is not finite"
    else:
        score, at_frames = max(candidates)
        outcome.score, outcome.score_frames = float(score), int(at_frames)
        outcome.is_early = is_early
    return outcome


def _games(run: StoredRun, rule: Rule) -> Curve:
    is_training = rule.scores == "training"
    name = run_files.EPISODES if is_training else run_files.EVALUATIONS
    rows = np.array(list(run.games(name))).reshape(-1, 3)
    if rule.frames:
        rows = rows[rows[:, 0] <= rule.frames * (1 if is_training else _EVALUATION_SLACK)]
    return Curve(*rows.T)


def _candidates(
    games: Curve, curve: Curve, is_full: np.ndarray, rule: Rule, end_frames: int
) -> list[tuple[float, float]]:
    """Gives the final score and any others that `rule` may pick, each with its frames."""
    found = []
    if rule.window_frames:
        last = games.scores[games.frames > end_frames - rule.window_frames]
        found += [(last.mean(), float(end_frames))] if last.size else []
    elif curve.scores.size:
        found.append((curve.scores[-1], curve.frames[-1]))
    if rule.pick == "best":
        found += zip(curve.scores[is_full], curve.frames[is_full], strict=True)
    return found


def _running_means(games: Curve, window_frames: int | None) -> tuple[Curve, np.ndarray]:
    """Also marks the points whose window is full, so that a few lucky games count for nothing."""
    ends = np.arange(1, len(games.scores) + 1)
    if window_frames:
        starts = np.searchsorted(games.frames, games.frames - window_frames, side="right")
        is_full = games.frames >= window_frames
    else:
        starts, is_full = np.maximum(ends - SCORE_WINDOW_GAMES, 0), ends >= SCORE_WINDOW_GAMES
    sums = np.concatenate([[0], games.scores.cumsum()])
    return games._replace(scores=(sums[ends] - sums[starts]) / (ends - starts)), is_full


def _evaluation_means(games: Curve) -> Curve:
    frames, first, group = np.unique(games.frames, return_index=True, return_inverse=True)
    means = np.bincount(group, games.scores) / np.bincount(group)
    return Curve(frames, games.wall_seconds[first], means)


def downsample(curve: Curve) -> Curve:
    if len(curve.frames) <= _MAX_POINTS:
        return curve
    grid = np.linspace(curve.frames[0], curve.frames[-1], _MAX_POINTS)
    kept = np.unique(np.searchsorted(curve.frames, grid, side="right") - 1)
    return Curve(*(column[kept] for column in curve))
