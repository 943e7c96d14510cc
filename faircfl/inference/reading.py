"""This module picks the reader that a run's model and the user's new data call for."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from continual.data.encoders.embedding import encoding_on
from continual.data.files import existing_path
from continual.data.readers.frames import cells_of_frame
from faircfl.core.errors import UserError
from faircfl.inference.finished import FinishedRun
from faircfl.inference.image_inputs import read_array_file, read_image_files
from faircfl.inference.inputs import FileOptions, Inputs
from faircfl.inference.table_inputs import TableReader

NewData: TypeAlias = pd.DataFrame | Sequence[str] | str | Path


def read_inputs(
    run: FinishedRun, data: NewData, options: FileOptions, labelled: bool = False
) -> Inputs:
    """Read new data as the run's training data was read.

    Args:
        run: the run whose model will score the data.
        data: a table, a list of texts, or the path of a table, of lines of text, of images or of
            an .npz file.
        options: how the file is written.
        labelled: whether lines of text are known to end in their labels.
    """
    config = run.config
    with encoding_on(config.device, config.encoder_precision, config.encoder_size):
        if isinstance(data, str | Path):
            path = existing_path(data, "the data to score", "FILE")
            return _read_path(run, path, options, labelled)
        reader = _table_reader(run)
        frame = data if isinstance(data, pd.DataFrame) else _frame_of_texts(data, reader)
        return reader.read(cells_of_frame(frame, config.data.get("ignore")), options)


def _read_path(run: FinishedRun, path: Path, options: FileOptions, labelled: bool) -> Inputs:
    spec = run.agreement.spec
    is_npz = path.suffix.lower() == ".npz"
    has_named_columns = spec.kind == "tokens" or bool(spec.columns)
    if is_npz and (run.takes_images or not has_named_columns):
        return read_array_file(run, path)
    if run.takes_images:
        return read_image_files(run, path)
    reader = _table_reader(run)
    if path.is_dir() or is_npz:
        raise UserError(f"The model takes one table or file of text, which {path} is not.")
    return reader.read_file(path, options, labelled)


def _table_reader(run: FinishedRun) -> TableReader:
    """Return the reader of the run's tables, or refuse if its model takes something else."""
    if run.takes_images:
        raise UserError("The model takes images. Give their folder, or an array of them.")
    reader = TableReader(run)
    if not reader.layout.required:
        raise UserError(
            "The model was trained on arrays, whose columns have no names. Give an .npz file with "
            "the samples as x, or in Python the array."
        )
    return reader


def _frame_of_texts(texts: Sequence[str], reader: TableReader) -> pd.DataFrame:
    is_list = isinstance(texts, list | tuple | pd.Series)
    are_texts = is_list and all(isinstance(text, str) for text in texts)
    if not (are_texts and reader.layout.is_text_alone):
        raise UserError("give a DataFrame or a path; a list of texts is for a model of text alone")
    return pd.DataFrame({reader.layout.text: list(texts)})
