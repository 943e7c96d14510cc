"""Choosing the parts of a scenario that nobody set, so that it suits the data.

No choice depends on the seed, the method or the selector, so the runs of a sweep stay comparable.
"""

import math
from collections import Counter
from collections.abc import Callable, Set
from functools import partial

import numpy as np

from continual.data.base import DataSource, streams_of
from continual.data.scenario.parts import periods_of
from continual.data.types import Dataset, Source, Streams
from faircfl.config.limits import LIMITS
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError


class Fitting:
    """Changes only the `free` keys, and keeps a notice of each change.

    The user's `own` data is to be trained on whole. A public or plug-in data set has results to
    keep, so its scenario changes only where it could not run or would lose tasks.
    """

    def __init__(self, scenario: Scenario, free: Set[str], own: bool) -> None:
        self.scenario, self._free, self._own = scenario, free, own
        self.notices: list[str] = []

    def streams(self, source: Source, seed: int) -> Streams:
        """Those that `source` gives for the fitted scenario. It reads our own data only once."""
        if isinstance(source, DataSource) and type(source).streams is DataSource.streams:
            dataset = source.load(seed)
            if dataset.train.task is None:
                self._to_classes(dataset)
            if dataset.train.client is None and self._own:
                self._to_samples(dataset)
            return self._settled(partial(streams_of, dataset), seed, dataset.train.task is not None)
        if self._own:  # sites, which no scenario shapes, and which are slow to read
            self._to_streams(streams := source.streams(self.scenario, seed), gives_tasks=True)
            return streams
        return self._settled(source.streams, seed, gives_tasks=True)

    def _settled(
        self, deal: Callable[[Scenario, int], Streams], seed: int, gives_tasks: bool
    ) -> Streams:
        """Dealt again after any change, as a resumed run will deal them."""
        streams = deal(before := self.scenario, seed)
        self._to_streams(streams, gives_tasks)
        return streams if self.scenario == before else deal(self.scenario, seed)

    def _to_classes(self, dataset: Dataset) -> None:
        scenario, classes = self.scenario, _most_classes(dataset, self.scenario)
        tasks, size = scenario.tasks, scenario.classes_per_task
        reason = f"to {_counted(classes, 'class', 'es')}"
        if scenario.labels_return:
            if self._own and classes != size:
                self._choose(reason, classes_per_task=None)
        elif size is None:
            self._choose(reason, tasks=min(tasks, max(1, classes // 2)))
        elif not self._own:
            if not _has_own_streams(dataset, scenario):
                self._choose(reason, tasks=min(tasks, max(1, classes // size)))
        elif "classes_per_task" not in self._free:
            rounded = math.ceil if _has_own_streams(dataset, scenario) else math.floor
            self._choose(reason, tasks=max(1, rounded(classes / size)))
        elif "tasks" in self._free:
            tasks = min(tasks, max(1, classes // size))
            size = size if tasks * size == classes else None
            self._choose(reason, tasks=tasks, classes_per_task=size)
        elif tasks * size > classes and not _has_own_streams(dataset, scenario):
            self._choose(reason, classes_per_task=None)

    def _to_samples(self, dataset: Dataset) -> None:
        """Every client needs a sample, which only the commonest class is sure to give it."""
        train = dataset.train
        tasks = np.zeros_like(train.y) if train.task is None else train.task
        most = int(np.unique(tasks * len(dataset.classes) + train.y, return_counts=True)[1].max())
        # Picks that the user set still need their clients.
        least = 1 if "clients_per_round" in self._free else self.scenario.clients_per_round
        clients = max(least, min(self.scenario.clients, most))
        self._choose(f"to {_counted(len(train.y), 'training sample')}", clients=clients)

    def _to_streams(self, streams: Streams, gives_tasks: bool) -> None:
        clients = len(streams.clients)
        if gives_tasks:
            self._to_tasks(streams)
        picks = min(self.scenario.clients_per_round, clients)
        named = {"clients": clients} if self._own else {}
        self._choose(f"to {_counted(clients, 'client')}", **named, clients_per_round=picks)
        if self._own:
            self._to_turns(clients)

    def _to_tasks(self, streams: Streams) -> None:
        tasks = max((len(streams.tasks(client)) for client in streams.clients), default=0) or 1
        if self.scenario.follow_periods:
            tasks = max([tasks, *map(max, periods_of(streams).values())])
        if "tasks" in self._free and tasks > (limit := LIMITS["scenario.tasks"]):
            raise UserError(
                f"The data gives {tasks:,} tasks, and the limit is {limit:,}. "
                "Use longer periods, such as months instead of days."
            )
        if self._own or tasks > self.scenario.tasks:
            self._choose(f"to {_counted(tasks, 'period')}", tasks=tasks)

    def _to_turns(self, clients: int) -> None:
        scenario, reason = self.scenario, "so that every client can train in every task"
        if scenario.rounds and scenario.rounds < scenario.tasks * scenario.rounds_per_task:
            rounds = max(1, scenario.rounds // scenario.tasks)
            self._choose(f"to {_counted(scenario.rounds, 'round')}", rounds_per_task=rounds)
        picks, rounds = scenario.clients_per_round, self.scenario.rounds_per_task
        picks = max(picks, min(math.ceil(clients / rounds), scenario.clients))
        self._choose(reason, clients_per_round=picks)
        if scenario.rounds is None:
            needed = math.ceil(clients / self.scenario.clients_per_round)
            self._choose(reason, rounds_per_task=max(rounds, needed))

    def _choose(self, reason: str, **values: int | None) -> None:
        changed = {
            key: value
            for key, value in values.items()
            if key in self._free and value != getattr(self.scenario, key)
        }
        if changed:
            self.scenario = self.scenario.model_copy(update=changed)
            words = " ".join(f"scenario.{key}={value or 'null'}" for key, value in changed.items())
            meaning = " (every class is used)" if None in changed.values() else ""
            self.notices.append(f"fitted {reason}: {words}{meaning}")


def _has_own_streams(dataset: Dataset, scenario: Scenario) -> bool:
    """Whether each client's tasks are cut from its own classes, however few those are."""
    return (
        dataset.train.client is not None and scenario.order == "own" and scenario.kind != "domain"
    )


def _most_classes(dataset: Dataset, scenario: Scenario) -> int:
    """That one client's tasks can hold."""
    train = dataset.train
    classes = len(np.unique(train.y))
    if train.client is not None and _has_own_streams(dataset, scenario):
        held = set(zip(train.client.tolist(), train.y.tolist(), strict=True))
        classes = max(Counter(client for client, _ in held).values())
    return min(classes, scenario.classes or classes)


def _counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"
