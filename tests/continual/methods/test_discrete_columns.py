from dataclasses import replace
from operator import itemgetter

import numpy as np
import pytest
import torch
from toy_federation import ToyFederation, through_disk

from continual.data.schema.layout import Layout, Room
from continual.data.schema.statement import Schema
from continual.data.tables.raw import table_spec
from continual.methods.base import BadUpdate, Setup
from continual.methods.fedcil import FedCIL
from continual.methods.fedcil.exclusion import NUMERIC, exclusive_groups
from continual.methods.fedcil.mixture import fit_mixture
from continual.methods.fedcil.table_mixture import for_table
from continual.models.mlp import Mlp
from continual.models.rank_waves import RankWaves
from continual.state import State


def layout_of(ranks=0, choice=0, bits=0):
    """Return a layout with so many ranks, then a choice of that width, and then so many bits."""
    rooms = [Room(f"rank{number}", steps=24) for number in range(ranks)]
    rooms += [Room("choice", categories=choice)] if choice else []
    rooms += [Room(f"bit{number}", steps=1) for number in range(bits)]
    return Layout(Schema(label="y", columns={}), tuple(rooms))


LAYOUT = layout_of(ranks=2, choice=5, bits=5)
COLOUR, SOIL, WET, NEVER = slice(2, 7), slice(7, 10), 10, [5, 6, 11]


def rows(count, seed=0):
    """Return rows whose first number follows their soil. A fifth of them have no colour."""
    rng = np.random.default_rng(seed)
    x = np.zeros((count, LAYOUT.width), np.float32)
    soil = rng.choice(3, count, p=[0.6, 0.3, 0.1])
    x[:, :2] = rng.normal(size=(count, 2)) * [0.3, 1] + soil[:, None] * [1, 0]
    x[:, 2:5] = np.eye(4)[rng.choice(4, count, p=[0.4, 0.3, 0.1, 0.2]), :3]
    x[:, SOIL] = np.eye(3)[soil]
    x[:, WET] = rng.random(count) < np.where(soil == 0, 0.9, 0.2)
    return x


def fitted(x, y=None, layout=LAYOUT, components=1):
    x, y = x.astype(np.float32), np.zeros(len(x), np.int64) if y is None else y
    return for_table(fit_mixture(x, y, components, 12, np.random.default_rng(0)), layout, x, y)


def drawn(mixture, label=0, count=20_000):
    source = torch.Generator().manual_seed(0)
    components = mixture.choose(np.full(count, label), np.random.default_rng(0))
    return mixture.decode(components, torch.randn(count, 12, generator=source), source).numpy()


def assert_valid(x):
    assert np.isin(x[:, 2:], (0, 1)).all() and not x[:, NEVER].any()
    assert (x[:, COLOUR].sum(1) <= 1).all() and (x[:, SOIL].sum(1) == 1).all()


def as_sets(groups):
    return {frozenset(np.flatnonzero(groups == group).tolist()) for group in set(groups)}


@pytest.mark.parametrize("components", [1, 16])
def test_samples_are_valid_rows_with_the_true_shares_and_dependences(components):
    x = drawn(fitted(rows(1000), components=components))
    assert_valid(x)
    np.testing.assert_allclose(x[:, COLOUR].mean(0), [0.4, 0.3, 0.1, 0, 0], atol=0.04)
    np.testing.assert_allclose(x[:, SOIL].mean(0), [0.6, 0.3, 0.1], atol=0.04)
    for soil, wet in enumerate([0.9, 0.2, 0.2]):
        own = x[x[:, SOIL].argmax(1) == soil]
        assert own[:, 0].mean() == pytest.approx(soil, abs=0.1)
        assert own[:, 0].std() == pytest.approx(0.3, abs=0.08)
        assert own[:, WET].mean() == pytest.approx(wet, abs=0.1)


def test_two_categories_stay_apart_where_one_nests_in_the_other():
    soil = np.repeat(range(4), [50, 10, 25, 15])
    x = np.hstack([np.eye(2)[soil // 2], np.eye(4)[soil]])
    groups = exclusive_groups(layout_of(bits=6), x)
    assert as_sets(groups) == {frozenset({0, 1}), frozenset({2, 3, 4, 5})}


def test_groups_are_found_when_their_columns_are_shuffled_and_one_is_dropped():
    rng = np.random.default_rng(0)
    x = np.hstack([np.eye(5)[rng.integers(5, size=500), 1:] for _ in range(2)])
    order = rng.permutation(8)
    assert as_sets(exclusive_groups(layout_of(bits=8), x[:, order])) == as_sets(order // 4)


def test_a_bit_with_other_values_and_an_embedding_stay_numbers():
    x = np.array([[0, 0, 1], [1, 1, 0], [1.2, 0, 1]])
    groups = exclusive_groups(layout_of(bits=2), x)
    assert (groups == NUMERIC).tolist() == [True, False, True]


def test_a_category_that_names_one_row_does_not_bring_its_numbers():
    numbers = np.random.default_rng(0).normal(size=(24, 2))
    x = drawn(fitted(np.hstack([numbers, np.eye(24)]), layout=layout_of(ranks=2, choice=24)))
    for row in range(24):
        assert (x[x[:, 2 + row] == 1, :2].std(0) > 0.6 * numbers.std(0)).all()


def test_a_small_class_stays_blurred_and_the_groups_say_nothing_of_it():
    x, y = rows(203), np.repeat([0, 1], [200, 3])
    odd = x.copy()
    odd[200, 7:] = 1
    mixture = fitted(odd, y)
    assert np.array_equal(mixture.groups, fitted(x, y).groups)
    assert not mixture.axes[1].any() and (mixture.means[1, SOIL] != odd[200:, SOIL].mean(0)).all()
    samples = drawn(mixture, label=1)
    assert np.isin(samples[:, 2:], (0, 1)).all() and (samples[:, SOIL].sum(1) <= 1).all()


def test_a_task_of_only_small_classes_keeps_what_all_their_rows_have():
    x = np.zeros((9, 40))
    x[:, 7] = 1
    assert drawn(fitted(x, layout=layout_of(choice=40)))[:, 7].mean() > 0.6


def federation(spec=None, **options):
    setup = Setup(spec or table_spec(LAYOUT), 2, Mlp(width=16))
    method = FedCIL(local_steps=5, server_steps=2, learning_rate=0.01, **options)
    task = torch.from_numpy(rows(400)), torch.arange(400) // 200
    return ToyFederation(method, setup, [task], carry=through_disk)


def test_replayed_rows_and_a_trained_generators_fakes_are_valid():
    played = federation().run(2)
    assert played.stored["0 c0"].arrays["generator.gain"].any()
    assert_valid(played.server.arrays["replay.samples"])
    work = played.method.client_work(played.setup, played.job("c0", 0))
    trainer = played.method.recipe(played.setup).trainer()
    trainer.gan.generator.gain.data.fill_(1)
    assert_valid(trainer.fakes(work.plan.batch(itemgetter(0))).detach().numpy())


def test_aligned_generators_replay_valid_rows_too():
    assert_valid(federation(align=True).run(2).server.arrays["replay.samples"])


def test_a_run_without_a_schema_keeps_its_gaussians_and_its_network():
    played = federation(replace(table_spec(LAYOUT), table=None)).run(1)
    assert "start.groups" not in played.stored["0 c0"].arrays
    assert played.server.arrays["critic.backbone.1.weight"].shape == (16, LAYOUT.width)
    assert not np.isin(played.server.arrays["replay.samples"][:, WET], (0, 1)).all()


def test_an_update_whose_bits_vary_impossibly_is_refused():
    played = federation().play(0)
    update = played.updates[0]
    arrays = update.state.arrays | {"start.axes": update.state.arrays["start.axes"] * 1e8}
    with pytest.raises(BadUpdate, match="0/1 inputs"):
        played.method.check_update(
            played.setup, played.server, replace(update, state=State(arrays))
        )


def test_only_ranks_get_waves_and_none_finer_than_their_steps():
    rooms = Room("bit", steps=1), Room("coarse", steps=3), Room("choice", categories=2)
    waves = RankWaves(replace(LAYOUT, rooms=rooms))
    made = waves(torch.tensor([[1, 0.25, 0, 1]]))
    np.testing.assert_allclose(made[0], [1, 0.25, 0, 1, np.sin(0.5) / 2, np.cos(0.5) / 2], 1e-6)
    assert not waves.state_dict() and not list(waves.buffers())
    assert RankWaves(layout_of(bits=2))(torch.ones(3, 2)).shape == (3, 2)
