"""This module holds a site's labels and groups to its schema, so that no cell becomes a name."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from continual.data.names import listed, spelling_key
from continual.data.schema.statement import Schema
from continual.data.sites.folder import Entry
from continual.data.tables.checking import HOW_TO_APPEND
from continual.data.types import Dataset, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import warning


def with_listed_names(entry: Entry, schema: Schema, path: Path) -> Entry:
    """Return an entry in which a group that the schema does not list counts as unknown.

    Raises:
        UserError: if the entry has a label that the schema does not list.
    """
    unlisted = {*entry.dataset.classes}.difference(schema.labels)
    unlisted |= {*entry.logged_names}.difference(schema.labels, schema.logged_names)
    if unlisted:
        raise UserError(
            f"{path} has the labels {listed(sorted(unlisted), 5)}, and the schema has "
            f"{listed(schema.labels)}. {HOW_TO_APPEND}"
        )
    if entry.dataset.train.group is None or not schema.groups:
        return entry
    return replace(entry, dataset=_with_listed_groups(entry.dataset, schema))


def with_every_label(entry: Entry, schema: Schema) -> Entry:
    """Return an entry whose classes are the schema's labels, whichever of them its rows have."""
    dataset, labels = entry.dataset, tuple(dict.fromkeys(schema.labels))
    places = np.array([labels.index(name) for name in dataset.classes])
    train, validation, test = (
        replace(split, y=places[split.y])
        for split in (dataset.train, dataset.validation, dataset.test)
    )
    dataset = replace(dataset, classes=labels, train=train, validation=validation, test=test)
    return replace(entry, dataset=dataset, logged_names=labels, keeps_empty_classes=True)


def _with_listed_groups(dataset: Dataset, schema: Schema) -> Dataset:
    by_spelling = {spelling_key(name): name for name in schema.listed_groups}
    by_spelling |= {name: name for name in schema.listed_groups}
    unlisted: set[str] = set()

    def renamed(split: Split) -> Split:
        assert split.group is not None
        names, name_of_row = np.unique(split.group, return_inverse=True)
        known = [by_spelling.get(name) or by_spelling.get(spelling_key(name), "") for name in names]
        unlisted.update(name for name, new in zip(names, known, strict=True) if name and not new)
        return replace(split, group=np.array(known, dtype=str)[name_of_row])

    train, validation, test = map(renamed, (dataset.train, dataset.validation, dataset.test))
    notes = dataset.notes
    if unlisted:
        text = f"Groups that the schema does not list count as unknown: {listed(sorted(unlisted))}."
        notes = (*notes, warning(text))
    return replace(dataset, train=train, validation=validation, test=test, notes=notes)
