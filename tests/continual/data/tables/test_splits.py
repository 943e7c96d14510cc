"""Each row's split follows from a keyed hash, and a person's rows stay together."""

import numpy as np
import pandas as pd
import pytest

from continual.data.readers.frames import from_frame
from continual.data.readers.table import Table
from continual.data.scenario.parts import SPLITS
from continual.data.sites.source import Sites
from continual.data.tables.rules import TableRules, reading_tables
from faircfl.config.schema import Scenario


def measured(rows, seed=0):
    """`tag` tells the rows apart."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"tag": rng.permutation(rows) + 0.5, "u": rng.normal(size=rows).round(2)})
    return table.assign(ward=rng.choice(list("abc"), rows), label=rng.choice(["no", "yes"], rows))


def splits(data, column="tag"):
    place = data.spec.columns.index(column)
    return {split: sorted(getattr(data, split).x[:, place].tolist()) for split in SPLITS}


def loaded(table, seed=0, **options):
    return from_frame(table, **options).load(seed)


def test_the_shares_are_70_10_and_20_and_follow_the_seed():
    table = measured(20_000)
    sizes = [len(rows) / len(table) for rows in splits(loaded(table)).values()]
    assert sizes == pytest.approx([0.7, 0.1, 0.2], abs=0.01)
    both = set(splits(loaded(table))["test"]) & set(splits(loaded(table, 1))["test"])
    assert len(both) / len(table) == pytest.approx(0.04, abs=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_removing_a_row_moves_no_other(seed):
    table = measured(400, seed)
    gone = table["tag"][7 * seed]
    before = {
        split: [t for t in tags if t != gone] for split, tags in splits(loaded(table)).items()
    }
    assert splits(loaded(table[table["tag"] != gone])) == before


def test_the_split_does_not_depend_on_how_the_file_is_written(tmp_path):
    table = measured(300)
    other = table[::-1][["label", "ward", "u", "tag"]].assign(ward=table["ward"].str.upper())
    other.to_csv(tmp_path / "t.csv", sep=";", decimal=",")  # with row numbers
    assert splits(Table(path=str(tmp_path / "t.csv")).load(0)) == splits(loaded(table))


def test_identical_rows_are_spread_over_the_splits():
    table = pd.DataFrame({"tag": [0, 1] * 2000, "label": ["no", "yes"] * 2000})
    counts = [rows.count(1) / 2000 for rows in splits(loaded(table)).values()]
    assert counts == pytest.approx([0.7, 0.1, 0.2], abs=0.03)


def test_a_secret_key_decides_in_place_of_the_seed():
    def keyed(key, seed):
        with reading_tables(TableRules(), lambda: key):
            return splits(loaded(measured(300), seed))

    assert keyed(b"one", 0) == keyed(b"one", 1) != keyed(b"two", 0)


@pytest.mark.parametrize("seed", range(20))
def test_a_small_table_has_each_class_in_training_and_in_test(seed):
    data = loaded(measured(9).assign(label=[*"aaabbccc", "d"]), seed)
    assert (set(data.train.y), set(data.test.y)) == ({0, 1, 2, 3}, {0, 1, 2})


def visits(heading, name=str, people=60):
    """Each person has a label and a level, and six rows in three years. `who` is their number."""
    rng, who = np.random.default_rng(0), np.repeat(np.arange(people), 6)
    table = pd.DataFrame({heading: [name(each) for each in who], "who": who + 0.5})
    for column in "uv":
        table[column] = (rng.normal(size=people)[who] + rng.normal(0, 0.05, len(who))).round(3)
    return table.assign(year=[1, 2, 3] * (2 * people), label=rng.choice(list("xy"), people)[who])


def people_in_two_splits(data):
    train, validation, test = map(set, splits(data, "who").values())
    return train & validation | train & test | validation & test


@pytest.mark.parametrize(
    ("heading", "name"),
    [
        ("patient_id", int),
        ("MRN", "{:06}".format),
        ("id", int),
        ("customerID", "c{}".format),
        ("Subject", int),
        ("animal_id", int),
        ("chart", "P{}x".format),  # only the rows' likeness tells
    ],
)
@pytest.mark.parametrize("task", [None, "year"])
def test_a_repeated_id_keeps_its_rows_together_and_is_no_feature(heading, name, task):
    data = loaded(visits(heading, name), task=task)
    assert data.spec.table.schema.person == heading and heading.lower() not in data.spec.columns
    assert not people_in_two_splits(data)


def test_an_id_that_repeats_only_in_later_periods_is_the_person():
    table = visits("patient_id").drop_duplicates(["patient_id", "year"])
    assert not people_in_two_splits(loaded(table, task="year"))


def test_the_user_names_the_person_or_says_that_an_id_is_a_category():
    assert not people_in_two_splits(loaded(visits("flat", people=12), person="flat"))
    assert people_in_two_splits(loaded(visits("shop_id"), categorical=["shop_id"]))


def test_neither_the_client_nor_a_few_shops_are_taken_for_the_person():
    assert loaded(visits("user_id"), client="user_id").spec.table.schema.person is None
    few = loaded(visits("shop_id", people=8)).spec.table.schema
    assert (few.person, few.columns["shop_id"].kind) == (None, "category")


def test_a_later_period_moves_no_row_of_an_earlier_one():
    table = visits("patient_id", people=12)
    table.loc[(table["year"] == 3), "label"] = [*"pqrstuvwabcd" * 2]  # each must now be trained on
    first = table[table["year"] < 3]
    for seed in range(5):
        early, late = (loaded(each, seed, task="year") for each in (first, table))
        for split in SPLITS:
            rows = getattr(late, split)
            assert np.array_equal(rows.source[rows.task < 2], getattr(early, split).source)


@pytest.mark.parametrize("task", [None, "year"])
@pytest.mark.parametrize(("other", "values"), [("user_id", 12), ("doctor_id", 30)])
def test_the_patient_is_the_person_beside_the_staffs_ids(other, values, task):
    table = visits("patient_id").drop_duplicates(["patient_id", "year"])
    data = loaded(table.assign(**{other: np.arange(len(table)) % values}), task=task)
    assert data.spec.table.schema.person == "patient_id" and not people_in_two_splits(data)


def test_a_tiny_first_period_settles_neither_the_person_nor_a_category():
    table = visits("animal_id").assign(ward_id=np.arange(360) % 8)
    table.loc[[0, 7, 14], "year"] = 0
    schema = loaded(table, task="year").spec.table.schema
    assert (schema.person, schema.columns["ward_id"].kind) == ("animal_id", "category")


def test_a_guessed_person_gets_a_warning_that_says_how_to_learn_from_it():
    [note] = (note for note in loaded(visits("shop_id")).notes if note.text.startswith("Person"))
    assert note.is_warning and "data.categorical=[shop_id]" in note.text


@pytest.mark.parametrize("seed", range(12))
def test_one_clients_rows_move_none_of_anothers(seed):
    table = measured(400, seed).assign(site=list("abcd") * 100)
    table["label"] = np.where(np.arange(400) % 67 == 0, "yes", "no")
    few, whole = (splits(loaded(t, client="site")) for t in (table[table["site"] != "d"], table))
    assert all(set(few[split]) <= set(whole[split]) for split in SPLITS)


def test_a_person_is_in_one_split_across_a_sites_small_files(tmp_path):
    for (site, year), rows in visits("patient_id", int).groupby([np.arange(360) // 60, "year"]):
        (tmp_path / str(site)).mkdir(exist_ok=True)
        rare = rows.assign(label=np.where(rows["patient_id"] % 4 == year, "yes", "no"))
        rare.to_csv(tmp_path / str(site) / f"{year}.csv", index=False)
    streams = Sites(path=str(tmp_path), numeric=("who",)).streams(Scenario(), 0)
    parts = [part for site in streams.clients for task in streams.tasks(site) for part in task]
    who = streams.spec.columns.index("who")
    train, test = ({x for part in parts for x in part.raw(s)[:, who]} for s in ("train", "test"))
    assert test and not train & test
