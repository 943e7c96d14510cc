"""A table's cells as samples, by the options that `table` and `sites` share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from continual.data.names import MAX_NAME, folded, has_control_character, listed, loosely, numbered
from continual.data.samples import Samples, check_class_count
from continual.data.tables.cells import Cells, Column, as_name, as_text
from continual.data.tables.features import Block, feature_blocks, side_by_side
from continual.data.tables.kinds import FEATURE_KINDS, Kind, infer_kind
from continual.data.tables.numbers import is_missing
from continual.data.types import WARNING, Split
from continual.data.words import TextOptions
from faircfl.core.errors import UserError
from faircfl.core.limits import MAX_GROUPS

# The kind of each column that is not the label, text, client or task, by folded name.
Kinds = Mapping[str, Kind]


@dataclass(frozen=True, kw_only=True)
class TableOptions(TextOptions):
    label: str = "label"  # the column that holds the class
    text: str | None = None  # a column of text to learn from
    # columns to read as numbers and standardise, whatever they look like
    numeric: tuple[str, ...] = ()
    binary: tuple[str, ...] = ()  # columns to read as 0 or 1
    categorical: tuple[str, ...] = ()  # columns to read as categories
    ignore: tuple[str, ...] = ()  # columns to leave out
    # features for each categorical column
    category_width: Annotated[int, Field(ge=16, le=1024)] = 32
    exact_names: bool = False  # true accepts "Cat" and "cat." as two names; false stops at them
    # point or comma; None takes the mark that the file shows, or stops
    decimal: Literal["point", "comma"] | None = None
    # of a text file, such as cp1252; None reads UTF-8, UTF-16 and UTF-32
    encoding: str | None = None
    sheet: str | None = None  # of a workbook; None takes the one sheet that has the label column
    # a column, such as sex, between whose values the gap in accuracy is measured
    group: str | None = None


def read_samples(
    cells: Cells,
    options: TableOptions,
    *,
    client: str | None = None,
    task: str | None = None,
    like: Kinds | None = None,
) -> tuple[Samples, Kinds]:
    """The samples, and how each column was read. `like` reads them as an earlier table's were."""
    named = {"label": options.label, "text": options.text, "client": client, "task": task}
    roles = {role: name for role, name in named.items() if name is not None}
    forced = _forced_kinds(cells, options, roles)
    columns, skipped = _complete_rows(cells, roles, needs_text=options.encoder is None)
    groups, group_notes = _groups(cells, columns, options)
    special = {role: columns.pop(folded(name)) for role, name in roles.items()}
    if like is not None and set(like) != set(columns):
        raise UserError(
            f"The columns of {cells.file} differ from those of the site's first task. "
            f"New: {listed(sorted(columns.keys() - like)) or 'none'}. "
            f"Missing: {listed(sorted(like.keys() - columns.keys())) or 'none'}. Make them match."
        )
    classes, labels = numbered(special["label"].strings(as_name))
    check_class_count(classes)
    for role, column in special.items():
        if role != "text" and not options.exact_names:
            _refuse_look_alikes(column)
    kinds = like or {key: forced.get(key) or infer_kind(columns[key]) for key in sorted(columns)}
    texts = special["text"].strings(as_text) if "text" in special else None
    spec, x = _inputs(cells, columns, kinds, texts, options)
    clients = np.array(special["client"].strings(as_name)) if client is not None else None
    tasks, in_task = numbered(special["task"].strings(as_name)) if task is not None else ((), None)
    notes = [
        *cells.notes,
        *skipped,
        f"Label: {special['label'].name}, with {len(classes)} classes: {listed(classes)}.",
        *(f"{role.capitalize()}: {special[role].name}." for role in special if role != "label"),
        *([f"Tasks, in this order: {listed(tasks)}."] if tasks else []),
        *group_notes,
        *_column_notes(columns, kinds),
    ]
    rows = Split(x, labels, clients, in_task, groups)
    return Samples(spec, classes, rows, texts=texts, tasks=tasks, notes=tuple(notes)), kinds


def _forced_kinds(cells: Cells, options: TableOptions, roles: Mapping[str, str]) -> Kinds:
    lists = {
        "numeric": (Kind.NUMBER, options.numeric),
        "binary": (Kind.BINARY, options.binary),
        "categorical": (Kind.CATEGORY, options.categorical),
        "ignore": (Kind.IGNORED, options.ignore),
    }
    uses = [*roles.items(), *((option, n) for option, (_, names) in lists.items() for n in names)]
    used_by: dict[str, str] = {}
    for option, name in uses:
        cells.column(name, f"data.{option}")
        if (other := used_by.setdefault(folded(name), option)) != option:
            raise UserError(f"data.{other} and data.{option} both name {name!r}. Keep one.")
    return {folded(name): kind for kind, names in lists.values() for name in names}


def _complete_rows(
    cells: Cells, roles: Mapping[str, str], needs_text: bool
) -> tuple[dict[str, Column], list[str]]:
    columns, notes = dict(cells.columns), []
    for role, name in roles.items():
        column = columns[folded(name)]
        # "NA" and "None" can be classes, but not among classes that are numbers.
        of_numbers = role == "label" and all(
            is_missing(cell) or as_name(cell).isdecimal() for cell in column.values
        )
        blank = [not as_name(cell) or (of_numbers and is_missing(cell)) for cell in column.values]
        empty = np.array(blank)[column.codes]
        if not empty.any() or (role == "text" and not needs_text):
            continue
        if empty.all():
            raise UserError(f"{cells.file}: column {column.name!r} (data.{role}) is empty.")
        if role in ("client", "task"):
            raise column.error(column.values[blank.index(True)], f"names no {role}. Fill it in.")
        lines = listed(column.lines[empty], 5)
        notes.append(f"{WARNING}Skipped {empty.sum()} rows with no {role} (lines {lines}).")
        columns = {key: each.take(np.flatnonzero(~empty)) for key, each in columns.items()}
    return columns, notes


def _groups(
    cells: Cells, columns: Mapping[str, Column], options: TableOptions
) -> tuple[np.ndarray | None, list[str]]:
    """The column keeps any other use that it has, so measuring the gap never changes the model."""
    if options.group is None:
        return None, []
    cells.column(options.group, "data.group")
    column, label = columns[folded(options.group)], columns[folded(options.label)]
    if column is label:
        raise UserError(f"data.label and data.group both name {options.group!r}. Keep one.")
    for cell in label.values:
        if "@" in as_name(cell):
            raise label.error(cell, "holds an @, which the gap reads as label@task. Rename it.")
    names = sorted({as_name(cell) for cell in column.values} - {""})
    if len(names) > MAX_GROUPS:
        raise UserError(
            f"{cells.file}: column {column.name!r} (data.group) has {len(names):,} values, and the "
            f"limit is {MAX_GROUPS}. Put them into bands, such as ages by decade."
        )
    for cell in column.values:
        if len(as_name(cell)) > MAX_NAME or has_control_character(as_name(cell)):
            raise column.error(cell, f"must be at most {MAX_NAME} printable characters.")
    if not options.exact_names:
        _refuse_look_alikes(column, shortest=1)
    return np.array(column.strings(as_name)), [f"Groups: {column.name}: {listed(names)}."]


def _inputs(
    cells: Cells,
    columns: Mapping[str, Column],
    kinds: Kinds,
    texts: list[str] | None,
    options: TableOptions,
) -> Block:
    used = {key: column for key, column in columns.items() if kinds[key] in FEATURE_KINDS}
    if texts is None and options.encoder is not None:
        raise UserError("data.encoder needs text. Set data.text to the column that holds it.")
    if texts is None and not used:
        raise UserError(
            f"{cells.file} has no column to learn from. {' '.join(_column_notes(columns, kinds))} "
            "Name one in data.text, data.numeric or data.categorical."
        )
    if texts is not None and not used:
        return options.encode_texts(texts)
    if texts is not None and options.encoder is None:
        raise UserError(
            f"{cells.file} has text and other columns, which a model of words cannot take "
            "together. Set data.encoder to use both, or leave the others out with "
            f"data.ignore={[column.name for column in used.values()]}."
        )
    blocks = feature_blocks(used, kinds, options.decimal, options.category_width)
    return side_by_side(blocks if texts is None else [*blocks, options.encode_texts(texts)])


def _refuse_look_alikes(column: Column, shortest: int = 2) -> None:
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


def _column_notes(columns: Mapping[str, Column], kinds: Kinds) -> list[str]:
    def described(key: str) -> str:
        column = columns[key]
        is_empty = (lambda cell: cell == "") if kinds[key] is Kind.CATEGORY else is_missing
        empty = np.array([is_empty(cell) for cell in column.values])[column.codes].sum()
        name = column.name or "the unnamed column"
        return f"{name} ({empty} empty)" if empty and kinds[key] in FEATURE_KINDS else name

    by_kind = {kind: [described(key) for key in kinds if kinds[key] is kind] for kind in Kind}
    unasked = (Kind.DATE, Kind.FREE_TEXT)
    return [
        f"{WARNING * (kind in unasked)}{kind.value}: {listed(names, 100)}."
        for kind, names in by_kind.items()
        if names
    ]
