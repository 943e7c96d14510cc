"""A gap between groups says which labels it could not compare, wherever it is shown."""

import html
import json
from itertools import product

import numpy as np
import pandas as pd
import pytest

import faircfl
from faircfl.cli import main
from faircfl.report import load_study
from faircfl.report.tables import setting_tables
from fairness import GROUP_LOG_HEADER, audit
from fairness.design import Design
from fairness.wording import NO_GAP, gap_headline, uncompared_names

NAMED = "the label 'ill' for the group 'young' could not be compared"


def audit_of(*cells):
    """Each of `cells` is a client, a class and a group, with 40 samples that were all right."""
    rows = [(1, client, 1, 1, name, 40, 40, group) for client, name, group in cells]
    return audit(pd.DataFrame(rows, columns=GROUP_LOG_HEADER.strip().split(",")))


@pytest.mark.parametrize("seed", range(3))
def test_the_uncompared_are_the_zeros_of_a_cross_table(seed):
    cells = pd.DataFrame(product("ab", "wxyz", "fgh"), columns=["client", "label", "group"])
    cells = cells.sample(frac=0.55, random_state=seed)
    result = audit_of(*cells.to_numpy())

    def zeros(rows):
        table = pd.crosstab(rows["label"], rows["group"])
        is_zero = table.reindex(cells["label"].unique(), fill_value=0) == 0
        return {label: list(row.index[row]) for label, row in is_zero.iterrows() if row.any()}

    assert result.gap.uncompared == result.round_gaps.loc[1, "uncompared"] == zeros(cells)
    for client, rows in cells.groupby("client"):
        assert result.client_gaps.loc[client, "uncompared"] == zeros(rows) != {}


def test_a_complete_gap_is_worded_as_one_although_each_period_lacks_a_group():
    result = audit_of(("a", "x", "f"), ("a", "x@1998", "m"))
    assert result.gap.uncompared == {} and "incomplete" not in " ".join(result.warnings())
    assert gap_headline(result.gap).startswith("No group that is large enough")


def test_a_label_that_no_known_group_was_tested_on_is_named():
    compared = [("a", "no", "f"), ("a", "no", "m")]
    hidden = audit_of(*compared, ("a", "yes", ""))
    untested = audit_of(*compared).with_design(Design(labels=("no", "yes")))
    assert hidden.gap.uncompared == untested.gap.uncompared == {"yes": ["f", "m"]}
    unnamed = Design(choice="unnamed", labels=("position-0",))
    assert audit_of(*compared).with_design(unnamed).gap.uncompared == {}


def test_many_labels_and_groups_are_counted():
    names = uncompared_names({label: list("abcde") for label in "vwxyz"})
    assert names.startswith("the label 'v' for the groups 'a', 'b', 'c' and 2 more, the label 'w'")
    assert names.endswith("and 2 more of the labels")


@pytest.fixture(scope="module")
def people():
    """Nobody young is ill, and the dose gives the label away."""
    rng, size = np.random.default_rng(0), 1200
    age = rng.choice(["young", "old"], size)
    is_ill = (age == "old") & (rng.random(size) < 0.5)
    columns = {
        "site": rng.choice(["north", "south"], size),
        "age": age,
        "dose": (8 * is_ill + rng.normal(size=size)).round(3),
    }
    return pd.DataFrame(columns).assign(state=np.where(is_ill, "ill", "well"))


@pytest.fixture(scope="module")
def folder(people, tmp_path_factory):
    root = tmp_path_factory.mktemp("people")
    people.to_csv(root / "people.csv", index=False)
    data = ["data=table", f"data.path={root / 'people.csv'}", "data.label=state"]
    columns = ["data.client=site", "data.group=age"]
    quick = ["method=ridge", "method.features=32", "scenario.tasks=1", "scenario.rounds_per_task=2"]
    return faircfl.run([*data, *columns, *quick, f"output={root / 'run'}"], quiet=True).folder


def printed(capsys, *words):
    capsys.readouterr()
    assert main(list(map(str, words))) == 0
    return " ".join(capsys.readouterr().out.split())


def test_the_closing_table_and_the_audit_name_it(folder, capsys):
    text = printed(capsys, "audit", folder)
    assert "Gap between groups (points) 0.0 incomplete" in text and text.count(NAMED) == 1
    found = json.loads(printed(capsys, "audit", folder, "--json"))
    assert found["equalised_odds_gap"] == 0 and NAMED in " ".join(found["warnings"])
    assert found["groups"]["uncompared"] == {"ill": ["young"]}


def test_evaluate_names_it(folder, people, tmp_path, capsys):
    def evaluate(rows, *flags):
        rows.to_csv(tmp_path / "new.csv", index=False)
        return printed(capsys, "evaluate", folder, tmp_path / "new.csv", *flags)

    assert NAMED in evaluate(people)
    nobody_ill = json.loads(evaluate(people.query("state == 'well'"), "--json"))
    assert nobody_ill["gap"]["uncompared"] == {"ill": ["old", "young"]}
    assert NO_GAP in evaluate(people.query("age == 'old'"))
    assert NO_GAP in evaluate(people.assign(age=""))
    one_missed = people.assign(state=people["state"].mask(people.index == 0, "ill"))
    one_missed.loc[0, ["age", "dose"]] = ["young", 0.0]
    text = evaluate(one_missed)
    assert "is 100.0 points" in text and "under 30 test samples: 'young' on 'ill'" in text


def test_the_report_names_it_beside_every_gap(folder):
    page = html.unescape(faircfl.write_report([folder]).read_text("utf-8"))
    assert f"The gap between groups is incomplete: {NAMED}" in page
    assert f"In some or all rounds, {NAMED}" in page
    assert "Not compared, for lack of test samples" in page
    study = load_study(folder)
    overview = setting_tables(study, study.settings[0])["overview"]
    assert NAMED in overview.note and "(incomplete)" in [c.remark for c in overview.rows[0].cells]
    for table in (study.rounds, study.clients):
        assert set(table["gap_uncompared"]) == {"the label 'ill' for the group 'young'"}
