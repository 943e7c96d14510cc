"""This module is the first of faircfl that a Ray worker imports.

A worker has the current folder first on its search path, where a user's file could hide one of our
packages. So work reaches it as bytes, which are unpickled only once the path has been mended, and
this module imports none of `faircfl.core.places.PACKAGES` at its top.
"""

import pickle
from collections.abc import Callable
from functools import cache
from typing import Any

from flwr.clientapp import ClientApp

from faircfl.core.places import search_current_folder_last


def call_pickled(function: bytes) -> Any:
    """Mend the search path, then unpickle a function without arguments and return its result."""
    search_current_folder_last()
    return pickle.loads(function)()


class ClientAppStandIn(ClientApp):
    """This stands in for the `ClientApp` in the driver, and unpickles as the real one in a worker.

    Args:
        objects: the run's Python objects by group, pickled by value.
    """

    def __init__(self, objects: bytes) -> None:
        super().__init__()
        self._objects = objects

    def __reduce__(self) -> tuple[Callable[[bytes], ClientApp], tuple[Any, ...]]:
        return _real_client_app, (self._objects,)


@cache
def _real_client_app(objects: bytes) -> ClientApp:
    """Return a worker's `ClientApp`. It is cached, because every message asks for it again."""
    search_current_folder_last()
    from ray import cloudpickle

    from client_app.app import remote_app

    return remote_app(cloudpickle.loads(objects))
