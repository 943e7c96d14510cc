"""A log with privacy noise gives sound figures, whose intervals cover the exact ones."""

import numpy as np
import pandas as pd
import pytest
from held_out import LABELS, Rows

from client_app.protocol.replies import NoisyPeriod, NoisyValues
from continual.privacy.score_shares import AT_AGE, TOTALS
from fairness import LogError, Tracker, audit, format_rows, parse_log, replay
from fairness.log import NoisyGroupRow, NoisyRow, log_header
from strategies.federation_state import Member
from strategies.noisy_releases import enter_period
from strategies.selectors.base import Candidate, SelectionContext
from strategies.selectors.fairfedcs import FairFedCs
from strategies.selectors.thesis import Dynamic


def text_of(rows):
    return log_header(isinstance(rows[0], NoisyGroupRow), noisy=True) + format_rows(rows)


def audit_of(rows):
    return audit(parse_log(text_of(rows).encode()))


def released_rows(rows, seed, client, purpose=AT_AGE[0]):
    """The log's rows for one period, as the site releases them and the server enters them."""
    scored, member = rows.scored(seed), Member()
    tables = {name: scored.release(name) for name in (TOTALS, purpose)}
    releases = {
        name: NoisyValues(values=each.values.tolist(), deviation=each.deviation, round=1)
        for name, each in tables.items()
    }
    period = NoisyPeriod(
        task=1,
        split="test",
        period=None,
        labels=LABELS,
        groups=[""],
        held=LABELS,
        releases=releases,
    )
    enter_period(member, period, models=0)
    scoring = member.scores["test"][1].scoring
    noise = (scoring.score_noise, scoring.total_noise, True)
    return [NoisyRow(1, client, 1, True, c.name, c.correct, c.total, *noise) for c in scoring.cells]


def coverage(size, clients=600, purpose=AT_AGE[0]):
    """The share of clients whose interval covers their exact accuracy, and its mean width."""
    rng = np.random.default_rng(size)
    data = {f"{n}": Rows.random(size, rng.uniform(0.6, 0.95), rng) for n in range(clients)}
    log = [row for n, own in data.items() for row in released_rows(own, int(n), n, purpose)]
    intervals = audit_of(log).intervals.client_accuracy
    low, high = np.array([intervals[name] for name in data]).T
    exact = np.array([own.right.mean() for own in data.values()])
    return np.mean((low <= exact) & (exact <= high)), np.mean(high - low)


@pytest.mark.parametrize(("size", "widest"), [(20, 0.65), (100, 0.15), (1000, 0.015)])
def test_a_clients_interval_covers_its_exact_accuracy_95_times_in_100(size, widest):
    covered, width = coverage(size)
    assert 0.93 <= covered <= 0.985
    assert width < widest


def test_the_mean_of_many_small_periods_is_not_biased_by_impossible_counts():
    rng = np.random.default_rng(0)
    data = {f"{n}": Rows.random(25, 0.97, rng) for n in range(1000)}
    log = [row for name, own in data.items() for row in released_rows(own, int(name), name)]
    assert any(row.correct > row.total for row in log)
    result, exact = audit_of(log), [own.right.mean() for own in data.values()]
    assert result.figures["average_accuracy"] == pytest.approx(np.mean(exact), abs=0.012)
    for name, value in ("average_accuracy", np.mean(exact)), ("worst_client_accuracy", min(exact)):
        low, high = result.intervals.figures[name]
        assert low <= value <= high


def test_the_gap_between_groups_allows_for_the_noise():
    def gap(score_noise):
        counts = {"f": 950, "m": 800, "nobody": -3}
        return audit_of(
            [
                NoisyGroupRow(1, "a", 1, True, "yes", c, 1000 if c > 0 else 2, g, score_noise, 4, 1)
                for g, c in counts.items()
            ]
        ).gap

    quiet, loud = gap(1), gap(80)
    assert quiet.gap == loud.gap == pytest.approx(0.15, abs=0.001)
    assert (quiet.lead_is_clear, loud.lead_is_clear) == (True, False)
    assert loud.low == 0 < quiet.low < quiet.high < loud.high


def two_clients(noise):
    """In round 2 nothing is scored. In round 3, `b` has lost 40 points on its first class."""
    rows = []
    for number, task, fresh in ((1, 1, True), (2, 1, False), (3, 2, True)):
        for client in "ab":
            correct = 50 if (number, client) == (3, "b") else 90
            rows.append(NoisyRow(number, client, task, True, "x", correct, 100, noise, 1, fresh))
    return rows


def test_counts_that_stand_are_not_judged_and_loud_noise_settles_nothing():
    quiet = audit_of(two_clients(0.5))
    assert quiet.rounds["daf"].isna().tolist() == [True, True, False]
    assert quiet.intervals.temporal_fairness == {"daf": {2: (0, 0)}, "dff": {2: (0, 0)}}
    assert quiet.warnings() == []
    loud = audit_of(two_clients(30.0)).to_dict()
    assert loud["temporal_fairness"] == {"daf": {2: 0}, "dff": {2: 0}}
    assert loud["intervals"]["temporal_fairness"] == {"daf": {2: (0, 1)}, "dff": {2: (0, 1)}}
    assert "could reverse 2 of the 2" in loud["warnings"][0]


def picked_after(selector, rows):
    """The selector's next state, given a log."""
    history = replay(parse_log(text_of(rows).encode()))
    candidates = [Candidate(name, 1, ("x",), 100) for name in "ab"]
    context = SelectionContext(rows[-1].round + 1, history, candidates, 1, np.random.default_rng(0))
    return selector.select(context, {})[1]


def test_selectors_act_on_neither_noise_nor_counts_that_stand():
    assert picked_after(Dynamic(), two_clients(0.5))["position"] == 1
    assert picked_after(Dynamic(), two_clients(30.0))["position"] == 0
    assert picked_after(FairFedCs(), two_clients(0.5))["turns"]
    assert not picked_after(FairFedCs(), two_clients(0.5)[:4])["turns"]


def test_a_tracker_agrees_with_the_audit_on_absurd_counts():
    rng, tracker, log = np.random.default_rng(0), Tracker(), []
    for number in range(1, 9):
        task = (number + 1) // 2
        rows = [
            NoisyRow(
                number, client, task, True, f"{n}", *rng.integers(-4, 9, 2).tolist(), 2, 4, fresh
            )
            for client in "abc"
            for n, fresh in enumerate((rng.random(task) < 0.7).tolist())
        ]
        assert all(0 <= accuracy <= 1 for accuracy in tracker.update(rows).accuracy)
        log += rows
    whole = audit_of(log)
    assert len(whole.log) == len(log)
    pd.testing.assert_frame_equal(tracker.audit().rounds, whole.rounds)
    assert all(np.isfinite(value) for value in whole.figures.values() if value is not None)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(",0.5,", ",-1,", "score_noise is -1"), (",0.5,", ",x,", "a number"), ("fresh", "f", "fresh")],
)
def test_a_log_whose_noise_is_not_described_is_refused(old, new, cause):
    with pytest.raises(LogError, match=cause):
        parse_log(text_of(two_clients(0.5)).replace(old, new).encode())
