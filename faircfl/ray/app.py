"""What Ray's workers get as pickles from this process: the ClientApp, or a sweep's run."""

import pickle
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

    from client_app.app import remote_app

    return remote_app(cloudpickle.loads(objects))


def run_in_worker(job: bytes) -> tuple[bool, str]:
    """`job` is the arguments of `carry_out`."""
    search_current_folder_last()
    from faircfl.sweeps.job import carry_out

    return carry_out(*pickle.loads(job))
