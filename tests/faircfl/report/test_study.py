import json
import re
from pathlib import Path

import pytest
from scipy import stats

from faircfl.cli import main
from faircfl.core.errors import UserError
from faircfl.report import load_study
from faircfl.report.tables import setting_tables
from faircfl.report.verdict import judge
from fairness import Metric
from fairness.figures import BUILT_IN
from fairness.statistics import holm


@pytest.fixture(scope="module")
def study(tmp_path_factory, make_run):
    folder = tmp_path_factory.mktemp("sweep")
    calm = {"strategy.name": "calm"}
    for seed in range(4):
        make_run(folder / f"random-{seed}", seed=seed, noise=0.4, skill=0.6, rounds_per_task=12)
        state = "failed" if seed == 1 else "finished"
        make_run(folder / f"calm-{seed}", seed=seed, changes=calm, noise=0.001, state=state)
    make_run(folder / "frozen", changes={"control": "frozen"}, noise=0, skill=0.2, total=20)
    make_run(folder / "twice", changes={"engine.name": "ray"})
    make_run(folder / ".hidden", seed=9)
    return load_study(folder, folder / "frozen")


def test_only_finished_distinct_runs_count(study):
    assert study.runs["group"].tolist() == ["random"] * 4 + ["calm"] * 3 + ["frozen"]
    assert study.left_out == {
        "calm-1": "not finished (failed, round 8 of 13): out of memory",
        "twice": "it repeats the config and seed of random-0",
    }
    (few_samples,) = [note for note in study.notes if "fewer than 30" in note]
    assert few_samples.startswith("frozen: ")


def test_run_figures(study):
    row = study.runs.set_index("run").loc["random-0"]
    assert (row["seconds"], row["bytes"], row["scenario"]) == (12, 96_000, "class")
    assert row["relative_accuracy"] == row["ta_task2"] / row["ta_task1"]
    assert row["daf"] == pytest.approx((row["daf_task1"] + row["daf_task2"]) / 2)
    assert len(study.clients) == 32
    assert study.rounds.groupby("run").size()["calm-0"] == 8


def test_comparisons_agree_with_scipy_despite_the_missing_seed(study):
    by_seed = study.runs.pivot(index="seed", columns="group", values="average_accuracy")
    tests = study.comparisons.query("group == 'calm' and family == 'headline'").set_index("metric")
    row, sides = tests.loc["average_accuracy"], (by_seed["calm"], by_seed["random"])
    paired = stats.ttest_rel(*sides, nan_policy="omit")
    assert row["pairs"] == 3
    assert row["p_paired"] == pytest.approx(paired.pvalue)
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(tuple(paired.confidence_interval()))
    assert row["p_unpaired"] == pytest.approx(stats.ttest_ind(*sides, nan_policy="omit").pvalue)
    assert tests["p_holm"].tolist() == pytest.approx(holm(tests["p_paired"]), nan_ok=True)


def test_the_verdict_claims_only_what_is_shown(study):
    verdict = judge(study, "digits, class-incremental")
    claims, doubt = verdict.headline.split(";")
    assert claims.startswith("Against random, calm is") and "fairer by DAF" in claims
    assert "accurate" not in claims and "may be chance" in doubt
    assert set(study.comparisons.query("group == 'frozen'")["finding"]) == {"too few seeds"}


def test_the_frozen_control_is_fair_and_the_verdict_says_that_is_empty(study):
    rounds = study.run("frozen").audit.rounds.set_index("round")
    assert (rounds["daf"].drop([1, 5]) == 1).all() and (rounds["dff"].loc[5:] == 1).all()
    [fair] = [a for a in judge(study, study.settings[0]).answers if a.topic == "Fair rounds"]
    assert "prove little alone: a model that never learns gets 1 of 1 and 1 of 1" in fair.detail


@pytest.mark.parametrize(
    ("seeds", "headline", "finding"),
    [(2, "Too few seeds", "too few seeds"), (3, "Nothing here is shown", "no spread")],
)
def test_weak_evidence_gives_no_claim(tmp_path, make_run, seeds, headline, finding):
    for seed in range(seeds):
        for name, noise in (("random", 0.4), ("calm", 0.001)):
            # Every seed is a copy of seed 0, so the gap is large, but has no spread.
            changes = {"seed": seed, "strategy.name": name}
            make_run(tmp_path / f"{name}-{seed}", changes=changes, noise=noise)
    study = load_study(tmp_path)
    assert judge(study, study.settings[0]).headline.startswith(headline)
    assert set(study.comparisons["finding"]) == {finding}
    assert study.comparisons[["p_paired", "p_holm", "p_unpaired", "ci_low"]].isna().all(axis=None)
    tables = setting_tables(study, study.settings[0])
    assert {cell.stars for row in tables["daf"].rows for cell in row.cells} == {""}
    assert "p " not in str([cell.remark for cell in tables["overview-paired"].rows[0].cells])


def test_the_verdict_counts_informative_rounds_only(study):
    frozen = study.run("frozen").metrics
    # Only the change of task, in round 5, moved any count.
    assert (frozen["daf_informative_rounds"], frozen["dff_informative_rounds"]) == (1, 1)
    assert (frozen["daf_informative_rounds_task1"], frozen["daf_task1"]) == (0, 1)
    [row] = [r for r in setting_tables(study, study.settings[0])["daf"].rows if r.name == "frozen"]
    assert (row.cells[1].text, row.cells[1].remark) == ("", "not measured")
    assert row.cells[2].remark.endswith(" of 1")
    headline = study.comparisons.query("group == 'calm' and family == 'headline'")["metric"]
    assert {"daf_informative", "dff_informative"} <= set(headline) and "daf" not in set(headline)


def test_no_column_can_be_taken_by_a_users_metric(study, capsys):
    assert main(["audit", str(study.members[0].stored.path), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    for name in {*study.runs, *study.rounds, *printed, "metric", "value"} - BUILT_IN.keys():
        assert Metric("", name=name).is_reserved, name


def test_the_verdict_names_faults_and_unequal_budgets(tmp_path, make_run):
    rejected = {"client": "b", "stage": "train", "cause": "rejected: array 'w' holds NaN"}
    events = {2: {"skipped": True, "trained": []}, 3: {"failures": [rejected]}}
    make_run(tmp_path / "usual", events=events)
    make_run(tmp_path / "longer", changes={"method.local_steps": 200})
    study = load_study(tmp_path)
    said = "\n".join(judge(study, study.settings[0]).cautions)
    assert "usual: 1 of 8 rounds were skipped for lack of usable updates: 2." in said
    assert "usual: Rejected updates: 1. The first was b in round 3 (array 'w' holds NaN)." in said
    assert re.search(r"unequal.* 700 for .*local_steps=50\); 3,200 for .*local_steps=200", said)
    make_run(tmp_path / "equal" / "random")
    make_run(tmp_path / "equal" / "other", changes={"strategy.name": "other"})
    assert not any("budget" in note for note in load_study(tmp_path / "equal").notes)


def test_the_user_can_choose_the_baseline(study, capsys):
    folder = study.members[0].stored.path.parent
    chosen = load_study(folder, baseline="calm")
    assert set(chosen.comparisons["baseline"]) == {"calm"}
    usual, turned = (
        each.comparisons.query(f"group == '{name}' and metric == 'average_accuracy'").iloc[0]
        for each, name in ((study, "calm"), (chosen, "random"))
    )
    assert turned["difference"] == pytest.approx(-usual["difference"])
    assert main(["report", str(folder), "--baseline=clam"]) == 2
    assert "The choices: 'random', 'calm', 'frozen'" in capsys.readouterr().err


def test_thresholds_come_from_the_run_unless_changed(tmp_path, make_run, capsys):
    run = make_run(tmp_path / "run", changes={"fairness.pair_threshold": 2})
    assert load_study(run).runs["daf"][0] == 1
    strict = load_study(run, thresholds={"pair_threshold": 0})
    assert strict.runs["daf"][0] == 0
    assert "trained with 2" in strict.notes[0]
    by_data = load_study(run, thresholds={"similarity": "data"})
    assert "similarity data, but they were trained with participation" in by_data.notes[0]
    assert main(["audit", str(run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["temporal_fairness"]["daf"] == {"1": 1, "2": 1}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("run.json", '{"format": 99}', "has format 99"),
        ("run.json", "[", "run.json is damaged"),
        ("status.json", '{"state": "finished"}', "'round' is missing"),
        ("evaluations.csv", "round", "bytes were committed"),
    ],
)
def test_a_bad_folder_is_refused_alone_and_named_among_others(
    tmp_path, make_run, name, text, message
):
    (make_run(tmp_path / "bad") / name).write_text(text)
    with pytest.raises(UserError, match=message):
        load_study(tmp_path)
    make_run(tmp_path / "good", seed=1)
    assert message in load_study(tmp_path).left_out["bad"]


def test_a_folder_without_runs_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "holds no run" in capsys.readouterr().err


def test_the_documented_example_runs(tmp_path, make_run, monkeypatch):
    page = (Path(__file__).resolve().parents[3] / "docs" / "report.md").read_text("utf-8")
    make_run(tmp_path / "runs" / "selectors" / "one")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    assert (len(names["accuracy"]), names["matrix"].shape) == (1, (4, 4))
