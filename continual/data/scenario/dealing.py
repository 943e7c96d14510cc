"""Deals one data set out to simulated clients."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from continual.data.names import listed
from continual.data.scenario.parts import SPLITS, FixedStreams, IndexedPart
from continual.data.scenario.plans import Lesson, plan_tasks
from continual.data.splitting import rows_by_value
from continual.data.types import Dataset, SplitName, Task
from continual.runtime.seeding import numpy_generator
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning

NO_ROWS = np.empty(0, dtype=np.int64)

Rows = Mapping[SplitName, np.ndarray]


def client_names(count: int) -> list[str]:
    """Names that sort as their numbers do."""
    return [f"client-{number:0{len(str(count - 1))}d}" for number in range(count)]


def simulated_clients(dataset: Dataset, scenario: Scenario) -> list[str]:
    if scenario.clients > (samples := len(dataset.train.y)):
        raise UserError(
            f"The data has {samples:,} training samples, too few for {scenario.clients:,} clients. "
            "Lower scenario.clients, or use more data."
        )
    return client_names(scenario.clients)


def require_samples_for_all(clients: Sequence[str], served: Container[str]) -> None:
    if bare := [client for client in clients if client not in served]:
        raise UserError(
            f"The classes have too few training samples for {len(clients):,} clients: "
            f"{listed(bare, 3)} would get none. Lower scenario.clients, or use more data."
        )


def rare_classes(names: Sequence[str]) -> list[Note]:
    cause = "Classes with fewer training samples than clients, which go to only some of them"
    return [Note(f"{cause}: {listed(names)}.")] if names else []


def simulated_streams(dataset: Dataset, scenario: Scenario, seed: int) -> FixedStreams:
    """Each client gets a plan of classes, and a class's holders divide its samples."""
    plans = plan_tasks(dataset, simulated_clients(dataset, scenario), scenario, seed)
    holders: dict[int, list[str]] = defaultdict(list)
    for client, plan in plans.items():
        for class_index in {lesson.class_index for task in plan for lesson in task}:
            holders[class_index].append(client)
    by_class = {split: rows_by_value(getattr(dataset, split).y) for split in SPLITS}
    whole = {i: {split: by_class[split].get(i, NO_ROWS) for split in SPLITS} for i in holders}
    shares = {
        i: divide(whole[i], names, dataset.classes[i], scenario, seed)
        for i, names in holders.items()
    }

    def part(client: str, lesson: Lesson) -> IndexedPart:
        i, names = lesson.class_index, (lesson.label, lesson.logged_as)
        source = whole[i] if deals_tests(scenario) else None
        return IndexedPart(*names, dataset, shares[i][client], client, i, lesson.shift, source)

    by_client = {}
    for client, plan in plans.items():
        tasks = ([each for each in task if client in shares[each.class_index]] for task in plan)
        if stream := tuple(tuple(part(client, each) for each in task) for task in tasks if task):
            by_client[client] = stream
    require_samples_for_all(list(plans), by_client)
    rare = [dataset.classes[i] for i in sorted(holders) if len(shares[i]) < len(holders[i])]
    notes = (*dataset.notes, *rare_classes(rare), *left_over(dataset, by_client.values()))
    return FixedStreams(dataset.spec, by_client, notes)


def deals_tests(scenario: Scenario) -> bool:
    """Equal shares leave every holder with data like the whole, so only skew calls for dealing."""
    return scenario.dirichlet is not None and scenario.deal_tests


def divide(
    rows: Rows, holders: Sequence[str], name: str, scenario: Scenario, seed: int
) -> dict[str, Rows]:
    """Each holder's rows of the class `name`, in all three splits. A rare class has fewer."""
    if len(rows["train"]) < len(holders):
        lucky = numpy_generator(seed, "holders", name).permutation(len(holders))
        holders = [holders[i] for i in sorted(lucky[: len(rows["train"])])]
    train = deal(rows["train"], holders, name, scenario, seed)
    shares = {holder: {**rows, "train": own} for holder, own in train.items()}
    sizes = np.array([len(own) for own in train.values()])
    for split in SPLITS[1:] if deals_tests(scenario) else ():
        if len(rows[split]):
            drawn = numpy_generator(seed, "deal", name, split).permutation(rows[split])
            # A holder without a row would drop out of the scores, so rows go round twice instead.
            drawn = np.resize(drawn, max(len(drawn), len(holders)))
            ends = np.cumsum(_in_proportion(len(drawn), sizes))
            for holder, own in zip(holders, np.split(drawn, ends[:-1]), strict=True):
                shares[holder][split] = own
    return dict(shares)


def left_over(dataset: Dataset, streams: Iterable[Sequence[Task]]) -> list[Note]:
    """A note on the training samples that the scenario gives to no client, if there are any."""
    unused = np.ones(len(dataset.train.y), dtype=bool)
    for part in (part for stream in streams for task in stream for part in task):
        if isinstance(part, IndexedPart):
            unused[part.rows["train"]] = False
    if not unused.any():
        return []
    classes = listed(dataset.classes[i] for i in np.unique(dataset.train.y[unused]))
    return [
        warning(
            f"{unused.sum():,} of {len(unused):,} training samples are in no client's tasks, "
            "and are never trained on (scenario.classes=null scenario.classes_per_task=null "
            f"uses all). Their classes: {classes}."
        )
    ]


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


def _in_proportion(count: int, sizes: np.ndarray) -> np.ndarray:
    """Whole numbers that add up to `count`, as near to the sizes' shares as one each allows."""
    spare = np.maximum(count * sizes / sizes.sum() - 1, 0)
    ends = np.round(np.cumsum(spare) / (spare.sum() or 1) * (count - len(sizes)))
    return 1 + np.diff(ends, prepend=0).astype(np.int64)
