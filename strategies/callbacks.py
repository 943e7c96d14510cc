"""Following a run round by round."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faircfl.config.plugins import imported
from faircfl.config.validation import unknown
from faircfl.core.errors import UserError
from strategies.round import RoundRecord

BUILT_IN = {
    "tensorboard": "strategies.tracking.TensorBoard",
    "mlflow": "strategies.tracking.MLflow",
}


@dataclass(frozen=True)
class RunStart:
    id: str  # the same when the run resumes
    folder: Path
    config: Mapping[str, Any]
    round: int  # the first that will be played now


class Callback:
    """Override any of the three. A plain function of a `RoundRecord` will do for `on_round`."""

    def on_start(self, start: RunStart) -> None:
        """When the run starts or resumes."""

    def on_round(self, record: RoundRecord) -> None:
        """When a round is on disk."""

    def on_end(self, figures: Mapping[str, float | None] | None) -> None:
        """With the closing table's figures, or with None if the run stopped early."""


CallbackLike = Callback | Callable[[RoundRecord], object]


def load_callbacks(names: Iterable[str]) -> list[CallbackLike]:
    callbacks = []
    for name in names:
        if "." not in name and name not in BUILT_IN:
            raise unknown("callback", name, [*BUILT_IN, "MODULE.NAME"])
        found = imported(BUILT_IN.get(name, name), "callbacks")
        callbacks.append(found() if isinstance(found, type) else found)
    return callbacks


class Callbacks:
    """Calls each in turn. One that fails stops the run, which can be resumed."""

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
        """What ended the run matters more than a callback's failure to close."""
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
        raise UserError(f"the callback {name} failed: {error!r}") from error
