"""This module reads the sites' tables and files of text, all with one schema."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from continual.data.names import name_key
from continual.data.samples import Samples
from continual.data.schema.statement import Schema
from continual.data.sites.folder import Entry, SiteFolder, file_stamps, period_name
from continual.data.tables.drafting import Portion, whole
from continual.data.tables.formats import SUFFIXES, read_cells, read_labelled_lines, unpacked_name
from continual.data.tables.hashed.reader import read_hashed
from continual.data.tables.held_out import held_out_samples
from continual.data.tables.options import TableOptions
from continual.data.tables.reader import read_entry, read_tables, read_without_schema
from continual.data.tables.rows import NO_OWNERS, LabelledRows, Owners, labelled_rows
from continual.data.tables.rules import current_rules
from faircfl.core.errors import UserError


def is_table(path: Path) -> bool:
    """Return whether a site's entry is a table, or a file of `text;label` lines."""
    return not path.is_dir() and path.suffix.lower() in SUFFIXES


def rows_of_entry(
    path: Path, options: TableOptions, owners: Owners = NO_OWNERS, takes_lines: bool = True
) -> tuple[LabelledRows, TableOptions]:
    """Return an entry's rows, and the options as they apply to it.

    A `.txt` file is read as lines of `text;label` if `takes_lines`, and otherwise as a table.
    """
    if unpacked_name(path).suffix.lower() != ".txt" or not takes_lines:
        schema = current_rules().private_schema
        cells = read_cells(
            path,
            options.label,
            options.encoding,
            options.sheet,
            columns=options.columns,
            ignore=_ignored_in(schema, options.ignore) if schema else options.ignore,
            expected=_other_columns(schema) if schema else None,
        )
        return labelled_rows(cells, options, owners, is_site_entry=True), options
    if options.group is not None:
        raise UserError(f"data.group names a column, but {path} is not a table.")
    # Such a file has just these two columns, whatever the options say of the site's tables.
    options = replace(
        options, label="label", text="text", numeric=(), binary=(), categorical=(), ignore=()
    )
    return labelled_rows(read_labelled_lines(path, options.encoding), options), options


def _other_columns(schema: Schema) -> frozenset[str]:
    """Return the keys of the columns that a header names beside the label's."""
    return frozenset(map(name_key, filter(None, (*schema.columns, schema.text, schema.person))))


def _ignored_in(schema: Schema, ignore: Iterable[str]) -> list[str]:
    """Return the ignored columns that are of no use at all, and so may share a name."""
    used = {name_key(name) for name in (schema.person, *schema.groups) if name}
    return [name for name in ignore if name_key(name) not in used]


class SiteTables:
    """This class reads the tables of one real site, or those of all the sites of a simulation.

    Args:
        options: how to read them.
        seed: the run's seed.
        schema: the user's schema, if there is one.
    """

    def __init__(self, options: TableOptions, seed: int, schema: Schema | None) -> None:
        self.seed, self.schema, self._options = seed, schema, options
        self._rules = current_rules()
        self._layout = self._rules.layout
        self._read_ahead: dict[tuple[Path, Hashable], Entry] = {}

    def read_together(self, sites: Iterable[SiteFolder]) -> None:
        """Read every table of a simulation. The sites' first ones make its first period."""
        by_site = [[path for path in site.paths() if is_table(path)] for site in sites]
        if self._rules.hashed or not any(by_site):
            return
        calendar: list[list[Portion]] = []
        versions = {}
        for paths in zip_longest(*by_site):
            calendar.append([])
            for path in filter(None, paths):
                stamps = file_stamps(path)
                table, _ = rows_of_entry(path, self._options)
                calendar[-1].append(whole(table, period_name(path)))
                versions[table] = (path, stamps)
        for table, dataset in read_tables(calendar, self._options, self.seed).items():
            self._read_ahead[versions[table]] = Entry(dataset, dataset.classes, (*table.columns,))
            self._layout = dataset.spec.table

    def held_out(self, path: Path) -> Samples:
        """Return all the rows of a held-out site's entry, by the other sites' layout."""
        if self._layout is None:
            raise UserError(f"{path} is a table, but the sites that train have none.")
        table, options = rows_of_entry(path, self._options)
        return held_out_samples(table, self._layout, options)

    def entry(self, path: Path, number: int, shuffle_seed: int) -> Entry:
        """Return an entry, given its number and the seed that an old run split it by."""
        if entry := self._read_ahead.get((path, file_stamps(path))):
            return entry
        table, options = rows_of_entry(path, self._options)
        if hashed := self._rules.hashed:
            dataset = read_hashed(table, options, hashed, (shuffle_seed, self.seed), number)
        elif self._layout:
            dataset = read_entry(table, options, self._layout, self.seed)
        else:
            dataset = read_without_schema(table, options, self.seed)
        return Entry(dataset, dataset.classes, (*table.columns,))
