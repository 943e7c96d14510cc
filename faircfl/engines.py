"""The two engines that `faircfl run` starts itself."""

import shlex
from pathlib import Path

from client_app import app as client
from client_app.host import Host
from client_app.hosting import Hosting, hosting_of
from conf.errors import UserError
from conf.schema import Config
from continual.devices import make_setup
from continual.methods.alone import method_of
from continual.storage import Writer
from faircfl.ray_engine import run_on_ray
from server_app.flower_internals import LocalGrid
from server_app.opening import check_plugins
from server_app.session import session

ONLY_NODE = 2  # Flower's node 1 is the SuperLink


def rehearse(config: Config) -> Hosting:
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


def execute(config: Config, hosting: Hosting, quiet: bool) -> None:
    """Run the rounds that the folder of `config` still lacks."""
    writer = Writer()
    resume = f"faircfl resume {shlex.quote(str(Path(config.output)))}"
    with session(config, writer, resume, quiet) as current:
        if config.engine.name == "local":
            grid = LocalGrid({ONLY_NODE: client.app_of(Host(config, hosting, writer))})
            current.run(grid, simulated=True)
        else:
            run_on_ray(config, len(hosting.clients), current)
