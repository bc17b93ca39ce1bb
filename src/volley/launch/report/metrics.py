"""The curves of what the runs logged in `metrics.jsonl`."""

import collections
import dataclasses
import fnmatch
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volley.common import run_files
from volley.common.errors import InputError, unknown
from volley.launch.report.study import Entry, Study
from volley.launch.rundir.scoring import Curve, downsample
from volley.rl.storage import records

_MAX_METRICS = 50


class Metric(NamedTuple):
    name: str
    study: Study  # whose curves are this metric's, and which has only the runs that logged it


def load_metrics(study: Study, wanted: str) -> dict[str, Metric]:
    """Gives the metrics that match the comma-separated patterns, by the stem of their files."""
    patterns = [pattern.strip() for pattern in wanted.split(",") if pattern.strip()]
    logged: set[str] = set()
    entries = collections.defaultdict(list)
    for entry in study.entries:
        lines = _lines(entry, study.rule.frames or math.inf)
        own = {name for line in lines for name in line}
        logged |= own
        for name in own:
            if any(_matches(name, pattern) for pattern in patterns):
                outcome = dataclasses.replace(entry.outcome, curve=_curve(lines, name))
                entries[name].append(entry._replace(outcome=outcome))
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in logged):
            raise unknown("metric", pattern, logged)
    if len(entries) > _MAX_METRICS:
        raise InputError(f"--metrics names {len(entries)}, and a report may have {_MAX_METRICS}")
    metrics: dict[str, Metric] = {}
    for name in sorted(entries):
        stem = "metric_" + re.sub(r"[^a-z0-9_]", "-", name.lower())[:100]
        stem += f".{len(metrics)}" if stem in metrics else ""
        metrics[stem] = Metric(
            name, dataclasses.replace(study, entries=entries[name], references=[])
        )
    return metrics


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def _lines(entry: Entry, last_frames: float) -> list[dict[str, float]]:
    """Leaves out the values that are not finite."""
    path = entry.run.path / run_files.METRICS
    whole = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [
        {name: value for name, value in line.items() if math.isfinite(value)}
        for line in records.read_metrics(path, whole)
        if line["frames"] <= last_frames
    ]


def _curve(lines: Sequence[dict[str, float]], name: str) -> Curve:
    rows = [(line["frames"], line["wall_seconds"], line[name]) for line in lines if name in line]
    return downsample(Curve(*np.array(rows, float).T))
