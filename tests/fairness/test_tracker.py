import pytest

from faircfl.core.errors import UserError
from fairness import LOG_HEADER, LogError, Row, Standing, Tracker, parse_log, replay


@pytest.fixture
def tracker():
    tracker = Tracker()
    tracker.update([Row(1, "b", 1, False, "x", 5, 10), Row(1, "a", 1, True, "x", 8, 10)])
    tracker.update([Row(2, "b", 1, False, "x", 6, 10)])
    tracker.update([Row(4, "a", 3, False, "x", 6, 10), Row(4, "a", 3, False, "y", 27, 30)])
    return tracker


def test_standing(tracker):
    assert tracker.standing("nobody") is None
    assert tracker.standing("b").last_selected is None
    assert tracker.standing("a") == Standing(
        first_round=1,
        last_round=4,
        task=3,
        tasks=(1, 3),
        selections=1,
        last_selected=1,
        last_selected_task=1,
        accuracy=33 / 40,
        forgetting=pytest.approx(0.25),
        class_accuracy={"x": 0.6, "y": 0.9},
        current_classes=("y",),
        class_total={"x": 10, "y": 30},
        class_task={"x": 1, "y": 3},
    )


def test_a_standing_is_a_snapshot(tracker):
    before = tracker.standing("b")
    tracker.update([Row(5, "b", 1, True, "x", 10, 10)])
    assert (before.class_accuracy, tracker.standing("b").class_accuracy) == ({"x": 0.6}, {"x": 1})


def test_changing_a_score_does_not_change_the_history(tracker):
    tracker.last.accuracy[:] = 0
    assert tracker.audit().history["accuracy"].iloc[-1] == 33 / 40


def test_summary(tracker):
    summary = tracker.summary()
    assert summary.client_accuracy == {"a": 0.75, "b": 0.6}
    assert summary.worst_client_accuracy == 0.6
    assert summary.temporal_worst_client == {1: 0.6, 3: 0.75}
    assert summary.temporal_transfer == pytest.approx({3: -0.2})
    assert (summary.longest_wait, summary.jain_index) == (2, 0.5)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "exactly one round"),
        ([Row(4, "a", 3, True, "x", 1, 2)], "rounds must increase"),
        ([Row(5, "new", 1, True, "x", 3, 2)], "above total"),
        ([Row(5, "new", 1, True, "x", 0.5, 2)], "whole number"),
        ([Row(5, "new", 1, True, "x", 1, 2)] * 2, "duplicate"),
        ([Row(5, "new", 1, True, "x", 1, 2), Row(5, "new", 1, False, "y", 1, 2)], "selected is 0"),
        ([Row(5, "new", 1, True, "x", 1, 2), Row(5, "a", 2, True, "x", 1, 2)], "task goes back"),
    ],
)
def test_bad_rows_are_refused_and_change_nothing(tracker, rows, cause):
    before = tracker.summary()
    with pytest.raises(LogError, match=cause):
        tracker.update(rows)
    assert tracker.summary() == before
    assert tracker.standing("new") is None


def test_rows_without_samples_change_nothing(tracker):
    assert tracker.update([Row(9, "new", 1, True, "x", 0, 0)]).clients == ()
    assert tracker.last.round == 4


def test_features_need_rows(tracker):
    with pytest.raises(LogError, match="nobody"):
        tracker.features(["a", "nobody"])


def test_replaying_only_a_header_gives_a_fresh_tracker():
    tracker = replay(parse_log(LOG_HEADER.encode()))
    assert tracker.last is None
    assert tracker.summary() == Tracker().summary()
    assert tracker.summary().average_accuracy is None


def test_measure_reads_the_last_rounds_share_of_fair_pairs():
    tracker = Tracker()
    assert tracker.measure("daf") is None
    for number, counts in enumerate([(50, 50, 50), (50, 55, 90), (50, 55, 90)], start=1):
        tracker.update([Row(number, f"c{n}", 1, True, "x", c, 100) for n, c in enumerate(counts)])
        assert tracker.measure("daf") == [None, 1 / 3, 1][number - 1]
    assert tracker.measure("dff") is None
    assert tracker.metric("dff").higher_is_better
    assert tracker.metric("daf")(tracker.last) == 1


def test_an_unknown_metric_is_answered_with_the_known_ones():
    with pytest.raises(UserError, match=r"unknown metric dafs\. .*average_accuracy.* daf, dff"):
        Tracker().measure("dafs")
