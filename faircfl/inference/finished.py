"""A run's models: the shared one, and each client's own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor

from client_app.hosted import CLIENTS_FOLDER
from client_app.protocol import Agreement, Owner
from continual.building import make_setup, method_of
from continual.calibration import Calibration
from continual.data.names import listed, natural_key
from continual.data.scaling import prepare
from continual.data.tables.categories import CategoryCounts
from continual.methods.alone import AloneState
from continual.methods.base import Method, Predictor, Setup
from continual.prediction import BATCH, answers, class_scores
from continual.runtime.storage import StateStore, Unreadable, Writer, load_state
from continual.state import State
from faircfl.config.objects import given_again
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from server_app.opening import stored_config
from server_app.store.models import MODEL_FILE, model_numbers, model_path
from server_app.store.records import Status
from server_app.store.stored_run import last_status


@dataclass(frozen=True)
class Scorer:
    """One model, on raw samples in the form of `agreement.spec`."""

    agreement: Agreement
    setup: Setup
    method: Method
    predictor: Predictor
    calibration: Calibration | None = None

    @property
    def labels(self) -> list[str]:
        """Those that it can give, in natural order."""
        return sorted((self.agreement.labels[i] for i in self.agreement.known), key=natural_key)

    def scores(self, raw: np.ndarray, task: int = 0) -> np.ndarray:
        """Features can be far larger than the samples, so only a batch of them exists at a time."""
        batches = (self._encoded(raw[start : start + BATCH]) for start in range(0, len(raw), BATCH))
        found = [class_scores(self.predictor, x, task) for x in batches]
        return np.concatenate(found or [np.zeros((0, self.agreement.capacity), np.float32)])

    def answers(self, scores: np.ndarray, among: Sequence[str] | None = None) -> list[str]:
        return [self.agreement.labels[i] for i in answers(scores, self._allowed(among))]

    def probabilities(
        self, scores: np.ndarray, labels: Sequence[str], among: Sequence[str] | None = None
    ) -> np.ndarray | None:
        """A column for each of the `labels`, of zeros where this model may not give that one."""
        if self.calibration is None:
            return None
        allowed, found = self._allowed(among), np.zeros((len(scores), len(labels)))
        chances = self.calibration.probabilities(
            torch.from_numpy(scores[:, allowed]).double(), allowed
        )
        found[:, [labels.index(self.agreement.labels[i]) for i in allowed]] = chances.numpy()
        return found

    def _allowed(self, among: Sequence[str] | None) -> list[int]:
        labels = self.agreement.labels
        if strangers := sorted(set(among or ()).difference(labels)):
            raise UserError(f"the federation never met the class {strangers[0]!r}")
        return sorted({*map(labels.index, among)}) if among else self.agreement.known

    def _encoded(self, raw: np.ndarray) -> Tensor:
        x = torch.from_numpy(prepare(self.agreement.spec, raw, self.agreement.scaling))
        return self.method.encode(self.setup, x.to(self.setup.device))


class _ModelFile(BaseModel):
    """What `model.safetensors` holds beside its arrays. Format 1 has no more than `run`."""

    model: dict[str, object]
    agreement: Agreement
    clients: dict[str, list[int]]  # each one's last version, if it ever trained
    run: str
    calibrations: dict[Owner, Calibration] = Field(default_factory=dict)
    categories: CategoryCounts = Field(default_factory=dict)
    number: int = 1
    round: int | None = None  # that left it


def _model_file(folder: Path, status: Status, number: int | None) -> Path:
    numbers = model_numbers(folder)
    if not (folder / MODEL_FILE).exists() and not status.is_finished:
        raise UserError(f"{folder} is not finished, and no period has left it a model yet")
    newest = status.model or 1  # format 1 numbered none
    if number is None or (number == newest and number not in numbers):
        return folder / MODEL_FILE
    if number not in numbers:
        kept = sorted({*numbers, newest}, reverse=True)
        raise UserError(f"{folder} has no model {number}. It has: {listed(kept)}")
    return model_path(folder, number)


class FinishedRun:
    """`state_dir` is a real site's state folder. `objects` are those that the run was given.

    A `portable` model runs on the CPU in float32, whatever the run used. `number` names one of
    the run's numbered models, and None its newest.
    """

    def __init__(
        self,
        folder: str | Path,
        state_dir: str | Path | None = None,
        portable: bool = False,
        number: int | None = None,
        **objects: object,
    ) -> None:
        device = "device=cpu" if portable else "device=auto"
        self.config: Config = given_again(stored_config(Path(folder), [device]), **objects)
        self.path = Path(self.config.output)
        self.status = last_status(self.path)
        self.file = _model_file(self.path, self.status, number)
        stored = load_state(self.file)
        self._file = _ModelFile.model_validate(stored.values)
        self._shared = State(stored.arrays, self._file.model)
        self.agreement, self.categories = self._file.agreement, self._file.categories
        self.setup = make_setup(self.config, self.agreement.spec, self.agreement.capacity)
        if portable:
            self.setup = replace(self.setup, bfloat16=False)
        self.method = method_of(self.config)
        self._states = self.path / CLIENTS_FOLDER
        if state_dir:
            self._states = Path(state_dir, self._file.run).expanduser()

    @property
    def labels(self) -> list[str]:
        """Those that it trained on, in natural order."""
        return sorted((self.agreement.labels[i] for i in self.agreement.known), key=natural_key)

    @property
    def notes(self) -> list[Note]:
        """Which model this is, unless it is simply a finished run's last."""
        status, file = self.status, self._file
        found = []
        if not status.is_finished or file.number < status.model:
            found.append(
                Note(f"This is model {file.number}, from round {file.round or status.round}.")
            )
        if held := [n for n in {*status.withdrawn, status.withdrawing} if n in file.clients]:
            found.append(warning(f"This model is from before {listed(held)} was withdrawn."))
        return found

    @property
    def personal_clients(self) -> list[str]:
        """The clients that have a model of their own."""
        trained = (name for name, versions in self._file.clients.items() if versions)
        return sorted(trained, key=natural_key) if self.method.personal else []

    def scorer(self, client: str | None = None) -> Scorer:
        """The client's model, which is the shared one unless it has its own."""
        method, agreement, own = self.method, self.agreement, State()
        if method.personal and (client is not None or not method.has_shared_model):
            if client not in (clients := self._file.clients):
                raise UserError(f"each client has its own model; name one of {listed(clients, 30)}")
            for version in clients[str(client)]:
                own = self._state(str(client), version)
        if self.config.train_alone:
            agreement = agreement.model_copy(update={"known": AloneState.of(own).known})
        calibration = self._file.calibrations.get(
            "personal" if client in self.personal_clients else "shared"
        )
        predictor = method.predictor(self.setup, self._shared, own)
        return Scorer(agreement, self.setup, method, predictor, calibration)

    def _state(self, client: str, version: int) -> State:
        try:
            return StateStore(self._states, Writer()).read(client, version)
        except Unreadable as error:
            raise UserError(
                f"the state of {client} {error}. A real site keeps its own: at that site, give "
                "its state folder as --state-dir (state_dir in Python)"
            ) from None
