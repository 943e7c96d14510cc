"""This module reads the cells of delimited text, xlsx, Parquet, JSON Lines and `text;label`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from continual.data.files import refuse_above
from continual.data.names import listed, name_key
from continual.data.tables.cells import MAX_CELLS, Cells, from_columns, gather_columns
from continual.data.tables.header import HeaderOptions, table_from_rows
from continual.data.tables.json_lines import read_json_lines
from continual.data.tables.packing import (
    PACKED_SUFFIXES,
    content_suffix,
    is_packed,
    read_unpacked,
)
from continual.data.tables.parquet import read_parquet
from continual.data.tables.workbook import read_workbook
from faircfl.core.delimited import DELIMITERS, DelimitedFile, Row, unquoted
from faircfl.core.errors import UserError
from faircfl.core.notes import Note
from faircfl.core.text import Text

PLAIN_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
SUFFIXES = (*PLAIN_SUFFIXES, *_JSON_LINES_SUFFIXES, *PACKED_SUFFIXES)
# A file with any other suffix, such as `.data`, is tried as delimited text.
_REFUSED_SUFFIXES = (".xls", ".ods", ".json", ".tar", ".npz", ".pkl", ".pickle", *PACKED_SUFFIXES)

_LABEL_HEADINGS = ("label", "emotion", "class")
_ARFF_START = re.compile(r"(?:\s|%.*)*+@relation\s", re.IGNORECASE)


def read_cells(
    file: Path,
    label: str,
    encoding: str | None = None,
    sheet: str | None = None,
    option: str = "data.label",
    encoding_option: str | None = "data.encoding",
    *,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    expected: frozenset[str] | None = None,
) -> Cells:
    """Read a table in the format that its suffix names.

    Args:
        file: the table, which may be packed (.gz, .bz2, .xz or .zip) if it is text.
        label: a column that the table must have. The row that names it is the header.
        encoding: that of a text file. None reads UTF-8, UTF-16 and UTF-32.
        sheet: that of a workbook. None takes the only one with such a header.
        option: the setting that messages blame if there is no column `label`.
        encoding_option: the setting that messages suggest for `encoding`, if there is one.
        columns: the columns' names, for a file that has no header.
        ignore: columns that will be left out, and so may share a name, or hold lists or
            formulas that were never calculated.
        expected: at a private site, the keys of the schema's columns other than the label's.
    """
    suffix = content_suffix(file)
    header = HeaderOptions(label, option, columns or (), ignore, expected)
    if suffix in _REFUSED_SUFFIXES or (is_packed(file) and suffix in (".parquet", ".xlsx")):
        raise UserError(
            f"{file} is not a table that can be read. Save it as "
            f"{listed((*PLAIN_SUFFIXES, *_JSON_LINES_SUFFIXES))}. "
            f"Only the text formats may be packed, as {listed(PACKED_SUFFIXES)}."
        )
    if suffix == ".xlsx":
        return read_workbook(file, sheet, header)
    if suffix == ".parquet":
        cells = read_parquet(file, ignore)
    elif suffix in _JSON_LINES_SUFFIXES:
        cells = read_json_lines(file, _read_text(file, encoding, encoding_option), ignore)
    else:
        # Only the rows hold on to the text, so it is freed as soon as they are read.
        rows = _delimited_rows(file, _read_text(file, encoding, encoding_option), header)
        return table_from_rows(file, rows, header, allow_row_names=True)
    if columns:
        unused = Note(f"data.columns is not used: a {suffix} file names its own columns.")
        return replace(cells, notes=(unused,))
    return cells


def unpacked_name(file: Path) -> Path:
    """Return `a.csv` for `a.csv.gz`, `a.csv.zip` and the like, and any other path as it is."""
    return file.with_suffix("") if is_packed(file) else file


def text_lines(file: Path, encoding: str | None, option: str | None) -> Iterator[str]:
    """Yield the lines of a text file, packed or not, with every kind of line end as a line feed.

    `encoding` and `option` are as for `DelimitedFile.decode`.
    """
    yield from _read_text(file, encoding, option).lines()


def read_labelled_lines(file: Path, encoding: str | None = None) -> Cells:
    """Read a file of `text;label` lines as the two columns `text` and `label`."""
    columns, lines = gather_columns(file, _labelled_rows(file, encoding), width=2)
    return from_columns(file, ["text", "label"], columns, lines)


def text_and_label(line: str) -> tuple[str, str] | None:
    """Split a line at its last semicolon or tab, or return None if it has neither."""
    line = line.strip().rstrip(";\t")
    cut = max(line.rfind(";"), line.rfind("\t"))
    if cut < 0:
        return None
    return unquoted(line[:cut].strip()), unquoted(line[cut + 1 :].strip())


def is_heading(pair: tuple[str, str] | None) -> bool:
    """Return whether a result of `text_and_label` is a header, such as `text;label` itself."""
    return pair is not None and name_key(pair[0]) == "text" and name_key(pair[1]) in _LABEL_HEADINGS


def _read_text(file: Path, encoding: str | None, option: str | None) -> Text:
    text = DelimitedFile(file, UserError).decode(read_unpacked(file), encoding, option)
    return replace(text, tidy=_with_line_feeds)


def _with_line_feeds(block: str) -> str:
    return block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block


def _with_plain_line_ends(block: str) -> str:
    """Return whole lines, each of which ends in a line feed that has no space before it."""
    block = _with_line_feeds(block)
    if block and not block.endswith("\n"):
        block += "\n"
    if " " not in block or " \n" not in block:  # one character is found much faster
        return block
    return "\n".join(line.rstrip(" ") for line in block.split("\n"))


def _labelled_rows(file: Path, encoding: str | None) -> Iterator[Row]:
    for number, line in enumerate(text_lines(file, encoding, "data.encoding"), 1):
        content = line.strip().rstrip(";\t")
        if not content:
            continue
        pair = text_and_label(line)
        if pair is None:
            raise UserError(
                f"{file}, line {number}: {content[:60]!r} is not of the form text;label."
            )
        if not is_heading(pair):
            yield number, pair


def _delimited_rows(file: Path, text: Text, header: HeaderOptions) -> Iterator[Row]:
    # A cell of several lines is the same whichever system ended them.
    text = replace(text, tidy=_with_plain_line_ends)
    if _ARFF_START.match(next(text.blocks())):
        raise UserError(f"{file} is in Weka's ARFF format, which is not read. Save it as CSV.")
    if len(text.data) > MAX_CELLS:
        # Counting takes seconds, where reading up to the limit would take minutes.
        cell_count = max(map(text.count, DELIMITERS)) + text.count("\n")
        refuse_above(cell_count, MAX_CELLS, "cells", file)
    source = DelimitedFile(file, UserError, rows_stand_alone=header.rows_stand_alone)
    rows = source.rows(text, header.fit, has_header=not header.columns)
    for line, cells in rows:
        yield line, list(map(str.strip, cells))
