"""This module opens a model in a real site's own folder, with nothing from the server's."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from client_app.protocol.fields import Owner
from client_app.site import log, policy_file
from client_app.site.calibration import ROWS_FOR_OFFSETS, fit_at_site
from client_app.site.folder import RUN_ID, run_ids
from client_app.site.kept_model import KeptModel
from client_app.site.periods import Periods
from continual.calibration import Calibration
from continual.data.names import listed
from continual.runtime.numbered_models import model_numbers, model_path
from continual.runtime.storage import UnreadableState
from continual.state import State
from faircfl.core.errors import UserError
from faircfl.core.notes import Note
from faircfl.inference.scorer import Scorer
from faircfl.inference.site_code import admit_at_site
from fairness.bins import usual_positive
from server_app.store.stored_run import ROUNDS_FILE, STATUS_FILE, is_run_folder
from server_app.trust.gate import FOR_PREDICTING
from server_app.trust.user_code import Code


def is_at_site(folder: Path) -> bool:
    """Return whether a resolved path is a site's folder, or its folder for one run."""
    if _is_for_one_run(folder):
        return True
    is_marked = any((folder / name).exists() for name in (log.FILE, policy_file.FILE))
    has_runs = any(_is_for_one_run(folder / run) for run in run_ids(folder))
    return not is_run_folder(folder) and (is_marked or has_runs)


def _is_for_one_run(folder: Path) -> bool:
    is_servers = any((folder / name).exists() for name in (STATUS_FILE, ROUNDS_FILE))
    return bool(RUN_ID.fullmatch(folder.name)) and folder.is_dir() and not is_servers


class SiteOrigin:
    """This `Origin` is a folder that `is_at_site`. Its arguments are as for `FinishedRun`.

    Attributes:
        kept: the model, with the site's record of its run.
    """

    def __init__(
        self,
        folder: Path,
        device: str,
        number: int | None,
        code: Code,
        objects: Mapping[str, object],
    ) -> None:
        run_folder, *others = _runs_with_models(folder)
        numbers = model_numbers(run_folder)
        if number is not None and number not in numbers:
            raise UserError(f"{run_folder} has no model {number}. It has: {listed(numbers[::-1])}")
        self.kept = kept = KeptModel(run_folder, number or numbers[-1])
        self.path, self.file, self.shared = kept.path, kept.file, kept.shared
        try:
            self.config = kept.record.config(run_folder).model_copy(update={"device": device})
        except ValueError:
            raise kept.unusable("the run's settings contradict each other") from None
        self._code = code
        admit_at_site(self.config, run_folder.parent, FOR_PREDICTING, code, objects)
        self.notes: list[Note] = []
        if others:
            ids = listed((each.name for each in others), 5)
            self.notes.append(
                Note(
                    f"This is run {run_folder.name}, which last sent this site a model. For "
                    f"another, name its folder in {folder}: {ids}."
                )
            )
        self.notes.append(Note(f"This is model {kept.file.number}, from round {kept.file.round}."))

    @property
    def is_calibrated(self) -> bool:
        return bool(self.kept.calibrations())

    @cached_property
    def periods(self) -> Periods:
        """These are the site's own rows. Reading them may raise a `UserError` or an `OSError`."""
        admit_at_site(self.config, self.kept.folder.parent, ["data"], self._code, {})
        return Periods.of(self.kept)

    def state_of(self, client: str) -> State:
        try:
            return self.kept.own_state()
        except UnreadableState as error:
            raise UserError(
                f"this site's personal part of model {self.file.number} is lost: {error}. Restore "
                "it from a backup, or use another --model, or any shared one with --shared"
            ) from None

    def finished(self, build: Callable[[], Scorer], owner: Owner) -> Scorer:
        scorer = self._tried(build)
        return replace(scorer, calibration=self._calibration(scorer, owner))

    def usual_positive(self, labels: list[str]) -> str:
        rows = Counter[str]()
        with suppress(UserError, OSError):  # then only the names can decide
            rows = self.periods.training_rows
        return usual_positive(labels, [[{0: rows[label]} for label in labels]])

    def _tried(self, build: Callable[[], Scorer]) -> Scorer:
        """Build a scorer and try it on one sample, since the server may have sent any arrays."""
        agreement = self.file.agreement
        try:
            scorer = build()
            shape = scorer.scores(np.zeros((1, *agreement.spec.raw_shape), np.uint8)).shape
        except UserError:
            raise
        except Exception as error:
            problem = f"it does not fit the run's method ({type(error).__name__}: {error})"
            raise self.kept.unusable(problem) from None
        if shape != (1, agreement.capacity):
            raise self.kept.unusable("it does not give a score for each of its labels")
        return scorer

    def _calibration(self, scorer: Scorer, owner: Owner) -> Calibration | None:
        """Return the stored calibration, or fit one if that failed when the model arrived."""
        found, cause = self.kept.calibrations().get(owner), "the site has no validation rows"
        try:
            found = found or fit_at_site(
                scorer.method, scorer.setup, scorer.predictor, scorer.agreement, self.periods
            )
        except (UserError, OSError) as error:
            cause = str(error).rstrip(".")
        if found is None:
            self._note(Note(f"The {owner} model could not be calibrated here: {cause}."))
        elif self.kept.is_fitted_here(owner) and found.samples < ROWS_FOR_OFFSETS:
            self._note(
                Note(
                    f"The {owner} model's probabilities are rough, as they rest on only "
                    f"{found.samples} of this site's rows."
                )
            )
        return found

    def _note(self, note: Note) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _runs_with_models(folder: Path) -> list[Path]:
    """Return the folders of the runs that have sent a model, the latest to do so first."""
    runs = [folder] if _is_for_one_run(folder) else [folder / run for run in run_ids(folder)]
    arrivals = {
        run: model_path(run, numbers[-1]).stat().st_mtime_ns
        for run in runs
        if (numbers := model_numbers(run))
    }
    if not arrivals:
        raise UserError(
            f"no model has arrived in {folder} yet. A run sends one whenever a period is learnt"
        )
    return sorted(arrivals, key=arrivals.__getitem__, reverse=True)
