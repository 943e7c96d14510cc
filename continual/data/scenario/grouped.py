"""Streams for data that says which client or task each sample belongs to."""

import math
from collections import defaultdict
from collections.abc import Container, Sequence

import numpy as np

from continual.data.names import listed, natural_key
from continual.data.scenario.dealing import (
    NO_ROWS,
    Rows,
    deals_tests,
    divide,
    left_over,
    rare_classes,
    require_samples_for_all,
    simulated_clients,
)
from continual.data.scenario.parts import SPLITS, FixedStreams, IndexedPart
from continual.data.scenario.plans import Lesson, plan_held_classes
from continual.data.types import Dataset, Split, SplitName, Task
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning

# Client ("" where the data names none), task (0 likewise) and class.
Group = tuple[str, int, int]
GroupRows = dict[SplitName, dict[Group, np.ndarray]]


def grouped_streams(dataset: Dataset, scenario: Scenario, seed: int) -> FixedStreams:
    rows: GroupRows = {split: _rows_by_group(getattr(dataset, split)) for split in SPLITS}
    notes = list(dataset.notes)
    periods: dict[str, Sequence[int]] = {}
    if dataset.train.task is None:
        by_client = _planned_tasks(dataset, rows, scenario, seed)
    else:
        given, rare = _given_tasks(dataset, rows, scenario, seed)
        by_client = {client: list(tasks.values()) for client, tasks in given.items()}
        calendar = sorted({task for tasks in given.values() for task in tasks})
        number = {task: place for place, task in enumerate(calendar, 1)}
        periods = {client: [number[task] for task in tasks] for client, tasks in given.items()}
        notes.append(
            Note(
                "The data gives the tasks, so scenario.tasks, classes_per_task, classes, order and "
                "shift do not shape them."
            )
        )
        notes += [*rare_classes(rare), *_unreached([dataset.tasks[i] for i in calendar], scenario)]
    if dataset.train.client is not None:
        notes.append(
            Note(f"The data gives the clients: {len(by_client)}, each with its own test data.")
        )
        if scenario.dirichlet is not None:
            notes.append(warning("scenario.dirichlet is not used: each client keeps its samples."))
    ordered = {client: by_client[client] for client in sorted(by_client, key=natural_key)}
    notes += left_over(dataset, ordered.values())
    return FixedStreams(dataset.spec, ordered, tuple(notes), periods)


def logged_name(name: str, task: str, earlier: Container[str]) -> str:
    """`name`, or `name@task` where the client's log already has it."""
    while name in earlier:
        name = f"{name}@{task}"
    return name


def _unreached(calendar: Sequence[str], scenario: Scenario) -> list[Note]:
    late = calendar[math.ceil(scenario.total_rounds / scenario.rounds_per_task) :]
    if not late or not scenario.follow_periods or scenario.trace:  # a trace may set the tasks
        return []
    fix = f"scenario.tasks={len(calendar)}"
    if scenario.rounds:
        fix = f"scenario.rounds={len(calendar) * scenario.rounds_per_task}"
    fault = "These periods come after the last round, and are never trained on"
    return [Note(f"{fault}: {listed(late)}. To reach them, set {fix}", "unreached periods")]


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
) -> tuple[dict[str, dict[int, list[IndexedPart]]], list[str]]:
    """Each client's tasks by period, and the classes that only some of the clients could get."""
    simulated = simulated_clients(dataset, scenario) if dataset.train.client is None else []
    rare = []
    tasks: dict[str, dict[int, list[IndexedPart]]] = defaultdict(lambda: defaultdict(list))
    logged: dict[str, set[str]] = defaultdict(set)
    for group in rows["train"]:
        holder, task, class_index = group
        label, task_name = dataset.classes[class_index], dataset.tasks[task]
        whole = _rows_of(group, rows)
        shares, source = {holder: whole}, None
        if not holder:
            shares = divide(whole, simulated, f"{label}@{task_name}", scenario, seed)
            rare += [f"{label} in {task_name}"] if len(shares) < len(simulated) else []
            source = whole if deals_tests(scenario) else None
        for client, own in shares.items():
            name = logged_name(label, task_name, logged[client])
            logged[client].add(name)
            part = IndexedPart(label, name, dataset, own, client, group, dealt_from=source)
            tasks[client][task].append(part)
    require_samples_for_all(simulated, tasks)
    return tasks, rare
