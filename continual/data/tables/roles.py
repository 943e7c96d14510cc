"""This module checks the columns that have a role: the label, text, client, task and group."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from continual.data.names import (
    check_names,
    listed,
    name_key,
    name_problem,
    spelling_key,
)
from continual.data.tables.cells import Cell, Cells, Column, as_name
from continual.data.tables.numbers import is_missing, is_unknown
from continual.data.tables.rules import current_rules
from faircfl.core.errors import UserError
from faircfl.core.limits import MAX_GROUPS
from faircfl.core.notes import Note, warning

# Every row must name these. One that lacks a label or text is skipped, and a group is optional.
_REQUIRED_ROLES = ("client", "task")
GROUP_JOINER = " & "
_MOST_GRADES, _MOST_WHOLE_GRADES = 12, 20  # a label with more numbers may be a measurement
_FEWEST_ROWS_OF_A_CLASS = 5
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
        marks = _marks_of_no_label(column) if role == "label" else set()
        is_empty_value = [not as_name(cell) or cell in marks for cell in column.values]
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


def check_role_names(roles: Sequence[tuple[str, Column]], exact_names: bool) -> list[Note]:
    """Refuse names that cannot be used, and return warnings of those that may not be meant.

    Args:
        roles: the column of the label, and those of the client, task and groups if there are any.
        exact_names: whether names that look alike are accepted as different.
    """
    notes: list[Note] = []
    for role, column in roles:
        counts: Counter[str] = Counter()
        for cell, rows in column.value_counts().items():
            if problem := name_problem(as_name(cell)):
                raise column.error(cell, problem)
            counts[as_name(cell)] += rows
        if not exact_names:
            # The classes "A" and "a" may differ, as letters do, but not the groups "F" and "f".
            refuse_look_alikes(column, min_length=1 if role == "group" else 2)
        notes += unknown_name_warnings(counts, role)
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


def read_groups(columns: Sequence[Column], label: Column) -> tuple[np.ndarray | None, list[Note]]:
    """Return each row's group and a note that lists them, or None if no column gives groups.

    The columns keep any other use that they have, so measuring the gap never changes the model.
    """
    if not columns:
        return None, []
    if any(column is label for column in columns):
        raise UserError(f"data.label and data.group both name {label.name!r}. Keep one.")
    for cell in label.values:
        if "@" in as_name(cell):
            raise label.error(cell, "holds an @, which the gap reads as label@task. Rename it.")
    groups, headings = crossed_groups(columns), GROUP_JOINER.join(each.name for each in columns)
    names = sorted(set(groups) - {""})
    if len(names) > MAX_GROUPS:
        raise UserError(
            f"{label.file}: column {headings!r} (data.group) has {len(names):,} values, and "
            f"the limit is {MAX_GROUPS}. Put them into bands, such as ages by decade."
        )
    check_names(names, "group", label.file)
    return np.array(groups), [Note(f"Groups: {headings}: {listed(names)}.")]


def crossed_groups(columns: Sequence[Column]) -> list[str]:
    """Return each row's group, such as "F & old". A row with an empty cell is in none."""
    rows = zip(*(column.strings(as_name) for column in columns), strict=True)
    return [GROUP_JOINER.join(names) if all(names) else "" for names in rows]


def refuse_measurement(label: Column, classes: Sequence[str], advice: str) -> None:
    """Refuse a label whose values are a measurement. `advice` says how to take them as classes."""
    if len(classes) <= _MOST_GRADES or not all(map(_PLAIN_NUMBER.fullmatch, classes)):
        return
    if all(name.isdecimal() for name in classes):
        # Numbered classes count from 0 or 1, or else are codes with wide gaps and many rows.
        numbers = sorted(map(int, classes))
        is_dense = 2 * len(numbers) > numbers[-1] - numbers[0]
        is_thin = np.median(np.bincount(label.codes)) < _FEWEST_ROWS_OF_A_CLASS
        is_numbering = is_dense and numbers[0] <= 1
        if is_numbering or len(classes) <= _MOST_WHOLE_GRADES or not (is_dense or is_thin):
            return
    raise UserError(
        f"{label.file}: column {label.name!r} (data.label) has {len(classes):,} different numbers "
        f"({listed(classes, 4)}). That looks like a measurement, and faircfl predicts classes. Put "
        f"it into bands, such as low and high. If each number is a class, add {advice}"
    )


def _marks_of_no_label(label: Column) -> set[Cell]:
    """Return those of a column's cells, such as NA, that stand for a missing label."""
    marks = set(filter(is_missing, label.values))
    if schema := current_rules().private_schema:  # the other rows' labels must have no say
        return {cell for cell in marks if as_name(cell) not in schema.labels}
    return marks if _marks_mean_no_label(label) else set()


def _marks_mean_no_label(label: Column) -> bool:
    """Return whether cells such as NA and None are missing labels, and not classes.

    They are missing among classes that are numbers.
    """
    others = [cell for cell in label.values if not is_missing(cell)]
    if others:
        return all(_PLAIN_NUMBER.fullmatch(as_name(cell)) for cell in others)
    # In a quiet month, every outcome may be "none".
    return all(cell == "" or is_unknown(cell) for cell in label.values)


def refuse_look_alikes(column: Column, min_length: int) -> None:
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
