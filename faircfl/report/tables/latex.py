"""This module writes a table as LaTeX that fits one column of a paper at 8 pt, unscaled.

A table that is too wide is cut into blocks of columns, one under another. One that is then too
tall goes on in further floats.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from faircfl.report.tables.latex_text import as_printed, latex_text
from faircfl.report.tables.table import Cell, Table

# Widths are in points. The narrowest column of a paper in common use is ACL's, at 219.
PAPER_COLUMN = 216.0
WIDEST_CELL = 66.0
COLUMN_GAP = 6.0
LINES_PER_FLOAT = 48
SPARE_LINES = 8  # by which a note may overfill a float, rather than stand in one by itself

# These are the widths of characters in Computer Modern at 8 pt, rounded up. Times is narrower.
_WIDTHS = {
    **dict.fromkeys("il.,:;[]'!", 2.4),
    **dict.fromkeys(" fjrst()-", 3.4),
    **dict.fromkeys("0123456789acegoz*", 4.3),
    **dict.fromkeys("bdhknpquvxy_–", 4.8),
    **dict.fromkeys("MW", 8.8),
}
_OTHER_WIDTH = 7.6

# A cell is held as its lines of plain text.
Lines = list[str]


class _Block(NamedTuple):
    """A block is a `tabular` or the note: its lines of `source`, and its `height` in lines."""

    source: list[str]
    height: int


def latex_table(table: Table, setting: str | None, name: str) -> str:
    """Return `table` environments for `\\input`. They need the booktabs package.

    Args:
        table: the table.
        setting: the setting that the caption names, if the table is of only one.
        name: labels the first float `tab:NAME`, the second `tab:NAME-2`, and so on.
    """
    title = f"{table.title}: {setting}" if setting else table.title
    lines = [r"% Needs \usepackage{booktabs}"]
    for number, blocks in enumerate(_floats([*_blocks(_columns(table)), _note(table.note)]), 1):
        if number == 1:
            caption, label = f"{title}.", name
        else:
            caption, label = f"{title}, continued.", f"{name}-{number}"
        if table.caveat:
            caption += f" {table.caveat}"
        lines += [
            r"\begin{table}",
            rf"\caption{{{latex_text(caption.strip())}}}",
            rf"\label{{tab:{label}}}",
            r"\smallskip\centering\fontsize{8}{9.5}\selectfont",
            rf"\setlength{{\tabcolsep}}{{{COLUMN_GAP / 2:g}pt}}",
            r"\def\lines#1#2{\begin{tabular}[t]{@{}#1@{}}#2\end{tabular}}",
        ]
        for block in blocks:
            lines += block.source
        lines.append(r"\end{table}")
    return "\n".join(lines) + "\n"


def _columns(table: Table) -> list[list[Lines]]:
    """Return each column's cells, its heading first. The first column has the rows' names."""
    names = [f"{row.name} (control)" if row.is_control else row.name for row in table.rows]
    columns = [[_wrap(text, WIDEST_CELL) for text in (table.row_heading, *names)]]
    for position, heading in enumerate(table.headings):
        cells = [_cell_lines(row.cells[position]) for row in table.rows]
        # A heading widens its column only as far as its longest word needs.
        room = max(*map(_width, heading.split()), _column_width(cells))
        columns.append([_wrap(heading, min(room, WIDEST_CELL)), *cells])
    return columns


def _cell_lines(cell: Cell) -> Lines:
    """Set a cell's value, any deviation and its stars on one line, and its other remarks below."""
    separator = " " if cell.has_deviation else "\n"
    remark = cell.remark.removeprefix("\n")
    texts = f"{cell.text}{separator}{remark}".strip().split("\n")
    texts[0] += cell.stars or ""
    lines = []
    for text in texts:
        lines += _wrap(text, WIDEST_CELL)
    return lines


def _blocks(columns: list[list[Lines]]) -> Iterator[_Block]:
    """Cut a table into blocks that each fit a float. Each repeats the names and the headings."""
    for side_by_side in _split_by_width(columns):
        heading, *rows = zip(*side_by_side, strict=True)
        taken = [heading]
        for row in rows:
            if len(taken) > 1 and _height([*taken, row]) > LINES_PER_FLOAT:
                yield _tabular(taken)
                taken = [heading]
            taken.append(row)
        yield _tabular(taken)


def _split_by_width(columns: list[list[Lines]]) -> Iterator[list[list[Lines]]]:
    """Yield as many columns at a time as fit the paper, each time behind the column of names."""
    names, *rest = columns
    taken, width = [names], _column_width(names)
    for column in rest:
        if len(taken) > 1 and width + COLUMN_GAP + _column_width(column) > PAPER_COLUMN:
            yield taken
            taken, width = [names], _column_width(names)
        taken.append(column)
        width = width + COLUMN_GAP + _column_width(column)
    yield taken


def _floats(blocks: list[_Block]) -> list[list[_Block]]:
    """Stack the blocks, and start a new float whenever one is full."""
    floats: list[list[_Block]] = [[]]
    for block in blocks:
        height = sum(earlier.height for earlier in floats[-1])
        if floats[-1] and block.height and height + block.height > LINES_PER_FLOAT:
            floats.append([])
        floats[-1].append(block)
    return floats


def _note(text: str) -> _Block:
    """Write the paragraph that stands under a table."""
    source = [rf"{{\raggedright {latex_text(text)}\par}}"] if text else []
    return _Block(source, max(0, len(_wrap(text, PAPER_COLUMN)) - SPARE_LINES))


def _tabular(rows: list[tuple[Lines, ...]]) -> _Block:
    """Write rows, of which the first holds the headings, as one `tabular` environment."""
    alignments = "l" + "r" * (len(rows[0]) - 1)
    heading, *body = (" & ".join(map(_latex_cell, row, alignments)) + r" \\" for row in rows)
    source = [
        rf"\begin{{tabular}}{{@{{}}{alignments}@{{}}}}",
        r"\toprule",
        heading,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}\par\smallskip",
    ]
    return _Block(source, _height(rows))


def _latex_cell(lines: Lines, alignment: str) -> str:
    text = r"\\".join(map(latex_text, lines))
    return rf"\lines{{{alignment}}}{{{text}}}" if len(lines) > 1 else text


def _height(rows: list[tuple[Lines, ...]]) -> int:
    """Count the lines of a block, with two for its rules and the space around them."""
    return 2 + sum(max(map(len, row)) for row in rows)


def _width(text: str) -> float:
    return sum(_WIDTHS.get(char, _OTHER_WIDTH) for char in as_printed(text))


def _column_width(cells: list[Lines]) -> float:
    return max(map(_width, chain.from_iterable(cells)), default=0.0)


def _wrap(text: str, room: float) -> Lines:
    """Break text into lines that are at most `room` wide."""
    lines = [""]
    for piece in _pieces(text, room):
        if lines[-1] and _width((lines[-1] + piece).strip()) > room:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]


def _pieces(text: str, room: float) -> Iterator[str]:
    """Split text after spaces; a word that is too wide after _ or =; and if need be anywhere."""
    for word in re.findall(r"\S+\s*", text):
        if _width(word.strip()) <= room:
            yield word
            continue
        for part in re.findall(r".+?(?:[_=]|$)", word):
            if _width(part.strip()) <= room:
                yield part
            else:
                yield from part
