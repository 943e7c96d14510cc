"""Balanced accuracy against scikit-learn, on people whose labels and answers are known."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from fairness import Tracker, audit, replay
from fairness.design import Design


def people_with(labels, shares=None, size=900):
    """Each label is found less often than the one before it, and less often in later periods."""
    rng = np.random.default_rng(0)
    truth, period = rng.choice(len(labels), size, p=shares), rng.integers(1, 4, size)
    is_right = rng.random(size) < 1.1 - 0.6 * truth / len(labels) - 0.15 * period
    answer = np.where(is_right, truth, (truth + 1) % len(labels))
    names = np.array(labels)
    clients = rng.integers(0, 20, size).astype(str)
    return pd.DataFrame(
        {"client": clients, "period": period, "truth": names[truth], "answer": names[answer]}
    )


def log_of(people):
    """A round for each period, with classes named as a run names them."""
    right = (people["truth"] == people["answer"]).rename("right")
    counts = right.groupby([people["client"], people["truth"], people["period"]])
    counts = counts.agg(correct="sum", total="size").reset_index()
    returns = counts.duplicated(["client", "truth"])
    counts["class"] = counts["truth"] + ("@" + counts["period"].astype(str)).where(returns, "")
    rounds = [counts[counts["period"] <= n].assign(round=n, task=n) for n in (1, 2, 3)]
    return pd.concat(rounds).assign(selected=1)


def scikit_learns(people):
    return pytest.approx(balanced_accuracy_score(people["truth"], people["answer"]))


def test_a_rare_label_that_is_never_found_scores_one_half():
    people = people_with(["well", "ill"], [0.98, 0.02]).assign(answer="well")
    figures = audit(log_of(people)).figures
    assert figures["pooled_balanced_accuracy"] == scikit_learns(people) == 0.5
    assert figures["balanced_accuracy"] > 0.7


@pytest.mark.parametrize(
    "labels",
    [["no", "yes"], ["help@north", "help@south", "sales@north"], ["@a", "@b", "c@", "d@e@f"]],
)
def test_a_log_alone_pools_each_label_over_clients_and_periods(labels):
    people = people_with(labels)
    log = log_of(people)
    assert audit(log).figures["pooled_balanced_accuracy"] == scikit_learns(people)
    assert replay(audit(log).log).measure("pooled_balanced_accuracy") == scikit_learns(people)


def test_a_label_whose_first_class_was_never_tested_is_still_one_label():
    people = people_with(["no", "yes"])
    log = log_of(people)
    log["class"] = log["truth"] + "@" + log["period"].astype(str)
    assert audit(log).figures["pooled_balanced_accuracy"] == scikit_learns(people)


def test_the_models_labels_tell_a_label_with_an_at_from_a_return():
    labels = ("care", "care@home", "none")
    people = people_with(labels)
    result = audit(log_of(people)).with_design(Design(labels=labels))
    assert result.figures["pooled_balanced_accuracy"] == scikit_learns(people)
    assert set(result.class_labels.values()) == set(labels)


def test_a_sample_that_clients_share_counts_once():
    people = people_with(["no", "yes"], [0.8, 0.2])
    lacks = (people["truth"] == "yes") & (people["period"] == 1)
    holders = [people.assign(client="a"), *(people[~lacks].assign(client=c) for c in "bcd")]
    result = audit(log_of(pd.concat(holders, ignore_index=True)))
    assert result.figures["pooled_balanced_accuracy"] != scikit_learns(people)
    shared = result.with_design(Design(clients_share_samples=True))
    assert shared.figures["pooled_balanced_accuracy"] == scikit_learns(people)


def test_personal_models_on_shared_samples_weigh_alike_whenever_they_met_the_label():
    people = people_with(["no", "yes"]).assign(period=1)
    late = people.assign(client="c", answer="no", period=1 + (people["truth"] == "yes"))
    everyone = pd.concat([people.assign(client="a"), people.assign(client="b"), late])
    result = audit(log_of(everyone.reset_index())).with_design(Design(clients_share_samples=True))
    assert result.figures["pooled_balanced_accuracy"] == scikit_learns(everyone)


def test_it_is_undefined_without_rows_or_without_the_labels_names():
    assert Tracker().audit().figures["pooled_balanced_accuracy"] is None
    result = audit(log_of(people_with(["3", "8"]))).with_design(Design(choice="unnamed"))
    assert result.figures["pooled_balanced_accuracy"] is None
    assert result.figures["balanced_accuracy"] is not None
