"""Deals one data set out to simulated clients."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from conf.errors import UserError
from conf.schema import Scenario
from continual.data.parts import FixedStreams, IndexedPart
from continual.data.plans import Lesson, plan_tasks
from continual.data.splitting import rows_by_value
from continual.data.types import Dataset, SplitName
from continual.seeding import numpy_generator

NO_ROWS = np.empty(0, dtype=np.int64)


def client_names(count: int) -> list[str]:
    """Names that sort as their numbers do."""
    return [f"client-{number:0{len(str(count - 1))}d}" for number in range(count)]


def simulated_streams(dataset: Dataset, scenario: Scenario, seed: int) -> FixedStreams:
    """A class's holders divide its training samples, and share its other splits whole."""
    plans = plan_tasks(dataset, client_names(scenario.clients), scenario, seed)
    holders: dict[int, list[str]] = defaultdict(list)
    for client, plan in plans.items():
        for class_index in {lesson.class_index for task in plan for lesson in task}:
            holders[class_index].append(client)
    train, validation, test = (
        rows_by_value(split.y) for split in (dataset.train, dataset.validation, dataset.test)
    )
    shares = {
        i: deal(train[i], names, dataset.classes[i], scenario, seed) for i, names in holders.items()
    }

    def part(client: str, lesson: Lesson) -> IndexedPart:
        i = lesson.class_index
        rows: dict[SplitName, np.ndarray] = {
            "train": shares[i][client],
            "validation": validation.get(i, NO_ROWS),
            "test": test.get(i, NO_ROWS),
        }
        return IndexedPart(lesson.label, lesson.logged_as, dataset, rows, client, i, lesson.shift)

    by_client = {
        client: tuple(tuple(part(client, lesson) for lesson in task) for task in plan)
        for client, plan in plans.items()
    }
    return FixedStreams(dataset.spec, by_client, dataset.notes)


def deal(
    rows: np.ndarray, holders: Sequence[str], name: str, scenario: Scenario, seed: int
) -> dict[str, np.ndarray]:
    """Divide the training rows of the class `name` among its holders, leaving none without."""
    if len(rows) < len(holders):
        raise UserError(
            f"Class {name!r} has {len(rows)} training samples, too few for the {len(holders)} "
            "clients that hold it. Lower scenario.clients, or use more data."
        )
    generator = numpy_generator(seed, "deal", name)
    rows = generator.permutation(rows)
    if scenario.dirichlet is None:
        return dict(zip(holders, np.array_split(rows, len(holders)), strict=True))
    # Batch normalisation cannot train on a single sample.
    least = min(2, len(rows) // len(holders))
    weights = generator.dirichlet(np.full(len(holders), scenario.dirichlet))
    ends = np.round(np.cumsum(weights) * (len(rows) - least * len(holders))).astype(np.int64)
    ends += least * np.arange(1, len(holders) + 1)
    return dict(zip(holders, np.split(rows, ends[:-1]), strict=True))
