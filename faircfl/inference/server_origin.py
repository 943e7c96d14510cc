"""This module opens a model in a run's own folder, which a server or a simulation wrote."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from client_app.hosted import CLIENTS_FOLDER
from client_app.protocol.fields import Owner
from client_app.site.model_file import ModelFile
from continual.data.names import listed
from continual.runtime.numbered_models import model_numbers, model_path
from continual.runtime.storage import StateStore, UnreadableState, Writer
from continual.state import State
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from faircfl.inference.scorer import Scorer
from fairness.bins import usual_positive
from server_app.opening import stored_config
from server_app.store.models import MODEL_FILE, read_model
from server_app.store.records import Status
from server_app.store.stored_run import StoredRun, last_status
from server_app.trust.gate import FOR_PREDICTING
from server_app.trust.user_code import Code


class ServerOrigin:
    """This `Origin` is a run's folder. Its arguments are as for `FinishedRun`.

    Attributes:
        status: the run's latest status, which may be later than the model.
    """

    def __init__(
        self,
        folder: Path,
        state_dir: str | Path | None,
        device: str,
        number: int | None,
        code: Code,
        objects: Mapping[str, object],
    ) -> None:
        self.config = stored_config(
            folder, [f"device={device}"], code=code, objects=objects, needs=FOR_PREDICTING
        )
        self._folder = Path(self.config.output)
        self.status = last_status(self._folder)
        self.path = _model_path(self._folder, self.status, number)
        stored = read_model(self._folder, self.path)
        self.file = ModelFile.model_validate(stored.values)
        self.shared = State(stored.arrays, self.file.model)
        if state_dir:
            self._states_folder = Path(state_dir, self.file.run).expanduser()
        else:
            self._states_folder = self._folder / CLIENTS_FOLDER

    @property
    def is_calibrated(self) -> bool:
        return bool(self.file.calibrations)

    @property
    def notes(self) -> list[Note]:
        status, file = self.status, self.file
        notes = []
        if not status.is_finished or file.number < status.model:
            notes.append(Note(f"This is model {file.number}, from round {file.round}."))
        withdrawn = {*status.withdrawn, status.withdrawing}
        if still_held := [client for client in withdrawn if client in file.clients]:
            notes.append(warning(f"This model is from before {listed(still_held)} was withdrawn."))
        return notes

    def state_of(self, client: str) -> State:
        version = self.file.clients[client][-1]
        try:
            return StateStore(self._states_folder, Writer()).read(client, version)
        except UnreadableState as error:
            raise UserError(
                f"the state of {client} {error}. A real site keeps its own: at that site, name its "
                "folder in place of the run's, or give it as --state-dir (state_dir in Python)"
            ) from None

    def finished(self, build: Callable[[], Scorer], owner: Owner) -> Scorer:
        return replace(build(), calibration=self.file.calibrations.get(owner))

    def usual_positive(self, labels: list[str]) -> str:
        final = StoredRun.open(self._folder).final()
        if final.bins:
            return usual_positive(final.labels, final.bins.values())
        return usual_positive(labels, [[{}, {}]])  # without counts, only the names can decide


def _model_path(folder: Path, status: Status, number: int | None) -> Path:
    """Return the file of the run's model with this number, or of its newest for None."""
    numbers = model_numbers(folder)
    if not (folder / MODEL_FILE).exists() and not status.is_finished:
        raise UserError(f"{folder} is not finished, and no period has left it a model yet")
    if number is None or (number == status.model and number not in numbers):
        return folder / MODEL_FILE
    if number not in numbers:
        kept = sorted({*numbers, status.model} - {0}, reverse=True)
        raise UserError(f"{folder} has no model {number}. It has: {listed(kept)}")
    return model_path(folder, number)
