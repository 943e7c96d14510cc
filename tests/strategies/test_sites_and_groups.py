"""Real runs on a table of sites, years and groups, against figures worked from its rows."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn.metrics import equalized_odds_difference
from network import run_on, tampered
from sklearn.metrics import balanced_accuracy_score, precision_score, recall_score, roc_auc_score
from support import SMALL, config_of, outcome, records, run

import faircfl
from client_app.protocol.requests import EvaluateRequest
from continual.data.scaling import prepare_inputs
from continual.data.scenario.parts import groups_of
from faircfl.cli import main
from faircfl.config import plugins
from faircfl.core.errors import UserError
from faircfl.report import load_study
from faircfl.report.verdict import judge
from fairness import audit

RIDGE = ["method=ridge", "method.features=32", "method.penalty=0.3", "strategy=everyone"]


@pytest.fixture(scope="module")
def people():
    """At the site `odd`, the measurement means the opposite."""
    rng, size = np.random.default_rng(0), 4000
    table = pd.DataFrame(
        {
            "site": rng.choice(["big", "=1+1", "odd"], size, p=[0.5, 0.35, 0.15]),
            "year": rng.choice([2001, 2002], size),
            "sex": rng.choice(["f", "m"], size),
            "dose": rng.normal(size=size).round(4),
        }
    )
    signal = table["dose"] * np.where(table["site"] == "odd", -1, 1)
    noise = rng.normal(size=size) * np.where(table["sex"] == "f", 1.2, 0.2)
    return table.assign(ill=np.where(signal + noise > 0.4, "yes", "no"))


def options(table, folder, *more):
    table.to_csv(folder / "people.csv", index=False)
    columns = ["data.label=ill", "data.client=site", "data.task=year", "data.group=sex"]
    every_round = "scenario.learn_every_task=false"  # so that ridge plays all four
    return [
        *SMALL,
        every_round,
        "data=table",
        f"data.path={folder / 'people.csv'}",
        *columns,
        *more,
    ]


@pytest.fixture(scope="module")
def base(people, tmp_path_factory):
    return options(people, tmp_path_factory.mktemp("people"))


@pytest.fixture(scope="module")
def runs(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return {
        "joined": run(folder / "joined", *RIDGE, base=base),
        "alone": run(folder / "alone", *RIDGE, "control=alone", base=base),
        "majority": run(folder / "majority", "control=majority", base=base),
    }


def answered(done, client=None):
    """Every test row with the final model's answer and margin, which a run never reports."""
    config, model = done.config, faircfl.load_model(done.folder, client)
    streams, found = plugins.build("data", config.data).streams(config.scenario, config.seed), []
    yes = model.agreement.labels.index("yes")
    for site in [client] if client else streams.clients:
        for number, task in enumerate(streams.tasks(site)):
            for part in task:
                x = torch.from_numpy(
                    prepare_inputs(streams.spec, part.raw("test"), model.agreement.scaling)
                )
                scores = model.predictor(model.method.encode(model.setup, x), 0).numpy()
                rows = {
                    "sex": groups_of(part, "test"),
                    "margin": scores[:, yes] - scores[:, 1 - yes],
                }
                rows["answer"] = np.array(model.predict(part.raw("test"))) == "yes"
                found.append(
                    pd.DataFrame(rows).assign(site=site, task=number, truth=part.label == "yes")
                )
    return pd.concat(found, ignore_index=True)


def test_a_runs_gap_and_auroc_are_those_of_its_rows(runs, people):
    rows, figures = answered(runs["joined"]), runs["joined"].figures
    assert len(rows) == pytest.approx(len(people) / 5, rel=0.1)
    gap = equalized_odds_difference(rows["truth"], rows["answer"], sensitive_features=rows["sex"])
    assert figures["equalised_odds_gap"] == pytest.approx(gap, abs=1e-12)
    assert figures["auroc"] == pytest.approx(
        roc_auc_score(rows["truth"], rows["margin"]), abs=0.005
    )
    assert figures["sensitivity"] == pytest.approx(recall_score(rows["truth"], rows["answer"]))
    assert figures["precision"] == pytest.approx(precision_score(rows["truth"], rows["answer"]))
    balanced = balanced_accuracy_score(rows["truth"], rows["answer"])
    assert figures["pooled_balanced_accuracy"] == pytest.approx(balanced)
    # The file gives women the noisier label, so this shows that rows kept their own group.
    right = (rows["truth"] == rows["answer"]).groupby(rows["sex"]).mean()
    assert right["f"] < right["m"] - 0.08


@pytest.mark.parametrize(
    "repeating",
    [
        "data.client=null scenario.clients=10",
        "data.client=null data.task=null scenario.kind=domain",
        "data.task=null scenario.kind=domain",
    ],
)
def test_people_who_are_tested_several_times_count_once_as_evidence(repeating, people, tmp_path):
    done = run(tmp_path / "run", *RIDGE, *repeating.split(), base=options(people[:400], tmp_path))
    test = plugins.build("data", done.config.data).load(0).test
    study = load_study(done.folder)
    result, found = study.members[0].audit, study.group_gaps(study.variants[0])
    assert result.final_log["total"].sum() >= 2 * len(test.y)
    assert result.groups["total"].tolist() == pd.crosstab(test.y, test.group).stack().tolist()
    assert result.gap.small and found.gap == result.gap
    assert result.round_gaps.loc[4, "high"] == found.by_round.loc[4, "high"] == result.gap.high
    assert result.gap.gap == pytest.approx(audit(result.log).gap.gap)
    assert result.gap.high > audit(result.log).gap.high


def test_a_run_tells_a_label_with_an_at_from_a_return(people, tmp_path):
    table = people[:600].replace({"ill": {"no": "yes@home"}})
    base = options(table, tmp_path, "data.group=null")
    figures = run(tmp_path / "run", "control=majority", base=base).figures
    assert figures["pooled_balanced_accuracy"] == 0.5 < figures["final_pooled_accuracy"]


def test_a_client_may_be_named_na_or_have_no_test_samples(people, tmp_path, capsys):
    table = people[:300].replace({"site": {"odd": "NA"}})
    table.loc[0, "site"] = "one row"
    assert main(["run", *options(table, tmp_path), *RIDGE, f"output={tmp_path / 'run'}"]) == 0
    assert "Never evaluated, and so in no figure: one row." in capsys.readouterr().out


def test_the_other_label_can_be_the_positive_one(runs, capsys):
    rows, folder = answered(runs["joined"]), str(runs["joined"].folder)
    assert main(["audit", folder, "--json", "--positive=no"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["sensitivity"] == pytest.approx(recall_score(~rows["truth"], ~rows["answer"]))
    assert [gap["round"] for gap in printed["groups"]["by_round"]] == [1, 2, 3, 4]
    assert main(["report", folder, "--positive=maybe"]) == 2
    assert "the labels are 'no' and 'yes'" in capsys.readouterr().err


def test_measuring_the_gap_does_not_change_the_model(runs, base, tmp_path):
    plain = run(tmp_path / "plain", *RIDGE, "data.group=null", base=base)
    assert outcome(plain.folder)[1] == outcome(runs["joined"].folder)[1]
    assert plain.summary == runs["joined"].summary
    blind = run(tmp_path / "blind", *RIDGE, "data.ignore=[sex]", base=base)
    assert faircfl.load_model(blind.folder).agreement.spec.columns == ("dose",)
    assert blind.figures["equalised_odds_gap"] > 0


def test_the_majority_control_scores_the_commonest_class(runs):
    rows, figures = answered(runs["majority"]), runs["majority"].figures
    share = 1 - rows.groupby(["site", "task"])["truth"].mean().mean()
    assert [figures["average_accuracy"], figures["constant_accuracy"]] == pytest.approx([share] * 2)
    assert (figures["sensitivity"], figures["precision"], figures["auroc"]) == (0, None, 0.5)


def test_the_verdict_says_who_is_served_worst_and_who_loses_by_joining(runs):
    def accuracy(rows):
        return (rows["truth"] == rows["answer"]).groupby(rows["task"]).mean().mean()

    joined = accuracy(answered(runs["joined"]).query("site == 'odd'"))
    gain = joined - accuracy(answered(runs["alone"], "odd"))
    study = load_study(runs["joined"].folder.parent)
    row = study.client_table(study.subject(study.settings[0])).loc["odd"]
    assert row["gain_low"] < row["gain"] == pytest.approx(gain)
    assert gain < row["gain_high"] < 0
    said = {a.topic: f"{a.lead} {a.detail}" for a in judge(study, study.settings[0]).answers}
    assert said["Served worst"].startswith(f"odd, at {joined:.1%}")
    assert "more than noise" in said["Served worst"]
    assert (
        f"Gain beyond noise: none. Lose beyond noise: odd (−{-100 * gain:.1f})."
        in said["Gain by joining"]
    )
    assert said["Gap by sex"].startswith("'f' is")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda t: t.drop(columns="sex"), r"no column 'sex' \(data.group\)"),
        (lambda t: t.assign(sex=t.index % 101), "101 values, and the limit is 100"),
        (lambda t: t.assign(sex=t["sex"].mask(t.index == 7, "F")), "line 9.*'F' looks like 'f'"),
        (lambda t: t.assign(sex=t["sex"].mask(t.index == 7, "\x1b[2J")), "line 9.*printable"),
        (lambda t: t.assign(ill=t["ill"] + "@home"), "holds an @"),
    ],
)
def test_a_bad_group_column_is_refused_before_any_work(change, said, people, tmp_path):
    with pytest.raises(UserError, match=said):
        run(tmp_path / "run", *RIDGE, base=options(change(people[:300]), tmp_path))
    assert not (tmp_path / "run").exists()


def test_what_was_left_out_is_in_the_verdict(people, tmp_path):
    table = people[:600].assign(sex=people["sex"].mask(people.index % 9 == 0))
    table.loc[3, "ill"] = None
    run(tmp_path / "run", *RIDGE, "scenario.tasks=1", base=options(table, tmp_path))
    study = load_study(tmp_path / "run")
    said = " ".join(judge(study, study.settings[0]).cautions)
    partition = pd.read_csv(tmp_path / "run" / "partition.csv")
    missed = partition.query("task == 2")["train"].sum()
    assert f"Never trained on: 3 of the clients' 6 tasks, which hold {missed} of" in said
    assert "Skipped 1 rows with no label" in said and "test samples have no group" in said


def test_groups_that_do_not_add_up_are_rejected(base, tmp_path):
    def change(request, header, content):
        if request.round == 2:
            header["answers"]["odd"]["groups"]["yes"]["invented"] = [0, 1]

    grid = tampered(EvaluateRequest, change)
    run_on(grid, tmp_path, *RIDGE, base=base)
    [failure] = [failure for record in records(tmp_path) for failure in record["failures"]]
    assert "groups do not make up its counts" in failure["cause"]


MINE = """
from fairness import final_metric, round_metric

@round_metric("Weakest <site>", unit="%")
def weakest(score):
    return score.accuracy.min()

@final_metric("Turns")
def turns(audit):
    return audit.clients["selections"].sum()

@final_metric("Broken")
def broken(audit):
    return audit.no_such_table

def bare(audit):
    return 1
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "my_scores.py").write_text(MINE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_scores", None)


@pytest.mark.usefixtures("mine")
def test_a_users_metrics_steer_and_are_reported_without_their_code(base, tmp_path):
    own = [*RIDGE, "metrics=[my_scores.weakest,my_scores.turns]", "scenario.clients_per_round=1"]
    watching = ["strategy=dynamic", "strategy.watch=weakest", "strategy.limit=0.99"]
    done = run(tmp_path / "runs" / "dynamic", *own, *watching, base=base)
    run(tmp_path / "runs" / "everyone", *own, base=base)
    assert "moved on, since weakest was" in records(done.folder)[1]["picks"][0]["reason"]
    (tmp_path / "my_scores.py").unlink()
    del sys.modules["my_scores"]
    study = load_study(tmp_path / "runs")
    assert study.rounds["weakest"].tolist() == study.rounds["worst_accuracy"].tolist()
    assert study.runs["turns"].tolist() == [4, 12]
    assert study.comparisons.query("metric == 'turns'")["difference"].tolist() == [8]


@pytest.mark.usefixtures("mine")
def test_a_final_metric_that_fails_does_not_cost_the_run(base, tmp_path, capsys):
    folder = tmp_path / "run"
    metrics = "metrics=[my_scores.broken,my_scores.turns]"
    assert main(["run", *base, *RIDGE, metrics, f"output={folder}"]) == 2
    said = capsys.readouterr().err
    assert "broken failed: AttributeError" in said and "resume" not in said
    figures = faircfl.resume(folder, quiet=True).figures
    assert (figures["broken"], figures["turns"]) == (None, 12)


@pytest.mark.usefixtures("mine")
@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("metrics=[my_scores.bare]", "put @round_metric or @final_metric above it"),
        ("metrics=[nowhere.thing]", "cannot be imported"),
        ("metrics=[my_scores.weakest] strategy.watch=weakst", "Did you mean weakest?"),
        ("strategy.watch=equalised_odds_gap", "needs data.group"),
    ],
)
def test_a_metric_that_cannot_work_is_refused_before_any_work(overrides, said, tmp_path, capsys):
    assert main(["run", *overrides.split(), f"output={tmp_path / 'run'}"]) == 2
    assert said in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_the_recommended_method_gives_named_sites_their_own_models(base, people, tmp_path):
    quick = ["experiment=recommended", "method.features=32"]
    done = run(tmp_path / "run", *quick, "method.equalise=1", base=base)
    assert not any(record["failures"] for record in records(done.folder))
    assert done.summary.client_accuracy["odd"] > 0.75
    high_dose = pd.DataFrame({"dose": [1.5], "sex": "m"})
    answers = {
        c: faircfl.load_model(done.folder, c).predict(high_dose) for c in (None, "odd", "big")
    }
    assert answers == {None: ["yes"], "odd": ["no"], "big": ["yes"]}
    with pytest.raises(UserError, match="name one of"):
        faircfl.load_model(done.folder, "typo")
    run(tmp_path / "alone", *quick, "method.equalise=1", "control=alone", base=base)
    assert abs(load_study(tmp_path).run("run").metrics["gain"]) < 0.05


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("data=table data.path=a.csv data.client=site", True),
        ("data=sites", True),
        ("data=table data.path=a.csv", False),
        ("data=digits", False),
        ("data=sites control=alone", False),
    ],
)
def test_personal_heads_are_on_where_the_data_names_the_clients(overrides, expected):
    assert (
        config_of(["experiment=recommended", *overrides.split()]).method["personalise"] is expected
    )
