"""This module reads delimited text, as programs write it and as people save it.

Tables, traces and evaluation logs all follow these rules. Their readers take four steps:

1. `DelimitedFile.decode` turns bytes into text.
2. `DelimitedFile.rows` finds the delimiter, and splits the text into rows.
3. `find_header` picks the header, which may stand below some titles.
4. `DelimitedFile.data_rows` skips the rows that hold no data, and refuses those of a wrong length.

A reader says what its header looks like with a `Fit` function.
"""

import csv
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

from faircfl.core.text import (
    MAX_LINE_LENGTH,
    Text,
    count_line_ends,
    first_bad_byte,
    split_lines,
    with_byte_order,
)

DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 100
# A header among the first 50 rows beats any later row, which is data that looks like a header.
EARLY_ROWS = 50
_SAMPLE_ROWS = 1000  # that show what a usual row looks like
_MAX_TOP_CELLS = 2_000_000  # that are looked at to find the delimiter
_BATCH_LINES = 1000  # that are searched at once for spaces around quotes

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


def is_comment(cells: Sequence[Any]) -> bool:
    """Return whether a row starts with #. With a delimiter in it, such a line may be data."""
    return len(cells) == 1 and str(cells[0]).lstrip().startswith("#")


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
    """A delimited file reads one file's text, and words the errors about it.

    Attributes:
        name: what messages call the file.
        error: the type of exception to raise.
        one_line_titles: whether each row above the data ends with its line. If so, a quote that
            a title leaves open can hide no rows, but no title or header may have several lines.
        rows_stand_alone: whether no row of data may change how another is read. If so, the
            earliest header settles the delimiter, and a file that leaves any doubt is refused.
    """

    name: object
    error: type[Exception]
    one_line_titles: bool = False
    rows_stand_alone: bool = False

    def refusal(self, line: int, problem: str) -> Exception:
        """Return the error to raise for a problem in a line."""
        return self.error(f"{self.name}, line {line}: {problem}")

    def length_refusal(self, line: int, count: int, width: int) -> Exception:
        """Return the error to raise for a row of `count` cells under a header of `width`."""
        fix = "Fill or remove the line, and quote any cell that holds the delimiter."
        return self.refusal(line, f"{count} cells, but the header has {width}. {fix}")

    def decode(self, data: bytes, encoding: str | None, option: str | None) -> Text:
        """Return the file's text, once all of it is known to be readable.

        Args:
            data: the file's content.
            encoding: the one that the user named. None tells UTF-8, UTF-16 and UTF-32 apart by
                the first bytes. Others are never guessed, as detectors misread short files.
            option: the setting by which the user can name an encoding, if there is one.
        """
        named = encoding or json.detect_encoding(data)
        try:
            codec = with_byte_order(named, data)
            bad_byte = first_bad_byte(data, codec)
        except (LookupError, ValueError):
            raise self.error(f"{encoding!r} is not a known text encoding ({option})") from None
        if bad_byte is not None:
            line = Text(data[:bad_byte], codec).count_line_ends() + 1
            raise self._not_text(line, f"not {named} text", option)
        text = Text(data, codec)
        self._check_lines(text, option)
        return text

    def rows(self, text: Text, fit: Fit, has_header: bool = True) -> Iterator[Row]:
        """Return all the rows, titles and header included, split at the delimiter that fits best.

        Args:
            text: the file's text.
            fit: scores a row as the header or, without one, as a row of data.
            has_header: False if the file is known to hold only data.
        """
        delimiter, (header_line, header) = self._find_delimiter(text, fit, has_header)
        has_quotes = '"' in text
        lines = text.lines()
        if has_quotes and (self.rows_stand_alone or '" ' in text):
            titles = list(islice(lines, header_line - 1 if has_header else 0))
            lines = chain(titles, _strip_around_quotes(lines, delimiter))
        if has_header and fit(header) <= 0:
            # The caller will report that the header is missing, which matters more than quotes.
            return self._split(lines, delimiter)
        first_data_line = header_line + 1 if has_header else 1
        rows = self._split(lines, delimiter, first_data_line)
        if has_quotes:
            line_count = text.count_line_ends()
            return self._refuse_swallowed_rows(rows, delimiter, first_data_line, line_count)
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
            # In a table of one column, a line with # or with the column's name may be data.
            is_remark = width > 1 and is_comment(cells)
            repeats_header = width > 1 and names == [column_name(cell) for cell in fitted]
            if not filled or is_remark or repeats_header:
                on_skip(line)
            elif count < needed or filled[-1] >= width:
                raise self.length_refusal(line, count, width)
            else:
                yield line, fitted

    def _check_lines(self, text: Text, option: str | None) -> None:
        """Refuse a line that holds a NUL, or that is too long."""
        line = 1
        for block in text.blocks():
            if "\0" in block:
                line += count_line_ends(block[: block.index("\0")])
                raise self._not_text(line, "NUL bytes, so this is not CSV text", option)
            if len(block) > MAX_LINE_LENGTH:
                line += count_line_ends(block.rstrip("\r\n"))
                problem = f"the limit for a line is {MAX_LINE_LENGTH:,} characters"
                raise self.refusal(line, f"{problem}. Put each row on a line of its own.")
            line += count_line_ends(block)

    def _not_text(self, line: int, problem: str, option: str | None) -> Exception:
        """Return the error for a line's bytes that are not text."""
        hint = f", or set {option} to its encoding, such as cp1252 for Excel's" if option else ""
        return self.refusal(line, f"{problem}. Save it as UTF-8 text{hint}.")

    def _find_delimiter(self, text: Text, fit: Fit, has_header: bool) -> tuple[str, Row]:
        """Return the delimiter under which the best header appears, and that header.

        Of several that do equally well, the one that gives the most cells is taken.
        """
        top_rows, header_quality, cell_count = {}, {}, {}
        for delimiter in DELIMITERS:
            top = _top_rows(self._split(text.lines(), delimiter))
            best = max(_rank_as_headers(top, fit), default=_Rank(False, 0, 0))
            top_rows[delimiter] = top
            header_quality[delimiter] = (best.is_early_header, best.fit)
            cell_count[delimiter] = sum(len(cells) for _, cells in top)
        best_quality = max(header_quality.values())
        candidates = [each for each in DELIMITERS if header_quality[each] == best_quality]
        delimiter = max(candidates, key=cell_count.__getitem__)
        if self.rows_stand_alone and has_header:
            delimiter = _delimiter_of_earliest_header(top_rows, fit) or delimiter
        elif self.rows_stand_alone:
            delimiter = self._only_fitting_delimiter(top_rows, fit) or delimiter
        (line, header), _ = find_header(iter(top_rows[delimiter]), fit)
        if has_header and len(header) == 1 and fit(header) > 0:
            # The table has one column, so any delimiter in its rows is part of their text.
            delimiter = min(candidates, key=cell_count.__getitem__)
        return delimiter, (line, header)

    def _only_fitting_delimiter(self, top_rows: Mapping[str, list[Row]], fit: Fit) -> str | None:
        """Return the delimiter under which all rows fit, if there is one, and refuse several."""
        fitting = []
        for delimiter, top in top_rows.items():
            data = [cells for _, cells in top if "".join(cells).strip() and not is_comment(cells)]
            if data and all(fit(cells) > 0 for cells in data):
                fitting.append(delimiter)
        if len(fitting) > 1:
            raise self.error(
                f"{self.name} can be split at {fitting[0]!r} or at {fitting[1]!r}. Give it a "
                "header row, in place of `columns` under [files] in the site's policy.toml."
            )
        return fitting[0] if fitting else None

    def _split(
        self, lines: Iterator[str], delimiter: str, first_data_line: float = math.inf
    ) -> Iterator[Row]:
        """Yield the rows of the lines.

        Broken quotes are tolerated above `first_data_line`, where a row may be a title, and
        between tabs. A strict `csv` reader fails at them, so a new one starts after each such row.
        """
        taken: list[str] = []  # the lines of the row that is being read
        put_back: list[str] = []  # lines to read again, with the next one last

        def unread_lines() -> Iterator[str]:
            while put_back:
                taken.append(put_back.pop())
                yield taken[-1]
            for each in lines:
                taken.append(each)
                yield each

        line = 1
        while True:
            start = line
            most_lines = 1 if self.one_line_titles and line < first_data_line else None
            unread = islice(unread_lines(), most_lines)
            try:
                for cells in _csv_reader(unread, delimiter=delimiter, strict=True):
                    yield line, cells
                    line += len(taken)
                    taken.clear()
            except csv.Error as error:
                if line < first_data_line:
                    cells, line_count = _read_broken_title(taken, delimiter)
                elif delimiter == "\t":
                    # Many programs quote nothing between tabs, so these quotes are text.
                    cells = [unquoted(cell) for cell in taken[0].rstrip("\r\n").split("\t")]
                    line_count = 1
                else:
                    fix = "End a quoted cell at its closing quote, and double a quote inside it."
                    raise self.refusal(line, f"broken quotes ({error}). {fix}") from None
                yield line, cells
                line += line_count
                put_back.extend(reversed(taken[line_count:]))
                taken.clear()
            if line == start:
                return

    def _refuse_swallowed_rows(
        self, rows: Iterator[Row], delimiter: str, first_data_line: int, line_count: int
    ) -> Iterator[Row]:
        """Yield the rows, and at their end refuse any that has other rows inside one cell.

        Two stray quotes make one cell of all the rows between them, which is valid CSV. Such a
        cell gives itself away by lines that look like the rest of the table.
        """
        suspects: list[Row] = []
        sample: list[Sequence[str]] = []  # spread evenly over the file
        for line, cells in rows:
            yield line, cells
            if line < first_data_line:
                continue
            content = "".join(cells)
            # Between tabs a lone quote is text, so one row's could pair up with another's.
            is_doubtful = self.rows_stand_alone and delimiter == "\t" and "\t" in content
            if is_doubtful and _has_line_break(content):
                fix = "Remove the stray quote, or save the table with commas."
                raise self.refusal(line, f"a quoted cell holds tabs and line breaks. {fix}")
            if delimiter in content and _has_line_break(content) and _has_rows(cells, delimiter):
                suspects.append((line, cells))
                sample.append(cells)
            elif line * _SAMPLE_ROWS >= len(sample) * line_count:
                sample.append(cells)
        usual_shapes = {
            (column, _shape(cell)) for cells in sample for column, cell in enumerate(cells) if cell
        }
        for line, cells in suspects:
            own_lines = _own_lines(cells, delimiter)
            if _look_like_rows(own_lines, cells, usual_shapes):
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


def _delimiter_of_earliest_header(top_rows: Mapping[str, list[Row]], fit: Fit) -> str | None:
    """Return the delimiter under which the best header comes soonest, if any row is a header."""
    headers = [
        (-fit(cells), line, delimiter)
        for delimiter, top in top_rows.items()
        for line, cells in top
        if fit(cells) > 0
    ]
    return min(headers)[2] if headers else None


def _top_rows(rows: Iterator[Row]) -> list[Row]:
    """Return the rows that may be the header, or fewer if they are too wide for any table."""
    top: list[Row] = []
    cell_count = 0
    for line, cells in islice(rows, MAX_HEADER_LINE):
        top.append((line, cells))
        cell_count += len(cells)
        if cell_count > _MAX_TOP_CELLS:
            break
    return top


def _strip_around_quotes(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """Yield the lines without the spaces around quoted cells, which `csv` would refuse."""
    cell_start = rf"(?<![^{delimiter}\r\n])"
    cell_end = rf"(?![^{delimiter}\r\n])"
    quoted = r'"[^"]*+(?:""[^"]*+)*+(?:"|\Z)'
    padded_cell = re.compile(rf"{cell_start} *({quoted})(?: +{cell_end})?")
    # A cell that is still open at the end of a batch is searched again with the next one.
    before_open_cell = open_cell = ""
    while batch := "".join(islice(lines, _BATCH_LINES)):
        pieces = padded_cell.split(open_cell + batch)
        open_cell = pieces.pop(-2) if _ends_in_open_cell(pieces) else ""
        stripped = split_lines(before_open_cell + "".join(pieces))
        before_open_cell = stripped.pop() if open_cell and stripped else ""
        yield from stripped
    yield from split_lines(before_open_cell + open_cell)


def _ends_in_open_cell(pieces: Sequence[str]) -> bool:
    """Return whether a text, split at its quoted cells, ends inside one that may yet close."""
    if len(pieces) == 1 or pieces[-1]:
        return False
    # Past the longest cell that `csv` reads, even with every character doubled, a quote is stray.
    return not pieces[-2].endswith('"') and len(pieces[-2]) <= 2 * csv.field_size_limit()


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


def _own_lines(row: Sequence[str], delimiter: str) -> list[list[str]]:
    """Return the cells of each of a row's lines, as they would be without the quotes."""
    return [line.split(delimiter) for line in re.split(r"\r\n?|\n", delimiter.join(row))]


def _has_rows(row: Sequence[str], delimiter: str) -> bool:
    """Return whether several of a row's lines have as many cells as the row itself."""
    return sum(len(cells) == len(row) for cells in _own_lines(row, delimiter)) > 1


def _shape(cell: str) -> str:
    """Return the cell with 0 for each number, so that `row 7` and `row 12` have one shape."""
    return re.sub(r"-?\d[\d.]*", "0", cell.strip())


def _look_like_rows(
    lines: Sequence[Sequence[str]], row: Sequence[str], usual_shapes: set[tuple[int, str]]
) -> bool:
    """Return whether several, and most, of a row's lines would pass for rows of their own.

    Args:
        lines: the row's `_own_lines`.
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
