"""A node handles the server's requests for the clients that it hosts."""

import logging
from collections.abc import Mapping
from copy import copy
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

from client_app.clocks import SimulatedClock
from client_app.hosted import HostedClients
from client_app.policy import NodeConfig
from client_app.protocol import (
    CalibrateRequest,
    EvaluateRequest,
    Hello,
    HelloRequest,
    PartitionRow,
    Presence,
    PreviewRequest,
    Progress,
    Reply,
    Request,
    RollCallRequest,
    SimulatedData,
    SiteTask,
    TrainRequest,
    as_names,
)
from client_app.site_record import check_and_record
from continual.data.names import listed
from continual.data.scaling import moments
from continual.data.scenario.parts import SPLITS, period_of
from continual.data.sites.drift import shifted_columns
from continual.privacy.small_cells import GuardedStreams, HeldBack
from continual.runtime.storage import Writer

if TYPE_CHECKING:
    from client_app.learner import Learner

logger = logging.getLogger(__name__)


class Node:
    """A node holds nothing that results depend on, as a SuperNode makes one for each message.

    Args:
        task: the run's settings.
        clients: whom it hosts.
        writer: writes the clients' states to disk, in the background.
    """

    def __init__(self, task: SiteTask, clients: HostedClients, writer: Writer) -> None:
        self.task, self.writer, self.policy = task, writer, clients.policy
        self._clients = clients
        self._learner = cache(partial(_load_learner, task, clients, writer))

    def for_partition(self, node_config: NodeConfig) -> Self:
        """Return one of a simulation's nodes. It shares this one's data and caches."""
        other = copy(self)
        other._clients = self._clients.for_partition(node_config)
        return other

    def handle(self, request: Request) -> Hello | Reply[Any]:
        """Return the response to a request. It has yet to pass the outbox."""
        match request:
            case HelloRequest():
                return self._hello(request)
            case RollCallRequest():
                return self._roll_call(request.round, request.clients)
            case TrainRequest():
                return self._learner().train(request)
            case PreviewRequest():
                return self._learner().preview(request)
            case CalibrateRequest():
                return self._learner().calibrate(request)
            case EvaluateRequest():
                reply = self._learner().evaluate(request)
                if request.next_roll_call:
                    reply.next_roll_call = self._roll_call(
                        request.round + 1, request.next_roll_call
                    )
                return reply
        raise TypeError(f"a node has no handler for {type(request).__name__}")

    def _hello(self, request: HelloRequest) -> Hello:
        clients, streams = self._clients, self._clients.streams
        hello = Hello(
            spec=streams.spec,
            class_count=self.task.max_classes or self._class_count(),
            moments={name: moments(streams.spec, clients.task(name, 1)) for name in clients.names},
        )
        if isinstance(clients.clock, SimulatedClock):
            hello.simulated = SimulatedData(
                population=len(streams.clients),
                notes=list(streams.notes),
                partition=self._partition(),
                categories=clients.categories(without=request.withdrawn),
                first_periods={name: clients.clock.first_period(name) for name in clients.names},
            )
        elif clients.split_key:
            hello.split_key = clients.split_key.fingerprint
        return hello

    def _class_count(self) -> int:
        """Return how many labels there are. A schema also knows those of the other sites."""
        schema = self.task.tables.users_schema
        return len(schema.labels) if schema else self._clients.streams.class_count

    def _partition(self) -> list[PartitionRow]:
        return [
            PartitionRow(client, number, part.logged_as, *map(part.count, SPLITS))
            for client in self._clients.names
            for number, task in enumerate(self._clients.streams.tasks(client), 1)
            for part in task
        ]

    def _roll_call(self, round_: int, asked: Mapping[str, Progress]) -> Reply[Presence]:
        reply = Reply[Presence]()
        for client, progress in asked.items():
            with reply.catching(client):
                arrived = len(self._clients.streams.tasks(client))
                if current := self._clients.clock.task(client, round_, progress, arrived):
                    reply.answers[client] = self._presence(client, progress.task, current)
        return reply

    def _presence(self, client: str, previous: int, current: int) -> Presence:
        """Describe the client's `current` task. It was in `previous` at the last roll call."""
        clients, changed, shifted = self._clients, [], []
        if self.policy.is_real_site:  # a simulation's data is checked before it resumes
            accept = self.task.accept_changed_data
            changed = check_and_record(clients, client, previous, current, accept)
        task = clients.task(client, current)
        if 0 < previous < current and period_of(task):
            shifted = shifted_columns(clients.streams.spec, clients.task(client, previous), task)
        return Presence(
            task=current,
            labels=[part.label for part in task],
            samples=sum(part.count("train") for part in task),
            period=period_of(task),
            waiting=len(clients.streams.tasks(client)) - current,
            shifted=as_names(shifted),
            changed=as_names(changed),
            min_count=self.policy.min_count,
            held_back=self._held_back(client, begins_task=current > previous),
        )

    def _held_back(self, client: str, begins_task: bool) -> list[HeldBack]:
        """Return the kinds of cell that are too small. Only the site's log says which cells."""
        streams = self._clients.streams
        cells = streams.held_back(client) if isinstance(streams, GuardedStreams) else []
        if cells and begins_task and self.policy.is_real_site:
            logger.warning("held back by min-count: %s", listed((text for _, text in cells), 100))
        return sorted({kind for kind, _ in cells})


def _load_learner(task: SiteTask, clients: HostedClients, writer: Writer) -> "Learner":
    # Loading torch takes longer than all the rest of a hello or a roll call.
    from client_app.learner import Learner

    return Learner(task, clients, writer)
