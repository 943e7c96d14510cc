"""Joining a Ray cluster, or starting a private one, and what it has room for."""

import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from faircfl.core.errors import UserError
from faircfl.core.quiet import QUIET
from faircfl.offline import ray_driver_environment, ray_environment

OWN = "local"  # Ray's word for a new cluster. Without it, Ray joins any that it finds.
CONNECT_SECONDS = 10

Resources = Mapping[str, float]


@contextmanager
def connected(address: str | None, options: Mapping[str, Any] | None = None) -> Iterator[None]:
    """`options` are for `ray.init`. A connection that the calling program made is used as it is.

    Ray reads the environment as it is imported, so import it only inside.
    """
    address = address or os.environ.get("RAY_ADDRESS") or OWN
    with ray_environment() if address == OWN else ray_driver_environment():
        import ray

        if ray.is_initialized():
            yield
            return
        try:
            _initialise(address, dict(options or {}))
            yield
        finally:
            ray.shutdown()


def _initialise(address: str, options: dict[str, Any]) -> None:
    import ray

    if address not in (OWN, "auto") and "://" not in address:
        _require_listener(address)
    runtime = dict(options.get("runtime_env") or {})
    # Workers import what this process can, as they do under Flower's own start of Ray.
    variables = QUIET | {"PYTHONPATH": os.pathsep.join(sys.path)}
    runtime["env_vars"] = variables | runtime.get("env_vars", {})
    quiet = {"logging_level": "ERROR", "log_to_driver": False, "include_dashboard": False}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, **quiet | options | {"runtime_env": runtime})
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if address == OWN:
            raise UserError(f"Ray failed: {cause}") from None
        if isinstance(error, ConnectionError):
            cause = "it must be running, and this machine must belong to it"
        raise UserError(f"cannot join the Ray cluster at {address}: {cause}") from None
    finally:
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts its own in place


def _require_listener(address: str) -> None:
    """Ray would try for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise UserError(f"a Ray cluster's address is HOST:PORT or auto, not {address}")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise UserError(f"no Ray cluster answers at {address}: {error}") from None


def machines() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def gpus_for(device: str) -> int:
    """How many of the cluster's a run with this `device` can use."""
    count = sum(machine["Resources"].get("GPU", 0) for machine in machines())
    return int(count) if device in ("auto", "cuda") else 0


def room_for(needs: Resources) -> int:
    """How many such workers the idle cluster holds. With none, Ray would wait for ever."""
    if room := sum(_fitting(machine, needs) for machine in machines()):
        return room
    wanted = " and ".join(f"{amount:g} {name}" for name, amount in needs.items() if amount)
    raise UserError(f"no machine of the Ray cluster has {wanted} for a worker")


def _fitting(machine: Mapping[str, Any], needs: Resources) -> int:
    has = machine["Resources"]
    return min((int(has.get(name, 0) / n) for name, n in needs.items() if n), default=1)


def require_shared(folder: Path, needs: Resources) -> None:
    """A worker that cannot see the folder would make its own, and what it wrote would be lost."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    others = [m for m in machines() if m["NodeID"] != here and _fitting(m, needs)]
    if not others:
        return

    # Nested, so that it travels by value, to a machine without faircfl too.
    def fault(marker: str) -> str | None:
        from importlib.util import find_spec

        if not find_spec("faircfl"):
            return "has no faircfl; install it where Ray is installed"
        if not Path(marker).exists():
            return f"cannot see {folder}; choose an output on a file system that all share"
        return None

    with tempfile.NamedTemporaryFile(dir=folder, prefix=".shared-") as marker:
        ask = ray.remote(num_cpus=0)(fault)
        places = (NodeAffinitySchedulingStrategy(m["NodeID"], soft=False) for m in others)
        asked = [ask.options(scheduling_strategy=place).remote(marker.name) for place in places]
        for machine, question in zip(others, asked, strict=True):
            try:
                found = ray.get(question)
            except ray.exceptions.RayError as error:
                found = f"cannot start a worker: {type(error).__name__}"
            if found:
                raise UserError(
                    f"the Ray cluster's machine {machine['NodeManagerAddress']} {found}"
                )
