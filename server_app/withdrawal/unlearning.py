"""This module takes sites' parts out of a run's last checkpoint. The method does the arithmetic."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from client_app.hosted import HostedClients
from client_app.jobs import first_job
from client_app.protocol.requests import Agreement
from continual.building import make_setup, method_of
from continual.data.names import listed
from continual.data.tables.hashed.categories import (
    CategoryCounts,
    merged_categories,
    missing_categories,
)
from continual.methods.base import Method, Setup, Update
from continual.runtime.devices import limit_threads
from continual.runtime.memory import RoundMemory
from continual.runtime.storage import StateStore, Writer
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from server_app.data_review import review_data
from server_app.opening import stored_clients
from server_app.store.checkpoints import MEMORY_FOLDER, Checkpoint, Checkpoints
from server_app.store.data_record import save_data_record, stamp_of
from server_app.store.migrations.folders import upgrade_format
from server_app.store.status_file import write_status
from server_app.store.stored_run import last_status
from server_app.table_rules import stored_rules
from strategies.federation_state import FederationState

# For each client, the numbers of the tasks that it has trained on.
LearntTasks = Mapping[str, Sequence[int]]


class CannotTakeOut(UserError):
    """The run's method cannot take a site's part out of its model, for the given `reason`."""

    def __init__(self, site: str, method: str, reason: str) -> None:
        super().__init__(
            f"{site} cannot be taken out of this run of method={method}: {reason}. "
            "Train a new run without it"
        )
        self.reason = reason


def last_checkpoint(folder: Path) -> Checkpoint:
    """Return a run's newest sound checkpoint, refusing a run that has none."""
    if found := Checkpoints(folder).newest():
        return found
    raise UserError(f"{folder} has not played a round, so no site has any part in it")


def take_out(config: Config, sites: Sequence[str]) -> Checkpoint:
    """Replace a run's last checkpoint by one without these sites, and return that.

    The new checkpoint is the commit point. Just before it, the status is marked as `withdrawing`,
    and the caller must clear that mark. Hold the folder's lock.

    Raises:
        UserError: if a site is unknown or cannot be taken out. Nothing is changed then.
    """
    folder = Path(config.output)
    checkpoint = last_checkpoint(folder)
    leaving = _yet_to_leave(folder, checkpoint.federation, sites)
    return store_without(config, checkpoint, leaving) if leaving else checkpoint


def store_without(config: Config, checkpoint: Checkpoint, leaving: Sequence[str]) -> Checkpoint:
    """Do what `take_out` does, given the last checkpoint and sites that all still take part."""
    folder, federation = Path(config.output), checkpoint.federation
    limit_threads(config.threads)
    clients, record = None, None
    if not federation.has_real_sites:
        stamp = stamp_of(config)
        clients = stored_clients(config, stored_rules(config, simulated=True))
        record = review_data(config, clients, stamp, checkpoint, leaving)
    writer = Writer()
    memory = RoundMemory(StateStore(folder / MEMORY_FOLDER, writer), federation.memory)
    checkpoint, outdated = _without(config, checkpoint, memory, clients, leaving)

    upgrade_format(folder)
    memory.commit(federation.round)  # under new keys, so that the old checkpoint stays sound
    writer.wait()
    for key in outdated:
        federation.memory.pop(key, None)
    if record:
        save_data_record(folder, record)
    write_status(folder, replace(last_status(folder), withdrawing=leaving[0]))
    values = federation.model_dump(mode="json")
    Checkpoints(folder).save(values, checkpoint.server, checkpoint.marks)
    return checkpoint


def setup_of(config: Config, federation: FederationState) -> Setup:
    """Return the constants with which the method's server half has played the run."""
    assert federation.agreement is not None
    setup = make_setup(config, federation.agreement.spec, federation.agreement.capacity)
    return replace(setup, real_sites=federation.has_real_sites)


def _yet_to_leave(folder: Path, federation: FederationState, sites: Sequence[str]) -> list[str]:
    """Return those of `sites` that still take part, and any that a lost checkpoint brought back."""
    if unknown := [site for site in sites if site not in federation.members]:
        known = listed(federation.members, 30)
        raise UserError(f"{folder} has no site {unknown[0]!r}. Its sites: {known}")
    for site in sites:
        if (withdrawal := federation.members[site].withdrawal) and withdrawal.why_part_stays:
            raise UserError(
                f"{site} has left already, and its part stays in the model, because "
                f"{withdrawal.why_part_stays}. Train a new run without it"
            )
    wanted = {*sites, *Checkpoints(folder).undone_withdrawals(federation)}
    return sorted(wanted.intersection(federation.active))


def _without(
    config: Config,
    checkpoint: Checkpoint,
    memory: RoundMemory,
    clients: HostedClients | None,
    leaving: Sequence[str],
) -> tuple[Checkpoint, list[str]]:
    """Withdraw sites in memory alone, and number the model that is left.

    Args:
        config: the run's configuration.
        checkpoint: its last one, whose `federation` is changed in place.
        memory: the method's memory, in which it stages whatever it replaces.
        clients: a simulation's clients, or None where they are real sites.
        leaving: the sites.

    Returns:
        The checkpoint with the method's new state, and the memory's keys that are outdated.
    """
    federation, agreement = checkpoint.federation, checkpoint.federation.agreement
    staying = {
        name: member.learnt
        for name, member in federation.active.items()
        if name not in leaving and member.learnt
    }
    if not staying:
        raise UserError(
            f"no other site has trained, so no model would be left without {listed(leaving)}"
        )
    assert agreement is not None
    method, server, outdated = method_of(config), checkpoint.server, list[str]()
    setup = setup_of(config, federation)
    # What a method can correct it has kept, so the data of such a task may have been deleted.
    not_kept = {
        name: [task for task in tasks if not method.can_correct(setup, server, name, task)]
        for name, tasks in staying.items()
    }
    for site in leaving:
        if federation.members[site].learnt:
            updates: Iterable[Update] = ()
            if clients:
                updates = _retrained(method, setup, agreement, clients, not_kept)
            try:
                with method.seeded(setup, "withdrawal"):
                    remainder = method.without(setup, server, memory, site, updates)
            except UserError as error:
                raise CannotTakeOut(site, config.method["name"], str(error)) from None
            server, agreement.known, keys = remainder
            outdated += keys
        federation.withdraw(site)
    federation.calibrations, federation.unpublished = {}, True
    federation.contributions = method.contributions(server)
    federation.number_model(federation.round, method.personal)
    if clients:
        federation.categories = _categories_left(clients, federation)
    return replace(checkpoint, server=server), outdated


def _categories_left(clients: HostedClients, federation: FederationState) -> CategoryCounts:
    """Return the categories that the model keeps: those that a site which stays has had."""
    staying = clients.categories(without=federation.withdrawn)
    if not any(each.is_gone for history in clients.histories.values() for each in history):
        return staying
    # One that no present row has may be from a period that a staying site has deleted.
    untraced = missing_categories(federation.categories, clients.categories(without=()))
    return merged_categories([staying, untraced])


def _retrained(
    method: Method, setup: Setup, agreement: Agreement, clients: HostedClients, tasks: LearntTasks
) -> Iterator[Update]:
    """Train on each of these tasks from the initial state, if the method asks for the updates."""
    initial, no_memory = method.initial(setup), RoundMemory(StateStore(Path(), Writer()), {})
    for client in sorted(tasks):
        for task in tasks[client]:
            job = replace(
                first_job(clients, method, setup, agreement, client, task),
                shared=method.broadcast(initial),
                instructions=method.instructions(setup, initial, no_memory, client, task),
            )
            yield Update(client, task, job.classes, len(job.y), method.train(setup, job).update)
