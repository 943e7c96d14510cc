"""This module gives each row its answer and probabilities, from the model of its own client."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from continual.data.names import listed, spelling_key
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from faircfl.inference.finished import FinishedRun
from faircfl.inference.inputs import Inputs

NOT_CALIBRATED = (
    "This model has no probabilities. If a withdrawal made it, resume the run and use its next "
    "model. If real sites trained it with privacy, use it in a site's own folder, whose validation "
    "rows calibrate it. Otherwise it is older than faircfl's calibration, or its last round had no "
    "validation samples: train it again."
)
NO_ANSWER = ""
_BLANK = "no answer, as no cell is of use to the model"
_SHARED = ""  # stands in for a client's name, as the owner of the shared model


@dataclass(frozen=True)
class Predictions:
    """Predictions are a model's results for some rows.

    Attributes:
        answers: each row's label, or no text for a row that has nothing to go by.
        probabilities: a column for each label, or None if a row's model has no calibration.
        notes: how the rows were read and scored.
        row_notes: what to know of each row, if the model has a schema.
    """

    answers: list[str]
    probabilities: pd.DataFrame | None
    notes: tuple[Note, ...]
    row_notes: list[str] | None = None


def predict(
    run: FinishedRun,
    inputs: Inputs,
    client: str | None = None,
    shared: bool = False,
    among: Sequence[str] | None = None,
    task: int = 0,
) -> Predictions:
    """Score each row, by default with the model of the client that the row names.

    Args:
        run: the run whose models are used.
        inputs: the rows.
        client: the client whose model scores all rows.
        shared: whether the shared model scores all rows.
        among: the only labels that may be given, in task-incremental use.
        task: the task's number, in task-incremental use.
    """
    owners, notes = _owners(run, inputs, client, shared)
    labels = probability_columns(run.labels, among)
    answers = np.empty(len(owners), object)
    probabilities = np.full((len(owners), len(labels)), np.nan)
    for owner, rows in owners.groupby(owners).indices.items():
        scorer = run.scorer(None if owner == _SHARED else str(owner))
        scores = scorer.scores(inputs.x[rows], task)
        answers[rows] = scorer.answers(scores, among)
        if scorer.calibration is not None:
            probabilities[rows] = scorer.probabilities(scores, labels, among)
    table = None if np.isnan(probabilities).any() else pd.DataFrame(probabilities, columns=labels)
    notes += _result_notes(run, table, is_task_told=bool(among))
    row_notes = inputs.row_notes
    if row_notes is not None and inputs.is_blank is not None and inputs.is_blank.any():
        answers[inputs.is_blank] = NO_ANSWER
        if table is not None:
            table.loc[inputs.is_blank] = np.nan
        pairs = zip(row_notes, inputs.is_blank, strict=True)
        row_notes = [
            "; ".join(filter(None, [_BLANK, own])) if blank else own for own, blank in pairs
        ]
        notes.append(warning(f"{inputs.is_blank.sum():,} rows get {_BLANK}."))
    all_notes = (*run.origin.notes, *inputs.notes, *notes)
    return Predictions(answers.tolist(), table, all_notes, row_notes)


def at_threshold(predictions: Predictions, threshold: float, positive: str | None) -> Predictions:
    """Return the predictions that give the `positive` label from this probability on.

    Raises:
        UserError: unless the threshold is from 0 to 1, and there are two labels' probabilities.
    """
    table = predictions.probabilities
    if not 0 <= threshold <= 1:
        raise UserError(f"the threshold is a probability from 0 to 1, not {threshold}")
    if table is None:
        raise UserError(NOT_CALIBRATED)
    if positive is None or len(table.columns) != 2:
        raise UserError(f"a threshold chooses between two labels, not {listed(table.columns)}")
    [negative] = table.columns.drop(positive)
    answers = np.where(table[positive] >= threshold, positive, negative).astype(object)
    answers[table[positive].isna()] = NO_ANSWER
    note = Note(f"The answer is {positive} where its probability is at least {threshold:g}.")
    return replace(predictions, answers=answers.tolist(), notes=(*predictions.notes, note))


def probability_columns(trained: list[str], among: Sequence[str] | None) -> list[str]:
    """Return the labels that were trained on, followed by any others that `among` names."""
    return trained + sorted(set(among or ()).difference(trained))


def respelt(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """Return each name, or the one known name that differs from it only in case or a full stop."""
    look_alikes = Counter(spelling_key(name) for name in known)
    unambiguous = {
        spelling_key(name): name for name in known if look_alikes[spelling_key(name)] == 1
    }
    spellings = {name: unambiguous.get(spelling_key(name), name) for name in set(names)}
    return [spellings[name] for name in names]


def _owners(
    run: FinishedRun, inputs: Inputs, client: str | None, shared: bool
) -> tuple["pd.Series[str]", list[Note]]:
    """Return whose model scores each row, and notes that explain the choice."""
    if shared:
        run.require_shared_model()
    owner, notes = _SHARED, []
    if run.site:
        owner = run.usual_client(client, shared) or _SHARED
        whose = "the shared model" if owner == _SHARED else f"the personal model of {owner}"
        notes.append(Note(f"Scored with {whose}."))
    elif not run.method.personal:
        if client:
            notes.append(Note("This run has one model, which serves every client."))
    elif client or shared:
        owner = client or _SHARED
    elif "client" in inputs.roles:
        return _owners_by_row(run, inputs.roles["client"])
    else:
        column = run.config.data.get("client")
        how = f"add the column {column}, or give --client" if column else "give --client"
        if not run.method.has_shared_model:
            clients = listed(run.personal_clients, 30)
            raise UserError(f"each client has its own model; {how}: {clients}")
        notes.append(Note(f"Scored with the shared model. For a client's personal one, {how}."))
    return pd.Series([owner] * len(inputs.x)), notes


def _owners_by_row(run: FinishedRun, clients: list[str]) -> tuple["pd.Series[str]", list[Note]]:
    """Give each row its client's model, or the shared one if that client has none."""
    names = pd.Series(respelt(clients, run.personal_clients))
    has_model = names.isin(run.personal_clients)
    share = f"{has_model.sum():,} of {len(names):,} rows"
    notes = [Note(f"{share} are scored with their client's personal model.")]
    if not has_model.all():
        others = listed((name or "(empty)" for name in names[~has_model].unique()), 5)
        if not run.method.has_shared_model:
            raise UserError(f"this run has no shared model, and no model of {others}")
        notes.append(
            Note(f"The others get the shared model, as their client has none of its own: {others}.")
        )
    return names.where(has_model, _SHARED), notes


def _result_notes(
    run: FinishedRun, probabilities: pd.DataFrame | None, is_task_told: bool
) -> Iterator[Note]:
    if run.setup.kind == "task" and not is_task_told:
        yield warning(
            "The run was scored with each sample's task told (scenario.kind=task). Here "
            "the model chooses among all labels, which is harder."
        )
    if probabilities is None and not run.site:  # a site's own notes give the cause
        yield Note(NOT_CALIBRATED, "no probabilities")
