"""A real federation that lives on: it waits, takes new data, refuses a copy, loses a site."""

import json
import time

import numpy as np
import pytest
from clinics import RIDGE, save_site, visits, weights
from flower_routes import assert_only_the_fleet_api_is_open
from flower_support import ROOT, approve_exact_runs, rounds, run_config, wait_until
from network import schema_of
from support import run, status

import faircfl
from faircfl.cli import main
from faircfl.federation.local import LocalFederation

SETTINGS = [*RIDGE, "data=sites", "data.label=ill", "scenario.clients=2"]
SETTINGS += ["scenario.clients_per_round=2", "faults.query_timeout=300"]
IDLE_SECONDS = 60


@pytest.fixture
def federation(tmp_path):
    for site in "ab":
        save_site(tmp_path / "sites", site, 1)
    federation = LocalFederation(tmp_path, tmp_path / "sites")
    try:
        federation.start(["a", "b"])
        yield federation
    finally:
        federation.stop()


def start(federation, *overrides, resume=""):
    answer = federation.flwr("run", str(ROOT), "--format=json", run_config(overrides, resume))
    return json.loads(answer)["run-id"]


def flowers_status(federation, run_id):
    answer = federation.flwr("list", f"--run-id={run_id}", "--format=json")
    return json.loads(answer)["runs"][0]["status"]


@pytest.mark.slow
def test_a_year_in_small(federation, tmp_path):
    sites, folder, new = tmp_path / "sites", tmp_path / "run", visits("a", 9)

    def accuracy():
        return np.mean(faircfl.load_model(folder).predict(new) == new["ill"])

    def wait_for(what, condition):
        """The model is of use throughout."""

        def holds():
            now = status(folder)
            assert now["state"] != "failed", now["error"]
            assert not now.get("model") or accuracy() > 0.8
            time.sleep(1)
            return now["state"] == "waiting" and condition(now)

        wait_until(holds, what)

    def sizes():
        kept = [each for each in folder.rglob("[!.]*") if each.name != "status.json"]
        return {each: each.stat().st_size for each in kept}

    schema = schema_of([sites], tmp_path / "schema.yaml", "data.label=ill")
    exact = approve_exact_runs(federation, sites)
    run_id = start(
        federation, *SETTINGS, *exact, "service=true", "poll_seconds=10", f"output={folder}"
    )
    wait_for("the first month", lambda now: now["model"] == 1)
    before, idle_since = sizes(), time.time()
    if not federation.why_no_proxy:
        assert_only_the_fleet_api_is_open(federation)
    wait_for("a minute", lambda now: now["sites"]["b"]["last_contact"] > idle_since + IDLE_SECONDS)
    assert (status(folder)["round"], sizes()) == (1, before)
    assert main(["status", str(folder)]) == 0

    save_site(sites, "a", 2)
    wait_for("the second month", lambda now: now["model"] == 2)
    assert [(record["model"], record["failures"]) for record in rounds(folder)] == [
        (1, []),
        (2, []),
    ]
    assert not np.array_equal(weights(folder), weights(folder, "models/000001.safetensors"))

    save_site(sites, "b", 2, visits("b", 1))
    wait_for("the refusal", lambda now: now["sites"]["b"]["problem"])
    assert "cannot use one of its files" in status(folder)["sites"]["b"]["problem"]
    assert "month-2 of b is a duplicate" in federation.nodes["b"].output
    assert "notice: b was left out" in federation.nodes["b"].output
    assert main(["status", str(folder)]) == 1

    federation.flwr("stop", str(run_id))
    wait_until(lambda: main(["withdraw", str(folder), "b", "--purge"]) == 0, "the run to stop")
    assert main(["status", str(folder)]) == 2
    start(federation, resume=folder)
    wait_for("the model's scores", lambda now: now["model"] == 4)
    assert "b was withdrawn from this run" in federation.nodes["b"].output
    assert (rounds(folder)[-1]["trained"], main(["status", str(folder)])) == ([], 0)

    (sites / "b").rename(tmp_path / "b")
    only_a = ["scenario.clients=1", "scenario.clients_per_round=1", f"data.path={sites}"]
    never = run(tmp_path / "never", *only_a, schema, base=SETTINGS).folder
    np.testing.assert_allclose(weights(folder), weights(never), atol=1e-6)

    refused = start(federation, "data=digits", f"output={tmp_path / 'refused'}")
    wait_until(lambda: flowers_status(federation, refused).startswith("finished"), "a failure")
    assert flowers_status(federation, refused) == "finished:failed"
    assert "use data=sites" in status(tmp_path / "refused")["error"]
    assert "Traceback" not in federation.flwr("log", str(refused), "--show")
