"""This module reads a file that has one text on each line, perhaps as `text;label`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from continual.data.names import listed, name_key
from continual.data.tables.cells import Cells, as_name, from_columns
from continual.data.tables.formats import is_heading, text_and_label
from faircfl.core.notes import Note


def cells_of_lines(
    file: Path,
    lines: Sequence[str],
    *,
    text_column: str,
    label_column: str,
    known_labels: Sequence[str],
    labelled: bool,
) -> Cells:
    """Return lines of text as a table, with their labels apart so that they are not read as words.

    Args:
        file: the file, for messages.
        lines: all its lines, stripped.
        text_column: the name to give the column of texts.
        label_column: the name to give the column of labels, if there is one.
        known_labels: the labels that the model was trained on.
        labelled: whether the lines are known to end in labels. If not, they are taken to do so
            only when most of them end in a known label.
    """
    known = {name_key(label) for label in known_labels}
    texts: dict[int, str] = {}  # by line number
    pairs: dict[int, tuple[str, str]] = {}  # the text and label of the lines that seem to have one
    skipped = []
    for number, line in enumerate(lines, 1):
        pair = text_and_label(line)
        if not line or is_heading(pair):
            skipped.append(number)
            continue
        texts[number] = line
        if pair and (labelled or name_key(as_name(pair[1])) in known):
            pairs[number] = pair

    names, columns, notes = [text_column], [list(texts.values())], []
    # In a few lines only, a label's name after a semicolon is part of the text.
    if pairs and (labelled or 2 * len(pairs) > len(texts)):
        rows = [pairs.get(number, (line, "")) for number, line in texts.items()]
        names = [text_column, label_column]
        columns = [[text for text, _ in rows], [label for _, label in rows]]
        notes.append(Note(f"{len(pairs):,} lines end in a label, which is not read as words."))
    if skipped:
        notes.append(Note(f"Skipped blank lines and headers: {listed(skipped, 5)}."))
    return replace(from_columns(file, names, columns, list(texts)), notes=tuple(notes))
