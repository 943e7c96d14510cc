"""This module reads a model that a site has kept, with the parts that the site added to it."""

import math
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from client_app.protocol.fields import Owner
from client_app.site.model_file import ModelFile
from client_app.site.run_record import SiteRun
from continual.calibration import Calibration
from continual.data.names import printable
from continual.data.types import Spec
from continual.runtime.numbered_models import model_path
from continual.runtime.storage import (
    StateStore,
    UnreadableState,
    Writer,
    delete_file,
    load_state,
    save_state,
    write_atomically,
)
from continual.state import State, first_non_finite
from faircfl.core.errors import UserError

OWN_PARTS_FOLDER = "own-parts"  # each model's personal state, and the calibrations fitted here

_CALIBRATIONS = TypeAdapter(dict[Owner, Calibration])


def delete_own_parts(run_folder: Path, number: int) -> None:
    """Delete what the site has added to a model, before another takes its number."""
    for path in (run_folder / OWN_PARTS_FOLDER).glob(f"{number:06d}.*"):
        delete_file(path)


class KeptModel:
    """A kept model is one of a run's numbered models, in a site's folder for that run.

    The server wrote its file, so no name in that is ever imported or opened.

    Attributes:
        folder: the site's folder for the run.
        path: the model's file.
        record: how the site took part in the run.
        file: the values in the model's file.
        shared: the shared model, as the method's `predictor` takes it.

    Raises:
        UserError: if the model's file or the record is missing, damaged or unsound.
    """

    def __init__(self, folder: Path, number: int) -> None:
        self.folder, self.path = folder, model_path(folder, number)
        self.record = SiteRun.read(folder)
        try:
            stored = load_state(self.path)
            self.file = ModelFile.model_validate(stored.values)
        except (ValueError, TypeError):
            raise self.unusable("its values are not those of a model") from None
        self.shared = State(stored.arrays, self.file.model)
        if problem := self._problem(number):
            raise self.unusable(problem)
        self._state_path = folder / OWN_PARTS_FOLDER / self.path.name
        self._calibrations_path = self._state_path.with_suffix(".json")

    def unusable(self, problem: str) -> UserError:
        """Return the error that says why this model cannot be used."""
        return UserError(printable(f"{self.path} cannot be used: {problem}"))

    @property
    def has_trained(self) -> bool:
        """This is true if the site had trained by the time of this model."""
        return bool(self.file.clients[self.record.name])

    def own_state(self) -> State:
        """Return the site's state as of this model, or raise `UnreadableState`."""
        if not self.has_trained:
            return State()
        if self._state_path.exists():
            return load_state(self._state_path)
        name = self.record.name
        try:
            return StateStore(self.folder, Writer()).read(name, self.file.clients[name][-1])
        except UnreadableState as error:
            raise UnreadableState(f"{self._state_path} is missing, and {error}") from None

    def keep_own_state(self) -> None:
        """Copy the site's state, since the server decides when the original is deleted."""
        if not self._state_path.exists():
            save_state(self._state_path, self.own_state())

    def calibrations(self) -> dict[Owner, Calibration]:
        """Return the calibrations that came with the model, and those that the site has kept."""
        try:
            own = _CALIBRATIONS.validate_json(self._calibrations_path.read_bytes())
        except (FileNotFoundError, ValidationError):  # they can be fitted again
            own = {}
        return own | self.file.calibrations

    def keep_calibration(self, owner: Owner, calibration: Calibration) -> None:
        own = {key: each for key, each in self.calibrations().items() if self.is_fitted_here(key)}
        own[owner] = calibration
        write_atomically(self._calibrations_path, _CALIBRATIONS.dump_json(own))

    def is_fitted_here(self, owner: Owner) -> bool:
        """Return whether the model came without this calibration."""
        return owner not in self.file.calibrations

    def _problem(self, number: int) -> str | None:
        file, agreement = self.file, self.file.agreement
        labels, known = agreement.labels, agreement.known
        if (file.run, file.number) != (self.folder.name, number):
            return f"it is not model {number} of this run"
        if list(file.clients) != [self.record.name]:
            return f"it is not for {self.record.name} alone"
        if len(set(labels)) < len(labels) or len(labels) > agreement.capacity:
            return "its labels do not fit its outputs"
        if not known or len(set(known)) < len(known) or not set(known) <= set(range(len(labels))):
            return "its trained classes are not among its labels"
        if not _is_sound(agreement.spec):
            return "its description of a sample contradicts itself"
        curves = ((each.slope, *each.offsets.values()) for each in file.calibrations.values())
        is_finite = all(math.isfinite(value) for curve in curves for value in curve)
        if not is_finite or first_non_finite(self.shared.arrays):
            return "some of its numbers are not finite"
        return None


def _is_sound(spec: Spec) -> bool:
    if len(spec.shape) != (3 if spec.kind == "image" else 1) or min(spec.shape) < 1:
        return False
    table = spec.table
    return table is None or all(room.column in table.schema.by_key for room in table.rooms)
