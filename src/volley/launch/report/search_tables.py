"""A search's tables, rounded for reading."""

import statistics
from typing import Any

from volley.launch.report import variants
from volley.launch.report.search_results import SearchResults
from volley.launch.report.study import grouped
from volley.launch.report.tables import (
    T_INTERVALS,
    Table,
    count,
    decimals_for,
    show_estimate,
    show_score,
)
from volley.launch.rundir.search_folder import BASELINE, Progress, Search, Trial


def render(results: SearchResults) -> dict[str, Table]:
    tables = {}
    if best := results.progress.best:
        tables["best_settings"] = _best_settings(results, best)
        if results.confirmation:
            tables["confirmation"] = _confirmation(results, best)
    return tables | {"trials": _trials(results.progress)}


def _best_settings(results: SearchResults, best: Trial) -> Table:
    search, shares = results.progress.search, results.importances
    rows = [
        [
            key,
            _range(search, key),
            _value(results.baseline[key]),
            _value(best.values[key]),
            f"{shares[key]:.0%}" if shares else "",
        ]
        for key in sorted(search.keys, key=lambda key: -shares.get(key, 0))
    ]
    caption = (
        f"{results.progress.describe()}. The best is trial {best.number}. Importance is a "
        "setting's share in telling the better half of the trials from all, by PED-ANOVA."
    )
    headings = ["Setting", "Range", "Baseline", "Best", "Importance"]
    return Table("Best settings", caption, headings, rows, 2)


def _confirmation(results: SearchResults, best: Trial) -> Table:
    search, rows = results.progress.search, []
    for task, own in grouped(results.confirmation, lambda each: each.task).items():
        decimals = decimals_for([abs(each.mean.value) for each in own])
        means = {each.variant: show_estimate(each.mean, decimals) for each in own}
        chance = own[-1].improvement
        searched = statistics.fmean(each[-1] or 0.0 for each in best.scores[own[0].env].values())
        rows.append(
            [
                task,
                show_score(searched, decimals),
                means.get(best.name, "missing"),
                means.get(BASELINE, "missing"),
                show_estimate(chance, 2) if chance else "",
            ]
        )
    caption = (
        f"Mean scores on {count(len(search.fresh_seeds), 'seed')} that no trial had. The score in "
        f"the search overstates the best trial, which was chosen for it. {T_INTERVALS}"
    )
    headings = ["Environment", "Best, in the search", "Best", "Baseline", "P(best > baseline)"]
    return Table("Confirmation on fresh seeds", caption, headings, rows)


def _trials(progress: Progress) -> Table:
    keys, rows = progress.search.keys, []
    for trial in progress.trials.values():
        score = progress.score(trial) if trial.state in ("complete", "pruned") else None
        state = f"{trial.state}: {trial.cause}" if trial.cause else trial.state
        values = [_value(trial.values[key]) for key in keys]
        rows.append([trial.name, state, *values, "" if score is None else show_score(score, 2)])
    caption = "A pruned trial's score is the one at which it was stopped."
    return Table("Trials", caption, ["Trial", "State", *keys, "Score"], rows, 2)


def _range(search: Search, key: str) -> str:
    if key in search.choices:
        return ", ".join(search.choices[key])
    low, high, log = search.ranges[key]
    return f"{_value(low)} to {_value(high)}" + ", log" * log


def _value(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else variants.show(value)
