"""An environment in which Flower and Ray contact no host of their own accord."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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
    with tempfile.TemporaryDirectory(prefix="faircfl-") as home:
        variables = QUIET | private_home(Path(home))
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
