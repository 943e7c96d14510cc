"""A log is also a table, so both readers can be given the same file."""

import re

import pytest

from client_app.trace import read_trace
from continual.data.tables.cells import as_text
from continual.data.tables.formats import read_cells
from faircfl.core import delimited, text
from faircfl.core.errors import LogError, UserError
from fairness import Row, format_rows, parse_log, read_log

HEADER = "client,round,task,selected,correct,total,class\n"
FIRST, SECOND = "zoë,1,1,1,3,10,cat\n", "#2,1,1,0,4,10,dog\n"
PLAIN = HEADER + FIRST + SECOND
QUOTED = re.sub(r"[^,\n]+", r'"\g<0>"', PLAIN)
ROWS = [("zoë", "3", "cat"), ("#2", "4", "dog")]
SHOWN = ["client", "correct", "class"]


def as_log(file, encoding=None):
    return list(read_log(file, encoding)[SHOWN].astype(str).itertuples(index=False, name=None))


def as_table(file, encoding=None):
    cells = read_cells(file, "class", encoding)
    return list(zip(*(cells.column(name, "").strings(as_text) for name in SHOWN), strict=True))


@pytest.fixture
def saved(tmp_path):
    def save(content):
        file = tmp_path / "saved.csv"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return save


READ = {
    "plain": PLAIN,
    "pipes": PLAIN.replace(",", "|"),
    "tabs in utf-16": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "carriage returns": PLAIN.replace("\n", "\r"),
    "two byte-order marks": "\ufeff\ufeff" + QUOTED,
    "header in row 100": "title\n" * 99 + PLAIN,
    "title that names a column": "Class\n" + PLAIN,
    "title with an open quote": '"Draft\n' + PLAIN,
    "title with an open quote over quoted cells": '"Draft\n' + QUOTED,
    "title of two lines": '"Results\nof May" \n' + PLAIN,
    "header cell of two lines": '"a\nnote",' + HEADER + "x," + FIRST + "y," + SECOND,
    "untidy header": HEADER.upper().replace(",", " , ") + FIRST + SECOND,
    "blank rows": PLAIN.replace("\n", "\n\n,,,,,,\n \t\n,,\n"),
    "comments": "# above\n" + HEADER + FIRST + "  # between\n" + SECOND + "#\n",
    "joined files": HEADER + FIRST + "\ufeff" + HEADER.title() + SECOND,
    "trailing delimiters": HEADER + (FIRST + SECOND).replace("\n", ",, \n"),
    "trailing delimiter in the header": HEADER.replace("\n", ",\n") + FIRST + SECOND,
    "spaces after a line's last quote": QUOTED.replace("\n", "  \n"),
    "spaces around quotes": QUOTED.replace(",", " , "),
}
REFUSED = {
    "short row": (PLAIN + "b,1,1\n", "line 4: 3 cells, but the header has 7"),
    "short row like a comment": (PLAIN + "#3,1,1\n", "line 4: 3 cells"),
    "long row": (PLAIN + "b,1,1,0,4,1,200,cat\n", "line 4: 8 cells"),
    "footer": (PLAIN + "the end\n", "line 4: 1 cells"),
    "open quote": (HEADER + '"' + FIRST + SECOND, "line 2: broken quotes"),
    "text after a quote": (PLAIN + '"a" "b",1,1,0,4,10,cat\n', "line 4: broken quotes"),
    "line after a long cell": (PLAIN + '"a\nb" ,1,1,0,4,10,cat\nb,1\n', "line 6: 2 cells"),
    "nul": (PLAIN + "\0", "line 4: NUL bytes"),
    "cp1252": (PLAIN.replace("\n", "\r").encode("cp1252"), "line 2: not utf-8 text"),
    "bad byte after a mark": (PLAIN.encode("utf-8-sig") + b"\xff", "line 4: not utf-8"),
    "cut utf-16": (PLAIN.replace("\n", "\r\n").encode("utf-16") + b"x", "line 4: not utf-16"),
    "header in row 101": ("title\n" * 100 + PLAIN, "column .*class"),
}
READERS = [(as_log, LogError, "--encoding"), (as_table, UserError, "data.encoding")]


@pytest.fixture(params=["whole", "in pieces"])
def block_sizes(request, monkeypatch):
    """Read a file in one block, and in blocks that end inside its characters and cells."""
    if request.param == "in pieces":
        monkeypatch.setattr(text, "_BLOCK_LENGTH", 3)
        monkeypatch.setattr(delimited, "_BATCH_LINES", 1)


@pytest.mark.parametrize("form", READ)
def test_both_read_the_same_rows(saved, block_sizes, form):
    file = saved(READ[form])
    assert as_log(file) == as_table(file) == ROWS


@pytest.mark.parametrize("form", REFUSED)
@pytest.mark.parametrize(("read", "error"), [reader[:2] for reader in READERS])
def test_both_refuse_for_the_same_cause(saved, block_sizes, form, read, error):
    content, message = REFUSED[form]
    with pytest.raises(error, match=message):
        read(saved(content))


@pytest.mark.parametrize(("read", "error", "option"), READERS)
def test_each_names_its_own_encoding_option(saved, read, error, option):
    file = saved(PLAIN.encode("cp1252"))
    assert read(file, "cp1252") == ROWS
    with pytest.raises(error, match=f"set {option} to"):
        read(file)
    for unknown in ("klingon", "hex"):
        with pytest.raises(error, match=f"not a known text encoding .{option}"):
            read(file, unknown)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_a_named_encoding_needs_no_byte_order_mark(saved, encoding):
    for content in (PLAIN.encode(f"{encoding}-le"), ("\ufeff" + PLAIN).encode(f"{encoding}-be")):
        assert as_log(saved(content), encoding) == as_table(saved(content), encoding) == ROWS


def test_an_endless_line_is_refused(saved, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_LENGTH", 10)
    for module in (text, delimited):
        monkeypatch.setattr(module, "MAX_LINE_LENGTH", 100)
    with pytest.raises(UserError, match="line 4: the limit for a line is 100 characters"):
        as_table(saved(PLAIN + "1," * 100))


def test_a_stray_quote_between_tabs_hides_no_rows_however_many_follow(saved):
    rows = '"open\ta\n' + f"{'word' * 25}\tb\n" * 4000 + '"shut" \tc\n'
    column = read_cells(saved("text\tlabel\n" + rows), "label").column("text", "")
    assert (len(column.codes), column.values) == (4002, ['"open', "word" * 25, "shut"])


def test_a_trace_has_no_encoding_option(saved):
    with pytest.raises(UserError, match=r"line 2: .*Save it as UTF-8 text\.$"):
        read_trace(str(saved(PLAIN.encode("cp1252"))), ["zoë"])


def test_spaces_inside_quotes_are_kept_in_a_logs_names(block_sizes):
    names = ['a" ,b', 'a" \r\nb ', '" ', "#", "# a", "class", "client"]
    rows = [Row(1, name, 1, True, name, 1, 2) for name in names]
    log = "round,client,task,selected,class,correct,total\n" + format_rows(rows)
    assert list(parse_log(log.encode()).itertuples(index=False, name=None)) == rows


def test_a_titles_quote_that_a_later_name_closes_hides_no_rows_of_a_log(saved):
    file = saved('"Draft\n' + PLAIN.replace("dog", 'disk 5"') + HEADER + "b,1,1,0,4,10,cat\n")
    assert [row[2] for row in as_log(file)] == ["cat", 'disk 5"', "cat"]


def test_a_late_row_of_data_does_not_displace_the_header(saved):
    file = saved(",word,label\n" + "0,a,x\n" * 70 + "1,label,y\n")
    assert len(read_cells(file, "label").column("word", "").codes) == 71


def test_a_line_inside_a_cell_is_no_header_under_another_delimiter(saved):
    file = saved('text\tlabel\n"a\nb, label, c"\tx\n')
    assert read_cells(file, "label").column("text", "").values == ["a\nb, label, c"]


def test_a_table_keeps_hashes_in_its_names_and_in_its_only_column(saved):
    assert list(read_cells(saved("# rooms,label\n1,x\n"), "label").columns) == ["# rooms", "label"]
    assert read_cells(saved("label\n#1\nb\n"), "label").column("label", "").values == ["#1", "b"]
