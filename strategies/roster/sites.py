"""The roster of real sites lets them come and go, and tells a site why it was left out."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from client_app.protocol.replies import EvaluationReply, Hello, PartitionRow, Presence, Refusal
from client_app.protocol.requests import (
    Agreement,
    HelloRequest,
    ModelRequest,
    NoticeRequest,
    Progress,
    Receipt,
    ReceiptRequest,
)
from continual.state import State
from faircfl.core.errors import UserError
from strategies.exchange import Delivery
from strategies.federation_state import Member, changed_data_warning
from strategies.roster.agreement import agree, mismatch, misspelling, new_labels
from strategies.roster.base import JOIN_POLL, Roster, too_few_joined
from strategies.roster.departures import (
    NoSiteRemains,
    SitesLeft,
    leaving_name,
    new_leavers,
    receipt_for_stranger,
)
from strategies.round import Round, RoundRecord


class SiteRoster(Roster):
    """Each of this roster's nodes is one site, which it knows only by what the site says."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The nodes that cannot join, under the names that their failures are recorded by.
        self._turned_away: dict[str, int] = {}
        # For each site that has answered the next roll call already: the question and the answer.
        self._early: dict[str, tuple[Progress, Delivery]] = {}
        # For each site, the number of the last model that it has taken in this session.
        self._delivered: dict[str, int] = {}
        # The nodes that have left without having been members.
        self._strangers: set[int] = set()
        self._has_gathered = False
        self._exchange.watch(self._notice_leavers)

    def gather(
        self, record: RoundRecord, tell: Callable[[str], None], on_failure: Callable[[], None]
    ) -> Agreement:
        config = self._config
        deadline = time.monotonic() + config.faults.join_timeout
        hellos: dict[str, Hello] = {}
        told: set[str] = set()
        while True:
            attempt = RoundRecord(record.round)
            hellos |= self._greet(attempt)
            refused = {f"{f['client']} cannot join: {f['cause']}" for f in attempt.failures}
            if refused:
                self.review(Round(attempt))
                on_failure()
            is_late, expected = time.monotonic() >= deadline, self._expected_sites()
            have_all_left = self._federation.withdrawn and not self._federation.active
            if have_all_left and expected <= 0 and not refused:
                raise NoSiteRemains
            # A service waits for its first site for ever.
            gives_up = is_late and (bool(hellos) or not config.service)
            if gives_up or len(self._node_of) >= max(expected, 1):
                break
            news = refused | {f"{len(self._node_of)} of {expected} clients have joined"}
            for line in sorted(news - told):
                tell(line)
            told |= news
            self._exchange.pause(config.poll_seconds if is_late else JOIN_POLL)
        record.failures += attempt.failures
        if not self._node_of:
            raise UserError("; ".join([too_few_joined(0, expected), *sorted(refused)]))
        if self._federation.agreement is None:
            self._federation.agreement = self._agree(hellos, record)
        self._has_gathered = True
        return self._federation.agreement

    def partition(self) -> list[PartitionRow]:
        """Return a row for each task, since a real site tells only its training samples in all."""
        return [
            PartitionRow(client, task, "", samples, None, None)
            for client, member in sorted(self._federation.members.items())
            for task, samples in member.samples.items()
        ]

    def next_roll_call(self, clients: Iterable[str], round_: int) -> dict[str, Progress]:
        return {} if self._schedule.is_last(round_) else self._progress(clients, round_ + 1)

    def keep_early_answers(self, deliveries: Iterable[Delivery], round_: int) -> None:
        for delivery in deliveries:
            reply = delivery.response
            if isinstance(reply, EvaluationReply) and reply.next_roll_call is not None:
                answer = delivery._replace(response=reply.next_roll_call)
                for client, question in self.next_roll_call(delivery.clients, round_).items():
                    self._early[client] = (question, answer)

    def deliver(self, model: State) -> None:
        number = model.values["number"]
        there = (self._federation.active.keys() & self._node_of.keys()) - {*self._health.absent}
        lacking = {
            self._node_of[site]: site for site in there if self._delivered.get(site) != number
        }
        requests = {}
        for node, site in lacking.items():
            requests[node] = self.request(
                ModelRequest, self._federation.round, number=number, model=_for_site(model, site)
            )
        for delivery in self._exchange.ask(requests, self._config.faults.timeout):
            if not isinstance(delivery.response, Refusal):
                self._delivered[lacking[delivery.node]] = number

    def review(self, round_: Round) -> None:
        """Note the round's failures, and tell each site of its own."""
        super().review(round_)
        nodes = self._node_of | self._turned_away
        notices = {
            nodes[client]: f"{client} was left out ({problem.stage}): {problem.cause}"
            for client, problem in self._health.take_untold().items()
            if client in nodes
        }
        self._notify(round_.record.round, notices)

    def _expected_sites(self) -> int:
        """Return how many sites to wait for. One that is away is not awaited after each leaver."""
        if self._health.connected is not None:
            return self._health.connected
        gone = len(self._federation.withdrawn) + len(self._strangers)
        return self._config.scenario.clients - gone

    def _notice_leavers(self, deliveries: list[Delivery]) -> None:
        """Raise `SitesLeft` if any member's node has answered that it has left."""
        if leavers := new_leavers(deliveries, self._federation.members):
            staying = len(self._node_of.keys() - leavers.keys())
            raise SitesLeft(leavers, staying if self._has_gathered else self._health.connected)

    def _ask_presence(self, record: RoundRecord) -> list[Delivery]:
        self._greet(record)
        asked = self._expected_progress(record.round)
        early, self._early = self._early, {}
        # An early answer counts only if the question and the site's node are still the same.
        answered = {
            client: delivery
            for client, (question, delivery) in early.items()
            if question == asked.get(client) and delivery.node == self._node_of.get(client)
        }
        rest = {client: question for client, question in asked.items() if client not in answered}
        timeout = self._config.faults.query_timeout
        return [*self._call(rest, record.round, timeout), *answered.values()]

    def _greet(self, record: RoundRecord) -> dict[str, Hello]:
        """Ask the new nodes who they are, and return by name the hellos of those that join."""
        requests = dict.fromkeys(self._new_nodes(), self.request(HelloRequest, record.round))
        self._turned_away = {}
        hellos, notices, receipts = {}, {}, {}
        for delivery in self._exchange.ask(requests, self._config.faults.query_timeout):
            names = _claimed_names(delivery)
            withdrawn = [name for name in names if name in self._federation.withdrawn]
            if withdrawn and isinstance(delivery.response, Hello):
                notices[delivery.node] = (
                    f"{withdrawn[0]} was withdrawn from this run, and takes no part in it"
                )
            if receipt := self._receipt_for(delivery):
                receipts[delivery.node] = receipt
                continue
            if delivery.node in notices:
                self._greeted.add(delivery.node)
                continue
            try:
                hello = self._enrol(delivery)
            except ValueError as error:
                self._turn_away(delivery, str(error), record)
            else:
                hellos[names[0]] = hello
        self._notify(record.round, notices)
        self._send_receipts(record.round, receipts)
        return hellos

    def _receipt_for(self, delivery: Delivery) -> Receipt | None:
        """Return the receipt that is due to the node which gave this answer to a greeting."""
        members, claimed = self._federation.members, _claimed_names(delivery)
        if (name := leaving_name(delivery)) and name not in members:
            self._strangers.add(delivery.node)
            return receipt_for_stranger()
        for name, member in members.items():
            if member.withdrawal and member.node == delivery.node and claimed in ([], [name]):
                return member.withdrawal.receipt
        return None

    def _send_receipts(self, round_: int, receipts: Mapping[int, Receipt]) -> None:
        """A node that does not confirm its receipt is greeted again, and so is sent it again."""
        requests = {
            node: self.request(ReceiptRequest, round_, receipt=receipt)
            for node, receipt in receipts.items()
        }
        for delivery in self._exchange.ask(requests, self._config.faults.query_timeout):
            if not isinstance(delivery.response, Refusal):
                self._greeted.add(delivery.node)

    def _enrol(self, delivery: Delivery) -> Hello:
        if isinstance(delivery.response, Hello):
            if len(delivery.response.moments) != 1:
                raise ValueError("a real node must host exactly one client")
            self._require_same_split_key(delivery.response)
        hello = super()._enrol(delivery)
        [client] = hello.moments
        member = self._federation.members[client]
        member.node, member.split_key = delivery.node, hello.split_key
        return hello

    def _require_same_split_key(self, hello: Hello) -> None:
        """Refuse a site that would now be tested on rows that it has trained on."""
        [client] = hello.moments
        member = self._federation.members.get(client, Member())
        has_changed = member.split_key is not None and member.split_key != hello.split_key
        if has_changed and member.learnt and not self._config.faults.accept_changed_data:
            raise ValueError(
                "the split.key in its state folder is not the one that it began with. Restore that "
                "file, or have the server resume with faults.accept_changed_data=true"
            )
        if has_changed and member.learnt:
            self._federation.note(changed_data_warning(f"the splits of {client}"))

    def _turn_away(self, delivery: Delivery, cause: str, record: RoundRecord) -> None:
        """Record a node's failure to join. It is never recorded under another site's name."""
        members, node = self._federation.members, delivery.node
        pinned = [name for name, member in members.items() if member.node == node]
        free = [
            name
            for name in _claimed_names(delivery)
            if name not in members and name not in self._turned_away
        ]
        name = [*pinned, *free, f"node {node}"][0]
        self._turned_away[name] = node
        refusal = delivery.response if isinstance(delivery.response, Refusal) else None
        record.fail(name, "join", cause, refusal.failure.kind if refusal else "error")
        if delivery.content:
            self._health.heard_from([name])

    def _owner_of(self, client: str) -> int | None:
        if client not in self._node_of and self._config.faults.pin_names:
            return self._federation.members.get(client, Member()).node
        return super()._owner_of(client)

    def _objection(self, agreement: Agreement, client: str, presence: Presence) -> str | None:
        # No site sees another's files, so only the server can compare their spellings.
        if self._config.data.get("exact_names") is False and (
            complaint := misspelling(agreement, new_labels(agreement, presence))
        ):
            return complaint
        return super()._objection(agreement, client, presence)

    def _agree(self, hellos: Mapping[str, Hello], record: RoundRecord) -> Agreement:
        """Agree on the commonest form of data, and leave out the sites that have another."""
        connected = {client: hellos[client] for client in sorted(self._node_of)}
        [(spec, _)] = Counter(hello.spec for hello in connected.values()).most_common(1)
        fitting = {client: hello for client, hello in connected.items() if hello.spec == spec}
        for client in sorted(connected.keys() - fitting.keys()):
            record.fail(client, "join", mismatch(connected[client].spec, spec))
            self._greeted.discard(self._node_of.pop(client))
        moments = [hello.moments[client] for client, hello in fitting.items()]
        return agree(list(fitting.values()), moments, self._config.scenario.max_classes)

    def _notify(self, round_: int, notices: Mapping[int, str]) -> None:
        requests = {
            node: self.request(NoticeRequest, round_, text=text) for node, text in notices.items()
        }
        self._exchange.ask(requests, self._config.faults.query_timeout)


def _for_site(model: State, site: str) -> State:
    """Return a model's file as one site gets it, which names no other."""
    own = {
        "clients": {site: model.values["clients"].get(site, [])},
        "tasks": {site: model.values["tasks"].get(site, 0)},
    }
    return State(model.arrays, model.values | own)


def _claimed_names(delivery: Delivery) -> list[str]:
    response = delivery.response
    if isinstance(response, Hello):
        return list(response.moments)
    return [response.site] if isinstance(response, Refusal) and response.site else []
