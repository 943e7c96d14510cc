"""No reachable client's task goes untrained, and no round is played for nothing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from clinics import RIDGE, run_on, save_site, table_of, weights
from hypothesis import given, settings, strategies as st
from network import RealSites, run_on as run_on_grid, site, tampered
from support import config_of, records, run, status, stop_at

import faircfl
from client_app.protocol.requests import TrainRequest
from faircfl import Pick, Selector
from strategies.every_task import REASON, with_every_task

CHEAP = ["method=majority", "device=cpu", "workers=1", "scenario.tasks=3"]
DEFAULT_PACE = [line for line in RIDGE if not line.startswith(("strategy", "scenario"))]


@dataclass(frozen=True)
class Favourites(Selector):
    """It picks the same clients for ever."""

    def select(self, context, state):
        names = sorted(each.name for each in context.candidates)
        return [Pick(name, "a favourite") for name in names[: context.count]], state


def unlearnt(done):
    trained = done.audit.history.groupby(["client", "task"])["selected"].any()
    return list(trained.index[~trained])


@settings(deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 5), max_size=12), st.integers(1, 4), st.randoms())
def test_every_deadline_is_met_whenever_the_picks_allow_it(rounds, count, random):
    deadlines = {f"c{number}": left for number, left in enumerate(rounds)}
    is_possible = all(sum(left <= last for left in rounds) <= count * last for last in range(6))
    missed, rng = [], np.random.default_rng(0)
    while deadlines:
        wishes = [Pick(f"c{number}", "") for number in random.sample(range(14), count)]
        picked = [pick.client for pick in with_every_task(wishes, deadlines, count, rng)]
        assert len(set(picked)) == len(picked) == count
        left = {name: each - 1 for name, each in deadlines.items() if name not in picked}
        missed += [name for name in left if not left[name]]
        deadlines = {name: each for name, each in left.items() if each}
    assert bool(missed) != is_possible


def test_a_selector_is_overruled_only_at_the_last_moment_and_the_reason_says_so(tmp_path):
    lines = [*CHEAP, "scenario.rounds_per_task=3"]
    done = run(tmp_path / "on", base=lines, strategy=Favourites())
    ruled = [sum(pick["reason"] == REASON for pick in r["picks"]) for r in records(done.folder)]
    assert (unlearnt(done), ruled) == ([], [0, 0, 2] * 3)
    off = run(
        tmp_path / "off", "scenario.learn_every_task=false", base=lines, strategy=Favourites()
    )
    assert len(unlearnt(off)) == 6


def test_picks_that_the_user_has_limited_stay_the_selectors(tmp_path):
    lines = ["scenario.clients_per_round=1", "scenario.rounds_per_task=2"]
    done = run(tmp_path, *lines, base=CHEAP, strategy=Favourites())
    assert [record["trained"] for record in records(done.folder)] == [["client-0"]] * 6


@pytest.mark.parametrize("more", ["scenario.stagger=2", "scenario.clients=12", "scenario.away=0.3"])
def test_it_holds_on_own_clocks_in_a_crowd_and_when_clients_come_and_go(more, tmp_path):
    done = run(tmp_path, more, "scenario.rounds_per_task=3", base=CHEAP, strategy=Favourites())
    assert unlearnt(done) == []


def test_a_task_is_lengthened_for_a_client_that_fails_in_its_last_round(tmp_path):
    def spoil(request, header, content):
        if request.round == 2:
            del header["answers"][max(header["answers"])]

    lines = [*CHEAP, "scenario.rounds_per_task=2", "strategy=round_robin"]
    done = faircfl.resume(run_on_grid(tampered(TrainRequest, spoil), tmp_path, base=lines))
    assert unlearnt(done) == []
    assert [record["task"] for record in records(tmp_path)] == [1, 1, 1, 2, 2, 3, 3]
    assert (status(tmp_path)["round"], status(tmp_path)["rounds"]) == (7, 7)


@pytest.mark.parametrize("study", ["study", "study_churn", "churn", "thesis"])
def test_the_studies_of_selectors_turn_the_rule_off(study):
    assert not config_of([f"experiment={study}", "output=x"]).scenario.learn_every_task


def test_one_task_holds_all_the_users_classes(tmp_path):
    table = (
        table_of("abc", [1]).assign(ill=lambda rows: rows["age"].round() % 5).drop(columns="month")
    )
    done = run(
        tmp_path, "scenario.tasks=1", base=RIDGE, data=faircfl.from_frame(table, label="ill")
    )
    assert set(pd.read_csv(done.folder / "partition.csv").groupby("client")["class"].nunique()) == {
        5
    }


@pytest.mark.parametrize("selector", [None, Favourites()])
def test_a_period_under_ridge_ends_when_everyone_has_sent_their_sums(selector, tmp_path):
    table = pd.concat([table_of("abcde", [1, 2]), table_of("abc", [3])])
    folder = run_on(table, tmp_path / "run", base=DEFAULT_PACE, strategy=selector)
    played = [(len(r["trained"]), r.get("model"), r["bytes_up"] > 0) for r in records(folder)]
    assert played == [(3, None, True), (2, 1, True), (3, None, True), (2, 2, True), (3, 3, True)]
    at_once = run_on(table, tmp_path / "at-once")
    np.testing.assert_allclose(weights(folder), weights(at_once), atol=1e-5)


def test_a_run_that_skips_rounds_resumes_as_if_unbroken(tmp_path):
    table = table_of("abcde", [1, 2])
    whole = run_on(table, tmp_path / "whole", base=DEFAULT_PACE)
    for stop in (1, 2, 3):
        folder = tmp_path / f"stop-{stop}"
        with pytest.raises(KeyboardInterrupt):
            run_on(table, folder, base=DEFAULT_PACE, callbacks=[stop_at(stop)])
        faircfl.resume(folder, quiet=True)
        for log in ("evaluations.csv", "validation.csv"):
            assert (folder / log).read_bytes() == (whole / log).read_bytes()


def real_sites(tmp_path, months):
    for name, count in months.items():
        for month in range(1, count + 1):
            save_site(tmp_path / "sites", name, month)
    configs = [site(name, tmp_path / "sites" / name, tmp_path / name) for name in months]
    return RealSites(dict(enumerate(configs, 2)))


REAL = ["data=sites", "data.label=ill", "scenario.clients=2", "faults.retry_pause=0"]


def test_a_real_run_goes_on_until_no_site_has_a_month_waiting(tmp_path):
    folder = run_on_grid(
        real_sites(tmp_path, {"a": 7, "b": 3}), tmp_path / "run", *REAL, base=DEFAULT_PACE
    )
    assert [record["trained"] for record in records(folder)] == [["a", "b"]] * 3 + [["a"]] * 4
    assert (status(folder)["state"], status(folder)["model"]) == ("finished", 7)


@pytest.mark.parametrize("method", [DEFAULT_PACE, ["method=majority", "device=cpu"]])
def test_a_real_run_of_a_set_length_learns_each_of_its_tasks_and_no_more(method, tmp_path):
    few = ["scenario.tasks=2", "scenario.rounds_per_task=1"]
    grid = real_sites(tmp_path, dict.fromkeys("abcd", 3))
    folder = run_on_grid(grid, tmp_path / "run", *REAL, *few, "scenario.clients=4", base=method)
    assert unlearnt(faircfl.resume(folder, quiet=True)) == []
    assert [each["task"] for each in status(folder)["sites"].values()] == [2] * 4
