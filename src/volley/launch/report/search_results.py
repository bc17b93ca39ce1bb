"""What a search has found, and whether fresh seeds bear that out."""

import dataclasses
from typing import Any, NamedTuple

from volley.common import extras
from volley.launch.report.comparison import EnvResult, by_environment
from volley.launch.report.study import Study
from volley.launch.rundir.search_folder import BASELINE, Progress


class SearchResults(NamedTuple):
    progress: Progress
    baseline: dict[str, Any]  # its value of each searched setting, as far as that is known
    importances: dict[str, float]
    confirmation: list[EnvResult]


def compute(study: Study, progress: Progress) -> SearchResults:
    fresh = {(run.variant, run.env, run.seed) for run in progress.confirmation}
    entries = [e for e in study.entries if (e.variant, e.run.env, e.run.seed) in fresh]
    known = {key: value for layer in progress.search.layers for key, value in layer.items()}
    known |= next((e.run.settings for e in entries if e.variant == BASELINE and e.run.settings), {})
    baseline = {key: known.get(key, known.get(f"{key}.name", "")) for key in progress.search.keys}
    importances = {}
    if extras.is_installed("search"):
        from volley.launch import tuning

        importances = tuning.importances(progress)
    confirmation = by_environment(dataclasses.replace(study, entries=entries))
    return SearchResults(progress, baseline, importances, confirmation)
