"""A report's tables, rounded for reading."""

import datetime
import math
from collections.abc import Sequence
from typing import NamedTuple

from volley.launch.report import variants
from volley.launch.report.atari100k import Atari100k
from volley.launch.report.comparison import ATARI5, Cell, Comparison, EnvResult, cell
from volley.launch.report.estimates import Estimate
from volley.launch.report.results import Results
from volley.launch.report.study import Entry, Study, grouped, started_by_family
from volley.launch.system.display import format_score

_INTERVALS = "Brackets hold 95% stratified bootstrap intervals."
T_INTERVALS = "Brackets hold 95% intervals: Student's t for a mean, and otherwise a bootstrap's."
_NEGLIGIBLE_SHARE = 1e-9  # of a mean. Rounding gives equal scores such a deviation


class Table(NamedTuple):
    title: str
    caption: str
    headings: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the rest are numbers


def render(results: Results) -> dict[str, Table]:
    """Gives the tables that this study has, each under the name of its CSV file and figure."""
    study, comparison = results.study, results.comparison
    tables = {"scores": _scores(study)} if study.pools else {}
    if comparison:
        tables["aggregates"] = _aggregates(comparison)
        if comparison.improvements:
            tables["improvement"] = _improvements(comparison)
    if results.atari100k:
        tables["atari100k"] = _atari100k(results.atari100k)
    if results.by_environment:
        tables["environments"] = _environments(results.by_environment)
    return tables | {"runs": _runs(study)}


def _scores(study: Study) -> Table:
    rows = []
    for task, entries in study.tasks.items():
        cells = [cell(entries, variant) for variant in study.variants]
        largest = max(abs(each.mean or 0) for each in cells)
        decimals = 0 if largest >= 1000 else 1 if largest >= 10 else 2
        rows.append([task, *(_cell(each, decimals) for each in cells)])
    caption = (
        f"The {study.rule.name}, as mean ± standard deviation over runs, and the number of runs."
    )
    return Table("Scores by environment", caption, ["Environment", *study.variants], rows)


def _aggregates(comparison: Comparison) -> Table:
    values = [abs(e.value) for each in comparison.aggregates.values() for e in each.values()]
    decimals = (
        decimals_for(values) if comparison.scale == "raw" else min(max(decimals_for(values), 2), 4)
    )
    rows = [
        [
            variant,
            *(show_estimate(each[name], decimals) for name in comparison.statistics),
            str(sum(comparison.run_counts[variant])),
        ]
        for variant, each in comparison.aggregates.items()
    ]
    over = f"Over {count(len(comparison.tasks), comparison.noun)}"
    title, caption = {
        "raw": ("Scores with intervals", f"On {comparison.tasks[0]}, in its own units."),
        "human-normalised": (
            "Human-normalised scores",
            f"{over}; 0 is random play and 1 is human.",
        ),
        "min-max normalised": (
            "Min-max normalised scores",
            f"{over}; in each, 0 is the lowest run of this report and 1 the highest.",
        ),
    }[comparison.scale]
    if ATARI5 in comparison.statistics:
        caption += (
            f" {ATARI5} predicts the median of all 57 games from five (Aitchison et al., 2022)."
        )
    headings = ["Variant", *comparison.statistics, "Runs"]
    intervals = T_INTERVALS if comparison.scale == "raw" else _INTERVALS
    return Table(title, f"{caption} {intervals}", headings, rows)


def _atari100k(benchmark: Atari100k) -> Table:
    standings = benchmark.standings
    rows = [
        [name, *(_number(each.statistics[name], 3) for each in standings)]
        for name in standings[0].statistics
    ]
    for index, game in enumerate(benchmark.games):
        rows.append([game, *(show_score(each.scores[index], 1) for each in standings)])
    sources = ", ".join(f"{each.name} from {each.source}" for each in standings if each.source)
    caption = (
        f"Each game's mean score, and human-normalised statistics of these {len(benchmark.games)} "
        "means. So this interquartile mean is over games, where a paper's is over runs. "
        f"Published scores were measured by other code: {sources}."
    )
    headings = ["Statistic or game", *(each.name for each in standings)]
    return Table("Atari 100k beside published agents", caption, headings, rows)


def _environments(results: Sequence[EnvResult]) -> Table:
    rows = []
    for task, own in grouped(results, lambda each: each.task).items():
        decimals = decimals_for([abs(each.mean.value) for each in own])
        for _, _, variant, runs, mean, _, chance in own:
            versus = show_estimate(chance, 2) if chance else ""
            rows.append([task, variant, show_estimate(mean, decimals), versus, str(runs)])
    caption = (
        "The mean score in each environment's own units, and the chance that a run beats one of "
        f"the first variant there. {T_INTERVALS}"
    )
    headings = ["Environment", "Variant", "Mean", "P(> first)", "Runs"]
    return Table("Intervals by environment", caption, headings, rows, 2)


def decimals_for(sizes: Sequence[float]) -> int:
    """Gives as many as the largest needs for three significant digits."""
    return max(2 - math.floor(math.log10(max(sizes) or 1)), 0)


def _improvements(comparison: Comparison) -> Table:
    rows = [[*pair, show_estimate(each, 2)] for pair, each in comparison.improvements.items()]
    where = comparison.tasks[0] if comparison.scale == "raw" else f"a random {comparison.noun}"
    caption = (
        f"The chance that a run of X beats a run of Y on {where}, by however little. "
        f"A tie counts half. {_INTERVALS}"
    )
    return Table("Probability of improvement", caption, ["X", "Y", "P(X > Y)"], rows, 2)


def _runs(study: Study) -> Table:
    headings = ["Run", "Variant", "Environment", "State", "Seed", "Frames", "Score"]
    if study.rule.goal is not None:
        headings += [f"Frames to {study.rule.goal:g}", f"Time to {study.rule.goal:g}"]
    rows = [_run(entry)[: len(headings)] for entry in study.entries]
    return Table("Runs", f"Every run, with its {study.rule.name}.", headings, rows, 4)


def settings(study: Study) -> list[Table]:
    """Gives the settings in which variants differ, since a name holds only some."""
    tables = []
    for name, entries in started_by_family(study).items():
        columns = {entry.variant: variants.hyperparameters(entry.run) for entry in entries}
        rows = [
            [key, *(_setting(each, key) for each in columns.values())]
            for key in variants.differences(list(columns.values()))
        ]
        if rows:
            title = f"How the variants differ on {name}"
            tables.append(Table(title, "", ["Setting", *columns], rows))
    return tables


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _setting(settings: variants.Settings, key: str) -> str:
    value = variants.value_of(settings, key)
    return "" if value is None and key not in settings else variants.show(value)


def _run(entry: Entry) -> list[str]:
    outcome = entry.outcome
    score = "missing" if outcome.why_missing == outcome.state else f"missing: {outcome.why_missing}"
    if outcome.score is not None:
        score = show_score(outcome.score, 2) + " †" * outcome.is_early
    goal = ["not reached", ""]
    if outcome.goal_seconds is not None:
        time = datetime.timedelta(seconds=round(outcome.goal_seconds))
        goal = [f"{outcome.goal_frames:,}", str(time)]
    seed, frames = str(entry.run.seed), f"{outcome.frames:,}"
    return [entry.short_path, entry.variant, entry.task, outcome.state, seed, frames, score, *goal]


def _cell(cell: Cell, decimals: int) -> str:
    if cell.mean is None:
        return f"missing (0 of {cell.planned_runs})" if cell.planned_runs else "missing"
    text = show_score(cell.mean, decimals)
    if cell.std is not None:
        is_negligible = cell.std < _NEGLIGIBLE_SHARE * abs(cell.mean)
        text += f" ± {show_score(0 if is_negligible else cell.std, decimals)}"
    planned = f" of {cell.planned_runs}" if cell.runs < cell.planned_runs else ""
    return f"{text} ({cell.runs}{planned})" + " †" * cell.has_early_run


def show_estimate(estimate: Estimate, decimals: int) -> str:
    value, *interval = (_number(each, decimals) for each in estimate if each is not None)
    return f"{value} [{', '.join(interval)}]" if interval else value


def show_score(score: float, decimals: int) -> str:
    """Gives more digits to a score that these decimals would round to nothing."""
    text = format_score(score, 2 if score and not round(score, decimals) else decimals, ",")
    return text.replace("-", "\N{MINUS SIGN}")


def _number(value: float, decimals: int) -> str:
    return f"{round(value, decimals) + 0.0:,.{decimals}f}".replace("-", "\N{MINUS SIGN}")
