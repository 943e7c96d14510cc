"""This module drafts the schema of images, arrays or lines of text, which lists only the labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from continual.data.files import entries
from continual.data.names import natural_key, tidy_name
from continual.data.readers.npz import read_npz
from continual.data.schema.statement import Schema
from continual.data.sites.tables import is_table, rows_of_entry
from continual.data.tables.options import TableOptions
from faircfl.core.errors import UserError


def draft_label_schema(
    paths: Sequence[Path], options: TableOptions, earlier: Schema | None
) -> Schema:
    """Return a schema with the labels of these files, and of all that these folders hold.

    Args:
        paths: `.npz` files, `.txt` files of `text;label` lines, or folders. A folder that holds
            any other kind of file is taken for a class of images.
        options: how to read the text.
        earlier: a schema to append to, if there is one.
    """
    found = {pair for path in paths for pair in _labels_at(path, options)}
    if not found:
        raise UserError("Name at least one table or .npz file, or a folder that holds some data.")
    schema = earlier or Schema()
    labels = _appended(schema.labels, {label for label, _ in found})
    logged = _appended(schema.logged_names, {name for _, name in found}.difference(labels))
    return Schema.model_validate(schema.model_dump() | {"labels": labels, "logged_names": logged})


def _appended(names: tuple[str, ...], found: set[str]) -> tuple[str, ...]:
    return (*names, *sorted(found.difference(names), key=natural_key))


def _labels_at(path: Path, options: TableOptions) -> Iterator[tuple[str, str]]:
    """Yield each label, with the name that the evaluation log gives it."""
    if path.is_dir():
        for entry in entries(path):
            yield from _labels_at(entry, options)
    elif path.suffix.lower() == ".npz":
        samples, logged_names = read_npz(path, None)
        yield from zip(samples.classes, logged_names or samples.classes, strict=True)
    elif is_table(path):
        yield from ((label, label) for label in rows_of_entry(path, options)[0].classes)
    else:
        yield tidy_name(path.parent.name), tidy_name(path.parent.name)
