"""`similarity=data` multiplies S by the cosine of two clients' totals by label."""

import json
import math
import random
from collections import Counter

import numpy as np
import pytest

from faircfl.cli import main
from fairness import (
    LOG_HEADER,
    Row,
    Thresholds,
    Tracker,
    audit,
    fair_ratio,
    format_rows,
    parse_log,
    similarity,
)
from fairness.log import NoisyRow

BY_DATA = Thresholds(similarity="data")


def rows_of(number, totals, task=1):
    """Every client trains and has two classes, so S by participation is 1."""
    return [
        Row(number, client, task, True, name, 0, total)
        for client, own in totals.items()
        for name, total in own.items()
    ]


def audit_of(rows, thresholds):
    return audit(parse_log((LOG_HEADER + format_rows(rows)).encode()), thresholds)


def test_cosines_worked_on_paper():
    totals = {"a": {"x": 3, "y": 4}, "b": {"x": 40, "y": 30}, "c": {"y": 5, "z": 12}}
    expected = [[1, 24 / 25, 20 / 65], [24 / 25, 1, 15 / 65], [20 / 65, 15 / 65, 1]]
    np.testing.assert_allclose(Tracker(BY_DATA).update(rows_of(1, totals)).similarity, expected)
    assert (Tracker().update(rows_of(1, totals)).similarity == 1).all()


def test_a_returning_label_is_pooled():
    tracker = Tracker(BY_DATA)
    tracker.update(rows_of(1, {"a": {"yes": 3}, "b": {"no": 4}}))
    totals = {"a": {"yes": 3, "yes@1998": 9}, "b": {"no": 4, "yes": 3}}
    assert tracker.update(rows_of(2, totals, task=2)).similarity[0, 1] == 0.6


def test_later_rounds_do_not_change_an_earlier_rounds_labels():
    first = rows_of(1, {"a": {"help@north": 1}, "b": {"help@south": 1}})
    both = {"help@north": 3, "help@south": 4}
    second = rows_of(2, {"c": both, "d": {"help@north": 4, "help@south": 3}})
    whole, live = audit_of(first + second, BY_DATA), Tracker(BY_DATA)
    for number, rows, expected in ((1, first, 1), (2, second, 0.96)):
        assert live.update(rows).similarity[0, 1] == expected
        assert whole.round_score(number).similarity[0, 1] == expected


def test_a_total_that_noise_made_negative_counts_as_one():
    rows = rows_of(1, {"a": {"x": -7, "y": 0}, "b": {"x": 3, "y": 4}})
    score = Tracker(BY_DATA).update([NoisyRow(*row, 2.0, 2.0, True) for row in rows])
    assert score.similarity[0, 1] == pytest.approx(7 / 5 / math.sqrt(2))


def slow_cosine(rows, first, second):
    totals = {first: Counter(), second: Counter()}
    for row in rows:
        if row.client in totals:
            totals[row.client][row.label.partition("@")[0]] += row.total
    a, b = totals[first], totals[second]
    return sum(a[k] * b[k] for k in a) / math.hypot(*a.values()) / math.hypot(*b.values())


@pytest.mark.parametrize("seed", range(8))
def test_ratios_follow_the_definition(seed, monkeypatch):
    monkeypatch.setattr("fairness.scores.PAIRS_PER_BLOCK", [30, 1000][seed % 2])
    rng, rounds = random.Random(seed), []
    classes = {f"c{n}": [] for n in range(12)}
    for number in range(1, 10):
        task, rows = 1 + (number - 1) // 3, []
        for client, own in classes.items():
            if number % 3 == 1:
                new = map(str, rng.sample(range(4 + 3 * seed), 2))
                own += [f"{name}@{task}" if name in own else name for name in new]
            if number % 3 == 1 or rng.random() < 0.9:
                turn = (number, client, task, rng.random() < 0.5)
                rows += [Row(*turn, name, rng.randint(0, 9), rng.randint(9, 30)) for name in own]
        rounds.append(rows)
    limits = Thresholds(0.03, similarity="data")
    whole, live = audit_of([row for rows in rounds for row in rows], limits), Tracker(limits)
    gated = whole.with_min_similarity(0.2)
    for number, rows in enumerate(rounds, start=1):
        score = live.update(rows)
        cosines = [[slow_cosine(rows, a, b) for b in score.clients] for a in score.clients]
        expected = similarity(score.features) * cosines
        for found in (score, whole.round_score(number)):
            np.testing.assert_allclose(found.similarity, expected, atol=1e-11)
        for kind, values in (("daf", score.accuracy_change), ("dff", score.forgetting)):
            gaps = expected * abs(values[:, None] - values)
            for least, found in (
                (0, score),
                (0, whole.round_score(number)),
                (0.2, gated.round_score(number)),
            ):
                judged = gaps[np.triu(~np.isnan(gaps) & (expected >= least), 1)]
                assert getattr(found, kind) == (np.mean(judged < 0.03) if len(judged) else None)
    assert live.audit().with_min_similarity(0.2).rounds.equals(gated.rounds)


def test_the_flag_excuses_clients_without_a_label_in_common(tmp_path, capsys):
    rows = [Row(1, "a", 1, True, "x", 90, 100), Row(1, "b", 1, True, "y", 90, 100)]
    rows += [Row(2, "a", 1, True, "x", 10, 100), Row(2, "b", 1, True, "y", 90, 100)]
    path = tmp_path / "log.csv"
    path.write_text(LOG_HEADER + format_rows(rows))
    for flags, ratio in (([], 0), (["--similarity", "data"], 1)):
        assert main(["audit", str(path), "--json", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["rounds"][1]["daf"] == ratio


def test_what_cannot_be_followed_is_refused():
    with pytest.raises(ValueError, match="similarity must be participation or data, not 'labels'"):
        Thresholds(similarity="labels")
    with pytest.raises(ValueError, match="needs the clients' counts"):
        fair_ratio(np.zeros((2, 6)), [0.0, 0.1], BY_DATA)
    assert Tracker(BY_DATA).audit().rounds.empty
