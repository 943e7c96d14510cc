"""The gap against Fairlearn, and sensitivity, precision and AUROC against scikit-learn."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import equalized_odds_difference
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from continual.prediction import score_bins
from fairness import GROUP_LOG_HEADER, GroupRow, LogError, audit, format_rows, parse_log
from fairness.bins import detection, usual_positive
from fairness.groups import gaps
from fairness.wording import gap_detail, gap_headline


def audit_of(*counts):
    """Each of `counts` is a label, a group, correct and total."""
    rows = [GroupRow(1, "a", 1, True, label, *n, group) for label, group, *n in counts]
    return audit(parse_log((GROUP_LOG_HEADER + format_rows(rows)).encode()))


@pytest.mark.parametrize("seed", range(3))
def test_the_gap_is_fairlearns_overall_by_round_and_by_client(seed):
    rng, size = np.random.default_rng(seed), 1500
    people = pd.DataFrame(
        {
            "round": rng.integers(1, 3, size),
            "client": rng.choice(["north", "south"], size),
            "group": rng.choice(list("uvwx")[: 2 + seed], size),
            "truth": rng.integers(0, 2, size),
        }
    )
    people["answer"] = people["truth"] ^ (rng.random(size) < 0.2 + 0.1 * (people["group"] == "u"))
    people["class"] = people["truth"].astype(str) + rng.choice(["", "@1998"], size)
    people["correct"] = people["truth"] == people["answer"]
    log = people.groupby(["round", "client", "class", "group"])["correct"].agg(
        correct="sum", total="size"
    )
    result = audit(log.reset_index().assign(task=1, selected=1))

    def fairlearn(rows):
        gap = equalized_odds_difference(
            rows["truth"], rows["answer"], sensitive_features=rows["group"]
        )
        return pytest.approx(gap, abs=1e-12)

    last = people.query("round == 2")
    assert result.figures["equalised_odds_gap"] == fairlearn(last)
    assert result.round_gaps.loc[1, "gap"] == fairlearn(people.query("round == 1"))
    assert result.client_gaps.loc["south", "gap"] == fairlearn(last.query("client == 'south'"))


def test_one_pair_has_newcombes_interval():
    # The first example of Newcombe (1998), by its method 10.
    gap = audit_of(("x", "f", 56, 70), ("x", "m", 48, 80)).gap
    assert gap[:3] == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)
    assert gap_headline(gap) == "'m' is 20.0 points behind 'f' on the label 'x', more than noise."


@pytest.mark.parametrize("true_gap", [0, 0.15])
def test_the_interval_holds_the_true_gap_although_it_is_the_widest_of_many(true_gap):
    cells = pd.MultiIndex.from_product(
        [range(2000), list("xy"), list("abcd")], names=["round", "label", "group"]
    )
    log = cells.to_frame(index=False).assign(total=60)
    log["correct"] = np.random.default_rng(0).binomial(60, 0.7 - true_gap * (log["group"] == "a"))
    found = gaps(log, "round")
    assert 0.95 <= ((found["low"] <= true_gap) & (true_gap <= found["high"])).mean() < 0.999


def test_a_small_group_is_in_the_gap_but_is_flagged_and_not_ranked():
    result = audit_of(
        ("x", "f", 80, 100), ("x", "m", 70, 100), ("x", "rare", 0, 4), ("x", "", 1, 9)
    )
    gap = result.gap
    assert (gap.gap, gap.small) == (0.8, True)
    assert (gap.ahead, gap.behind, gap.lead) == ("f", "m", pytest.approx(0.1))
    assert "may be noise" in gap_headline(gap) and "rare" not in gap_headline(gap)
    assert gap_detail(gap, result.groups).endswith("under 30 test samples: 'rare' on 'x'.")
    assert "9 test samples have no group" in " ".join(result.warnings())
    assert audit_of(("x", "f", 8, 10), ("x", "m", 0, 4)).gap.behind is None


@pytest.mark.parametrize(
    ("groups", "said"), [(["f"], "No label was tested in two"), (range(101), "the limit is 100")]
)
def test_without_groups_to_compare_it_says_so(groups, said):
    result = audit_of(*(("x", str(group), 1, 2) for group in groups))
    assert result.to_dict()["equalised_odds_gap"] is None
    assert said in " ".join(result.warnings())


def test_a_bare_log_whose_clients_may_share_their_samples_is_warned_of():
    def warnings(second):
        sizes = {"a": 40, "b": second}
        rows = [(1, c, 1, 1, "x", 9, n, group) for c, n in sizes.items() for group in "fm"]
        return " ".join(
            audit(pd.DataFrame(rows, columns=GROUP_LOG_HEADER.strip().split(","))).warnings()
        )

    assert "too narrow" in warnings(40) and "too narrow" not in warnings(41)


def test_a_group_comes_once():
    with pytest.raises(LogError, match=r"line 3: duplicate of line 2.*for each group"):
        audit_of(("x", "f", 1, 2), ("x", "f", 1, 2))


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize(
    ("scale", "shift", "rare"),
    [(1, 0, 0.5), (30, -40, 0.07), (1e-3, 0, 0.2), (0.04, -0.86, 0.07), (0, -1, 0.3)],
    ids=["even", "large logits", "tiny scores", "all far on one side", "constant"],
)
def test_counts_in_bins_give_scikit_learns_figures(scale, shift, rare, positive):
    rng = np.random.default_rng(0)
    truth = (rng.random(3000) < rare).astype(int)
    margins = scale * (rng.normal(size=3000) + 1.2 * truth - 0.6) + shift
    bins = score_bins(np.stack([np.zeros(3000), margins], 1), (0, 1))
    clients = [
        [Counter(bins[rows][truth[rows] == label].tolist()) for label in (0, 1)]
        for rows in np.array_split(np.arange(3000), 7)
    ]
    found, answers = detection(clients, positive), (margins > 0).astype(int)
    assert found.auroc == pytest.approx(roc_auc_score(truth, margins), abs=0.005)
    assert found.sensitivity == pytest.approx(recall_score(truth, answers, pos_label=positive))
    precision = precision_score(truth, answers, pos_label=positive, zero_division=np.nan)
    assert found.precision == (None if np.isnan(precision) else pytest.approx(precision))


def test_the_positive_label_says_yes_or_is_the_rarer():
    clients = [[{1: 90}, {1: 10}]]
    assert usual_positive(["Yes", "No"], clients) == "Yes"
    assert usual_positive(["healthy", "disease"], clients) == "disease"
