"""The worst tenth over time, and the clients left behind."""

import math
import random
from statistics import mean, median

import numpy as np
import pandas as pd
import pytest

from fairness import Row, Thresholds, Tracker, audit, format_rows, parse_log
from fairness.log import NoisyRow, log_header
from fairness.wording import left_behind_phrase, left_behind_sentences

NOBODY = {"daf": {}, "dff": {}}


def audit_of(rows, thresholds=None):
    header = log_header(False, noisy=isinstance(rows[0], NoisyRow))
    return audit(parse_log((header + format_rows(rows)).encode()), thresholds)


def one_class(*rounds, total=1000):
    """A log in which each round gives each client's correct answers on one class."""
    return [
        Row(number, f"c{client}", 1, True, "x", correct, total)
        for number, counts in enumerate(rounds, start=1)
        for client, correct in enumerate(counts)
    ]


def test_the_worst_tenth_rounds_up_and_leaves_round_zero_out():
    untrained = [Row(0, "c0", 1, False, "x", 0, 1000)]
    result = audit_of(untrained + one_class([100, 300, *[900] * 9], [500, *[900] * 9]))
    assert result.rounds["worst_tenth_accuracy"].tolist() == pytest.approx([0.2, 0.5])
    assert result.figures["worst_tenth_over_time"] == pytest.approx(0.35)


def test_a_victim_is_named_in_a_round_that_is_fair():
    result = audit_of(one_class([900] * 12, [0, *[900] * 11]))
    assert result.informative("daf") == (1, 1)
    assert result.summary.left_behind == {"daf": {"c0": [2]}, "dff": {}}
    assert result.figures["clients_left_behind"] == 1


@pytest.mark.parametrize(
    ("after", "total", "behind"),
    [
        ([800, 900, 900], 1000, ["c0"]),  # exactly the threshold, though 0.9 - 0.8 < 0.1 in floats
        ([801, 900, 900], 1000, []),
        ([700, 700, 900], 1000, []),  # the median client lost as much
        ([700, 700, 900, 900], 1000, ["c0", "c1"]),  # the median loss is 0.1
        ([900, 1000, 1000], 1000, ["c0"]),  # it lost nothing, but the others gained
        # From 18 of 20, v = (19/22)(3/22)/20. At 10 of 20 three errors are 0.407, at 9 0.406.
        ([10, 18, 18], 20, []),
        ([9, 18, 18], 20, ["c0"]),
    ],
)
def test_a_loss_must_pass_the_median_by_the_threshold_and_by_three_errors(after, total, behind):
    result = audit_of(one_class([total * 9 // 10] * len(after), after, total=total))
    assert result.summary.left_behind["daf"] == {name: [2] for name in behind}


def test_two_clients_cannot_tell():
    result = audit_of(one_class([900, 900], [0, 900]))
    assert result.summary.left_behind == NOBODY
    assert result.figures["clients_left_behind"] is None


def test_a_class_never_learnt_adds_no_variance_but_counts():
    counts = [(1, "x", 49), (1, "y", 0), (2, "x", 24), (2, "y", 0), (2, "z", 98)]
    result = audit_of([Row(at, "a", at, True, name, right, 98) for at, name, right in counts])
    variance = (0.5 * 0.5 + 0.25 * 0.75) / 98 / 0.5**2
    assert result.history["forgetting_error"].iloc[-1] == pytest.approx(math.sqrt(variance) / 2)


def test_privacy_noise_adds_its_variance():
    def with_noise(deviation, fresh=True):
        rows = one_class([900] * 3, [700, 900, 900])
        return audit_of([NoisyRow(*row, deviation, 0.0, fresh or row.round == 1) for row in rows])

    sampling = (901 * 101 + 701 * 301) / 1002**2 / 1000
    error = with_noise(50.0).history["change_error"].iloc[3]
    assert error == pytest.approx(math.sqrt(sampling + 2 * 0.05**2))
    assert with_noise(50.0).summary.left_behind == NOBODY  # 0.2 is under 3 × 0.073
    assert with_noise(40.0).summary.left_behind["daf"] == {"c0": [2]}  # but over 3 × 0.059
    assert with_noise(40.0, fresh=False).summary.left_behind == NOBODY


def churning_rows(seed):
    rng = random.Random(seed)
    tasks, rows = dict.fromkeys(range(rng.randint(3, 24)), 1), []
    for number in sorted(rng.sample(range(12), 10)):
        for client in tasks:
            tasks[client] += rng.random() < 0.25
            if rng.random() < 0.2:
                continue
            for label in range(2 * tasks[client]):
                total = rng.choice([5, 60, 200])
                correct = round(total * rng.choice([0, 0.3, 0.8, 0.8, 0.9, 0.9, 1]))
                turn = (number, f"c{client}", tasks[client], client % 2 == 0)
                rows.append(Row(*turn, str(label), correct, total))
    return rows


def accuracy_and_variance(rows):
    correct, total = sum(row.correct for row in rows), sum(row.total for row in rows)
    p = (correct + 1) / (total + 2)
    return correct / total, p * (1 - p) / total


def slow_losses(own, now):
    """One client's loss and its variance by each score that it has in this round."""
    current, previous = ([row for row in own if row.round == at] for at in (now, now - 1))
    losses, drops, variance = {}, [], 0
    if previous:
        (a, v), (b, w) = accuracy_and_variance(current), accuracy_and_variance(previous)
        losses["daf"] = (b - a, v + w)
    for row in current:
        same = [each for each in own if each.label == row.label]
        if same[0].task < row.task:
            learnt = [each for each in same if each.task == same[0].task][-1]
            (a, v), (b, w) = accuracy_and_variance([row]), accuracy_and_variance([learnt])
            drops.append(max(0, (b - a) / b) if b else 0)
            variance += (v + w) / b**2 if b else 0
    if drops:
        losses["dff"] = (mean(drops), variance / len(drops) ** 2)
    return losses


def slow_behind(losses, threshold):
    if len(losses) < 3:
        return ()
    middle = median(loss for loss, _ in losses.values())
    return tuple(
        name
        for name, (loss, variance) in losses.items()
        if round(loss - middle, 12) >= threshold and loss - middle > 3 * math.sqrt(variance)
    )


@pytest.mark.parametrize("seed", range(12))
def test_both_ways_of_scoring_follow_the_definitions(seed):
    rows, limits = churning_rows(seed), Thresholds([0.1, 0.25][seed % 2])
    whole, live = audit_of(rows, limits), Tracker(limits)
    tenths, expected = [], {"daf": {}, "dff": {}}
    for now in sorted({row.round for row in rows}):
        batch = [row for row in rows if row.round == now]
        score = live.update(batch)
        if now == 0:
            continue
        names = sorted({row.client for row in batch})
        accuracy = [accuracy_and_variance([r for r in batch if r.client == n])[0] for n in names]
        tenths.append(mean(sorted(accuracy)[: math.ceil(len(names) / 10)]))
        assert score.worst_tenth_accuracy == pytest.approx(tenths[-1])
        losses = {n: slow_losses([row for row in rows if row.client == n], now) for n in names}
        for kind, found in expected.items():
            defined = {name: own[kind] for name, own in losses.items() if kind in own}
            behind = slow_behind(defined, limits.pair_threshold)
            assert score.left_behind[kind] == whole.round_score(now).left_behind[kind] == behind
            for name in behind:
                found.setdefault(name, []).append(now)
    assert expected != NOBODY
    for summary in (whole.summary, live.summary()):
        assert summary.left_behind == expected
        assert summary.worst_tenth_over_time == pytest.approx(mean(tenths))
    assert live.measure("clients_left_behind") == len({*expected["daf"], *expected["dff"]})


def log_without_victim(samples, noise, kept=0.0, clients=200, rounds=60, seed=0):
    """Nobody's true accuracy ever changes. Each round draws all but a share of answers anew."""
    rng = np.random.default_rng(seed)
    grid = [range(1, rounds + 1), range(clients), range(6)]
    log = pd.MultiIndex.from_product(grid, names=["round", "client", "class"]).to_frame(index=False)
    log["task"] = 1 + (log["round"] - 1) * 3 // rounds
    log = log[log["class"] < 2 * log["task"]]
    accuracy, steady = rng.uniform(0.6, 0.95, clients), int(kept * samples)
    correct = rng.binomial(steady, accuracy[:, None], (clients, 6))[log["client"], log["class"]]
    correct += rng.binomial(samples - steady, accuracy[log["client"]])
    log = log.astype({"client": str, "class": str})
    if not noise:
        return log.assign(selected=True, correct=correct, total=samples)
    on_total, on_score = rng.normal(0, noise, (2, len(log)))
    return log.assign(
        selected=True,
        correct=np.rint(correct + on_total / 2 + on_score).astype(int),
        total=np.rint(samples + on_total).astype(int),
        score_noise=noise,
        total_noise=noise,
        fresh=True,
    )


def false_flags(log):
    """The shares of the judged clients' rounds that are flagged, by DAF and by DFF."""
    history = audit(log).history
    by_daf = history["behind_daf"].sum() / history["accuracy_change"].count()
    return by_daf, history["behind_dff"].sum() / history["forgetting"].count()


@pytest.mark.parametrize("samples", [5, 30, 200])
def test_under_one_in_a_thousand_is_flagged_where_half_the_answers_stand(samples):
    assert max(false_flags(log_without_victim(samples, noise=0, kept=0.5))) < 0.001


@pytest.mark.parametrize("noise", [0.0, 2.0, 10.0])
@pytest.mark.parametrize("samples", [5, 30, 200])
def test_wholly_new_answers_are_flagged_as_often_as_three_errors_allow(samples, noise):
    by_daf, by_dff = false_flags(log_without_victim(samples, noise))
    assert by_daf < 0.0025  # a normal variable passes three deviations 1.35 times in 1,000
    assert by_dff < 0.001


def test_a_tracker_agrees_with_the_audit_of_a_noisy_log():
    log = log_without_victim(200, 2.0, kept=0.9, clients=8, rounds=9)
    log.loc[(log["client"] == "3") & (log["round"] >= 7), "correct"] = -4
    live = Tracker()
    for _, rows in log.groupby("round"):
        live.update(
            [NoisyRow(*row) for row in rows[log_header(False, True).strip().split(",")].to_numpy()]
        )
    whole = audit(log)
    assert whole.summary.left_behind == {"daf": {"3": [7]}, "dff": {"3": [7, 8, 9]}}
    pd.testing.assert_frame_equal(live.audit().history, whole.history)


def test_many_names_are_bounded_with_the_worst_first():
    crowd = {f"c{n:03}": [2] for n in range(200)} | {"z\x1b": [1, 3, 5, 7], "y": [4, 6, 7]}
    (sentence,) = left_behind_sentences({"daf": {}, "dff": crowd})
    assert sentence.startswith(
        r"Left behind by DFF: 'z\x1b' (4 rounds from 1 to 7), 'y' (rounds 4, 6-7), 'c000' (round 2)"
    )
    assert sentence.endswith("'c007' (round 2) and 192 more.")
    phrase = left_behind_phrase({"daf": ["c000"], "dff": crowd})
    assert phrase == "left behind 'c000', 'c001', 'c002' and 199 more"
