"""A simulation's roster needs every client, and takes any failure to join as the user's error."""

import time
from collections.abc import Callable

from client_app.protocol.replies import Hello, PartitionRow
from client_app.protocol.requests import Agreement, HelloRequest
from continual.data.history import gone_periods
from continual.data.scaling import without_hindsight
from continual.data.tables.hashed.categories import merged_categories, missing_categories
from faircfl.core.errors import UserError
from strategies.exchange import Delivery
from strategies.roster.agreement import agree
from strategies.roster.base import JOIN_POLL, Roster, too_few_joined
from strategies.round import RoundRecord


class SimulatedRoster(Roster):
    """Each of this roster's nodes hosts a share of the clients, and describes their data."""

    _partition: list[PartitionRow]

    def gather(
        self, record: RoundRecord, tell: Callable[[str], None], on_failure: Callable[[], None]
    ) -> Agreement:
        federation = self._federation
        hellos = self._wait_for_all(record.round)
        self._note_deleted_periods()
        described = [hello.simulated for hello in hellos if hello.simulated]
        rows = (row for data in described for row in data.partition)
        self._partition = sorted(rows, key=lambda row: (row.client, row.task))
        if federation.agreement is None or federation.open_ended:
            counts = merged_categories(data.categories for data in described)
            if any(member.gone for member in federation.members.values()):
                still_known = missing_categories(federation.categories, counts)
                counts = merged_categories([counts, still_known])
            federation.categories = counts
            federation.notes = described[0].notes
        if federation.open_ended:  # such rounds reach every period
            federation.notes = [n for n in federation.notes if n.kind != "unreached periods"]
        if federation.agreement is None:
            moments = {c: own for hello in hellos for c, own in hello.moments.items()}
            starts = {c: period for data in described for c, period in data.first_periods.items()}
            names = sorted(moments)
            at_start = without_hindsight([moments[c] for c in names], [starts[c] for c in names])
            federation.agreement = agree(hellos, at_start, max_classes=None)
        return federation.agreement

    def partition(self) -> list[PartitionRow]:
        """Return every client's rows, except for tasks that a withdrawn client never began."""
        members = self._federation.members
        return [
            row
            for row in self._partition
            if not members[row.client].withdrawal or row.task <= members[row.client].task
        ]

    def _note_deleted_periods(self) -> None:
        """Note the deleted periods now, as a client that has none left misses the roll call."""
        assert self._task.simulation is not None
        for client, history in self._task.simulation.histories.items():
            self._federation.members[client].gone = gone_periods(history)

    def _ask_presence(self, record: RoundRecord) -> list[Delivery]:
        asked = self._expected_progress(record.round)
        return self._call(asked, record.round, self._config.faults.timeout)

    def _wait_for_all(self, round_: int) -> list[Hello]:
        deadline = time.monotonic() + self._config.faults.join_timeout
        expected = self._config.scenario.clients
        hellos: list[Hello] = []
        while True:
            hellos += self._greet(round_)
            if hellos and hellos[0].simulated:
                expected = hellos[0].simulated.population
                if len(self._node_of) >= expected:
                    return hellos
            if time.monotonic() >= deadline:
                raise UserError(too_few_joined(len(self._node_of), expected))
            self._exchange.pause(JOIN_POLL)

    def _greet(self, round_: int) -> list[Hello]:
        request = self.request(HelloRequest, round_, withdrawn=self._federation.withdrawn)
        requests = dict.fromkeys(self._new_nodes(), request)
        deliveries = self._exchange.ask(requests, self._config.faults.timeout)
        try:
            return [self._enrol(delivery) for delivery in deliveries]
        except ValueError as error:
            raise UserError(str(error)) from None
