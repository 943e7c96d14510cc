"""The figures beyond the thesis, worked on paper, and metrics of the user's own."""

import math

import pandas as pd
import pytest

from faircfl.core.errors import UserError
from fairness import Row, Thresholds, Tracker, audit, final_metric, round_metric
from fairness.log import COLUMNS


def audit_of(rows, *options):
    return audit(pd.DataFrame(rows, columns=COLUMNS), *options)


def test_figures_worked_on_paper():
    turns = {
        (1, "a", 1): {"x": (6, 10)},
        (2, "a", 2): {"x": (9, 10), "y": (30, 30)},
        (3, "a", 3): {"x": (5, 10), "y": (15, 30), "z": (8, 10)},
        (1, "b", 1): {"x": (1, 10), "y": (3, 30)},
        (3, "b", 1): {"x": (5, 10), "y": (3, 30)},
    }
    rows = [Row(*t, True, name, *n) for t, counts in turns.items() for name, n in counts.items()]
    # a ends with tasks at 0.5, 0.5 and 0.8, so at 0.6; b with one task at 0.2.
    expected = {
        "worst_tenth_accuracy": 0.2,
        "gini": 2 * 0.4 / (2 * 4 * 0.4),
        "pooled_balanced_accuracy": (10 / 20 + 18 / 60 + 8 / 10) / 3,
        "balanced_accuracy": (0.6 + 0.3) / 2,
        "average_incremental_accuracy": (14 / 50 + 39 / 40 + 28 / 50) / 3,
        "final_pooled_accuracy": 36 / 90,
        "peak_forgetting": (0.4 + 0.5) / 2,
        "constant_accuracy": (1 / 3 + 3 / 4) / 2,
        "equalised_odds_gap": None,
    }
    figures = audit_of(rows).figures
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_the_worst_tenth_rounds_up_and_gini_needs_a_mean():
    rows = [Row(1, f"c{n}", 1, True, "x", n, 20) for n in range(11)]
    assert audit_of(rows).figures["worst_tenth_accuracy"] == pytest.approx(0.025)
    assert audit_of(rows[:1]).figures["gini"] is None


def test_always_answering_no_is_named_for_what_it_is():
    def warnings(found):
        counts = {"no": (93, 93), "yes": (found, 7)}
        rows = [Row(1, "a", 1, True, label, *n) for label, n in counts.items()]
        return " ".join(audit_of(rows).warnings())

    assert "93.0%, is not a point above the 93.0% that always giving" in warnings(0)
    assert "always giving" not in warnings(2)


def rounds_of(*rounds):
    return [
        Row(number, client, 1, number > 1 and client == "a", "x", correct, 10)
        for number, clients in enumerate(rounds, 1)
        for client, correct in clients.items()
    ]


@pytest.mark.parametrize(
    ("rows", "least", "score", "cause"),
    [
        (rounds_of({"a": 1, "b": 1}, {"a": 5, "b": 5}), 0, "daf", "the same test counts"),
        (rounds_of({"a": 1, "b": 2}, {"a": 1, "b": 2}), 0, "daf", "no test count changed"),
        (rounds_of({"a": 1}, {"a": 5}), 0, "daf", "no round had two clients"),
        (rounds_of({"a": 1, "b": 2}), 0, "daf", "two rounds in a row"),
        (rounds_of({"a": 1, "b": 2}, {"a": 5, "b": 2}), 0, "dff", "an earlier task"),
        (rounds_of({"a": 1, "b": 2}, {"a": 5, "b": 2}), 0.8, "daf", "similarity of 0.8"),
    ],
)
def test_it_says_why_fairness_could_not_be_measured(rows, least, score, cause):
    result = audit_of(rows, Thresholds(min_similarity=least))
    assert result.informative(score) == (0, 0)
    assert cause in result.why_unmeasured(score)


@round_metric("Range", higher_is_better=False, unit="points")
def accuracy_range(score):
    return score.log["correct"].max() / 10 - score.accuracy.min() if score.round > 1 else None


@final_metric("Best client")
def best_client(result):
    return result.clients["average_accuracy"].max()


def test_a_metric_is_one_function_live_and_afterwards():
    rows, metrics = (
        rounds_of({"a": 1, "b": 2}, {"a": 5, "b": 2}, {"a": 9, "b": 2}),
        [accuracy_range, best_client],
    )
    result, live, seen = audit_of(rows, None, metrics), Tracker(None, metrics), []
    for number in (1, 2, 3):
        live.update([row for row in rows if row.round == number])
        seen += [live.measure("accuracy_range"), live.measure("best_client")]
    assert seen == pytest.approx([None, 0.2, 0.3, 0.5, 0.7, 0.9])
    printed = result.to_dict()
    assert [r["accuracy_range"] for r in printed["rounds"]] == seen[::2]
    assert (printed["accuracy_range"], printed["best_client"]) == pytest.approx((0.5, 0.9))
    assert (accuracy_range.number(0.5), best_client.number(0.9)) == ("50.0", "0.900")


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("mine", lambda: 1 / 0, "mine failed: ZeroDivisionError"),
        ("mine", lambda: "high", "gave 'high', not a number"),
        ("mine", lambda: math.inf, "gave inf"),
        ("gini", lambda: 1, "already named gini"),
        ("daf_task2", lambda: 1, "already named"),
    ],
)
def test_a_bad_metric_is_named(name, value, said):
    def function(result):
        return value()

    function.__name__ = name
    with pytest.raises(UserError, match=said):
        audit_of(rounds_of({"a": 1}), None, [final_metric("Mine")(function)]).to_dict()
