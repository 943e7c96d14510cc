"""This module finds the clients that a node hosts: their data, their clock and their state."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from client_app.budgets import Budget, SimulatedBudget, site_budget
from client_app.causes import SiteError
from client_app.clocks import Clock, SimulatedClock, SiteClock
from client_app.policy import NodeConfig, Policy
from client_app.protocol.requests import Simulation, SiteTask
from client_app.reading import reading_for
from client_app.site.policy_file import ACCEPT_DUPLICATES
from client_app.site.settings import Site
from client_app.site.split_key import SplitKey
from continual.data.duplicates import RUNS_SETTING, Period, digest_by_split, refuse_duplicates
from continual.data.fingerprints import Fingerprints
from continual.data.history import (
    GONE,
    History,
    TaskRecord,
    TasksInHistory,
    gone_periods,
    record_tasks,
)
from continual.data.scenario.parts import period_of, periods_of
from continual.data.schema.usage import count_listed
from continual.data.tables.hashed.categories import CategoryCounts, count_categories
from continual.data.types import Spec, Streams, Task
from continual.privacy.small_cells import GuardedStreams
from faircfl.config import plugins
from faircfl.core.errors import UserError

CLIENTS_FOLDER = "clients"  # in a simulation's run folder


@dataclass(frozen=True)
class HostedClients:
    """These are the clients of one node.

    Attributes:
        names: the clients that this node answers for.
        streams: the data that the policy lets them use. In a simulation it is every client's.
        policy: what the node may disclose.
        clock: when each client is reachable, and which task it is in.
        state_folder: where the clients keep what they remember between rounds.
        load_part: builds the run's `method` or `model`, given that word.
        split_key: the secret by which a real site splits its rows, if it keeps one.
        budget: the privacy budget that all releases are drawn from, or None in an exact run.
        histories: for each client that has periods, those that the run has begun. They keep
            their numbers, so ask this object for tasks, and not `streams`.
    """

    names: Sequence[str]
    streams: Streams
    policy: Policy
    clock: Clock
    state_folder: Path
    load_part: Callable[[str], Any]
    split_key: SplitKey | None = None
    budget: Budget | None = None
    histories: dict[str, History] = field(default_factory=dict)
    _tasks: dict[str, Sequence[Task]] = field(default_factory=dict, repr=False)

    def look_again(self, client: str, history: History) -> None:
        """Answer from now on for the client's data as it is now, in the order of this history."""
        self.histories[client] = history
        self._tasks.pop(client, None)

    def leave_out(self, client: str, periods: Collection[str]) -> None:
        """Answer as if these periods, which have not begun, were not there, until `look_again`."""
        history = self.histories.get(client, [])
        self._tasks[client] = _tasks_of(self.streams, client, history, periods)

    def task(self, client: str, number: int) -> Task:
        """Return one of a client's tasks, counted from 1. It is empty if its data was deleted."""
        tasks = self.unguarded_tasks(client)
        if number > len(tasks):
            raise UserError(f"the data of task {number} is not there")
        task = tasks[number - 1]
        return self.streams.guarded(task) if isinstance(self.streams, GuardedStreams) else task

    def task_count(self, client: str) -> int:
        return len(self.unguarded_tasks(client))

    def tasks(self, client: str) -> Iterator[Task]:
        """Yield the client's tasks in their order, reading each only as it is needed."""
        return (self.task(client, number + 1) for number in range(self.task_count(client)))

    @cached_property
    def has_periods(self) -> bool:
        """This is true if the data names its tasks, so that each can be told from the others."""
        return bool(self.names and period_of(self.streams.tasks(self.names[0])[0]))

    def review(self, client: str, count: int | None = None) -> list[TaskRecord]:
        """Return a record of the client's first `count` tasks as they are now, or of them all.

        Raises:
            UserError: if a period that has begun is still there, but `min_count` leaves none of it.
        """
        tasks, before = self.unguarded_tasks(client)[:count], self.histories.get(client, [])
        records = record_tasks(tasks, before, self._fingerprint)
        if isinstance(self.streams, GuardedStreams) and (gone := gone_periods(records)):
            for task in self.streams.whole.tasks(client):
                if period_of(task) in gone.values():
                    raise UserError(
                        f"{period_of(task)} of {client} has changed, and now has too few rows for "
                        "min_count, so it cannot replace what the run learnt. Put back what was "
                        "there, or withdraw that site"
                    )
        return records

    def refuse_duplicates(self, now: Mapping[str, History]) -> None:
        """Refuse a period that repeats another, given the clients' records as they are now."""
        periods = []
        for client, records in now.items():
            before = dict(enumerate(each.digest for each in self.histories.get(client, [])))
            for place, record in enumerate(records):
                name = f"{record.name} of {client}"
                task = GONE if record.is_gone else self.unguarded_tasks(client)[place]
                is_unlearnt = not record.is_gone and record.digest != before.get(place)
                periods.append(Period(name, task, record.content, record.sketch, is_unlearnt))
        is_sites_choice = self.policy.is_real_site and self.policy.is_private
        refuse_duplicates(periods, ACCEPT_DUPLICATES if is_sites_choice else RUNS_SETTING)

    @cached_property
    def spec(self) -> Spec:
        """This is the form of the samples, which sites' streams would look up each time."""
        return self.streams.spec

    @cached_property
    def _fingerprint(self) -> Callable[[Task], str]:
        """This digests a task. Where a change costs budget, only other rows count as one."""
        if self.policy.is_real_site and self.policy.is_private:
            return digest_by_split
        return Fingerprints(self.spec).of

    @property
    def unguarded(self) -> Streams:
        """These are the streams as they were read, with their small cells."""
        return self.streams.whole if isinstance(self.streams, GuardedStreams) else self.streams

    def unguarded_tasks(self, client: str) -> Sequence[Task]:
        """Return the client's tasks with their small cells, which its fingerprints are of."""
        if client not in self._tasks:
            self._tasks[client] = _tasks_of(self.streams, client, self.histories.get(client, []))
        return self._tasks[client]

    def categories(self, without: Collection[str]) -> CategoryCounts:
        """Count the categories in the training rows of all clients but those named."""
        clients = [name for name in self.names if name not in without]
        parts = (part for name in clients for task in self.tasks(name) for part in task)
        if layout := self.spec.table:
            return count_listed(layout, (part.raw("train") for part in parts))
        return count_categories(self.spec, parts)

    def for_partition(self, node_config: NodeConfig) -> Self:
        """Return the share of a simulation's clients that one of its nodes hosts."""
        start = int(str(node_config["partition-id"]))
        step = int(str(node_config["num-partitions"]))
        return replace(self, names=sorted(self.streams.clients)[start::step])


def require_site_data(name: str, source: object) -> None:
    """Refuse a data source that cannot read one site's own folder."""
    if not hasattr(source, "site"):
        raise SiteError(
            "loosening", f"a real site reads its own folder: use data=sites, not {name}"
        )


def require_data_to_stay(name: str, pools_data: bool) -> None:
    """Refuse a method that would collect real sites' raw data."""
    if pools_data:
        raise SiteError("loosening", f"method={name} would send a site's raw data away")


def site_client(task: SiteTask, site: Site, run: str) -> HostedClients:
    """Return the one client of a real site.

    Args:
        task: the run's task, from `approval.approved_task`.
        site: the site's own settings.
        run: the run's id.
    """
    policy = Policy(task.min_count, True, task.tables.stated, is_private=bool(task.epsilon))
    source = plugins.build("data", task.data)
    require_site_data(task.data["name"], source)
    split_key = SplitKey(site.folder) if site.policy.split_key == "secret" else None
    budget = site_budget(task, site, run, split_key)
    with reading_for(task, split_key.read if split_key else None):
        streams = policy.usable(source.site(site.name, site.data, task.setup.seed))
    return HostedClients(
        names=[site.name],
        streams=streams,
        policy=policy,
        clock=SiteClock(),
        state_folder=site.folder / run,
        load_part=partial(_load_part, task, {}, ()),
        split_key=split_key,
        budget=budget,
    )


def simulated_clients(
    task: SiteTask, objects: Mapping[str, object], streams: Streams | None = None
) -> HostedClients:
    """Return all the clients of a simulation.

    Args:
        task: the run's task, from `SiteTask.for_simulation`.
        objects: by group, the parts of the run that were given as Python objects.
        streams: the clients' data, if it has been read already.
    """
    simulation = task.simulation
    assert simulation is not None
    load_part = partial(_load_part, task, objects, simulation.plugin_path)
    if streams is None:
        with reading_for(task):
            streams = load_part("data").streams(simulation.scenario, task.setup.seed)
    policy = Policy(task.min_count, is_real_site=False, is_private=bool(task.epsilon))
    usable, budget = policy.usable(streams), None
    if task.epsilon:
        budget = SimulatedBudget(task.epsilon, task.setup.seed, usable, task.accept_duplicates)
    return HostedClients(
        names=sorted(usable.clients),
        streams=usable,
        policy=policy,
        clock=_simulated_clock(simulation, task.setup.seed, streams.clients, usable),
        state_folder=Path(simulation.run_folder, CLIENTS_FOLDER),
        load_part=load_part,
        budget=budget,
        histories=dict(simulation.histories),
    )


def _simulated_clock(
    simulation: Simulation, seed: int, clients: Sequence[str], usable: Streams
) -> SimulatedClock:
    periods = usable.periods if isinstance(usable, GuardedStreams) else periods_of(usable)
    periods = dict(periods)  # the streams' own must stay as they are
    for client in periods.keys() & simulation.histories.keys():
        places = TasksInHistory(usable.tasks(client), simulation.histories[client]).places
        own = (0 if place is None else periods[client][place] for place in places)
        periods[client] = list(accumulate(own, max))  # one that came late is due at once
    return SimulatedClock(simulation.scenario, seed, clients, periods)


def _tasks_of(
    streams: Streams, client: str, history: History, without: Collection[str] = ()
) -> Sequence[Task]:
    if isinstance(streams, GuardedStreams):
        tasks = streams.unguarded_tasks(client)
    else:
        tasks = streams.tasks(client)
    return TasksInHistory(tasks, history, without) if history or without else tasks


def _load_part(
    task: SiteTask, objects: Mapping[str, object], folders: Sequence[str], group: str
) -> Any:
    if group in objects:
        return objects[group]
    return plugins.load_entry(group, getattr(task, group), folders)
