"""This module defines a table of text, which the page and the LaTeX export share."""

from dataclasses import dataclass, field

import pandas as pd

from faircfl.report.study.comparisons import Finding

_ARROWS = {Finding.BETTER: "▲", Finding.WORSE: "▼"}


@dataclass(frozen=True)
class Cell:
    """A cell is a value with what is said about it.

    Attributes:
        text: the value.
        remark: lines of smaller text that follow the value.
        finding: better or worse, if that is shown. It colours the cell.
        stars: the stars of the unpaired test. "" keeps room for them, and None keeps no room.
        has_deviation: whether the remark starts with `± SD`, which stays on the value's line.
    """

    text: str
    remark: str = ""
    finding: Finding | None = None
    stars: str | None = None
    has_deviation: bool = False

    @classmethod
    def judged(cls, text: str, remark: str, finding: Finding) -> "Cell":
        """Make the cell of a difference, with an arrow and a colour if it is better or worse."""
        if finding in _ARROWS:
            return cls(f"{text} {_ARROWS[finding]}", remark, finding)
        return cls(text, remark)


@dataclass(frozen=True)
class Row:
    """A row holds the cells of one variant, client or group of people."""

    name: str
    cells: list[Cell]
    is_control: bool = False


@dataclass(frozen=True)
class Table:
    """A table is rows of text under a title, and says where its unrounded numbers are.

    Its note and its rows' names may be `Linked`.

    Attributes:
        key: names the table in the template, and its exported files.
        title: the text above it.
        note: the text under it.
        headings: a heading for each of a row's cells.
        rows: the rows.
        row_heading: the heading over the rows' names.
        metrics: for a table of variants, the columns of `runs.csv` that its last columns show.
        is_paired: whether it shows differences from the baseline, rather than means.
        data: for any other table, what its CSV file holds.
        caveat: what it must say about test and validation data, if anything.
    """

    key: str
    title: str
    note: str
    headings: list[str]
    rows: list[Row]
    row_heading: str = "Variant"
    metrics: list[str] = field(default_factory=list)
    is_paired: bool = False
    data: pd.DataFrame | None = None
    caveat: str | None = None
