"""The columns that say what a row is, not what it holds: its label, client, task and group."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from continual.data.names import (
    check_task_names,
    folded,
    listed,
    loosely,
    name_problem,
    natural_key,
)
from continual.data.tables.cells import Cells, Column, as_name
from continual.data.tables.numbers import is_missing, is_unknown
from faircfl.core.errors import UserError
from faircfl.core.limits import MAX_GROUPS
from faircfl.core.notes import Note, warning

# Beside "5%" or "$10", "none" is a class.
_NUMBER = re.compile(r"[-+−]?\d*[.,]?\d+([eE][-+]?\d+)?")


def complete_rows(
    cells: Cells, roles: Mapping[str, str], needs_text: bool
) -> tuple[dict[str, Column], list[Note]]:
    """All columns without the rows that lack a label or text, and notes that say so."""
    columns, notes = dict(cells.columns), []
    for role, name in roles.items():
        column = columns[folded(name)]
        has_marks = role == "label" and _marks_are_empty(column)
        blank = [not as_name(cell) or (has_marks and is_missing(cell)) for cell in column.values]
        empty = np.array(blank)[column.codes]
        if not empty.any() or (role == "text" and not needs_text):
            continue
        if empty.all():
            raise UserError(f"{cells.file}: column {column.name!r} (data.{role}) is empty.")
        if role in ("client", "task"):
            raise column.error(column.values[blank.index(True)], f"names no {role}. Fill it in.")
        lines = listed(column.lines[empty], 5)
        notes.append(warning(f"Skipped {empty.sum()} rows with no {role} (lines {lines})."))
        columns = {key: each.take(np.flatnonzero(~empty)) for key, each in columns.items()}
    return columns, notes


def _marks_are_empty(label: Column) -> bool:
    """Marks such as NA and None can be classes, but not among classes that are numbers."""
    if others := [cell for cell in label.values if not is_missing(cell)]:
        return all(_NUMBER.fullmatch(as_name(cell)) for cell in others)
    # In a quiet month, every outcome may be "none".
    return all(cell == "" or is_unknown(cell) for cell in label.values)


def check_roles(roles: Mapping[str, Column], exact_names: bool) -> list[Note]:
    """Refuse names that cannot be used, and return warnings of those that may not be meant."""
    notes: list[Note] = []
    for role, column in roles.items():
        counts: Counter[str] = Counter()
        for cell, count in zip(column.values, np.bincount(column.codes).tolist(), strict=True):
            if problem := name_problem(as_name(cell)):
                raise column.error(cell, problem)
            counts[as_name(cell)] += count
        if not exact_names:
            _refuse_look_alikes(column, shortest=1 if role == "group" else 2)
        notes += unknown_names(counts, role)
    if "task" in roles:
        classes, tasks = ({*map(as_name, roles[role].values)} for role in ("label", "task"))
        check_task_names([*classes], sorted(tasks, key=natural_key)[1:], roles["task"].file)
    return notes


def unknown_names(counts: Mapping[str, int], role: str) -> tuple[Note, ...]:
    """NA may be North America or Namibia, so it stays a name."""
    marks = [
        f"{name} ({count:,} rows)"
        for name, count in counts.items()
        if is_unknown(name) or (role in ("client", "task") and is_missing(name))
    ]
    if not marks:
        return ()
    fix = "fill them in or remove those rows" if role in ("client", "task") else "empty those cells"
    return (warning(f"Read as a {role}'s name: {listed(marks)}. If that means unknown, {fix}."),)


def read_groups(roles: Mapping[str, Column]) -> tuple[np.ndarray | None, list[Note]]:
    """The column keeps any other use that it has, so measuring the gap never changes the model."""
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


def _refuse_look_alikes(column: Column, shortest: int) -> None:
    """A stray spelling would become a class, client or task of its own. "A" and "a" may differ."""
    spellings: dict[str, str] = {}
    for cell in column.values:
        name = as_name(cell)
        if len(name) >= shortest and (other := spellings.setdefault(loosely(name), name)) != name:
            raise column.error(
                cell,
                f"looks like {other!r}. Spell them the same, or set data.exact_names=true to "
                "keep them apart.",
            )
