"""A table's cells as samples, by the options that `table` and `sites` share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from continual.data.advice import setting
from continual.data.encoders.words import TextOptions
from continual.data.fingerprints import row_checksums
from continual.data.names import folded, listed, numbered, printable
from continual.data.samples import Samples, check_class_count
from continual.data.tables.cells import Cells, Column, WrongKind, as_name, as_text
from continual.data.tables.features import Coded, coded_blocks, gather, joined_spec
from continual.data.tables.fixed_kinds import are_fixed, kind_of
from continual.data.tables.kinds import FEATURE_KINDS, Kind
from continual.data.tables.numbers import is_missing
from continual.data.tables.roles import check_roles, complete_rows, read_groups
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note

# The kind of each column that is not the label, text, client or task, by folded name.
Kinds = Mapping[str, Kind]
# Makes the inputs of the rows with these numbers.
Inputs = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class TableOptions(TextOptions):
    label: str = "label"  # the column that holds the class
    # the names of all columns, for a file that has no header
    columns: tuple[str, ...] | None = None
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


@dataclass(frozen=True)
class ReadTable:
    """Inputs can be 30 times the size of the cells, so each split's are made once, in place."""

    numbered: Samples  # with each row's number in place of its inputs
    inputs: Inputs
    kinds: Kinds

    def split(self, seed: int) -> Dataset:
        data = self.numbered.split(seed)
        train, validation, test = (
            replace(rows, x=self.inputs(rows.x))
            for rows in (data.train, data.validation, data.test)
        )
        return replace(data, train=train, validation=validation, test=test)


def read_samples(
    cells: Cells,
    options: TableOptions,
    *,
    client: str | None = None,
    task: str | None = None,
    like: Kinds | None = None,
) -> tuple[Samples, Kinds]:
    """The samples in one piece, and how each column was read."""
    table = read_table(cells, options, client=client, task=task, like=like)
    rows = table.numbered.rows
    return replace(table.numbered, rows=replace(rows, x=table.inputs(rows.x))), table.kinds


def read_table(
    cells: Cells,
    options: TableOptions,
    *,
    client: str | None = None,
    task: str | None = None,
    like: Kinds | None = None,
    is_part: bool = False,
) -> ReadTable:
    """`like` reads the columns as an earlier table's were.

    A table that `is_part` of the data need not have the columns that are to be ignored.
    """
    named = {"label": options.label, "text": options.text, "client": client, "task": task}
    roles = {role: name for role, name in named.items() if name is not None}
    forced = _forced_kinds(cells, options, roles, is_part)
    columns, skipped = complete_rows(cells, roles, needs_text=options.encoder is None)
    special = {role: columns[folded(name)] for role, name in roles.items()}
    naming = {role: column for role, column in special.items() if role != "text"}
    if options.group is not None:
        cells.column(options.group, "data.group")
        naming["group"] = columns[folded(options.group)]
    for name in roles.values():
        del columns[folded(name)]
    classes, labels = numbered(special["label"].strings(as_name))
    check_class_count(classes)
    groups, group_notes = read_groups(naming)
    doubts = check_roles(naming, options.exact_names)
    kinds: Kinds
    if like is None:
        kinds = {key: forced.get(key) or kind_of(key, columns[key]) for key in sorted(columns)}
    else:
        kinds = _kinds_like(cells, columns, like, forced, options)
    texts = special["text"].strings(as_text) if "text" in special else None
    spec, inputs = _inputs(cells, columns, kinds, texts, options)
    clients = np.array(special["client"].strings(as_name)) if client is not None else None
    tasks, in_task = numbered(special["task"].strings(as_name)) if task is not None else ((), None)
    counted = "1 class" if len(classes) == 1 else f"{len(classes)} classes"
    notes = [
        *cells.notes,
        *skipped,
        Note(f"Label: {special['label'].name}, with {counted}: {listed(classes)}."),
        *(
            Note(f"{role.capitalize()}: {special[role].name}.")
            for role in special
            if role != "label"
        ),
        *([Note(f"Tasks, in this order: {listed(tasks)}.")] if tasks else []),
        *group_notes,
        *doubts,
        *_column_notes(columns, kinds),
    ]
    source = row_checksums(map(str.encode, texts)) if texts and options.encoder else None
    rows = Split(np.arange(len(labels)), labels, clients, in_task, groups, source)
    notes = [Note(printable(note.text), note.kind) for note in notes]
    samples = Samples(spec, classes, rows, texts=texts, tasks=tasks, notes=tuple(notes))
    return ReadTable(samples, inputs, kinds)


def _forced_kinds(
    cells: Cells, options: TableOptions, roles: Mapping[str, str], is_part: bool
) -> Kinds:
    lists = {
        "numeric": (Kind.NUMBER, options.numeric),
        "binary": (Kind.BINARY, options.binary),
        "categorical": (Kind.CATEGORY, options.categorical),
        "ignore": (Kind.IGNORED, options.ignore),
    }
    uses = [*roles.items(), *((option, n) for option, (_, names) in lists.items() for n in names)]
    used_by: dict[str, str] = {}
    for option, name in uses:
        if not (is_part and option == "ignore"):
            cells.column(name, f"data.{option}")
        if (other := used_by.setdefault(folded(name), option)) != option:
            raise UserError(f"data.{other} and data.{option} both name {name!r}. Keep one.")
    return {folded(name): kind for kind, names in lists.values() for name in names}


def _kinds_like(
    cells: Cells, columns: Mapping[str, Column], like: Kinds, forced: Kinds, options: TableOptions
) -> Kinds:
    """A model cannot gain an input or do without one. Other columns may come and go."""
    if missing := [key for key in like if like[key] in FEATURE_KINDS and key not in columns]:
        raise UserError(
            f"The columns of {cells.file} differ from those of the site's first task. "
            f"New: {listed(sorted(columns.keys() - like)) or 'none'}. "
            f"Missing: {listed(missing)}. Make them match, or start a run without the missing "
            f"ones, with {read_as('ignore', missing, options)}"
        )
    return {key: like.get(key) or forced.get(key) or Kind.NEW for key in sorted(columns)}


def _inputs(
    cells: Cells,
    columns: Mapping[str, Column],
    kinds: Kinds,
    texts: list[str] | None,
    options: TableOptions,
) -> tuple[Spec, Inputs]:
    used = {key: column for key, column in columns.items() if kinds[key] in FEATURE_KINDS}
    if texts is None and options.encoder is not None:
        raise UserError("data.encoder needs text. Set data.text to the column that holds it.")
    if texts is None and not used:
        how_read = " ".join(map(str, _column_notes(columns, kinds)))
        raise UserError(
            f"{cells.file} has no column to learn from. {how_read} "
            "Name one in data.text, data.numeric or data.categorical."
        )
    if texts is not None and not used:
        spec, encoded = options.encode_texts(texts)
        return spec, encoded.__getitem__
    if texts is not None and options.encoder is None:
        others = [column.name for column in used.values()]
        raise UserError(
            f"{cells.file} has text and other columns, which a model of words cannot take "
            "together. Set data.encoder to use both, or leave the others out with "
            + read_as("ignore", others, options)
        )
    blocks = _blocks(used, kinds, options)
    if texts is not None:
        blocks.append(Coded(*options.encode_texts(texts), np.arange(len(texts))))
    return joined_spec(block.spec for block in blocks), partial(gather, blocks)


def _blocks(used: Mapping[str, Column], kinds: Kinds, options: TableOptions) -> list[Coded]:
    blocks: list[Coded] = []
    try:
        for block in coded_blocks(used, kinds, options.decimal, options.category_width):
            blocks.append(block)
    except WrongKind as error:
        key = sorted(used)[len(blocks)]
        other, names = "numeric" if kinds[key] is Kind.BINARY else "categorical", [used[key].name]
        how = "start a new run with" if are_fixed() else "add"
        raise UserError(
            f"{error} To read the column as {other}, {how} {read_as(other, names, options)} or "
            f"to leave it out, {read_as('ignore', names, options)}"
        ) from None
    return blocks


def read_as(option: str, names: Sequence[str], options: TableOptions) -> str:
    """The settings that move these columns to one of the lists, and keep the rest as it is."""
    moved, settings = {folded(name) for name in names}, []
    for each in ("numeric", "binary", "categorical", "ignore"):
        before = list(getattr(options, each))
        after = [name for name in before if folded(name) not in moved]
        if each == option or after != before:
            settings.append(setting(f"data.{each}", [*after, *names] if each == option else after))
    return " ".join(settings)


def _column_notes(columns: Mapping[str, Column], kinds: Kinds) -> list[Note]:
    def described(key: str) -> str:
        column = columns[key]
        is_empty = (lambda cell: cell == "") if kinds[key] is Kind.CATEGORY else is_missing
        empty = np.array([is_empty(cell) for cell in column.values])[column.codes].sum()
        name = column.name or "the unnamed column"
        return f"{name} ({empty} empty)" if empty and kinds[key] in FEATURE_KINDS else name

    by_kind = {kind: [described(key) for key in kinds if kinds[key] is kind] for kind in Kind}
    unasked = (Kind.DATE, Kind.FREE_TEXT, Kind.NEW, Kind.UNUSED)
    return [
        Note(f"{kind.value}: {listed(names, 100)}.", "warning" if kind in unasked else "remark")
        for kind, names in by_kind.items()
        if names
    ]
