"""What a selector is told in a real run, and what becomes of its state."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from clinics import save_site, visits
from network import RealSites, run_on, site
from support import SMALL, records, run, stop_at

import faircfl
from faircfl.core.errors import UserError
from faircfl.running.runs import Run
from server_app.opening import stored_config

RIDGE = [*SMALL, "method=ridge", "method.features=16"]
CROWD = [
    *("experiment=crowd", "data=digits", "method.features=16", "workers=1"),
    *("scenario.clients=20", "scenario.clients_per_round=1", "scenario.rounds_per_task=2"),
]


@dataclass(frozen=True)
class Diarist(faircfl.Random):
    def observe(self, outcome, state):
        names = [client.name for client in outcome.trained]
        entry = [outcome.round, names, outcome.history.measure("daf")]
        return {"seen": [*state.get("seen", []), entry]}


def test_a_selector_observes_every_round_and_the_run_returns_its_last_state(tmp_path):
    done = run(tmp_path, "steer_on=test", base=RIDGE, strategy=Diarist())
    expected = [[each["round"], each["trained"], each["daf"]] for each in records(tmp_path)]
    assert len(expected) == 4
    assert expected[-1][2] is not None
    assert done.selector_state == {"seen": expected}


def test_a_planner_counts_the_samples_that_were_dealt_and_resumes_with_them(tmp_path):
    whole = run(tmp_path / "whole", base=CROWD)
    partition = pd.read_csv(whole.folder / "partition.csv", dtype={"class": str})
    turns = {(name, each["task"]) for each in records(whole.folder) for name in each["trained"]}
    used = partition[[turn in turns for turn in zip(partition.client, partition.task, strict=True)]]
    assert len(turns) == 8
    assert whole.selector_state["learnt"] == used.groupby("class")["train"].sum().to_dict()

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", base=CROWD, callbacks=[stop_at(3)])
    resumed = faircfl.resume(tmp_path / "cut", quiet=True)
    assert resumed.selector_state == whole.selector_state
    picks = [[each["picks"] for each in records(done.folder)] for done in (whole, resumed)]
    assert picks[0] == picks[1]


def test_a_private_site_tells_only_noisy_samples_by_label(tmp_path):
    save_site(tmp_path / "sites", "a", 1, visits("a", 1, 900))
    base = ["method=ridge", "strategy=worst_off", "data=sites", "scenario.clients=1"]

    def told(name, exact):
        grid = RealSites({2: site("a", tmp_path / "sites" / "a", tmp_path / name, exact=exact)})
        folder = run_on(grid, tmp_path / f"{name}-run", "data.label=ill", base=base)
        return Run.of(stored_config(folder, [])).selector_state["learnt"]

    exact, noisy = told("exact", True), told("noisy", False)
    assert noisy != exact
    assert noisy == pytest.approx(exact, abs=5 * 4.2)  # which is the deviation of the noise


@pytest.mark.parametrize("hook", ["select", "observe"])
@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"a": np.zeros(2)}, "ndarray is not JSON serializable"),
        ({"a": {"b"}}, "set is not JSON serializable"),
        ({"a": [{1: 2}]}, "the key 1 is not text"),
        ({"a": float("inf")}, "not JSON compliant"),
        (None, "must return a dictionary"),
    ],
)
def test_a_state_that_cannot_be_stored_is_refused_by_name(tmp_path, hook, state, cause):
    @dataclass(frozen=True)
    class Hoarder(faircfl.Random):
        def select(self, context, before):
            return super().select(context, before)[0], state if hook == "select" else {}

        def observe(self, outcome, before):
            return state

    with pytest.raises(UserError, match=f"Hoarder.{hook} .*{cause}"):
        run(tmp_path, base=RIDGE, strategy=Hoarder())


def test_a_selector_need_not_be_a_subclass_nor_observe(tmp_path):
    @dataclass(frozen=True)
    class First:
        def select(self, context, state):
            return [faircfl.Pick(context.candidates[0].name, "first")], {"round": context.round}

    assert run(tmp_path, base=RIDGE, strategy=First()).selector_state == {"round": 4}
