"""Under privacy only noisy scores leave a site, and only they steer a simulation."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import probes
import pytest
import torch
from clinics import COLUMNS, save, save_site, table_of, visits
from network import RealSites, resume_on, run_on, simulated, site
from support import records, run, status, stop_at

import faircfl
from benchmarks.score_coverage import scorings
from client_app import wire
from client_app.noisy_scorer import scores_row_by_row
from client_app.outbox import Withheld, apply_rules
from client_app.policy import Policy
from client_app.protocol.replies import (
    Counts,
    Evaluation,
    Margins,
    NoisyPeriod,
    NoisyScores,
    NoisyValues,
)
from client_app.protocol.requests import Wanted
from continual.data.types import Spec
from continual.methods.base import CPU, BadUpdate
from continual.privacy.score_shares import AT_AGE, TOTALS
from faircfl.cli import main
from fairness import read_log
from strategies.noisy_releases import check_scores

MEMORY = "probes.Remembering"
SITES = ["experiment=recommended", "data=sites", "scenario.clients=2", "device=cpu"]


def edited(message, change):
    header = json.loads(wire.header_of(message.content))
    change(header)
    message.content[wire.HEADER]["json"] = json.dumps(header)
    return message


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """A run in whose second month the labels of `b` are reversed, and `a` has only one."""
    folder, seen = tmp_path_factory.mktemp("real"), []
    for name in "ab":
        save_site(folder / "sites", name, 1, visits(name, 1, 900))
    save_site(folder / "sites", "a", 2, visits("a", 2, 900).query("ill == 'no'"))
    save_site(folder / "sites", "b", 2, visits("b", 2, 500, sign=-1))
    nodes = [site(name, folder / "sites" / name, folder / name, exact=False) for name in "ab"]

    def keep(message, deliver):
        reply = deliver(message)
        if message.metadata.message_type.startswith("evaluate"):
            seen.append((message, deliver, json.loads(wire.header_of(reply.content))))
        return reply

    grid = RealSites(dict(enumerate(nodes, 2)), keep)
    run_on(grid, folder / "run", "data.label=ill", "data.group=sex", base=SITES)
    return SimpleNamespace(folder=folder, run=folder / "run", nodes=nodes, seen=[*seen], grid=grid)


def test_a_site_sends_every_public_cell_and_the_same_bytes_for_another_model(real):
    def without_classes(header):
        header["agreement"]["known"] = []

    assert len({message.metadata.message_type for message, _, _ in real.seen}) == 3
    for message, deliver, reply in real.seen:
        [answer] = reply["answers"].values()
        for period in NoisyScores(**answer).periods:
            assert (period.labels, period.groups) == (["no", "yes"], ["", "f", "m"])
        again = deliver(edited(message, without_classes))
        assert json.loads(wire.header_of(again.content))["answers"] == reply["answers"]


def test_a_site_that_is_asked_for_exact_or_unplanned_scores_sends_none(real):
    message, deliver, _ = real.seen[0]

    def reply_to(wanted):
        asked = edited(message, lambda header: header["clients"]["a"].update(wanted=wanted))
        return json.loads(wire.header_of(deliver(asked).content))

    before = json.loads(wire.header_of(message.content))["clients"]["a"]["wanted"]
    assert reply_to(None)["answers"] == {"a": {"periods": []}}
    assert not reply_to([{"task": 1, "split": "test", "purposes": ["more"]}])["answers"]
    assert reply_to(before)["answers"]["a"]["periods"]


def test_a_real_runs_figures_have_intervals_near_the_exact_ones_and_drift_is_seen(real, capsys):
    table = scorings(real.run, real.nodes)
    assert len(table) == 6
    # One interval in twenty misses, so each is tripled.
    assert ((table["accuracy"] - table["exact"]).abs() < 1.5 * (table["high"] - table["low"])).all()
    assert "fell to" in status(real.run)["sites"]["b"]["drift"][0]
    capsys.readouterr()
    assert main(["audit", str(real.run), "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    low, high = figures["intervals"]["figures"]["average_accuracy"]
    assert low < figures["average_accuracy"] < high
    assert figures["auroc"] > 0.6 and "at_end_low" in figures["periods"]["month-2"]
    assert figures["rounds"][-1]["daf_high"] is not None


def test_a_corrected_period_is_scored_anew_and_a_deleted_one_keeps_its_counts(real):
    copy = shutil.copytree(real.run, real.folder / "copy")
    data = shutil.copytree(real.folder / "sites", real.folder / "sites.bak")
    save_site(real.folder / "sites", "b", 2, visits("b", 2, 500))
    (real.folder / "sites" / "a" / "month-1.csv").unlink()
    resume_on(real.grid, copy)
    shutil.copytree(data, real.folder / "sites", dirs_exist_ok=True)
    assert not any(record["failures"] for record in records(copy))
    log = read_log(copy / "evaluations.csv").query("round == round.max()")
    assert not log.query("client == 'a' and `class` == 'yes'")["fresh"].any()
    corrected = log[(log["client"] == "b") & log["class"].str.contains("@")]
    assert corrected["fresh"].all() and corrected["correct"].sum() > 0.55 * corrected["total"].sum()


def test_a_plug_ins_predictor_remembers_no_row_and_its_errors_stay_at_the_site(tmp_path):
    save_site(tmp_path / "sites", "a", 1)
    node = site("a", tmp_path / "sites" / "a", tmp_path / "a", exact=False, classes=[MEMORY])
    lines = ["data=sites", "data.label=ill", "scenario.clients=1", "scenario.clients_per_round=1"]
    lines += [
        "method=fedavg",
        f"method._target_={MEMORY}",
        "method.local_steps=1",
        "scenario.rounds=1",
        "device=cpu",
    ]
    while_scoring = []

    def watch(message, deliver):
        probes.rows_seen.clear()
        reply = deliver(message)
        if message.metadata.message_type.startswith("evaluate"):
            while_scoring.extend(probes.rows_seen)
        return reply

    folder = run_on(RealSites({2: node}, watch), tmp_path / "run", base=lines)
    assert len(while_scoring) > 20 and set(while_scoring) == {1}
    assert not records(folder)[0]["failures"]


@pytest.mark.parametrize("exact", [Counts(counts={}), Evaluation(counts={}), Margins(margins={})])
def test_the_outbox_of_a_private_site_refuses_exact_scores(exact):
    assert apply_rules(exact, Policy(1, is_real_site=True)) == exact
    with pytest.raises(Withheld):
        apply_rules(exact, Policy(1, is_real_site=True, is_private=True))


def test_no_row_sways_another_through_a_batch_or_an_error():
    def predictor(x, task):
        if (x > 50).any():
            raise ValueError("too large")
        return torch.cat([x, x.mean().expand_as(x)], 1)

    def scores(*values):
        part = SimpleNamespace(inputs=lambda split, scaling: np.float32(values)[:, None])
        setup = SimpleNamespace(spec=Spec("vector", (1,)), device=CPU, capacity=2)
        method = SimpleNamespace(encode=lambda setup, x: x)
        return np.concatenate(
            [*scores_row_by_row(method, setup, lambda: predictor, part, "test", 0)]
        )

    more = scores(1, 2, 40, 99)
    assert (more[:2] == scores(1, 2)).all() and np.isnan(more[3]).all()


@pytest.mark.parametrize(
    ("totals", "leads", "cause"),
    [([[-3]], [[4]], None), ([[10]], [[90]], "cannot explain"), ([[9]], [[1, 2]], "shape")],
)
def test_the_server_takes_negative_counts_but_not_impossible_ones(totals, leads, cause):
    releases = {
        purpose: NoisyValues(values=values, deviation=2, round=1)
        for purpose, values in ((TOTALS, totals), (AT_AGE[0], leads))
    }
    period = NoisyPeriod(
        task=1, split="test", period=None, labels=["a"], groups=[""], held=["a"], releases=releases
    )
    given = NoisyScores(periods=[period]), [Wanted(task=1, split="test", purposes=[AT_AGE[0]])], "a"
    if cause is None:
        check_scores(*given)
    else:
        with pytest.raises(BadUpdate, match=cause):
            check_scores(*given)


def test_a_simulation_steers_by_noisy_counts_whatever_its_nodes_and_resumes(tmp_path):
    path = save(table_of("abc", [1, 2]), tmp_path / "visits.csv")
    lines = [*COLUMNS, f"data.path={path}", "privacy.epsilon=3", "steer_on=test", "device=cpu"]
    lines += ["method=fedavg", "method.local_steps=2", "strategy=low_accuracy", "workers=1"]
    lines += ["scenario.rounds_per_task=5", "scenario.clients_per_round=1"]
    run_on(simulated(nodes=2), tmp_path / "whole", base=lines)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", base=lines, callbacks=[stop_at(4)])
    faircfl.resume(tmp_path / "cut", quiet=True)
    for log in ("evaluations.csv", "validation.csv"):
        assert (tmp_path / "cut" / log).read_bytes() == (tmp_path / "whole" / log).read_bytes()
    assert "fresh" not in read_log(tmp_path / "whole" / "evaluations.csv")
    fresh = read_log(tmp_path / "whole" / "validation.csv").groupby("round")["fresh"].all()
    assert fresh.tolist() == [True, False, True, False, True] * 2
