"""This module reads new tables and texts. Columns are found by name, and read as in training."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from continual.data.encoders.embedding import embed_texts
from continual.data.encoders.words import token_ids
from continual.data.names import listed, name_key
from continual.data.tables.cells import Cells, as_name, as_text
from continual.data.tables.formats import read_cells, text_lines, unpacked_name
from continual.data.tables.options import group_columns
from continual.data.tables.roles import crossed_groups
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from faircfl.inference.finished import FinishedRun
from faircfl.inference.hashed_columns import HashedColumns
from faircfl.inference.inputs import FileOptions, Inputs, require_same_encoder
from faircfl.inference.schema_columns import ReadColumns, read_by_schema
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
        read = self._samples(cells, options)
        notes += read.notes

        if options.label is not None:
            cells.column(options.label, "data.label")  # refuses a table that lacks it
        role_columns = self._role_columns(options)
        roles = {
            role: cells.columns[name_key(name)].strings(as_name)
            for role, name in role_columns.items()
            if name_key(name) in cells.columns
        }
        groups = [name_key(name) for name in group_columns(self._run.config.data.get("group"))]
        if groups and set(groups) <= cells.columns.keys():
            roles["group"] = crossed_groups([cells.columns[key] for key in groups])
        used = {name_key(name) for name in (*self.layout.required, *role_columns.values(), *groups)}
        unused = [each.name or "unnamed" for key, each in cells.columns.items() if key not in used]
        if unused:
            notes.append(Note(f"Columns that the model does not use: {listed(unused)}."))
        rows = pd.DataFrame({each.name: each.strings(as_text) for each in cells.columns.values()})
        return Inputs(read.x, rows, roles, tuple(notes), read.row_notes, read.is_blank)

    def _starts_with_header(self, lines: list[str]) -> bool:
        """Return whether the first line names the column of text that the run was given."""
        text_column = self._run.config.data.get("text")
        if not text_column or not lines:
            return False
        return name_key(text_column) in map(name_key, re.split("[,;\t|]", lines[0]))

    def _role_columns(self, options: FileOptions) -> dict[str, str]:
        """Return the name of the label's column, and of any client's and period's."""
        data = self._run.config.data
        names = {role: data.get(role) for role in ("client", "task")}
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

    def _samples(self, cells: Cells, options: FileOptions) -> ReadColumns:
        """Return the raw samples of the columns, followed by the features of any text."""
        read = ReadColumns(np.zeros(0), [])
        if self._spec.table and self.layout.width:
            read = read_by_schema(cells, self._spec.table, options)
        elif self.layout.width:
            read = HashedColumns(self._run, self.layout).read(cells, options)
        if self.layout.text is None:
            return read
        texts = cells.columns[name_key(self.layout.text)].strings(as_text)
        x, is_blank = self._text_features(texts), read.is_blank
        if empty := texts.count(""):
            read.notes.append(warning(f"{empty:,} rows have no text."))
        if is_blank is not None:
            is_blank = is_blank & np.array([not text for text in texts])
        return read._replace(
            x=np.hstack([read.x, x]) if self.layout.width else x, is_blank=is_blank
        )

    def _text_features(self, texts: list[str]) -> np.ndarray:
        if self._spec.kind == "tokens":
            return token_ids(texts, self._spec.vocabulary, self._spec.shape[0])
        data = self._run.config.data
        spec, embeddings = embed_texts(data["encoder"], texts, data["length"])
        require_same_encoder(spec, self._spec)
        return embeddings
