"""An environment in which Flower and Ray contact no host of their own accord."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def private_home(home: Path) -> dict[str, str]:
    """Ray asks cloud metadata addresses where it is, unless its home holds a cluster's file."""
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    real = Path.home()
    variables = {
        "HOME": str(home),
        "USERPROFILE": str(home),
        # Downloads, models and Flower's connections stay where the user has them.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(real / ".cache")),
        "FLWR_HOME": os.environ.get("FLWR_HOME", str(real / ".flwr")),
    }
    if "RAY_ADDRESS" not in os.environ:
        # Loopback, instead of the address that Ray finds by routing towards a public DNS server.
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    return QUIET | variables


@contextmanager
def ray_environment() -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="faircfl-") as home:
        variables = private_home(Path(home))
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
