"""Streams for data that says which client or task each sample belongs to."""

from collections import defaultdict
from collections.abc import Container, Sequence

import numpy as np

from continual.data.names import natural_key
from continual.data.parts import SPLITS, FixedStreams, IndexedPart
from continual.data.plans import Lesson, plan_held_classes
from continual.data.streams import NO_ROWS, Rows, client_names, deals_tests, divide, left_over
from continual.data.types import WARNING, Dataset, Split, SplitName, Task
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError

# Client ("" where the data names none), task (0 likewise) and class.
Group = tuple[str, int, int]
GroupRows = dict[SplitName, dict[Group, np.ndarray]]


def grouped_streams(dataset: Dataset, scenario: Scenario, seed: int) -> FixedStreams:
    rows: GroupRows = {split: _rows_by_group(getattr(dataset, split)) for split in SPLITS}
    notes = list(dataset.notes)
    if dataset.train.task is None:
        by_client = _planned_tasks(dataset, rows, scenario, seed)
    else:
        by_client = _given_tasks(dataset, rows, scenario, seed)
        notes.append(
            "The data gives the tasks, so scenario.tasks, classes_per_task, classes, order and "
            "shift do not shape them."
        )
    if dataset.train.client is not None:
        notes.append(f"The data gives the clients: {len(by_client)}, each with its own test data.")
        if scenario.dirichlet is not None:
            notes.append(f"{WARNING}scenario.dirichlet is not used: each client keeps its samples.")
    ordered = {client: by_client[client] for client in sorted(by_client, key=natural_key)}
    return FixedStreams(dataset.spec, ordered, (*notes, *left_over(dataset, ordered.values())))


def logged_name(name: str, task: str, earlier: Container[str]) -> str:
    """`name`, or `name@task` where the client's log already has it."""
    while name in earlier:
        name = f"{name}@{task}"
    return name


def _rows_by_group(split: Split) -> dict[Group, np.ndarray]:
    clients = [""] * len(split.y) if split.client is None else split.client.tolist()
    tasks = [0] * len(split.y) if split.task is None else split.task.tolist()
    found: dict[Group, list[int]] = defaultdict(list)
    for row, group in enumerate(zip(clients, tasks, split.y.tolist(), strict=True)):
        found[group].append(row)
    return {group: np.array(found[group]) for group in sorted(found)}


def _rows_of(group: Group, rows: GroupRows) -> Rows:
    return {split: rows[split].get(group, NO_ROWS) for split in SPLITS}


def _planned_tasks(
    dataset: Dataset, rows: GroupRows, scenario: Scenario, seed: int
) -> dict[str, Sequence[Task]]:
    held: dict[str, set[int]] = defaultdict(set)
    for client, _, class_index in rows["train"]:
        held[client].add(class_index)

    def part(client: str, lesson: Lesson) -> IndexedPart:
        group = (client, 0, lesson.class_index)
        names, own = (lesson.label, lesson.logged_as), _rows_of(group, rows)
        return IndexedPart(*names, dataset, own, client, group, lesson.shift)

    streams: dict[str, Sequence[Task]] = {}
    for client, plan in plan_held_classes(dataset, held, scenario, seed).items():
        if not plan:
            raise UserError(
                f"Client {client!r} has none of the classes that the scenario drew. Raise "
                "scenario.tasks or scenario.classes, or set scenario.order=own."
            )
        streams[client] = [[part(client, lesson) for lesson in task] for task in plan]
    return streams


def _given_tasks(
    dataset: Dataset, rows: GroupRows, scenario: Scenario, seed: int
) -> dict[str, Sequence[Task]]:
    tasks: dict[str, dict[int, list[IndexedPart]]] = defaultdict(lambda: defaultdict(list))
    logged: dict[str, set[str]] = defaultdict(set)
    for group in rows["train"]:
        holder, task, class_index = group
        label, task_name = dataset.classes[class_index], dataset.tasks[task]
        whole = _rows_of(group, rows)
        shares, source = {holder: whole}, None
        if not holder:
            holders = client_names(scenario.clients)
            shares = divide(whole, holders, f"{label}@{task_name}", scenario, seed)
            source = whole if deals_tests(scenario) else None
        for client, own in shares.items():
            name = logged_name(label, task_name, logged[client])
            logged[client].add(name)
            part = IndexedPart(label, name, dataset, own, client, group, dealt_from=source)
            tasks[client][task].append(part)
    return {client: list(by_task.values()) for client, by_task in tasks.items()}
