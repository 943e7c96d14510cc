"""This module opens the models that a run has stored: the shared one, and each client's own."""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from client_app.hosted import CLIENTS_FOLDER
from client_app.protocol import Agreement, Owner
from continual.building import make_setup, method_of
from continual.calibration import Calibration
from continual.data.encoders.checkpoint import EDGES
from continual.data.names import listed, natural_key
from continual.data.readers.images import image_side
from continual.data.tables.hashed.categories import CategoryCounts
from continual.methods.alone import AloneState
from continual.runtime.storage import StateStore, UnreadableState, Writer
from continual.state import State
from faircfl.config.objects import with_checked_objects
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from faircfl.inference.scorer import Scorer, trained_labels
from server_app.opening import stored_config
from server_app.store.models import MODEL_FILE, model_numbers, model_path, read_model
from server_app.store.records import Status
from server_app.store.stored_run import last_status
from server_app.trust.gate import FOR_PREDICTING
from server_app.trust.user_code import Code


class _ModelFile(BaseModel):
    """A model's file holds these values beside its arrays."""

    model: dict[str, object]
    agreement: Agreement
    clients: dict[str, list[int]]  # the version of each client's last state, if it ever trained
    run: str
    calibrations: dict[Owner, Calibration]
    categories: CategoryCounts
    number: int
    round: int  # the round that left this model


def _model_file(folder: Path, status: Status, number: int | None) -> Path:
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


class FinishedRun:
    """A finished run is a run's folder, opened at its end or at a period that left a model.

    Args:
        folder: the run's folder.
        state_dir: a real site's state folder. A simulation's states are in the run's folder.
        portable: whether to compute on the CPU in float32, whatever the run used.
        number: which of the run's numbered models to open, or None for the newest.
        code: the code that the user has named.
        objects: the `method` and `model` that the run was given as Python objects.

    Attributes:
        config: the run's configuration.
        path: the run's folder.
        status: the run's latest status, which may be later than the model.
        file: the model's file.
        id: the run's id.
        number: the model's number.
        agreement: the form of the samples, their scaling and the labels.
        categories: for each column of categories, how often training saw each code.
        setup: the device and the precision to compute with.
        method: the run's method.
    """

    def __init__(
        self,
        folder: str | Path,
        state_dir: str | Path | None = None,
        portable: bool = False,
        number: int | None = None,
        code: Code = (),
        **objects: object,
    ) -> None:
        device = "device=cpu" if portable else "device=auto"
        config = stored_config(
            Path(folder), [device], code=code, objects=objects, needs=FOR_PREDICTING
        )
        self.config: Config = with_checked_objects(config, **objects)
        self.path = Path(self.config.output)
        self.status = last_status(self.path)
        self.file = _model_file(self.path, self.status, number)
        stored = read_model(self.path, self.file)
        self._file = _ModelFile.model_validate(stored.values)
        self._shared = State(stored.arrays, self._file.model)
        self.id, self.number = self._file.run, self._file.number
        self.agreement = self._file.agreement
        self.categories = self._file.categories
        self.setup = make_setup(self.config, self.agreement.spec, self.agreement.capacity)
        if portable:
            self.setup = replace(self.setup, bfloat16=False)
        self.method = method_of(self.config)
        if state_dir:
            self._states_folder = Path(state_dir, self._file.run).expanduser()
        else:
            self._states_folder = self.path / CLIENTS_FOLDER

    @property
    def labels(self) -> list[str]:
        """Return the labels that the federation trained on, in natural order."""
        return trained_labels(self.agreement)

    @property
    def is_calibrated(self) -> bool:
        """Return whether any of the run's models gives probabilities."""
        return bool(self._file.calibrations)

    @property
    def notes(self) -> list[Note]:
        """Return notes that say which model this is, unless it is simply a finished run's last."""
        status, file = self.status, self._file
        notes = []
        if not status.is_finished or file.number < status.model:
            notes.append(Note(f"This is model {file.number}, from round {file.round}."))
        withdrawn = {*status.withdrawn, status.withdrawing}
        if still_held := [client for client in withdrawn if client in file.clients]:
            notes.append(warning(f"This model is from before {listed(still_held)} was withdrawn."))
        return notes

    @property
    def personal_clients(self) -> list[str]:
        """Return the clients that have a model of their own, in natural order."""
        if not self.method.personal:
            return []
        trained = (client for client, versions in self._file.clients.items() if versions)
        return sorted(trained, key=natural_key)

    @property
    def takes_images(self) -> bool:
        """Return whether the run's data was images, be they pixels or encoded."""
        spec, data = self.agreement.spec, self.config.data
        if spec.kind == "image" or spec.encoded_from:
            return True
        # Format 1 did not record what an encoder took, but only readers of text have a length.
        return data.get("encoder") == EDGES or (bool(data.get("encoder")) and "length" not in data)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Return the channels, height and width of the images that the model or encoder takes."""
        spec, data = self.agreement.spec, self.config.data
        if spec.kind == "image":
            return spec.shape
        side = image_side(data.get("size"), data.get("encoder"))
        return spec.encoded_from or (1 if data.get("grey") else 3, side, side)

    def require_shared_model(self) -> None:
        if not self.method.has_shared_model:
            raise UserError("this run has no shared model: each client has only its own")

    def scorer(self, client: str | None = None) -> Scorer:
        """Return a client's model, which is the shared one unless the client has its own.

        Raises:
            UserError: if the client is unknown or its state cannot be read, or if `client` is
                None and the run has no shared model.
        """
        own = State()
        if self.method.personal and (client is not None or not self.method.has_shared_model):
            own = self._state_of(client)
        agreement = self.agreement
        if self.config.train_alone:
            agreement = agreement.model_copy(update={"known": AloneState.of(own).known})
        owner: Owner = "personal" if client in self.personal_clients else "shared"
        predictor = self.method.predictor(self.setup, self._shared, own)
        calibration = self._file.calibrations.get(owner)
        return Scorer(agreement, self.setup, self.method, predictor, calibration)

    def _state_of(self, client: str | None) -> State:
        """Return a client's state as of this model. It is empty if the client never trained."""
        clients = self._file.clients
        if client is None or client not in clients:
            raise UserError(f"each client has its own model; name one of {listed(clients, 30)}")
        if not clients[client]:
            return State()
        try:
            return StateStore(self._states_folder, Writer()).read(client, clients[client][-1])
        except UnreadableState as error:
            raise UserError(
                f"the state of {client} {error}. A real site keeps its own: at that site, give "
                "its state folder as --state-dir (state_dir in Python)"
            ) from None
