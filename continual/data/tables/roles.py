"""This module checks the columns that have a role: the label, text, client, task and group."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from continual.data.names import (
    check_task_names,
    listed,
    name_key,
    name_problem,
    natural_key,
    spelling_key,
)
from continual.data.tables.cells import Cells, Column, as_name
from continual.data.tables.numbers import is_missing, is_unknown
from faircfl.core.errors import UserError
from faircfl.core.limits import MAX_GROUPS
from faircfl.core.notes import Note, warning

# Every row must name these. One that lacks a label or text is skipped, and a group is optional.
_REQUIRED_ROLES = ("client", "task")
# This is narrower than `is_number`: beside "5%" or "$10", "none" is a class.
_PLAIN_NUMBER = re.compile(r"[-+−]?\d*[.,]?\d+([eE][-+]?\d+)?")


def drop_incomplete_rows(
    cells: Cells, role_names: Mapping[str, str], needs_text: bool
) -> tuple[dict[str, Column], list[Note]]:
    """Return all the columns without the rows that lack a label or text, and warnings of those.

    Args:
        cells: the table.
        role_names: the name of the column for each role that has one, apart from the group.
        needs_text: whether a row with empty text is of no use.

    Raises:
        UserError: if a row names no client or task, or a role's whole column is empty.
    """
    columns = dict(cells.columns)
    notes = []
    for role, name in role_names.items():
        if role == "text" and not needs_text:
            continue
        column = columns[name_key(name)]
        marks_are_empty = role == "label" and _marks_mean_no_label(column)
        is_empty_value = [
            not as_name(cell) or (marks_are_empty and is_missing(cell)) for cell in column.values
        ]
        is_empty_row = np.array(is_empty_value)[column.codes]
        if not is_empty_row.any():
            continue
        if is_empty_row.all():
            raise UserError(f"{cells.file}: column {column.name!r} (data.{role}) is empty.")
        if role in _REQUIRED_ROLES:
            empty_cell = column.values[is_empty_value.index(True)]
            raise column.error(empty_cell, f"names no {role}. Fill it in.")
        lines = listed(column.lines[is_empty_row], 5)
        notes.append(warning(f"Skipped {is_empty_row.sum()} rows with no {role} (lines {lines})."))
        kept_rows = np.flatnonzero(~is_empty_row)
        columns = {key: each.take(kept_rows) for key, each in columns.items()}
    return columns, notes


def check_role_names(roles: Mapping[str, Column], exact_names: bool) -> list[Note]:
    """Refuse names that cannot be used, and return warnings of those that may not be meant.

    Args:
        roles: the column of the label, and those of the client, task and group if there are any.
        exact_names: whether names that look alike are accepted as different.
    """
    notes: list[Note] = []
    for role, column in roles.items():
        counts: Counter[str] = Counter()
        for cell, rows in column.value_counts().items():
            if problem := name_problem(as_name(cell)):
                raise column.error(cell, problem)
            counts[as_name(cell)] += rows
        if not exact_names:
            # The classes "A" and "a" may differ, as letters do, but not the groups "F" and "f".
            _refuse_look_alikes(column, min_length=1 if role == "group" else 2)
        notes += unknown_name_warnings(counts, role)
    if "task" in roles:
        classes = list({as_name(cell) for cell in roles["label"].values})
        tasks = sorted({as_name(cell) for cell in roles["task"].values}, key=natural_key)
        check_task_names(classes, tasks[1:], roles["task"].file)
    return notes


def unknown_name_warnings(counts: Mapping[str, int], role: str) -> tuple[Note, ...]:
    """Return a warning if some names look like marks for an unknown value.

    They stay names all the same, as NA may be North America or Namibia.

    Args:
        counts: how many rows have each name.
        role: what they are the names of.
    """
    if role in _REQUIRED_ROLES:
        is_mark, fix = is_missing, "fill them in or remove those rows"
    else:
        is_mark, fix = is_unknown, "empty those cells"
    marks = [f"{name} ({rows:,} rows)" for name, rows in counts.items() if is_mark(name)]
    if not marks:
        return ()
    return (warning(f"Read as a {role}'s name: {listed(marks)}. If that means unknown, {fix}."),)


def read_groups(roles: Mapping[str, Column]) -> tuple[np.ndarray | None, list[Note]]:
    """Return each row's group and a note that lists them, or None if no column gives groups.

    The column keeps any other use that it has, so measuring the gap never changes the model.
    """
    if "group" not in roles:
        return None, []
    column, label = roles["group"], roles["label"]
    if column is label:
        raise UserError(f"data.label and data.group both name {column.name!r}. Keep one.")
    for cell in label.values:
        if "@" in as_name(cell):
            raise label.error(cell, "holds an @, which the gap reads as label@task. Rename it.")
    names = sorted({as_name(cell) for cell in column.values} - {""})
    if len(names) > MAX_GROUPS:
        raise UserError(
            f"{column.file}: column {column.name!r} (data.group) has {len(names):,} values, and "
            f"the limit is {MAX_GROUPS}. Put them into bands, such as ages by decade."
        )
    return np.array(column.strings(as_name)), [Note(f"Groups: {column.name}: {listed(names)}.")]


def _marks_mean_no_label(label: Column) -> bool:
    """Return whether cells such as NA and None are missing labels, and not classes.

    They are missing among classes that are numbers.
    """
    others = [cell for cell in label.values if not is_missing(cell)]
    if others:
        return all(_PLAIN_NUMBER.fullmatch(as_name(cell)) for cell in others)
    # In a quiet month, every outcome may be "none".
    return all(cell == "" or is_unknown(cell) for cell in label.values)


def _refuse_look_alikes(column: Column, min_length: int) -> None:
    """Refuse two spellings of a name, as a stray one would become a class or client of its own."""
    first_spelling: dict[str, str] = {}
    for cell in column.values:
        name = as_name(cell)
        if len(name) < min_length:
            continue
        earlier = first_spelling.setdefault(spelling_key(name), name)
        if earlier != name:
            raise column.error(
                cell,
                f"looks like {earlier!r}. Spell them the same, or set data.exact_names=true to "
                "keep them apart.",
            )
