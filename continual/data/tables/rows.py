"""This module takes the label, client, period, groups and text out of a table's cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from continual.data.names import check_task_names, index_names, listed, name_key, printable
from continual.data.periods import calendar_periods
from continual.data.samples import Samples, check_class_count
from continual.data.schema.statement import DateOrder, PeriodLength
from continual.data.tables.cells import Cells, Column, as_name, as_text
from continual.data.tables.options import KIND_OPTIONS, TableOptions, settings_to_read_as
from continual.data.tables.roles import (
    check_role_names,
    drop_incomplete_rows,
    read_groups,
    refuse_measurement,
)
from continual.data.tables.rules import current_rules
from continual.data.types import Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note


class Owners(NamedTuple):
    """These options of `data=table` say who holds each row, and when. A site's file has none."""

    client: str | None = None
    task: str | None = None
    period: PeriodLength | None = None


NO_OWNERS = Owners()


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """These are a table's usable rows, with all that is known of them except their inputs.

    Attributes:
        file: the file, for messages.
        roles: the columns of the `label`, and of any `text`, `client` and `task`.
        columns: all the other columns, by key.
        classes: the names of the classes, which `split.y` indexes.
        tasks: the names of the periods in their order, which `split.task` indexes.
        split: the rows, each with its number in place of its inputs.
        notes: what to tell the user of how they were read.
        is_site_entry: whether the table is one of many.
        given: each row's split, as `Samples.roles` has it, if the user has split them.
    """

    file: Path
    roles: dict[str, Column]
    columns: dict[str, Column]
    classes: tuple[str, ...]
    tasks: tuple[str, ...]
    split: Split
    notes: tuple[Note, ...]
    is_site_entry: bool
    given: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.split.y)

    @property
    def texts(self) -> list[str] | None:
        """These are the cells of the column of text, if there is one."""
        return self.roles["text"].strings(as_text) if "text" in self.roles else None

    def samples(
        self, spec: Spec, x: np.ndarray, source: np.ndarray | None, notes: Sequence[Note]
    ) -> Samples:
        """Return the rows as samples, given `Split.x`, `Split.source` and further notes."""
        safe = tuple(replace(note, text=printable(note.text)) for note in (*self.notes, *notes))
        rows = replace(self.split, x=x, source=source)
        return Samples(spec, self.classes, rows, texts=self.texts, tasks=self.tasks, notes=safe)


def labelled_rows(
    cells: Cells, options: TableOptions, owners: Owners = NO_OWNERS, is_site_entry: bool = False
) -> LabelledRows:
    """Return the rows that have a label.

    Args:
        cells: the table.
        options: how to read it.
        owners: which columns give the clients and the periods.
        is_site_entry: whether the table is one of many, and so may lack columns of `data.ignore`.
    """
    named = {"label": options.label, "text": options.text}
    named |= {"client": owners.client, "task": owners.task}
    role_names = {role: name for role, name in named.items() if name is not None}
    _check_named_columns(cells, options, role_names, is_site_entry)
    if owners.period and owners.task is None:
        raise UserError("data.period gathers the dates in the column data.task. Name that too.")
    columns, skip_notes = drop_incomplete_rows(cells, role_names, options.encoder is None)
    roles = {role: columns[name_key(name)] for role, name in role_names.items()}
    group_columns = [columns[name_key(name)] for name in options.groups]

    classes, labels = _indexed(roles["label"])
    check_class_count(classes)
    if _must_judge_label(options):
        advice = settings_to_read_as("categorical", [roles["label"].name], options)
        refuse_measurement(roles["label"], classes, advice)
    name_columns = [(role, column) for role, column in roles.items() if role != "text"]
    name_columns += [("group", column) for column in group_columns]
    name_warnings = check_role_names(name_columns, options.exact_names)
    groups, group_notes = read_groups(group_columns, roles["label"])

    clients, tasks, task_of_row = None, tuple[str, ...](), None
    if "client" in roles:
        names, client_of_row = _indexed(roles["client"])
        clients = np.array(names)[client_of_row]
    if "task" in roles:
        source = f"{cells.file}, column {roles['task'].name!r} (data.task)"
        tasks, task_of_row = in_order(
            *_indexed(roles["task"]), source, options.dates, owners.period
        )
        check_task_names(classes, tasks[1:], cells.file)

    role_keys = {name_key(name) for name in role_names.values()}
    others = {key: column for key, column in columns.items() if key not in role_keys}
    split = Split(np.arange(len(labels)), labels, clients, task_of_row, groups)
    notes = (*cells.notes, *skip_notes, *_role_notes(roles, classes, tasks), *group_notes)
    given = None if cells.given is None else cells.given[roles["label"].lines - 1]
    return LabelledRows(
        cells.file,
        roles,
        others,
        classes,
        tasks,
        split,
        (*notes, *name_warnings),
        is_site_entry,
        given,
    )


def _indexed(column: Column) -> tuple[tuple[str, ...], np.ndarray]:
    """Return a column's distinct names in natural order, and each row's index into them."""
    names, index_of_cell = index_names([as_name(cell) for cell in column.values])
    return names, index_of_cell[column.codes]


def in_order(
    names: tuple[str, ...],
    name_of_row: np.ndarray,
    source: str,
    order: DateOrder | None,
    length: PeriodLength | None,
) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the periods in their order, and each row's, as `calendar_periods` finds them.

    The `names` are in natural order, which a run of format 1 or 2 keeps.
    """
    if current_rules().hashed:
        return names, name_of_row
    periods, period_of_name = calendar_periods(names, source, order, length)
    return periods, np.array(period_of_name)[name_of_row]


def _must_judge_label(options: TableOptions) -> bool:
    """Return whether nothing has yet vouched for the label's values being classes."""
    rules = current_rules()
    is_settled = bool(rules.layout or rules.hashed or rules.private_schema or options.schema)
    return not is_settled and name_key(options.label) not in map(name_key, options.categorical)


def _check_named_columns(
    cells: Cells, options: TableOptions, role_names: Mapping[str, str], is_site_entry: bool
) -> None:
    """Refuse an option that names a column which is missing, or which another option names."""
    uses = list(role_names.items())
    if options.person is not None:
        uses.append(("person", options.person))
    for option in KIND_OPTIONS:
        uses += [(option, name) for name in getattr(options, option)]
    first_use: dict[str, str] = {}
    for option, name in uses:
        may_be_missing = is_site_entry and option == "ignore"
        if not may_be_missing:
            cells.column(name, f"data.{option}")  # raises if there is none
        earlier = first_use.setdefault(name_key(name), option)
        goes_together = (earlier, option) in (("label", "categorical"), ("person", "ignore"))
        if earlier != option and not goes_together:
            raise UserError(f"data.{earlier} and data.{option} both name {name!r}. Keep one.")
    for name in options.groups:
        cells.column(name, "data.group")


def _role_notes(
    roles: Mapping[str, Column], classes: Sequence[str], tasks: Sequence[str]
) -> list[Note]:
    """Return notes that name the column of each role, the classes and the tasks."""
    class_count = "1 class" if len(classes) == 1 else f"{len(classes)} classes"
    notes = [Note(f"Label: {roles['label'].name}, with {class_count}: {listed(classes)}.")]
    for role, column in roles.items():
        if role != "label":
            notes.append(Note(f"{role.capitalize()}: {column.name}."))
    if tasks:
        notes.append(Note(f"Tasks, in this order: {listed(tasks)}."))
    return notes
