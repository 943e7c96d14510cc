"""New tables and texts. Columns are found by name, and read as they were in training."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from continual.data.encoders.embedding import EDGES, embed_texts
from continual.data.encoders.words import token_ids
from continual.data.names import folded, listed
from continual.data.scaling import MAX_Z_SCORE
from continual.data.tables.categories import (
    category_columns,
    commonest_code,
    distinct_codes,
    uncoded_places,
)
from continual.data.tables.cells import Cells, Column, as_name, as_text, from_columns
from continual.data.tables.features import coded_blocks, gather, joined_spec
from continual.data.tables.formats import (
    is_heading,
    read_cells,
    text_and_label,
    text_lines,
    unpacked_name,
)
from continual.data.tables.kinds import Kind
from continual.data.tables.numbers import is_missing, is_number, is_truth
from continual.data.types import Spec
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from faircfl.inference.finished import FinishedRun
from faircfl.inference.inputs import FileOptions, Inputs

_TRAINED_ON = "the model was trained on it"


class TableForm:
    """The columns that a run's model takes, as its spec and its configuration show them."""

    def __init__(self, run: FinishedRun) -> None:
        self._run, self.spec, data = run, run.agreement.spec, run.config.data
        embeds_text = data.get("encoder") is not None and not takes_images(run)
        self.text: str | None = None
        if self.spec.kind == "tokens" or embeds_text:
            self.text = data.get("text") or "text"
        self.categories = category_columns(self.spec)
        # A text's embedding comes after all the columns.
        self.width = len(self.spec.columns)
        if embeds_text:
            self.width -= 1 + int(self.spec.columns[-1].rpartition("[")[2][:-1])
        self.numbers = {
            folded(self.spec.columns[i]): i for i in uncoded_places(self.spec) if i < self.width
        }
        self.needed = [*sorted([*self.numbers, *self.categories]), *filter(None, [self.text])]

    def read_file(self, file: Path, options: FileOptions, labelled: bool) -> Inputs:
        if unpacked_name(file).suffix.lower() == ".txt" and self.needed == [self.text]:
            lines = [line.strip() for line in text_lines(file, options.encoding, "data.encoding")]
            first = map(folded, re.split("[,;\t|]", "".join(lines[:1])))
            if not (self._run.config.data.get("text") and folded(self.needed[0]) in first):
                return self.read(self._cells_of_lines(file, lines, options, labelled), options)
        cells = read_cells(
            file,
            self.needed[0],
            options.encoding,
            options.sheet,
            _TRAINED_ON,
            columns=options.columns,
            ignore=self._run.config.data.get("ignore"),
        )
        return self.read(cells, options)

    def read(self, cells: Cells, options: FileOptions) -> Inputs:
        columns = cells.columns
        if missing := [name for name in self.needed if folded(name) not in columns]:
            raise UserError(
                f"{cells.file} lacks {len(missing)} of the columns that the model was trained on: "
                f"{listed(missing, 30)}. Add them; a column may be empty."
            )
        notes = list(cells.notes)
        if cells.skipped:
            notes.append(
                warning(
                    f"The output has no row for {len(cells.skipped):,} blank rows, comments "
                    f"or repeats of the header (lines {listed(cells.skipped, 5)})."
                )
            )
        x = np.zeros((len(next(iter(columns.values())).codes), 0), np.float32)
        if self.width:
            x = self._features(cells, options)
            notes += self._blank_row_notes(cells, x)
            notes += self._number_notes(cells, x)
            notes += self._replace_new_categories(cells, x)
        if self.text is not None:
            texts = columns[folded(self.text)].strings(as_text)
            x = (
                np.concatenate([x, self._encoded(texts)], axis=1)
                if self.width
                else self._encoded(texts)
            )
            if empty := texts.count(""):
                notes.append(warning(f"{empty:,} rows have no text."))
        names = self._role_names(options)
        if options.label is not None:
            cells.column(options.label, "data.label")
        roles = {
            role: columns[folded(name)].strings(as_name)
            for role, name in names.items()
            if folded(name) in columns
        }
        used = {folded(name) for name in (*self.needed, *names.values())}
        if unused := [
            column.name or "unnamed" for key, column in columns.items() if key not in used
        ]:
            notes.append(Note(f"Columns that the model does not use: {listed(unused)}."))
        rows = pd.DataFrame({each.name: each.strings(as_text) for each in columns.values()})
        return Inputs(x, rows, roles, tuple(notes))

    def _role_names(self, options: FileOptions) -> dict[str, str]:
        data = self._run.config.data
        names = {role: data.get(role) for role in ("client", "task", "group")}
        names["label"] = options.label or data.get("label") or "label"
        return {role: name for role, name in names.items() if name is not None}

    def _cells_of_lines(
        self, file: Path, lines: list[str], options: FileOptions, labelled: bool
    ) -> Cells:
        """A text on each line. Its label, as in `text;label`, must not be read as words."""
        pairs = {number: text_and_label(line) for number, line in enumerate(lines, 1)}
        rows = {
            n: (line, "") for n, line in enumerate(lines, 1) if line and not is_heading(pairs[n])
        }
        known = {folded(label) for label in self._run.labels}
        ends = {
            number: pair
            for number, pair in pairs.items()
            if pair and number in rows and (labelled or folded(as_name(pair[1])) in known)
        }
        names, notes = [str(self.text)], []
        # In a few lines only, a label's name after a semicolon is part of the text.
        if ends and (labelled or 2 * len(ends) > len(rows)):
            rows |= ends
            names.append(self._role_names(options)["label"])
            notes.append(Note(f"{len(ends):,} lines end in a label, which is not read as words."))
        if skipped := [number for number in pairs if number not in rows]:
            notes.append(Note(f"Skipped blank lines and headers: {listed(skipped, 5)}."))
        columns = [[row[place] for row in rows.values()] for place in range(len(names))]
        return replace(from_columns(file, names, columns, list(rows)), notes=tuple(notes))

    def _features(self, cells: Cells, options: FileOptions) -> np.ndarray:
        kinds = dict.fromkeys(self.numbers, Kind.NUMBER)
        for key in kinds:
            _require_numbers(cells.columns[key])
        kinds |= dict.fromkeys(self.categories, Kind.CATEGORY)
        width = next((place.stop - place.start for place in self.categories.values()), 0)
        columns = {key: cells.columns[key] for key in kinds}
        blocks = list(coded_blocks(columns, kinds, options.decimal, width))
        found = joined_spec(block.spec for block in blocks)
        x = gather(blocks, np.arange(len(blocks[0].codes)))
        wanted = tuple(map(folded, self.spec.columns[: self.width]))
        if found.columns != wanted:  # a public data set keeps its file's order
            x = x[:, [found.columns.index(name) for name in wanted]]
        for key, place in self.numbers.items():
            strays = np.flatnonzero((x[:, place] != 0) & (abs(x[:, place] - 1) > 0))
            if strays.size and place not in self.spec.scaled:
                value = columns[key].values[columns[key].codes[strays[0]]]
                raise columns[key].error(value, "is not 0 or 1, as all were in training.")
        return x

    def _blank_row_notes(self, cells: Cells, x: np.ndarray) -> Iterator[Note]:
        blank = np.isnan(x[:, list(self.numbers.values())]).all(1)
        for place in self.categories.values():
            blank &= ~x[:, place].any(1)
        if self.text is None and blank.any():
            lines = listed(next(iter(cells.columns.values())).lines[blank], 5)
            yield warning(
                f"{blank.sum():,} rows have nothing in any column that the model uses, so "
                f"their predictions mean nothing (lines {lines})."
            )

    def _number_notes(self, cells: Cells, x: np.ndarray) -> Iterator[Note]:
        scaling, scaled = self._run.agreement.scaling, list(self.spec.scaled)
        empty, far = [], []
        for key, place in self.numbers.items():
            name, values = cells.columns[key].name, x[:, place]
            if count := int(np.isnan(values).sum()):
                empty.append(f"{name} ({count:,})")
            if count == len(values) > 1:
                yield warning(f"Every cell of {name} is empty.")
            if place in scaled:
                at = scaled.index(place)
                distances = abs(values - scaling.mean[at]) / scaling.deviation[at]
                if count := int((distances > MAX_Z_SCORE).sum()):
                    far.append(f"{name} ({count:,})")
        if empty:
            yield Note(f"Empty cells, read as they were in training: {listed(empty)}.")
        if far:
            yield warning(
                f"Values more than {MAX_Z_SCORE:g} standard deviations from training's "
                f"mean are read as that far: {listed(far)}. Check their units."
            )

    def _replace_new_categories(self, cells: Cells, x: np.ndarray) -> Iterator[Note]:
        """A new name's code is like none in training, and would move the scores at random."""
        for key, place in self.categories.items():
            if not (seen := self._run.categories.get(key)):
                continue
            codes, rows = distinct_codes(x[:, place])
            if (is_new := np.array([code not in seen for code in codes])[rows]).any():
                x[is_new, place] = commonest_code(seen, place.stop - place.start)
                column = cells.columns[key]
                names = (as_name(column.values[i]) for i in np.unique(column.codes[is_new]))
                yield warning(
                    f"{is_new.sum():,} rows have a {column.name} that training never "
                    f"saw, which is read as the commonest: "
                    f"{listed((name or '(empty)' for name in names), 5)}."
                )

    def _encoded(self, texts: list[str]) -> np.ndarray:
        if self.spec.kind == "tokens":
            return token_ids(texts, self.spec.vocabulary, self.spec.shape[0])
        data = self._run.config.data
        found, vectors = embed_texts(data["encoder"], texts, data["length"])
        require_same_encoder(found, self.spec)
        return vectors


def takes_images(run: FinishedRun) -> bool:
    spec, data = run.agreement.spec, run.config.data
    if spec.kind == "image" or spec.encoded_from:
        return True
    # Format 1 did not record what an encoder took, but only readers of text have a length.
    return data.get("encoder") == EDGES or (bool(data.get("encoder")) and "length" not in data)


def require_same_encoder(found: Spec, trained: Spec) -> None:
    if found.columns != trained.columns[-len(found.columns) :]:
        raise UserError("The files of data.encoder have changed since this run was trained.")


def _require_numbers(column: Column) -> None:
    for cell in column.values:
        if not (is_missing(cell) or is_truth(cell) or is_number(cell)):
            raise column.error(
                cell, "is not a number, as all were in training. Correct or empty it."
            )
