"""A table as HTML, Markdown, LaTeX or CSV. In each, a user's text stays text."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be options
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


class Table(NamedTuple):
    title: str
    caption: str
    headings: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the rest are numbers


def as_html(table: Table) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        inner = ""
        for index, cell in enumerate(cells):
            kind = "text" if index < table.text_columns else "number"
            kind += " missing" * cell.startswith("missing")
            inner += f'<{tag} class="{kind}">{html.escape(cell)}</{tag}>'
        return f"<tr>{inner}</tr>\n"

    body = "".join(row(cells, "td") for cells in table.rows)
    return (
        f'<div class="table"><table><thead>{row(table.headings, "th")}</thead>'
        f"<tbody>{body}</tbody></table></div>"
    )


def as_markdown(table: Table) -> str:
    numbers = len(table.headings) - table.text_columns
    heading, *rows = (
        f"| {' | '.join(map(markdown_text, cells))} |" for cells in [table.headings, *table.rows]
    )
    rule = "|" + "---|" * table.text_columns + "--:|" * numbers
    return "\n".join(
        [f"## {table.title}", "", markdown_text(table.caption), "", heading, rule, *rows]
    )


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def as_latex(table: Table) -> str:
    numbers = len(table.headings) - table.text_columns

    def row(cells: Sequence[str], text_columns: int) -> str:
        texts = map(_latex_text, cells[:text_columns])
        return "    " + " & ".join([*texts, *map(_latex_number, cells[text_columns:])]) + r" \\"

    heading = row(table.headings, len(table.headings))
    rows = [row(cells, table.text_columns) for cells in table.rows]
    return "\n".join(
        [
            r"\begin{table}",
            r"  \centering",
            rf"  \caption{{{table.title}. {_latex_text(table.caption)}}}",
            rf"  \begin{{tabular}}{{{'l' * table.text_columns}{'r' * numbers}}}",
            r"    \toprule",
            heading,
            r"    \midrule",
            *rows,
            r"    \bottomrule",
            r"  \end{tabular}",
            r"\end{table}",
        ]
    )


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


def _latex_number(text: str) -> str:
    def power(match: re.Match) -> str:
        return rf"$\times 10^{{{'-' if match[1] else ''}{int(match[2])}}}$"

    return re.sub(r"(?<=\d)e(?:(\$-\$)|\+)(\d+)", power, _latex_text(text))


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.12g}"
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
