"""Each test is a kind of misleading statement that a report must not make."""

import pandas as pd
import pytest

from faircfl.report import load_study
from faircfl.report.links import ClientLink, parts_of
from faircfl.report.plots.frame import Frame
from faircfl.report.plots.over_rounds import round_means
from faircfl.report.run_view import run_view
from faircfl.report.study.variants import Variant, arrange
from faircfl.report.tables import client_tables, left_behind_table, setting_tables
from faircfl.report.tables.exports import table_numbers
from faircfl.report.verdict import judge


def answer(study, topic):
    return {each.topic: each for each in judge(study, study.settings[0]).answers}[topic]


def test_a_clients_gap_is_of_the_label_and_group_that_stand_beside_it(tmp_path, make_run):
    cells = {
        # The widest gap has f behind, but on few samples. On the other label it is m.
        "mixed": ["yes,1,10,f", "yes,6,10,m", "no,90,100,f", "no,80,100,m"],
        "small": ["yes,1,10,f", "yes,6,10,m", "no,9,10,f", "no,8,10,m"],
    }
    log = [f"1,{client},1,1,{cell}" for client in cells for cell in cells[client]]
    study = load_study(make_run(tmp_path / "run", log=log))
    table = client_tables(study, study.variants[0])[2]
    assert table.data[["client", "gap", "label", "behind", "small"]].to_numpy().tolist() == [
        ["mixed", pytest.approx(0.1), "no", "m", False],
        ["small", pytest.approx(0.5), "yes", "f", True],
    ]
    assert table.data["high"][0] < 0.25
    assert [[cell.text for cell in row.cells] for row in table.rows] == [
        ["10.0", "m, on no"],
        ["50.0", "f, on yes"],
    ]


def test_only_a_clear_loss_counts_as_suffering(tmp_path, make_run):
    counts = {  # correct when learnt, correct at the end, total
        ("tiny", "x"): (1, 0, 1),
        ("gained", "x"): (50, 90, 100),
        ("gained", "one"): (1, 0, 1),
        ("lost", "x"): (95, 55, 100),
        ("lost", "kept"): (90, 89, 100),
        ("few", "x"): (4, 0, 4),
    }
    log = [
        f"{number},{client},{number},1,{name},{each[number - 1]},{each[2]}"
        for number in (1, 2)
        for (client, name), each in counts.items()
    ]
    view = run_view(load_study(make_run(tmp_path / "run", log=log)).members[0])
    assert [(row["client"], row["class"]) for row in view["worstClasses"]] == [
        ("lost", "x"),
        ("few", "x"),
    ]
    assert {row["client"]: row["lost"] for row in view["worstClients"]} == pytest.approx(
        {"few": 1, "lost": 0.205}
    )


@pytest.mark.parametrize(
    ("right", "reason"),
    [
        ((55, 80, 90), "by +50.0 points, but 3 seeds cannot rule out chance (95% interval +5.2 to"),
        ((75, 75, 75), "by +50.0 points in each of 3 seeds, which leaves no noise to test"),
    ],
)
def test_a_large_gap_that_is_unproven_is_not_called_no_difference(
    tmp_path, make_run, right, reason
):
    for seed in range(3):
        for name, correct in (("random", 25), ("debt", right[seed])):
            log = [f"1,a,1,1,x,{correct},100", f"1,b,1,1,x,{correct},100"]
            make_run(
                tmp_path / f"{name}{seed}", seed=seed, changes={"strategy.name": name}, log=log
            )
    study = load_study(tmp_path)
    headline = judge(study, study.settings[0]).headline
    assert f"debt differs from random {reason}" in headline and "No difference" not in headline


def test_the_worst_of_dealt_clients_is_a_mean_over_seeds_as_the_accuracy_is(tmp_path, make_run):
    for seed, right in enumerate([(90, 80), (20, 90)]):
        log = [f"1,client-{at},1,1,x,{correct},100" for at, correct in enumerate(right)]
        make_run(tmp_path / f"run{seed}", seed=seed, log=log)
    study = load_study(tmp_path)
    worst = answer(study, "Served worst")
    assert answer(study, "Accuracy").lead.startswith("70.0%")
    assert "50.0% on average: 20.0 points under" in worst.lead
    assert worst.detail.endswith("client-0 of seed 1 (20.0%), client-1 of seed 0 (80.0%).")
    assert ClientLink("client-0", "run1") in parts_of(worst.detail)


def test_a_setting_is_named_after_the_users_file():
    def settings(*changes):
        base = {"data.name": "table", "scenario.kind": "class"}
        return [each.setting for each in arrange(Variant(base | change) for change in changes)]

    assert settings(
        {"data.path": "/a/crashes.csv", "data.task": "year"},
        {"data.path": "/a/wine.csv"},
        {"data.path": "/a/copy", "data.name": "emnist"},
    ) == ["crashes.csv, by year", "emnist, class-incremental", "wine.csv, class-incremental"]
    assert settings({"data.path": "/a/x.csv"}, {"data.path": "/b/x.csv"}) == [
        f"x.csv, class-incremental, data.path=/{folder}/x.csv" for folder in "ab"
    ]


def test_whoever_is_left_behind_is_named_wherever_rounds_are_called_fair(tmp_path, make_run):
    log = [
        f"{number},c{client},1,1,x,{0 if (client, number) == (7, 3) else 80 + number + client},100"
        for number in (1, 2, 3)
        for client in range(12)
    ]
    study = load_study(make_run(tmp_path / "run", log=log))
    [setting], link = study.settings, ClientLink("c7", "run")
    lead = answer(study, "Fair rounds").lead
    assert lead.startswith("2 of 2 by DAF.") and lead.endswith("Left behind: c7.")
    tables = setting_tables(study, setting)
    assert [key for key in tables if link in parts_of(tables[key].note)] == ["overview", "daf"]
    numbers = table_numbers(study, tables["overview"], setting).set_index("metric")
    assert numbers.loc["daf_informative", "left_behind"] == "c7"
    assert numbers.loc["clients_left_behind", "mean"] == 1
    assert numbers.loc["worst_tenth_over_time", "mean"] == pytest.approx(
        (0.815 + 0.825 + 0.415) / 3
    )
    assert "Left behind: c7." in Frame(study, setting).title(study.variants)
    assert [frame["behind"] for frame in run_view(study.members[0])["frames"][:3]] == [
        [],
        [],
        ["c7"],
    ]
    listed = left_behind_table(study, setting).data
    assert listed[["client", "rounds_daf", "rounds_dff"]].to_numpy().tolist() == [["c7", "3", ""]]


def test_the_lines_over_rounds_leave_out_rounds_that_are_fair_by_construction(tmp_path, make_run):
    for seed, last in enumerate([50, 10]):
        right = {1: (50, 60), 2: (52, 60), 3: (52, 60), 4: (last, 60)}
        log = [f"{n},{c},1,1,x,{k},100" for n in right for c, k in zip("ab", right[n], strict=True)]
        make_run(tmp_path / f"run{seed}", seed=seed, log=log)
    study = load_study(tmp_path)
    means = round_means(study, study.variants[0])
    pd.testing.assert_series_equal(
        means["daf"], pd.Series([None, 1, None, 0.5], means.index, name="daf")
    )
    assert means["worst_tenth_accuracy"].tolist() == pytest.approx([0.5, 0.52, 0.52, 0.3])
