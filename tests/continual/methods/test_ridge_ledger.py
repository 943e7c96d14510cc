"""Ridge's sums by site and period: corrections, withdrawals, and room for new classes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from ridge_federation import NEW_ROWS, SETUP, RidgeFederation, rows
from sklearn.linear_model import Ridge as ReferenceRidge

from continual.methods.base import BadUpdate
from continual.methods.ridge import Ridge, TunedRidge
from continual.methods.ridge.sums import Sums
from continual.state import State
from faircfl.core.errors import UserError

GROUPED = replace(SETUP, grouped=True)
UNDIVIDED = replace(GROUPED, natural_tasks=False)
METHOD = TunedRidge(features=160, personalise=True, equalise=2.0)
# The tasks of 30 rows are sent as factors, and those of 120 as products.
RIGHT = {
    (client, task): rows([place, task], 30 if task == 2 else 120, shift=place / 2)
    for task in (1, 2, 3)
    for place, client in enumerate("abc")
}


def assert_same_models(ours, theirs, clients="abc"):
    np.testing.assert_allclose(ours.scores(), theirs.scores(), atol=1e-5)
    for client in clients:
        np.testing.assert_allclose(ours.scores(client), theirs.scores(client), atol=1e-3)


def fresh(tasks=RIGHT):
    return RidgeFederation(METHOD, GROUPED).learn(tasks)


def old_run(tasks):
    """Return a simulation that learnt its first tasks undivided, as those of format 2 did."""
    federation = RidgeFederation(METHOD, UNDIVIDED)
    federation.learn({key: data for key, data in tasks.items() if key[1] == 1})
    federation.setup = GROUPED
    return federation.learn(tasks)


def test_parts_in_either_form_and_any_order_give_the_pooled_model():
    method = Ridge(features=160, penalty=0.1, balance=0.0, lift=0.0)
    federation = RidgeFederation(method).learn(dict(reversed(RIGHT.items())))
    x, y = (np.concatenate(each) for each in zip(*RIGHT.values(), strict=True))
    phi = method.encode(SETUP, torch.from_numpy(x)).double().numpy()
    pooled = ReferenceRidge(0.1, fit_intercept=False).fit(phi, np.eye(3)[y])
    expected = pooled.predict(method.encode(SETUP, NEW_ROWS).numpy())
    np.testing.assert_allclose(federation.scores(), expected, atol=1e-5)
    assert federation.stored["part 2 a"].nbytes < federation.stored["part 1 a"].nbytes / 2


def test_a_factor_depends_on_the_sums_and_not_on_the_order_of_the_rows():
    (x, y), federation = RIGHT["a", 2], RidgeFederation(METHOD, GROUPED)
    first, second = (
        federation.update("a", 1, x[order], y[order]).state.arrays["factor"]
        for order in (np.arange(30), np.roll(np.arange(30), 7))
    )
    np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.parametrize(
    "spoil", [lambda f: 9 * f, lambda f: np.tile(f / 2, (2, 1)), lambda f: f[:, 1:], np.sum]
)
def test_an_impossible_factor_is_rejected(spoil):
    federation = RidgeFederation(Ridge(features=160))
    update = federation.update("a", 2, *RIGHT["a", 2])
    arrays = update.state.arrays | {"factor": np.asarray(spoil(update.state.arrays["factor"]))}
    with pytest.raises(BadUpdate):
        federation.method.check_update(
            SETUP, federation.server, replace(update, state=State(arrays))
        )


def test_a_new_period_reads_no_earlier_part():
    federation = fresh()
    federation.read.clear()
    federation.learn({("a", 4): rows(4)})
    assert set(federation.read) == {"total 0", "summary a", "summary b", "summary c"}


@pytest.mark.parametrize("begin", [fresh, old_run])
@pytest.mark.parametrize("task", [2, 3])
def test_after_corrections_all_models_are_those_of_the_right_data(begin, task):
    federation, right = begin(RIGHT | {("b", task): rows(7, 200, classes=(1, 2))}), fresh()
    assert np.abs(federation.scores("b") - right.scores("b")).max() > 0.1
    federation.learn({("b", task): rows(8, 10)}, corrects=True)
    federation.learn({("b", task): RIGHT["b", task]}, corrects=True)
    assert_same_models(federation, right)
    later = {("b", 4): rows(9)}
    assert_same_models(federation.learn(later), right.learn(later))


def test_a_sites_only_task_can_be_corrected():
    right = {key: RIGHT[key] for key in (("a", 1), ("b", 1))}
    federation = fresh(right | {("b", 1): rows(7)}).learn({("b", 1): right["b", 1]}, corrects=True)
    assert_same_models(federation, fresh(right), "ab")


def test_only_a_task_with_a_part_can_be_replaced_and_only_by_a_correction():
    federation = old_run(RIGHT)
    can = [METHOD.can_correct(GROUPED, federation.server, "a", task) for task in (1, 2, 4)]
    assert can == [False, True, False]
    update = federation.update("a", 2, *rows(7), corrects=True)
    for refused in (replace(update, corrects=False), replace(update, task=1)):
        with pytest.raises(BadUpdate, match="unexpected"):
            METHOD.check_update(GROUPED, federation.server, refused)


def test_a_withdrawal_needs_no_data_and_leaves_nothing_of_the_site():
    federation = fresh(RIGHT | {("b", 4): rows(7, classes=(1, 2))})
    never = fresh({key: data for key, data in RIGHT.items() if key[0] != "b"})
    assert federation.withdraw("b").classes == [0, 1]
    assert_same_models(federation, never, "ac")
    assert federation.stored.keys() ^ never.stored.keys() == {"total 0", "total 1"}
    assert list(METHOD.contributions(federation.server)) == ["a", "c"]


def test_an_old_simulation_makes_only_its_undivided_updates_again():
    federation, blank = old_run(RIGHT), RidgeFederation(METHOD, GROUPED)
    federation.withdraw("b", [blank.update(name, 1, *RIGHT[name, 1]) for name in "ac"])
    never = fresh({key: data for key, data in RIGHT.items() if key[0] != "b"})
    assert_same_models(federation, never, "ac")


def test_an_old_real_run_withdraws_by_its_sites_totals_if_it_kept_them():
    federation, blank = old_run(RIGHT), RidgeFederation(METHOD, GROUPED)
    federation.setup = replace(GROUPED, real_sites=True)
    with pytest.raises(UserError, match="only the sum of all sites"):  # as in format 1
        federation.withdraw("b")
    for name in "abc":  # as format 2 stored them
        sums = Sums.empty(160, 3)
        sums.add_update(blank.update(name, 1, *RIGHT[name, 1]))
        federation.put(f"site {name}", sums.pack())
    for name, staying in (("b", "ac"), ("c", "a")):
        federation.withdraw(name)
        never = fresh({key: data for key, data in RIGHT.items() if key[0] in staying})
        assert_same_models(federation, never, staying)
        assert f"site {name}" not in federation.stored


@pytest.mark.parametrize("setup", [GROUPED, UNDIVIDED], ids=["parts", "undivided"])
def test_a_new_class_gets_room_and_moves_no_score_until_it_is_learnt(setup):
    federation = RidgeFederation(METHOD, replace(setup, capacity=2)).learn(RIGHT)
    before = {client: federation.scores(client) for client in (None, "a")}
    federation.widen(3)
    for client, scores in before.items():
        np.testing.assert_allclose(
            federation.scores(client), np.pad(scores, ((0, 0), (0, 1))), atol=1e-6
        )
    new = {("b", 4): rows(7, classes=(0, 1, 2))}
    assert_same_models(federation.learn(new), fresh(RIGHT | new))


def test_a_subclass_with_its_own_training_may_learn_in_any_turn_and_keeps_the_products():
    class Own(Ridge):
        def train(self, setup, job):
            return super().train(setup, job)

    assert Ridge().learns_in_one_turn and not Own().learns_in_one_turn
    assert "products" in RidgeFederation(Own(160)).update("a", 2, *RIGHT["a", 2]).state.arrays
