"""A real federation whose nodes, data and server come and go."""

import csv

import pytest
from flower_support import (
    ON_SITES,
    ROOT,
    approve_exact_runs,
    deal_sites,
    rounds,
    run_config,
    wait_until,
)
from support import status

from faircfl.federation.local import LocalFederation


@pytest.mark.slow
@pytest.mark.timing
def test_the_run_outlasts_a_killed_node_a_late_one_new_data_and_a_killed_server(tmp_path):
    sites, run = tmp_path / "sites", tmp_path / "run"
    growing, steady, killed, late = names = deal_sites(sites, clients=4)
    federation = LocalFederation(tmp_path, sites)
    exact = approve_exact_runs(federation, sites)
    for name in names:
        (sites / name / "task-2.npz").rename(sites / name / "task-2.part")
    overrides = [*ON_SITES, *exact, "strategy=everyone", "scenario.clients=3", "scenario.rounds=5"]

    def wait_for_round(number):
        wait_until(lambda: status(run)["round"] >= number or status(run).get("error"), "a round")
        assert status(run)["error"] is None

    try:
        federation.start([growing, steady, killed])
        federation.register(late)
        federation.flwr("run", str(ROOT), run_config([*overrides, f"output={run}"]))

        wait_for_round(1)
        node = federation.nodes[killed]
        wait_until(lambda: node.output.count("Receiving: train") == 2, "its second turn")
        federation.stop_nodes([killed], grace=0)
        federation.start_node(late)

        wait_for_round(2)
        federation.start_node(killed)

        wait_for_round(3)
        federation.stop_server(grace=0)
        before_restart = rounds(run)
        (sites / growing / "task-2.part").rename(sites / growing / "task-2.npz")
        federation.start_server()
        said = federation.flwr("run", str(ROOT), "--stream", run_config(resume=run))
    finally:
        federation.stop()

    assert "after round 3" in said
    assert status(run)["state"] == "finished", said
    log = rounds(run)
    assert log[:3] == before_restart
    assert [record["round"] for record in log] == [1, 2, 3, 4, 5]
    assert (log[0]["trained"], log[0]["absent"]) == ([growing, steady, killed], [])
    assert (log[1]["trained"], log[1]["absent"]) == ([growing, steady], [])
    assert late in log[2]["trained"]
    assert (log[4]["trained"], log[4]["absent"]) == (names, [])
    # A node that had lost its state would report a failure of the stage "state".
    failures = [(r["round"], f["client"], f["stage"]) for r in log for f in r["failures"]]
    # The killed one had answered round 2's roll call with its last evaluation.
    assert failures == [(2, killed, "train"), (2, killed, "evaluate")]

    with (run / "evaluations.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))

    def classes(client, round_):
        return {r["class"] for r in rows if (r["client"], int(r["round"])) == (client, round_)}

    assert classes(killed, 2) == set()
    assert classes(growing, 3) == classes(steady, 5)
    assert len(classes(growing, 5) - classes(growing, 3)) == 2
