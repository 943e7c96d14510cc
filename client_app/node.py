"""A node handles the server's requests for the clients that it hosts."""

import logging
from collections.abc import Mapping
from copy import copy
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

from client_app.clocks import SimulatedClock
from client_app.hosted import HostedClients
from client_app.policy import NodeConfig
from client_app.protocol.fields import as_names
from client_app.protocol.replies import (
    Hello,
    PartitionRow,
    Presence,
    Reply,
    Revision,
    SimulatedData,
)
from client_app.protocol.requests import (
    CalibrateRequest,
    EvaluateRequest,
    HelloRequest,
    PreviewRequest,
    Progress,
    Request,
    RollCallRequest,
    SiteTask,
    TrainRequest,
)
from client_app.site_record import stored_history, update_history
from client_app.used_up import pass_over_used_up
from continual.data.history import History, gone_periods
from continual.data.names import listed
from continual.data.scaling import moments, require_describable
from continual.data.scenario.parts import SPLITS, period_of
from continual.data.sites.drift import shifted_columns
from continual.privacy.small_cells import GuardedStreams, HeldBack
from continual.privacy.training_release import released_counts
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
        if self.policy.is_real_site:  # its periods keep their numbers, whatever its files do
            [name] = self._clients.names
            self._clients.look_again(name, stored_history(self._clients))
        if self._clients.budget:
            require_describable(self._clients.spec)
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
        spec = streams.spec
        first_tasks = {name: next(filter(None, clients.tasks(name))) for name in clients.names}
        hello = Hello(
            spec=spec,
            class_count=self._class_count(),
            moments={name: moments(spec, task) for name, task in first_tasks.items()},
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
        """Return how many classes a new model should have room for."""
        schema = self.task.tables.users_schema or self.task.tables.stated
        reserved = self.task.max_classes or 0
        if schema:  # it also knows the other sites' labels
            return max(reserved, len(schema.labels))
        return max(reserved, self._clients.streams.class_count)

    def _partition(self) -> list[PartitionRow]:
        return [
            PartitionRow(client, number, part.logged_as, *map(part.count, SPLITS))
            for client in self._clients.names
            for number, task in enumerate(self._clients.tasks(client), 1)
            for part in task
        ]

    def _roll_call(self, round_: int, asked: Mapping[str, Progress]) -> Reply[Presence]:
        reply, clients = Reply[Presence](), self._clients
        for client, progress in asked.items():
            with reply.catching(client, "data"):
                if self.policy.is_real_site:  # a task that the server never heard of has not begun
                    clients.look_again(client, stored_history(clients)[: progress.task])
                if clients.budget and progress.task:
                    clients.budget.require_begun()
                passed_over = pass_over_used_up(clients, client, progress)
                arrived = clients.task_count(client)
                if current := clients.clock.task(client, round_, progress, arrived):
                    reply.answers[client] = self._presence(client, progress, current, passed_over)
        return reply

    def _presence(
        self, client: str, progress: Progress, current: int, passed_over: list[str]
    ) -> Presence:
        """Describe the client's `current` task, and what has become of its earlier ones."""
        clients, previous, shifted = self._clients, progress.task, []
        history = clients.histories.get(client, [])  # a simulation's is updated before it resumes
        if self.policy.is_real_site:
            history = update_history(
                clients, client, progress, current, self.task.accept_duplicates
            )
        task, gone = clients.task(client, current), gone_periods(history)
        if 0 < previous < current and previous not in gone and period_of(task):
            shifted = shifted_columns(clients.spec, clients.task(client, previous), task)
        if shifted and clients.budget and self.policy.is_real_site:  # the server is not told
            logger.warning(
                "faircfl: in %s, these have drifted: %s", period_of(task), listed(shifted)
            )
        labels, samples = self._labels_and_samples(client, current)
        return Presence(
            task=current,
            labels=labels,
            samples=sum(samples),
            label_samples=samples,
            period=gone.get(current) or period_of(task),
            waiting=clients.task_count(client) - current,
            last_tick=clients.clock.last_tick(client, progress),
            shifted=as_names(shifted),
            revisions=self._revisions(client, history),
            gone=gone,
            min_count=self.policy.min_count,
            held_back=self._held_back(client, begins_task=current > previous),
            epsilon=self.task.epsilon,
            public_labels=list(clients.budget.labels) if clients.budget else [],
            passed_over=as_names(passed_over),
            rows_may_recur=clients.budget.rows_may_recur if clients.budget else False,
        )

    def _labels_and_samples(self, client: str, number: int) -> tuple[list[str], list[int]]:
        """Return a task's labels and their training samples. Under privacy both are noisy."""
        task, budget = self._clients.task(client, number), self._clients.budget
        if budget is None or not task:
            return [part.label for part in task], [part.count("train") for part in task]
        account = budget.account(client, number, task)
        counts = released_counts(account, task)
        return [account.labels[place] for place in counts.held], counts.held_samples

    def _revisions(self, client: str, history: History) -> list[Revision]:
        revisions = []
        for number, record in enumerate(history, 1):
            if record.versions and not record.is_gone:
                labels, samples = self._labels_and_samples(client, number)
                revision = Revision(
                    task=number,
                    number=record.revision,
                    period=record.name,
                    labels=labels,
                    samples=sum(samples),
                )
                revisions.append(revision)
        return revisions

    def _held_back(self, client: str, begins_task: bool) -> list[HeldBack]:
        """Return the kinds of cell that are too small. Only the site's log says which cells."""
        streams = self._clients.streams
        cells = streams.held_back(client) if isinstance(streams, GuardedStreams) else []
        if cells and begins_task and self.policy.is_real_site:
            logger.warning("held back by min_count: %s", listed((text for _, text in cells), 100))
        return sorted({kind for kind, _ in cells})


def _load_learner(task: SiteTask, clients: HostedClients, writer: Writer) -> "Learner":
    # Loading torch takes longer than all the rest of a hello or a roll call.
    from client_app.learner import Learner

    return Learner(task, clients, writer)
