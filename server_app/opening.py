"""Starting and resuming a run: the same checks, whichever command or engine asks."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from client_app.hosting import (
    Hosting,
    hosting_of,
    reading_for,
    require_data_to_stay,
    require_site_data,
    simulated_hosting,
)
from continual.data.fitting import Fitting
from continual.data.names import listed
from continual.data.types import Streams
from continual.devices import choose_device, make_setup
from continual.methods.alone import method_of
from continual.precision import with_settled_precision
from faircfl.config import plugins
from faircfl.config.compose import amend, validate
from faircfl.config.objects import GIVEN
from faircfl.config.schema import PLUGIN_GROUPS, Config
from faircfl.config.sources import is_public, is_users_own
from faircfl.config.unset import free_keys
from faircfl.config.validation import unknown
from faircfl.core.errors import UserError
from fairness.figures import BUILT_IN, load_metrics
from server_app import run_folder
from server_app.checkpoints import Checkpoints
from server_app.data_record import first_record, reviewed, save_record, stamp_of, stored_record
from server_app.status_file import write_status
from server_app.stored_run import StoredRun, last_status
from strategies.callbacks import Callbacks, load_callbacks
from strategies.federation_state import FederationState

# What a plug-in of each group cannot do without. It need not be a subclass of ours.
_DUTIES = {"data": "streams", "model": "backbone", "method": "train", "strategy": "select"}


def begin(
    config: Config, overrides: Sequence[str] | None, simulated: bool = True
) -> tuple[Config, Hosting | None]:
    """Fit the scenario to the data, check all that can be checked, and then make the run's folder.

    `overrides` is None for a run that has a folder already. Returns the configuration to run, and
    a simulation's clients.
    """
    if config.service and simulated:
        _require_servable(config)
    if overrides is not None:
        run_folder.require_unused(Path(config.output))
    else:  # a sweep plans each run afresh, but its folder has what was fitted and settled
        stored = stored_config(Path(config.output))
        config = config.model_copy(
            update={"precision": stored.precision, "column_kinds": stored.column_kinds}
        )
        if config.to_fit:
            kept = {"scenario": stored.scenario, "notices": stored.notices, "to_fit": {}}
            config = config.model_copy(update=kept)
    if not simulated:  # each site would refuse these too, but only after the server has waited
        check_plugins(config)
        require_site_data(config, plugins.load(config, "data"))
        require_data_to_stay(config, method_of(config).pools_data)
        config, hosting = config.model_copy(update={"to_fit": {}}), None  # it sees no data
    elif overrides is None:
        hosting = _reopened(config)
    else:
        check_plugins(config)
        stamp = stamp_of(config)
        config, streams = fitted(config)
        _require_scored_samples(config, streams)
        hosting = _checked(config, simulated_hosting(config, streams))
        record = first_record(config, hosting, stamp)
    if overrides is not None:
        config = with_settled_precision(config, hosting.streams.spec if hosting else None)
        run_folder.create(config, overrides)
        if simulated:
            save_record(Path(config.output), record)
    return config, hosting


def why_at_rest(config: Config) -> str | None:
    """What to say of a finished simulation that has no new data to look at. None otherwise."""
    folder, path = Path(config.output), config.data.get("path")
    if not (status := last_status(folder)).is_finished:
        return None
    finished, record, stamp = f"{folder} is finished", stored_record(folder), stamp_of(config)
    if status.real_sites:
        return f"{finished}. To take its sites' new data: {flower_resume(config, False)}"
    if config.service:
        _require_servable(config)
    if record and record.pending:
        return None
    if is_public(config.data["_target_"]) or (
        GIVEN in config.data and "data" not in config.objects
    ):
        return finished
    if isinstance(path, str) and stamp is None:
        return f"{finished}. Its data is no longer at {path}; data.path says where to look for more"
    if record is None:
        if config.faults.accept_changed_data:
            return None
        return (
            f"{finished}. It has no fingerprints of its data, so it takes new data only with "
            "faults.accept_changed_data=true, by which you vouch for the old"
        )
    is_same = stamp and stamp == record.stamp and not config.service
    return nothing_new(folder) if is_same else None


def nothing_new(folder: Path) -> str:
    gone = last_status(folder).withdrawn
    unread = f". Rows of withdrawn sites are not used: {listed(gone)}" if gone else ""
    return f"{folder} is finished, and its data has nothing new to learn{unread}"


def flower_resume(config: Config, simulated: bool) -> str:
    """The command that resumes a run through Flower."""
    settings = f"resume={json.dumps(config.output, ensure_ascii=False)}"
    settings += ' overrides="service=true"' * config.service
    superlink = "" if simulated else "SUPERLINK "
    return f"faircfl flower flwr run . {superlink}--stream --run-config {shlex.quote(settings)}"


def _require_servable(config: Config) -> None:
    if is_public(config.data["_target_"]) or not isinstance(config.data.get("path"), str):
        raise UserError("service=true waits for new files of your own, so it needs a data.path")
    if config.train_alone:
        raise UserError("service=true needs a federation, but here each client trains alone")


def _reopened(config: Config) -> Hosting:
    folder, stamp = Path(config.output), stamp_of(config)
    hosting = check_simulation(config, is_new=False)
    with run_folder.locked(folder):
        found = Checkpoints(folder).newest()
        federation = found.federation if found else FederationState(run="")
        record, status = reviewed(config, hosting, stamp, federation), last_status(folder)
        notes = tuple(dict.fromkeys([*status.notes, *record.notes]))
        if notes != status.notes and status.is_settled:  # no round may come to note them
            write_status(folder, replace(status, notes=notes))
        save_record(folder, record)
    return hosting


def fitted(config: Config) -> tuple[Config, Streams]:
    """The configuration with nothing left to fit, and its streams."""
    fitting = Fitting(config.scenario, free_keys(config), is_users_own(config.data["_target_"]))
    with reading_for(config):
        streams = fitting.streams(plugins.load(config, "data"), config.seed)
    _require_clients_to_pick(fitting.scenario.clients_per_round, streams)
    changes = {
        "scenario": fitting.scenario.model_dump(),
        "notices": [*config.notices, *fitting.notices],
        "to_fit": {},
    }
    return validate(config.model_dump() | changes).with_objects(config.objects), streams


def check_simulation(config: Config, is_new: bool = True) -> Hosting:
    """Read the data and build the model, so that whatever is impossible fails before any work."""
    check_plugins(config)
    hosting = hosting_of({"partition-id": 0, "num-partitions": 1}, config, run="")
    # Withdrawals may have left an older run fewer clients than it picks.
    return _checked(config, hosting) if is_new else hosting


def _checked(config: Config, hosting: Hosting) -> Hosting:
    streams, scenario = hosting.streams, config.scenario
    _require_clients_to_pick(scenario.clients_per_round, hosting.whole)
    capacity = scenario.max_classes or streams.class_count
    if capacity < streams.class_count:
        raise UserError(
            f"scenario.max_classes is {capacity}, "
            f"but the clients hold {streams.class_count} classes"
        )
    method_of(config).initial(make_setup(config, streams.spec, capacity))
    return hosting


def _require_clients_to_pick(picks: int, streams: Streams) -> None:
    if picks > len(streams.clients):
        raise UserError(
            f"scenario.clients_per_round is {picks}, "
            f"but the data has only {len(streams.clients)} clients"
        )


def _require_scored_samples(config: Config, streams: Streams) -> None:
    split = config.evaluate_on
    tasks = (task for client in streams.clients for task in streams.tasks(client))
    if not any(part.count(split) for task in tasks for part in task):
        raise UserError(
            f"No client has a {split} sample, so the run would have no score. They are cut from "
            f"each class of each client and period that has {2 if split == 'test' else 3} samples "
            "or more. Use more data or fewer clients and periods, and check that data.client and "
            "data.task name no column of row ids."
        )


def check_plugins(config: Config) -> None:
    choose_device(config.device)
    built = {group: plugins.load(config, group) for group in PLUGIN_GROUPS}
    for group, plugin in built.items():
        if not hasattr(plugin, _DUTIES[group]):
            name = type(plugin).__name__
            raise UserError(f"{name} cannot be a run's {group}: it has no `{_DUTIES[group]}`")
    Callbacks(load_callbacks(config.callbacks))
    metrics = [*BUILT_IN, *(metric.name for metric in load_metrics(config.metrics))]
    for name in getattr(built["strategy"], "watched_metrics", ()):
        if name not in metrics:
            raise unknown("metric", name, [*metrics, "daf", "dff", "lower"])
        if name == "equalised_odds_gap" and not config.has_groups:
            raise UserError(f"{name} needs data.group, the column that holds the groups")


def stored_config(folder: Path, overrides: Sequence[str] = ()) -> Config:
    """The folder may have moved since the run began, and so may its data."""
    folder = folder.expanduser().resolve()
    config = StoredRun.open(folder, with_status=False).config
    if record := stored_record(folder):
        config["data"] = config["data"] | ({"path": record.path} if record.path else {})
        config["column_kinds"] = record.kinds
    return amend(validate(config | {"output": str(folder)}), overrides)
