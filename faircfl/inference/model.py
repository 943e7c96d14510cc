"""Predicting with a finished run's model, from Python."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from client_app.protocol import Agreement
from continual.calibration import Calibration
from continual.data.encoders.edges import encode_images
from continual.data.encoders.embedding import EDGES
from continual.methods.base import Method, Predictor, Setup
from continual.models.base import Architecture
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from faircfl.inference.evaluation import Evaluation, evaluate
from faircfl.inference.finished import FinishedRun, Scorer
from faircfl.inference.inputs import Inputs, file_options
from faircfl.inference.predictions import NOT_CALIBRATED, Predictions, predict
from faircfl.inference.reading import NewData, read_inputs


@dataclass(frozen=True)
class Model:
    """A finished run's model.

    Its methods take a DataFrame, a list of texts or a path, as `faircfl predict` does, with any
    `encoding`, `decimal`, `sheet` or `columns` of the file. What the command warns of, they do.
    """

    agreement: Agreement
    setup: Setup
    method: Method
    predictor: Predictor
    calibration: Calibration | None = field(default=None, kw_only=True)
    run: FinishedRun | None = field(default=None, kw_only=True)
    client: str | None = field(default=None, kw_only=True)  # None goes by each row's client

    @property
    def classes(self) -> list[str]:
        """The labels that the federation trained on."""
        return [self.agreement.labels[index] for index in self.agreement.known]

    def predict(
        self,
        samples: np.ndarray | NewData,
        among: Sequence[str] | None = None,
        task: int = 0,
        **options: Any,
    ) -> list[str]:
        """A label for each row. An array must hold raw samples in the form of `agreement.spec`.

        A run on `data.encoder=edges` also takes an array of the images themselves.
        For task-incremental use, `among` is the task's labels and `task` its number.
        """
        return self._predictions(samples, among, task, options).answers

    def predict_proba(
        self,
        samples: np.ndarray | NewData,
        among: Sequence[str] | None = None,
        task: int = 0,
        **options: Any,
    ) -> pd.DataFrame:
        """Calibrated probabilities, with a column for each label and a DataFrame's own index."""
        if (table := self._predictions(samples, among, task, options).probabilities) is None:
            raise UserError(NOT_CALIBRATED)
        return table.set_axis(samples.index) if isinstance(samples, pd.DataFrame) else table

    def evaluate(self, data: NewData, positive: str | None = None, **options: Any) -> Evaluation:
        """What `faircfl evaluate` prints, for labelled data that the model has not seen."""
        run, inputs = self._read(data, options, labelled=True)
        result = evaluate(run, inputs, predict(run, inputs, self.client), data, positive)
        _warn(result.notes, depth=1)
        return result

    def _read(
        self, data: NewData, options: dict[str, Any], labelled: bool = False
    ) -> tuple[FinishedRun, Inputs]:
        if self.run is None:
            raise UserError("only a model from load_model knows how its data was read")
        return self.run, read_inputs(self.run, data, file_options(options), labelled)

    def _predictions(
        self,
        samples: np.ndarray | NewData,
        among: Sequence[str] | None,
        task: int,
        options: dict[str, Any],
    ) -> Predictions:
        if isinstance(samples, np.ndarray):
            found = self._of_array(samples, among, task)
        else:
            found = predict(*self._read(samples, options), self.client, among=among, task=task)
        _warn(found.notes, depth=2)
        return found

    def _of_array(self, samples: np.ndarray, among: Sequence[str] | None, task: int) -> Predictions:
        spec, notes = self.agreement.spec, []
        data = self.run.config.data if self.run else {}
        if data.get("encoder") == EDGES and samples.ndim == 4:
            _require_pixels(samples)
            samples = encode_images(samples)
        is_table = bool(spec.columns) and "label" in data and data.get("encoder") is None
        if samples.shape[1:] != spec.shape:
            raise UserError(
                f"each sample must have the shape {spec.shape}, not {samples.shape[1:]}"
                + "; for a table, give the DataFrame or the file" * is_table
            )
        if spec.kind == "image":
            _require_pixels(samples)
        if is_table:
            notes.append(
                warning(
                    "An array is read in the order of agreement.spec.columns, which is not "
                    "the file's. Give the DataFrame or the file, and columns are found by name."
                )
            )
        scorer = Scorer(self.agreement, self.setup, self.method, self.predictor, self.calibration)
        scores = scorer.scores(samples, task)
        columns = scorer.labels + sorted(set(among or ()).difference(scorer.labels))
        chances = scorer.probabilities(scores, columns, among)
        table = None if chances is None else pd.DataFrame(chances, columns=columns)
        return Predictions(scorer.answers(scores, among), table, tuple(notes))


def _warn(notes: Sequence[Note], depth: int) -> None:
    """`depth` is how many of the model's methods lie between here and the user's line."""
    for note in notes:
        if note.is_warning and note.kind != "no probabilities":
            warnings.warn(note.text, stacklevel=depth + 2)


def _require_pixels(images: np.ndarray) -> None:
    if images.dtype != np.uint8:
        raise UserError(f"images must be uint8, from 0 to 255, not {images.dtype}")


def load_model(
    folder: str | Path,
    client: str | None = None,
    state_dir: str | Path | None = None,
    *,
    number: int | None = None,
    method: Method | None = None,
    model: Architecture | None = None,
) -> Model:
    """Under methods where each client has its own model, `client` names whose.

    Where that is a correction to a shared model, None gives a table's rows their own client's
    model, and all else the shared one.
    `state_dir` is a real site's state folder; a simulation's states are in the run folder.
    `number` names one of the run's numbered models; None is the newest, also in mid-run.
    `method` and `model` are the run's objects, if it needs them to resume.
    """
    run = FinishedRun(folder, state_dir, number=number, method=method, model=model)
    one = run.scorer(client)
    return Model(
        one.agreement,
        one.setup,
        one.method,
        one.predictor,
        calibration=one.calibration,
        run=run,
        client=client,
    )
