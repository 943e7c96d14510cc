"""Tables as LaTeX that fits one column of a paper at 8 pt, without being scaled down.

A table that is too wide is cut into blocks of columns, one under another. One that is then too
tall goes on in further floats.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from faircfl.report.tables import Table
from fairness.wording import printable

# In points. The narrowest column in common use is ACL's, at 219.
COLUMN_WIDTH, WIDEST_CELL, COLUMN_GAP = 216.0, 66.0, 6.0
LINES_PER_FLOAT = 48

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
        "“": "``",
        "”": "''",
        "▲": r"$\bigtriangleup$",
        "▼": r"$\bigtriangledown$",
    }
)
# Widths in Computer Modern at 8 pt, rounded up. Times is narrower.
_WIDTHS = {
    **dict.fromkeys("il.,:;[]'!", 2.4),
    **dict.fromkeys(" fjrst()-", 3.4),
    **dict.fromkeys("0123456789acegoz*", 4.3),
    **dict.fromkeys("bdhknpquvxy_–", 4.8),
    **dict.fromkeys("MW", 8.8),
}
_OTHER_WIDTH = 7.6

Lines = list[str]


class _Block(NamedTuple):
    source: Lines
    height: int


def latex_text(text: str) -> str:
    """`text` as LaTeX that prints it."""
    return printable(text).translate(_LATEX)


def latex_table(table: Table, setting: str | None, name: str | None = None) -> str:
    """`table` environments for `\\input`, labelled `tab:NAME`. They need the booktabs package."""
    title = f"{table.title}: {setting}" if setting else table.title
    floats: list[list[_Block]] = [[]]
    for block in _blocks(_columns(table)):
        if floats[-1] and sum(each.height for each in [*floats[-1], block]) > LINES_PER_FLOAT:
            floats.append([])
        floats[-1].append(block)
    lines = [r"% Needs \usepackage{booktabs}"]
    for number, blocks in enumerate(floats, 1):
        caption = f"{title}. {table.note}" if number == 1 else f"{title}, continued."
        label = (name or table.key) + (f"-{number}" if number > 1 else "")
        lines += [
            r"\begin{table}",
            rf"\caption{{{latex_text(f'{caption} {table.mark or str()}'.strip())}}}",
            rf"\label{{tab:{label}}}",
            r"\smallskip\centering\fontsize{8}{9.5}\selectfont",
            rf"\setlength{{\tabcolsep}}{{{COLUMN_GAP / 2:g}pt}}",
            r"\def\lines#1#2{\begin{tabular}[t]{@{}#1@{}}#2\end{tabular}}",
            *(line for block in blocks for line in block.source),
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _columns(table: Table) -> list[list[Lines]]:
    """Each column's cells, the heading first, with every cell broken into lines."""
    names = [row.name + (" (control)" if row.is_control else "") for row in table.rows]
    columns = [[_wrapped(text, WIDEST_CELL) for text in (table.row_heading, *names)]]
    for at, heading in enumerate(table.headings):
        cells = []
        for cell in (row.cells[at] for row in table.rows):
            remark = f"\n{cell.remark}" if cell.remark[:1] not in ("", "±") else f" {cell.remark}"
            first, *rest = (cell.text + remark).strip().split("\n")
            texts = [first + (cell.stars or ""), *rest]
            cells.append([line for text in texts for line in _wrapped(text, WIDEST_CELL)])
        room = max(*map(_width, heading.split()), _column_width(cells))
        columns.append([_wrapped(heading, min(room, WIDEST_CELL)), *cells])
    return columns


def _blocks(columns: list[list[Lines]]) -> Iterator[_Block]:
    names, *rest = columns
    while rest:
        taken, width = [names], _column_width(names)
        while rest and (width := width + COLUMN_GAP + _column_width(rest[0])) <= COLUMN_WIDTH:
            taken.append(rest.pop(0))
        heading, *rows = zip(*taken, strict=True)
        part = [heading]
        for row in rows:
            if len(part) > 1 and _height([*part, row]) > LINES_PER_FLOAT:
                yield _tabular(part)
                part = [heading]
            part.append(row)
        yield _tabular(part)


def _tabular(rows: list[tuple[Lines, ...]]) -> _Block:
    def cell(lines: Lines, side: str) -> str:
        text = r"\\".join(map(latex_text, lines))
        return rf"\lines{{{side}}}{{{text}}}" if len(lines) > 1 else text

    sides = "l" + "r" * (len(rows[0]) - 1)
    heading, *body = (" & ".join(map(cell, row, sides)) + r" \\" for row in rows)
    source = [rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}", r"\toprule", heading, r"\midrule"]
    source += [*body, r"\bottomrule", r"\end{tabular}\par\smallskip"]
    return _Block(source, _height(rows))


def _height(rows: list[tuple[Lines, ...]]) -> int:
    return 2 + sum(max(map(len, row)) for row in rows)


def _width(text: str) -> float:
    return sum(_WIDTHS.get(mark, _OTHER_WIDTH) for mark in text)


def _column_width(cells: list[Lines]) -> float:
    return max((_width(line) for cell in cells for line in cell), default=0.0)


def _wrapped(text: str, room: float) -> Lines:
    """Breaks at spaces, then after a name's _ or =, and within a word only if it must."""
    pieces = [
        piece
        for word in re.findall(r"\S+\s*", text)
        for part in ([word] if _width(word.strip()) <= room else re.findall(r".+?(?:[_=]|$)", word))
        for piece in ([part] if _width(part.strip()) <= room else part)
    ]
    lines = [""]
    for piece in pieces:
        if lines[-1] and _width((lines[-1] + piece).strip()) > room:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]
