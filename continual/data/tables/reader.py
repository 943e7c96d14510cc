"""This module turns a table's cells into samples, with notes on how each column was read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from continual.data.fingerprints import row_checksums
from continual.data.names import index_names, listed, name_key, printable
from continual.data.samples import Samples, check_class_count
from continual.data.tables.cells import Cells, Column, WrongKind, as_name, as_text
from continual.data.tables.features import Block, column_blocks, gather_features, joined_spec
from continual.data.tables.fixed_kinds import kind_of, kinds_are_fixed
from continual.data.tables.kinds import FEATURE_KINDS, Kind
from continual.data.tables.numbers import is_missing
from continual.data.tables.options import KIND_OPTIONS, TableOptions, settings_to_read_as
from continual.data.tables.roles import check_role_names, drop_incomplete_rows, read_groups
from continual.data.types import Dataset, Spec, Split
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning

# The kind of each column that is not the label, text, client or task, by key.
Kinds = Mapping[str, Kind]
# This takes the numbers of some rows, and returns their inputs.
MakeInputs = Callable[[np.ndarray], np.ndarray]

# The user may have expected the model to learn from these columns.
_KINDS_TO_WARN_OF = (Kind.DATE, Kind.FREE_TEXT, Kind.NEW, Kind.UNUSED)


@dataclass(frozen=True)
class TableSamples:
    """These samples make their inputs only as they are split.

    The inputs can be 30 times the size of the cells, and this way they are in memory only once.

    Attributes:
        samples: the samples, with each row's number in place of its inputs.
        make_inputs: turns row numbers into inputs.
        kinds: how each column was read.
    """

    samples: Samples
    make_inputs: MakeInputs
    kinds: Kinds

    def split(self, seed: int) -> Dataset:
        """Return the data set, split as by `Samples.split`."""
        dataset = self.samples.split(seed)
        train, validation, test = (
            replace(split, x=self.make_inputs(split.x))
            for split in (dataset.train, dataset.validation, dataset.test)
        )
        return replace(dataset, train=train, validation=validation, test=test)


def read_table(
    cells: Cells,
    options: TableOptions,
    *,
    client: str | None = None,
    task: str | None = None,
    first_kinds: Kinds | None = None,
    is_site_entry: bool = False,
) -> TableSamples:
    """Return a table's samples.

    Args:
        cells: the table.
        options: how to read it.
        client: the column that says which client holds each row, if there is one.
        task: the column that says which task each row belongs to, if there is one.
        first_kinds: for a site's later entry, how its first one was read. This is read alike.
        is_site_entry: whether the table is one of many, and so may lack columns of `data.ignore`.
    """
    named = {"label": options.label, "text": options.text, "client": client, "task": task}
    role_names = {role: name for role, name in named.items() if name is not None}
    _check_named_columns(cells, options, role_names, is_site_entry)
    columns, skip_notes = drop_incomplete_rows(cells, role_names, options.encoder is None)
    roles = {role: columns[name_key(name)] for role, name in role_names.items()}
    role_keys = {name_key(name) for name in role_names.values()}
    others = {key: column for key, column in columns.items() if key not in role_keys}

    name_columns = {role: column for role, column in roles.items() if role != "text"}
    if options.group is not None:
        cells.column(options.group, "data.group")  # raises if there is none
        name_columns["group"] = columns[name_key(options.group)]
    classes, labels = index_names(roles["label"].strings(as_name))
    check_class_count(classes)
    groups, group_notes = read_groups(name_columns)
    name_warnings = check_role_names(name_columns, options.exact_names)

    kinds = _decide_kinds(cells.file, others, options, first_kinds)
    texts = roles["text"].strings(as_text) if "text" in roles else None
    spec, make_inputs = _plan_inputs(cells.file, others, kinds, texts, options)

    clients = np.array(roles["client"].strings(as_name)) if "client" in roles else None
    tasks, task_of_row = (
        index_names(roles["task"].strings(as_name)) if "task" in roles else ((), None)
    )
    checksums = row_checksums(map(str.encode, texts)) if texts and options.encoder else None
    rows = Split(np.arange(len(labels)), labels, clients, task_of_row, groups, checksums)
    notes = (
        *cells.notes,
        *skip_notes,
        *_role_notes(roles, classes, tasks),
        *group_notes,
        *name_warnings,
        *_kind_notes(others, kinds),
    )
    safe_notes = tuple(replace(note, text=printable(note.text)) for note in notes)
    samples = Samples(spec, classes, rows, texts=texts, tasks=tasks, notes=safe_notes)
    return TableSamples(samples, make_inputs, kinds)


def _check_named_columns(
    cells: Cells, options: TableOptions, role_names: Mapping[str, str], is_site_entry: bool
) -> None:
    """Refuse an option that names a column which is missing, or which another option names."""
    uses = list(role_names.items())
    for option in KIND_OPTIONS:
        uses += [(option, name) for name in getattr(options, option)]
    first_use: dict[str, str] = {}
    for option, name in uses:
        may_be_missing = is_site_entry and option == "ignore"
        if not may_be_missing:
            cells.column(name, f"data.{option}")  # raises if there is none
        earlier = first_use.setdefault(name_key(name), option)
        if earlier != option:
            raise UserError(f"data.{earlier} and data.{option} both name {name!r}. Keep one.")


def _decide_kinds(
    file: Path, columns: Mapping[str, Column], options: TableOptions, first_kinds: Kinds | None
) -> Kinds:
    """Return each column's kind, in the order of their keys.

    After a site's first task, the model can neither gain a feature nor do without one. Columns
    that are no features may come and go.
    """
    forced = {
        name_key(name): kind
        for option, kind in KIND_OPTIONS.items()
        for name in getattr(options, option)
    }
    if first_kinds is None:
        return {key: forced.get(key) or kind_of(key, columns[key]) for key in sorted(columns)}
    features = [key for key, kind in first_kinds.items() if kind in FEATURE_KINDS]
    if missing := [key for key in features if key not in columns]:
        raise UserError(
            f"The columns of {file} differ from those of the site's first task. "
            f"New: {listed(sorted(columns.keys() - first_kinds)) or 'none'}. "
            f"Missing: {listed(missing)}. Make them match, or start a run without the missing "
            f"ones, with {settings_to_read_as('ignore', missing, options)}"
        )
    return {key: first_kinds.get(key) or forced.get(key) or Kind.NEW for key in sorted(columns)}


def _plan_inputs(
    file: Path,
    columns: Mapping[str, Column],
    kinds: Kinds,
    texts: list[str] | None,
    options: TableOptions,
) -> tuple[Spec, MakeInputs]:
    """Return the spec of the inputs and their maker: from features, from text, or from both."""
    features = {key: column for key, column in columns.items() if kinds[key] in FEATURE_KINDS}
    if texts is None:
        if options.encoder is not None:
            raise UserError("data.encoder needs text. Set data.text to the column that holds it.")
        if not features:
            how_read = " ".join(map(str, _kind_notes(columns, kinds)))
            raise UserError(
                f"{file} has no column to learn from. {how_read} "
                "Name one in data.text, data.numeric or data.categorical."
            )
        blocks = _feature_blocks(features, kinds, options)
    elif not features:
        spec, encoded = options.encode_texts(texts)
        return spec, encoded.__getitem__
    elif options.encoder is None:
        names = [column.name for column in features.values()]
        raise UserError(
            f"{file} has text and other columns, which a model of words cannot take "
            "together. Set data.encoder to use both, or leave the others out with "
            + settings_to_read_as("ignore", names, options)
        )
    else:
        blocks = _feature_blocks(features, kinds, options)
        spec, embeddings = options.encode_texts(texts)
        blocks.append(Block(spec, embeddings, codes=np.arange(len(texts))))
    return joined_spec(block.spec for block in blocks), partial(gather_features, blocks)


def _feature_blocks(
    features: Mapping[str, Column], kinds: Kinds, options: TableOptions
) -> list[Block]:
    """Return the columns' blocks. If a cell is of the wrong kind, say how else to read it."""
    blocks: list[Block] = []
    try:
        for block in column_blocks(features, kinds, options.decimal, options.category_width):
            blocks.append(block)
    except WrongKind as error:
        failed = sorted(features)[len(blocks)]  # blocks come in the order of their keys
        names = [features[failed].name]
        wider_kind = "numeric" if kinds[failed] is Kind.BINARY else "categorical"
        how = "start a new run with" if kinds_are_fixed() else "add"
        raise UserError(
            f"{error} To read the column as {wider_kind}, {how} "
            f"{settings_to_read_as(wider_kind, names, options)} or "
            f"to leave it out, {settings_to_read_as('ignore', names, options)}"
        ) from None
    return blocks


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


def _kind_notes(columns: Mapping[str, Column], kinds: Kinds) -> list[Note]:
    """Return a note for each kind that occurs, which lists its columns."""
    notes = []
    for kind in Kind:
        names = [_describe(columns[key], kind) for key in kinds if kinds[key] is kind]
        if names:
            text = f"{kind.value}: {listed(names, 100)}."
            notes.append(warning(text) if kind in _KINDS_TO_WARN_OF else Note(text))
    return notes


def _describe(column: Column, kind: Kind) -> str:
    """Return a column's name and, for a feature, how many of its cells are empty."""
    name = column.name or "the unnamed column"
    if kind not in FEATURE_KINDS:
        return name
    counts = column.value_counts()
    if kind is Kind.CATEGORY:
        empty = counts.get("", 0)
    else:
        empty = sum(rows for cell, rows in counts.items() if is_missing(cell))
    return f"{name} ({empty} empty)" if empty else name
