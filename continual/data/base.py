"""The base of every data set that is read once and dealt out to clients."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from continual.data.scenario.dealing import simulated_streams
from continual.data.scenario.grouped import grouped_streams
from continual.data.types import Dataset, Streams
from faircfl.config.schema import Scenario


@dataclass(frozen=True, kw_only=True)
class DataSource(ABC):
    """Subclass it as a frozen dataclass of options, and write `load`."""

    path: str | None = None  # a file or its folder; None downloads a public data set

    @abstractmethod
    def load(self, seed: int) -> Dataset:
        """Read the data. The seed decides any splits that the files do not."""

    def streams(self, scenario: Scenario, seed: int) -> Streams:
        return streams_of(self.load(seed), scenario, seed)


def streams_of(dataset: Dataset, scenario: Scenario, seed: int) -> Streams:
    if dataset.train.client is None and dataset.train.task is None:
        return simulated_streams(dataset, scenario, seed)
    return grouped_streams(dataset, scenario, seed)
