"""The user's own table: CSV, TSV, Parquet or xlsx."""

from dataclasses import dataclass

from continual.data.base import DataSource
from continual.data.files import existing, single_file
from continual.data.tables.formats import SUFFIXES, read_cells
from continual.data.tables.reader import TableOptions, read_samples
from continual.data.types import Dataset


@dataclass(frozen=True, kw_only=True)
class Table(TableOptions, DataSource):
    client: str | None = None  # a column that says which client holds each row
    task: str | None = None  # a column that says which task each row belongs to

    def load(self, seed: int) -> Dataset:
        file = single_file(existing(self.path, "a CSV, TSV, Parquet or xlsx file"), SUFFIXES)
        cells = read_cells(file, self.label, self.encoding, self.sheet)
        samples, _ = read_samples(cells, self, client=self.client, task=self.task)
        return samples.split(seed)
