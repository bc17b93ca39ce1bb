"""A report's tables, rounded for reading."""

import datetime
import math

from volley.launch.report import variants
from volley.launch.report.comparison import AGGREGATES, Cell, Comparison, cell
from volley.launch.report.estimates import Estimate
from volley.launch.report.markup import Table
from volley.launch.report.study import Entry, Study, family, grouped
from volley.launch.rundir import stored_runs
from volley.launch.system.display import format_score

_INTERVALS = "Brackets hold 95% stratified bootstrap intervals."
_NEGLIGIBLE_SHARE = 1e-9  # of a mean. Rounding gives equal scores such a deviation


def scores(study: Study) -> Table:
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


def aggregates(comparison: Comparison) -> Table:
    values = [abs(e.value) for each in comparison.aggregates.values() for e in each.values()]
    decimals = min(max(2 - math.floor(math.log10(max(values) or 1)), 2), 4)
    rows = [
        [
            variant,
            *(_estimate(each[name], decimals) for name in AGGREGATES),
            str(sum(comparison.run_counts[variant])),
        ]
        for variant, each in comparison.aggregates.items()
    ]
    games = count(len(comparison.games), "game")
    caption = f"Over {games}; 0 is random play and 1 is human. {_INTERVALS}"
    return Table("Human-normalised scores", caption, ["Variant", *AGGREGATES, "Runs"], rows)


def improvements(comparison: Comparison) -> Table:
    rows = [[*pair, _estimate(each, 2)] for pair, each in comparison.improvements.items()]
    caption = (
        "The chance that a run of X beats a run of Y on a random game, by however little. "
        f"A tie counts half. {_INTERVALS}"
    )
    return Table("Probability of improvement", caption, ["X", "Y", "P(X > Y)"], rows, 2)


def runs(study: Study) -> Table:
    headings = ["Run", "Variant", "Environment", "State", "Seed", "Frames", "Score"]
    if study.rule.goal is not None:
        headings += [f"Frames to {study.rule.goal:g}", f"Time to {study.rule.goal:g}"]
    paths = stored_runs.short_paths([entry.run.path for entry in study.entries])
    rows = [[path, *_run(e)][: len(headings)] for path, e in zip(paths, study.entries, strict=True)]
    return Table("Runs", f"Every run, with its {study.rule.name}.", headings, rows, 4)


def settings(study: Study) -> list[Table]:
    """Gives the settings in which variants differ, since a name holds only some."""
    tables = []
    begun = [entry for entry in study.entries if entry.run.settings]
    for name, entries in grouped(begun, lambda entry: family(entry.run)).items():
        recipes = {entry.variant: variants.recipe(entry.run) for entry in entries}
        rows = [
            [key, *(_setting(each, key) for each in recipes.values())]
            for key in variants.differences(list(recipes.values()))
        ]
        if rows:
            tables.append(
                Table(f"How the variants differ on {name}", "", ["Setting", *recipes], rows)
            )
    return tables


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _setting(recipe: variants.Settings, key: str) -> str:
    value = variants.value_of(recipe, key)
    return "" if value is None and key not in recipe else variants.show(value)


def _run(entry: Entry) -> list[str]:
    outcome = entry.outcome
    score = "missing" if outcome.absence == outcome.state else f"missing: {outcome.absence}"
    if outcome.score is not None:
        score = _score(outcome.score, 2) + " †" * outcome.is_early
    goal = ["not reached", ""]
    if outcome.goal_seconds is not None:
        time = datetime.timedelta(seconds=round(outcome.goal_seconds))
        goal = [f"{outcome.goal_frames:,}", str(time)]
    seed, frames = str(entry.run.seed), f"{outcome.frames:,}"
    return [entry.variant, entry.task, outcome.state, seed, frames, score, *goal]


def _cell(cell: Cell, decimals: int) -> str:
    if cell.mean is None:
        return f"missing (0 of {cell.planned_runs})" if cell.planned_runs else "missing"
    text = _score(cell.mean, decimals)
    if cell.deviation is not None:
        is_negligible = cell.deviation < _NEGLIGIBLE_SHARE * abs(cell.mean)
        text += f" ± {_score(0 if is_negligible else cell.deviation, decimals)}"
    planned = f" of {cell.planned_runs}" if len(cell.scores) < cell.planned_runs else ""
    return f"{text} ({len(cell.scores)}{planned})" + " †" * cell.has_early_run


def _estimate(estimate: Estimate, decimals: int) -> str:
    text = _number(float(estimate.value), decimals)
    if estimate.interval is None:
        return text
    return f"{text} [{', '.join(_number(end, decimals) for end in estimate.interval)}]"


def _score(score: float, decimals: int) -> str:
    """Gives more digits to a score that these decimals would round to nothing."""
    text = format_score(score, 2 if score and not round(score, decimals) else decimals, ",")
    return text.replace("-", "\N{MINUS SIGN}")


def _number(value: float, decimals: int) -> str:
    return f"{round(value, decimals) + 0.0:,.{decimals}f}".replace("-", "\N{MINUS SIGN}")
