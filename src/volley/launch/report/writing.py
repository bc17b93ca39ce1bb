"""Makes a report's files, and puts them in its folder."""

from pathlib import Path

import matplotlib.style

from volley.launch.report import figures, markup, notes, page, sheets, tables
from volley.launch.report.comparison import Comparison, compare
from volley.launch.report.folder import PAGE, replace_report
from volley.launch.report.study import Study


def write(study: Study, folder: Path) -> None:
    """Replaces an earlier report there, and nothing else."""
    comparison = compare(study)
    images = _images(study, comparison)
    svgs = {name: formats.pop("svg") for name, formats in images.items()}
    texts = {PAGE: page.render(study, comparison, svgs), **texts_of(study, comparison)}
    contents = {name: text.encode(errors="replace") for name, text in texts.items()}
    for name, formats in images.items():
        contents |= {f"{name}.{suffix}": data for suffix, data in formats.items()}
    replace_report(folder, contents)
    print(notes.terms(study), *notes.cautions(study, comparison), sep="\n")
    print(f"Wrote {folder / PAGE}, with tables and figures beside it.")


def texts_of(study: Study, comparison: Comparison | None) -> dict[str, str]:
    """Gives the CSV, Markdown and LaTeX files by name."""
    rows = {"runs": sheets.runs(study), "curves": sheets.curves(study)}
    shown = []
    if study.pools:
        rows["scores"] = sheets.scores(study)
        shown.append(tables.scores(study))
    if comparison:
        rows |= {
            "aggregates": sheets.aggregates(comparison),
            "profiles": sheets.profiles(comparison),
        }
        shown.append(tables.aggregates(comparison))
    if comparison and comparison.improvements:
        rows["improvement"] = sheets.improvements(comparison)
        shown.append(tables.improvements(comparison))
    if study.rule.goal is not None or not study.pools:
        shown.append(tables.runs(study))
    terms, cautions = notes.terms(study), list(notes.cautions(study, comparison))
    markdown = [*map(markup.markdown_text, [terms, *cautions]), *map(markup.as_markdown, shown)]
    # A table that is pasted into a paper takes its terms along.
    latex = [
        "\n".join(f"% {' '.join(line.split())}" for line in [r"\usepackage{booktabs}", *cautions]),
        *(markup.as_latex(table._replace(caption=f"{table.caption} {terms}")) for table in shown),
    ]
    return {
        "tables.md": "\n\n".join(markdown) + "\n",
        "tables.tex": "\n\n".join(latex) + "\n",
        **{f"{name}.csv": markup.as_csv(each) for name, each in rows.items()},
    }


def _images(study: Study, comparison: Comparison | None) -> dict[str, dict[str, bytes]]:
    with matplotlib.style.context(["default", figures.STYLE]):
        drawn = {
            "curves_frames": figures.curves(study, "frames"),
            "curves_time": figures.curves(study, "wall_seconds"),
        }
        if comparison:
            drawn["aggregates"] = figures.aggregates(study, comparison)
            drawn["profiles"] = figures.profiles(study, comparison)
        if comparison and comparison.improvements:
            drawn["improvement"] = figures.improvements(study, comparison)
        return {name: figures.render(figure) for name, figure in drawn.items()}
