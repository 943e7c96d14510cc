"""A held-out client shapes nothing, and is scored on all its rows by the final shared model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from support import outcome, run, stop_at

import faircfl
from faircfl import DataSource, UserError, from_arrays, from_frame
from faircfl.config.compose import compose
from server_app.opening import begin

RIDGE = ["method=ridge", "method.features=32", "strategy=debt", "device=cpu"]
OUT = "scenario.held_out=[a]"


def clinics(seed=0):
    rng = np.random.default_rng(seed)
    ill = rng.random(360) < 0.35
    return pd.DataFrame(
        {
            "site": np.repeat(list("abc"), 120),
            "year": np.resize([2023, 2024], 360),
            "dose": (rng.normal(size=360) + 1.5 * ill).round(2),
            "smokes": (rng.random(360) < 0.3 + 0.3 * ill).astype(int),
            "ward": rng.choice(["east", "west", "north"], 360),
            "label": np.where(ill, "yes", "no"),
        }
    )


FRAME = clinics()
IS_OUT = FRAME["site"] == "a"
# Its rows come first, and have other units, categories, periods and labels than anyone else's.
SCRAMBLED = pd.concat(
    [
        clinics(1)[:50].assign(year=2001, ward="attic", dose=lambda rows: 99 * rows["dose"]),
        clinics(2)[:10].assign(label="maybe"),
        FRAME[~IS_OUT],
    ]
)


def arrays(frame):
    smokes = frame["smokes"].where(frame["ward"] != "attic", 7)  # so it is no longer 0 or 1
    return from_arrays(np.c_[frame["dose"], smokes], frame["label"], frame["site"], frame["year"])


def run_on(form, frame, folder, *lines):
    lines = ["method=ridge", "strategy=debt", "device=cpu", *lines]
    if form == "arrays":
        return run(folder / "run", base=lines, data=arrays(frame))
    if form == "table":
        folder.mkdir(exist_ok=True)
        frame.to_csv(folder / "rows.csv", index=False)
        data = ["data=table", f"data.path={folder}/rows.csv", "data.client=site", "data.task=year"]
    else:
        for (site, year), rows in frame.groupby(["site", "year"]):
            (own := folder / "sites" / site).mkdir(parents=True, exist_ok=True)
            if form == "sites":
                rows.drop(columns=["site", "year"]).to_csv(own / f"{year}.csv", index=False)
            else:
                np.savez(own / f"{year}.npz", x=rows[["dose"]], y=np.array([*rows["label"]]))
        data = ["data=sites", f"data.path={folder}/sites"]
    return run(folder / "run", *data, base=lines)


@pytest.mark.parametrize(
    ("form", "line"),
    [
        *((form, "method.features=32") for form in ("table", "sites", "arrays")),
        pytest.param("npz sites", "method.features=32", marks=pytest.mark.slow),
        pytest.param("table", "privacy.epsilon=3", marks=pytest.mark.slow),
    ],
)
def test_the_run_is_that_without_the_client_whatever_its_rows(form, line, tmp_path):
    without = run_on(form, FRAME[~IS_OUT], tmp_path / "without", line)
    scrambled = run_on(form, SCRAMBLED, tmp_path / "scrambled", OUT, line)
    assert outcome(scrambled.folder) == outcome(without.folder)
    ours, theirs = (faircfl.load_model(each.folder, shared=True) for each in (scrambled, without))
    assert (ours.agreement, ours.calibration) == (theirs.agreement, theirs.calibration)
    members = {k: v for k, v in scrambled.figures.items() if not k.startswith("held_out")}
    assert members == without.figures
    warnings = " ".join(scrambled._results.warnings.values())
    assert "10 of the 60 rows of a, which is held out, have a label that" in warnings


def test_its_figures_are_scikit_learns_for_the_shared_model_and_stand_apart(tmp_path, capsys):
    data = from_frame(FRAME, client="site", task="year")
    done = faircfl.run([*RIDGE, "method.personalise=true", OUT], data=data, output=tmp_path)
    model, truth = faircfl.load_model(tmp_path, shared=True), FRAME["label"][IS_OUT]
    answers, chances = model.predict(FRAME[IS_OUT]), model.predict_proba(FRAME[IS_OUT])
    expected = {
        "held_out_accuracy": metrics.accuracy_score(truth, answers),
        "held_out_constant_accuracy": (truth == "no").mean(),
        "held_out_balanced_accuracy": metrics.balanced_accuracy_score(truth, answers),
        "held_out_auroc": metrics.roc_auc_score(truth == "yes", chances["yes"]),
    }
    assert {name: done.figures[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert list(done.audit.clients.index) == ["b", "c"]
    row = capsys.readouterr().out.partition("Held-out client")[2].splitlines()[2]
    assert row.split()[:3] == ["a", "120", f"{100 * expected['held_out_accuracy']:.1f}"]


@pytest.mark.slow
def test_a_resume_scores_it_alike_and_again_once_its_rows_change(tmp_path):
    base = [OUT, "device=cpu", "method=fedavg", "scenario.rounds_per_task=2"]
    whole = run(tmp_path / "whole", base=base, data=arrays(FRAME))
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", base=base, data=arrays(FRAME), callbacks=[stop_at(1)])
    assert faircfl.resume(tmp_path / "cut", data=arrays(FRAME), quiet=True).figures == whole.figures
    swapped = FRAME["label"].mask(IS_OUT, FRAME["label"].map({"yes": "no", "no": "yes"}))
    again = faircfl.resume(tmp_path / "cut", data=arrays(FRAME.assign(label=swapped)), quiet=True)
    assert outcome(again.folder) == outcome(whole.folder)
    accuracy = again.figures["held_out_accuracy"]
    assert accuracy == pytest.approx(1 - whole.figures["held_out_accuracy"])


@pytest.mark.slow
def test_a_sweep_has_a_row_for_each_and_notices_when_its_rows_change(tmp_path):
    FRAME.to_csv(file := tmp_path / "rows.csv", index=False)
    lines = [*RIDGE, "data=table", f"data.path={file}", "data.client=site"]
    lines += ["hydra.launcher.n_jobs=1", f"output={tmp_path / 'sweep'}"]
    lines.append("primary_metric=held_out_accuracy")
    faircfl.sweep([*lines, "scenario.held_out=[a],[a,b]", "scenario.clients_per_round=1"])
    runs = faircfl.load_study(tmp_path / "sweep").runs
    assert runs["setting"].nunique() == 2 and (runs["held_out_auroc"] > 0.7).all()
    shares = (FRAME["label"] == "no").groupby(FRAME["site"]).mean()
    expected = sorted([shares["a"], shares[["a", "b"]].mean()])
    assert sorted(runs["held_out_constant_accuracy"]) == pytest.approx(expected)
    grid = (tmp_path / "sweep" / "report-tables" / "grid.tex").read_text()
    assert all(f"{100 * each:.1f}" in grid for each in runs["held_out_accuracy"])
    SCRAMBLED.assign(year=SCRAMBLED["year"].clip(2023)).to_csv(file, index=False)
    with pytest.raises(UserError, match=r"has changed since the run .* read it, in a\."):
        faircfl.sweep([*lines, OUT])


@pytest.mark.slow
def test_a_whole_protocol_on_ray_is_that_of_the_local_engine(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (360, 8, 8), dtype=np.uint8)
    y, site = np.arange(360) % 4, np.resize(list("abc"), 360)
    data = from_arrays(x[:240], y[:240], site[:240], test=(x[240:], y[240:], site[240:]))
    lines = [OUT, "scenario.class_order=[3,1,0,2]", "scenario.rounds_per_task=2", "device=cpu"]
    lines += ["method=fedavg", "method.local_steps=2", "method.weight_decay=0.01"]
    lines += ["method.schedule=cosine", "method.augment=[crop,flip]"]
    local = run(tmp_path / "local", "workers=2", base=lines, data=data)
    on_ray = run(tmp_path / "ray", "engine=ray", "engine.nodes=1", base=lines, data=data)
    assert outcome(on_ray.folder) == outcome(local.folder)
    assert on_ray.figures == local.figures and local.figures["held_out_constant_accuracy"] == 0.25


@pytest.mark.parametrize("line", ["evaluate_on=validation", "control=alone"])
def test_tuning_and_training_alone_say_that_they_do_not_score_it(line, tmp_path):
    done = run(tmp_path, OUT, line, base=RIDGE[:2], data=arrays(FRAME))
    assert "held_out_accuracy" not in done.figures
    assert "held-out clients are not scored" in done._results.warnings["held out"]


@dataclass(frozen=True)
class Mine(DataSource):
    def load(self, seed):
        y, site = (FRAME["label"] == "yes").to_numpy(int), np.array([*FRAME["site"]])
        rows = faircfl.Split(FRAME[["dose"]].to_numpy(np.float32), y, site)
        return faircfl.Samples(
            faircfl.Spec("vector", (1,), scaled=(0,)), ("no", "yes"), rows
        ).split(seed)


def test_it_is_taken_out_of_a_plug_ins_data_set():
    streams = Mine().streams(compose([OUT, "output=x"]).config.scenario, 0)
    [client] = streams.held_out
    own = FRAME[IS_OUT].astype({"dose": np.float32})
    assert streams.clients == ("b", "c")
    assert sorted(zip(client.x[:, 0], client.labels, strict=True)) == sorted(
        zip(own["dose"], own["label"], strict=True)
    )


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("scenario.held_out=[z]", "'z', which is not among the data's clients: a, b, c"),
        ("scenario.held_out=[a,b,c]", "nobody would train"),
        ("scenario.held_out=[a,a]", "names a client twice"),
        (f"{OUT} data.client=null", "needs data that names its clients"),
        (f"{OUT} method=ewc", "method=ewc has no shared model"),
        (f"{OUT} scenario.kind=task", "tells the model each sample's task"),
        (f"{OUT} scenario.kind=domain", "changes each task's samples"),
    ],
)
def test_what_could_not_be_scored_is_refused(lines, said, tmp_path):
    with pytest.raises(UserError, match=said):
        run(tmp_path, *lines.split(), base=[], data=from_frame(FRAME, client="site"))
    assert not list(tmp_path.iterdir())


def test_real_sites_refuse_it(tmp_path):
    plan = compose(["data=sites", "data.path=sites", OUT, f"output={tmp_path}"])
    with pytest.raises(UserError, match=r"is for simulations.*faircfl evaluate"):
        begin(plan, simulated=False)


@pytest.mark.parametrize("form", ["table", "sites"])
def test_a_held_out_clients_other_spelling_of_a_label_is_refused(form, tmp_path):
    frame = FRAME.assign(label=FRAME["label"].where(~IS_OUT, FRAME["label"].str.title()))
    with pytest.raises(UserError, match="looks like"):
        run_on(form, frame, tmp_path, OUT)


def test_a_held_out_client_cannot_train_under_another_spelling(tmp_path):
    names = FRAME["site"].replace({"a": "east", "b": "East"})
    with pytest.raises(UserError, match="looks like"):
        run_on("table", FRAME.assign(site=names), tmp_path, "scenario.held_out=[east]")


def test_a_person_cannot_be_both_held_out_and_trained_on(tmp_path):
    persons = [f"p{number}" for number in [*range(359), 0]]
    with pytest.raises(UserError, match=r"'p0'.* held-out client and at one that trains"):
        run_on("table", FRAME.assign(pid=persons), tmp_path, OUT, "data.person=pid")
