import json
from types import SimpleNamespace

import numpy as np
import pytest

from continual.data.scaling import check_moments, combine_moments, moments, prepare_inputs
from continual.data.types import Scaling, Spec

ONE = Spec("vector", (2,), scaled=(0,))


def task_of(*arrays):
    return [SimpleNamespace(raw={"train": array}.__getitem__) for array in arrays]


def test_combined_moments_equal_those_of_the_pooled_data():
    spec = Spec("vector", (5,), scaled=(0, 1, 2, 3))
    x = np.random.default_rng(0).normal([0, 1e7, 0, 0, 0], 3, (90, 5)).astype(np.float32)
    x[:40, 0], x[:, 2], x[:, 3] = np.nan, 0.1, np.nan
    sent = json.loads(
        json.dumps([moments(spec, task_of(x[:1])), moments(spec, task_of(x[1:50], x[50:]))])
    )
    for each in sent:
        check_moments(spec, each)
    scaling, pooled = combine_moments(spec, sent), x[:, :2].astype(np.float64)
    np.testing.assert_allclose(scaling.mean, [*np.nanmean(pooled, 0), np.float32(0.1), 0])
    np.testing.assert_allclose(scaling.deviation, [*np.nanstd(pooled, 0), 1, 1])


@pytest.mark.parametrize(
    "bad",
    [
        None,
        [],
        [[1, 1], [1, 1], [1, 1]],
        [["2"], [0], [0]],
        [[True], [0], [0]],
        [[2], [float("nan")], [0]],
        [[10**400], [0], [0]],
        [[-1], [0], [0]],
        [[2.5], [0], [0]],
        [[2], [1e300], [0]],
        [[0], [1], [0]],
        [[2], [0], [-1]],
        [[1], [0], [5]],
    ],
)
def test_impossible_moments_are_refused(bad):
    with pytest.raises(ValueError, match="moments"):
        check_moments(ONE, bad)


def test_images_have_no_moments():
    spec = Spec("image", (1, 1, 2))
    assert moments(spec, []) == []
    assert combine_moments(spec, [[]]) == Scaling()
    assert prepare_inputs(spec, np.array([[[[0, 255]]]], np.uint8), Scaling()).ravel().tolist() == [
        -1,
        1,
    ]


def test_prepare_scales_fills_and_clips_without_touching_its_input():
    raw = np.array([[14, 1], [np.nan, np.nan], [1e30, 0]], np.float32)
    assert prepare_inputs(ONE, raw, Scaling((10.0,), (2.0,))).tolist() == [[2, 1], [0, 0], [10, 0]]
    assert raw[0, 0] == 14
    with pytest.raises(ValueError, match="0 columns"):
        prepare_inputs(ONE, raw, Scaling())
