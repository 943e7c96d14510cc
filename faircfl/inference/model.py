"""This module is the Python API for using a run's model on new data."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from continual.data.encoders.checkpoint import EDGES
from continual.data.encoders.edges import encode_images
from continual.methods.base import Method
from continual.models.base import Architecture
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from faircfl.inference.evaluation import Evaluation, evaluate, positive_label
from faircfl.inference.finished import FinishedRun
from faircfl.inference.inputs import file_options
from faircfl.inference.predictions import (
    NOT_CALIBRATED,
    Predictions,
    at_threshold,
    predict,
    probability_columns,
)
from faircfl.inference.reading import NewData, read_inputs
from server_app.trust.user_code import Code


class Model:
    """A model labels and scores new data with what a run has learnt. `load_model` returns one.

    It does what `faircfl predict` and `faircfl evaluate` do, and their warnings are Python
    warnings here. Its methods take these `options`, which say how a file is written and are not
    taken from the run:

    - `encoding`: the file's text encoding.
    - `decimal`: "point" or "comma".
    - `dates`: "day_first" or "month_first".
    - `sheet`: the sheet to read, in a workbook.
    - `columns`: the names of the columns, if the file has no header.
    - `label`: the column of labels, if it is not named as in training.

    Attributes:
        client: the client whose model this is. With None, each row of a table gets the model of
            the client that it names, and all other data gets the shared one.
        agreement: the form of a sample (`spec`), its `scaling` and the `labels`.
        setup: the device and the precision that the model computes with.
        method: the run's method, whose `encode` turns scaled samples into features.
        predictor: the function from features and a task's number to each class's score.
        calibration: what turns those scores into probabilities, or None if there is none.
    """

    def __init__(self, run: FinishedRun, client: str | None, shared: bool = False) -> None:
        self._run, self._shared = run, shared
        client = run.usual_client(client, shared)
        if shared:
            run.require_shared_model()
        self._scorer = run.scorer(client)
        self.client = client
        self.agreement = self._scorer.agreement
        self.setup = self._scorer.setup
        self.method = self._scorer.method
        self.predictor = self._scorer.predictor
        self.calibration = self._scorer.calibration

    @property
    def classes(self) -> list[str]:
        """Return the labels that the model was trained on."""
        return [self.agreement.labels[number] for number in self.agreement.known]

    def predict(
        self,
        samples: np.ndarray | NewData,
        among: Sequence[str] | None = None,
        task: int = 0,
        *,
        threshold: float | None = None,
        positive: str | None = None,
        **options: Any,
    ) -> list[str]:
        """Predict the likeliest label for each sample.

        Args:
            samples: a DataFrame; a list of texts, for a model of text alone; the path of a table,
                of lines of text, of images or of an .npz file; or an array of raw samples in the
                form of `agreement.spec`. Images in an array are uint8, shaped (rows, channels,
                height, width). A run on `data.encoder=edges` takes such an array too.
            among: the only labels that may be given, such as a task's in task-incremental use.
                By default they are all that the model was trained on.
            task: that task's number, for a method that keeps a part of its model for each task.
            threshold: with two labels, the probability from which the `positive` one is given.
            positive: that label, as for `evaluate`.
            **options: how the file is written, as the class lists them.

        Returns:
            The labels as text, in the order of the samples. A table's row that has no cell which
            the model can use gets an empty one.

        Raises:
            UserError: if the samples cannot be read or are not of the kind that training took.
        """
        predictions = self._predictions(samples, among, task, options)
        if threshold is not None:
            predictions = at_threshold(predictions, threshold, positive_label(self._run, positive))
        _warn_caller(predictions.notes)
        return predictions.answers

    def predict_proba(
        self,
        samples: np.ndarray | NewData,
        among: Sequence[str] | None = None,
        task: int = 0,
        **options: Any,
    ) -> pd.DataFrame:
        """Predict each label's calibrated probability for each sample.

        Args:
            samples: the samples, in any form that `predict` takes.
            among: the only labels that may be given. All others get a probability of 0.
            task: the task's number, as for `predict`.
            **options: how the file is written, as the class lists them.

        Returns:
            A row for each sample, which sums to 1, and a column for each label. If `samples` is
            a DataFrame, the result has its index.

        Raises:
            UserError: if `predict` would, or the model has no calibration.
        """
        predictions = self._predictions(samples, among, task, options)
        _warn_caller(predictions.notes)
        if predictions.probabilities is None:
            raise UserError(NOT_CALIBRATED)
        if isinstance(samples, pd.DataFrame):
            return predictions.probabilities.set_axis(samples.index)
        return predictions.probabilities

    def evaluate(self, data: NewData, positive: str | None = None, **options: Any) -> Evaluation:
        """Score the model on labelled data that it has not seen.

        Args:
            data: a DataFrame with the column of labels, or the path of such a table, of
                `text;label` lines, of images in a folder for each label, or of an .npz file with
                `x` and `y`. Rows without a label are skipped, and a new label counts as wrong.
            positive: the one of two labels that sensitivity and precision are about. By default
                it is the one that says yes, such as `yes`, `true` or `1`, or else the rarer.
            **options: how the file is written, as the class lists them.

        Returns:
            The figures and tables that `faircfl evaluate` prints.

        Raises:
            UserError: if `predict` would, if the data has no label that the model knows, or if
                `positive` is not one of two labels.
        """
        inputs = read_inputs(self._run, data, file_options(options), labelled=True)
        predictions = predict(self._run, inputs, self.client, self._shared)
        evaluation = evaluate(self._run, inputs, predictions, data, positive)
        _warn_caller(evaluation.notes)
        return evaluation

    def _predictions(
        self,
        samples: np.ndarray | NewData,
        among: Sequence[str] | None,
        task: int,
        options: dict[str, Any],
    ) -> Predictions:
        if not isinstance(samples, np.ndarray):
            inputs = read_inputs(self._run, samples, file_options(options))
            return predict(self._run, inputs, self.client, self._shared, among, task)
        raw, notes = self._read_array(samples)
        scores = self._scorer.scores(raw, task)
        labels = probability_columns(self._scorer.labels, among)
        probabilities = self._scorer.probabilities(scores, labels, among)
        table = None if probabilities is None else pd.DataFrame(probabilities, columns=labels)
        return Predictions(self._scorer.answers(scores, among), table, tuple(notes))

    def _read_array(self, samples: np.ndarray) -> tuple[np.ndarray, list[Note]]:
        """Return an array in the form of the spec, with a warning if it stands for a table."""
        spec, data = self.agreement.spec, self._run.config.data
        if data.get("encoder") == EDGES and samples.ndim == 4:
            _require_pixels(samples)
            samples = encode_images(samples)
        is_table = bool(spec.columns) and "label" in data and data.get("encoder") is None
        if samples.shape[1:] != spec.raw_shape:
            problem = f"each sample must have the shape {spec.raw_shape}, not {samples.shape[1:]}"
            if is_table:
                problem += "; for a table, give the DataFrame or the file"
            raise UserError(problem)
        if spec.kind == "image":
            _require_pixels(samples)
        if not is_table:
            return samples, []
        note = warning(
            "An array is read in the order of agreement.spec.columns, which is not "
            "the file's. Give the DataFrame or the file, and columns are found by name."
        )
        return samples, [note]


def _warn_caller(notes: Sequence[Note]) -> None:
    """Issue Python warnings at the user's line, which called the method that calls this."""
    for note in notes:
        # Only `predict_proba` needs probabilities, and it raises an error without them.
        if note.is_warning and note.kind != "no probabilities":
            warnings.warn(note.text, stacklevel=3)


def _require_pixels(images: np.ndarray) -> None:
    if images.dtype != np.uint8:
        raise UserError(f"images must be uint8, from 0 to 255, not {images.dtype}")


def load_model(
    folder: str | Path,
    client: str | None = None,
    state_dir: str | Path | None = None,
    *,
    shared: bool = False,
    number: int | None = None,
    method: Method | None = None,
    model: Architecture | None = None,
    code: Code = (),
) -> Model:
    """Load the model of a run that has finished, or that has learnt at least one period.

    Args:
        folder: the run's folder, or a real site's own. That gives the site's personal model, if it
            has one, from the run that last sent it a model. `SITE/RUN_ID` names another run.
        client: whose model to load, under a method that gives each client its own. It is needed
            where there is no shared model. Where there is one, None gives each row of a table
            the model of the client that it names, and all other data the shared one.
        state_dir: beside a run's folder, the folder of the real site whose model to load.
        shared: whether to use only the shared model.
        number: which of the run's numbered models to load. None is the newest, also in mid-run.
        method: the method that the run was given as an object, if `resume` needs it again.
        model: the architecture that the run was given as an object, likewise.
        code: the files, folders or installed modules of its plug-ins, if it was made elsewhere.

    Returns:
        The model, ready to predict and to evaluate.

    Raises:
        UserError: if the folder has no such model, or the client's state cannot be read.
    """
    run = FinishedRun(folder, state_dir, number=number, code=code, method=method, model=model)
    return Model(run, client, shared)
