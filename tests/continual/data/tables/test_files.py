"""Large, packed and odd files give the right cells, or are refused for their cause."""

import bz2
import datetime
import decimal
import gzip
import io
import json
import lzma
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import example, given, settings, strategies as st
from pyarrow import parquet

from continual.data.files import MAX_TABLE_BYTES
from continual.data.readers.table import Table
from continual.data.tables import cell_array, cells, formats, numbers, packing
from continual.data.tables.cell_array import CellArray
from continual.data.tables.cells import as_cell, as_text, from_columns
from continual.data.tables.formats import read_cells, read_labelled_lines, unpacked_name
from continual.data.tables.kinds import infer_kind
from continual.data.tables.numbers import distinct_numbers, parse_number, shown_mark
from faircfl.core.errors import UserError

CSV = b"mass,label\n2.5,oak\n4,elm\n"
COLUMNS = {"mass": ["2.5", "4"], "label": ["oak", "elm"]}


@pytest.fixture
def save(tmp_path):
    def write(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(cells, "_BATCH_CELLS", 1)
    monkeypatch.setattr(cells, "_MIN_BATCH_ROWS", 2)
    monkeypatch.setattr(cell_array, "_BATCH_CELLS", 3)
    monkeypatch.setattr(cell_array, "_CHUNKS_PER_PIECE", 2)


def read(file, **options):
    table = read_cells(file, "label", **options)
    return {key: column.strings(as_text) for key, column in table.columns.items()}


def refusal(file, **options):
    with pytest.raises(UserError) as caught:
        read(file, **options)
    return str(caught.value)


def column_of(values):
    return from_columns(Path("t"), ["v"], [values], range(1, len(values) + 1)).columns["v"]


# Limits and memory


def test_the_limits_lie_above_a_gigabyte_and_ten_million_rows():
    assert MAX_TABLE_BYTES > 10**9 and cells.MAX_CELLS > 40 * 10**7


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    assert "2,147,483,649 bytes" in refusal(tmp_path / "t.csv")


def test_too_many_cells_are_refused_before_the_rows_are_read(save, monkeypatch):
    monkeypatch.setattr(formats, "MAX_CELLS", 100)
    assert len(read(save("a;label\n" + "1;x\n" * 49))["a"]) == 49
    assert "102 cells, and the limit" in refusal(save('a;label\n"broken;x\n' + "1;x\n" * 49))
    wide = json.dumps({f"c{i}": 1 for i in range(5000)})
    assert "500,005,000 cells" in refusal(save(wide + "\nbroken" * 100_000, "t.jsonl"))


def test_a_table_that_is_too_wide_is_refused_at_its_first_row(save):
    assert "6,001 columns" in refusal(save("c," * 6000 + 'label\n"broken\n'))


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_distinct_floats_are_not_held_as_python_objects(save, name):
    rows = np.random.default_rng(0).normal(size=(40_000, 4))
    names = ["a", "b", "c", "label"]
    text = "".join(",".join(map(repr, row)) + "\n" for row in rows.tolist())
    if name == "t.csv":
        file = save(",".join(names) + "\n" + text)
    elif name == "t.jsonl":
        records = (dict(zip(names, row, strict=True)) for row in rows.tolist())
        file = save("\n".join(map(json.dumps, records)), name)
    else:
        parquet.write_table(pa.table(list(rows.T), names), file := save("", name))
    arrow_before = pa.total_allocated_bytes()
    tracemalloc.start()
    table = read_cells(file, "label")
    found = [distinct_numbers(each, None, dtype=np.float64) for each in table.columns.values()]
    peak = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - arrow_before
    tracemalloc.stop()
    np.testing.assert_equal(np.array(found).T, rows)
    assert peak < 5 * len(text)


def test_batches_leave_no_seams(save, small_batches):
    words = [f"w{i % 7}" for i in range(23)]
    lines = "".join(f"{word};{i}\n\n" for i, word in enumerate(words))
    for table in (
        read_cells(save("text;label\n" + lines), "label"),
        read_labelled_lines(save("text;label\n" + lines, "t.txt")),
    ):
        column = table.columns["text"]
        assert (column.strings(as_text), column.values) == (words, words[:7])
        assert column.lines.tolist() == list(range(2, 48, 2))
    assert "line 48: 'Sum' looks like" in refusal(save("text;label\n" + lines + "Sum;9\n"))
    assert read(save("text;label\nSum;1\n" + lines + "Sum;9\n"))["text"][-1] == "Sum"


def test_a_key_may_come_late_or_go_in_json_lines(save, small_batches):
    records = [{"label": 1.5}] * 5 + [{"late": 2, "label": "x"}] + [{}] * 3
    found = read(save("\n".join(map(json.dumps, records)), "t.jsonl"))
    assert found == {"label": ["1.5"] * 5 + ["x", "", "", ""], "late": [*[""] * 5, "2", "", "", ""]}


def test_a_column_too_large_for_narrow_offsets_reads_the_same(save, small_batches, monkeypatch):
    monkeypatch.setattr(cell_array, "_MAX_STRING_BYTES", 20)
    file = save("label\n" + "".join(f"{i % 9}.5\n" for i in range(15)))
    column = read_cells(file, "label").columns["label"]
    assert column.values.texts.type == pa.large_string()
    assert numbers.read_numbers(column, None).tolist() == [i % 9 + 0.5 for i in range(15)]


MOMENTS = [0, 1, 1000, 1_500_000, 10**9, 1_700_000_000, -1]
TYPED = [
    pa.array([1.5, None, float("nan"), -0.0, 0.0, float("inf"), 1.5]),
    pa.array([0.1, None, 3.0], pa.float32()),
    pa.array([-7, None, 2**63 - 1]),
    pa.array([True, None, False]),
    pa.array([" a\x1c", None, "\u3000é\xa0", "\u200bb", ""]),
    pa.array(["a ", None, "a"], pa.large_string()),
    pa.array(["b", None, " b", "c"]).dictionary_encode(),
    pa.array([decimal.Decimal("0.30"), None, decimal.Decimal("-123456789.123456789123")]),
    pa.array([datetime.date(987, 6, 5), None, datetime.date(2024, 2, 29)]),
    pa.array([datetime.time(1, 2), None, datetime.time(1, 2)]),
    pa.array([datetime.timedelta(days=2), None]),
    *(pa.array([*MOMENTS, None], pa.timestamp(unit)) for unit in ("ms", "us", "ns")),
    pa.array([*MOMENTS, None], pa.timestamp("ms", "UTC")),
    pa.nulls(3),
]


@pytest.mark.parametrize("values", TYPED, ids=lambda values: str(values.type))
def test_parquet_gives_the_cells_that_python_objects_would(tmp_path, values, small_batches):
    parquet.write_table(pa.table({"label": values}), tmp_path / "t.parquet")
    found = read_cells(tmp_path / "t.parquet", "label").columns["label"]
    expected = column_of([as_cell(value) for value in values.to_pylist()])
    assert repr(list(found.values)) == repr(expected.values)
    assert found.codes.tolist() == expected.codes.tolist()


def test_only_an_ignored_column_of_parquet_may_hold_lists(tmp_path):
    parquet.write_table(pa.table({"label": ["a"], "tags": [[1]]}), file := tmp_path / "t.parquet")
    assert "column 'tags': a cell holds a list" in refusal(file)
    assert read(file, ignore=["tags"]) == {"label": ["a"], "tags": ["[1]"]}


# Arrays of cells, and their numbers

FLOATS = st.floats(allow_nan=False)
ODD = ["", "NA", "nan", "inf", "-Infinity", "yes", "$1", "€2", "(3)", "4%", "١٢", "1_0", "0x1", "."]
NUMERALS = st.one_of(
    st.from_regex(r"[+-]?[0-9]{1,4}([.,][0-9]{0,4})?([eE][+-]?[0-9]{1,3})?", fullmatch=True),
    st.text("0123456789.,+-e \n", max_size=6),
    FLOATS.map(repr),
    st.integers().map(str),
    st.sampled_from(ODD),
)


@settings(max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["", "a", "1.0", "é", 1.0, 0.0, -0.0]) | FLOATS, min_size=1))
def test_a_column_is_the_same_from_an_array_and_from_a_list(values):
    rows = np.arange(len(values))[::-2]
    packed, plain = column_of(CellArray.of(values)), column_of(values)
    for found, expected in ((packed, plain), (packed.take(rows), plain.take(rows))):
        assert repr(list(found.values)) == repr(expected.values)
        assert found.codes.tolist() == expected.codes.tolist()
        assert found.value_counts() == expected.value_counts()
        last = expected.values[-1]
        assert found.values[-1] == last and last in found.values and "b" not in found.values
        assert str(found.error(last, "is wrong")) == str(expected.error(last, "is wrong"))


def mark_one_by_one(column):
    for cell in column.values:
        marks = [mark for mark in ("point", "comma") if parse_number(cell, mark) is not None]
        if len(marks) == 1:
            return marks[0]
    return None


def numbers_one_by_one(column, mark, dtype):
    mark = mark or mark_one_by_one(column)
    numbers._refuse_mixed_currencies(column, column.values)
    return np.array([numbers._read_number(column, cell, mark) for cell in column.values], dtype)


def outcome(function, column, mark):
    try:
        return function(column, mark, dtype=np.float64).tobytes()
    except UserError as error:
        return type(error), str(error)


@settings(max_examples=300, deadline=None)
@given(st.lists(NUMERALS, min_size=1, max_size=4) | st.lists(NUMERALS | FLOATS, min_size=1))
@example(["1.234", "5.678", "9"])
@example(["1e999", "9" * 400])
@example(["1e-999", "-0", "+.5", "5.e1", "0." + "3" * 60])
@example(["nan(1)"])
@example(["+-1"])
@example(["1e"])
@example(["1", "\ud83d"])
def test_numbers_read_at_once_are_those_read_one_by_one(values):
    for each in (values, *([value] for value in values[:4])):
        for column in (column_of(each), column_of(CellArray.of(each))):
            assert shown_mark([column]) == mark_one_by_one(column)
            for mark in (None, "point", "comma"):
                expected = outcome(numbers_one_by_one, column, mark)
                assert outcome(distinct_numbers, column, mark) == expected


def test_a_mark_or_a_fault_in_a_late_batch_is_found(small_batches):
    ambiguous = [f"1.{i}00" for i in range(8)]
    column = column_of(CellArray.of([*ambiguous, "0,5"]))
    assert distinct_numbers(column, None)[[1, -1]].tolist() == [1100, 0.5]
    with pytest.raises(UserError, match=r"line 9.*'oops' is not a number"):
        distinct_numbers(column_of(CellArray.of([*ambiguous, "oops"])), "point")


def test_numbers_are_float32_unless_asked_otherwise():
    column = column_of(["16777217"])
    assert distinct_numbers(column, None).dtype == np.float32
    assert distinct_numbers(column, None, dtype=np.float64).tolist() == [16777217]


# A header that is one name short


def one_short(first_cells, header="mass,label"):
    return header + "\n" + "".join(f"{cell},{i}.5,oak\n" for i, cell in enumerate(first_cells))


@pytest.mark.parametrize(
    "names",
    [["1", "2", "3"], ["4", "170", "9000"], ["3", "1", "2"], ["Fiat X1-9", "Åland", "10_at"]],
)
@pytest.mark.parametrize("header", ["mass,label", '"mass","label"', "Trees\n\npaid,label"])
def test_a_header_one_name_short_has_row_names_before_it(save, names, header):
    file = save(one_short([f'"{name}"' for name in names], header) + "\n# end\n")
    assert list(read(file).values()) == [names, ["0.5", "1.5", "2.5"], ["oak"] * 3]
    cells = read_cells(file, "label")
    assert infer_kind(cells.columns[""]) == "row id"
    assert "one name short" in cells.notes[0].text


@pytest.mark.parametrize(
    "content",
    [
        one_short([1, 2, 1]),
        one_short([*range(1500), 7]),
        one_short([0.5, 1.5, 2.5]),
        one_short([52000, 31000, 47000]),
        one_short([1, "", 3]),
        one_short(["", "", ""]),
        one_short(["2024-01-01", "2024-01-02"]),
        one_short(["this one is a whole sentence", "and so is this one here"]),
        *(one_short([1, 2], f"{name},label") for name in ("id", "Index", "tree_id", "treeID", "")),
        one_short([1, 2]) + "3.5,oak\n",
    ],
    ids=lambda content: content[:30],
)
def test_a_header_that_may_lack_its_last_name_is_not_shifted(save, content):
    assert "line 2: 3 cells, but the header has 2" in refusal(save(content))


@pytest.mark.parametrize("row", ["3.5,oak", "1500,3.5,oak,"])
def test_every_row_must_have_one_more_cell(save, row):
    assert "line 1502: " in refusal(save(one_short(range(1500)) + row))


def test_a_delimiter_at_the_end_of_a_line_is_no_sign_of_row_names(save):
    assert read(save("mass,label\n1,oak,\n2,elm,\n"))["mass"] == ["1", "2"]
    assert "3 cells, but the header has 2" in refusal(save(one_short([1, 2], "mass,label,")))


# Packed text


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PACKERS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".ZIP": lambda content: zipped({"t.csv": content}),
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_packed_text_is_read_up_to_the_limit(save, monkeypatch, suffix):
    file = save(PACKERS[suffix](CSV + b"\n" * 1000), "t.csv" + suffix)
    assert read(file) == COLUMNS
    assert unpacked_name(file).name == "t.csv"
    assert Table(path=str(file.parent)).load(0).classes == ("elm", "oak")
    monkeypatch.setattr(packing, "MAX_TABLE_BYTES", 1000)
    assert "unpacked, and the limit is 1,000" in refusal(file)


@pytest.mark.parametrize("suffix", PACKERS)
def test_damaged_packing_is_refused(save, suffix):
    for content in (PACKERS[suffix](CSV)[:-12], CSV):
        assert refusal(save(content, "t.csv" + suffix)).startswith("Cannot read")


def test_a_zip_file_is_read_by_its_one_visible_file(save):
    clutter = {"d/": "", "__MACOSX/d/t.csv": "\0", "d/.DS_Store": "\0", ".git/HEAD": "\0"}
    assert read(save(zipped({**clutter, "d/t.csv": CSV}), "t.csv.zip")) == COLUMNS
    assert read(save(zipped({"t.jsonl": '{"label": 1}'}), "export.zip")) == {"label": ["1"]}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.csv", "more/b.tsv"], "holds 2 files: a.csv, more/b.tsv"),
        ([".hidden.csv"], "holds no file"),
        (["a.xlsx"], "Only the text formats may be packed"),
        (["a.csv.gz"], "not a table that can be read"),
    ],
)
def test_a_zip_file_must_hold_one_text_table(save, names, message):
    assert message in refusal(save(zipped(dict.fromkeys(names, CSV)), "t.csv.zip"))


# Formulas

FORMULA_ROWS = [["mass", "twice", "label"], [1, 2, "oak"], [2, "=A3*2", "elm"]]


def workbook(save, rows, cell_xml=None):
    """Save a workbook whose formulas have no value, or whose cell B3 is this XML."""
    book = openpyxl.Workbook()
    book.active.title = "Trees"
    for row in rows:
        book.active.append(row)
    book.create_sheet("Other").append(["=1+1"])
    book.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    if cell_xml:
        before, _, rest = members["xl/worksheets/sheet1.xml"].partition('<c r="B3"')
        members["xl/worksheets/sheet1.xml"] = before + cell_xml + rest.partition("</c>")[2]
    return save(zipped(members), "t.xlsx")


@pytest.mark.parametrize(
    "cell_xml",
    [None, '<c r="B3" t="str"><f>A3*2</f></c>', '<c><f t="shared" si="0"/></c>'],
)
def test_a_formula_with_no_stored_value_is_refused_unless_ignored(save, cell_xml):
    file = workbook(save, FORMULA_ROWS, cell_xml)
    message = refusal(file, ignore=())
    assert "sheet 'Trees', cell B3: the formula has no stored value. Open" in message
    assert "data.ignore=[twice]" in message
    assert read(file, ignore=["Twice"])["mass"] == ["1", "2"]


@pytest.mark.parametrize(
    ("cell_xml", "cell"),
    [
        ('<c r="B3"><f>A3*0</f><v>0</v></c>', "0"),
        ('<c r="B3" t="str"><f>""</f><v></v></c>', ""),
        ('<c r="B3" t="inlineStr"><f>"a"</f><is><t>a</t></is></c>', "a"),
        ('<c r="B3"><v/></c>', ""),
    ],
)
def test_a_stored_value_is_read_even_if_it_is_empty(save, cell_xml, cell):
    assert read(workbook(save, FORMULA_ROWS, cell_xml))["twice"] == ["2", cell]


def test_a_formula_matters_in_the_header_and_below_it_but_not_in_a_title(save):
    assert read(workbook(save, [["=TODAY()"], *FORMULA_ROWS[:2]]))["label"] == ["oak"]
    assert "cell B1" in refusal(workbook(save, [["mass", '="label"'], [1, "oak"]]))
    assert "cell A3" in refusal(workbook(save, [*FORMULA_ROWS[:2], ["=A2", "=B2", "=C2"]]))
    file, names = workbook(save, FORMULA_ROWS[1:]), FORMULA_ROWS[0]
    assert "cell B2" in refusal(file, columns=names)
    assert read(file, columns=names, ignore=["twice"])["label"] == ["oak", "elm"]
