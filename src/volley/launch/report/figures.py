"""A report's figures."""

import collections
import io
import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogFormatter, MaxNLocator

from volley.launch.report.comparison import Comparison, mean_curve
from volley.launch.report.estimates import Estimate
from volley.launch.report.results import Results
from volley.launch.report.study import Entry, Study, grouped
from volley.launch.rundir.search_folder import Progress

_GREY = "#555c66"

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,  # a name may hold dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a919c",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ebef",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.08,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "volley",
}
# The first six are Okabe and Ito's, which stay apart for the colour-blind.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#8c564b", "#222222", "#a6a600", "#e7298a", "#7f7f7f"),
)
_REFERENCE_MARKERS = [
    {"marker": shape, "mfc": fill} for fill in ("white", _GREY, "#c4c9d1") for shape in "os^Dv<>PX*"
]
_WIDTH_INCHES = 10


def render(results: Results) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Gives the PNG and PDF files by their names, and each figure's SVG for the page."""
    study, comparison = results.study, results.comparison
    colour, label = _colours(study), f"{study.rule.scores} score"
    with matplotlib.style.context(["default", _STYLE]):
        drawn = {
            "curves_frames": _curves(study, "frames", label, colour),
            "curves_time": _curves(study, "wall_seconds", label, colour),
        }
        for stem, metric in results.metrics.items():
            drawn[stem] = _curves(metric.study, "frames", metric.name, colour)
        if study.search:
            drawn["trials"] = _trials(study.search)
        if comparison:
            drawn["aggregates"] = _aggregates(study, comparison)
            drawn["profiles"] = _profiles(study, comparison)
            if comparison.improvements:
                drawn["improvement"] = _improvements(study, comparison)
        images, svgs = {}, {}
        for name, figure in drawn.items():
            images[f"{name}.png"] = _save(figure, "png")
            figure.set_layout_engine("none")  # laying it out once is enough
            images[f"{name}.pdf"] = _save(figure, "pdf", CreationDate=None)
            svgs[name] = _save(figure, "svg", Date=None)
    return images, svgs


def _save(figure: Figure, suffix: str, **metadata: None) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=suffix, dpi=120, metadata=metadata)
    return file.getvalue()


def _colours(study: Study) -> dict[str, str]:
    if len(study.variants) > len(_COLOURS):
        shades = matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, len(study.variants)))
        return dict(zip(study.variants, map(matplotlib.colors.to_hex, shades), strict=True))
    return dict(zip(study.variants, _COLOURS, strict=False))


def _curves(study: Study, axis: str, y_label: str, colour: Mapping[str, str]) -> Figure:
    """Draws a panel for each environment, against `frames` or `wall_seconds`."""
    tasks = study.tasks
    columns = len(tasks) if len(tasks) <= 3 else 2 if len(tasks) == 4 else 3 + (len(tasks) > 9)
    rows = math.ceil(len(tasks) / columns)
    legend = {variant: Line2D([], [], color=colour[variant], lw=2) for variant in study.variants}
    markers: dict[str, Any] = collections.defaultdict(itertools.cycle(_REFERENCE_MARKERS).__next__)
    figure = Figure()
    for index, (task, entries) in enumerate(tasks.items()):
        panel = figure.add_subplot(
            rows, columns, index + 1, title=textwrap.fill(task, 100 // columns)
        )
        unit = _label_axis(panel, entries, axis)
        for variant, pool in grouped(entries, lambda entry: entry.variant).items():
            _draw_pool(panel, pool, axis, unit, colour[variant], study.pools)
        for reference in study.references_for(task) if axis == "frames" else []:
            label = f"{reference.name} ({reference.source})"
            style = {"color": _GREY, "ls": "--", "lw": 0.9, "ms": 5, **markers[label]}
            (legend[label],) = panel.plot(*np.transpose(reference.points), **style)
        if not any(entry.outcome.curve.scores.size for entry in entries):
            panel.text(0.5, 0.5, "missing", ha="center", color="#b42318", transform=panel.transAxes)
            panel.set(xticks=[], yticks=[])
        panel.set_xlim(left=0)
        if index % columns == 0:
            panel.set_ylabel(y_label)
    _add_legend(figure, legend, rows * (3.6, 3.0, 2.6, 2.1)[columns - 1])
    return figure


def _aggregates(study: Study, comparison: Comparison) -> Figure:
    names, colour = list(comparison.aggregates), _colours(study)
    figure = Figure(figsize=(_WIDTH_INCHES, 0.9 + _row_inches(names) * len(names)))
    panels = figure.subplots(1, len(comparison.statistics), sharey=True, squeeze=False)[0]
    for panel, statistic in zip(panels, comparison.statistics, strict=True):
        estimates = [comparison.aggregates[name][statistic] for name in names]
        _draw_intervals(panel, names, estimates, [colour[name] for name in names])
        panel.set_title(statistic)
    figure.supxlabel(f"{comparison.scale} {study.rule.name}", fontsize="medium")
    return figure


def _improvements(study: Study, comparison: Comparison) -> Figure:
    pairs, colour = comparison.improvements, _colours(study)
    names = [f"{ours} > {theirs}" for ours, theirs in pairs]
    figure = Figure(figsize=(_WIDTH_INCHES, 0.7 + _row_inches(names) * len(names)))
    panel = figure.add_subplot(xlim=(-0.01, 1.01), xlabel="probability of improvement")
    _draw_intervals(panel, names, list(pairs.values()), [colour[ours] for ours, _ in pairs])
    panel.set_xticks(np.linspace(0, 1, 5))
    panel.axvline(0.5, color=_GREY, ls="--", lw=0.9)
    return figure


def _profiles(study: Study, comparison: Comparison) -> Figure:
    figure, colour, legend = Figure(), _colours(study), {}
    panel = figure.add_subplot(ylim=(-0.02, 1.02), ylabel="share of runs above τ")
    panel.set_xlabel(f"{comparison.scale} {study.rule.name} τ")
    thresholds = comparison.thresholds
    for name, (shares, low, high) in comparison.profiles.items():
        (legend[name],) = panel.step(thresholds, shares, where="post", color=colour[name])
        if low is not None:
            panel.fill_between(
                thresholds, low, high, step="post", color=colour[name], alpha=0.15, lw=0
            )
    panel.margins(x=0)
    _add_legend(figure, legend, 3.2)
    return figure


def _trials(progress: Progress) -> Figure:
    """Draws the trials' scores against their numbers, and against each setting."""
    search, keys = progress.search, ["trial", *progress.search.keys]
    columns = 2 if len(keys) in (2, 4) else 3
    rows = math.ceil(len(keys) / columns)
    figure = Figure(figsize=(_WIDTH_INCHES, 2.6 * rows))
    for index, key in enumerate(keys):
        panel = figure.add_subplot(rows, columns, index + 1, xlabel=key)
        labels = list(search.choices.get(key, []))
        if labels:
            panel.set_xticks(range(len(labels)), [textwrap.fill(each, 16) for each in labels])
            panel.set_xlim(-0.5, len(labels) - 0.5)
        elif key in search.ranges and search.ranges[key].log:
            panel.set_xscale("log")
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_minor_formatter(LogFormatter())  # the default needs parse_math
        else:
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        for trial in progress.trials.values():
            value, score = trial.values.get(key, trial.number), progress.score(trial) or 0.0
            x = labels.index(value) if labels else value
            if trial.state == "failed":
                on_axis = panel.get_xaxis_transform()
                panel.plot(x, 0, "x", color=_COLOURS[1], transform=on_axis, clip_on=False)
            elif trial is progress.best:
                panel.plot(x, score, "*", color=_COLOURS[1], ms=12, zorder=3)
            elif trial.state != "running":
                fill = "white" if trial.state == "pruned" else None
                panel.plot(x, score, "o", color=_COLOURS[0], mfc=fill, ms=5)
        if index % columns == 0:
            panel.set_ylabel(f"{progress.scale.name} score")
    return figure


def _label_axis(panel: Axes, entries: Sequence[Entry], axis: str) -> float:
    """Labels the x axis, and gives its unit in frames or seconds."""
    panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if axis == "frames":
        panel.set_xlabel("frames")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        return 1
    longest = max(entry.outcome.curve.wall_seconds.max(initial=0) for entry in entries)
    unit, name = (
        (3600, "hours") if longest > 7200 else (60, "minutes") if longest > 120 else (1, "seconds")
    )
    panel.set_xlabel(f"wall time in {name}")
    return unit


def _draw_pool(
    panel: Axes, pool: Sequence[Entry], axis: str, unit: float, colour: str, pools: bool
) -> None:
    mean = mean_curve(pool, axis) if pools else None
    for entry in pool:
        curve = entry.outcome.curve
        style: dict[str, Any] = {"lw": 0.6, "alpha": 0.4} if mean else {"lw": 1.6}
        if pools and entry.outcome.score is None:
            style = {"lw": 1.1, "ls": ":"}
        marker = "o" if len(curve.scores) == 1 else None
        panel.plot(getattr(curve, axis) / unit, curve.scores, color=colour, marker=marker, **style)
    if mean:
        panel.fill_between(mean.x / unit, mean.low, mean.high, color=colour, alpha=0.13, lw=0)
        panel.plot(mean.x / unit, mean.mean, color=colour, lw=1.8, zorder=3)


def _draw_intervals(
    panel: Axes, names: Sequence[str], estimates: Sequence[Estimate], shades: Sequence[str]
) -> None:
    panel.use_sticky_edges = False
    for row, ((value, low, high), colour) in enumerate(zip(estimates, shades, strict=True)):
        if low is not None:
            panel.barh(row, high - low, 0.55, low, color=colour, alpha=0.55)
        panel.plot([value, value], [row - 0.3, row + 0.3], color=colour, lw=2.5)
    panel.set_yticks(range(len(names)), [textwrap.fill(name, 40) for name in names])
    panel.set_ylim(len(names) - 0.4, -0.6)
    panel.xaxis.set_major_locator(MaxNLocator(4))
    panel.tick_params(axis="y", length=0, labelcolor="black")
    panel.grid(axis="y", visible=False)
    panel.spines["left"].set_visible(False)


def _row_inches(names: Sequence[str]) -> float:
    return 0.2 + 0.15 * max(len(textwrap.wrap(name, 40)) for name in names)


def _add_legend(figure: Figure, legend: Mapping[str, Line2D], panels_inches: float) -> None:
    """Puts the legend on top, in as many columns as fit, and sizes the figure to hold it."""
    labels = [textwrap.shorten(name, 130, placeholder=" ...") for name in legend]
    columns = max(min(135 // (max(map(len, labels)) + 8), len(labels)), 1)
    figure.legend(list(legend.values()), labels, loc="outside upper center", ncols=columns)
    legend_inches = 0.15 + 0.2 * math.ceil(len(labels) / columns)
    figure.set_size_inches(_WIDTH_INCHES, panels_inches + legend_inches)
