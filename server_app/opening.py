"""A run begins or is reopened here, with the same checks whichever command or engine asks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from client_app.hosted import HostedClients, simulated_clients
from client_app.protocol.requests import SiteTask
from client_app.reading import reading_for
from continual.data.encoders.checkpoint import with_pinned_encoder
from continual.data.fitting import ScenarioFitter
from continual.data.tables.rules import TableRules
from continual.data.types import Streams
from continual.models.pretrained import with_pinned_backbone
from continual.precision import with_settled_precision
from continual.runtime.numbered_models import model_numbers
from faircfl.config import plugins
from faircfl.config.compose import validate
from faircfl.config.overrides import by_key, parse
from faircfl.config.plan import RunPlan
from faircfl.config.schema import DEFAULT_EPSILON, Config
from faircfl.config.sources import is_users_own
from faircfl.core.errors import UserError
from server_app import checks, private_options
from server_app.data_review import review_data
from server_app.store.checkpoints import Checkpoints
from server_app.store.creation import create_folder, require_unused
from server_app.store.data_record import record_of, save_data_record, stamp_of, stored_data_record
from server_app.store.migrations.readers import explaining_new_reader
from server_app.store.pruning import prune
from server_app.store.run_folder import locked
from server_app.store.status_file import write_status
from server_app.store.stored_run import StoredRun, last_status
from server_app.store.write_failures import clear_write_failure, marking_write_failure
from server_app.table_rules import rules_for_sites, save_schema, stored_rules
from server_app.trust.gate import FOR_TRAINING, admitted
from server_app.trust.user_code import Code


@dataclass(frozen=True)
class OpenedRun:
    """An opened run has a folder, has passed its checks, and is ready to play rounds.

    Attributes:
        config: its configuration, with nothing left to fit.
        task: what its nodes are told.
        clients: a simulation's clients, or None where they are real sites.
    """

    config: Config
    task: SiteTask
    clients: HostedClients | None


def begin(plan: RunPlan, simulated: bool = True) -> OpenedRun:
    """Fit a new run's scenario to its data, check all that can be checked, and make its folder."""
    require_unused(Path(plan.config.output))
    if any(line.startswith("primary_metric=") for line in plan.overrides):
        raise UserError("primary_metric is for the report of a sweep; add -m, or leave it out")
    pinned = with_pinned_backbone(with_pinned_encoder(plan.config, required=simulated))
    plan = replace(plan, config=pinned)
    if not simulated:
        plan = _with_privacy(_with_turns_for_all(plan))
        checks.check_real_run(plan.config)
        plan = private_options.checked_for_privacy(plan, private_options.AT_REAL_SITES)
        config = with_settled_precision(plan.config, spec=None)
        rules = rules_for_sites(config)
        create_folder(replace(plan, config=config))
        save_schema(Path(config.output), rules)
        return OpenedRun(config, SiteTask.for_sites(config, rules), clients=None)
    if plan.config.service:
        checks.check_simulated_service(plan.config)
    checks.check_plugins(plan.config)
    plan = private_options.checked_for_privacy(plan, private_options.IN_A_SIMULATION)
    stamp = stamp_of(plan.config)  # before the files are read, so that no later change is missed
    plan, streams = fitted(plan)
    config = with_settled_precision(plan.config, streams.spec)
    task = SiteTask.for_simulation(config, TableRules(streams.spec.table))
    clients = simulated_clients(task, plugins.load_objects(config), streams)
    checks.check_simulation(config, clients)
    record = record_of(config, clients, stamp)
    checks.check_duplicates(config, clients, record.tasks)
    create_folder(replace(plan, config=config))
    save_data_record(Path(config.output), record)
    save_schema(Path(config.output), task.tables)
    return OpenedRun(config, task, clients)


def reopen(config: Config, simulated: bool = True) -> OpenedRun:
    """Check a run that has a folder already, and compare a simulation's data with its record."""
    folder = Path(config.output)
    # A sweep composes each run afresh, so it lacks what was decided when the run began.
    stored = stored_config(folder, needs=())
    config = config.model_copy(update={"precision": stored.precision, "scenario": stored.scenario})
    if encoder := stored.data.get("encoder"):
        config = config.model_copy(update={"data": config.data | {"encoder": encoder}})
    if checkpoint := stored.model.get("checkpoint"):
        config = config.model_copy(update={"model": config.model | {"checkpoint": checkpoint}})
    if not simulated:
        checks.check_real_run(config)
        rules = stored_rules(config, simulated=False)
        with locked(folder), marking_write_failure(folder):
            save_schema(folder, rules)
        return OpenedRun(config, SiteTask.for_sites(config, rules), clients=None)
    if config.service:
        checks.check_simulated_service(config)
    stamp = stamp_of(config)
    rules = stored_rules(config, simulated=True)
    clients = stored_clients(config, rules)
    with locked(folder), marking_write_failure(folder):
        record = review_data(config, clients, stamp, Checkpoints(folder).newest())
        status, rules = last_status(folder), replace(rules, layout=clients.streams.spec.table)
        histories = {name: list(history) for name, history in clients.histories.items()}
        task = SiteTask.for_simulation(config, rules, histories)
        clients = simulated_clients(task, plugins.load_objects(config), clients.unguarded)
        save_data_record(folder, record)
        save_schema(folder, task.tables)
        notes = tuple(dict.fromkeys([*status.notes, *record.notes]))
        if notes != status.notes and status.is_settled:  # no round may come to note them
            write_status(folder, replace(status, notes=notes))
        clear_write_failure(folder)
    return OpenedRun(config, task, clients)


def prune_finished(folder: Path) -> None:
    """If models of a finished run have been deleted, delete the states that only they needed."""
    if set(range(1, last_status(folder).model)).issubset(model_numbers(folder)):
        return
    with locked(folder):
        if last_status(folder).is_finished and (checkpoint := Checkpoints(folder).newest()):
            prune(folder, checkpoint.federation)


def fitted(plan: RunPlan) -> tuple[RunPlan, Streams]:
    """Read the data, and return the plan with nothing left to fit, and the clients' streams."""
    config = plan.config
    fitting = ScenarioFitter(
        config.scenario, set(plan.to_fit), is_users_own(config.data["_target_"])
    )
    with reading_for(SiteTask.for_simulation(config)):
        streams = fitting.streams(plugins.load(config, "data"), config.seed)
    if (picks := fitting.scenario.clients_per_round) > len(streams.clients):
        raise UserError(
            f"scenario.clients_per_round is {picks}, "
            f"but the data has only {len(streams.clients)} clients"
        )
    settings = config.model_dump() | {"scenario": fitting.scenario.model_dump()}
    config = validate(settings).with_objects(config.objects)
    notices = (*plan.notices, *fitting.notices)
    return replace(plan, config=config, notices=notices, to_fit={}), streams


def _with_privacy(plan: RunPlan) -> RunPlan:
    """Give a new real run the default ε, unless it has its own or is to be exact."""
    privacy = plan.config.privacy
    if privacy.exact or privacy.epsilon:
        return plan
    settings = plan.config.model_dump() | {"privacy": {"epsilon": DEFAULT_EPSILON}}
    return replace(plan, config=validate(settings).with_objects(plan.config.objects))


def _with_turns_for_all(plan: RunPlan) -> RunPlan:
    """Fit a real run's picks to the sites that it expects. The rest needs data that it lacks."""
    fitting = ScenarioFitter(plan.config.scenario, set(plan.to_fit), own=True)
    fitting.give_every_client_a_turn(plan.config.scenario.clients)
    plan = plan.with_settings(scenario=fitting.scenario)
    return replace(plan, notices=(*plan.notices, *fitting.notices))


def stored_config(
    folder: Path,
    overrides: Sequence[str] = (),
    *,
    code: Code = (),
    objects: Mapping[str, object] | None = None,
    needs: Collection[str] = FOR_TRAINING,
) -> Config:
    """Return a stored run's configuration, with where its folder and its data are now.

    Args:
        folder: the run folder.
        overrides: new values for the keys that may change when a run resumes.
        code: the code that the user has named, as for `admitted`.
        objects: the objects that the user has given, likewise.
        needs: the keys whose code will be used, likewise.
    """
    folder = folder.expanduser().resolve()
    run = StoredRun.open(folder, with_status=False)
    stored = validate(run.config | {"output": str(folder)})
    config = admitted(stored, run.signature, overrides, code=code, objects=objects, needs=needs)
    record = stored_data_record(folder)
    if record and record.path and "data.path" not in by_key(parse(overrides)):
        return config.model_copy(update={"data": config.data | {"path": record.path}})
    return config


def stored_clients(config: Config, rules: TableRules) -> HostedClients:
    """Read a stored simulation's data as it is now, by its `stored_rules`."""
    checks.check_plugins(config)
    task = SiteTask.for_simulation(config, rules)
    with explaining_new_reader(Path(config.output)):
        return simulated_clients(task, plugins.load_objects(config))
