"""All that a report shows, computed once for its figures, tables and files."""

import dataclasses
from typing import NamedTuple

from volley.envs.scores import baselines
from volley.launch.report import atari100k, search_results
from volley.launch.report.comparison import Comparison, EnvResult, by_environment, compare
from volley.launch.report.metrics import Metric, load_metrics
from volley.launch.report.study import Study


class Results(NamedTuple):
    study: Study
    comparison: Comparison | None
    by_environment: list[EnvResult]  # of those without a human score, in a report of several
    metrics: dict[str, Metric]
    search: search_results.SearchResults | None
    atari100k: atari100k.Atari100k | None


def compute(study: Study, wanted_metrics: str | None = None) -> Results:
    metrics = load_metrics(study, wanted_metrics) if wanted_metrics else {}
    others = [entry for entry in study.entries if entry.run.env not in baselines()]
    is_one_of_several = study.pools and len(study.tasks) > 1
    env_results = (
        by_environment(dataclasses.replace(study, entries=others)) if is_one_of_several else []
    )
    search = search_results.compute(study, study.search) if study.search else None
    comparison = compare(study)
    benchmark = atari100k.compute(study, comparison)
    return Results(study, comparison, env_results, metrics, search, benchmark)
