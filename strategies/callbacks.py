"""A callback is the user's code that follows a run round by round."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faircfl.config.plugins import import_object
from faircfl.config.validation import unknown_name_error
from faircfl.core.errors import UserError
from faircfl.core.places import traceback_of, user_code_location
from strategies.round import RoundRecord

BUILT_IN = {
    "tensorboard": "faircfl.TensorBoard",
    "mlflow": "faircfl.MLflow",
}


@dataclass(frozen=True)
class RunStart:
    """This is what a callback is told when a run starts or resumes.

    Attributes:
        id: the run's id, which is the same when it resumes.
        folder: the run folder.
        config: the run's configuration, as nested dictionaries.
        round: the first round that will be played now.
    """

    id: str
    folder: Path
    config: Mapping[str, Any]
    round: int


class Callback:
    """This is the base of a callback. Override any of its three methods.

    Where only `on_round` is needed, a plain function of a `RoundRecord` will do as a callback.
    """

    def on_start(self, start: RunStart) -> None:
        """This is called when the run starts or resumes."""

    def on_round(self, record: RoundRecord) -> None:
        """This is called with each round's record, once the round is on disk."""

    def on_end(self, figures: Mapping[str, float | None] | None) -> None:
        """This is called with the closing table's figures, or None if the run stopped early."""


CallbackLike = Callback | Callable[[RoundRecord], object]


def load_callbacks(names: Iterable[str]) -> list[CallbackLike]:
    """Return the callbacks that the setting `callbacks` names. A class is instantiated."""
    callbacks = []
    for name in names:
        if "." not in name and name not in BUILT_IN:
            raise unknown_name_error("callback", name, [*BUILT_IN, "MODULE.NAME"])
        found = import_object(BUILT_IN.get(name, name), "callbacks")
        callbacks.append(found() if isinstance(found, type) else found)
    return callbacks


class Callbacks:
    """This calls a run's callbacks in turn. One that fails stops the run, which can be resumed."""

    def __init__(self, callbacks: Iterable[CallbackLike]) -> None:
        self._waiting, self._started = list(callbacks), list[CallbackLike]()
        for each in self._waiting:
            if isinstance(each, type) or not (isinstance(each, Callback) or callable(each)):
                raise UserError(f"the callback {each!r} must be a function or a Callback object")

    def __bool__(self) -> bool:
        return bool(self._started)

    def start(self, start: RunStart) -> None:
        for callback in self._waiting:
            _call(callback, "on_start", start)
            self._started.append(callback)

    def round(self, record: RoundRecord) -> None:
        for callback in self._started:
            _call(callback, "on_round", record)

    def end(self, figures: Mapping[str, float | None]) -> None:
        while self._started:
            _call(self._started.pop(0), "on_end", figures)

    def abandon(self) -> None:
        """End the callbacks of a run that stopped early. Their errors must not hide its cause."""
        while self._started:
            with suppress(UserError):
                _call(self._started.pop(0), "on_end", None)


def _call(callback: CallbackLike, hook: str, argument: Any) -> None:
    try:
        if isinstance(callback, Callback):
            getattr(callback, hook)(argument)
        elif hook == "on_round":
            callback(argument)
    except Exception as error:
        name = getattr(callback, "__name__", type(callback).__name__)
        where = f"\n{traceback_of(error)}" if user_code_location(error) else ""
        raise UserError(f"the callback {name} failed: {error!r}{where}") from error
