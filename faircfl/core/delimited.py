"""The rules for delimited text, as programs write it and as people save it."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 100
# A header among this many rows is never displaced by a row after them, which is its data.
EARLY_ROWS = 50
_SAMPLE_ROWS = 1000

# A row's line number, from 1, and its cells. Only a workbook has cells that are not text.
Row = tuple[int, Sequence[Any]]
# How good a header these cells are. At 0 or less they are none.
Fit = Callable[[Sequence[Any]], int]


def column_name(cell: object) -> str:
    """A header's cell without its case, or the marks that joined files and NumPy leave on it."""
    return str(cell).replace("\ufeff", "").strip().strip('"#').strip().lower()


def find_header(rows: Iterator[Row], fit: Fit) -> tuple[Row, Iterator[Row]]:
    """The first row that fits best, or with no header the fullest, and the rows below it."""
    top = list(islice(rows, MAX_HEADER_LINE)) or [(1, [])]
    ranks = _ranks(top, fit)
    at = ranks.index(max(ranks))
    return top[at], chain(top[at + 1 :], rows)


def _ranks(top: list[Row], fit: Fit) -> list[tuple[bool, int, int]]:
    scores = enumerate((fit(cells), len(cells) - cells.count("")) for _, cells in top)
    return [(at < EARLY_ROWS, s, 0) if s > 0 else (False, s, filled) for at, (s, filled) in scores]


def unquoted(cell: str) -> str:
    """The text of a properly quoted cell. Any other quotes are part of the text."""
    inner = cell[1:-1]
    is_quoted = cell == f'"{inner}"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"').strip() if is_quoted else cell


def _form(cell: str) -> str:
    """Equal for cells that differ only in their numbers."""
    return re.sub(r"-?\d[\d.]*", "0", cell.strip())


def _rows_inside(cells: Sequence[str], delimiter: str, usual: set[tuple[int, str]]) -> int:
    """The number of this row's lines, if several would pass for rows of the table; else 0."""
    plain = [at for at, cell in enumerate(cells) if "\n" not in cell and "\r" not in cell]
    lines = [line.split(delimiter) for line in re.split(r"\r\n?|\n", delimiter.join(cells))]
    passing = sum(
        2 * sum((at, _form(line[at])) in usual for at in plain) > len(plain)
        for line in lines
        if len(line) == len(cells)
    )
    return len(lines) if passing > max(1, len(lines) / 2) else 0


class Source(NamedTuple):
    """A file's name in messages, and the error that its reader raises."""

    name: object
    error: type[Exception]
    one_line_titles: bool = False  # true lets no quote above the data reach past its line

    def refusal(self, line: int, problem: str) -> Exception:
        return self.error(f"{self.name}, line {line}: {problem}")

    def decode(self, data: bytes, encoding: str | None, option: str | None) -> str:
        """Unicode shows in the first bytes. Detectors of other encodings misread short files."""
        codec = encoding or json.detect_encoding(data)
        try:
            text = data.decode(codec)
            if "\0" not in text:
                return text.lstrip("\ufeff")
            before, problem = text[: text.index("\0")], "NUL bytes, so this is not CSV text"
        except UnicodeDecodeError as error:
            before, problem = error.object[: error.start].decode(codec), f"not {codec} text"
        except (LookupError, ValueError):
            raise self.error(f"{encoding!r} is not a known text encoding ({option})") from None
        line = before.count("\n") + before.count("\r") - before.count("\r\n") + 1
        hint = f", or set {option} to its encoding, such as cp1252 for Excel's" if option else ""
        raise self.refusal(line, f"{problem}. Save it as UTF-8 text{hint}.")

    def rows(self, text: str, fit: Fit, has_header: bool = True) -> Iterator[Row]:
        """Every row, split where the best header is. With none, the most cells decide.

        In a text that is known to have no header, `fit` judges rows of data instead.
        """
        lines = io.StringIO(text, newline="").readlines()
        tops = {d: list(islice(self._split(lines, d), MAX_HEADER_LINE)) for d in DELIMITERS}
        best = {d: max(_ranks(top, fit), default=())[:2] for d, top in tops.items()}
        mark = max(tops, key=lambda d: (best[d], sum(len(cells) for _, cells in tops[d])))
        (line, header), _ = find_header(iter(tops[mark]), fit)
        if has_header and len(header) == 1 and fit(header) > 0:  # one column: split it least
            tied = [d for d in tops if best[d] == best[mark]]
            mark = min(tied, key=lambda d: sum(len(cells) for _, cells in tops[d]))
        line = line if has_header else 1
        if '" ' in text:
            # csv refuses spaces after a closing quote. Those inside quotes are data, and stay.
            quoted = rf'(?<![^{mark}\r\n]) *("[^"]*(?:""[^"]*)*")(?: +(?![^{mark}\r\n]))?'
            rest = re.sub(quoted, r"\1", "".join(lines[line - 1 :]))
            lines[line - 1 :] = io.StringIO(rest, newline="")
        if has_header and fit(header) <= 0:
            return self._split(lines, mark)
        start = line + 1 if has_header else 1
        rows = self._split(lines, mark, start)
        if '"' in text:
            return self._none_swallowed(rows, mark, start, len(lines))
        return rows

    def _split(self, lines: list[str], delimiter: str, start: float = math.inf) -> Iterator[Row]:
        """Rows that begin before the line `start` may be titles, whose quotes need not pair up."""
        parse, line = partial(csv.reader, delimiter=delimiter, skipinitialspace=True), 1
        while line <= len(lines):
            stop = line if self.one_line_titles and line < start else len(lines)
            first, reader = line, parse(map(lines.__getitem__, range(line - 1, stop)), strict=True)
            try:
                for cells in reader:
                    yield line, cells
                    line = first + reader.line_num
            except csv.Error as error:
                if line >= start and delimiter == "\t":
                    # Many programs quote nothing between tabs, so these quotes are text.
                    yield line, [*map(unquoted, lines[line - 1].rstrip("\r\n").split("\t"))]
                    line += 1
                    continue
                if line >= start:
                    fix = "End a quoted cell at its closing quote, and double a quote inside it."
                    raise self.refusal(line, f"broken quotes ({error}). {fix}") from None
                # A quote that closes before another delimiter ends a cell of several lines. Any
                # other is a title's stray one, which must not swallow the header below it.
                last = first + reader.line_num - 1
                end = last if re.match(f'([^"]|"")*" *[{DELIMITERS}]', lines[last - 1]) else line
                yield line, next(parse(["".join(lines[line - 1 : end])[: csv.field_size_limit()]]))
                line = end + 1

    def _none_swallowed(
        self, rows: Iterator[Row], delimiter: str, start: int, length: int
    ) -> Iterator[Row]:
        """Two stray quotes make one cell of all the rows between them, and break no rule."""
        long: list[Row] = []
        sample: list[Sequence[str]] = []
        for line, cells in rows:
            yield line, cells
            joined = "".join(cells)
            is_long = delimiter in joined and ("\n" in joined or "\r" in joined)
            if line >= start and is_long:
                long.append((line, cells))
            if line >= start and (is_long or line * _SAMPLE_ROWS >= len(sample) * length):
                sample.append(cells)
        usual = {(at, _form(cell)) for cells in sample for at, cell in enumerate(cells) if cell}
        for line, cells in long:
            if count := _rows_inside(cells, delimiter, usual):
                raise self.refusal(
                    line,
                    f"a quote opens here and closes {count - 1} lines later, which makes one cell "
                    "of what look like rows. Remove the stray quote. If it is one cell, take the "
                    "line breaks out of it.",
                )

    def data(
        self,
        header: Sequence[Any],
        rows: Iterable[Row],
        needed: int,
        on_skip: Callable[[int], None] = lambda line: None,
    ) -> Iterator[Row]:
        """The rows of data, at the header's width. Each must reach its first `needed` cells."""
        names, width = [column_name(cell) for cell in header], len(header)
        name_of, suspect = lru_cache(column_name), ("", names[needed - 1])
        for line, cells in rows:
            # Blank rows, comments, ragged rows and joined files' headers all fail this quick test.
            if len(cells) != width or name_of(cells[needed - 1]) in suspect:
                count, filled = len(cells), [at for at, c in enumerate(cells) if str(c).strip()]
                cells = [*cells[:width], *[""] * (width - count)]
                # With a delimiter in it, a line that starts with # may be data.
                is_comment = count == 1 < width and str(cells[0]).lstrip().startswith("#")
                is_header = width > 1 and names == list(map(column_name, cells))
                if not filled or is_comment or is_header:
                    on_skip(line)
                    continue
                if count < needed or filled[-1] >= width:
                    fix = "Fill or remove the line, and quote any cell that holds the delimiter."
                    raise self.refusal(line, f"{count} cells, but the header has {width}. {fix}")
            yield line, cells
