"""A real site's own folder: its models, their calibration, and `faircfl site report`."""

import io
import json
import re
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from clinics import PRIVATE_RIDGE, RIDGE, save, save_site, visits
from network import RealSites, passing, run_on, site, write_policy

import faircfl
from client_app import wire
from client_app.protocol.requests import ModelRequest
from client_app.site.kept_model import KeptModel
from client_app.site.log import read_entries
from client_app.site.periods import Periods
from continual.runtime.storage import load_state, save_state
from continual.state import State
from faircfl.cli import main
from faircfl.inference.finished import FinishedRun
from faircfl.site.comparison import Comparison, Gain
from faircfl.site.verdict import verdict

SITES = ["data=sites", "data.label=ill", "data.group=sex", "scenario.clients=2", "scenario.tasks=2"]
PERSONAL = [*RIDGE, *SITES, "method.personalise=true"]
MARKUP = "<b>m&"


def rows_of(name, month, size=300):
    """At `west` the dose acts in reverse, so each site's own model differs from the shared one."""
    rows = visits(name, month, size, sign=-1 if name == "west" else 1)
    return rows.replace({"sex": {"m": MARKUP}})


def federate(root, *overrides, base=PERSONAL, intercept=passing, size=300, **rules):
    configs = {}
    for node, name in enumerate(("east", "west"), 2):
        for month in (1, 2):
            save_site(root / "data", name, month, rows_of(name, month, size))
        configs[node] = site(name, root / "data" / name, root / name, **rules)
    server = root / f"server-{len([*root.glob('server-*/')])}"
    run_on(RealSites(configs, intercept), server, *overrides, base=base)
    return at(root, server)


def at(root, server):
    run = load_state(server / "model.safetensors").values["run"]
    new = save(rows_of("east", 9, 400), root / "new.csv")
    home = root / "east"
    return SimpleNamespace(root=root, server=server, home=home, run=home / run, new=new)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return federate(tmp_path_factory.mktemp("sites"), split_key="secret")


@pytest.fixture
def copy(trained, tmp_path):
    """The same sites, with their own copy of the data, to be spoiled."""
    root = shutil.copytree(trained.root, tmp_path / "copy")
    sites = at(root, root / trained.server.name)
    edit_record(sites, "data", path=str(root / "data/east"))
    return sites


def edit_record(sites, group, **options):
    record = json.loads((sites.run / "run.json").read_text())
    record["task"][group] |= options
    (sites.run / "run.json").write_text(json.dumps(record))


def said(capsys, *words, status=0):
    capsys.readouterr()
    assert main([*map(str, words)]) == status
    return capsys.readouterr()


def predicted(capsys, folder, file, *flags):
    return pd.read_csv(io.StringIO(said(capsys, "predict", folder, file, *flags).out))


def without_calibrations(message, deliver):
    if message.metadata.message_type == ModelRequest.message_type:
        header = json.loads(wire.header_of(message.content))
        header["model"]["calibrations"] = {}
        message.content[wire.HEADER]["json"] = json.dumps(header)
    return deliver(message)


def test_a_site_predicts_as_the_servers_folder_does_with_its_state(trained, capsys):
    own = ["--client", "east", "--state-dir", trained.home]
    found = []
    for flags, servers in ([], own), (["--model", 1], own), (["--shared"], []):
        found.append(predicted(capsys, trained.home, trained.new, *flags))
        assert found[-1].equals(predicted(capsys, trained.server, trained.new, *flags, *servers))
    personal, first, shared = found
    assert not personal["p_yes"].equals(first["p_yes"])
    assert (
        (personal.prediction == personal.ill).mean()
        > 0.8
        > (shared.prediction == shared.ill).mean()
    )
    for is_shared, table in (False, personal), (True, shared):
        model = faircfl.load_model(trained.run, shared=is_shared)
        assert np.allclose(model.predict_proba(trained.new)["yes"], table["p_yes"], atol=1e-5)
    scores = json.loads(said(capsys, "evaluate", trained.home, trained.new, "--json").out)
    assert scores["accuracy"] == (personal.prediction == personal.ill).mean()


def test_a_model_outlives_the_servers_pruning_and_a_lost_state_is_named(copy, capsys):
    before = predicted(capsys, copy.home, copy.new, "--model", 1)
    shutil.rmtree(next(copy.run.glob("east-*")))
    assert predicted(capsys, copy.home, copy.new, "--model", 1).equals(before)
    shutil.rmtree(copy.run / "own-parts")
    error = said(capsys, "predict", copy.home, copy.new, status=2).err
    assert "personal part of model 2 is lost" in error and "--shared" in error
    assert "personal model is left out" in said(capsys, "site", "report", copy.home).out


def test_what_a_site_does_not_have_is_refused(trained, tmp_path, capsys):
    for flags, words in (["--model", 7], "It has: 2, 1"), (["--client", "west"], "only the models"):
        assert words in said(capsys, "predict", trained.home, trained.new, *flags, status=2).err
    write_policy(tmp_path)
    for command in ["predict", tmp_path, trained.new], ["site", "report", tmp_path]:
        assert "no model has arrived" in said(capsys, *command, status=2).err


def _with(**changes):
    return lambda model: State(model.arrays, model.values | changes)


def _agreeing(**changes):
    return lambda model: _with(agreement=model.values["agreement"] | changes)(model)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: State({}, model.values),
        lambda model: State({key: each[:3] for key, each in model.arrays.items()}, model.values),
        lambda model: State({k: each * np.nan for k, each in model.arrays.items()}, model.values),
        lambda model: State(model.arrays, []),
        _with(run="../west"),
        _with(clients={"west": [2]}),
        _with(calibrations={"shared": {"slope": float("nan"), "offsets": {}, "samples": 1}}),
        _agreeing(known=[0, 40]),
        _agreeing(capacity=1),
        _agreeing(spec={"kind": "image", "shape": [3]}),
    ],
)
def test_an_unsound_model_gets_a_message(spoil, copy, capsys):
    path = copy.run / "models/000002.safetensors"
    save_state(path, spoil(load_state(path)))
    error = said(capsys, "predict", copy.home, copy.new, "--shared", status=2).err
    assert f"{path} cannot be used" in error


def test_code_is_loaded_only_if_the_policy_or_the_user_names_it(copy, capsys, monkeypatch):
    plugin = copy.root / "site_ridge.py"
    plugin.write_text("import faircfl\nclass Mine(faircfl.TunedRidge): ...\n")
    monkeypatch.syspath_prepend(copy.root)
    edit_record(copy, "method", _target_="site_ridge.Mine")
    command = ["predict", copy.home, copy.new]
    assert "`classes`" in said(capsys, *command, status=2).err
    assert "site_ridge" not in sys.modules
    said(capsys, *command, "--code", plugin)
    write_policy(copy.home, classes=["site_ridge.Mine"])
    said(capsys, *command)
    edit_record(copy, "data", encoder=str(copy.root / "encoder"))
    assert "`encoders`" in said(capsys, *command, status=2).err
    del sys.modules["site_ridge"]


def test_a_sites_export_is_its_own_model_and_names_no_other_site_or_path(copy, capsys):
    pytest.importorskip("onnxscript")
    said(capsys, "export", copy.home, "--model", 1, "--output", copy.root / "out")
    card = (copy.root / "out/MODEL_CARD.md").read_text()
    assert "the personal model of east" in card and "This is model 1 " in card
    first_month = (pd.read_csv(held_out(copy))["month"] == 1).sum()
    assert f"| Test rows | {first_month} |" in card  # that model had not learnt the second
    assert "west" not in card and copy.root.parent.name not in card.replace("\\", "")
    assert "only that can be" in said(capsys, "export", copy.server, "--model", 1, status=2).err


def test_a_private_site_calibrates_its_model_when_it_arrives(tmp_path, capsys):
    base = [*PRIVATE_RIDGE, *SITES, "method.personalise=true"]
    sites = federate(tmp_path, base=base, intercept=without_calibrations, size=600, exact=False)
    rows, personal, _, alone, _ = report_of(capsys, sites.home)[1]["All"]
    assert min(personal, alone) > 0.75 * rows
    shutil.rmtree(tmp_path / "data")
    table = predicted(capsys, sites.home, sites.new)
    is_ill = table["ill"] == "yes"
    assert np.mean((table["p_yes"] - is_ill) ** 2) < 0.11  # the true chances give 0.085
    assert "p_yes" in predicted(capsys, sites.home, sites.new, "--shared")


def test_unreadable_data_loses_no_model_and_a_few_rows_change_no_answer(tmp_path, capsys):
    data, away, replies = tmp_path / "data", tmp_path / "away", []

    def hiding_data(message, deliver):
        if message.metadata.message_type != ModelRequest.message_type:
            return deliver(message)
        data.rename(away)
        replies.append(without_calibrations(message, deliver))
        away.rename(data)
        return replies[-1]

    sites = federate(tmp_path, intercept=hiding_data, size=40)
    assert {wire.header_of(reply.content) for reply in replies} == {"{}"}
    assert any("Model 2 is kept" in entry.text for entry in read_entries(sites.home))
    calibrated = said(capsys, "predict", sites.home, sites.new)
    data.rename(away)
    plain = said(capsys, "predict", sites.home, sites.new)
    assert "probabilities are rough" in calibrated.err and "could not be calibrated" in plain.err
    first, second = (pd.read_csv(io.StringIO(each.out)) for each in (calibrated, plain))
    assert first["prediction"].equals(second["prediction"]) and "p_yes" not in second
    assert first["p_yes"].between(0, 1).all() and first["p_yes"].std() > 0.1


def report_of(capsys, home, *flags):
    """The page, and for each line of its tables the test rows and each model's right answers."""
    said(capsys, "site", "report", home, *flags)
    page, lines = (home / "report.html").read_text(), {}
    for name, cells in re.findall(r'(?s)<th scope="row">(.*?)</th>(.*?)</tr>', page):
        lines[name] = [int(each) for each in re.findall(r"[>(](\d+)[<)]", cells)]
    return page, lines


def held_out(sites):
    """The test rows, found in the site's files by their age and dose, with their period."""
    run = FinishedRun(sites.run)
    places = [run.agreement.spec.columns.index(name) for name in ("age", "dose")]
    periods, found = Periods.of(run.origin.kept), []
    for month, task in periods.tasks.items():
        tested = {tuple(row) for part in task for row in part.raw("test")[:, places]}
        rows = rows_of("east", month)
        found.append(rows[[tuple(row) in tested for row in rows[["age", "dose"]].to_numpy("f4")]])
    return save(pd.concat(found), sites.root / "test.csv")


def test_the_report_counts_what_predict_and_the_server_count(copy, capsys):
    page, lines = report_of(capsys, copy.home)
    file = held_out(copy)
    tables = [predicted(capsys, copy.home, file, *flags) for flags in ([], ["--shared"])]
    right = pd.DataFrame({at: each.prediction == each.ill for at, each in enumerate(tables)})
    month, sex = tables[0]["month"], tables[0]["sex"]
    chosen = {"month-1": month == 1, "month-2": month == 2, "f": sex == "f", "All": month > 0}
    for name, rows in (chosen | {"&lt;b&gt;m&amp;": sex == MARKUP}).items():
        assert lines[name][:3] == [rows.sum(), *right[rows].sum()]
    log = pd.read_csv(copy.server / "evaluations.csv").query("client == 'east'")
    last = log[log["round"] == log["round"].max()]
    assert lines["All"][:2] == [last["total"].sum(), last["correct"].sum()]
    commonest = re.search("answers “(.*?)”", page)[1]
    assert lines["All"][4] == (tables[0]["ill"] == commonest).sum()
    assert MARKUP not in page and "http" not in page.replace("http-equiv", "")


def test_training_alone_is_the_control_and_the_latest_run_is_the_default(copy, capsys):
    _, joined = report_of(capsys, copy.home)
    alone = federate(copy.root, "control=alone", intercept=without_calibrations, split_key="secret")
    page, lines = report_of(capsys, copy.home)
    assert "each site train alone" in page and "Shared model</th>" not in page
    assert {name: each[1] for name, each in lines.items()} == {
        name: each[3] for name, each in joined.items()
    }
    notes = said(capsys, "predict", copy.home, copy.new).err
    assert f"This is run {alone.run.name}" in notes and copy.run.name in notes
    assert report_of(capsys, copy.home, "--run", copy.run.name[:8])[1] == joined


def test_the_report_of_a_method_that_has_only_a_shared_model(tmp_path, capsys):
    steps = ["method=fedavg", "method.local_steps=30", "model=mlp", "model.width=16"]
    base = [*steps, *SITES, "scenario.rounds_per_task=2", "device=cpu", "workers=1"]
    page, lines = report_of(capsys, federate(tmp_path, base=base).home)
    assert "Personal model</th>" not in page and "does better by training alone" in page
    assert lines["All"][2] > 0.8 * lines["All"][0]


def test_the_report_leaves_out_a_deleted_period_and_needs_the_runs_split(copy, capsys):
    before = report_of(capsys, copy.home)[1]
    (copy.root / "data/east/month-1.csv").unlink()
    page, lines = report_of(capsys, copy.home)
    assert "month-1" not in lines and lines["month-2"][:3] == before["month-2"][:3]
    assert "not scored: month-1" in page
    (copy.home / "split.key").unlink()
    assert "is not the key" in said(capsys, "site", "report", copy.home, status=2).err
    assert not (copy.home / "split.key").exists()


def test_a_model_knows_its_periods_without_the_sites_log(copy):
    (copy.home / "log.jsonl").unlink()
    first, second = (KeptModel(copy.run, number) for number in (1, 2))
    assert Periods.of(first).names == {1: "month-1"}
    assert Periods.of(second).names == {1: "month-1", 2: "month-2"}
    assert b"west" not in first.path.read_bytes()


@pytest.mark.parametrize("tasks", [{}, {"east": 0}, {"east": 99}], ids=str)
def test_a_model_that_names_no_period_of_the_sites_gets_all_that_it_has_begun(copy, tasks):
    save_site(copy.root / "data", "east", 3)
    path = KeptModel(copy.run, 1).path
    stored = load_state(path)
    save_state(path, State(stored.arrays, stored.values | {"tasks": tasks}))
    assert Periods.of(KeptModel(copy.run, 1)).names == {1: "month-1", 2: "month-2"}


def test_the_report_replaces_no_other_page(trained, tmp_path, capsys):
    (mine := tmp_path / "mine.html").write_text("<p>mine")
    said(capsys, "site", "report", trained.home, "--output", mine, status=2)
    assert mine.read_text() == "<p>mine"


@pytest.mark.parametrize(
    ("won", "lost", "rows", "words"),
    [
        (4, 0, 40, "too few"),  # a sign test gives p = 0.125
        (6, 0, 40, "Joining helps"),  # and here 0.03
        (2, 14, 100, "better by training alone"),
        (0, 0, 20, "too few"),
        (9, 8, 5000, "little difference"),
    ],
)
def test_the_first_sentence_claims_only_what_the_rows_show(won, lost, rows, words):
    place = np.arange(rows)
    table = pd.DataFrame({"shared": place >= lost, "alone": place < rows - won, "commonest": False})
    assert words in verdict(Comparison(table, list(table), "no", []))[0]
    assert Gain.of(table, "shared", "alone").value == (won - lost) / rows
