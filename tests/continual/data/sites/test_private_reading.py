"""At a private site, one more row or person changes no other row, or else the file is refused."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from continual.data.duplicates import content_of, digest_by_split
from continual.data.encoders.embedding import encoding_on
from continual.data.history import TasksInHistory, record_tasks
from continual.data.scenario.parts import SPLITS, period_of, persons_of
from continual.data.schema.layout import Layout
from continual.data.schema.statement import Schema
from continual.data.sites.drift import shifted_columns
from continual.data.sites.source import Sites
from continual.data.tables.rules import TableRules, reading_tables
from faircfl import UserError

LABELS = Schema(labels=("yes", "no", "rare"))
TABLE = Schema(
    label="ill",
    labels=LABELS.labels,
    groups=("sex",),
    group_names=("f", "m"),
    columns={
        "dose": {"kind": "number", "quantiles": (0, 1, 2)},
        "mass": {"kind": "number", "quantiles": (0, 1, 2)},
        "zip": {"kind": "category", "categories": ("01200", "7")},
        "seen": {"kind": "date", "quantiles": (19000, 20000)},
        "sex": {"kind": "ignored"},
    },
)
PERSONS = TABLE.model_copy(update={"person": "patient"})
HEADER = "patient,dose,mass,zip,seen,sex,ill"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Saves some periods in a new folder, and returns the site's spec and tasks."""
    monkeypatch.setenv("FAIRCFL_CACHE", str(tmp_path / "cache"))
    numbers = itertools.count()

    def read(save, *periods, schema=LABELS, private=True, **options):
        folder = tmp_path / str(next(numbers))
        folder.mkdir()
        for month, rows in enumerate(periods, 1):
            save(folder / f"2026-0{month}", rows)
        layout = Layout.first(schema, may_grow=True) if schema.describes_table else None
        rules = TableRules(layout, stated=schema, is_private_site=private)
        with reading_tables(rules, lambda: b"key"), encoding_on("cpu", "float32", None, private):
            streams = Sites(**options).site("north", folder, 0)
        return streams.spec, list(streams.tasks("north"))

    return read


def samples_of(tasks):
    """Counts the rows by all that training and scoring can know of each."""
    found = Counter()
    for part, split in itertools.product([part for task in tasks for part in task], SPLITS):
        whole = getattr(part.dataset, split)
        for row in part.rows[split]:
            known = [None if each is None else each[row] for each in (whole.group, whole.person)]
            found[part.logged_as, split, whole.x[row].tobytes(), *known] += 1
    return found


def assert_stable(read, save, rows, added, place=0, later=(), **how):
    """Returns whether the files with and without the `added` rows are both accepted."""
    try:
        spec, tasks = read(save, rows, *later, **how)
        other_spec, others = read(save, [*rows[:place], *added, *rows[place:]], *later, **how)
    except UserError:
        return False
    assert other_spec == spec
    names = [[(part.logged_as, part.entry) for part in task] for task in (*tasks, *others)]
    assert names[: len(tasks)] == names[len(tasks) :]
    before, after = samples_of(tasks), samples_of(others)
    assert not before - after
    assert (after - before).total() <= len(added)
    return True


def as_csv(path, lines, header=HEADER, suffix=".csv"):
    path.with_suffix(suffix).write_text("\n".join([header, *lines] if header else lines) + "\n")


def as_typed(suffix, write):
    def save(path, lines):
        table = pd.DataFrame([line.split(",") for line in lines], columns=HEADER.split(","))
        write(table, path.with_suffix(suffix))

    return save


def as_lines(path, lines):
    as_csv(path, lines, header="", suffix=".txt")


def as_npz(path, rows):
    """Each row is an array, its label and its split. Test arrays are there even if empty."""
    arrays = {}
    for split in {"test" if row[2] else "train" for row in rows} | {"train", *rows[-1][3:]}:
        own = [row for row in rows if (row[2] or "train") == split]
        arrays[f"x_{split}"] = np.array([row[0] for row in own])
        arrays[f"y_{split}"] = np.array([row[1] for row in own])
    np.savez(path.with_suffix(".npz"), **arrays)


def as_folders(path, rows):
    for number, (pixels, label, split) in enumerate(rows):
        (path / split / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path / split / label / f"{number}.png")


def table_row(rng):
    """Few rows differ, so that many are numbered among identical ones."""
    cells = (["", "", "7", "007", "p1", "p2"], ["0.5", "1.5"], ["1.250"], ["1200"], ["13/2/2024"])
    return ",".join(rng.choice(each) for each in (*cells, ["f", "m"], ["yes", "no"]))


def line(rng):
    return f"{rng.choice(['a fever', 'A  fever', 'none', 'NA'])};{rng.choice(['yes', 'no'])}"


def vector(rng):
    return rng.integers(0, 2, 2).astype(float), str(rng.choice(["yes", "no"])), ""


def fractions(rng):
    return rng.random((4, 4)), *vector(rng)[1:]


def deep_image(rng):
    return rng.integers(0, 1024, (4, 4)).astype(np.uint16), vector(rng)[1], "train"


ODD_ROWS = [
    ",1,1,01200,1/2/2024,f,rare",
    ",1,1,7,1/2/2024,other,NA",
    ",1.250,1.250,1200,13/2/2024,,yes",
]
JSON_LINES = as_typed(".jsonl", lambda table, to: table.to_json(to, orient="records", lines=True))
BRIGHT = np.full((4, 4), 60_000, np.uint16)
# For each format: how to save it, an ordinary row, the worst rows, and how to read it.
FORMATS = {
    "csv": (as_csv, table_row, ODD_ROWS, {"schema": TABLE}),
    "persons": (as_csv, table_row, ODD_ROWS, {"schema": PERSONS}),
    "jsonl": (JSON_LINES, table_row, ODD_ROWS, {"schema": TABLE}),
    "parquet": (as_typed(".parquet", pd.DataFrame.to_parquet), table_row, [], {"schema": TABLE}),
    "xlsx": (as_typed(".xlsx", pd.DataFrame.to_excel), table_row, [], {"schema": TABLE}),
    "lines": (as_lines, line, ["a fever;rare", "a cough;NA", "?;no"], {}),
    "vectors": (as_npz, vector, [(np.array([9.0, np.nan]), "rare", "")], {}),
    "pixels": (as_npz, fractions, [(np.full((4, 4), 200.0), "rare", "")], {}),
    "edges": (as_npz, fractions, [], {"encoder": "edges", "size": 16}),
    "folders": (
        as_folders,
        deep_image,
        [(BRIGHT, "rare", "train"), (BRIGHT, "no", "test"), (BRIGHT, "no", "")],
        {"size": 4, "grey": True},
    ),
}


def check_format(read, name, **overrides):
    save, ordinary, worst, how = FORMATS[name]
    rng = np.random.default_rng(0)
    rows, later = ([ordinary(rng) for _ in range(count)] for count in (24, 3))
    for added in [rows[5], rows[6], ordinary(rng), *worst]:
        place = int(rng.integers(4))
        assert assert_stable(read, save, rows, [added], place, [later], **how | overrides)


@pytest.mark.parametrize("name", FORMATS)
def test_one_more_row_changes_no_other(read, name):
    check_format(read, name)


@pytest.mark.parametrize("name", ["csv", "lines", "vectors", "pixels", "folders"])
def test_the_check_fails_if_the_split_is_shuffled(read, name, monkeypatch):
    def shuffled(units, seed):
        return np.random.default_rng(seed).permutation(len(units)) / len(units)

    for module in ("tables.splits", "sites.private_samples"):
        monkeypatch.setattr(f"continual.data.{module}.keyed_draws", shuffled)
    with pytest.raises(AssertionError, match="assert not"):
        check_format(read, name)


def test_one_more_person_changes_nobody_else(read):
    rng = np.random.default_rng(1)
    rows = [table_row(rng) for _ in range(30)]
    added = ["q" + row[row.index(",") :] for row in (*rows[:9], *ODD_ROWS)]
    assert assert_stable(read, as_csv, rows, added, 3, schema=PERSONS)


@pytest.mark.parametrize("private", [True, False])
def test_a_person_is_known_without_leading_zeros_and_an_empty_id_stands_alone(read, private):
    ids = ["7", "007", "7.0", "", "", "NA", "0", "p", "P"]
    rows = [f"{each},1,1,7,,f,yes" for each in ids]
    _, [task] = read(as_csv, rows, schema=PERSONS, private=private)
    by_split = [Counter(persons_of(task, split).tolist()) for split in SPLITS]
    assert sorted(size for own in by_split for size in own.values()) == [1, 1, 1, 1, 2, 3]


def headed(header, suffix=".csv"):
    return lambda path, lines: as_csv(path, lines, header, suffix)


def small(labels=LABELS.labels, dates=None, **kinds):
    described = {"number": {"quantiles": (0, 1)}, "category": {"categories": ("a", "NA")}}
    columns = {name: {"kind": kind} | described.get(kind, {}) for name, kind in kinds.items()}
    return {"schema": Schema(labels=labels, dates=dates, columns=columns)}


ROWS = ["a,yes", "a,no"] * 4


@pytest.mark.parametrize(
    ("header", "rows", "added", "how"),
    [
        pytest.param(
            ",x,label", [f"1,{row}" for row in ROWS], "x,label,yes",
            small(x="category"), id="a fuller header",
        ),
        pytest.param(
            "x,label", ROWS, '"\nx;label;b\na;no;c\n",yes', small(x="category"),
            id="another delimiter",
        ),
        pytest.param(
            "x,label", ["1,1", "0,NA"] * 4, "1,other", small(("1", "other"), x="number"),
            id="a word among numbered labels",
        ),
        pytest.param(
            "x,label", ["1/2/2024,yes"], "2024-02-13,no", small(dates="month_first", x="date"),
            id="dates",
        ),
    ],
)  # fmt: skip
def test_a_row_cannot_change_how_the_file_is_understood(read, header, rows, added, how):
    assert assert_stable(read, headed(header), rows, [added], place=1, **how)


@pytest.mark.parametrize(
    ("save", "rows", "added", "how", "message"),
    [
        (
            headed("x,y,label"), ["0.5,1.250,yes"], '1,"0,5",no', small(x="number", y="number"),
            "`decimal` under",
        ),
        (
            headed("x,label"), ["2/2/2024,yes"], "1/2/2024,no", small(x="date"),
            "sets data.dates as `dates`, under",
        ),
        (
            headed("x,label"), ["1/2/2024,yes"], "13/2/2024,no",
            small(dates="month_first", x="date"), "is not a date",
        ),
        (
            headed("x\tlabel", ".tsv"), ['b"\tyes'], '"a\tno', small(x="category"),
            "tabs and line breaks",
        ),
        (
            headed("label,x"), ["no,yes,"], "r,yes,a", small(x="category"),
            "longer than the header",
        ),
    ],
)  # fmt: skip
def test_a_row_that_would_change_the_others_has_the_file_refused(
    read, save, rows, added, how, message
):
    read(save, rows, **how)
    with pytest.raises(UserError, match=message):
        read(save, [added, *rows], **how)


def test_a_file_without_a_header_must_fit_only_one_delimiter(read):
    how = small(x="category", y="category") | {"columns": ("x", "label", "y")}
    read(headed(""), ["a;yes;a,no,a", "a,no,a"], **how)
    with pytest.raises(UserError, match="can be split at ',' or at ';'"):
        read(headed(""), ["a;yes;a,no,a"], **how)


def test_marks_in_a_column_that_began_empty_tell_rows_apart(read, monkeypatch):
    began = Layout.first(small(x="empty")["schema"], may_grow=True)
    monkeypatch.setattr(Layout, "first", lambda schema, may_grow: replace(began, schema=schema))
    rows = [",yes", "NA,yes"] * 12
    assert assert_stable(read, headed("x,label"), rows, ["NA,yes"], **small(x="category"))


def test_samples_that_a_file_holds_out_stay_so_and_no_other_joins_them(read):
    rng = np.random.default_rng(2)
    rows = [(*vector(rng), "test") for _ in range(30)]
    held_out = [(np.ones(2), "rare", "test")]
    assert assert_stable(read, as_npz, rows, held_out)
    _, [task] = read(as_npz, [*held_out, *rows])
    assert [part.count("test") for part in task] == [0, 0, 1]


def test_logged_names_and_the_order_of_an_arrays_classes_do_not_count(read):
    def save(path, names):
        arrays = {"class_names": names, "logged_names": [f"{name}@x" for name in names]}
        np.savez(path.with_suffix(".npz"), x=np.eye(2), y=[0, 0], **arrays)

    _, [task] = read(save, ["no", "yes"])
    sizes = {part.logged_as: sum(map(part.count, SPLITS)) for part in task}
    assert list(sizes.items()) == [("yes", 0), ("no", 2), ("rare", 0)]


def test_arrays_are_refused_where_the_unit_is_a_person(read):
    schema = LABELS.model_copy(update={"person": "patient"})
    with pytest.raises(UserError, match="names a column of persons"):
        read(as_npz, [(np.ones(2), "no", "")], schema=schema)


@pytest.mark.parametrize("name", ["csv", "lines", "vectors", "folders"])
def test_a_period_of_one_held_out_row_has_every_label(read, name):
    save, ordinary, _, how = FORMATS[name]
    rng = np.random.default_rng(3)
    for _ in range(40):
        row = ordinary(rng)
        spec, tasks = read(save, [row], [row], **how)
        if not any(part.count("train") for part in tasks[0]):
            break
    else:
        pytest.fail("no single row was ever held out")
    assert samples_of(tasks).total() == 2
    assert [part.logged_as for part in tasks[1]] == ["yes@2026-02", "no@2026-02", "rare@2026-02"]
    assert period_of(tasks[0]) == "2026-01"
    assert content_of(tasks[0]) == (None, ())
    assert shifted_columns(spec, *tasks) == []


@pytest.mark.parametrize("name", ["persons", "lines", "vectors", "folders"])
def test_only_other_rows_make_a_period_look_changed(read, name):
    save, ordinary, _, how = FORMATS[name]
    rng = np.random.default_rng(4)
    rows = [ordinary(rng) for _ in range(12)]
    history = record_tasks(read(save, rows, rows[:3], **how)[1], [], digest_by_split)
    schema = how.get("schema", LABELS)
    how = how | {"schema": schema.model_copy(update={"labels": (*schema.labels, "new")})}
    saved_again = rows[::-1]
    if name == "persons":
        saved_again = [row.replace("007", "7").replace(",1200", ",01200") for row in saved_again]
    _, tasks = read(save, saved_again, rows[:4], **how)
    now = record_tasks(TasksInHistory(tasks, history), history, digest_by_split)
    assert [record.revision for record in now] == [0, 1]
    assert [record.logged_as["new"] for record in now] == ["new", "new@2026-02"]
