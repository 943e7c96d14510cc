"""Predicting with a finished run's model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from client_app.hosting import CLIENTS_FOLDER
from client_app.messages import Agreement
from continual.data.edges import encode_images
from continual.data.encoders import EDGES
from continual.data.scaling import prepare
from continual.devices import make_setup
from continual.methods.alone import AloneState, method_of
from continual.methods.base import Method, Predictor, Setup
from continual.models.base import Architecture
from continual.prediction import answers, class_scores
from continual.state import State
from continual.storage import StateStore, Writer, load_state
from faircfl.config.objects import given_again
from faircfl.core.errors import UserError
from server_app.opening import stored_config
from server_app.session import MODEL_FILE
from server_app.stored_run import is_finished


@dataclass(frozen=True)
class Model:
    """A finished run's model."""

    agreement: Agreement
    setup: Setup
    method: Method
    predictor: Predictor
    encoder: str | None = None

    @property
    def classes(self) -> list[str]:
        """The labels that the federation trained on."""
        return [self.agreement.labels[index] for index in self.agreement.known]

    def predict(
        self, samples: np.ndarray, among: Sequence[str] | None = None, task: int = 0
    ) -> list[str]:
        """A label for each raw sample, in the form of `agreement.spec`.

        A run on `data.encoder=edges` also takes the images themselves.
        For task-incremental use, `among` is the task's labels and `task` its number.
        """
        spec, labels = self.agreement.spec, self.agreement.labels
        if self.encoder == EDGES and samples.ndim == 4:
            _require_pixels(samples)
            samples = encode_images(samples)
        if samples.shape[1:] != spec.shape:
            raise UserError(
                f"each sample must have the shape {spec.shape}, not {samples.shape[1:]}"
            )
        if spec.kind == "image":
            _require_pixels(samples)
        if strangers := sorted(set(among or ()).difference(labels)):
            raise UserError(f"the federation never met the class {strangers[0]!r}")
        x = torch.from_numpy(prepare(spec, samples, self.agreement.scaling)).to(self.setup.device)
        x = self.method.encode(self.setup, x)
        allowed = [labels.index(label) for label in among or self.classes]
        return [labels[i] for i in answers(class_scores(self.predictor, x, task), allowed)]


def _require_pixels(images: np.ndarray) -> None:
    if images.dtype != np.uint8:
        raise UserError(f"images must be uint8, from 0 to 255, not {images.dtype}")


def load_model(
    folder: str | Path,
    client: str | None = None,
    state_dir: str | Path | None = None,
    *,
    method: Method | None = None,
    model: Architecture | None = None,
) -> Model:
    """Under methods where each client has its own model, `client` names whose.

    Where that is a correction to a shared model, None gives the shared one.
    `state_dir` is then a real site's state folder; a simulation's states are in the run folder.
    `method` and `model` are the run's objects, if it needs them to resume.
    """
    config = given_again(stored_config(Path(folder), ["device=auto"]), method=method, model=model)
    path = Path(config.output)
    if not is_finished(path):
        raise UserError(f"{path} is not finished, so it has no final model")
    stored = load_state(path / MODEL_FILE)
    agreement = Agreement.model_validate(stored.values["agreement"])
    setup = make_setup(config, agreement.spec, agreement.capacity)
    method, own = method_of(config), State()
    if method.personal and (client is not None or not method.has_shared_model):
        if client not in (versions := stored.values["clients"]):
            raise UserError(f"each client has its own model; name one of {', '.join(versions)}")
        states = Path(state_dir, stored.values["run"]) if state_dir else path / CLIENTS_FOLDER
        for version in versions[client]:
            own = StateStore(states, Writer()).read(str(client), version)
    if config.train_alone:
        agreement.known = AloneState.of(own).known
    predictor = method.predictor(setup, State(stored.arrays, stored.values["model"]), own)
    return Model(agreement, setup, method, predictor, config.data.get("encoder"))
