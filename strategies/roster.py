"""Who is in the federation, on which node, and who is reachable now."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from flwr.serverapp import Grid
from pydantic import ValidationError

from client_app import messages
from client_app.messages import Agreement, ClientRequest, Hello, Presence, Request
from continual.data.categories import merged_categories
from continual.data.grouped import UNREACHED
from continual.data.names import listed, loosely
from continual.data.pixels import depth_difference
from continual.data.scaling import check_moments, combine, without_hindsight
from continual.data.types import WARNING, Spec
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from strategies import drift, screening
from strategies.federation_state import FederationState, Member
from strategies.messaging import Delivery, Messenger, Requests, enclosed, malformed
from strategies.round import Round, RoundRecord
from strategies.schedule import Schedule
from strategies.selectors.base import Candidate
from strategies.troubles import Troubles

JOIN_POLL = 0.5


class Roster:
    def __init__(
        self, config: Config, federation: FederationState, messenger: Messenger, simulated: bool
    ) -> None:
        self._config, self._federation, self._messenger, self._simulated = (
            config,
            federation,
            messenger,
            simulated,
        )
        self._node_of: dict[str, int] = {}
        self._greeted: set[int] = set()
        self._partition: list[Any] = []
        self._outside: dict[str, int] = {}  # the nodes that cannot join, by what failures call them
        self._early: dict[str, tuple[ClientRequest, Delivery]] = {}  # of the next roll call
        self._schedule = Schedule(config, federation)
        self.troubles = Troubles()
        self.absent: list[str] = []  # at the last roll call

    def partition(self) -> list[Any]:
        """The rows of `Hello.partition`. Of a real site, only each task's size is known."""
        if self._simulated:
            ends = {name: self._federation.members[name].task for name in self._federation.gone}
            return [row for row in self._partition if row[1] <= ends.get(row[0], row[1])]
        members = sorted(self._federation.members.items())
        return [
            (client, task, "", samples, None, None)
            for client, member in members
            for task, samples in member.samples.items()
        ]

    def gather(
        self,
        grid: Grid,
        record: RoundRecord,
        tell: Callable[[str], None],
        on_failure: Callable[[], None] = lambda: None,
    ) -> Agreement:
        """Wait for the clients. A new run agrees on the data's form and scaling with them."""
        deadline = time.monotonic() + self._config.faults.join_timeout
        hellos: dict[int, Hello] = {}
        expected = self._config.scenario.clients - len(self._federation.gone)
        never_gives_up = self._config.service and not self._simulated
        told: set[str] = set()
        while True:
            attempt = RoundRecord(record.round)
            hellos |= self._greet(grid, attempt, self._hello_timeout())
            if self._simulated and hellos:
                expected = next(iter(hellos.values())).population
            news = {f"{f['client']} cannot join: {f['cause']}" for f in attempt.failures}
            if news:
                self.review(grid, Round(attempt))
                on_failure()
            is_late = time.monotonic() >= deadline
            if len(self._node_of) >= max(expected, 1) or (
                is_late and (hellos or not never_gives_up)
            ):
                break
            if not self._simulated:
                news.add(f"{len(self._node_of)} of {expected} clients have joined")
            for line in sorted(news - told):
                tell(line)
            told |= news
            self._messenger.pause(self._config.poll_seconds if is_late else JOIN_POLL)
        record.failures += attempt.failures
        if not hellos or (self._simulated and len(self._node_of) < expected):
            raise UserError(
                f"{len(self._node_of)} of {expected} clients joined within faults.join_timeout"
                + "".join(f"; {line}" for line in sorted(news) if "cannot" in line)
            )
        rows = (row for hello in hellos.values() for row in hello.partition)
        self._partition = sorted(rows, key=lambda row: row[:2])
        if self._simulated and (self._federation.agreement is None or self._federation.open_ended):
            self._take_notes(list(hellos.values()))
        if self._federation.agreement is None:
            self._federation.agreement = self._agree(hellos, record)
        return self._federation.agreement

    def roll_call(self, grid: Grid, agreement: Agreement, record: RoundRecord) -> list[Candidate]:
        timeout = self._config.faults.query_timeout
        if not self._simulated:
            self._greet(grid, record, timeout)
        members = self._federation.active
        asked = self._questions(members.keys() & self._node_of.keys(), record.round)
        early, self._early = self._early, {}
        answered = {
            client: delivery
            for client, (question, delivery) in early.items()
            if (question, delivery.node) == (asked.get(client), self._node_of.get(client))
        }
        requests: Requests = {
            node: (self.request(record, clients={c: asked[c] for c in clients}), {})
            for node, clients in self.by_node(asked.keys() - answered.keys()).items()
        }
        timeout = self._config.faults.timeout if self._simulated else timeout
        outgoing = self._messenger.address(messages.ROLL_CALL, requests, timeout)
        deliveries = list(self._messenger.sort(self._messenger.exchange(grid, outgoing, timeout)))
        deliveries += answered.values()
        present = []
        for client in (c for each in deliveries if each.content for c in each.clients):
            self.troubles.heard_from(client)
        for client, presence, _ in screening.answers(
            deliveries, Presence, record, "roll call", may_be_away=True
        ):
            if cause := self._admit(agreement, members[client], presence, record.round):
                record.fail(client, "roll call", cause)
            else:
                for task in presence.changed:
                    self._federation.note(changed_note(f"{task} of {client}"))
                labels = tuple(presence.labels)
                present.append(Candidate(client, presence.task, labels, presence.samples))
        record.absent = self.absent = sorted(members.keys() - {each.name for each in present})
        return present

    def next_roll_call(self, clients: Iterable[str], round_: int) -> dict[str, ClientRequest]:
        """What to ask along with the evaluation of this round. A simulation would save nothing."""
        is_last = not self._federation.open_ended and round_ >= self._config.scenario.total_rounds
        return {} if self._simulated or is_last else self._questions(clients, round_ + 1)

    def take_early_answers(self, deliveries: Iterable[Delivery], round_: int) -> None:
        for delivery in deliveries:
            answer = enclosed(delivery, messages.NEXT_ROLL_CALL)
            for client, question in self.next_roll_call(delivery.clients, round_).items():
                self._early |= {client: (question, answer)} if answer else {}

    def review(self, grid: Grid, round_: Round) -> None:
        """Note the round's failures, and let each real site know of its own."""
        self.troubles.review(round_)
        nodes = self._node_of | self._outside
        notices = {
            nodes[client]: f"{client} was left out ({stage}): {cause}"
            for client, (stage, cause) in self.troubles.untold().items()
            if client in nodes
        }
        self._notify(grid, round_.record, notices)

    def rested(self, round_: Round) -> list[Candidate]:
        """Those not sitting out a failure, or all: better to try them than to lose the round."""
        members, present = self._federation.members, list(round_.present.values())
        rested = [c for c in present if members[c.name].benched_until < round_.record.round]
        return rested if len(rested) >= self._config.faults.min_replies else present

    def bench(self, clients: Iterable[str], round_: int) -> None:
        """Each failure in a row doubles the rounds that a client sits out."""
        for member in map(self._federation.members.__getitem__, clients):
            rest = min(2**member.failures, self._config.faults.max_backoff)
            member.failures, member.benched_until = member.failures + 1, round_ + rest

    def by_node(self, clients: Iterable[str]) -> dict[int, list[str]]:
        nodes: dict[int, list[str]] = {}
        for client in sorted(clients):
            nodes.setdefault(self._node_of[client], []).append(client)
        return nodes

    def request(self, record: RoundRecord, **fields: object) -> Request:
        known = {"run": self._federation.run, "config": self._config, "round": record.round}
        return Request.model_validate(known | {"attempt": record.attempts} | fields)

    def _questions(self, clients: Iterable[str], round_: int) -> dict[str, ClientRequest]:
        members = {name: self._federation.members[name] for name in clients}
        return {
            name: ClientRequest(
                task=member.task,
                since=member.since,
                advance=self._schedule.may_advance(member, round_),
            )
            for name, member in members.items()
        }

    def _notify(self, grid: Grid, record: RoundRecord, notices: dict[int, str]) -> None:
        if notices and not self._simulated:
            requests: Requests = {
                node: (self.request(record, notice=text), {}) for node, text in notices.items()
            }
            timeout = self._config.faults.query_timeout
            outgoing = self._messenger.address(messages.NOTICE, requests, timeout)
            self._messenger.exchange(grid, outgoing, timeout)

    def _hello_timeout(self) -> float:
        faults = self._config.faults
        return faults.timeout if self._simulated else faults.query_timeout

    def _greet(self, grid: Grid, record: RoundRecord, timeout: float) -> dict[int, Hello]:
        """Forget the nodes that left, and ask the new ones whom they host."""
        connected = set(grid.get_node_ids())
        self._greeted &= connected
        self._node_of = {c: node for c, node in self._node_of.items() if node in connected}
        self._outside = {}
        gone = self._federation.gone if self._simulated else []  # no site is told of another
        requests: Requests = {
            node: (self.request(record, withdrawn=gone), {}) for node in connected - self._greeted
        }
        if not requests:
            return {}
        outgoing = self._messenger.address(messages.HELLO, requests, timeout)
        hellos, farewells = {}, {}
        for node, _, reply, content in self._messenger.sort(
            self._messenger.exchange(grid, outgoing, timeout)
        ):
            names = [reply.site] if reply.site else []
            try:
                if reply.refusal:
                    raise ValueError(reply.refusal)
                hello = Hello.model_validate(reply.answers.get("node"))
                names = list(hello.moments)
                if not self._simulated and (farewell := self._farewell(names)):
                    self._greeted.add(node)
                    farewells[node] = farewell
                    continue
                self._enrol(node, hello)
                hellos[node] = hello
            except ValueError as error:
                cause = malformed(error) if isinstance(error, ValidationError) else str(error)
                if self._simulated:
                    raise UserError(cause) from None
                self._outside[name := self._name_of(node, names)] = node
                record.fail(name, "join", cause)
                if content:
                    self.troubles.heard_from(name)
        self._notify(grid, record, farewells)
        return hellos

    def _farewell(self, names: list[str]) -> str | None:
        members = self._federation.members
        gone = [name for name in names if name in members and members[name].withdrawal]
        return f"{gone[0]} was withdrawn from this run, and takes no part in it" if gone else None

    def _name_of(self, node: int, claimed: list[str]) -> str:
        """Of a node that cannot join. It is not called by a name that is another's."""
        members = self._federation.members
        pinned = [name for name, member in members.items() if member.node == node]
        free = [name for name in claimed if name not in members and name not in self._outside]
        return next(iter(pinned + free), f"node {node}")

    def _enrol(self, node: int, hello: Hello) -> None:
        """Raises ValueError, and changes nothing, if the node may not join."""
        if not self._simulated and len(hello.moments) != 1:
            raise ValueError("a real node must host exactly one client")
        if (agreed := self._federation.agreement) and hello.spec != agreed.spec:
            raise ValueError(mismatch(hello.spec, agreed.spec))
        pinning = self._config.faults.pin_names and not self._simulated
        for client, moments in hello.moments.items():
            check_moments(hello.spec, moments)
            pinned = self._federation.members.get(client, Member()).node if pinning else None
            if (owner := self._node_of.get(client, pinned)) not in (None, node):
                raise ValueError(f"it uses the name {client!r}, which belongs to node {owner}")
        self._greeted.add(node)
        for client in hello.moments:
            self._node_of[client] = node
            member = self._federation.members.setdefault(client, Member())
            if not member.withdrawal:
                self.troubles.heard_from(client)
            member.node = None if self._simulated else node
            if hello.columns and not self._simulated:
                kinds = (f"{kind}: {listed(names, 100)}." for kind, names in hello.columns.items())
                self._federation.note(f"How {client} read its columns. {' '.join(kinds)}")

    def _take_notes(self, hellos: list[Hello]) -> None:
        federation = self._federation
        # Open-ended rounds reach every period.
        outdated = (UNREACHED,) if federation.open_ended else ()
        federation.notes = [note for note in hellos[0].notes if not note.startswith(outdated)]
        federation.categories = merged_categories(hello.categories for hello in hellos)

    def _agree(self, hellos: dict[int, Hello], record: RoundRecord) -> Agreement:
        by_client = {client: hellos[node] for client, node in sorted(self._node_of.items())}
        [(spec, _)] = Counter(hello.spec for hello in by_client.values()).most_common(1)
        for client, hello in list(by_client.items()):
            if hello.spec != spec:
                record.fail(client, "join", mismatch(hello.spec, spec))
                self._greeted.discard(self._node_of.pop(client))
                del by_client[client]
        fitting = by_client.values()
        moments = [hello.moments[client] for client, hello in by_client.items()]
        if self._simulated:
            periods = [hello.first_periods.get(client, 1) for client, hello in by_client.items()]
            moments = without_hindsight(moments, periods)
        return Agreement(
            spec=spec,
            scaling=combine(spec, moments),
            capacity=self._config.scenario.max_classes or max(h.class_count for h in fitting),
        )

    def _admit(
        self, agreement: Agreement, member: Member, presence: Presence, round_: int
    ) -> str | None:
        """Why the client cannot take part in this round, if so. Otherwise notes its news."""
        if presence.task < member.task:
            return f"its task went back from {member.task} to {presence.task}"
        new = sorted(set(presence.labels).difference(agreement.labels))
        if new and not self._simulated and self._config.data.get("exact_names") is False:
            spellings = {loosely(label): label for label in agreement.labels if len(label) > 1}
            if alike := [label for label in new if loosely(label) in spellings]:
                return (
                    f"its class {alike[0]!r} looks like the federation's "
                    f"{spellings[loosely(alike[0])]!r}. Spell them the same"
                )
        if len(agreement.labels) + len(new) > agreement.capacity:
            return (
                f"its class {new[-1]!r} does not fit: the model has room for "
                f"{agreement.capacity} classes (scenario.max_classes)"
            )
        agreement.labels += new
        member.samples[presence.task], member.period = presence.samples, presence.period
        member.waiting, member.min_count = presence.waiting, presence.min_count
        member.held_back = presence.held_back
        if presence.task > member.task:
            member.task, member.since = presence.task, round_
            member.untrained = self._federation.open_ended
            member.drift = drift.of_columns(presence.shifted, presence.period)
        return None


def changed_note(tasks: str) -> str:
    return (
        f"{WARNING}Data changed after the run had used it: {tasks} "
        "(faults.accept_changed_data). The model may hold the old samples, and scores from "
        "before and after are not comparable."
    )


def mismatch(found: Spec, agreed: Spec) -> str:
    if found.bits != agreed.bits:
        return depth_difference(found, agreed)
    if odd := sorted(set(found.columns) ^ set(agreed.columns)):
        return f"its columns differ from the federation's in {', '.join(odd[:5])}"
    return (
        f"its samples are {found.kind} {found.shape} with {len(found.scaled)} scaled columns; "
        f"the federation's are {agreed.kind} {agreed.shape} with {len(agreed.scaled)}"
    )
