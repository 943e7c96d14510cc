"""The two engines that `faircfl run` starts itself."""

import logging
import shlex
from collections.abc import Callable
from pathlib import Path

import torch
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from joblib import cpu_count

from client_app import app as client
from client_app.host import Host
from client_app.hosting import Hosting, hosting_of
from conf import plugins
from conf.errors import UserError
from conf.schema import Config
from continual.devices import choose_device, make_setup
from continual.storage import Writer
from faircfl.offline import ray_environment
from server_app.flower_internals import LocalGrid
from server_app.opening import check_plugins
from server_app.session import Session, session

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
            f"scenario.max_classes is {capacity}, but the clients hold {streams.class_count} classes"
        )
    plugins.build("method", config.method).initial(make_setup(config, streams.spec, capacity))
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
            _on_ray(config, len(hosting.clients), current)


def _on_ray(config: Config, clients: int, current: Session) -> None:
    server = ServerApp()
    failures: list[Exception] = []

    @server.main()
    def main(grid: Grid, context: Context) -> None:
        try:
            current.run(grid, simulated=True)
        except Exception as error:
            failures.append(error)  # Flower would log it with a traceback

    threads = min(config.threads, cpu_count())
    nodes = config.engine.nodes or max(1, min(clients, cpu_count() // threads))
    on_gpu = choose_device(config.device).type == "cuda"
    resources = {"num_cpus": threads, "num_gpus": _gpu_share(nodes) if on_gpu else 0.0}
    with ray_environment():
        _simulation()(server, client.app, nodes, backend_config={"client_resources": resources})
    if failures:
        raise failures[0]


def _gpu_share(nodes: int) -> float:
    return 1 / -(-nodes // torch.cuda.device_count())


def _simulation() -> Callable[..., None]:
    """Flower deprecates `run_simulation` for `flwr run`, which cannot report a failure."""
    from flwr.simulation import run_simulation  # imports Ray, which reads the environment

    logging.getLogger("flwr").setLevel(logging.ERROR)
    return run_simulation
