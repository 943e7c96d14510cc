"""This module holds what the rosters of a simulation and of real sites have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol, TypeVar

from client_app.protocol.replies import Hello, PartitionRow, Presence, Refusal, Revision
from client_app.protocol.requests import Agreement, Progress, Request, RollCallRequest, SiteTask
from continual.data.scaling import check_moments
from continual.state import State
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from strategies import drift, screening
from strategies.exchange import Delivery, Exchange
from strategies.federation_state import FederationState, Member, changed_data_warning
from strategies.roster.agreement import mismatch, new_labels
from strategies.roster.corrections import accept_change, cannot_correct, uncorrectable
from strategies.roster.health import Health
from strategies.round import Round, RoundRecord
from strategies.schedule import Schedule
from strategies.selectors.base import Candidate

JOIN_POLL = 0.5  # seconds between two looks for new nodes

AnyRequest = TypeVar("AnyRequest", bound=Request)


class Learning(Protocol):
    """This is what a roster needs of the method when a client's data changes."""

    @property
    def learns_in_one_turn(self) -> bool:
        """This is true if a client's second turn at a task adds nothing to its first."""

    def make_room(self, classes: int) -> None:
        """Let the model have at least so many classes, or raise `UserError`."""

    def can_correct(self, client: str, task: int) -> bool:
        """Return whether what the model has learnt from this task can be replaced."""


class Roster(ABC):
    """A roster enrols nodes, and calls the roll before each round.

    Args:
        config: the run's configuration.
        task: what the nodes are told of it.
        federation: the server's state, whose members the roster keeps up to date.
        exchange: the line to the nodes.
        health: where contacts, absences and failures are noted for the run's status.
        schedule: says when a client may begin its next task.
        learning: adapts the model to new classes, and knows what it can correct.
    """

    def __init__(
        self,
        config: Config,
        task: SiteTask,
        federation: FederationState,
        exchange: Exchange,
        health: Health,
        schedule: Schedule,
        learning: Learning,
    ) -> None:
        self._config, self._task, self._federation = config, task, federation
        self._exchange, self._health = exchange, health
        self._schedule, self._learning = schedule, learning
        self._node_of: dict[str, int] = {}
        self._greeted: set[int] = set()

    @abstractmethod
    def gather(
        self, record: RoundRecord, tell: Callable[[str], None], on_failure: Callable[[], None]
    ) -> Agreement:
        """Wait for the clients, and return the agreement. A new run reaches one with them.

        Args:
            record: that of the coming round, which gets the failures to join.
            tell: takes a line of news for the user.
            on_failure: is called whenever some node has failed to join.
        """

    @abstractmethod
    def partition(self) -> list[PartitionRow]:
        """Return the numbers of the clients' samples, as far as the server knows them."""

    @abstractmethod
    def _ask_presence(self, record: RoundRecord) -> list[Delivery]:
        """Return the answers of all active, connected clients to this round's roll call."""

    def roll_call(self, agreement: Agreement, record: RoundRecord) -> list[Candidate]:
        """Return the clients that can take part in this round, and note their tasks and labels."""
        deliveries = self._ask_presence(record)
        for delivery in deliveries:
            if delivery.content:
                self._health.heard_from(delivery.clients)
        members, present = self._federation.active, []
        answers = screening.answers(deliveries, Presence, record, "roll call", may_be_away=True)
        for client, presence, _ in answers:
            self._note_spending(client, presence)  # it is spent even if the client is left out
            if objection := self._objection(agreement, client, presence):
                record.fail(client, "roll call", objection)
                continue
            agreement.labels += new_labels(agreement, presence)
            self._note_presence(client, presence, record.round)
            labels, by_label = tuple(presence.labels), tuple(presence.label_samples)
            present.append(Candidate(client, presence.task, labels, presence.samples, by_label))
        record.absent = sorted(members.keys() - {each.name for each in present})
        self._health.absent = record.absent
        return present

    def next_roll_call(self, clients: Iterable[str], round_: int) -> dict[str, Progress]:
        """Return what of the next roll call to ask along with this round's evaluation."""
        return {}

    def keep_early_answers(self, deliveries: Iterable[Delivery], round_: int) -> None:  # noqa: B027
        """Keep the answers to `next_roll_call` that came with this round's evaluation."""

    def deliver(self, model: State) -> None:  # noqa: B027
        """Give a numbered model's file to each real site that is there and does not have it."""

    def review(self, round_: Round) -> None:
        """Note which clients have failed in this round, and which have recovered."""
        self._health.review(round_)

    def by_node(self, clients: Iterable[str]) -> dict[int, list[str]]:
        """Return these clients under the nodes that host them, in the order of their names."""
        nodes: dict[int, list[str]] = {}
        for client in sorted(clients):
            nodes.setdefault(self._node_of[client], []).append(client)
        return nodes

    def request(self, kind: type[AnyRequest], round_: int, **fields: Any) -> AnyRequest:
        """Return a request of this run, with the given fields."""
        return kind(run=self._federation.run, round=round_, task=self._task, **fields)

    def _new_nodes(self) -> set[int]:
        """Forget the nodes that have left, and return those that have yet to say hello."""
        connected = self._exchange.connected_nodes()
        self._greeted &= connected
        self._node_of = {name: node for name, node in self._node_of.items() if node in connected}
        return connected - self._greeted

    def _enrol(self, delivery: Delivery) -> Hello:
        """Make a node's clients members. Raise `ValueError`, and change nothing, if it may not."""
        node, hello = delivery.node, delivery.response
        if isinstance(hello, Refusal):
            raise ValueError(hello.failure.explanation)
        assert isinstance(hello, Hello)
        if (agreed := self._federation.agreement) and hello.spec != agreed.spec:
            raise ValueError(mismatch(hello.spec, agreed.spec))
        for client, moments in hello.moments.items():
            if moments or not self._task.epsilon:
                check_moments(hello.spec, moments)
            if (owner := self._owner_of(client)) not in (None, node):
                raise ValueError(f"it uses the name {client!r}, which belongs to node {owner}")
        self._greeted.add(node)
        for client in hello.moments:
            self._node_of[client] = node
            if not self._federation.members.setdefault(client, Member()).withdrawal:
                self._health.heard_from([client])
        return hello

    def _owner_of(self, client: str) -> int | None:
        """Return the only node that may use this name, if there is one."""
        return self._node_of.get(client)

    def _progress(self, clients: Iterable[str], round_: int) -> dict[str, Progress]:
        members = {name: self._federation.members[name] for name in clients}
        return {
            name: Progress(
                task=member.task,
                period=member.period,
                is_learnt=member.task in member.learnt,
                tick=self._federation.tick(round_),
                advance=self._schedule.may_advance(member, round_),
            )
            for name, member in members.items()
        }

    def _expected_progress(self, round_: int) -> dict[str, Progress]:
        return self._progress(self._federation.active.keys() & self._node_of.keys(), round_)

    def _call(self, asked: Mapping[str, Progress], round_: int, timeout: float) -> list[Delivery]:
        requests = {
            node: self.request(RollCallRequest, round_, clients={c: asked[c] for c in clients})
            for node, clients in self.by_node(asked).items()
        }
        return self._exchange.ask(requests, timeout)

    def _objection(self, agreement: Agreement, client: str, presence: Presence) -> str | None:
        """Return why a client that has answered cannot take part in this round, if it cannot.

        If it can, the model has room for its classes afterwards.
        """
        member = self._federation.members[client]
        if presence.task < member.task:
            return f"its task went back from {member.task} to {presence.task}"
        changed = self._uncorrectable(client, presence)
        if changed and not self._config.faults.accept_changed_data:
            return cannot_correct(each.period for each in changed)
        if labels := new_labels(agreement, presence):
            try:
                self._learning.make_room(len(agreement.labels) + len(labels))
            except UserError as error:
                return f"its class {labels[-1]!r} does not fit: {error}"
        return None

    def _uncorrectable(self, client: str, presence: Presence) -> list[Revision]:
        can_correct = partial(self._learning.can_correct, client)
        return uncorrectable(self._federation.members[client], presence, can_correct)

    def _note_spending(self, client: str, presence: Presence) -> None:
        federation, schema = self._federation, self._task.tables.schema
        if presence.epsilon is None:
            federation.has_exact_replies = True
            return
        federation.members[client].record_charges(presence, presence.epsilon)
        federation.person = schema.person if schema else None
        federation.rows_may_recur |= presence.rows_may_recur

    def _note_presence(self, client: str, presence: Presence, round_: int) -> None:
        member = self._federation.members[client]
        member.period, member.waiting = presence.period, presence.waiting
        member.min_count, member.held_back = presence.min_count, presence.held_back
        member.last_tick, member.gone = presence.last_tick, presence.gone
        member.record_passed_over(presence)
        if presence.task > member.task:
            member.task, member.since = presence.task, round_
            member.drift = drift.column_warnings(presence.shifted, presence.period)
            if member.untrained:  # it failed too often, which must not cost it this task too
                member.untrained, member.failures, member.benched_until = False, 0, 0
        if presence.task in presence.gone:
            member.untrained = False
        else:
            member.samples[presence.task] = presence.samples
            member.untrained |= (
                self._schedule.learns_every_task and member.task not in member.learnt
            )
        for revision in self._uncorrectable(client, presence):
            accept_change(member, revision, round_, self._learning.learns_in_one_turn)
            self._federation.note(changed_data_warning(f"{revision.period} of {client}"))
        member.revisions = presence.revisions
        # A site that has lost its record numbers its periods' revisions from 0 again.
        recorded = {*presence.gone, *(revision.task for revision in presence.revisions)}
        member.learnt_revisions = {
            t: number for t, number in member.learnt_revisions.items() if t in recorded
        }


def too_few_joined(joined: int, expected: int) -> str:
    """Return the message of a run that gave up waiting for its clients."""
    return f"{joined} of {expected} clients joined within faults.join_timeout"
