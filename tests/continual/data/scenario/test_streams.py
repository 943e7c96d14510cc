from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage
from sklearn.datasets import load_digits

from continual.data.base import DataSource
from continual.data.public.digits import Digits
from continual.data.scenario.parts import undealt_whole
from continual.data.scenario.shifts import Permutation, Rotation
from continual.data.splitting import stratified_splits
from continual.data.types import Dataset, Scaling, Spec, Split
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError


@dataclass(frozen=True)
class Numbered(DataSource):
    """Ten classes. A sample's first feature is its row number, so it can be traced."""

    each: int = 100

    def load(self, seed):
        rows = np.arange(10 * self.each)
        x = (rows[:, None] + np.arange(6) / 8).astype(np.float32)
        classes = tuple("abcdefghij")
        splits = stratified_splits(Split(x, rows // self.each), classes, seed)
        return Dataset(Spec("vector", (6,)), classes, *splits)


def streams_of(source=None, seed=0, **scenario):
    return (source or Numbered()).streams(Scenario(**scenario), seed)


def parts(streams):
    return [part for client in streams.clients for task in streams.tasks(client) for part in task]


def sequences(streams):
    return [
        tuple(tuple(part.logged_as for part in task) for task in streams.tasks(client))
        for client in streams.clients
    ]


def ids(part, split):
    return part.raw(split)[:, 0].astype(int).tolist()


@pytest.mark.parametrize("dirichlet", [None, 0.01])
def test_every_sample_is_in_one_split_and_trains_one_client(dirichlet):
    found = parts(streams_of(dirichlet=dirichlet))
    trained = [row for part in found for row in ids(part, "train")]
    held = [{row for part in found for row in ids(part, split)} for split in ("validation", "test")]
    assert [len(trained), *map(len, held)] == [700, 100, 200]
    assert sorted([*trained, *held[0], *held[1]]) == list(range(1000))
    for part in found:
        assert {"abcdefghij"[row // 100] for row in ids(part, "train")} == {part.label}
        assert dirichlet or part.count("test") == 20


def test_dirichlet_skews_the_shares_but_leaves_everyone_two():
    assert {part.count("train") for part in parts(streams_of())} == {14}
    skewed = [part.count("train") for part in parts(streams_of(dirichlet=0.01))]
    assert (min(skewed), max(skewed)) == (2, 70 - 4 * 2)


@pytest.mark.parametrize("dirichlet", [0.1, 1])
@pytest.mark.parametrize("split", ["validation", "test"])
def test_under_skew_held_out_rows_are_dealt_in_the_training_shares(dirichlet, split):
    found = parts(streams_of(Numbered(each=1000), dirichlet=dirichlet))
    dealt = [row for part in found for row in ids(part, split)]
    per_class = {"validation": 100, "test": 200}[split]
    assert len(dealt) == len(set(dealt)) == 10 * per_class
    for part in found:
        # The four others may each need a row that their share would not give them.
        assert part.count(split) == pytest.approx(part.count("train") * per_class / 700, abs=4)
        assert part.count(split) >= 1
        whole, places = undealt_whole(part, split)
        assert np.array_equal(whole.raw(split)[places], part.raw(split))


def test_dealing_leaves_the_training_rows_alone_and_can_be_turned_off():
    dealt, whole = (parts(streams_of(dirichlet=0.1, deal_tests=on)) for on in (True, False))
    assert [ids(part, "train") for part in dealt] == [ids(part, "train") for part in whole]
    assert {part.count("test") for part in whole} == {20}


def test_with_more_holders_than_test_rows_everyone_still_gets_one():
    assert {part.count("test") for part in parts(streams_of(clients=30, dirichlet=1))} == {1}


def test_classes_that_no_client_gets_are_named():
    assert streams_of().notes == ()
    streams = streams_of(tasks=4, order="shared")
    missing = sorted(set("abcdefghij") - {part.label for part in parts(streams)})
    [note] = map(str, streams.notes)
    assert note.startswith("Warning: 140 of 700") and note.endswith(f"{', '.join(missing)}.")


@pytest.mark.parametrize("dirichlet", [None, 1])
@pytest.mark.parametrize("kind", ["class", "domain"])
@pytest.mark.parametrize("split", ["train", "test"])
def test_keys_are_equal_exactly_when_inputs_are(kind, split, dirichlet):
    found = parts(streams_of(kind=kind, dirichlet=dirichlet))
    pairs = {(p.key(split), p.inputs(split, Scaling()).tobytes()) for p in found}
    assert len(pairs) == len({key for key, _ in pairs}) == len({inputs for _, inputs in pairs})


def test_orders():
    own, shared, shuffled = (sequences(streams_of(order=o)) for o in ("own", "shared", "shuffled"))
    assert len({frozenset(sequence) for sequence in own}) == 5
    assert len(set(shared)) == 1
    assert len(set(shuffled)) > 1
    assert {frozenset(sequence) for sequence in shuffled} == {frozenset(shared[0])}


def test_the_seed_decides_classes_and_splits():
    assert sequences(streams_of()) == sequences(streams_of()) != sequences(streams_of(seed=1))
    assert not np.array_equal(Numbered().load(0).test.x, Numbered().load(1).test.x)


def test_the_pool_limits_the_classes_of_all_clients():
    assert streams_of(tasks=2, classes=5).class_count == 5 < streams_of(tasks=2).class_count


def test_a_thousand_clients_have_names_that_sort():
    streams = streams_of(Numbered(each=1500), clients=1000)
    assert list(streams.clients) == [f"client-{i:03}" for i in range(1000)]
    assert sum(part.count("train") for part in parts(streams)) == 10_500


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"tasks": 6}, "need 12 classes, but the data has only 10"),
        ({"classes": 11}, "is 11, but the data has only 10"),
        ({"classes": 4}, "scenario.classes allows only 4"),
        ({"clients": 701}, "700 training samples, too few for 701"),
        ({"clients": 600}, "too few training samples for 600 clients: client-.* would get none"),
        ({"kind": "domain", "shift": "rotate"}, "needs images"),
    ],
)
def test_impossible_scenarios_give_the_numbers(scenario, message):
    with pytest.raises(UserError, match=message):
        streams_of(**scenario)


def test_labels_return_in_rotated_domains():
    streams = streams_of(Digits(), kind="domain", order="shared", tasks=4)
    first, *_, last = (task[0] for task in streams.tasks("client-0"))
    assert (first.logged_as, last.logged_as) == (first.label, f"{first.label}@rotated90")
    assert streams.class_count == 2
    upright = first.raw("test") / 127.5 - 1
    np.testing.assert_allclose(first.inputs("test", Scaling()), upright, atol=1e-6)
    turned = np.rot90(upright, axes=(2, 3))
    np.testing.assert_allclose(last.inputs("test", Scaling()), turned, atol=1e-5)


def test_rotation_of_an_oblong_image_matches_scipy():
    images = np.random.default_rng(0).uniform(-1, 1, (2, 3, 6, 10)).astype(np.float32)
    expected = ndimage.rotate(
        images, 30, axes=(2, 3), reshape=False, order=1, mode="grid-constant", cval=-1
    )
    found = Rotation(30).apply(Spec("image", (3, 6, 10)), images)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_permutations_lose_nothing_and_keep_padding():
    tokens = Permutation(0, 1).apply(Spec("tokens", (20,), 20), np.arange(20)[None])[0].tolist()
    assert tokens[0] == 0
    assert sorted(tokens) == list(range(20)) != tokens
    image = np.arange(32, dtype=np.float32).reshape(1, 2, 4, 4)
    moved = Permutation(0, 1).apply(Spec("image", (2, 4, 4)), image)
    assert sorted(moved.flat) == list(image.flat) != list(moved.flat)
    np.testing.assert_array_equal(moved[0, 1], moved[0, 0] + 16)


def test_split_domains_label_new_classes_by_position():
    streams = streams_of(kind="domain", shift="split")
    assert {tuple(part.label for part in task) for task in streams.tasks("client-3")} == {
        ("position-0", "position-1")
    }
    assert len({(part.label, part.logged_as) for part in parts(streams)}) == 10


def test_digits_are_scikit_learns():
    data, source = Digits().load(0), load_digits()
    splits = (data.train, data.validation, data.test)
    found = [
        (y, *np.round(x.ravel() / 255 * 16)) for s in splits for x, y in zip(s.x, s.y, strict=True)
    ]
    assert sorted(found) == sorted(map(tuple, np.column_stack([source.target, source.data])))
    np.testing.assert_allclose(np.bincount(data.test.y), np.bincount(source.target) / 5, atol=0.5)


def test_digits_from_a_file(tmp_path):
    (tmp_path / "optdigits.tra").write_text(("16," * 64 + "7\n") * 10)
    data = Digits(path=str(tmp_path)).load(0)
    assert (data.train.y.tolist(), data.train.x.min()) == ([7] * 7, 255)
    (tmp_path / "optdigits.tra").write_text("1,2\n")
    with pytest.raises(UserError, match="64 pixels"):
        Digits(path=str(tmp_path)).load(0)
