"""An origin is the folder that a model comes from: a run's on the server, or a real site's own."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from client_app.protocol.fields import Owner
from client_app.site.model_file import ModelFile
from continual.state import State
from faircfl.config.schema import Config
from faircfl.core.notes import Note
from faircfl.inference.scorer import Scorer


class Origin(Protocol):
    """An origin is opened at one model, and knows all that differs between the kinds of folder.

    Attributes:
        config: the run's configuration, which names only code that may run.
        path: the model's file.
        file: the values in that file.
        shared: the shared model.
    """

    config: Config
    path: Path
    file: ModelFile
    shared: State

    @property
    def is_calibrated(self) -> bool:
        """This is true if any of the models is known to give probabilities."""

    @property
    def notes(self) -> list[Note]:
        """These notes say which model this is, where that is not obvious."""

    def state_of(self, client: str) -> State:
        """Return the state of a client that has trained, or raise a `UserError`."""

    def finished(self, build: Callable[[], Scorer], owner: Owner) -> Scorer:
        """Return the scorer that `build` makes, with its owner's calibration if there is one."""

    def usual_positive(self, labels: list[str]) -> str:
        """Return the one of two labels that says yes, or else the rarer."""
