"""A schema is drafted, read, checked and grown, and its columns become a model's inputs."""

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, strategies as st

from continual.data.readers.frames import from_frame
from continual.data.readers.table import Table
from continual.data.scaling import prepare_inputs
from continual.data.schema.file import read_schema, schema_text
from continual.data.schema.layout import Layout
from continual.data.schema.statement import ColumnSchema, Schema
from continual.data.tables.quantiles import draft_quantiles, draft_range
from continual.data.tables.raw import table_spec
from continual.data.types import Scaling
from faircfl.cli import main
from faircfl.core.errors import UserError


def clinic(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), "D")
    return pd.DataFrame(
        {
            "weight": rng.normal(75, 9, rows).round(3),
            "ward": rng.choice(["no", "010", "icu"], rows),
            "walks": rng.choice(["yes", "no", ""], rows),
            "came": days.strftime("%d/%m/%Y"),
            "lactate": "",
            "label": rng.choice(["no", "yes"], rows),
        }
    )


@pytest.fixture
def draft(tmp_path):
    def drafted(table, *options, name="schema.yaml"):
        table.to_csv(tmp_path / "t.csv", index=False)
        words = ["schema", str(tmp_path / "t.csv"), *options, "--output", str(tmp_path / name)]
        assert main(words) == 0
        return tmp_path / name

    return drafted


def test_a_draft_is_plain_yaml_and_reads_back(draft):
    file = draft(clinic(), "data.group=ward")
    tree = yaml.safe_load(file.read_text())
    assert (tree["labels"], tree["groups"], tree["dates"]) == (["no", "yes"], ["ward"], "day_first")
    assert tree["columns"]["ward"] == {"kind": "category", "categories": ["010", "icu", "no"]}
    assert tree["columns"]["walks"] == {"kind": "binary", "empty": True}
    assert tree["columns"]["lactate"] == {"kind": "empty"}
    assert tree["columns"]["came"]["quantiles"][0].year == 2023
    assert schema_text(read_schema(file)) == file.read_text()


def test_a_draft_names_no_rare_category_and_no_rows_own_number(draft, capsys):
    table = clinic()
    table.loc[:8, "ward"], table.loc[0, "weight"] = "leprosy", 312.345
    file = draft(table)
    quantiles = read_schema(file).columns["weight"].quantiles
    assert (
        "leprosy" not in file.read_text() and "Read it before you share" in capsys.readouterr().err
    )
    assert all(round(each, 1) == each for each in quantiles)
    assert 5 <= (table["weight"] > quantiles[-1]).sum() <= 15
    below = [(table["weight"] < each).mean() for each in quantiles]
    assert np.diff(below).max() < 0.08


def test_appending_keeps_all_that_the_schema_said(draft):
    first = draft(clinic())
    later = clinic(seed=1).assign(ward="acute", lactate=np.arange(400) / 7, label="dead", new=1.5)
    before, after = map(read_schema, (first, draft(later, f"data.schema={first}", name="b.yaml")))
    assert after.labels == ("no", "yes", "dead")
    assert after.columns["ward"].categories == ("010", "icu", "no", "acute")
    assert after.columns["weight"] == before.columns["weight"]
    assert len(after.columns["lactate"].quantiles) > 20 and "new" in after.columns
    layout = Layout.first(before, may_grow=True)
    assert layout.with_appended(after).inputs == layout.inputs
    with pytest.raises(UserError, match=r"only grow by appending.*a label is gone.*'ward'"):
        Layout.first(after, may_grow=True).with_appended(before)


def test_the_command_replaces_no_other_file(draft, tmp_path, capsys):
    file = draft(clinic())
    for output in (file, tmp_path / "t.csv"):
        before = output.read_bytes()
        assert main(["schema", str(tmp_path / "t.csv"), "--output", str(output)]) == 2
        assert output.read_bytes() == before and "exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- a", "must have the keys"),
        ("label: y\nlabels: [a]\ncolumns: {u: {kind: numbre}}", "columns: u: kind"),
        ("label: y\nlabels: [a]\ncolumns: {u: {kind: number, quantiles: [2, 1]}}", "must rise"),
        ("label: y\nlabels: [a]\ncolumns: {u: number, u: binary}", "there twice"),
        ("label: y\nlabels: [a]\ncolumns: {Y: number}", "names the column 'Y' twice"),
        ("label: y\nlabels: [a]\ncolumns: {u: {kind: category, categories: [A, a]}}", "differ"),
        ("label: y\ncolumns: {}", "must list its labels"),
        ("label: [", "Cannot read"),
    ],
)
def test_a_faulty_schema_is_refused_for_its_cause(text, cause, tmp_path):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_schema(tmp_path / "s.yaml")


def test_a_schema_that_is_written_by_hand_gives_the_roles(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "label: ill\nlabels: [no, yes]\nperiod: year\n"
        "columns:\n  age: {kind: number, range: [0, 120]}\n  smokes: binary\n"
    )
    (tmp_path / "t.csv").write_text("age,smokes,year,ill\n30,yes,1,no\n60,no,2,yes\n")
    source = Table(path=str(tmp_path / "t.csv"), schema=str(tmp_path / "s.yaml"))
    data = source.load(0)
    assert (data.classes, data.tasks) == (("no", "yes"), ("1", "2"))
    assert data.spec.table.schema.columns["age"].quantiles[:3] == (0, 5, 10)
    with pytest.raises(UserError, match=r"data\.label is 'age', but the schema has 'ill'"):
        Table(path=source.path, schema=source.schema, label="age").load(0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"label": "1"}, "column 'label' has the labels 1, and the schema has no, yes"),
        ({"ward": "W3"}, "column 'ward' is mostly W3"),
        ({"lactate": 2.5}, "column 'lactate' is filled"),
        ({"weight": lambda t: t["weight"] * 2.2}, "column 'weight' is outside its range"),
        (
            {"weight": "heavy", "came": "today"},
            "(?s)'today' is not a date.*'heavy' is not a number",
        ),
    ],
)
def test_a_table_that_does_not_fit_is_refused_by_column(draft, change, cause):
    schema = str(draft(clinic()))
    assert from_frame(clinic(seed=1), schema=schema).load(0)
    with pytest.raises(UserError, match=cause):
        from_frame(clinic(seed=1).assign(**change), schema=schema).load(0)


def inputs_of(column, *values, may_grow=False):
    layout = Layout.first(Schema(label="y", columns={"v": ColumnSchema(**column)}), may_grow)
    return prepare_inputs(table_spec(layout), np.float32(values)[:, None], Scaling())


def test_inputs_worked_on_paper():
    number = {"kind": "number", "quantiles": (0, 10, 1000), "empty": True}
    ranks = inputs_of(number, -5, 5, 10, 505, 1e30, np.nan)
    assert ranks[:, 0] / 12**0.5 == pytest.approx([-0.5, -0.25, 0, 0.25, 0.5, 0], abs=1e-6)
    assert ranks[:, 1].tolist() == [0, 0, 0, 0, 0, 1]  # a value in the middle is not an empty one
    # 375 beyond the last quantile is two doublings, of which sixteen add a half.
    assert inputs_of(number, 1375, may_grow=True)[0, 0] / 12**0.5 == pytest.approx(0.5625)
    category = {"kind": "category", "categories": ("a", "b")}
    assert inputs_of(category, 1, np.inf, np.nan).tolist() == [[0, 1], [0, 0], [0, 0]]
    binary = {"kind": "binary", "empty": True}
    assert inputs_of(binary, 0, 1, np.nan).tolist() == [[0, 0], [1, 0], [0.5, 1]]


def test_a_date_gives_its_season_weekday_and_hour():
    noon_on_2_july_2023 = 19540.5
    found = inputs_of({"kind": "date", "hours": True}, *(noon_on_2_july_2023 + np.arange(8)))
    season, weekdays, hour = found[:, 0], found[:, 1:8].argmax(1), found[:, 8]
    assert season[0] == pytest.approx(0, abs=0.02) and (np.diff(season) > 0).all()
    assert (len(set(weekdays)), weekdays[7], hour.tolist()) == (7, weekdays[0], [0] * 8)


def months(count):
    """In each month after the first, one more thing happens that the earlier ones did not show."""
    tables = [
        clinic(200, month).assign(month=month, oxygen=21, came=None) for month in range(count)
    ]
    for month, table in enumerate(tables):
        table.loc[:2, "ward"] = "rare at first"
        table.loc[3, "oxygen"] = 30
        if month >= 1:
            table["lactate"], table["came"] = np.arange(200) / 9, table["ward"].str[::-1]
        if month >= 2:
            table["oxygen"] = 21 + np.arange(200) % 50
        if month >= 3:
            table.loc[::3, "weight"] = np.nan
    return pd.concat(tables)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_no_period_is_read_with_a_look_at_later_ones(count):
    early, late = (from_frame(months(each), task="month").load(0) for each in (count, 4))
    assert early.spec == late.spec and early.spec.table.schema != late.spec.table.schema
    for split in ("train", "test"):
        first, rows = getattr(early, split), getattr(late, split)
        np.testing.assert_array_equal(
            prepare_inputs(late.spec, rows.x[rows.task < count], Scaling()),
            prepare_inputs(early.spec, first.x, Scaling()),
        )


@pytest.mark.parametrize(
    ("numbers", "is_id"),
    [
        (np.cumsum(np.arange(1, 300) % 5 + 1), True),
        (np.cumsum(np.arange(1, 300) * 97)[::-1], True),
        (np.r_[1, 1:299] * 31, True),
        (np.random.default_rng(0).permutation(900)[:299] + 5000, True),
        (np.random.default_rng(0).permutation(900_000)[:299], False),
        (np.sort(np.random.default_rng(0).integers(18, 90, 299)), False),
    ],
    ids=[
        "rising with gaps",
        "falling",
        "one twice",
        "dense and shuffled",
        "incomes",
        "sorted ages",
    ],
)
def test_row_numbers_are_never_learnt_from(numbers, is_id):
    data = from_frame(clinic(299).assign(n=numbers)).load(0)
    assert ("n" in data.spec.columns) != is_id


@pytest.mark.parametrize(
    ("labels", "is_measurement"),
    [
        (np.arange(400) % 40 / 10, True),
        (np.arange(400) % 50 + 30, True),
        (np.arange(400) % 50, False),
        (np.arange(400) % 10 / 2, False),
        (np.arange(400) % 25 * 37 + 100, False),
    ],
    ids=["tenths", "ages", "numbered classes", "stars", "codes"],
)
def test_a_measurement_is_no_label(labels, is_measurement):
    table = clinic().assign(label=labels)
    if is_measurement:
        with pytest.raises(
            UserError, match=r"looks like a measurement.*data.categorical=\[label\]"
        ):
            from_frame(table).load(0)
    options = {"categorical": ["label"]} if is_measurement else {}
    assert len(from_frame(table, **options).load(0).classes) == len(set(labels))


def test_several_columns_of_groups_are_crossed():
    data = from_frame(clinic(), group=["walks", "ward"]).load(0)
    expected = {f"{walks} & {ward}" for walks in ("yes", "no") for ward in ("no", "010", "icu")}
    assert set(data.train.group) == {"", *expected}


@given(
    st.lists(st.floats(width=32, allow_infinity=False) | st.sampled_from([0, 0.5, 5]), max_size=60),
    st.sampled_from([1, 5, 10]),
)
def test_any_numbers_give_quantiles_that_a_schema_accepts(numbers, min_rows):
    values = np.float32(numbers)
    ColumnSchema(
        kind="number", quantiles=draft_quantiles(values, min_rows), range=draft_range(values)
    )


def test_a_column_that_is_mostly_0_keeps_quantiles_for_the_rest():
    values = np.float32([*[0] * 820, *[5] * 50, *np.linspace(10, 900, 130)])
    quantiles = np.array(draft_quantiles(values, 5))
    assert quantiles[:2].tolist() == [0, 5] and (quantiles > 100).sum() > 15


def test_a_date_that_stands_for_never_can_be_written(draft):
    table = clinic().assign(came=["2024-01-15", "9999-12-31", "2023-05-20", "2022-02-02"] * 100)
    assert "9999-12-31" in draft(table).read_text()


def test_a_constant_that_changes_between_files_is_a_number_that_varies(draft):
    first = draft(clinic().assign(version=1))
    with pytest.raises(UserError, match="column 'version' varies"):
        from_frame(clinic().assign(version=2), schema=str(first)).load(0)
    grown = draft(clinic().assign(version=2), f"data.schema={first}", name="grown.yaml")
    assert read_schema(grown).columns["version"].quantiles == (1, 2)
