"""Each row's answer and probabilities, from the model of the client that it belongs to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from continual.data.names import listed, loosely
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from faircfl.inference.finished import FinishedRun
from faircfl.inference.inputs import Inputs

NOT_CALIBRATED = (
    "This model has no probabilities. If a withdrawal made it, resume the run and use its next "
    "model. Otherwise it is older than faircfl's calibration, or its last round had no validation "
    "samples: train it again."
)


@dataclass(frozen=True)
class Predictions:
    answers: list[str]
    probabilities: pd.DataFrame | None  # a column for each label
    notes: tuple[Note, ...]


def predict(
    run: FinishedRun,
    inputs: Inputs,
    client: str | None = None,
    shared: bool = False,
    among: Sequence[str] | None = None,
    task: int = 0,
) -> Predictions:
    """`client` or `shared` names one model for all rows. Otherwise each row's client does."""
    owners, notes = _owners(run, inputs, client, shared)
    labels = run.labels + sorted(set(among or ()).difference(run.labels))
    answers, chances = np.empty(len(owners), object), np.zeros((len(owners), len(labels)))
    for owner, rows in owners.groupby(owners).indices.items():
        scorer = run.scorer(str(owner) or None)
        scores = scorer.scores(inputs.x[rows], task)
        answers[rows] = scorer.answers(scores, among)
        found = scorer.probabilities(scores, labels, among)
        chances[rows] = np.nan if found is None else found
    table = None if np.isnan(chances).any() else pd.DataFrame(chances, columns=labels)
    notes += _remarks(run, answers, table, told=bool(among))
    return Predictions(answers.tolist(), table, (*run.notes, *inputs.notes, *notes))


def spelt_as(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """Each name, or the one known name that differs from it only in case or a full stop."""
    alike = pd.Series(known, [*map(loosely, known)], dtype=object)
    spellings = alike[~alike.index.duplicated(keep=False)].to_dict()
    found = {
        name: name if name in known else spellings.get(loosely(name), name) for name in {*names}
    }
    return [found[name] for name in names]


def _owners(
    run: FinishedRun, inputs: Inputs, client: str | None, shared: bool
) -> tuple["pd.Series[str]", list[Note]]:
    """Whose model scores each row, with "" for the shared one."""
    rows, known = len(inputs.x), run.personal_clients
    if shared and not run.method.has_shared_model:
        raise UserError("this run has no shared model: each client has only its own")
    if not run.method.personal:
        ignored = [Note("This run has one model, which serves every client.")] if client else []
        return pd.Series([""] * rows), ignored
    if client or shared:
        return pd.Series([client or ""] * rows), []
    if "client" not in inputs.roles:
        column = run.config.data.get("client")
        how = f"add the column {column}, or give --client" if column else "give --client"
        if not run.method.has_shared_model:
            raise UserError(f"each client has its own model; {how}: {listed(known, 30)}")
        note = Note(f"Scored with the shared model. For a client's personal one, {how}.")
        return pd.Series([""] * rows), [note]
    names = pd.Series(spelt_as(inputs.roles["client"], known))
    is_known = names.isin(known)
    notes = [
        Note(f"{is_known.sum():,} of {rows:,} rows are scored with their client's personal model.")
    ]
    if strangers := listed((name or "(empty)" for name in names[~is_known].unique()), 5):
        if not run.method.has_shared_model:
            raise UserError(f"this run has no shared model, and no model of {strangers}")
        notes.append(
            Note(
                f"The others get the shared model, as their client has none of its own: "
                f"{strangers}."
            )
        )
    return names.where(is_known, ""), notes


def _remarks(
    run: FinishedRun, answers: np.ndarray, chances: pd.DataFrame | None, told: bool
) -> Iterator[Note]:
    if run.setup.kind == "task" and not told:
        yield warning(
            "The run was scored with each sample's task told (scenario.kind=task). Here "
            "the model chooses among all labels, which is harder."
        )
    if chances is None:
        yield Note(NOT_CALIBRATED, "no probabilities")
    elif others := int((chances.idxmax(axis=1) != answers).sum()):
        yield Note(
            f"In {others:,} rows another label is likelier than the prediction, which is the "
            "model's answer as the run scored it. To trade one kind of error for another, use "
            "the probabilities."
        )
