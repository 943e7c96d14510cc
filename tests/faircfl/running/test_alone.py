"""`control=alone`, and the gain that it measures."""

import numpy as np
import pytest
from support import SMALL, config_of, outcome, records, run

import faircfl
from faircfl import Digits, load_study
from faircfl.report.tables import setting_tables

ONE = ["scenario.clients=1", "scenario.clients_per_round=1", "strategy=everyone"]
METHODS = {
    "fedcil": "method.local_steps=4 method.server_steps=2 model=mlp model.width=16",
    "ridge": "method.features=32",
    "fedavg_gem": "method.local_steps=4",
    "fedweit": "method.local_steps=4",
    "joint": "method.epochs=1",
}
RIDGE = ["method=ridge", "method.features=64", "strategy=everyone"]


def test_it_keeps_the_chosen_method():
    config = config_of(["experiment=recommended", "control=alone"])
    assert (config.method["name"], config.strategy["name"]) == ("ridge", "everyone")


@pytest.mark.parametrize("method", METHODS)
def test_alone_is_a_federation_of_one_that_sends_nothing(method, tmp_path):
    overrides = [f"method={method}", *METHODS[method].split(), *ONE]
    federation = run(tmp_path / "federation", *overrides, base=SMALL).folder
    alone = run(tmp_path / "alone", *overrides, "control=alone", base=SMALL).folder
    assert outcome(alone)[0] == outcome(federation)[0]
    assert {(r["bytes_up"], r["bytes_down"], len(r["failures"])) for r in records(alone)} == {
        (0, 0, 0)
    }


def test_the_gain_compares_both_models_among_the_clients_own_labels(tmp_path):
    joined = run(tmp_path / "joined", *RIDGE, base=SMALL)
    alone = run(tmp_path / "alone", *RIDGE, "control=alone", "workers=3", base=SMALL)
    run(tmp_path / "other", *RIDGE, "control=alone", "method.features=8", base=SMALL)
    streams, expected = Digits().streams(joined.config.scenario, 0), []
    for client in streams.clients:
        tasks = streams.tasks(client)
        labels = [part.label for task in tasks for part in task]
        models = faircfl.load_model(joined.folder), faircfl.load_model(alone.folder, client)
        assert sorted(models[1].classes) == sorted(labels)

        def accuracy(model, tasks=tasks, labels=labels):
            right = [
                [answer == p.label for p in task for answer in model.predict(p.raw("test"), labels)]
                for task in tasks
            ]
            return np.mean([np.mean(task) for task in right])

        expected.append([accuracy(model) for model in models])
    study = load_study(tmp_path)
    found = study.clients.query("run == 'joined'")
    assert found[["joined", "alone"]].to_numpy() == pytest.approx(np.array(expected))
    helped = found["joined"] - found["average_accuracy"]  # by having fewer labels to choose from
    assert helped.min() >= 0 and helped.max() > 0
    assert study.run("joined").metrics["gain"] == pytest.approx(-np.diff(expected).mean())
    assert any("its own labels only" in note for note in study.notes)
    assert "its own labels only" in setting_tables(study, study.settings[0])["overview"].note
    assert not list(alone.folder.glob("clients/alone"))
