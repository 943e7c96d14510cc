"""Taking one site's part out of a run's model."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from client_app.hosted import HostedClients
from client_app.learner import first_job
from client_app.protocol import Agreement
from continual.building import make_setup, method_of
from continual.data.names import listed
from continual.methods.base import Method, Setup, Update
from continual.models.base import Architecture
from continual.runtime.devices import limit_threads
from continual.runtime.memory import RoundMemory
from continual.runtime.storage import StateStore, Writer
from continual.state import State
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.running.engines import execute
from faircfl.running.remnants import remnants
from faircfl.running.runs import reopened_config
from server_app.opening import reopen, stored_clients
from server_app.resuming import flower_resume_command, resume_command
from server_app.store.checkpoints import MEMORY, Checkpoint, Checkpoints
from server_app.store.data_record import reviewed, save_record, stamp_of, stored_record
from server_app.store.migrations.folders import upgrade
from server_app.store.models import newest_model, publish
from server_app.store.run_folder import locked
from server_app.store.status_file import covering, progress, write_status
from server_app.store.stored_run import StoredRun, last_status
from strategies.federation_state import FederationState, Withdrawal
from strategies.selectors.base import Selector


@dataclass(frozen=True)
class Withdrawn:
    """What `withdraw` did."""

    model: int  # the number of the newest model, which is without the site
    remnants: dict[str, list[Path]]  # files that hold the site's part, by what they are
    purged: bool  # whether they were removed
    resume: str | None  # the command that has yet to score and calibrate that model, if any


def withdraw(
    folder: str | Path,
    site: str,
    overrides: Sequence[str] = (),
    *,
    also: Sequence[str] = (),
    purge: bool = False,
    data: object = None,
    method: Method | None = None,
    strategy: Selector | None = None,
    model: Architecture | None = None,
) -> Withdrawn:
    """Make the model what it would be without `site`, which then takes no part in the run.

    `also` names more sites that leave with it. `purge` removes the older models and other files
    that still hold their part. It is safe to call again, also after a kill. The other arguments
    are those of `resume`.

    Raises:
        UserError: if the method cannot take a site out. Nothing is changed then.
    """
    objects = {"data": data, "method": method, "strategy": strategy, "model": model}
    config = reopened_config(folder, overrides, **objects)
    path, sites = Path(config.output), [site, *also]
    with locked(path):
        found = _take_out(config, sites)
        federation, status = found.federation, last_status(path)
        # Under the lock, a run that is "running" was killed.
        is_due = federation.unpublished or status.state == "running"
        scores_now = is_due and _is_idle(config, federation)
        upgrade(path)
        if status.withdrawing:
            publish(path, newest_model(method_of(config), found.server, federation))
            fresh = covering(progress(config, federation, status.sites), found.marks)
            fresh = replace(fresh, error=status.error, final_round=status.final_round)
            # In a simulation it is complete only when the round that scores the model has begun.
            pending = site if scores_now else None
            # The status is this process's now, which must not pass for the run's.
            was_killed = status.state in ("running", "waiting") and not scores_now
            state = "interrupted" if was_killed else status.state
            write_status(path, replace(fresh, state=state, withdrawing=pending))
    if scores_now:
        opened = reopen(config)
        if _is_idle(config, federation):  # reopening may have found new data
            execute(opened, quiet=True)
    with locked(path):
        federation, stored = _last_round(path).federation, StoredRun.open(path)
        left: dict[str, list[Path]] = {}
        for name in sites:
            for kind, paths in remnants(stored, federation, name).items():
                left[kind] = sorted({*left.get(kind, ()), *paths})
        for each in (each for paths in left.values() for each in paths) if purge else ():
            shutil.rmtree(each) if each.is_dir() else each.unlink()
    resume = (
        flower_resume_command(config, simulated=False)
        if federation.has_real_sites
        else resume_command(config)
    )
    is_scored = federation.models[-1] > max(_withdrawal(federation, name).round for name in sites)
    return Withdrawn(len(federation.models), left, purge, None if is_scored else resume)


def _take_out(config: Config, sites: Sequence[str]) -> Checkpoint:
    """The new checkpoint is the commit point. Until then only unused files are written."""
    path = Path(config.output)
    found, checkpoints = _last_round(path), Checkpoints(path)
    federation, server = found.federation, found.server
    if strangers := [site for site in sites if site not in federation.members]:
        known = listed(federation.members, 30)
        raise UserError(f"{path} has no site {strangers[0]!r}. Its sites: {known}")
    leaving = sorted({*sites, *checkpoints.undone_withdrawals(federation)} & {*federation.active})
    if not leaving:
        return found
    limit_threads(config.threads)
    method, clients, stamp, writer = method_of(config), None, stamp_of(config), Writer()
    if not federation.has_real_sites:
        clients = stored_clients(config)
        record = reviewed(config, clients, stamp, federation, leaving)
    memory = RoundMemory(StateStore(path / MEMORY, writer), federation.memory)
    dropped: list[str] = []
    learnt = {name: member.learnt for name, member in federation.active.items()}
    staying = {name: tasks for name, tasks in learnt.items() if name not in leaving and tasks}
    if not staying:
        raise UserError(
            f"no other site has trained, so no model would be left without {listed(leaving)}"
        )
    for name in leaving:
        if learnt[name]:
            server, keys = _without(config, federation, server, memory, clients, name, staying)
            dropped += keys
        federation.withdraw(name)
    upgrade(path)
    memory.keep(federation.round)
    writer.wait()
    for key in dropped:
        federation.memory.pop(key, None)
    federation.calibrations, federation.unpublished = {}, True
    federation.number_model(federation.round, method.personal)
    if clients:
        federation.categories = clients.categories(without=federation.withdrawn)
        save_record(path, record)
    write_status(path, replace(last_status(path), withdrawing=sites[0]))
    checkpoints.save(federation.model_dump(mode="json"), server, found.marks)
    return Checkpoint(federation, server, found.marks)


def _without(
    config: Config,
    federation: FederationState,
    server: State,
    memory: RoundMemory,
    clients: HostedClients | None,
    site: str,
    staying: dict[str, list[int]],
) -> tuple[State, list[str]]:
    """The server, and the memory's outdated keys. The agreement loses the site's own classes."""
    agreement, method = federation.agreement, method_of(config)
    assert agreement is not None
    setup = make_setup(config, agreement.spec, agreement.capacity)
    setup = replace(setup, real_sites=clients is None)
    updates = _updates(method, setup, agreement, clients, staying) if clients else ()
    try:
        with method.seeded(setup, "withdrawal"):
            server, agreement.known, keys = method.without(setup, server, memory, site, updates)
    except UserError as error:
        raise UserError(
            f"{site} cannot be taken out of this run of method={config.method['name']}: "
            f"{error}. Train a new run without it"
        ) from None
    return server, list(keys)


def _updates(
    method: Method,
    setup: Setup,
    agreement: Agreement,
    clients: HostedClients,
    tasks: dict[str, list[int]],
) -> Iterator[Update]:
    initial, memory = method.initial(setup), RoundMemory(StateStore(Path(), Writer()), {})
    for client, task in sorted((client, task) for client, own in tasks.items() for task in own):
        job = replace(
            first_job(clients, setup, agreement, client, task),
            shared=method.broadcast(initial),
            instructions=method.instructions(setup, initial, memory, client, task),
        )
        yield Update(client, task, job.classes, len(job.y), method.train(setup, job).update)


def _last_round(path: Path) -> Checkpoint:
    if found := Checkpoints(path).newest():
        return found
    raise UserError(f"{path} has not played a round, so no site has any part in it")


def _withdrawal(federation: FederationState, site: str) -> Withdrawal:
    withdrawal = federation.members[site].withdrawal
    assert withdrawal is not None
    return withdrawal


def _is_idle(config: Config, federation: FederationState) -> bool:
    """Whether it is a simulation in which one more round would train nothing."""
    record = stored_record(Path(config.output))
    is_over = federation.open_ended or federation.round >= config.scenario.total_rounds
    return record is not None and not record.pending and is_over
