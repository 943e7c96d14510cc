"""Which classes each simulated client meets in which task."""

import math
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from continual.data.scenario.shifts import Shift, domains
from continual.data.types import Dataset
from continual.runtime.seeding import numpy_generator
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError


class Lesson(NamedTuple):
    """One class of one task, before it has samples."""

    class_index: int
    label: str
    logged_as: str
    shift: Shift | None = None


Plan = list[list[Lesson]]


def plan_tasks(
    dataset: Dataset, clients: Sequence[str], scenario: Scenario, seed: int
) -> dict[str, Plan]:
    pool = _class_pool(dataset, scenario, seed)
    if scenario.order == "own" and scenario.kind != "domain":
        return {
            client: _draw_tasks(dataset, pool, scenario, numpy_generator(seed, "classes", client))
            for client in clients
        }
    common = _draw_tasks(dataset, pool, scenario, numpy_generator(seed, "classes"))
    if scenario.labels_return:
        common = [_shifted(common[0], shift) for shift in domains(dataset.spec, scenario, seed)]
    elif scenario.kind == "domain":
        common = [_labelled_by_position(task) for task in common]
    if scenario.order == "shared":
        return dict.fromkeys(clients, common)
    return {
        client: [common[i] for i in numpy_generator(seed, "order", client).permutation(len(common))]
        for client in clients
    }


def plan_held_classes(
    dataset: Dataset, held: Mapping[str, Set[int]], scenario: Scenario, seed: int
) -> dict[str, Plan]:
    """Plans for clients that hold only some classes, and so may get fewer or smaller tasks."""
    if scenario.order != "own" or scenario.kind == "domain":
        plans = plan_tasks(dataset, list(held), scenario, seed)
        for client, plan in plans.items():
            tasks = ([each for each in task if each.class_index in held[client]] for task in plan)
            plans[client] = [task for task in tasks if task]
        return plans
    pool, size = _class_pool(dataset, scenario, seed), scenario.classes_per_task
    orders = {client: numpy_generator(seed, "classes", client).permutation(pool) for client in held}
    drawn = {client: [i for i in orders[client].tolist() if i in held[client]] for client in held}
    most, plans = max(1, *map(len, drawn.values())), {}
    for client, own in drawn.items():
        if size is None:
            cut = _evenly(own, min(len(own), math.ceil(scenario.tasks * len(own) / most)))
        else:
            cut = [own[i : i + size] for i in range(0, len(own), size)][: scenario.tasks]
        plans[client] = [_lessons(dataset, task) for task in cut]
    return plans


def _evenly(classes: list[int], tasks: int) -> list[list[int]]:
    return [task.tolist() for task in np.array_split(classes, tasks)] if tasks else []


def _class_pool(dataset: Dataset, scenario: Scenario, seed: int) -> np.ndarray:
    present = np.unique(dataset.train.y)
    if scenario.classes is None:
        return present
    if scenario.classes > len(present):
        raise UserError(
            f"scenario.classes is {scenario.classes}, but the data has only {len(present)} classes."
        )
    return np.sort(numpy_generator(seed, "pool").permutation(present)[: scenario.classes])


def _draw_tasks(
    dataset: Dataset, pool: np.ndarray, scenario: Scenario, generator: np.random.Generator
) -> Plan:
    tasks, size = 1 if scenario.labels_return else scenario.tasks, scenario.classes_per_task
    limit = "the data has" if scenario.classes is None else "scenario.classes allows"
    if tasks > len(pool):
        raise UserError(
            f"{tasks} tasks need a class each, but {limit} only {len(pool)}. Lower scenario.tasks."
        )
    needed = tasks * size if size else len(pool)
    if needed > len(pool):
        raise UserError(
            f"{scenario.tasks} tasks of {size} classes need {needed} classes, "
            f"but {limit} only {len(pool)}. Lower scenario.tasks or scenario.classes_per_task."
        )
    drawn = _evenly(generator.permutation(pool)[:needed].tolist(), tasks)
    return [_lessons(dataset, task) for task in drawn]


def _lessons(dataset: Dataset, classes: list[int]) -> list[Lesson]:
    return [Lesson(i, dataset.classes[i], dataset.classes[i]) for i in classes]


def _shifted(task: list[Lesson], shift: Shift | None) -> list[Lesson]:
    if shift is None:
        return task
    return [
        lesson._replace(logged_as=f"{lesson.label}@{shift.name}", shift=shift) for lesson in task
    ]


def _labelled_by_position(task: list[Lesson]) -> list[Lesson]:
    return [lesson._replace(label=f"position-{i}") for i, lesson in enumerate(task)]
