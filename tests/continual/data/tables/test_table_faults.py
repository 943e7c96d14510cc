"""Tables as people really have them: each is read right, or refused for its cause."""

import gzip
import json
import shlex
import subprocess

import numpy as np
import pandas as pd
import pytest
from support import config_of

from continual.data.advice import shell_setting
from continual.data.readers.frames import from_frame
from continual.data.readers.in_memory import from_arrays
from continual.data.readers.table import Table
from continual.data.tables.cells import as_text
from continual.data.tables.formats import read_cells
from faircfl.config import plugins
from faircfl.core.errors import UserError

ROWS = [(i * 1.5 + 0.25, i % 7 * 3 + 2, f"k{i % 3}") for i in range(30)]
BODY = "".join(f"{u},{v},{label}\n" for u, v, label in ROWS)
CLEAN = "u,v,label\n" + BODY
JSON_LINES = "".join(json.dumps({"label": k, "v": v, "u": u}) + "\n" for u, v, k in ROWS)


@pytest.fixture
def save(tmp_path):
    def write(content, name="t.csv"):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


def load(file, **options):
    return Table(path=str(file), **options).load(0)


def rows_of(data):
    splits = (data.train, data.validation, data.test)
    pairs = (pair for s in splits for pair in zip(s.x.tolist(), s.y, strict=True))
    return sorted((*x, data.classes[y]) for x, y in pairs)


def kind_of(data, column="v"):
    return data.spec.table.schema.columns[column].kind


def refusal(file, **options):
    with pytest.raises(UserError) as caught:
        load(file, **options)
    return str(caught.value)


def following(advice, file, *before):
    """The data that a command gets, once a shell has read the pasted advice."""
    shell = subprocess.run(["sh", "-c", f"printf '%s\\0' {advice}"], capture_output=True, text=True)
    words = shell.stdout.split("\0")[:-1]
    config = config_of(["data=table", f"data.path={file}", *before, *words])
    return plugins.load(config, "data").load(0)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv.gz", CLEAN),
        ("t.TSV.gz", CLEAN.replace(",", "\t").encode("utf-16")),
        ("t.jsonl", JSON_LINES),
        ("t.ndjson", "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n")),
        ("t.jsonl.gz", JSON_LINES),
    ],
    ids=lambda value: str(value)[:10],
)
def test_packed_text_and_json_lines_read_as_the_csv_does(save, name, content):
    assert rows_of(load(save(content, name).parent)) == ROWS


def test_a_backup_beside_a_table_is_not_a_second_table(save):
    save("u,label\n5,old\n", "t.csv.gz")
    assert rows_of(load(save(CLEAN).parent)) == ROWS


def test_a_missing_key_is_an_empty_cell_and_text_stays_text(save):
    lines = '{"label": "007", "u": 2.5}\n{"label": "2024-01-01", "u": null}\n{"label": 3}\n'
    lines += '{"label": 3, "u": 4}\n'
    data = load(save(lines, "t.jsonl"))
    assert data.classes == ("3", "007", "2024-01-01")
    assert str(sorted(rows_of(data), key=str)) == (
        "[(2.5, '007'), (4.0, '3'), (nan, '2024-01-01'), (nan, '3')]"
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", JSON_LINES + '{"u": 1', "line 31, as a JSON object"),
        ("t.jsonl", "[1, 2]\n", "line 1.*Each line must be"),
        ("t.jsonl", '{"label": "\\ud83d", "u": 2}', "line 1.*surrogates"),
        ("t.jsonl", "\n", "no rows"),
        ("t.tar.gz", CLEAN, "not a table that can be read"),
        ("t.data", CLEAN.replace(",", " "), "spaces between its columns"),
        ("t.txt", "Trial\n" + BODY.replace(",", "   "), "spaces between its columns"),
        ("t.arff", "% a, b\n\n@RELATION r\n@attribute label {a,b}\n@data\n" + BODY, "ARFF format"),
    ],
    ids=lambda value: str(value)[:10],
)
def test_a_format_that_cannot_be_read_is_named(save, name, content, message):
    with pytest.raises(UserError, match=message):
        load(save(content, name))


def test_a_cut_off_gzip_file_is_refused(save):
    file = save(CLEAN, "t.csv.gz")
    file.write_bytes(file.read_bytes()[:-20])
    assert "as gzipped text" in refusal(file)


def texts(delimiter, changes, label_first=True):
    rows = [("joy" if i % 2 else "fear", changes.get(i, f"some words {i}")) for i in range(12)]
    step = 1 if label_first else -1
    return "".join(delimiter.join(row[::step]) + "\n" for row in [("label", "text"), *rows])


def read_texts(file):
    return read_cells(file, "label").column("text", "").strings(as_text)


@pytest.mark.parametrize("text", ['"Fresh" paint', '"never closed', '"a" or "b"', 'a 12" tin'])
def test_between_tabs_a_stray_quote_is_text(save, text):
    found = read_texts(save(texts("\t", {3: text, 7: '"quoted, ""well"""'})))
    assert (len(found), found[3], found[7]) == (12, text, 'quoted, "well"')


@pytest.mark.parametrize("label_first", [True, False])
@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize(("opens", "closes"), [(0, 1), (2, 9)])
def test_two_stray_quotes_swallow_no_rows(save, delimiter, label_first, opens, closes):
    content = texts(delimiter, {opens: '"opened', closes: 'a tin of 12"'}, label_first)
    assert f"line {opens + 2}: a quote opens here" in refusal(save(content), text="text")


@pytest.mark.parametrize(
    ("delimiter", "text"), [(",", "Dear Ann\nwell, thanks\nyours, Bo"), ("\t", "if a:\n\treturn")]
)
def test_a_cell_of_several_lines_may_hold_the_delimiter(save, delimiter, text):
    content = texts(delimiter, {2: f'"{text}"', 5: f'"{text}"'})
    assert read_texts(save(content))[5] == text


@pytest.mark.parametrize("label", ["k0", "k2", "0.25", "1.75", "kind"])
def test_a_row_of_data_is_no_header_and_the_advice_reads_every_row(save, label):
    file = save(BODY if label != "0.25" else "0.25,0.25,k0\n" + BODY, "t.data")
    message = refusal(file, label=label)
    assert "has no header" in message
    if label.startswith("k"):
        assert rows_of(following(message.rpartition(": ")[2], file)) == ROWS


def test_a_row_of_words_is_no_header_either(save):
    body = "".join(f"{'xy'[i % 2]},{'stu'[i % 3]},{'pe'[i % 5 > 1]}\n" for i in range(30))
    assert "has no header" in refusal(save(body), label="p")


def test_a_class_given_as_the_label_does_not_make_its_row_the_header(save):
    assert "no column 'k1' (data.label). Its columns: u, v, label" in refusal(
        save(CLEAN), label="k1"
    )


def test_rows_sorted_above_the_header_are_not_taken_for_titles(save):
    lines = BODY.splitlines(keepends=True)
    content = "".join([*lines[:4], "u,v,label\n", *lines[4:]])
    assert "line 1: a row of data is above the header" in refusal(save(content))


@pytest.mark.parametrize(
    ("header", "row", "label"),
    [
        ("0,1,2", "5.5,6.5,{}", "2"),
        ("2019,2020,2021,k2", "5,6,7,k{}", "k2"),
        ("400.5,410.5,label", "5.5,6.5,k{}", "label"),
        ("amount,online,k2", "5.5,online,k{}", "k2"),
    ],
)
def test_a_header_may_hold_numbers_and_the_name_of_a_class(save, header, row, label):
    content = "\n".join([header, *(row.format(i % 3).replace("5", str(i), 1) for i in range(9))])
    assert len(rows_of(load(save(content), label=label))) == 9


@pytest.mark.parametrize(
    "content",
    [BODY, BODY.replace(",", ";").replace(".", ","), "# note\n" + BODY.replace("\n", ",\n"), CLEAN],
    ids=["plain", "semicolons", "comment and trailing commas", "the same header"],
)
def test_columns_names_those_of_a_file_with_no_header(save, content):
    data = load(save(content), columns=("u", "v", "label"))
    assert (rows_of(data), data.spec.columns) == (ROWS, ("u", "v"))


def test_columns_with_a_workbook_and_with_a_format_that_has_names(save, tmp_path):
    pd.DataFrame(ROWS).to_excel(tmp_path / "t.xlsx", header=False, index=False)
    assert rows_of(load(tmp_path / "t.xlsx", columns=("u", "v", "label"))) == ROWS
    notes = load(save(JSON_LINES, "t.jsonl"), columns=("a", "label")).notes
    assert notes[0].text.startswith("data.columns is not used")


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (BODY, "u label", "has 2 names, but line 1 .* has 3 cells"),
        (BODY, "t u v label", "has 4 names, but line 1 .* has 3 cells"),
        (BODY, "u v kind", "lacks 'label'"),
        (CLEAN, "v u label", "line 1 looks like a header"),
        ("a,b,c\n" + BODY, "u v label", "line 1 looks like a header"),
        ('"' + BODY, "u v label", "line 1: broken quotes"),
        (BODY.replace(",", " "), "u v label", "spaces between its columns"),
    ],
    ids=lambda value: str(value)[:10],
)
def test_columns_that_do_not_fit_are_refused(save, content, columns, message):
    with pytest.raises(UserError, match=message):
        load(save(content), columns=tuple(columns.split()))


def test_repeated_and_nested_columns_can_be_ignored_as_advised(save):
    repeated = save("u,v,label,x,Mass (g),mass (g)\n" + BODY.replace("\n", ",5,6,7\n"))
    nested = save(JSON_LINES.replace("}", ', "x": 5, "tags": ["a"]}'), "t.jsonl")
    for file in (repeated, nested):
        advice = refusal(file, ignore=("x",)).rpartition(" out with ")[2]
        assert rows_of(following(advice, file, "data.ignore=[x]")) == ROWS
    frame = pd.DataFrame([(*row, 1, 2) for row in ROWS], columns=["u", "v", "label", "w", "w"])
    assert rows_of(from_frame(frame, ignore=("w",)).load(0)) == ROWS


def test_any_name_in_advice_survives_the_shell_and_hydra():
    names = ["a", "Mass (g)", "größe", "2020", "1_1", "1.50", "null", "it's", 'a "b", c', "$HOME"]
    names += ["${x}", "a\\", "a\\b", 'a\\"', "a\\${x}", "[*]", "`id`!", "a=b: c"]
    advice = f"{shell_setting('data.ignore', names)} {shell_setting('data.sheet', '2024')}"
    source = plugins.load(config_of(["data=table", *shlex.split(advice)]), "data")
    assert (list(source.ignore), source.sheet) == (names, "2024")


def test_the_advice_for_text_with_other_columns_keeps_what_is_set(save):
    file = save("say,x,Mass (g),label\n" + "".join(f"hi {i},3,{i},k\n" for i in (2, 3)))
    advice = refusal(file, text="say", ignore=("x",), numeric=("mass (g)",)).rpartition("with ")[2]
    before = ("data.text=say", "data.ignore=[x]", "data.numeric=['mass (g)']")
    assert following(advice, file, *before).spec.kind == "tokens"


def column(cells, name="v"):
    return f"{name},u,label\n" + "".join(f"{c},{i}.5,k{i % 2}\n" for i, c in enumerate(cells))


@pytest.mark.parametrize("count", [4, 20])
def test_a_measurement_that_is_mostly_a_word_stops_the_run(save, count):
    file = save(column([*(60.5 + i for i in range(count)), *["not tested"] * 50]))
    message = refusal(file)
    assert f"line {count + 2}, column 'v': 'not tested' is not a number" in message
    as_categories, left_out = message.partition(" add ")[2].split(" or to leave it out, ")
    assert kind_of(following(as_categories, file)) == "category"
    assert following(left_out, file).spec.columns == ("u",)


def test_a_few_numbers_that_repeat_among_words_are_categories(save):
    assert kind_of(load(save(column(["2", "3", "4", *["5more"] * 4] * 5)))) == "category"


@pytest.mark.parametrize(
    ("name", "distinct", "is_feature"),
    [
        ("first_name", 20, False),
        ("Surname", 20, False),
        ("LastName", 20, False),
        ("town_name", 20, True),
        ("family name", 3, True),
    ],
)
def test_peoples_names_are_left_out_though_they_repeat(save, name, distinct, is_feature):
    file = save(column([f"Name{i % distinct}" for i in range(60)], name))
    data = load(file)
    assert kind_of(data, name) == ("category" if is_feature else "free text")
    assert any("Warning: Left out as names" in str(note) for note in data.notes) != is_feature
    assert kind_of(load(file, categorical=(name,)), name) == "category"


def labelled(labels):
    return "u;label\n" + "".join(f"{i}.5;{label}\n" for i, label in enumerate(labels * 5))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["-1", "+1", "NA"], 2),
        (["0.5", "1.5", "None"], 2),
        (["5%", "10%", "none"], 3),
        (["none"], 1),
    ],
)
def test_a_mark_among_numbered_classes_is_no_label(save, labels, classes):
    data = load(save(labelled(labels)))
    assert set(data.classes) == set(labels[:classes])
    assert any("Skipped 5 rows with no label" in n.text for n in data.notes) == (
        classes < len(labels)
    )


@pytest.mark.parametrize("role", ["client", "task", "group", "label"])
def test_a_name_that_may_mean_unknown_gets_a_warning(save, role):
    names = ["north", "NA", "nan"] * 10
    data = load(save(column(names)), **{role: "v"})
    warning = f"Warning: Read as a {role}'s name: NA (10 rows), nan (10 rows)."
    assert any(str(note).startswith(warning) for note in data.notes)
    if role != "label":
        arrays = from_arrays(np.ones((30, 2)), np.arange(30) % 2, **{role: names})
        assert any(str(note).startswith(warning) for note in arrays.load(0).notes)


@pytest.mark.parametrize("role", ["label", "client", "task", "group"])
@pytest.mark.parametrize(
    ("name", "cause"), [("w" * 201, "201 characters"), ("\x1b[31mred", r"character \x1b")], ids=len
)
def test_a_name_that_no_message_could_carry_is_refused(save, role, name, cause):
    names = ["a", name] * 3
    message = refusal(save(column(names)), **{role: "v"})
    assert "line 3" in message and cause in message and message.isprintable()
    given = {"y": ["k"] * 6, {"label": "y"}.get(role, role): names}
    with pytest.raises(UserError) as caught:
        from_arrays(np.ones((6, 2)), **given).load(0)
    assert cause in str(caught.value) and str(caught.value).isprintable()


def test_a_label_and_a_task_must_fit_into_one_logged_name(save):
    content = f"u,when,label\n2,1,{'w' * 150}\n3,{'t' * 60},{'w' * 150}\n"
    assert "211 characters" in refusal(save(content), task="when")


def test_an_escape_code_in_a_heading_is_spelled_out(save):
    file = save(CLEAN.replace("u,", "\x1b[2Ju,", 1).replace("v,", "\x9bv,", 1))
    notes = " ".join(map(str, load(file, client="\x9bv").notes))
    assert r"\x1b[2Ju" in notes and notes.isprintable()
    assert refusal(file, label="kind").isprintable()


def test_a_category_takes_four_bytes_however_many_values_it_has(save):
    header = ",".join(f"c{i}" for i in range(10)) + ",label\n"
    data = load(save(header + "".join(f"w{i % 199}," * 10 + f"k{i % 2}\n" for i in range(3000))))
    assert data.spec.shape[0] > 1900
    assert sum(split.x.nbytes for split in (data.train, data.validation, data.test)) == 3000 * 40
