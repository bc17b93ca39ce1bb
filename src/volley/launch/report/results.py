"""All that a report shows, computed once for its figures, tables and files."""

from typing import NamedTuple

from volley.launch.report.comparison import Comparison, EnvResult, by_environment, compare
from volley.launch.report.metrics import Metric, load_metrics
from volley.launch.report.study import Study


class Results(NamedTuple):
    study: Study
    comparison: Comparison | None
    by_environment: list[EnvResult]
    metrics: dict[str, Metric]


def compute(study: Study, wanted_metrics: str | None = None) -> Results:
    metrics = load_metrics(study, wanted_metrics) if wanted_metrics else {}
    return Results(study, compare(study), by_environment(study), metrics)
