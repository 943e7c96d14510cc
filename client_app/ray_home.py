"""Ray gets a private home folder, so that it does not probe cloud metadata addresses.

Ray probes them at every start, even with usage statistics off, unless `~/ray_bootstrap_config.yaml`
exists. The user's own home is not ours to write to.
"""

import os
import sys
from pathlib import Path

from faircfl.core.private import make_private

USER_HOME = "FAIRCFL_USER_HOME"
# Inside Flower's own folder: the SuperLink that `flwr run` starts outlives the command.
LASTING_HOME = "faircfl-home"
LOCAL_SUPERLINK = "local-superlink"  # and this holds that SuperLink's database and log


def user_home() -> Path:
    """Return what the user means by `~`, also where HOME is the private one."""
    return Path(os.environ.get(USER_HOME) or Path.home())


def flower_home() -> Path:
    """Return the folder in which Flower keeps the user's connections."""
    return Path(os.environ.get("FLWR_HOME") or user_home() / ".flwr").absolute()


def private_home(home: Path) -> dict[str, str]:
    """Make `home` a private home folder, and return the environment variables that use it."""
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    # Else Ray listens on the address that it finds by routing towards a public DNS server.
    loopback = {} if "RAY_ADDRESS" in os.environ else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    return loopback | {
        USER_HOME: str(user_home()),
        # Downloads, models and Flower's connections stay where the user has them.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(user_home() / ".cache")),
        "FLWR_HOME": str(flower_home()),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Else Ray hides the GPU from clients that have not reserved one, whatever `device` says.
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
        "HOME": str(home),
        "USERPROFILE": str(home),
    }


def guard_flower_simulation() -> None:
    """Use the private home under a plain `flwr run`, which imports this before it starts Ray."""
    if Path(sys.argv[0]).stem == "flwr-simulation":
        os.environ.update(private_home(flower_home() / LASTING_HOME))
        make_private(flower_home() / LOCAL_SUPERLINK)
