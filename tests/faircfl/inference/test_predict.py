import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from network import run_on, simulated, tampering
from PIL import Image
from sklearn import metrics
from support import records, run, write

import faircfl
from client_app.protocol.requests import CalibrateRequest, PreviewRequest
from continual.data.readers.table import Table
from faircfl.cli import main
from faircfl.core.errors import UserError

RIDGE = ["experiment=recommended", "method.features=96"]
FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def predicted(tmp_path, capsys):
    """Return a function that runs `faircfl predict`, and returns its table and its notes."""

    def predict(folder, data, *arguments):
        if isinstance(data, pd.DataFrame):
            data.to_csv(tmp_path / "new.csv", index=False)
            data = tmp_path / "new.csv"
        output = tmp_path / "out.csv"
        code = main(["predict", str(folder), str(data), *arguments, "--output", str(output)])
        notes = capsys.readouterr().err
        if code:
            assert code == 2
            assert not output.exists()
            raise UserError(notes)
        table = pd.read_csv(output, dtype=str, keep_default_na=False)
        output.unlink()
        return table, notes

    return predict


def test_rows_come_back_in_order_with_probabilities_near_the_true_ones(clinic, predicted):
    new = clinic.new.drop(columns="ill").iloc[:, ::-1]
    table, _ = predicted(clinic.folder, new)
    assert list(table) == [*new, "prediction", "p_no", "p_yes", "note"]
    assert table["dose"].tolist() == new["dose"].astype(str).tolist()
    chance = table["p_yes"].astype(float)
    assert (chance + table["p_no"].astype(float)).to_numpy() == pytest.approx(1, abs=1e-5)
    assert np.abs(chance - clinic.chance).mean() < 0.08
    assert np.abs(clinic.chance.mean() - clinic.chance).mean() > 0.24  # what a constant scores


def test_predictions_are_those_that_the_run_scored(clinic):
    roles = {"label": "ill", "client": "site", "task": "month"}
    test = Table(path=str(clinic.old), **roles).load(0).test
    columns = faircfl.load_model(clinic.folder).agreement.spec.columns
    old = pd.read_csv(clinic.old)
    keys = ["dose", "weight", "smokes"]
    held_out = pd.DataFrame(test.x[:, [*map(columns.index, keys)]], columns=keys)
    held_out = held_out.assign(site=test.client, month=test.task + 1, y=test.y)
    old = old.astype(dict.fromkeys(keys, "float32")).assign(y=(old["ill"] == "yes").astype(int))
    rows = old.merge(held_out.drop_duplicates())
    assert len(rows) == len(test.y)
    result = faircfl.load_model(clinic.folder).evaluate(rows)
    logged = clinic.run.audit.final.groupby("client")[["correct", "total"]].sum()
    by_client = result.tables["client"]["accuracy"]
    assert by_client.to_dict() == pytest.approx((logged["correct"] / logged["total"]).to_dict())


def test_each_row_gets_its_clients_model_and_a_stranger_the_shared_one(clinic, predicted):
    east = clinic.new[clinic.new["site"] == "east"]
    own, _ = predicted(clinic.folder, east)
    shared, _ = predicted(clinic.folder, east, "--shared")
    accuracy = [(each["prediction"] == each["ill"]).mean() for each in (own, shared)]
    assert accuracy[0] > accuracy[1] + 0.1
    for data, flags, like, note in [
        (east.assign(site="East"), [], own, "personal model"),
        (east.assign(site="north"), ["--client", "east"], own, ""),
        (east.assign(site="west"), [], shared, "has none of its own: west"),
        (east.drop(columns="site"), [], shared, "add the column site"),
    ]:
        table, notes = predicted(clinic.folder, data, *flags)
        assert table["p_yes"].equals(like["p_yes"])
        assert note in notes
    with pytest.raises(UserError, match="name one of east, north, south"):
        predicted(clinic.folder, east, "--client", "west")


def test_python_gives_the_commands_answers_for_frames_and_files(clinic, predicted, tmp_path):
    model, new = faircfl.load_model(clinic.folder), clinic.new.iloc[::-3]
    table, _ = predicted(clinic.folder, new)
    new.to_parquet(tmp_path / "new.parquet", index=False)
    new.to_csv(tmp_path / "de.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    for data in (new, new.set_index("site"), tmp_path / "new.parquet", str(tmp_path / "de.csv")):
        assert model.predict(data) == table["prediction"].tolist()
    chances = model.predict_proba(new)
    assert chances.index.equals(new.index)
    assert chances["yes"].to_numpy() == pytest.approx(table["p_yes"].astype(float), abs=1e-5)
    new.to_csv(tmp_path / "bare.csv", index=False, header=False)
    bare, _ = predicted(clinic.folder, tmp_path / "bare.csv", f"data.columns=[{','.join(new)}]")
    assert bare.equals(table)


def test_an_array_for_a_tables_model_is_not_taken_in_silence(clinic):
    model = faircfl.load_model(clinic.folder)
    with pytest.warns(UserWarning, match="not the file's"):
        model.predict(np.zeros((2, *model.agreement.spec.raw_shape)))
    with pytest.raises(UserError, match="give the DataFrame or the file"):
        model.predict(clinic.new[["weight", "dose"]].to_numpy())


def test_what_training_never_saw_is_unknown_and_is_said(clinic, predicted):
    one = clinic.new.iloc[:1].assign(dose=0.5, weight=72.0, site="north")
    wards = ["green", "red", "RED", "pink", "mauve", ""]
    table, notes = predicted(clinic.folder, pd.concat([one.assign(ward=each) for each in wards]))
    green, red, loud, pink, mauve, empty = table["p_yes"].astype(float)
    assert green < pink == mauve == empty < red == loud
    assert "2 rows have a ward that the model does not know" in notes and "pink, mauve" in notes
    assert "1 rows have an empty ward" in notes
    table, notes = predicted(clinic.folder, pd.concat([one, one.assign(weight=None, dose=900)]))
    assert table["note"].tolist() == [
        "",
        "dose is far from any in training; weight is empty, which it never was in training",
    ]
    assert "no answer" not in notes
    _, notes = predicted(clinic.folder, pd.concat([one, pd.DataFrame({"dose": ["-"]})]))
    assert "1 rows get no answer" in notes
    with pytest.warns(UserWarning, match="pink") as caught:
        faircfl.load_model(clinic.folder).predict(one.assign(ward="pink"))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda f: f.drop(columns=["ward", "weight"]), [], "lacks 2 of .*: ward, weight"),
        (lambda f: f.drop(columns="dose"), [], "no column 'dose' .the model was trained on it"),
        (lambda f: f.assign(dose="high"), [], "line 2, column 'dose': 'high' is not a number"),
        (lambda f: f, ["--threshold", "50"], "from 0 to 1, not 50"),
        (lambda f: f[:0], [], "no rows"),
        (lambda f: f, ["seed=1"], "seed was settled by the run"),
        (lambda f: f, ["data.decimals=comma"], "Did you mean decimal"),
    ],
)
def test_what_cannot_be_scored_is_refused(clinic, predicted, change, arguments, message):
    with pytest.raises(UserError, match=message):
        predicted(clinic.folder, change(clinic.new), *arguments)


def test_names_stay_text_and_numbers_stay_numbers(reviews, predicted, tmp_path):
    folder = run(tmp_path / "run", *reviews, base=RIDGE).folder
    new = pd.DataFrame(
        {"review": ["good film", "@awful film"], "=x": ["-3.5", "-2+cmd"], "prediction": ["a", "b"]}
    )
    table, notes = predicted(folder, new)
    assert list(table) == ["review", "'=x", "input_prediction", "prediction", "p_-1", "p_=1+1"]
    assert table.iloc[:, :4].to_numpy().tolist() == [
        ["good film", "-3.5", "a", "'=1+1"],
        ["'@awful film", "'-2+cmd", "b", "-1"],
    ]
    assert "written as input_prediction" in notes
    # The same texts as a list, as lines, and as lines with their labels.
    model = faircfl.load_model(folder)
    wanted = model.predict_proba(["good; film", "awful film"])
    assert wanted.idxmax(axis=1).tolist() == ["=1+1", "-1"]
    (tmp_path / "one.csv").write_text("review\ngood; film\nawful film\n")
    assert model.predict_proba(tmp_path / "one.csv").equals(wanted)
    with pytest.raises(UserError, match="give a DataFrame"):
        model.predict({"review": ["good"]})
    for text in ("good; film\n\nawful film\n", 'good; film;=1+1;\r\n"awful film";-1'):
        (tmp_path / "lines.txt").write_text(text)
        assert model.predict_proba(tmp_path / "lines.txt").equals(wanted)
    assert model.evaluate(tmp_path / "lines.txt").figures["accuracy"] == 1
    (tmp_path / "lines.txt").write_text("good;=1+1\nbad;new\nawful;new\nfine;new")
    with pytest.warns(UserWarning, match="count as wrong: new"):
        assert model.evaluate(tmp_path / "lines.txt").figures["accuracy"] == 0.25
    (tmp_path / "one.csv").write_text('review\ngood\nReview\n""\n#bad\n\n')
    table, notes = predicted(folder, tmp_path / "one.csv")
    assert table["review"].tolist() == ["good", "Review", "#bad"]
    assert "no row for 1 blank rows, comments or repeats of the header (lines 4)" in notes


@pytest.mark.parametrize("encoder", ["null", "edges"])
def test_a_folder_of_images_or_their_array(stripes, predicted, tmp_path, monkeypatch, encoder):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = run(tmp_path / "run", *stripes.settings, f"data.encoder={encoder}", base=RIDGE).folder
    new = shutil.copytree(stripes.new, tmp_path / "new")
    (new / "notes.txt").write_text("")
    table, notes = predicted(folder, new)
    assert table["file"].tolist()[9:12] == ["across/9.png", "across/10.png", "down/0.png"]
    assert table["prediction"].tolist() == ["across"] * 11 + ["down"] * 11
    assert "Skipped, as not images: notes.txt" in notes
    model = faircfl.load_model(folder)
    assert model.predict(new / "down" / "3.png") == ["down"]
    assert model.evaluate(stripes.new).tables["label"]["accuracy"].tolist() == [1, 1]
    x = np.stack([np.asarray(Image.open(new / name)) for name in ("down/0.png", "across/0.png")])
    np.savez(tmp_path / "new.npz", x=x, y=[1, 1], class_names=["across", "down"])
    assert model.predict(tmp_path / "new.npz") == ["down", "across"]
    assert model.evaluate(tmp_path / "new.npz").figures["accuracy"] == 0.5
    with pytest.raises(UserError, match="takes images"):
        predicted(folder, pd.DataFrame({"a": [1]}))


def test_a_format_1_run_predicts_without_probabilities(predicted, tmp_path):
    np.savez(tmp_path / "new.npz", x=np.zeros((2, 8, 8), np.uint8))
    table, notes = predicted(FIXTURES / "format-1" / "finished", tmp_path / "new.npz")
    assert list(table) == ["index", "prediction"]
    assert "train it again" in notes
    with pytest.raises(UserError, match="no probabilities"):
        faircfl.load_model(FIXTURES / "format-1" / "finished").predict_proba(tmp_path / "new.npz")


def test_evaluate_agrees_with_scikit_learn(clinic, tmp_path, capsys):
    from fairlearn.metrics import equalized_odds_difference

    new, model = clinic.new, faircfl.load_model(clinic.folder)
    answers, chance = np.array(model.predict(new)) == "yes", model.predict_proba(new)["yes"]
    spoilt = pd.concat([new.assign(ill=new["ill"].str.title()), new[:3].assign(ill=None)])
    spoilt.to_csv(tmp_path / "new.csv", index=False)
    assert main(["evaluate", clinic.folder, str(tmp_path / "new.csv"), "--json"]) == 0
    found, truth = json.loads(capsys.readouterr().out), new["ill"] == "yes"
    wanted = {
        "rows": 600,
        "accuracy": metrics.accuracy_score(truth, answers),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, answers),
        "constant_accuracy": 1 - truth.mean(),
        "sensitivity": metrics.recall_score(truth, answers),
        "precision": metrics.precision_score(truth, answers),
        "auroc": metrics.roc_auc_score(truth, chance),
        "brier": metrics.brier_score_loss(truth, chance),
        "constant_brier": metrics.brier_score_loss(truth, [truth.mean()] * 600),
    }
    assert {name: found[name] for name in wanted} == pytest.approx(wanted)
    gap = equalized_odds_difference(truth, answers, sensitive_features=new["sex"])
    assert found["gap"]["gap"] == pytest.approx(gap)
    assert "Warning: Skipped 3 rows with no label." in found["notes"]
    assert main(["evaluate", clinic.folder, str(clinic.old), "--positive", "no"]) == 0
    printed = capsys.readouterr().out
    assert "trained on this file" in printed
    assert "for the label 'no'" in printed
    new.rename(columns={"ill": "1.50"}).to_csv(tmp_path / "new.csv", index=False)
    command = ["evaluate", clinic.folder, str(tmp_path / "new.csv")]
    assert main([*command, "data.label=1.50"]) == 0
    assert "trained on this file" not in capsys.readouterr().out
    assert main([*command, "data.label=truht, final"]) == 2
    assert "no column 'truht, final'" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*count as wrong")
def test_a_label_that_was_never_trained_on_counts_as_wrong(clinic):
    model, new = faircfl.load_model(clinic.folder), clinic.new
    right = model.evaluate(new).figures["accuracy"]
    result = model.evaluate(
        pd.concat([new, new.assign(ill="maybe")]).rename(columns={"ill": "x"}), label="x"
    )
    assert result.figures["accuracy"] == pytest.approx(right / 2)
    assert "count as wrong: maybe" in result.notes[-1].text
    with pytest.raises(UserError, match="needs a column 'ill'"):
        model.evaluate(new.drop(columns="ill"))
    with pytest.raises(UserError, match="None of the data's labels"):
        model.evaluate(new.assign(ill=1))


def flipping(tmp_path):
    """Return the overrides of a run in whose third month the label follows the opposite rule."""
    x, month = np.random.default_rng(0).normal(size=900), np.repeat([1, 2, 3], [200, 200, 500])
    frame = pd.DataFrame({"x": x, "month": month, "label": (x > 0) ^ (month == 3)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    table = ["data=table", f"data.path={tmp_path / 't.csv'}", "data.task=month"]
    return [*RIDGE, *table, "scenario.clients=2", "scenario.rounds_per_task=2", "device=cpu"]


def test_each_period_is_scored_before_it_is_trained_on(tmp_path, capsys):
    assert main(["run", *flipping(tmp_path), f"output={tmp_path / 'run'}"]) == 0
    assert "Accuracy before" in capsys.readouterr().out
    previewed = {each["round"]: len(each.get("previews", ())) for each in records(tmp_path / "run")}
    assert previewed == {1: 0, 2: 2, 3: 2}
    periods = faircfl.resume(tmp_path / "run").periods
    assert periods.index.tolist() == ["2", "3"]
    assert periods["before"].tolist() == pytest.approx([1, 0], abs=0.08)
    assert periods["at_end"].tolist() == pytest.approx([0, 1], abs=0.25)


def test_a_period_that_another_site_has_trained_on_is_not_previewed(tmp_path):
    for more, name in enumerate(["a/jan", "a/mar", "a/may", "b/jan", "b/may"]):
        rows = "".join(f"{row % 9},{row % 9 > 4}\n" for row in range(60 + more))
        write(tmp_path, {f"sites/{name}.csv": "x,label\n" + rows})
    sites = ["data=sites", f"data.path={tmp_path / 'sites'}", "scenario.rounds_per_task=1"]
    folder = run(tmp_path / "run", *sites, base=RIDGE).folder
    previews = [{c: p["period"] for c, p in r.get("previews", {}).items()} for r in records(folder)]
    assert previews == [{}, {"a": "mar", "b": "may"}, {}]


def test_impossible_previews_and_margins_are_rejected(tmp_path):
    def more_right_than_there_are(request, header, content):
        answer = header["answers"]["client-0"]
        answer["counts"] = dict.fromkeys(answer["counts"], (9, 1))

    def margins_of_no_class(request, header, content):
        if margins := header["answers"]["client-0"]["margins"]:
            margins["shared"]["77"] = {"1": [1, 1]}

    spoil_previews = tampering(PreviewRequest, more_right_than_there_are)
    spoil_margins = tampering(CalibrateRequest, margins_of_no_class)

    def spoil_both(message, deliver):
        return spoil_previews(message, lambda each: spoil_margins(each, deliver))

    folder = run_on(
        simulated(intercept=spoil_both),
        tmp_path / "run",
        "scenario.learn_every_task=false",
        base=flipping(tmp_path),
    )
    failures = [(each["round"], f["stage"]) for each in records(folder) for f in each["failures"]]
    # Each period's last round counts margins, and the next one's first is previewed.
    assert failures == [(r, "preview" if r % 2 else "evaluate") for r in range(2, 7)]
    assert 77 not in faircfl.load_model(folder).calibration.offsets
