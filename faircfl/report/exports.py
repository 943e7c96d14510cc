"""Writes tables as CSV and LaTeX, so that a user's text is never run as a formula or a command."""

import csv
from pathlib import Path

import pandas as pd

from faircfl.report.study import Study
from faircfl.report.tables import Table
from fairness.log import escape_name

_LATEX = str.maketrans(
    {
        **{mark: "\\" + mark for mark in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After a row's \\, a bare [ or * would be read as its argument.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "≥": r"$\geq$",
        "−": "$-$",
        "–": "--",
        "▲": r"$\bigtriangleup$",
        "▼": r"$\bigtriangledown$",
    }
)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write numbers in full, and text quoted and escaped as in the evaluation log."""
    safe = table.map(lambda cell: escape_name(cell) if isinstance(cell, str) and cell else cell)
    safe.to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def table_numbers(study: Study, table: Table, setting: str | None) -> pd.DataFrame:
    """The unrounded numbers behind a table, a row for each group and figure."""
    if table.is_paired:
        numbers = study.comparisons.drop(columns=["p_unpaired", "stars"])
    else:
        tests = study.comparisons[["setting", "group", "metric", "baseline", "p_unpaired", "stars"]]
        numbers = study.summary.merge(tests, how="left")
    wanted = numbers["metric"].isin(table.numbers)
    return numbers[wanted if setting is None else wanted & (numbers["setting"] == setting)]


def latex_text(text: str) -> str:
    """`text` as LaTeX that prints it."""
    return "".join(mark if mark.isprintable() else " " for mark in text).translate(_LATEX)


def latex_table(table: Table, setting: str | None) -> str:
    """A `table` environment for `\\input`; it needs the booktabs and adjustbox packages."""

    def line(cells: list[str]) -> str:
        return " & ".join(map(latex_text, cells)) + r" \\"

    caption = f"{table.title}: {setting}" if setting else table.title
    rows = [
        line(
            [
                row.name + (" (control)" if row.is_control else ""),
                *(f"{cell.text} {cell.remark}".strip() + (cell.stars or "") for cell in row.cells),
            ]
        )
        for row in table.rows
    ]
    lines = [
        r"% Needs \usepackage{booktabs,adjustbox}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{latex_text(f'{caption}. {table.note}')}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{l{'r' * len(table.headings)}}}",
        r"\toprule",
        line(["Group", *table.headings]),
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
