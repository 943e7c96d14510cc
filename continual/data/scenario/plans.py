"""This module plans which classes each client meets in which task."""

import math
from collections.abc import Container, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from continual.data.scenario.class_order import ordered_classes
from continual.data.scenario.shifts import Shift, domain_shifts
from continual.data.types import Dataset
from continual.runtime.seeding import numpy_generator
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError


class PlannedClass(NamedTuple):
    """A planned class is one class of one task, which becomes a `Part` once it has samples."""

    class_index: int  # into the data set's classes
    label: str
    logged_as: str
    shift: Shift | None = None


# A plan is one client's tasks, in order.
Plan = list[list[PlannedClass]]


def plan_tasks(
    dataset: Dataset, clients: Sequence[str], scenario: Scenario, seed: int
) -> dict[str, Plan]:
    """Return a plan for each client, where any client can be given any class."""
    pool = _class_pool(dataset, scenario, seed)
    if scenario.clients_draw_own_classes:
        return {
            client: _first_tasks(dataset, _own_order(pool, client, scenario, seed), scenario)
            for client in clients
        }
    if not scenario.class_order:
        pool = numpy_generator(seed, "classes").permutation(pool)
    common = _first_tasks(dataset, pool, scenario)
    if scenario.repeats_classes:
        shifts = domain_shifts(dataset.spec, scenario, seed)
        common = [_shifted(common[0], shift) for shift in shifts]
    elif scenario.kind == "domain":
        common = [_labelled_by_position(task) for task in common]
    if scenario.order == "shared":
        return dict.fromkeys(clients, common)
    plans = {}
    for client in clients:
        order = numpy_generator(seed, "order", client).permutation(len(common))
        plans[client] = [common[i] for i in order]
    return plans


def plan_held_classes(
    dataset: Dataset, held: Mapping[str, Set[int]], scenario: Scenario, seed: int
) -> dict[str, Plan]:
    """Return a plan for each client, from only the classes that it holds.

    A client with few classes gets fewer or smaller tasks, and may get none.
    """
    if not scenario.clients_draw_own_classes:
        plans = plan_tasks(dataset, list(held), scenario, seed)
        return {client: keep_classes(plan, held[client]) for client, plan in plans.items()}
    pool = _class_pool(dataset, scenario, seed)
    drawn = {}
    for client in held:
        order = _own_order(pool, client, scenario, seed).tolist()
        drawn[client] = [index for index in order if index in held[client]]
    most_classes = max(1, *map(len, drawn.values()))
    size = scenario.classes_per_task
    plans = {}
    for client, classes in drawn.items():
        if size is None:
            # The client with the most classes gets all the tasks, and the others in proportion.
            task_count = math.ceil(scenario.tasks * len(classes) / most_classes)
            tasks = _split_evenly(classes, min(len(classes), task_count))
        else:
            tasks = [classes[i : i + size] for i in range(0, len(classes), size)][: scenario.tasks]
        plans[client] = [_planned_task(dataset, task) for task in tasks]
    return plans


def keep_classes(plan: Plan, classes: Container[int]) -> Plan:
    """Return a plan with only these classes, and without the tasks that this leaves empty."""
    kept = []
    for task in plan:
        if remaining := [planned for planned in task if planned.class_index in classes]:
            kept.append(remaining)
    return kept


def _class_pool(dataset: Dataset, scenario: Scenario, seed: int) -> np.ndarray:
    """Return the classes that tasks may use: all that can be trained, or the scenario's choice."""
    if scenario.class_order:
        return ordered_classes(dataset, scenario.class_order)
    present = np.unique(dataset.train.y)
    if scenario.classes is None:
        return present
    if scenario.classes > len(present):
        raise UserError(
            f"scenario.classes is {scenario.classes}, but the data has only {len(present)} classes."
        )
    return np.sort(numpy_generator(seed, "pool").permutation(present)[: scenario.classes])


def _own_order(pool: np.ndarray, client: str, scenario: Scenario, seed: int) -> np.ndarray:
    """Return the classes in the order in which a client draws them, one after the other."""
    generator = numpy_generator(seed, "classes", client)
    if not scenario.class_skew:
        return generator.permutation(pool)
    ranks = 1 + numpy_generator(seed, "class ranks").permutation(len(pool))
    # Sorting by the logarithm of a weight plus Gumbel noise draws in proportion to the weights.
    keys = generator.gumbel(size=len(pool)) - scenario.class_skew * np.log(ranks)
    return pool[np.argsort(-keys)]


def _first_tasks(dataset: Dataset, pool: np.ndarray, scenario: Scenario) -> Plan:
    """Cut the first classes of `pool` into tasks, or into one if the labels return in each."""
    task_count = 1 if scenario.repeats_classes else scenario.tasks
    size = scenario.classes_per_task
    limit = "the data has" if scenario.classes is None else "scenario.classes allows"
    if scenario.class_order:
        limit = "scenario.class_order lists"
    if task_count > len(pool):
        raise UserError(
            f"{task_count} tasks need a class each, but {limit} only {len(pool)}. "
            "Lower scenario.tasks."
        )
    needed = task_count * size if size else len(pool)
    if needed > len(pool):
        raise UserError(
            f"{scenario.tasks} tasks of {size} classes need {needed} classes, "
            f"but {limit} only {len(pool)}. Lower scenario.tasks or scenario.classes_per_task."
        )
    if scenario.class_order and needed < len(pool):
        raise UserError(
            f"scenario.class_order lists {len(pool)} classes, but the tasks hold only {needed}. "
            "Shorten it, raise scenario.tasks, or set scenario.classes_per_task=null."
        )
    drawn = pool[:needed].tolist()
    return [_planned_task(dataset, task) for task in _split_evenly(drawn, task_count)]


def _split_evenly(classes: list[int], task_count: int) -> list[list[int]]:
    if not task_count:
        return []
    return [task.tolist() for task in np.array_split(classes, task_count)]


def _planned_task(dataset: Dataset, classes: list[int]) -> list[PlannedClass]:
    return [
        PlannedClass(index, label=dataset.classes[index], logged_as=dataset.classes[index])
        for index in classes
    ]


def _shifted(task: list[PlannedClass], shift: Shift | None) -> list[PlannedClass]:
    """Return a task in another domain, where its classes are logged as `label@domain`."""
    if shift is None:
        return task
    return [
        planned._replace(logged_as=f"{planned.label}@{shift.name}", shift=shift) for planned in task
    ]


def _labelled_by_position(task: list[PlannedClass]) -> list[PlannedClass]:
    """Return a task whose classes are labelled by their position in it, as in Split MNIST."""
    return [planned._replace(label=f"position-{i}") for i, planned in enumerate(task)]
