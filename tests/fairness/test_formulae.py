"""Values worked on paper."""

import numpy as np
import pytest

from fairness import (
    Thresholds,
    fair_ratio,
    jain_index,
    normalise,
    pair_gaps,
    relative_drop,
    similarity,
    temporal_fairness,
)


def test_normalise_flattens_a_column_without_range():
    found = normalise([[1, 5, 0], [3, 5, 1e-13], [2, 5, 0]])
    assert found.tolist() == [[0, 0, 0], [1, 0, 0], [0.5, 0, 0]]


def test_zero_rows_are_like_each_other_and_unlike_the_rest():
    found = similarity([[0, 0], [0, 0], [4, 0], [4, 2]])
    half = 0.5**0.5
    np.testing.assert_allclose(
        found, [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, half], [0, 0, half, 1]]
    )


def test_relative_drop_ignores_gains_and_classes_never_learnt():
    assert relative_drop([0.8, 0.5, 0], [0.6, 0.9, 0]) == pytest.approx([0.25, 0, 0])


def test_a_gap_equal_to_the_threshold_is_unfair_despite_rounding_error():
    assert fair_ratio(np.zeros((2, 6)), [0.3, 0.2]) == 0
    assert fair_ratio(np.zeros((2, 6)), [0.3, 0.2], Thresholds(pair_threshold=0.11)) == 1


def test_ratio_is_undefined_without_a_judged_pair():
    assert fair_ratio(np.zeros((2, 6)), [0.3, np.nan]) is None
    assert fair_ratio([[0], [1]], [0, 1]) == 1
    assert fair_ratio([[0], [1]], [0, 1], Thresholds(min_similarity=0.5)) is None


def test_ratio_in_blocks_equals_ratio_from_the_whole_matrix():
    random = np.random.default_rng(0)
    features, outcomes = random.integers(0, 3, (700, 6)), random.random(700)
    outcomes[::9] = np.nan
    upper = np.triu_indices(700, 1)
    similar = similarity(features)
    gaps = pair_gaps(similar, outcomes)[upper]
    judged = gaps[(similar[upper] >= 0.6) & ~np.isnan(gaps)]
    assert fair_ratio(features, outcomes, Thresholds(min_similarity=0.6)) == (judged < 0.1).mean()


def test_temporal_fairness_skips_undefined_rounds():
    assert temporal_fairness([1, 2, 2, 2], [np.nan, 0.8, 0.79, np.nan], 0.8) == {2: 0.5}


def test_jain_index():
    assert [jain_index(x) for x in ([2, 2], [1, 0, 0, 0], [1, 3], [0, 0])] == [1, 0.25, 0.8, None]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pair_threshold", -0.1),
        ("pair_threshold", "0.1"),
        ("round_threshold", 80),
        ("min_similarity", float("nan")),
        ("trend_window", 0),
        ("trend_window", 2.5),
    ],
)
def test_bad_thresholds_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        Thresholds(**{name: value})
