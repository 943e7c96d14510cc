"""The user's own table: CSV, TSV, Parquet, xlsx or JSON Lines."""

from dataclasses import dataclass

from continual.data.base import DataSource
from continual.data.files import entries, existing, single_file
from continual.data.tables.formats import PLAIN_SUFFIXES, SUFFIXES, read_cells
from continual.data.tables.reader import TableOptions, read_table
from continual.data.types import Dataset


@dataclass(frozen=True, kw_only=True)
class Table(TableOptions, DataSource):
    client: str | None = None  # a column that says which client holds each row
    task: str | None = None  # a column that says which task each row belongs to

    def load(self, seed: int) -> Dataset:
        path = existing(self.path, "a CSV, TSV, Parquet, xlsx or JSON Lines file")
        # Beside a plain table, a .gz is its backup and a .jsonl a log.
        has_plain = path.is_dir() and any(e.suffix.lower() in PLAIN_SUFFIXES for e in entries(path))
        file = single_file(path, PLAIN_SUFFIXES if has_plain else SUFFIXES)
        cells = read_cells(
            file, self.label, self.encoding, self.sheet, columns=self.columns, ignore=self.ignore
        )
        return read_table(cells, self, client=self.client, task=self.task).split(seed)
