"""This module reads delimited text, as programs write it and as people save it.

Tables, traces and evaluation logs all follow these rules. Their readers take four steps:

1. `Source.decode` turns bytes into text.
2. `Source.rows` finds the delimiter, and splits the text into rows.
3. `find_header` picks the header, which may stand below some titles.
4. `Source.data` skips the rows that hold no data, and refuses those of the wrong length.

A reader says what its header looks like with a `Fit` function.
"""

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
# A header among the first 50 rows beats any later row, which is data that looks like a header.
EARLY_ROWS = 50
_SAMPLE_ROWS = 1000  # that show what a usual row looks like

# A row is its line number, from 1, and its cells. Only a workbook has cells that are not text.
Row = tuple[int, Sequence[Any]]
# A fit scores a row's cells as a header. Higher is better, and 0 or less means "not a header".
Fit = Callable[[Sequence[Any]], int]

_csv_reader = partial(csv.reader, skipinitialspace=True)


def column_name(cell: object) -> str:
    """Return a header's cell in lower case, without stray marks.

    Files that were joined leave a byte-order mark and quotes on it, and NumPy leaves a #.
    """
    return str(cell).replace("\ufeff", "").strip().strip('"#').strip().lower()


def unquoted(cell: str) -> str:
    """Return the text inside a properly quoted cell, and any other cell as it is."""
    inner = cell[1:-1]
    is_quoted = cell == f'"{inner}"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"').strip() if is_quoted else cell


def find_header(rows: Iterator[Row], fit: Fit) -> tuple[Row, Iterator[Row]]:
    """Return the header and the rows below it.

    The header is the first of the rows that fit best. If none fits, the fullest row is returned
    in its place, so that the caller's error can show what the file has instead.
    """
    top = list(islice(rows, MAX_HEADER_LINE)) or [(1, [])]
    ranks = _rank_as_headers(top, fit)
    position = ranks.index(max(ranks))
    return top[position], chain(top[position + 1 :], rows)


class DelimitedFile(NamedTuple):
    """A source reads one file, and words the errors about it.

    Attributes:
        name: what messages call the file.
        error: the type of exception to raise.
        one_line_titles: whether each row above the data ends with its line. If so, a quote that
            a title leaves open can hide no rows, but no title or header may have several lines.
    """

    name: object
    error: type[Exception]
    one_line_titles: bool = False

    def refusal(self, line: int, problem: str) -> Exception:
        """Return the error to raise for a problem in a line."""
        return self.error(f"{self.name}, line {line}: {problem}")

    def decode(self, data: bytes, encoding: str | None, option: str | None) -> str:
        """Return the file's text, without byte-order marks at its start.

        Args:
            data: the file's content.
            encoding: the one that the user named. None tells UTF-8, UTF-16 and UTF-32 apart by
                the first bytes. Others are never guessed, as detectors misread short files.
            option: the setting by which the user can name an encoding, if there is one.
        """
        codec = encoding or json.detect_encoding(data)
        try:
            text = data.decode(codec)
        except UnicodeDecodeError as error:
            readable = error.object[: error.start].decode(codec)
            raise self._not_text(readable, f"not {codec} text", option) from None
        except (LookupError, ValueError):
            raise self.error(f"{encoding!r} is not a known text encoding ({option})") from None
        if "\0" in text:
            readable = text[: text.index("\0")]
            raise self._not_text(readable, "NUL bytes, so this is not CSV text", option)
        return text.lstrip("\ufeff")

    def rows(self, text: str, fit: Fit, has_header: bool = True) -> Iterator[Row]:
        """Return all the rows, titles and header included, split at the delimiter that fits best.

        Args:
            text: the file's text.
            fit: scores a row as the header or, without one, as a row of data.
            has_header: False if the file is known to hold only data.
        """
        lines = _split_lines(text)
        delimiter, (header_line, header) = self._find_delimiter(lines, fit, has_header)
        if '" ' in text:
            titles = header_line - 1 if has_header else 0
            lines[titles:] = _strip_around_quotes(lines[titles:], delimiter)
        if has_header and fit(header) <= 0:
            # The caller will report that the header is missing, which matters more than quotes.
            return self._split(lines, delimiter)
        first_data_line = header_line + 1 if has_header else 1
        rows = self._split(lines, delimiter, first_data_line)
        if '"' in text:
            return self._refuse_swallowed_rows(rows, delimiter, first_data_line, len(lines))
        return rows

    def data_rows(
        self,
        header: Sequence[Any],
        rows: Iterable[Row],
        needed: int,
        on_skip: Callable[[int], None] = lambda line: None,
    ) -> Iterator[Row]:
        """Yield the rows that hold data, each cut or padded to the header's width.

        Args:
            header: the header's cells.
            rows: the rows below it.
            needed: the fewest cells that a row may have.
            on_skip: is called with the line of each blank row, comment or repeat of the header.
        """
        names, width = [column_name(cell) for cell in header], len(header)
        # Most rows pass on a look at one cell, which is empty in a blank row and holds the
        # column's name in a repeat of the header.
        probe = needed - 1
        suspects = ("", names[probe])
        cached_name = lru_cache(column_name)
        for line, cells in rows:
            if len(cells) == width and cached_name(cells[probe]) not in suspects:
                yield line, cells
                continue
            count = len(cells)
            filled = [position for position, cell in enumerate(cells) if str(cell).strip()]
            fitted = [*cells[:width], *[""] * (width - count)]
            # With a delimiter in it, or in a table of one column, a line with # may be data.
            is_comment = width > 1 and count == 1 and str(cells[0]).lstrip().startswith("#")
            repeats_header = width > 1 and names == [column_name(cell) for cell in fitted]
            if not filled or is_comment or repeats_header:
                on_skip(line)
            elif count < needed or filled[-1] >= width:
                fix = "Fill or remove the line, and quote any cell that holds the delimiter."
                raise self.refusal(line, f"{count} cells, but the header has {width}. {fix}")
            else:
                yield line, fitted

    def _not_text(self, readable: str, problem: str, option: str | None) -> Exception:
        """Return the error for bytes that are not text, and that follow the `readable` start."""
        line = readable.count("\n") + readable.count("\r") - readable.count("\r\n") + 1
        hint = f", or set {option} to its encoding, such as cp1252 for Excel's" if option else ""
        return self.refusal(line, f"{problem}. Save it as UTF-8 text{hint}.")

    def _find_delimiter(self, lines: list[str], fit: Fit, has_header: bool) -> tuple[str, Row]:
        """Return the delimiter under which the best header appears, and that header.

        Of several that do equally well, the one that gives the most cells is taken.
        """
        top_rows, header_quality, cell_count = {}, {}, {}
        for delimiter in DELIMITERS:
            top = list(islice(self._split(lines, delimiter), MAX_HEADER_LINE))
            best = max(_rank_as_headers(top, fit), default=_Rank(False, 0, 0))
            top_rows[delimiter] = top
            header_quality[delimiter] = (best.is_early_header, best.fit)
            cell_count[delimiter] = sum(len(cells) for _, cells in top)
        best_quality = max(header_quality.values())
        candidates = [each for each in DELIMITERS if header_quality[each] == best_quality]
        delimiter = max(candidates, key=cell_count.__getitem__)
        (line, header), _ = find_header(iter(top_rows[delimiter]), fit)
        if has_header and len(header) == 1 and fit(header) > 0:
            # The table has one column, so any delimiter in its rows is part of their text.
            delimiter = min(candidates, key=cell_count.__getitem__)
        return delimiter, (line, header)

    def _split(
        self, lines: list[str], delimiter: str, first_data_line: float = math.inf
    ) -> Iterator[Row]:
        """Yield the rows of the lines.

        Broken quotes are tolerated above `first_data_line`, where a row may be a title, and
        between tabs. A strict `csv` reader fails at them, so a new one starts after each such row.
        """
        line = 1
        while line <= len(lines):
            start = line
            end = line if self.one_line_titles and line < first_data_line else len(lines)
            unread = map(lines.__getitem__, range(start - 1, end))  # a slice would copy them all
            reader = _csv_reader(unread, delimiter=delimiter, strict=True)
            try:
                for cells in reader:
                    yield line, cells
                    line = start + reader.line_num
            except csv.Error as error:
                if line < first_data_line:
                    failed_at = start + reader.line_num - 1
                    cells, line_count = _read_broken_title(lines[line - 1 : failed_at], delimiter)
                    yield line, cells
                    line += line_count
                elif delimiter == "\t":
                    # Many programs quote nothing between tabs, so these quotes are text.
                    cells = lines[line - 1].rstrip("\r\n").split("\t")
                    yield line, [unquoted(cell) for cell in cells]
                    line += 1
                else:
                    fix = "End a quoted cell at its closing quote, and double a quote inside it."
                    raise self.refusal(line, f"broken quotes ({error}). {fix}") from None

    def _refuse_swallowed_rows(
        self, rows: Iterator[Row], delimiter: str, first_data_line: int, line_count: int
    ) -> Iterator[Row]:
        """Yield the rows, and at their end refuse any that has other rows inside one cell.

        Two stray quotes make one cell of all the rows between them, which is valid CSV. Such a
        cell gives itself away by lines that look like the rest of the table.
        """
        multiline_rows: list[Row] = []
        sample: list[Sequence[str]] = []  # spread evenly over the file
        for line, cells in rows:
            yield line, cells
            if line < first_data_line:
                continue
            content = "".join(cells)
            if delimiter in content and _has_line_break(content):
                multiline_rows.append((line, cells))
                sample.append(cells)
            elif line * _SAMPLE_ROWS >= len(sample) * line_count:
                sample.append(cells)
        usual_shapes = {
            (column, _shape(cell)) for cells in sample for column, cell in enumerate(cells) if cell
        }
        for line, cells in multiline_rows:
            own_lines = re.split(r"\r\n?|\n", delimiter.join(cells))
            if _look_like_rows([each.split(delimiter) for each in own_lines], cells, usual_shapes):
                raise self.refusal(
                    line,
                    f"a quote opens here and closes {len(own_lines) - 1} lines later, which makes "
                    "one cell of what look like rows. Remove the stray quote. If it is one cell, "
                    "take the line breaks out of it.",
                )


class _Rank(NamedTuple):
    """A rank says how good a header a row would be. Its fields count in their order."""

    is_early_header: bool
    fit: int
    filled_cells: int  # counted only in rows that are no header


def _rank_as_headers(top: Sequence[Row], fit: Fit) -> list[_Rank]:
    ranks = []
    for position, (_, cells) in enumerate(top):
        score = fit(cells)
        if score > 0:
            ranks.append(_Rank(position < EARLY_ROWS, score, 0))
        else:
            ranks.append(_Rank(False, score, len(cells) - cells.count("")))
    return ranks


def _split_lines(text: str) -> list[str]:
    """Return the lines with their ends. `str.splitlines` would also split at form feeds."""
    return io.StringIO(text, newline="").readlines()


def _strip_around_quotes(lines: list[str], delimiter: str) -> list[str]:
    """Return the lines without the spaces around quoted cells, which `csv` would refuse."""
    cell_start = rf"(?<![^{delimiter}\r\n])"
    cell_end = rf"(?![^{delimiter}\r\n])"
    quoted = r'"[^"]*(?:""[^"]*)*"'
    padded_cell = rf"{cell_start} *({quoted})(?: +{cell_end})?"
    return _split_lines(re.sub(padded_cell, r"\1", "".join(lines)))


def _read_broken_title(lines: list[str], delimiter: str) -> tuple[list[str], int]:
    """Return the cells of a title that strict parsing refuses, and how many lines it takes.

    Args:
        lines: those from the title's first to the one at which parsing failed.
        delimiter: what to split it at.
    """
    # A quote that closes just before any delimiter ends a true cell of several lines. Otherwise
    # the opening quote was a stray one, which must not swallow the header below it.
    if not re.match(f'([^"]|"")*" *[{DELIMITERS}]', lines[-1]):
        lines = lines[:1]
    title = "".join(lines)[: csv.field_size_limit()]
    return next(_csv_reader([title], delimiter=delimiter)), len(lines)


def _has_line_break(text: str) -> bool:
    return "\n" in text or "\r" in text


def _shape(cell: str) -> str:
    """Return the cell with 0 for each number, so that `row 7` and `row 12` have one shape."""
    return re.sub(r"-?\d[\d.]*", "0", cell.strip())


def _look_like_rows(
    lines: Sequence[Sequence[str]], row: Sequence[str], usual_shapes: set[tuple[int, str]]
) -> bool:
    """Return whether several, and most, of a row's lines would pass for rows of their own.

    Args:
        lines: the cells of each of the row's lines, as they would be without the quotes.
        row: the row's cells, as they were parsed.
        usual_shapes: each column and `_shape` that occur together in the table.
    """
    # A column that holds several lines is free text, which has no usual shape.
    columns = [column for column, cell in enumerate(row) if not _has_line_break(cell)]
    passing = 0
    for cells in lines:
        if len(cells) == len(row):
            usual = sum((column, _shape(cells[column])) in usual_shapes for column in columns)
            if usual > len(columns) / 2:
                passing += 1
    return passing > max(1, len(lines) / 2)
