"""Which reader a run's model and the user's data call for."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from continual.data.encoders.embedding import encoding_on
from continual.data.files import existing
from continual.data.readers.in_memory import cells_of_frame
from faircfl.core.errors import UserError
from faircfl.inference.finished import FinishedRun
from faircfl.inference.image_inputs import read_array_file, read_image_files
from faircfl.inference.inputs import FileOptions, Inputs
from faircfl.inference.table_inputs import TableForm, takes_images

# A table, a list of texts, or the path of a table, of lines, of images or of an .npz file.
NewData: TypeAlias = pd.DataFrame | Sequence[str] | str | Path


def read_inputs(
    run: FinishedRun, data: NewData, options: FileOptions, labelled: bool = False
) -> Inputs:
    """`labelled` says that lines of text end in their labels, whatever those are."""
    config = run.config
    with encoding_on(config.device, config.encoder_precision, config.encoder_size):
        if isinstance(data, str | Path):
            path = existing(data, "the data to score", "FILE")
            return _read_path(run, path, options, labelled)
        form = _table_form(run)
        if not isinstance(data, pd.DataFrame):
            are_texts = isinstance(data, list | tuple | pd.Series) and all(
                isinstance(each, str) for each in data
            )
            if form.needed != [form.text] or not are_texts:
                raise UserError(
                    "give a DataFrame or a path; a list of texts is for a model of text alone"
                )
            data = pd.DataFrame({form.text: list(data)})
        cells = cells_of_frame(data, config.data.get("ignore"))
        return form.read(cells, options)


def _read_path(run: FinishedRun, path: Path, options: FileOptions, labelled: bool) -> Inputs:
    has_names = run.agreement.spec.kind == "tokens" or bool(run.agreement.spec.columns)
    if path.suffix.lower() == ".npz" and (takes_images(run) or not has_names):
        return read_array_file(run, path)
    if takes_images(run):
        return read_image_files(run, path)
    form = _table_form(run)
    if path.is_dir() or path.suffix.lower() == ".npz":
        raise UserError(f"The model takes one table or file of text, which {path} is not.")
    return form.read_file(path, options, labelled)


def _table_form(run: FinishedRun) -> TableForm:
    if takes_images(run):
        raise UserError("The model takes images. Give their folder, or an array of them.")
    if not (form := TableForm(run)).needed:
        raise UserError(
            "The model was trained on arrays, whose columns have no names. Give an .npz file with "
            "the samples as x, or in Python the array."
        )
    return form
