"""Starting and resuming a run: the same checks, whichever command or engine asks."""

from collections.abc import Sequence
from pathlib import Path

from client_app.hosting import Hosting, hosting_of, require_data_to_stay, require_site_data
from continual.devices import choose_device, make_setup
from continual.methods.alone import method_of
from faircfl.config import plugins
from faircfl.config.compose import amend, validate
from faircfl.config.schema import PLUGIN_GROUPS, Config
from faircfl.config.validation import unknown
from faircfl.core.errors import UserError
from fairness.figures import BUILT_IN, load_metrics
from server_app import run_folder
from server_app.stored_run import StoredRun
from strategies.callbacks import Callbacks, load_callbacks

# What a plug-in of each group cannot do without. It need not be a subclass of ours.
_DUTIES = {"data": "streams", "model": "backbone", "method": "train", "strategy": "select"}


def begin(
    config: Config, overrides: Sequence[str] | None, simulated: bool = True
) -> Hosting | None:
    """Check all that can be checked, and then make the run's folder.

    `overrides` is None for a run that has a folder already. A simulation's clients are returned.
    """
    if overrides is not None:
        run_folder.require_unused(Path(config.output))
    hosting = check_simulation(config) if simulated else None
    if not simulated:  # each site would refuse these too, but only after the server has waited
        check_plugins(config)
        require_site_data(config, plugins.load(config, "data"))
        require_data_to_stay(config, method_of(config).pools_data)
    if overrides is not None:
        run_folder.create(config, overrides)
    return hosting


def check_simulation(config: Config) -> Hosting:
    """Read the data and build the model, so that whatever is impossible fails before any work."""
    check_plugins(config)
    hosting = hosting_of({"partition-id": 0, "num-partitions": 1}, config, run="")
    streams, scenario = hosting.streams, config.scenario
    if scenario.clients_per_round > len(streams.clients):
        raise UserError(
            f"scenario.clients_per_round is {scenario.clients_per_round}, "
            f"but the data has only {len(streams.clients)} clients"
        )
    capacity = scenario.max_classes or streams.class_count
    if capacity < streams.class_count:
        raise UserError(
            f"scenario.max_classes is {capacity}, "
            f"but the clients hold {streams.class_count} classes"
        )
    method_of(config).initial(make_setup(config, streams.spec, capacity))
    return hosting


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
    """The folder may have moved since the run began."""
    folder = folder.expanduser().resolve()
    stored = StoredRun.open(folder, with_status=False)
    return amend(validate(stored.config | {"output": str(folder)}), overrides)
