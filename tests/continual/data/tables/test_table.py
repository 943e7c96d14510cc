import zlib

import numpy as np
import openpyxl
import pandas as pd
import pytest

from continual.data.encoders.words import token_ids
from continual.data.readers.table import Table
from continual.data.scenario.parts import SPLITS
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError

PLAIN = "size,wet,label\n1234.5,1,café\n-0.25,0,tea\n,1,3\n"
EXPECTED = {"café": [1234.5, 1], "tea": [-0.25, 0], "3": [np.nan, 1]}


@pytest.fixture
def table(tmp_path):
    def make(content, **options):
        file = tmp_path / "table.csv"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Table(path=str(file), **options)

    return make


def by_label(source):
    """With one row for each class, every row is a training row."""
    data = source.load(0)
    return {data.classes[y]: x.tolist() for x, y in zip(data.train.x, data.train.y, strict=True)}


def column_of(*cells, name="v"):
    return f"{name};label\n" + "".join(f"{cell};c{i}\n" for i, cell in enumerate(cells))


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("é", "e\u0301"),
        "Drinks, 2024\n\n" + PLAIN.replace("\n", ",,\r\n\r\n") + "# end\n",
        PLAIN + "size,wet,label\n5,1,\n",
        "sep=;\n LABEL ;Wet;Size\ncafé;yes;1.234,5\ntea;no;−0,25\n3.0;TRUE;n/a\n",
        ',size,wet,label\n0,"$1,234.50",1.0,café\n1,(25%),0.0,tea\n2,NaN,1.0,3\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table, content):
    np.testing.assert_equal(by_label(table(content)), EXPECTED)
    assert table(content).load(0).spec == table(PLAIN).load(0).spec


def test_parquet_and_xlsx(tmp_path):
    frame = pd.DataFrame(
        {
            "label": ["café", "tea", "3"],
            "wet": [True, False, True],
            "size": [1234.5, -0.25, None],
        },
        index=[7, 3, 9],
    )
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1)
    for name in ("t.parquet", "t.xlsx"):
        np.testing.assert_equal(by_label(Table(path=str(tmp_path / name))), EXPECTED)
    with pytest.raises(UserError, match="holds 2 files"):
        Table(path=str(tmp_path)).load(0)


def test_two_possible_sheets_need_a_choice(tmp_path):
    book = openpyxl.Workbook()
    for title, value in (("old", 2.125), ("new", 3.125)):
        sheet = book.create_sheet(title)
        sheet.append(["v", "label"])
        sheet.append([value, "a"])
        sheet.append([7, "b"])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match=r"data\.sheet.*old, new"):
        Table(path=str(tmp_path)).load(0)
    assert by_label(Table(path=str(tmp_path), sheet="new")) == {"a": [3.125], "b": [7]}


def test_an_ambiguous_number_needs_the_decimal_option(table):
    content = column_of("7", "1.250")
    with pytest.raises(UserError, match=r"line 3.*could be 1.25 or 1250"):
        table(content).load(0)
    assert by_label(table(content, decimal="point"))["c1"] == [1.25]
    assert by_label(table(content, decimal="comma"))["c1"] == [1250]
    assert by_label(table("a;b;label\n0,5;1.250;c\n2;3;d\n"))["c"] == [0.5, 1250]


def test_encoding_option(table):
    content = "v,label\n2,кот\n3,кот\n4,кот\n5,кот\n".encode("cp1251")
    with pytest.raises(UserError, match=r"data\.encoding"):
        table(content).load(0)
    assert table(content, encoding="cp1251").load(0).classes == ("кот",)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no column 'label'"),
        ("a;kind\n1;x\n", {}, "Its columns: a, kind"),
        ("a,label\n", {}, "no rows"),
        ("a,A,label\n1,2,x\n", {}, "two columns named"),
        ("a,,label\n1,2,x\n", {}, "column 2 has no name"),
        ("a,label\n2,x\n1,5,y\n", {}, "line 3: 3 cells"),
        ('a,label\n2,"x\n3,y\n', {}, "line 2.*quotes"),
        ("label,a\nx,2\nTotal,2\n", {}, "line 3.*totals"),
        ("id,label\n1,x\n", {}, "no column to learn from"),
        (b"v,label\n\x00,a", {}, "NUL bytes"),
        (column_of(2, 3, "oops"), {}, "line 4.*'oops' is not a number"),
        (column_of("2.5", "3,5"), {}, "line 3.*decimal point"),
        (column_of("$2", "€3"), {}, "another currency"),
        (column_of("1e99", 2), {}, "too large"),
        (column_of(*(f"{i} kg" for i in range(30))), {}, "'0 kg' is not a number"),
        (column_of(*range(1001)), {}, "1,001 classes"),
        (column_of(0, 2), {"binary": ("v",)}, "line 3.*not 0 or 1"),
        (PLAIN, {"ignore": ("sise",)}, r"no column 'sise' \(data.ignore\)"),
        (PLAIN, {"numeric": ("Label",)}, "both name"),
        (PLAIN, {"client": "size"}, "line 4.*names no client"),
        (PLAIN, {"encoder": "any"}, "needs text"),
        ("t,n,label\nhi,2,x\nho,3,y\n", {"text": "t"}, r"'data.ignore=\[n\]'"),
        ("label" + ",c" * 5000, {}, "5,001 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_tables_name_the_cause(table, content, options, message):
    with pytest.raises(UserError, match=message):
        table(content, **options).load(0)


def test_look_alike_labels_need_exact_names(table):
    content = "v,label\n2,Cat\n3,cat.\n4,A\n5,a\n"
    with pytest.raises(UserError, match=r"line 3.*looks like 'Cat'"):
        table(content).load(0)
    assert len(table(content, exact_names=True).load(0).classes) == 4


def test_notes_say_how_each_column_was_read(table):
    rows = (
        f"{i},{'ab'[i % 2]},{i * i % 7}.5,{i % 2},2024-01-{i + 1:02},"
        f"Ann {i},0{i % 3}1,{i % 4 + 2},y\n"
        for i in range(25)
    )
    notes = table("n,city,width,wet,day,who,zip,shop_id,label\n" + "".join(rows)).load(0).notes
    assert tuple(map(str, notes[1:])) == (
        "Numbers: wet, width.",
        "Categories: city, shop_id, zip.",
        "Dates, with their season and weekday: day.",
        "Left out as row ids: n.",
        "Warning: Left out as names or free text (see data.text and data.categorical): who.",
    )


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({}, ("number", "number")),
        ({"binary": ("wet",)}, ("number", "binary")),
        ({"ignore": ("size",)}, ("ignored", "number")),
        ({"categorical": ("size",)}, ("category", "number")),
    ],
)
def test_forcing_a_columns_kind(table, options, kinds):
    columns = table(PLAIN, **options).load(0).spec.table.schema.columns
    assert (columns["size"].kind, columns["wet"].kind) == kinds


def test_text_is_hashed_cut_and_padded(table):
    source = table(
        'id,say,kind\n1,"Hi, you",a\n', label="kind", text="say", vocabulary=99, length=4
    )
    assert by_label(source)["a"] == [1 + zlib.crc32(w) % 98 for w in (b"hi", b",", b"you")] + [0]
    assert source.load(0).spec.vocabulary == 99
    assert token_ids(["猫が好き です"], 9, 5).all()


def grouped(*groups):
    """Ten rows for each (site, year, label); `v` tells which group a row came from."""
    rows = (
        f"{s},{y},{label},{i + 2}\n" for i, (s, y, label) in enumerate(groups) for _ in range(10)
    )
    return "site,year,label,v\n" + "".join(rows)


GROUPS = grouped(("b", 10, "x"), ("b", 9, "x"), ("b", 10, "z"), ("a", 10, "x"), ("b", 9, "y"))


def logged(streams, client):
    return [[part.logged_as for part in task] for task in streams.tasks(client)]


def test_client_and_task_columns_give_the_streams(table):
    streams = table(GROUPS, client="site", task="year").streams(Scenario(), 0)
    assert streams.clients == ("a", "b")
    assert (logged(streams, "a"), logged(streams, "b")) == ([["x"]], [["x", "y"], ["x@10", "z"]])
    mine, theirs = streams.tasks("a")[0][0], streams.tasks("b")[1][0]
    rows = [[v for split in SPLITS for [v] in part.raw(split)] for part in (mine, theirs)]
    assert (rows, theirs.label) == ([[5] * 10, [2] * 10], "x")
    assert mine.key("test") != theirs.key("test")


def test_a_task_column_alone_is_dealt_to_simulated_clients(table):
    streams = table(GROUPS, task="year", ignore=("site",)).streams(Scenario(clients=3), 0)
    assert logged(streams, "client-2") == [["x", "y"], ["x@10", "z"]]
    dealt = [p.count("train") for c in streams.clients for task in streams.tasks(c) for p in task]
    assert sum(dealt) == len(table(GROUPS, task="year", ignore=("site",)).load(0).train.y)


@pytest.mark.parametrize("order", ["own", "shared"])
def test_a_client_column_alone_cuts_tasks_from_each_clients_classes(table, order):
    scenario = Scenario(tasks=3, classes_per_task=1, order=order)
    streams = table(GROUPS, client="site", ignore=("year",)).streams(scenario, 0)
    assert logged(streams, "a") == [["x"]]
    assert sorted(logged(streams, "b")) == [["x"], ["y"], ["z"]]
