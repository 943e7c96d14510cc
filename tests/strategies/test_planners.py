"""The selectors that pick clients for the samples that they bring: `worst_off` and `learnt`."""

import math

import numpy as np
import pytest

from benchmarks import learn_selector
from benchmarks.toy_crowd import ToyCrowd
from faircfl import Candidate, Learnt, Outcome, Random, SelectionContext, WorstOff
from fairness import Row, Tracker
from strategies.selectors import learnt_weights
from strategies.selectors.needs import Needs


def candidate(name, task=1, **samples):
    return Candidate(name, task, tuple(samples), sum(samples.values()), tuple(samples.values()))


def context(rows, candidates, count=1, seed=0):
    """Each row is a client, its task, a class, and its correct and total samples."""
    tracker = Tracker()
    for number in sorted({row[1] for row in rows}):
        tracker.update([Row(number, c, number, False, *n) for c, t, *n in rows if t <= number])
    number = tracker.last.round + 1 if tracker.last else 1
    return SelectionContext(number, tracker, candidates, count, np.random.default_rng(seed))


def picked(selector, *arguments, state=None, **options):
    return [pick.client for pick in selector.select(context(*arguments, **options), state or {})[0]]


def test_the_worth_of_each_offer_is_as_worked_on_paper():
    rows = [("a", 1, "x", 20, 100), ("b", 1, "x", 12, 30), ("b", 1, "y", 9, 10)]
    now = context(rows, [candidate("a", x=30), candidate("b", x=5, y=10)])
    needs = Needs(now, {"x": 15, "y": 5}, (), half_error=15)
    assert needs.accuracies() == pytest.approx([0.2, 0.525])
    b = math.exp(-8 * 0.325)  # b's weight, where a's is 1
    x, y = 0.8 + b * 0.75 * 0.6, b * 0.25 * 0.1  # each client's weight × share × error
    assert WorstOff().worth(needs, now) == pytest.approx([x * 30 / 60, x * 5 / 35, y * 10 / 30])
    needs.accept(0)  # which halves the error on x
    assert needs.accuracies() == pytest.approx([0.6, 1 - 0.75 * 0.3 - 0.25 * 0.1])


def test_tasks_count_alike_and_a_label_that_returns_is_the_same_label():
    rows = [("a", 1, "x", 900, 1000), ("a", 2, "x@later", 5, 10), ("b", 1, "y", 3, 10)]
    # a begins a third task, on which it is expected to fare as b does on y, and badly on z.
    needs = Needs(context(rows, [candidate("a", 3, y=30, z=10)]), {"x": 1}, (), 15)
    assert needs.labels == ["x", "y", "z"]
    assert needs.accuracies() == pytest.approx([(0.9 + 0.5 + 0.75 * 0.3) / 3, 0.3])


def test_it_picks_the_client_that_has_what_the_worst_off_need():
    rows = [("poor", 1, "rare", 10, 100), ("rich", 1, "rare", 1, 10), ("rich", 1, "x", 990, 1000)]
    rows += [(name, 1, "x", 95, 100) for name in ("large", "other")]
    candidates = [candidate("poor", rare=1), candidate("rich", rare=60, x=60)]
    candidates += [candidate("large", x=500), candidate("other", x=20)]
    [pick], _ = WorstOff().select(context(rows, candidates), {"learnt": {"x": 400, "rare": 3}})
    reason = (
        "it adds 60 to the model's 3 samples of 'rare', a label that 2 clients can expect 10% on"
    )
    assert pick == ("rich", reason)


def test_focus_trades_the_many_for_the_worst_off():
    rows = [("poor", 1, "rare", 30, 100), *((name, 1, "x", 70, 100) for name in "abc")]
    candidates = [candidate("poor", rare=10), candidate("a", x=10)]
    assert picked(WorstOff(focus=0), rows, candidates) == ["a"]  # 3 × 0.3 against 0.7
    assert picked(WorstOff(), rows, candidates) == ["poor"]


def test_half_error_says_how_soon_more_samples_stop_helping():
    rows = [("few", 1, "x", 20, 100), ("many", 1, "y", 60, 100)]
    candidates = [candidate("few", x=10), candidate("many", y=100)]
    assert picked(WorstOff(focus=0, half_error=1), rows, candidates) == ["few"]
    assert picked(WorstOff(focus=0, half_error=100), rows, candidates) == ["many"]


def test_the_second_pick_meets_another_need():
    rows = [("a", 1, "x", 10, 100), ("b", 1, "x", 10, 100), ("c", 1, "y", 40, 100)]
    candidates = [candidate("a", x=90), candidate("b", x=80), candidate("c", y=20)]
    assert picked(WorstOff(), rows, candidates, count=2) == ["a", "c"]


def test_only_samples_that_were_used_are_counted_and_each_task_only_once():
    selector, a, b = WorstOff(), candidate("a", x=90), candidate("b", x=2, y=1)
    state = selector.observe(Outcome(1, Tracker(), [a]), {})
    state = selector.observe(Outcome(2, Tracker(), [a, b]), state)
    state = selector.observe(Outcome(3, Tracker(), [candidate("b", 2, y=5)]), state)
    assert state == {"learnt": {"x": 92, "y": 6}, "tasks": {"a": 1, "b": 2}}


@pytest.mark.parametrize("selector", [WorstOff(), Learnt()])
def test_clients_take_turns_once_their_samples_are_learnt(selector):
    tracker, both = Tracker(), [candidate("a", x=90), candidate("b", y=1)]
    for number, trained in enumerate("ba", 1):
        tracker.update([Row(number, c, 1, c == trained, c, 90 * (c == "b"), 100) for c in "ab"])
    now = SelectionContext(3, tracker, both, 1, np.random.default_rng(0))
    assert selector.select(now, {"tasks": {"a": 1}})[0][0].client == "b"
    [pick], _ = selector.select(now, {"tasks": {"a": 1, "b": 1}})
    assert pick == ("b", "no new samples are needed; it is its turn, after waiting 1 round")


def test_unknown_samples_by_label_are_taken_to_be_equal():
    assert Candidate("a", 1, ("x", "y"), 9).samples_by_label == {"x": 4.5, "y": 4.5}
    nothing_known = [Candidate(name, 1, (), 1) for name in "ab"]
    assert len(picked(WorstOff(), [], nothing_known) + picked(Learnt(), [], nothing_known)) == 2


@pytest.mark.parametrize("selector", [WorstOff(), Learnt()])
def test_it_beats_random_picks_on_toy_crowds(selector):
    crowds = range(2 * 10**6, 2 * 10**6 + 6)
    gain = learn_selector.mean_reward(selector, crowds) - learn_selector.mean_reward(
        Random(), crowds
    )
    assert gain > 0.08


def test_the_shipped_selector_picks_as_the_network_that_training_uses():
    policy = learn_selector.Policy(0).requires_grad_(False)
    for name, weights in policy.named_parameters():
        weights[:] = weights.new_tensor(getattr(learnt_weights, name.upper()))
    written = {}
    exec(learn_selector.as_module(policy), written)
    assert written["TO_HIDDEN"] == learnt_weights.TO_HIDDEN
    player, crowd = learn_selector.Player(policy=policy, explores=False), ToyCrowd.drawn(5)
    logs = [crowd.play(each, np.random.default_rng(0)).audit() for each in (player, Learnt())]
    assert logs[0].clients.equals(logs[1].clients)


@pytest.mark.slow
def test_reinforcement_improves_a_policy():
    def reward(policy):
        return learn_selector.mean_reward(learn_selector.Player(policy=policy, explores=False))

    assert reward(learn_selector.train(60)) > reward(learn_selector.Policy(0)) + 0.05
