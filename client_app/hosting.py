"""Which clients a node hosts, and where their data and state are."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from client_app.clocks import Clock, SimulatedClock, SiteClock
from continual.data.categories import CategoryCounts, count_categories
from continual.data.encoders import encoding_on
from continual.data.parts import periods_of
from continual.data.small_cells import GuardedStreams
from continual.data.tables.fixed_kinds import fixing_kinds
from continual.data.types import Streams, Task
from faircfl.config import plugins
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.core.reader_version import reading_as

CLIENTS_FOLDER = "clients"
MIN_COUNT = "min-count"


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

    @property
    def min_count(self) -> int:
        return self.streams.min_count if isinstance(self.streams, GuardedStreams) else 1

    @property
    def whole(self) -> Streams:
        """The streams with their small cells."""
        return self.streams.whole if isinstance(self.streams, GuardedStreams) else self.streams

    def originals(self, client: str) -> Sequence[Task]:
        """The client's tasks with their small cells, so that `min_count` changes no fingerprint."""
        if isinstance(self.streams, GuardedStreams):
            return self.streams.originals(client)
        return self.streams.tasks(client)

    def categories(self, without: Collection[str]) -> CategoryCounts:
        tasks = (task for c in self.clients if c not in without for task in self.streams.tasks(c))
        return count_categories(self.streams.spec, (part for task in tasks for part in task))


def is_site(node: Mapping[str, object]) -> bool:
    return "name" in node or "partition-id" not in node


def require_site_data(config: Config, source: object) -> None:
    if not hasattr(source, "site"):
        name = config.data["name"]
        raise UserError(f"a real site reads its own folder: use data=sites, not {name}")


def require_data_to_stay(config: Config, pools_data: bool) -> None:
    if pools_data:
        raise UserError(f"method={config.method['name']} would send a site's raw data away")


@contextmanager
def reading_for(config: Config) -> Iterator[None]:
    """A source's `load` is not given the run's configuration."""
    encoding = encoding_on(config.device, config.encoder_precision, config.encoder_size)
    with encoding, reading_as(config.reader_version), fixing_kinds(config.column_kinds):
        yield


def hosting_of(node: Mapping[str, object], config: Config, run: str) -> Hosting:
    with reading_for(config):
        if is_site(node):
            return _site(node, config, run)
        streams = plugins.load(config, "data").streams(config.scenario, config.seed)
    hosting = simulated_hosting(config, streams)
    return replace(hosting, clients=clients_of(node, hosting.streams))


def clients_of(node: Mapping[str, object], streams: Streams) -> list[str]:
    """A simulated node's share of them."""
    start, step = int(str(node["partition-id"])), int(str(node["num-partitions"]))
    return sorted(streams.clients)[start::step]


def simulated_hosting(config: Config, streams: Streams) -> Hosting:
    names, periods = streams.clients, periods_of(streams)
    if config.min_count > 1:
        streams = _guarded(streams, config.min_count)
        periods = streams.periods
    clock = SimulatedClock(config.scenario, config.seed, names, periods)
    folder = Path(config.output, CLIENTS_FOLDER)
    return Hosting(streams, sorted(streams.clients), clock, folder, simulated=True)


def _guarded(streams: Streams, min_count: int) -> GuardedStreams:
    guarded = GuardedStreams(streams, min_count)
    if not guarded.clients and any(map(streams.tasks, streams.clients)):
        raise UserError(f"no class has {min_count} training samples in one task (min_count)")
    return guarded


def _own_min_count(node: Mapping[str, object]) -> int:
    """A slip must not pass for no limit, so a key that is nearly right is refused too."""
    if slips := [
        key for key in node if key != MIN_COUNT and get_close_matches(key, [MIN_COUNT], cutoff=0.85)
    ]:
        raise UserError(f"the --node-config has {slips[0]}; write {MIN_COUNT}")
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text := str(node.get(MIN_COUNT, 1))):
        raise UserError(
            f"{MIN_COUNT} in the --node-config must be a whole number from 1, not {text}"
        )
    return int(text)


def _site(node: Mapping[str, object], config: Config, run: str) -> Hosting:
    if missing := [key for key in ("name", "data-path", "state-dir") if key not in node]:
        raise UserError(f"start this SuperNode with {' and '.join(missing)} in its --node-config")
    # The site alone says what is read, whatever path the server's configuration holds.
    name, path = str(node["name"]), Path(str(node["data-path"])).expanduser()
    source = plugins.build("data", config.data | {"path": str(path)})
    require_site_data(config, source)
    streams = source.site(name, path, config.scenario, config.seed)
    if (min_count := max(_own_min_count(node), config.min_count)) > 1:
        streams = _guarded(streams, min_count)
    folder = Path(str(node["state-dir"])).expanduser() / run
    return Hosting(streams, [name], SiteClock(config.scenario), folder, simulated=False)
