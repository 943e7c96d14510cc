import json
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from support import config_of

from faircfl import FairFedCs, Learnt, Oort, PowerOfChoice, Ucb, WorstOff
from faircfl.config import plugins
from faircfl.config.choices import CONF_FOLDER
from fairness import Row, Thresholds, Tracker
from strategies.selectors.base import Candidate, Outcome, SelectionContext
from strategies.selectors.baselines import RoundRobin
from strategies.selectors.debt import Debt
from strategies.selectors.thesis import Dynamic, LowAccuracy, LowAverage, LowParticipation

NAMES = sorted(path.stem for path in (CONF_FOLDER / "strategy").glob("*.yaml"))


def history(*rounds):
    """Each round is {client: (selected, correct of 100)}."""
    tracker = Tracker(Thresholds())
    for number, clients in enumerate(rounds, 1):
        tracker.update([Row(number, c, 1, bool(s), c, n, 100) for c, (s, n) in clients.items()])
    return tracker


def context(tracker, clients, count=1, seed=0, task=1):
    round_ = tracker.last.round + 1 if tracker.last else 1
    candidates = [Candidate(client, task, (client,), 10) for client in clients]
    return SelectionContext(round_, tracker, candidates, count, np.random.default_rng(seed))


def picked(selector, *args, state=None, **options):
    return [pick.client for pick in selector.select(context(*args, **options), state or {})[0]]


def simulate(selector, clients=9, count=2, rounds=40, away=0.0, seed=0):
    """Client 0 always fares worst. Returns each round's picks, and the history."""
    rng, tracker, state, chosen = np.random.default_rng(seed), Tracker(Thresholds()), {}, []
    for round_ in range(1, rounds + 1):
        present = [f"c{n}" for n in range(clients) if n == 0 or rng.random() >= away]
        task = 1 + round_ // 15
        candidates = [Candidate(c, task, (f"{c}-{task}",), 10 + int(c[1:])) for c in present]
        before = deepcopy(state)
        draw = np.random.default_rng([seed, round_])
        picks, after = selector.select(
            SelectionContext(round_, tracker, candidates, count, draw), state
        )
        assert state == before
        assert all(pick.reason for pick in picks)
        state, names = json.loads(json.dumps(after)), [pick.client for pick in picks]
        assert len(set(names)) == len(names) >= min(count, len(present))
        assert set(names) <= set(present)
        chosen.append(names)
        tracker.update(
            [
                Row(
                    round_,
                    c,
                    task,
                    c in names,
                    f"{c}-{t}",
                    5 if c == "c0" else int(rng.integers(40, 100)),
                    100,
                )
                for c in present
                for t in range(1, task + 1)
            ]
        )
        trained = [candidate for candidate in candidates if candidate.name in names]
        before = deepcopy(state)
        after = selector.observe(Outcome(round_, tracker, trained), state)
        assert state == before
        state = json.loads(json.dumps(after))
    return chosen, tracker


def selector_named(name):
    return plugins.build("strategy", config_of([f"strategy={name}"]).strategy)


@pytest.mark.parametrize("name", NAMES)
def test_every_selector_is_pure_and_picks_only_reachable_clients(name):
    selector = selector_named(name)
    chosen, _ = simulate(selector, away=0.3)
    assert chosen == simulate(selector, away=0.3)[0]
    assert name == "everyone" or max(map(len, chosen)) == 2


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"random", "everyone"}))
def test_a_newcomer_goes_first_and_ties_follow_the_seed(name):
    selector, tracker = selector_named(name), history({"a": (1, 0), "b": (1, 0)})
    assert all(picked(selector, tracker, "abz", seed=seed) == ["z"] for seed in range(5))
    assert {picked(selector, tracker, "ab", seed=seed)[0] for seed in range(20)} == {"a", "b"}


def test_participation_counts_from_a_clients_first_row():
    tracker = history(
        {"a": (1, 50)}, {"a": (1, 50)}, {"a": (0, 50)}, {"a": (0, 50), "late": (1, 50)}
    )
    [pick], _ = LowParticipation().select(context(tracker, ["a", "late"]), {})
    assert pick == ("a", "low participation: 2 of 4 rounds")


def test_low_accuracy_goes_by_the_last_round():
    tracker = history({"a": (1, 10), "b": (1, 90)}, {"a": (1, 60), "b": (1, 50)})
    assert picked(LowAccuracy(), tracker, "ab") == ["b"]


def test_low_average_reverses_the_gap_features_unless_told_not_to():
    # Both train three times. a's gaps are 1 and 1; b's are 1 and 2, so longer and less regular.
    turns = [(1, 1), (1, 1), (1, 0), (0, 1)]
    tracker = history(*({"a": (a, 50), "b": (b, 50)} for a, b in turns))
    assert picked(LowAverage(), tracker, "ab") == ["b"]
    assert picked(LowAverage(reverse=False), tracker, "ab") == ["a"]


def test_dynamic_moves_on_after_each_unfair_round():
    accuracies = [(50, 50), (90, 50), (90, 50), (50, 50), (90, 50)]  # ρ: none, 0, 1, 0, 0
    state, reasons = {}, []
    for length in range(1, 6):
        tracker = history(*({"a": (1, a), "b": (1, b)} for a, b in accuracies[:length]))
        [pick], state = Dynamic().select(context(tracker, "ab"), state)
        reasons.append(pick.reason.split()[1].rstrip(":"))
    assert reasons == ["participation", "accuracy", "accuracy", "average", "participation"]
    assert Dynamic().select(context(tracker, "ab"), state)[1] == state


@pytest.mark.parametrize(
    ("options", "moves"),
    [
        # The worst client: 50, 50, 40, 45, 45. The spread: 0, 20, 25, 2.5, 22.5.
        ({"watch": "worst_client_accuracy"}, [3]),
        ({"watch": "worst_client_accuracy", "limit": 0.5}, [3, 4, 5]),
        ({"watch": "spread"}, [2, 3, 5]),
        ({"watch": "spread", "limit": 0.21}, [3, 5]),
        ({"limit": 0}, []),
    ],
)
def test_dynamic_can_watch_any_metric(options, moves):
    accuracies, state, moved = [(50, 50), (90, 50), (90, 40), (50, 45), (90, 45)], {}, []
    for length in range(1, 6):
        tracker = history(*({"a": (1, a), "b": (1, b)} for a, b in accuracies[:length]))
        [pick], state = Dynamic(**options).select(context(tracker, "ab"), state)
        moved += [length] * ("moved on" in pick.reason)
    assert moved == moves


def test_round_robin_takes_turns():
    chosen, _ = simulate(RoundRobin(), clients=5, count=3, rounds=10)
    turns = [client for picks in chosen for client in picks]
    assert turns == turns[:5] * 6


@pytest.mark.parametrize(
    ("clients", "count", "limit"), [(9, 2, 4), (9, 2, 7), (5, 3, 1), (20, 1, 25)]
)
@pytest.mark.parametrize("selector", [partial(Debt, 1e4, 1e4), WorstOff, Learnt])
def test_the_longest_wait_is_kept(selector, clients, count, limit):
    _, tracker = simulate(selector(max_wait=limit), clients, count, rounds=70)
    assert tracker.summary().longest_wait <= limit


def test_debt_favours_the_client_that_fares_worst_and_an_untrained_task():
    chosen, _ = simulate(Debt())
    turns = np.unique([client for picks in chosen for client in picks], return_counts=True)[1]
    assert turns[0] > 1.5 * turns[1:].max()
    tracker = history({"a": (1, 60), "b": (0, 90)})
    assert picked(Debt(), tracker, "ab") == ["b"]


def test_debt_spreads_its_picks_over_the_classes_that_are_owed():
    # a and b hold x, which is owed 0.8. c holds y, which is owed 0.5. One pick leaves x at 0.24.
    held = {"a": ("x", 20), "b": ("x", 20), "c": ("y", 50)}
    tracker = Tracker()
    tracker.update([Row(1, c, 1, True, label, n, 100) for c, (label, n) in held.items()])
    candidates = [Candidate(client, 1, (label,), 10) for client, (label, _) in held.items()]

    def picks(**options):
        draw = SelectionContext(2, tracker, candidates, 2, np.random.default_rng(0))
        return Debt(**options).select(draw, {})[0]

    first, second = picks()
    assert first.reason == "its current classes are owed 0.80"
    assert second == ("c", "its current classes are owed 0.50")
    assert {pick.client for pick in picks(repayment=0)} == {"a", "b"}


def test_debt_counts_earlier_classes_and_tells_domains_apart():
    tracker = Tracker()
    tracker.update([Row(1, c, 1, True, f"7{c}", 90, 100) for c in "ab"])
    rows = [("a", "7a", 90), ("a", "7a@turned", 80), ("b", "7b", 50), ("b", "7b@turned", 90)]
    tracker.update([Row(2, c, 2, True, label, n, 100) for c, label, n in rows])
    candidates = [Candidate(client, 2, (f"7{client}",), 10) for client in "ab"]
    draw = SelectionContext(3, tracker, candidates, 1, np.random.default_rng(0))
    reason = "its current classes are owed 0.10; its earlier classes are owed 0.50"
    assert Debt().select(draw, {})[0] == [("b", reason)]


def test_debt_gives_an_untrained_task_as_its_reason_where_nothing_is_owed():
    tracker = history({"a": (1, 100), "b": (0, 100)})
    [pick], _ = Debt().select(context(tracker, "ab"), {})
    assert pick == ("b", "it has not trained in this task; it has waited 1 round")


@pytest.mark.parametrize(
    ("usual", "changed"),
    [
        (Dynamic(), Dynamic(watch="dff")),
        (Dynamic(), Dynamic(watch="lower")),
        (Dynamic(), Dynamic(reverse=False)),
        (Debt(), Debt(debt_weight=0)),
        (Debt(), Debt(task_weight=0)),
        (Debt(), Debt(max_wait=4)),
        (PowerOfChoice(), PowerOfChoice(shortlist=9)),
        (Oort(), Oort(exploration=0)),
        (Oort(), Oort(cutoff=0.1)),
        (Oort(), Oort(size_cap=10)),
        (FairFedCs(), FairFedCs(reputation_weight=20)),
        (Ucb(), Ucb(exploration=0)),
        (Ucb(), Ucb(discount=0.3)),
    ],
    ids=repr,
)
def test_every_option_changes_the_picks(usual, changed):
    assert any(simulate(usual, seed=s)[0] != simulate(changed, seed=s)[0] for s in range(3))
