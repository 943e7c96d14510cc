"""An environment in which Flower and Ray contact no host of their own accord."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from client_app.ray_home import LASTING_HOME, flower_home, private_home
from faircfl.core.quiet import QUIET


def flower_environment(program: str, flwr_home: Path | None = None) -> dict[str, str]:
    """For one of Flower's programs and everything that it starts."""
    # Flower starts its helpers by name, and they must be those of this installation.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    flwr_home = flwr_home or flower_home()
    for_ray = {} if program == "flower-supernode" else private_home(flwr_home / LASTING_HOME)
    return os.environ | QUIET | for_ray | {"PATH": path, "FLWR_HOME": str(flwr_home)}


@contextmanager
def ray_environment() -> Iterator[None]:
    """For starting Ray."""
    with (
        tempfile.TemporaryDirectory(prefix="faircfl-") as home,
        _variables(QUIET | private_home(Path(home))),
    ):
        yield


def ray_driver_environment() -> AbstractContextManager[None]:
    """For joining a cluster. Only its head makes the probe, and HOME may hold Ray's token."""
    joining = {
        # Else Ray puts this machine's outward address in the place of 127.0.0.1.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # else Ray warns that its default will change
        "RAY_NUM_REDIS_GET_RETRIES": "2",  # its 20 take minutes on a port that is not Ray's
    }
    return _variables(QUIET | {name: os.environ.get(name, v) for name, v in joining.items()})


@contextmanager
def _variables(variables: Mapping[str, str]) -> Iterator[None]:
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
