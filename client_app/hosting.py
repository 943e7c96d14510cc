"""Which clients a node hosts, and where their data and state are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from client_app.clocks import Clock, SimulatedClock, SiteClock
from conf import plugins
from conf.errors import UserError
from conf.schema import Config
from continual.data.types import Streams, Task

CLIENTS_FOLDER = "clients"


@dataclass(frozen=True)
class Hosting:
    streams: Streams
    clients: Sequence[str]
    clock: Clock
    state_folder: Path
    simulated: bool

    def task(self, client: str, number: int) -> Task:
        tasks = self.streams.tasks(client)
        if number > len(tasks):
            raise UserError(f"the data of task {number} is not there")
        return tasks[number - 1]


def hosting_of(node: Mapping[str, object], config: Config, run: str) -> Hosting:
    if "name" in node or "partition-id" not in node:
        return _site(node, config, run)
    streams = plugins.build("data", config.data).streams(config.scenario, config.seed)
    start, step = int(str(node["partition-id"])), int(str(node["num-partitions"]))
    clock = SimulatedClock(config.scenario, config.seed, streams.clients)
    folder = Path(config.output, CLIENTS_FOLDER)
    return Hosting(streams, sorted(streams.clients)[start::step], clock, folder, simulated=True)


def _site(node: Mapping[str, object], config: Config, run: str) -> Hosting:
    if missing := [key for key in ("name", "data-path", "state-dir") if key not in node]:
        raise UserError(f"start this SuperNode with {' and '.join(missing)} in its --node-config")
    # The site alone says what is read, whatever path the server's configuration holds.
    name, path = str(node["name"]), Path(str(node["data-path"])).expanduser()
    source = plugins.build("data", config.data | {"path": str(path)})
    if not hasattr(source, "site"):
        raise UserError(
            f"a real site reads its own folder: use data=sites, not {config.data['name']}"
        )
    streams = source.site(name, path, config.scenario, config.seed)
    folder = Path(str(node["state-dir"])).expanduser() / run
    return Hosting(streams, [name], SiteClock(config.scenario), folder, simulated=False)
