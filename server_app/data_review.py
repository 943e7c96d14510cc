"""This module decides whether a stored simulation can go on with its data as that is now.

Tasks that the run has not reached may come, go and change. A task that it has used must keep its
place, and may change only with `faults.accept_changed_data`.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

from client_app.hosted import HostedClients
from continual.data.fingerprints import changed_tasks, displaced_tasks
from continual.data.names import listed
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.core.notes import Note
from server_app.resuming import withdraw_command
from server_app.store.data_record import (
    DataRecord,
    TaskPrints,
    differences,
    record_of,
    stored_data_record,
)
from server_app.store.migrations.readers import explaining_new_reader, reader_warnings
from strategies.federation_state import FederationState, changed_data_warning
from strategies.roster.agreement import mismatch

MOST_SITES_IN_ADVICE = 5  # no message suggests withdrawing more at once

# For each client, the names of some of its tasks.
TaskNames = Mapping[str, list[str]]


def review_data(
    config: Config,
    clients: HostedClients,
    stamp: str | None,
    federation: FederationState,
    leaving: Collection[str] = (),
) -> DataRecord:
    """Compare a run's data with its stored record, and return the record that should replace it.

    Args:
        config: the run's configuration.
        clients: its clients, with their data as it is now.
        stamp: that of the data's files, taken before they were read.
        federation: the server's state after the last committed round.
        leaving: sites that are being withdrawn. Their data no longer matters.

    Raises:
        UserError: if the run cannot go on with this data.
    """
    folder, review = Path(config.output), _Review(config, clients, federation, leaving)
    stored = stored_data_record(folder)
    with explaining_new_reader(folder):
        current = record_of(config, clients, stamp)
        stored = stored or review.record_on_trust(current)
        review.require_same_form()
        if not leaving:  # a withdrawal learns nothing new
            review.require_room()
        accepted = review.check_used_tasks(stored.tasks, current.tasks)
    arrivals = review.check_new_tasks(stored.tasks, current.tasks)
    current.notes = [*stored.notes, *accepted, *arrivals]
    current.pending = stored.pending or bool(arrivals)
    return current


class _Review:
    """A review holds the separate checks. Its arguments are those of `review_data`."""

    def __init__(
        self,
        config: Config,
        clients: HostedClients,
        federation: FederationState,
        leaving: Collection[str],
    ) -> None:
        self._config, self._streams, self._federation = config, clients.streams, federation
        self._leaving = leaving
        gone = {*leaving, *federation.withdrawn}
        self._staying = [client for client in self._streams.clients if client not in gone]
        # How many tasks the run has used of each client that still matters.
        self._used = {c: each.task for c, each in federation.members.items() if c not in gone}

    def record_on_trust(self, current: DataRecord) -> DataRecord:
        """Return a stand-in for a missing record, which takes the used tasks to be unchanged."""
        config, round_ = self._config, self._federation.round
        notes = reader_warnings(Path(config.output), round_, self._streams, config.evaluate_on)
        is_over = round_ >= config.scenario.total_rounds
        tasks = current.tasks
        if is_over and config.faults.accept_changed_data:  # then all later tasks count as new
            tasks = self._used_tasks(current.tasks)
        return DataRecord(tasks=tasks, notes=notes)

    def require_same_form(self) -> None:
        spec, agreed = self._streams.spec, self._federation.agreement
        if agreed and spec != agreed.spec:
            raise UserError(f"The data no longer fits the run: {mismatch(spec, agreed.spec)}")

    def require_room(self) -> None:
        """Refuse more new classes than the model has outputs for."""
        if (agreed := self._federation.agreement) is None:
            return
        tasks = (task for client in self._staying for task in self._streams.tasks(client))
        new = sorted({part.label for task in tasks for part in task}.difference(agreed.labels))
        if len(agreed.labels) + len(new) > agreed.capacity:
            raise UserError(
                f"The model has room for {agreed.capacity} classes, and so not for all of "
                f"{listed(new, 5)}. Start a new run, and leave it room with scenario.max_classes"
            )

    def check_used_tasks(self, before: TaskPrints, now: TaskPrints) -> list[Note]:
        """Refuse used tasks that have moved or changed, or return the note that accepts them."""
        used = self._used_tasks(before)
        displaced = {c: displaced_tasks(tasks, now.get(c, [])) for c, tasks in used.items()}
        if any(displaced.values()):
            raise UserError(
                f"The run has used data that is gone, or that new data now sorts before: "
                f"{_named(displaced)}. Put it back, and give new data a period that sorts last"
                f"{self._advice_to_withdraw(displaced)}"
            )
        changed = {c: changed_tasks(tasks, now.get(c, [])) for c, tasks in used.items()}
        if not any(changed.values()):
            return []
        if not self._config.faults.accept_changed_data:
            raise UserError(
                f"The data has changed since the run used it: {_named(changed)}. Put back what was "
                "there, or start a new run. To go on with it as it is, which unlearns nothing, "
                f"resume with faults.accept_changed_data=true{self._advice_to_withdraw(changed)}"
            )
        for client, tasks in changed.items():
            if tasks:
                self._require_logged_classes(client)
        return [changed_data_warning(_named(changed))]

    def check_new_tasks(self, before: TaskPrints, now: TaskPrints) -> list[Note]:
        """Return the note that says which unused tasks are new or different, if any are."""
        round_, news = self._federation.round, differences(self._unused(before), self._unused(now))
        if not news or not round_:
            return []
        if self._config.train_alone:
            raise UserError(
                f"the data has new tasks ({listed(news, 3)}), but a simulation in which each "
                "client trains alone keeps too little to take them. Start a new run"
            )
        return [Note(f"After round {round_}, new data came: {listed(news, 5)}.")]

    def _used_tasks(self, tasks: TaskPrints) -> TaskPrints:
        return {client: tasks.get(client, [])[:count] for client, count in self._used.items()}

    def _unused(self, tasks: TaskPrints) -> TaskPrints:
        return {c: tasks.get(c, [])[self._used.get(c, 0) :] for c in self._staying}

    def _require_logged_classes(self, client: str) -> None:
        """Refuse a change that leaves one of the classes in a client's log with no samples."""
        if (last := self._federation.members[client].last) is None:
            return
        parts = (part for task in self._streams.tasks(client) for part in task)
        scored = {part.logged_as for part in parts if part.count(self._config.evaluate_on)}
        if lost := sorted(last.own.keys() - scored):
            raise UserError(
                f"The changed data of {client} has no samples left to score {listed(lost, 5)}, "
                "which its log must go on with. Put them back, or start a new run"
            )

    def _advice_to_withdraw(self, faulty: TaskNames) -> str:
        """Return a sentence on withdrawing the sites with `faulty` tasks, if that is sensible."""
        sites = [*self._leaving, *(client for client, tasks in faulty.items() if tasks)]
        nobody_would_stay = all(faulty.values())
        if nobody_would_stay or len(sites) > MOST_SITES_IN_ADVICE:
            return ""
        who = "those sites" if len(sites) > 1 else "that site"
        return f". To go on without {who}: {withdraw_command(self._config.output, *sites)}"


def _named(tasks: TaskNames) -> str:
    return listed((f"{task} of {client}" for client, own in tasks.items() for task in own), 5)
