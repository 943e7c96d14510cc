"""The ClientApp on its way to Ray's workers, which get it as a pickle from this process."""

from collections.abc import Callable
from functools import cache
from typing import Any

from flwr.clientapp import ClientApp

from faircfl.core.places import search_current_folder_last


class TravellingApp(ClientApp):
    """`objects` are the run's Python objects, pickled by value."""

    def __init__(self, objects: bytes) -> None:
        super().__init__()
        self._objects = objects

    def __reduce__(self) -> tuple[Callable[[bytes], ClientApp], tuple[Any, ...]]:
        return _in_worker, (self._objects,)


@cache
def _in_worker(objects: bytes) -> ClientApp:
    search_current_folder_last()  # before any of the packages that it could hide is imported
    from ray import cloudpickle

    from client_app.app import app_with

    return app_with(cloudpickle.loads(objects))
