"""This module reads a new table's columns for a model of format 1 or 2, which has no schema."""

from collections.abc import Iterator

import numpy as np

from continual.data.names import listed, name_key
from continual.data.scaling import MAX_Z_SCORE
from continual.data.schema.statement import Kind
from continual.data.tables.cells import Cells, Column, as_name
from continual.data.tables.hashed.categories import commonest_code, distinct_codes
from continual.data.tables.hashed.features import column_blocks, gather_features, joined_spec
from continual.data.tables.numbers import is_missing, is_number, is_truth
from faircfl.core.notes import Note, warning
from faircfl.inference.finished import FinishedRun
from faircfl.inference.inputs import FileOptions
from faircfl.inference.schema_columns import ReadColumns
from faircfl.inference.table_layout import TableLayout


class HashedColumns:
    """This reader gives such a model the inputs that it has always had."""

    def __init__(self, run: FinishedRun, layout: TableLayout) -> None:
        self._run, self._spec, self._layout = run, run.agreement.spec, layout

    def read(self, cells: Cells, options: FileOptions) -> ReadColumns:
        """Return the features of a table's numbers and categories."""
        x = self._column_features(cells, options)
        self._require_binary(cells, x)
        notes = [*self._blank_row_notes(cells, x), *self._number_notes(cells, x)]
        return ReadColumns(x, notes + self._replace_new_categories(cells, x))

    def _column_features(self, cells: Cells, options: FileOptions) -> np.ndarray:
        """Return the numbers and the categories' codes, in the order of the model's features."""
        numbers, categories = self._layout.numbers, self._layout.categories
        for key in numbers:
            _require_numbers(cells.columns[key])
        kinds = dict.fromkeys(numbers, Kind.NUMBER) | dict.fromkeys(categories, Kind.CATEGORY)
        columns = {key: cells.columns[key] for key in kinds}
        # All categories' codes are equally wide.
        code_width = next((place.stop - place.start for place in categories.values()), 0)
        blocks = list(column_blocks(columns, kinds, options.decimal, code_width))
        order = joined_spec(block.spec for block in blocks).columns
        x = gather_features(blocks, np.arange(len(blocks[0].codes)))
        trained_order = tuple(map(name_key, self._spec.columns[: self._layout.width]))
        if order != trained_order:  # a public data set keeps its file's order
            x = x[:, [order.index(name) for name in trained_order]]
        return x

    def _require_binary(self, cells: Cells, x: np.ndarray) -> None:
        """Refuse any other number in a column that held only 0 and 1, and so is not scaled."""
        for key, place in self._layout.numbers.items():
            if place in self._spec.scaled:
                continue
            values, column = x[:, place], cells.columns[key]
            wrong_rows = np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values))
            if wrong_rows.size:
                cell = column.values[column.codes[wrong_rows[0]]]
                raise column.error(cell, "is not 0 or 1, as all were in training.")

    def _blank_row_notes(self, cells: Cells, x: np.ndarray) -> Iterator[Note]:
        is_blank = np.isnan(x[:, list(self._layout.numbers.values())]).all(1)
        for place in self._layout.categories.values():
            is_blank &= ~x[:, place].any(1)
        if self._layout.text is None and is_blank.any():
            any_column = next(iter(cells.columns.values()))
            yield warning(
                f"{is_blank.sum():,} rows have nothing in any column that the model uses, so "
                f"their predictions mean nothing (lines {listed(any_column.lines[is_blank], 5)})."
            )

    def _number_notes(self, cells: Cells, x: np.ndarray) -> Iterator[Note]:
        """Yield notes on the empty cells, and on numbers that lie far from training's."""
        scaling, scaled = self._run.agreement.scaling, list(self._spec.scaled)
        with_empty, with_far = [], []
        for key, place in self._layout.numbers.items():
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
        for key, place in self._layout.categories.items():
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
