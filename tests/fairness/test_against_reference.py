"""The scores against a slow transcription of the definitions, on random logs with churn."""

import math
import random
from dataclasses import asdict
from itertools import combinations, pairwise
from statistics import mean, median_low, pstdev

import numpy as np
import pytest

from fairness import (
    GROUP_LOG_HEADER,
    LOG_HEADER,
    GroupRow,
    Row,
    Thresholds,
    Tracker,
    audit,
    format_rows,
    parse_log,
    replay,
)


def random_rows(seed):
    rng = random.Random(seed)
    tasks = dict.fromkeys(range(rng.randint(1, 7)), 1)
    labels = {client: [rng.randrange(9)] for client in tasks}
    rows, number = [], rng.choice([0, 1])
    for _ in range(rng.randint(2, 16)):
        batch = []
        for client in tasks:
            if rng.random() < 0.25:
                tasks[client] += rng.choice([1, 1, 2])
                labels[client] += rng.sample(range(9), 2)
            if client and rng.random() < 0.25:
                continue
            selected = rng.random() < 0.5
            for label in dict.fromkeys(labels[client]):
                total = rng.choice([0, 5, 10, 10, 10, 10, 10])
                correct = rng.randint(0, total)
                batch.append(
                    Row(number, f"c{client}", tasks[client], selected, str(label), correct, total)
                )
        rng.shuffle(batch)
        rows += batch
        number += rng.choice([1, 1, 1, 1, 3])
    return rows


def pooled(rows):
    return sum(row.correct for row in rows) / sum(row.total for row in rows)


def class_task(own, label):
    return next(row.task for row in own if row.label == label)


def slow_features(own, now, window):
    picks = sorted({row.round for row in own if row.selected and row.round > 0})
    gaps = [later - earlier for earlier, later in pairwise(picks)] or [0]
    trend = sum(now - window < pick for pick in picks)
    trend -= sum(now - 2 * window < pick <= now - window for pick in picks)
    tasks = {row.task for row in own if row.round in picks}
    return [len(picks), pstdev(gaps), trend, len(tasks), mean(gaps), len({r.label for r in own})]


def slow_outcomes(own, now):
    current, previous = ([row for row in own if row.round == at] for at in (now, now - 1))
    drops = []
    for row in current:
        home = class_task(own, row.label)
        if home < row.task:
            initial = pooled([r for r in own if r.label == row.label and r.task == home][-1:])
            drops.append(max(0, (initial - pooled([row])) / initial) if initial else 0)
    return pooled(current) - pooled(previous) if previous else None, mean(drops) if drops else None


def slow_round(rows, now, limits):
    clients = sorted({row.client for row in rows if row.round == now})
    owns = [[row for row in rows if row.client == c and row.round <= now] for c in clients]
    raw = [slow_features(own, now, limits.trend_window) for own in owns]
    columns = [
        [0 if max(col) - min(col) < 1e-12 else (x - min(col)) / (max(col) - min(col)) for x in col]
        for col in zip(*raw, strict=True)
    ]
    points, ratios = list(zip(*columns, strict=True)), []
    for outcomes in zip(*(slow_outcomes(own, now) for own in owns), strict=True):
        verdicts = []
        for (a, x), (b, y) in combinations(zip(points, outcomes, strict=True), 2):
            lengths = math.hypot(*a) * math.hypot(*b)
            cosine = round(float(np.dot(a, b)) / lengths, 12) if lengths else float(a == b)
            if x is not None and y is not None and cosine >= limits.min_similarity:
                verdicts.append(round(cosine * abs(x - y), 12) < limits.pair_threshold)
        ratios.append(sum(verdicts) / len(verdicts) if verdicts else None)
    return raw, (now, median_low(own[-1].task for own in owns), *ratios)


def slow_client(own):
    matrix = {}
    for task in {row.task for row in own}:
        end = max(row.round for row in own if row.task == task)
        homes = {}
        for row in own:
            if row.round == end:
                homes.setdefault(class_task(own, row.label), []).append(row)
        matrix[task] = {home: pooled(rows) for home, rows in homes.items()}
    last = matrix[own[-1].task]
    changes = [last[i] - matrix[i][i] for i in last if i < own[-1].task and i in matrix[i]]
    picks = {row.round: row.selected for row in own if row.round > 0}
    waits = "".join("x" if picked else "." for picked in picks.values()).split("x")
    by_task = {task: mean(column.values()) for task, column in matrix.items()}
    return mean(last.values()), mean(changes) if changes else None, by_task, max(map(len, waits))


def slow_informative(rows, now):
    def counts(number):
        found = {}
        for row in rows:
            if row.round == number:
                found.setdefault(row.client, set()).add((row.label, row.correct, row.total))
        return found

    present, before = counts(now), counts(now - 1)
    still = all(before.get(client) == own for client, own in present.items())
    return not still and len({frozenset(own) for own in present.values()}) > 1


def with_idle_rounds(rows, seed):
    """Each round may be followed by a copy, or by one in which every client is like the first."""
    rng, longer = random.Random(seed), []
    for number in sorted({row.round for row in rows}):
        batch = [row._replace(round=2 * number) for row in rows if row.round == number]
        kind, first = rng.choice(["copy", "alike", None]), batch[0].client
        longer += batch
        if kind == "copy":
            longer += [r._replace(round=r.round + 1) for r in batch if r.client != first]
        elif kind == "alike":
            turns = {(row.client, row.task) for row in batch}
            longer += [Row(2 * number + 1, *turn, False, "0", 3, 5) for turn in sorted(turns)]
    return longer


@pytest.mark.parametrize("seed", range(10))
def test_informative_rounds_follow_the_definition_with_groups_summed(seed):
    rows = with_idle_rounds([row for row in random_rows(seed) if row.total], seed)
    rng, split = random.Random(seed), []
    for row in rows:
        right, wrong = rng.randint(0, row.correct), rng.randint(0, row.total - row.correct)
        split.append(GroupRow(*row[:5], right, right + wrong, "f"))
        split.append(GroupRow(*row[:5], row.correct - right, row.total - right - wrong, "m"))
    plain = audit(parse_log((LOG_HEADER + format_rows(rows)).encode()))
    grouped, live = audit(parse_log((GROUP_LOG_HEADER + format_rows(split)).encode())), Tracker()
    for now in sorted({row.round for row in rows}):
        score = live.update([row for row in split if row.round == now])
        if now:
            expected = slow_informative(rows, now)
            assert score.informative == plain.round_score(now).informative == expected
    assert grouped.rounds.equals(plain.rounds) and live.audit().rounds.equals(plain.rounds)
    assert live.audit().figures == grouped.figures
    assert grouped.figures | {"equalised_odds_gap": None} == plain.figures


@pytest.mark.parametrize("seed", range(20))
def test_scores_follow_the_definitions(seed):
    limits = Thresholds([0.1, 0.25][seed % 2], 0.5, [0, 0, 0.8][seed % 3], 1 + seed % 5)
    written = random_rows(seed)
    rows = [row for row in written if row.total]
    log = parse_log((LOG_HEADER + format_rows(written)).encode())
    whole, live = audit(log, limits), Tracker(limits)
    for now in sorted({row.round for row in rows}):
        score = live.update([row for row in written if row.round == now])
        if now == 0:
            assert score.daf is None and score.dff is None
            continue
        features, expected = slow_round(rows, now, limits)
        for found in (score, whole.round_score(now)):
            assert (found.round, found.task, found.daf, found.dff) == expected
            np.testing.assert_allclose(found.features, features, atol=1e-12)
        np.testing.assert_array_equal(score.dff_matrix, whole.round_score(now).dff_matrix)

    names = sorted({row.client for row in rows})
    finals, transfers, by_task, waits = zip(
        *(slow_client([row for row in rows if row.client == name]) for name in names), strict=True
    )
    summary = live.summary()
    assert summary.client_accuracy == pytest.approx(dict(zip(names, finals, strict=True)))
    assert summary.average_accuracy == pytest.approx(mean(finals))
    assert summary.spread == pytest.approx(pstdev(finals))
    defined = [value for value in transfers if value is not None]
    assert summary.backward_transfer == (pytest.approx(mean(defined)) if defined else None)
    assert summary.temporal_accuracy == pytest.approx(
        {j: mean(own[j] for own in by_task if j in own) for j in {row.task for row in rows}}
    )
    assert summary.longest_wait == max(waits)

    resumed = replay(log, limits)
    assert asdict(summary) == asdict(whole.summary) == asdict(resumed.summary())
    assert [resumed.standing(name) for name in names] == [live.standing(name) for name in names]
    for name, found in zip(names, resumed.features(names), strict=True):
        own = [row for row in rows if row.client == name]
        assert found == pytest.approx(slow_features(own, rows[-1].round, limits.trend_window))
