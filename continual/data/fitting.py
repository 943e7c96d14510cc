"""This module chooses the keys of a scenario that nobody set, so that it suits the data.

No choice depends on the method or the selector, so the runs of a sweep stay comparable. Nor does
any depend on the seed, except the number of clients for a table whose every class has a few rows.
"""

import math
from collections import Counter
from collections.abc import Callable, Set
from functools import partial

import numpy as np

from continual.data.base import DataSource, dataset_for, streams_of
from continual.data.scenario.parts import periods_of
from continual.data.types import Dataset, Source, Streams
from faircfl.config.limits import LIMITS
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError
from faircfl.core.wording import counted


class ScenarioFitter:
    """A fitting adapts a scenario to the data as it reads that.

    Args:
        scenario: the scenario as it was composed.
        free: its keys that nobody set. Only these may change.
        own: whether the data is the user's own, all of which should be trained on. A public or
            plug-in data set has results to keep, so its scenario changes only where it could not
            run or would lose tasks.

    Attributes:
        scenario: the scenario, which is fitted once `streams` has returned.
        notices: a line for the user about each change.
    """

    def __init__(self, scenario: Scenario, free: Set[str], own: bool) -> None:
        self.scenario = scenario
        self.notices: list[str] = []
        self._free_keys = free
        self._is_users_data = own

    def streams(self, source: Source, seed: int) -> Streams:
        """Fit the scenario to a source, and return the streams that it gives for the result."""
        if isinstance(source, DataSource) and type(source).streams is DataSource.streams:
            # It deals in the standard way, so it is loaded once, however often it is dealt.
            dataset = dataset_for(source, self.scenario, seed)
            gives_tasks = dataset.train.task is not None
            if not gives_tasks:
                self._fit_tasks_to_classes(dataset)
            if dataset.train.client is None and self._is_users_data:
                self._fit_clients_to_samples(dataset)
            return self._deal_and_fit(partial(streams_of, dataset), seed, gives_tasks)
        if self._is_users_data:
            # These are sites. No scenario shapes them, so they need not be read again.
            streams = source.streams(self.scenario, seed)
            self._fit_to_streams(streams, gives_tasks=True)
            return streams
        return self._deal_and_fit(source.streams, seed, gives_tasks=True)

    def _deal_and_fit(
        self, deal: Callable[[Scenario, int], Streams], seed: int, gives_tasks: bool
    ) -> Streams:
        """Deal the streams and fit to them. After a change, deal again as a resumed run will."""
        before = self.scenario
        streams = deal(before, seed)
        self._fit_to_streams(streams, gives_tasks)
        return streams if self.scenario == before else deal(self.scenario, seed)

    def _fit_tasks_to_classes(self, dataset: Dataset) -> None:
        """Choose the number and size of the tasks that are cut from the data's classes."""
        scenario = self.scenario
        tasks, task_size = scenario.tasks, scenario.classes_per_task
        classes = _most_classes_of_a_client(dataset, scenario)
        allows_short_tasks = _cuts_tasks_from_held_classes(dataset, scenario)
        wants_all = self._is_users_data or bool(scenario.class_order)
        choose = partial(self._choose, f"to {counted(classes, 'class', 'es')}")

        if scenario.repeats_classes:
            # Every task has the same classes, which should be all of the user's.
            if wants_all and classes != task_size:
                choose(classes_per_task=None)
            return
        if task_size is None:
            # The classes are divided among the tasks, each of which should get two.
            choose(tasks=min(tasks, max(1, classes // 2)))
            return
        fillable_tasks = min(tasks, max(1, classes // task_size))
        if not wants_all:
            if not allows_short_tasks:
                choose(tasks=fillable_tasks)
        elif "classes_per_task" not in self._free_keys:
            # The user set the size, so there are as many tasks as the classes make.
            rounded = math.ceil if allows_short_tasks else math.floor
            choose(tasks=max(1, rounded(classes / task_size)))
        elif "tasks" in self._free_keys:
            # The user set neither, so the size gives way unless it uses every class.
            uses_every_class = fillable_tasks * task_size == classes
            choose(tasks=fillable_tasks, classes_per_task=task_size if uses_every_class else None)
        elif tasks * task_size < classes or (
            tasks * task_size > classes and not allows_short_tasks
        ):
            # The user set too few tasks to hold the classes, or more than they can fill.
            choose(classes_per_task=None)

    def _fit_clients_to_samples(self, dataset: Dataset) -> None:
        """Simulate no more clients than the largest class of any task has samples.

        Every client needs a sample, and only that class is sure to give it one.
        """
        train = dataset.train
        tasks = np.zeros_like(train.y) if train.task is None else train.task
        _, class_sizes = np.unique(tasks * len(dataset.classes) + train.y, return_counts=True)
        clients = min(self.scenario.clients, int(class_sizes.max()))
        if "clients_per_round" not in self._free_keys:
            clients = max(clients, self.scenario.clients_per_round)
        self._choose(f"to {counted(len(train.y), 'training sample')}", clients=clients)

    def _fit_to_streams(self, streams: Streams, gives_tasks: bool) -> None:
        """Fit to the clients that there turned out to be, and to tasks that the data gives."""
        clients = len(streams.clients)
        if gives_tasks:
            self._fit_tasks_to_periods(streams)
        reason = f"to {counted(clients, 'client')}"
        picks = min(self.scenario.clients_per_round, clients)
        if self._is_users_data:
            self._choose(reason, clients=clients, clients_per_round=picks)
            self._fit_tasks_to_rounds()
        else:
            self._choose(reason, clients_per_round=picks)
        self.give_every_client_a_turn(clients)

    def _fit_tasks_to_periods(self, streams: Streams) -> None:
        """Choose enough tasks to reach every client's last one."""
        lengths = [len(streams.tasks(client)) for client in streams.clients]
        tasks = max([1, *lengths])
        if self.scenario.follow_periods:
            last_periods = [max(periods) for periods in periods_of(streams).values()]
            tasks = max([tasks, *last_periods])
        limit = LIMITS["scenario.tasks"]
        if "tasks" in self._free_keys and tasks > limit:
            raise UserError(
                f"The data gives {tasks:,} tasks, and the limit is {limit:,}. "
                "Use longer periods. If data.task holds dates, data.period=month gathers them into "
                "months, and week, quarter and year work likewise."
            )
        if self._is_users_data or tasks > self.scenario.tasks:
            self._choose(f"to {counted(tasks, 'period')}", tasks=tasks)

    def _fit_tasks_to_rounds(self) -> None:
        """Shorten the tasks, if the user has set too few rounds to reach them all."""
        total_rounds, tasks = self.scenario.rounds, self.scenario.tasks
        if total_rounds and total_rounds < tasks * self.scenario.rounds_per_task:
            reason = f"to {counted(total_rounds, 'round')}"
            self._choose(reason, rounds_per_task=max(1, total_rounds // tasks))

    def give_every_client_a_turn(self, clients: int) -> None:
        """Choose enough picks, or else enough rounds, for each client to train in each task."""
        if not self.scenario.learn_every_task:
            return
        reason = "so that every client can train in every task"
        rounds = self.scenario.rounds_per_task
        needed_picks = min(math.ceil(clients / rounds), self.scenario.clients)
        self._choose(reason, clients_per_round=max(self.scenario.clients_per_round, needed_picks))
        # On public data, a user who limits the picks means them to be scarce.
        if self.scenario.rounds is None and self._is_users_data:
            needed_rounds = math.ceil(clients / self.scenario.clients_per_round)
            self._choose(reason, rounds_per_task=max(rounds, needed_rounds))

    def _choose(self, reason: str, **values: int | None) -> None:
        """Set those of the keys that are free, and add a notice if that changes any."""
        changed = {
            key: value
            for key, value in values.items()
            if key in self._free_keys and value != getattr(self.scenario, key)
        }
        if not changed:
            return
        self.scenario = self.scenario.model_copy(update=changed)
        settings = " ".join(f"scenario.{key}={value or 'null'}" for key, value in changed.items())
        meaning = " (every class is used)" if None in changed.values() else ""
        self.notices.append(f"fitted {reason}: {settings}{meaning}")


def _cuts_tasks_from_held_classes(dataset: Dataset, scenario: Scenario) -> bool:
    """Return whether each client's tasks are cut from the classes that it holds, however few."""
    return dataset.train.client is not None and scenario.clients_draw_own_classes


def _most_classes_of_a_client(dataset: Dataset, scenario: Scenario) -> int:
    """Return the most classes that one client's tasks can hold."""
    if scenario.class_order:
        return len(scenario.class_order)
    train = dataset.train
    if train.client is not None and scenario.clients_draw_own_classes:
        held = set(zip(train.client.tolist(), train.y.tolist(), strict=True))
        classes = max(Counter(client for client, _ in held).values())
    else:
        classes = len(np.unique(train.y))
    return min(classes, scenario.classes or classes)
