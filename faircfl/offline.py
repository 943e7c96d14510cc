"""This module sets up environments in which Flower and Ray contact no host of their own accord."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from client_app.ray_home import LASTING_HOME, flower_home, private_home
from faircfl.core.quiet import QUIET


def flower_environment(program: str, flwr_home: Path | None = None) -> dict[str, str]:
    """Return the environment for one of Flower's programs, and for everything that it starts.

    Args:
        program: its name, such as `flwr` or `flower-supernode`.
        flwr_home: the folder for Flower's own files. None is the user's usual one.
    """
    flwr_home = flwr_home or flower_home()
    environment = os.environ | QUIET
    if program != "flower-supernode":  # a site starts no Ray, and its paths may begin with ~
        environment |= private_home(flwr_home / LASTING_HOME)
    # Flower starts its helpers by name, and they must be those of this installation.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return environment | {"PATH": path, "FLWR_HOME": str(flwr_home)}


@contextmanager
def ray_environment() -> Iterator[None]:
    """Set this process's environment for starting Ray, with a temporary private home folder."""
    with (
        tempfile.TemporaryDirectory(prefix="faircfl-") as home,
        _with_variables(QUIET | private_home(Path(home))),
    ):
        yield


def ray_driver_environment() -> AbstractContextManager[None]:
    """Set this process's environment for joining a Ray cluster.

    HOME stays as it is: it may hold Ray's token, and only the cluster's head probes for a cloud.
    """
    defaults = {
        # Else Ray puts this machine's outward address in the place of 127.0.0.1.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # else Ray warns that its default will change
        "RAY_NUM_REDIS_GET_RETRIES": "2",  # its 20 take minutes on a port that is not Ray's
    }
    unset = {name: value for name, value in defaults.items() if name not in os.environ}
    return _with_variables(QUIET | unset)


@contextmanager
def _with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and afterwards restore what they were."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
