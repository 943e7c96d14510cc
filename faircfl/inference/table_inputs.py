"""This module reads new tables and texts. Columns are found by name, and read as in training."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from continual.data.encoders.embedding import embed_texts
from continual.data.encoders.words import token_ids
from continual.data.names import listed, name_key
from continual.data.scaling import MAX_Z_SCORE
from continual.data.tables.categories import commonest_code, distinct_codes
from continual.data.tables.cells import Cells, Column, as_name, as_text
from continual.data.tables.features import column_blocks, gather_features, joined_spec
from continual.data.tables.formats import read_cells, text_lines, unpacked_name
from continual.data.tables.kinds import Kind
from continual.data.tables.numbers import is_missing, is_number, is_truth
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from faircfl.inference.finished import FinishedRun
from faircfl.inference.inputs import FileOptions, Inputs, require_same_encoder
from faircfl.inference.table_layout import TableLayout
from faircfl.inference.text_lines import cells_of_lines


class TableReader:
    """A table reader turns new tables into the inputs of one run's model."""

    def __init__(self, run: FinishedRun) -> None:
        self._run = run
        self._spec = run.agreement.spec
        self.layout = TableLayout.of(run)

    def read_file(self, file: Path, options: FileOptions, labelled: bool) -> Inputs:
        """Read a table, or lines of text. `labelled` says that such lines end in their labels."""
        first_column = self.layout.required[0]
        if self.layout.is_text_alone and unpacked_name(file).suffix.lower() == ".txt":
            lines = [line.strip() for line in text_lines(file, options.encoding, "data.encoding")]
            if not self._starts_with_header(lines):
                cells = cells_of_lines(
                    file,
                    lines,
                    text_column=first_column,
                    label_column=self._role_columns(options)["label"],
                    known_labels=self._run.labels,
                    labelled=labelled,
                )
                return self.read(cells, options)
        cells = read_cells(
            file,
            first_column,
            options.encoding,
            options.sheet,
            "the model was trained on it",
            columns=options.columns,
            ignore=self._run.config.data.get("ignore"),
        )
        return self.read(cells, options)

    def read(self, cells: Cells, options: FileOptions) -> Inputs:
        """Return a table's samples and roles, with notes on all that differs from training."""
        self._require_columns(cells)
        notes = list(cells.notes)
        if cells.skipped:
            notes.append(
                warning(
                    f"The output has no row for {len(cells.skipped):,} blank rows, comments "
                    f"or repeats of the header (lines {listed(cells.skipped, 5)})."
                )
            )
        x, sample_notes = self._samples(cells, options)
        notes += sample_notes

        if options.label is not None:
            cells.column(options.label, "data.label")  # refuses a table that lacks it
        role_columns = self._role_columns(options)
        roles = {
            role: cells.columns[name_key(name)].strings(as_name)
            for role, name in role_columns.items()
            if name_key(name) in cells.columns
        }
        used = {name_key(name) for name in (*self.layout.required, *role_columns.values())}
        unused = [each.name or "unnamed" for key, each in cells.columns.items() if key not in used]
        if unused:
            notes.append(Note(f"Columns that the model does not use: {listed(unused)}."))
        rows = pd.DataFrame({each.name: each.strings(as_text) for each in cells.columns.values()})
        return Inputs(x, rows, roles, tuple(notes))

    def _starts_with_header(self, lines: list[str]) -> bool:
        """Return whether the first line names the column of text that the run was given."""
        text_column = self._run.config.data.get("text")
        if not text_column or not lines:
            return False
        return name_key(text_column) in map(name_key, re.split("[,;\t|]", lines[0]))

    def _role_columns(self, options: FileOptions) -> dict[str, str]:
        """Return the name of the label's column, and of each other role that the run had."""
        data = self._run.config.data
        names = {role: data.get(role) for role in ("client", "task", "group")}
        names["label"] = options.label or data.get("label") or "label"
        return {role: name for role, name in names.items() if name is not None}

    def _require_columns(self, cells: Cells) -> None:
        if missing := [
            name for name in self.layout.required if name_key(name) not in cells.columns
        ]:
            raise UserError(
                f"{cells.file} lacks {len(missing)} of the columns that the model was trained on: "
                f"{listed(missing, 30)}. Add them; a column may be empty."
            )

    def _samples(self, cells: Cells, options: FileOptions) -> tuple[np.ndarray, list[Note]]:
        """Return the features of the numbers and categories, followed by those of the text."""
        parts, notes = [], list[Note]()
        if self.layout.width:
            x = self._column_features(cells, options)
            self._require_binary(cells, x)
            notes += self._blank_row_notes(cells, x)
            notes += self._number_notes(cells, x)
            notes += self._replace_new_categories(cells, x)
            parts.append(x)
        if self.layout.text is not None:
            texts = cells.columns[name_key(self.layout.text)].strings(as_text)
            parts.append(self._text_features(texts))
            if empty := texts.count(""):
                notes.append(warning(f"{empty:,} rows have no text."))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1), notes

    def _column_features(self, cells: Cells, options: FileOptions) -> np.ndarray:
        """Return the numbers and the categories' codes, in the order of the model's features."""
        numbers, categories = self.layout.numbers, self.layout.categories
        for key in numbers:
            _require_numbers(cells.columns[key])
        kinds = dict.fromkeys(numbers, Kind.NUMBER) | dict.fromkeys(categories, Kind.CATEGORY)
        columns = {key: cells.columns[key] for key in kinds}
        # All categories' codes are equally wide.
        code_width = next((place.stop - place.start for place in categories.values()), 0)
        blocks = list(column_blocks(columns, kinds, options.decimal, code_width))
        order = joined_spec(block.spec for block in blocks).columns
        x = gather_features(blocks, np.arange(len(blocks[0].codes)))
        trained_order = tuple(map(name_key, self._spec.columns[: self.layout.width]))
        if order != trained_order:  # a public data set keeps its file's order
            x = x[:, [order.index(name) for name in trained_order]]
        return x

    def _text_features(self, texts: list[str]) -> np.ndarray:
        if self._spec.kind == "tokens":
            return token_ids(texts, self._spec.vocabulary, self._spec.shape[0])
        data = self._run.config.data
        spec, embeddings = embed_texts(data["encoder"], texts, data["length"])
        require_same_encoder(spec, self._spec)
        return embeddings

    def _require_binary(self, cells: Cells, x: np.ndarray) -> None:
        """Refuse any other number in a column that held only 0 and 1, and so is not scaled."""
        for key, place in self.layout.numbers.items():
            if place in self._spec.scaled:
                continue
            values, column = x[:, place], cells.columns[key]
            wrong_rows = np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values))
            if wrong_rows.size:
                cell = column.values[column.codes[wrong_rows[0]]]
                raise column.error(cell, "is not 0 or 1, as all were in training.")

    def _blank_row_notes(self, cells: Cells, x: np.ndarray) -> Iterator[Note]:
        is_blank = np.isnan(x[:, list(self.layout.numbers.values())]).all(1)
        for place in self.layout.categories.values():
            is_blank &= ~x[:, place].any(1)
        if self.layout.text is None and is_blank.any():
            any_column = next(iter(cells.columns.values()))
            yield warning(
                f"{is_blank.sum():,} rows have nothing in any column that the model uses, so "
                f"their predictions mean nothing (lines {listed(any_column.lines[is_blank], 5)})."
            )

    def _number_notes(self, cells: Cells, x: np.ndarray) -> Iterator[Note]:
        """Yield notes on the empty cells, and on numbers that lie far from training's."""
        scaling, scaled = self._run.agreement.scaling, list(self._spec.scaled)
        with_empty, with_far = [], []
        for key, place in self.layout.numbers.items():
            name, values = cells.columns[key].name, x[:, place]
            empty = int(np.isnan(values).sum())
            if empty:
                with_empty.append(f"{name} ({empty:,})")
            if empty == len(values) and empty > 1:
                yield warning(f"Every cell of {name} is empty.")
            if place in scaled:
                index = scaled.index(place)
                z_scores = abs(values - scaling.mean[index]) / scaling.deviation[index]
                if far := int((z_scores > MAX_Z_SCORE).sum()):
                    with_far.append(f"{name} ({far:,})")
        if with_empty:
            yield Note(f"Empty cells, read as they were in training: {listed(with_empty)}.")
        if with_far:
            yield warning(
                f"Values more than {MAX_Z_SCORE:g} standard deviations from training's "
                f"mean are read as that far: {listed(with_far)}. Check their units."
            )

    def _replace_new_categories(self, cells: Cells, x: np.ndarray) -> list[Note]:
        """Change each category that training never saw to the commonest, in place, and say so.

        A new name's code is like none in training, and would move the scores at random.
        """
        notes = []
        for key, place in self.layout.categories.items():
            seen = self._run.categories.get(key)
            if not seen:  # real sites do not report their categories
                continue
            codes, code_of_row = distinct_codes(x[:, place])
            is_new = np.array([code not in seen for code in codes])[code_of_row]
            if not is_new.any():
                continue
            x[is_new, place] = commonest_code(seen, place.stop - place.start)
            column = cells.columns[key]
            new_cells = (column.values[code] for code in np.unique(column.codes[is_new]))
            names = [as_name(cell) or "(empty)" for cell in new_cells]
            notes.append(
                warning(
                    f"{is_new.sum():,} rows have a {column.name} that training never "
                    f"saw, which is read as the commonest: {listed(names, 5)}."
                )
            )
        return notes


def _require_numbers(column: Column) -> None:
    for cell in column.values:
        if not (is_missing(cell) or is_truth(cell) or is_number(cell)):
            raise column.error(
                cell, "is not a number, as all were in training. Correct or empty it."
            )
