"""This module decides whether a stored simulation can go on with its data as that is now.

Tasks that the run has not reached may come, go and change. A period that it has used may be
deleted, and may change if the method can correct it. Any other change of used data needs
`faults.accept_changed_data`.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from client_app.hosted import HostedClients
from continual.building import make_setup, method_of
from continual.data.history import TaskRecord, gone_periods
from continual.data.names import listed
from continual.methods.base import Setup
from continual.runtime.memory import RoundMemory
from continual.runtime.storage import StateStore, Writer
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.core.notes import Note
from server_app.checks import check_duplicates
from server_app.resuming import withdraw_command
from server_app.store.checkpoints import MEMORY_FOLDER, Checkpoint
from server_app.store.data_record import (
    DataRecord,
    TaskRecords,
    differences,
    record_of,
    stored_data_record,
)
from server_app.store.migrations.readers import explaining_new_reader, reader_warnings
from strategies.federation_state import FederationState, changed_data_warning
from strategies.room import with_room
from strategies.roster.agreement import mismatch
from strategies.roster.corrections import cannot_correct

MOST_SITES_IN_ADVICE = 5  # no message suggests withdrawing more at once

# For each client, the names of some of its tasks.
TaskNames = Mapping[str, list[str]]


def review_data(
    config: Config,
    clients: HostedClients,
    stamp: str | None,
    checkpoint: Checkpoint | None,
    leaving: Collection[str] = (),
) -> DataRecord:
    """Compare a run's data with its stored record, and return the record that should replace it.

    Args:
        config: the run's configuration.
        clients: its clients, with their data as it is now. They are given their `histories`.
        stamp: that of the data's files, taken before they were read.
        checkpoint: the run's last one, if it has played a round.
        leaving: sites that are being withdrawn. Their data no longer matters.

    Raises:
        UserError: if the run cannot go on with this data.
    """
    folder, review = Path(config.output), _Review(config, clients, checkpoint, leaving)
    stored = stored_data_record(folder)
    with explaining_new_reader(folder):
        review.require_same_form()
        stored = stored or review.record_on_trust()
        current = review.read(stored.tasks, stamp)
        if not leaving:  # a withdrawal learns nothing new
            review.require_room()
        accepted = review.check_used_tasks(stored.tasks, current.tasks)
    arrivals = review.check_new_tasks(stored.tasks, current.tasks)
    deletions = review.deletions(stored.tasks, current.tasks)
    current.notes = [*stored.notes, *accepted, *deletions, *arrivals]
    # A deletion shifts the calendar, so a plan that is under way can no longer be followed.
    breaks_plan = deletions and checkpoint and not checkpoint.federation.is_past(config.scenario)
    has_changed = review.has_changed_periods(stored.tasks, current.tasks)
    current.pending = stored.pending or has_changed or bool(arrivals or breaks_plan)
    # A run that is under way will score its held-out clients as they are at its end.
    if checkpoint and checkpoint.federation.is_past(config.scenario):
        current.pending |= bool(stored.changed_held_out(current))
    return current


class _Review:
    """A review holds the separate checks. Its arguments are those of `review_data`."""

    def __init__(
        self,
        config: Config,
        clients: HostedClients,
        checkpoint: Checkpoint | None,
        leaving: Collection[str],
    ) -> None:
        federation = checkpoint.federation if checkpoint else FederationState(run="")
        self._config, self._clients, self._leaving = config, clients, leaving
        self._checkpoint, self._federation = checkpoint, federation
        self._left_out = {*leaving, *federation.withdrawn}
        self._staying = [
            client for client in clients.streams.clients if client not in self._left_out
        ]
        # How many tasks the run has used of each client that still matters.
        self._used = {c: each.task for c, each in federation.active.items() if c not in leaving}

    def record_on_trust(self) -> DataRecord:
        """Return a stand-in for a missing record, which takes the used tasks to be unchanged."""
        config, federation, streams = self._config, self._federation, self._clients.streams
        notes = reader_warnings(Path(config.output), federation.round, streams, config.evaluate_on)
        tasks = record_of(config, self._clients, stamp=None).tasks
        if federation.is_past(config.scenario) and config.faults.accept_changed_data:
            tasks = self._used_tasks(tasks)  # all later tasks then count as new
        return DataRecord(tasks=tasks, notes=notes)

    def require_same_form(self) -> None:
        spec, agreed = self._clients.streams.spec, self._federation.agreement
        if agreed and spec != agreed.spec:
            raise UserError(f"The data no longer fits the run: {mismatch(spec, agreed.spec)}")

    def read(self, before: TaskRecords, stamp: str | None) -> DataRecord:
        """Return a record of the data, in which the periods that were used keep their numbers."""
        clients = self._clients
        histories = self._used_tasks(before) if clients.has_periods else {}
        for client, history in histories.items():
            clients.look_again(client, history)
        record = record_of(self._config, clients, stamp, without=self._left_out)
        for client, history in histories.items():
            own = record.tasks.setdefault(client, [each._replace(is_gone=True) for each in history])
            for number in gone_periods(own).keys() - {*self._federation.members[client].learnt}:
                own[number - 1] = own[number - 1].forgotten()
        if not self._leaving:
            check_duplicates(self._config, clients, record.tasks)
        for client, history in histories.items():
            clients.histories[client] = record.tasks[client][: len(history)]
        return record

    def require_room(self) -> None:
        """Refuse more new classes than the model can make room for."""
        if (agreed := self._federation.agreement) is None or self._checkpoint is None:
            return
        tasks = (task for client in self._staying for task in self._clients.tasks(client))
        new = sorted({part.label for task in tasks for part in task}.difference(agreed.labels))
        if (classes := len(agreed.labels) + len(new)) <= agreed.capacity:
            return
        store = StateStore(Path(self._config.output, MEMORY_FOLDER), Writer())
        memory, server = RoundMemory(store, self._federation.memory), self._checkpoint.server
        try:
            with_room(method_of(self._config), self._setup, server, memory, classes)
        except UserError as error:
            raise UserError(f"The data has new classes, {listed(new, 5)}, but {error}") from None

    def check_used_tasks(self, before: TaskRecords, now: TaskRecords) -> list[Note]:
        """Refuse changes that cannot be corrected, or return the note that accepts them."""
        used = self._used_tasks(before)
        lost = {c: [each.name for each in own[len(now.get(c, [])) :]] for c, own in used.items()}
        if any(lost.values()):
            raise UserError(
                f"The run has used data that is gone: {listed(_named(lost), 5)}. Put it back"
                f"{self._advice_to_withdraw(lost)}"
            )
        changed = {c: self._uncorrectable(c, own, now.get(c, [])) for c, own in used.items()}
        if not any(changed.values()):
            return []
        if not self._config.faults.accept_changed_data:
            raise UserError(cannot_correct(_named(changed)) + self._advice_to_withdraw(changed))
        return [changed_data_warning(task) for task in _named(changed)]

    def check_new_tasks(self, before: TaskRecords, now: TaskRecords) -> list[Note]:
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

    def deletions(self, before: TaskRecords, now: TaskRecords) -> list[Note]:
        """Return the note that says which used periods have newly been deleted, if any have."""
        deleted = {
            client: [
                new.name
                for old, new in zip(used, now[client], strict=False)
                if new.is_gone and not old.is_gone
            ]
            for client, used in self._used_tasks(before).items()
            if used
        }
        if not (names := _named(deleted)):
            return []
        return [
            Note(f"After round {self._federation.round}, data was deleted: {listed(names, 5)}.")
        ]

    def has_changed_periods(self, before: TaskRecords, now: TaskRecords) -> bool:
        """Return whether a used period holds other data, which a roll call must hear of."""
        if not self._clients.has_periods or self._config.train_alone:
            return False
        used = self._used_tasks(before).items()
        pairs = (pair for client, own in used for pair in zip(own, now[client], strict=False))
        return any(old.digest != new.digest and not new.is_gone for old, new in pairs)

    @cached_property
    def _setup(self) -> Setup:
        agreed = self._federation.agreement
        assert agreed is not None
        return make_setup(self._config, agreed.spec, agreed.capacity)

    def _uncorrectable(
        self, client: str, used: list[TaskRecord], now: list[TaskRecord]
    ) -> list[str]:
        """Return the names of a client's changed tasks that the method cannot take back."""
        names, member = [], self._federation.members[client]
        for number, (old, new) in enumerate(zip(used, now, strict=False), 1):
            if old.digest == new.digest or new.is_gone:
                continue
            if self._clients.has_periods:
                assert self._checkpoint is not None
                is_as_learnt = new.revision == member.learnt_revisions.get(number, 0)
                if number not in member.learnt or is_as_learnt:
                    continue
                method, server = method_of(self._config), self._checkpoint.server
                if method.can_correct(self._setup, server, client, number):
                    continue
            names.append(old.name)
        return names

    def _used_tasks(self, tasks: TaskRecords) -> TaskRecords:
        return {client: tasks.get(client, [])[:count] for client, count in self._used.items()}

    def _unused(self, tasks: TaskRecords) -> TaskRecords:
        return {c: tasks.get(c, [])[self._used.get(c, 0) :] for c in self._staying}

    def _advice_to_withdraw(self, faulty: TaskNames) -> str:
        """Return a sentence on withdrawing the sites with `faulty` tasks, if that is sensible."""
        sites = [*self._leaving, *(client for client, tasks in faulty.items() if tasks)]
        nobody_would_stay = all(faulty.values())
        if nobody_would_stay or len(sites) > MOST_SITES_IN_ADVICE:
            return ""
        who = "those sites" if len(sites) > 1 else "that site"
        return f". To go on without {who}: {withdraw_command(self._config.output, *sites)}"


def _named(tasks: TaskNames) -> list[str]:
    return [f"{task} of {client}" for client, own in tasks.items() for task in own]
