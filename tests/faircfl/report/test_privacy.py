"""The privacy statement follows from what ran, and the report allows for the noise."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from clinics import PRIVATE_RIDGE, run_on as simulate, save_site, table_of, visits
from network import RealSites, resume_on, run_on, schema_of, site
from scipy.optimize import brentq

from client_app.protocol.replies import Presence, Revision
from client_app.site.spent import charges_in_run
from continual.privacy.spending import Charge, add_up, composed_epsilon
from faircfl import load_study
from faircfl.inference.card import model_card
from faircfl.inference.finished import FinishedRun
from faircfl.inference.site_statement import site_statement
from faircfl.report import page
from faircfl.report.run_view import run_view
from faircfl.report.study import study_of_log
from faircfl.report.study.privacy_costs import privacy_costs
from faircfl.report.study.statements import privacy_statements
from faircfl.report.tables import client_tables, privacy_cost_table, setting_tables
from faircfl.report.verdict import judge
from fairness import audit
from server_app.results.closing_table import closing_tables
from server_app.results.privacy_statement import epsilon_text, statement_of
from server_app.results.run_results import Results
from server_app.store.stored_run import StoredRun
from strategies.federation_state import FederationState, Member

PERSON = "<b>who|"


def epsilon_by_hand(rho):
    """Canonne, Kamath and Steinke's conversion at δ = 1e-6, over a grid of orders."""
    alpha = np.geomspace(1.01, 500, 20_000)
    return (alpha * rho + np.log(1e6 / alpha) / (alpha - 1) + np.log(1 - 1 / alpha)).min()


def composed_by_hand(*epsilons):
    rhos = [brentq(lambda rho, e=e: epsilon_by_hand(rho) - e, 1e-4, 10) for e in epsilons]
    return pytest.approx(epsilon_by_hand(sum(rhos)), abs=1e-3)


def month(name, number, size=120):
    people = [f"p{row // 2}" for row in range(size)]
    return visits(name, number, size).assign(**{PERSON: people})


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """Site `a` has two months and corrects the first. Site `b` has one, and allows only ε = 1."""
    folder = tmp_path_factory.mktemp("private")
    data = folder / "sites"
    for name, number in (("a", 1), ("a", 2), ("b", 1)):
        save_site(data, name, number, month(name, number))
    rules = {"a": {}, "b": {"epsilon": 1.0}}
    nodes = [site(n, data / n, folder / n, exact=False, **rules[n]) for n in rules]
    grid = RealSites(dict(enumerate(nodes, 2)))
    roles = ["data.label=ill", f"data.person='{PERSON}'"]
    schema = schema_of([data / "a", data / "b"], folder / "schema.yaml", *roles)
    base = ["experiment=recommended", "data=sites", "scenario.clients=2"]
    run_on(grid, folder / "run", roles[0], schema, "device=cpu", base=base)
    save_site(data, "a", 1, month("a", 1, 110))
    resume_on(grid, folder / "run")
    return SimpleNamespace(folder=folder, stored=StoredRun.open(folder / "run"))


def card_of(folder, client=None):
    run, inputs = FinishedRun(folder), {"x": {"kind": "vector", "shape": [1]}, "output": "scores"}
    return model_card(run, [client], [run.scorer(client)], inputs, 0.0)


def test_the_server_records_each_sites_own_epsilon_and_composes_its_corrections(real):
    spending = real.stored.status.privacy
    a, b = spending.sites["a"], spending.sites["b"]
    assert (spending.person, a.periods, a.corrections, b.corrections) == (PERSON, 2, 1, 0)
    assert (a.epsilon, b.epsilon, b.over_all_periods) == pytest.approx((3, 1, 1))
    assert a.with_corrections == composed_by_hand(3, 3)
    assert a.over_all_periods == composed_by_hand(3, 3, 3)


def test_the_servers_count_of_releases_is_that_of_the_sites_ledgers(real):
    ledgers = {name: charges_in_run(real.folder / name, real.stored.id) for name in "ab"}
    assert add_up(ledgers, PERSON, False) == real.stored.status.privacy


def test_the_closing_table_the_card_and_the_page_give_the_statement_as_text(real):
    terms = "4.41 or less, δ = 1e-06, for one person's rows in one period, with corrections"
    results = Results(real.stored.audit(), real.stored)
    [line] = [each for each in closing_tables(results) if str(each).startswith("Privacy")]
    assert "epsilon = 5.55 for a person in every period" in line
    card = card_of(real.stored.path)
    assert terms in card and "| b | 1 | 1 | 0 | 1 | 1 |" in card and r"\<b\>who\|" in card
    assert "No outside audit" in card and "not covered" not in card
    assert "shared model only" in card and "each with its personal model" not in card

    study = load_study(real.stored.path)
    [setting] = study.settings
    statements = privacy_statements(study, setting)
    section = page._Section(setting, "", judge(study, setting), {}, {}, (), statements)
    html = page._render(study, [section], None)
    assert "&lt;b&gt;who|" in html and PERSON not in html and "Outside the promise" in html


def test_a_sites_card_goes_by_its_own_ledger_and_promises_nothing_without_it(real, tmp_path):
    card = card_of(real.folder / "b", "b")
    assert "What this site sent is differentially private (ε = 1, " in card and "| a |" not in card
    assert "not covered: a personal model; a calibration fitted at this site" in card
    kept = FinishedRun(shutil.copytree(real.folder / "b", tmp_path / "b")).origin.kept
    next((tmp_path / "b").glob("ledger*")).unlink()
    assert site_statement(kept).headline == "No privacy guarantee can be stated."


def test_a_version_counts_at_its_first_epsilon_even_if_unheard_of_or_withdrawn():
    state = FederationState(run="0", members={"a": Member()})
    presence = Presence(task=1, labels=["x"], samples=9, period="may")
    state.members["a"].record_charges(presence, 3.0)
    state.members["a"].record_charges(presence, 1.0)
    assert state.spending.sites["a"].with_corrections == pytest.approx(3)
    presence.revisions = [Revision(task=1, number=2, period="may", labels=["x"], samples=9)]
    state.members["a"].record_charges(presence, 1.0)
    state.withdraw("a")
    assert state.spending.sites["a"].with_corrections == composed_by_hand(3, 3, 1)
    state.has_exact_replies = True
    assert state.spending is None


def test_an_epsilon_is_never_rounded_down_and_a_huge_one_does_not_overflow():
    assert [*map(epsilon_text, (3 - 1e-12, 3.001, 10.0))] == ["3", "3.01", "10"]
    assert 1e9 < composed_epsilon([1e9]) < 1.001e9


def test_recurring_rows_put_the_total_over_all_periods_in_the_headline():
    spending = add_up({"a": [Charge("may", 0.185), Charge("june", 0.185)]}, None, False)
    assert "every period" not in statement_of(spending, "server").headline
    recurring = statement_of(replace(spending, rows_may_recur=True), "server")
    assert "ε = 4.41 for a row in every period" in recurring.headline


def test_a_simulation_and_an_older_run_claim_no_guarantee(tmp_path, make_run):
    lines = ["privacy.epsilon=2", "faults.accept_duplicates=true"]
    stored = StoredRun.open(
        simulate(table_of("ab", [1, 2]), tmp_path / "run", *lines, base=PRIVATE_RIDGE)
    )
    headline = Results(stored.audit(), stored).privacy.headline
    assert "guarantees nothing (ε = 2, " in headline and "row in every period" in headline
    # The setting alone is no evidence of noise.
    old = StoredRun.open(make_run(tmp_path / "old", changes={"privacy": {"epsilon": 3}}))
    assert "no privacy guarantee" in Results(old.audit(), old).privacy.headline


def test_the_cost_of_privacy_is_paired_by_seed_for_the_mean_the_worst_and_each_group(
    tmp_path, make_run
):
    for epsilon, lost, seeds in ((None, 0, range(4)), (10, 0, [0]), (3, 20, range(3))):
        for seed in seeds:
            changes = {"privacy": {"epsilon": epsilon, "exact": False}}
            folder = make_run(tmp_path / f"{epsilon}-{seed}", seed=seed, changes=changes)
            right = 60 + 10 * seed
            log = "round,client,task,selected,class,correct,total,group\n"
            log += f"1,a,1,1,x,{right},100,m\n"
            log += f"1,b,1,1,x,{right - (lost and lost + seed - 1)},100,f\n"
            (folder / "evaluations.csv").write_text(log)
            status = json.loads((folder / "status.json").read_text()) | {"log_bytes": len(log)}
            (folder / "status.json").write_text(json.dumps(status))
    study = load_study(tmp_path)
    [setting] = study.settings
    names = [each.name.removeprefix("fedcil, random, ") for each in study.variants]
    assert names == ["no privacy", "privacy.epsilon=10", "privacy.epsilon=3"]
    costs = privacy_costs(study, setting)[4:]
    assert {each.whose: round(each.difference, 9) for each in costs} == {
        "mean client": -0.1,
        "worst-served client": -0.2,
        "group 'f'": -0.2,
        "group 'm'": 0,
    }
    assert privacy_cost_table(study, setting).rows[5].cells[1].text == "70.0"
    assert privacy_cost_table(study, setting).rows[5].cells[3].text == "−20.0 ▼"


def noisy_study(noise, totals=(200, 200)):
    """`a` is right on 90% and `b` on 60% of each group's rows, in each of three rounds."""
    rows = [
        (round_, client, 1, True, "x", round(share * total) + round_, total, group, noise, noise, 1)
        for round_ in (1, 2, 3)
        for client, share, total in zip("ab", (0.9, 0.6), totals, strict=True)
        for group in "fm"
    ]
    columns = "round client task selected class correct total group score_noise total_noise fresh"
    return study_of_log(Results(audit(pd.DataFrame(rows, columns=columns.split()))), "log")


def test_noise_widens_the_clients_and_groups_intervals_and_leaves_rounds_open():
    found = []
    for study in (noisy_study(0.1), noisy_study(40.0)):
        [variant] = study.variants
        answers = {each.topic: each for each in judge(study, variant.setting).answers}
        groups = client_tables(study, variant)[1].data
        width = (groups["high"] - groups["low"]).mean()
        found.append((answers["Served worst"].lead, answers["Fair rounds"].lead, width))
    sure, unsure = found
    assert "more than noise" in sure[0] and "may be noise" in unsure[0]
    assert sure[1].startswith("2 of 2 by DAF") and unsure[1].startswith("0 to 2 of 2 by DAF")
    assert sure[2] < 0.1 and unsure[2] > 0.4
    low, high = study.members[0].audit.intervals.figures["average_accuracy"]
    cell = setting_tables(study, variant.setting)["overview"].rows[0].cells[0]
    assert f"[{100 * low:.1f} to {100 * high:.1f}]" in cell.remark
    assert "shared model only" in answers["Accuracy"].detail
    assert run_view(study.members[0])["series"]["daf_high"] == [None, 1, 1]


@pytest.mark.parametrize("total", [0, -3])
def test_a_client_whose_noisy_total_is_not_positive_could_have_any_accuracy(total):
    study = noisy_study(5.0, totals=(200, total))
    lost = study.client_table(study.variants[0]).loc["b"]
    assert [*lost[["accuracy_low", "accuracy", "accuracy_high"]]] == [0, 0.5, 1]
    assert not lost["lead_is_clear"]
