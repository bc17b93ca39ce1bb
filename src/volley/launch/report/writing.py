"""Renders a report's files: the page, Markdown and LaTeX from `templates/`, and the CSV files."""

import base64
import importlib.metadata
import re
from collections.abc import Mapping
from pathlib import Path

import jinja2

from volley.launch.report import csv_files, estimates, figures, notes, search_tables, tables
from volley.launch.report.folder import PAGE, replace_report
from volley.launch.report.results import Results, compute
from volley.launch.report.study import Study

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they are options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "\N{MINUS SIGN}": "$-$",
    }
)


def write(study: Study, folder: Path, wanted_metrics: str | None = None) -> None:
    """Writes the report into `folder`, where it replaces an earlier report and nothing else."""
    results = compute(study, wanted_metrics)
    images, svgs = figures.render(results)
    texts = text_files(results, svgs)
    contents = {name: text.encode(errors="replace") for name, text in texts.items()}
    replace_report(folder, contents | images)
    print(notes.conditions(study), *notes.caveats(results), sep="\n")
    print(f"Wrote {folder / PAGE}, with tables and figures beside it.")


def text_files(results: Results, svgs: Mapping[str, bytes]) -> dict[str, str]:
    """Gives the HTML, Markdown, LaTeX and CSV files by name. The page embeds `svgs`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"markdown": _markdown, "latex": _latex, "latex_number": _latex_number}
    study, shown = results.study, tables.render(results)
    shown = (search_tables.render(results.search) if results.search else {}) | shown
    lists_runs = study.rule.goal is not None or not study.pools
    page_only = ("trials",) if lists_runs else ("trials", "runs")
    context = {
        **results._asdict(),
        "title": notes.title(study),
        "conditions": notes.conditions(study),
        "caveats": list(notes.caveats(results)),
        "tables": shown,
        "paper_tables": [table for name, table in shown.items() if name not in page_only],
        "settings_tables": tables.settings(study) if study.pools else [],
        "svgs": {name: base64.b64encode(svg).decode() for name, svg in svgs.items()},
        "resamples": estimates.RESAMPLES,
        "version": importlib.metadata.version("volley-rl"),
    }
    names = (PAGE, "tables.md", "tables.tex")
    rendered = {name: templates.get_template(f"{name}.jinja").render(context) for name in names}
    return rendered | csv_files.render(results)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def _latex_number(text: str) -> str:
    """Also writes an exponent, as in 2e-06, as a power of ten."""

    def power(match: re.Match) -> str:
        return rf"$\times 10^{{{'-' if match[1] else ''}{int(match[2])}}}$"

    return re.sub(r"(?<=\d)e(?:(\$-\$)|\+)(\d+)", power, _latex(text))
