import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from continual.calibration import Calibration, count_margins, margins
from continual.calibration_fit import fit_calibration


def two_labels(rows, scale, seed=0):
    """Scores whose true log odds are 1.5 × their gap − 1, at any scale."""
    rng = np.random.default_rng(seed)
    gap = rng.normal(size=rows)
    labels = (rng.random(rows) < expit(1.5 * gap - 1)).astype(int)
    return (scale * np.c_[-gap / 2, gap / 2]).astype(np.float32), labels, gap


def chances(calibration, scores):
    return calibration.probabilities(torch.from_numpy(scores), range(scores.shape[1])).numpy()


def test_a_margin_is_the_lead_over_the_best_other_score():
    scores = torch.tensor([[3.0, 1.0, 0.0], [2.0, 2.0, -np.inf]])
    assert margins(scores).tolist() == [[2, -2, -3], [0, 0, -65536]]


def test_probabilities_worked_on_paper():
    # Odds of 3 and 1/3, times 1 and 3: chances of 3/4 and 1/2, which are scaled to sum 1.
    calibration = Calibration(np.log(3), {1: np.log(3)}, 10)
    assert chances(calibration, np.array([[1.0, 0.0]])) == pytest.approx(np.array([[0.6, 0.4]]))


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_clients_counts_give_what_logistic_regression_on_the_samples_gives(scale):
    scores, labels, gap = two_labels(6000, scale)
    clients = [count_margins(scores[i::3], labels[i::3], [0, 1]) for i in range(3)]
    found = fit_calibration(clients, 6000)
    direct = LogisticRegression(C=1e6).fit(gap[:, None], labels).predict_proba(gap[:, None])
    assert found.samples == 6000
    assert np.abs(chances(found, scores) - direct).max() < 0.005


def test_many_labels_are_as_often_right_as_they_say():
    rng = np.random.default_rng(1)
    labels = rng.choice(5, 20_000, p=[0.5, 0.2, 0.15, 0.1, 0.05])
    scores = (rng.normal(size=(len(labels), 5)) + 1.5 * np.eye(5)[labels]).astype(np.float32) / 7
    found = fit_calibration([count_margins(scores[:5000], labels[:5000], range(5))], 5000)
    said, truth = chances(found, scores[5000:]), np.eye(5)[labels[5000:]]
    for low in (0.1, 0.3, 0.5, 0.7):
        band = (low < said) & (said < low + 0.2)
        assert truth[band].mean() == pytest.approx(said[band].mean(), abs=0.05)


def test_a_few_flawless_answers_give_no_certainty_however_many_clients_share_them():
    scores, labels = np.tile(np.eye(2, dtype=np.float32), (4, 1)), np.tile([0, 1], 4)
    counts = count_margins(scores, labels, [0, 1])
    for clients in (1, 50):
        # Platt's target for 8 samples is 9/10.
        assert chances(fit_calibration([counts] * clients, 8), scores)[0, 0] == pytest.approx(
            0.9, abs=0.015
        )


def test_constant_scores_give_the_labels_shares_and_no_samples_give_nothing():
    labels = np.repeat([0, 1, 2], [700, 200, 100])
    scores = np.zeros((1000, 3), np.float32)
    found = fit_calibration([count_margins(scores, labels, range(3))], 1000)
    assert chances(found, scores)[0] == pytest.approx([0.7, 0.2, 0.1], abs=0.005)
    assert fit_calibration([{}], 10) is None


def test_a_label_that_validation_has_too_often_is_as_likely_as_training_says():
    scores, labels, gap = two_labels(20_000, 1)
    lopsided = (labels == 1) | (np.arange(len(labels)) % 3 == 0)
    counts = [count_margins(scores[lopsided], labels[lopsided], [0, 1])]
    training = dict(enumerate(np.bincount(labels).tolist()))
    errors = [
        np.abs(chances(found, scores)[:, 1] - expit(1.5 * gap - 1)).max()
        for found in (fit_calibration(counts, 20_000, True, each) for each in (training, None))
    ]
    assert errors[0] < 0.02 and errors[1] > 0.2
